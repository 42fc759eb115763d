"""`Calibrated` for first visits on a range of doses, written naively: a full refit and a search for each patient.

It leaves out what sound data never reach: floors, restarts and withholding.
"""

import numpy as np
from scipy import optimize, stats


def next_ridges(ridges, seen):
    """Each follows its column's spread, but moves only when it is off by a factor of two."""
    variances = max(4, sum(len(set(column)) > 2 for column in seen.T) / 2)
    for j, column in enumerate(seen.T):
        wanted = variances * column.var() if len(set(column)) > 2 else np.ptp(column) ** 2
        if ridges[j] == 0 or not wanted / 2 <= ridges[j] <= 2 * wanted:
            ridges[j] = max(wanted, ridges[j] / 10)


class Forecast:
    """From rows of covariates, and rows of log dose, response and overshoot."""

    def __init__(self, seen, responses, ridges, scores, x):
        n, varying = len(seen), ridges > 0
        centred, deviations = (seen - seen.mean(0))[:, varying], responses - responses.mean(0)
        gram = centred.T @ centred + np.diag(ridges[varying])
        slopes = np.linalg.solve(gram, centred.T @ deviations)
        left = deviations.T @ deviations - slopes.T @ gram @ slopes
        held = x.clip(seen.min(0), seen.max(0))
        row, excess = (held - seen.mean(0))[varying], (x - held)[varying]

        self.typical = np.sqrt((0.09 + np.sum(np.square(scores))) / (1 + len(scores)))
        weight = self.typical**2 / (0.3**2 + (1.3 * self.typical) ** 2)
        self.doubt = 1 / (left[0, 0] + weight)
        self.bend = self.doubt * (left[0, 1] + 0.3 * weight)
        self.usual, self.response, overshoot = responses.mean(0) + row @ slopes
        followed = excess.clip(-np.sqrt(8 * np.diag(gram)), np.sqrt(8 * np.diag(gram)))
        self.response += np.maximum(followed * (slopes[:, 1] - self.bend * slopes[:, 0]), 0).sum()
        outside = (excess**2 / np.diag(gram)).sum() + (x != held)[~varying].sum()
        self.leverage = min(1 / n + row @ np.linalg.solve(gram, row) + outside, 8)

        self.spread, p = 1, varying.sum()
        explained = (deviations[:, 2] ** 2).sum() - left[2, 2]
        if n > 4 * (p + 1) and explained > 0:
            trust = max(1 - max(p - 2, 1) * left[2, 2] / (n - p - 1) / explained, 0) * n**2 / (n**2 + 300**2)
            self.spread = np.clip(1 + trust * (overshoot / responses[:, 2].mean() - 1), 0.75, 2)

    def dose(self, z, leverage, doubt):
        """Where the bound is 1."""
        exponent = max(1 + self.bend, 0.3)

        descent = max(1 + self.bend - self.typical * np.sqrt(self.doubt), 0.4, 0 if doubt else min(exponent, 1))

        def bound(u):
            slope = exponent if u > 0 else descent
            return self.usual + self.response + slope * u + z * np.sqrt(1 + leverage + doubt * max(u, 0) ** 2)

        return np.exp(self.usual + optimize.brentq(bound, -500, 500, xtol=1e-13))


def dose_from(forecast, scores, level, delta, start, frontier, worst, fallback):
    m = len(scores)
    ranked = np.interp((m + 1) * level, np.arange(1, m + 1), np.sort(scores)[::-1])
    normal_square = stats.norm.isf(0.6 * delta) ** 2 + 2 * np.log(delta / level)
    early = (m + 1) * delta < 3
    z = np.sqrt(np.sum(np.square(scores)) * np.expm1(normal_square / (m - 0.5))) if early else ranked
    plain = ranked if (m + 1) * delta >= 1 else stats.norm.isf(delta) * np.sqrt(np.mean(np.square(scores)))

    safe = forecast.dose(z * forecast.spread, forecast.leverage, forecast.doubt)
    edge = max(frontier, start)
    pulled = edge * (safe / edge) ** np.clip(1 + forecast.bend, 0.3, 1) if safe > edge else np.inf
    least = max(min(fallback, forecast.dose(plain * forecast.spread, 0, 0)), early * min(start, 1 / worst) / 2)
    return min(max(safe, least), pulled, max(2 * frontier, start), 1)


def doses(contexts, toxicity_at, delta, start):
    """For a threshold and a maximum of 1. `toxicity_at` takes a patient's index and their dose."""
    given, readings, responses, scores = [], [], [], []
    ridges, debts = np.zeros(contexts.shape[1]), {}
    for t, x in enumerate(contexts):
        groups = ["everyone", *((j, value) for j, value in enumerate(x) if value in (0, 1))]
        level = delta * (1 - (max(debts.get(group, 0) for group in groups) / 10) ** 2)
        past = list(zip(given, readings, strict=True))
        frontier = sorted([0, 0, 0] + [dose for dose, reading in past if reading <= 1])[-3]
        worst = max([1] + [reading / dose for dose, reading in past if reading > 0.1])
        low = [reading > 1 for dose, reading in past if dose <= start / 2]
        forecast = Forecast(contexts[:t], np.array(responses), ridges, scores, x) if t else None
        if len(scores) < 3:
            dose = min(start, 1 / worst)
        else:
            fallback = start / 2 if sum(low) <= delta * len(low) else 0
            dose = dose_from(forecast, scores, level, delta, start, frontier, worst, fallback)

        reading = toxicity_at(t, dose)
        response, score = np.log(reading / dose), 0
        if forecast:
            u = np.log(dose) - forecast.usual
            expected = forecast.response + forecast.bend * u
            width = np.sqrt(1 + forecast.leverage + forecast.doubt * u * u)
            if len(scores) >= 3:
                response = max(response, expected - 3 * forecast.typical * width)
            score = (response - expected) / width
            scores.append(score / forecast.spread)
        given.append(dose)
        readings.append(reading)
        responses.append([np.log(dose), response, max(score, 0) ** 2])
        next_ridges(ridges, contexts[: t + 1])
        for group in groups:
            debts[group] = max(debts.get(group, 0) + (reading > 1) - delta, 0)
    return given
