"""Naive versions of each model, straight from the formulas, solving afresh every time.

Each takes the dosed patients' contexts, and their outcomes scaled to full dose.
"""

import numpy as np
from scipy import special


def dose_rule(threshold, efficacy_bound, toxicity_bound):
    return threshold / max(threshold, toxicity_bound * (1 + 1e-12)) if efficacy_bound >= 0 else 0.0


def paper_radius(count, dim, noise, norm_bound, ridge, length, risk):
    return noise * np.sqrt(max(dim, 2) * np.log((1 + count * length**2 / ridge) / risk)) + np.sqrt(ridge) * norm_bound


def paper_upper(seen, y, x, noise, norm_bound, ridge, length, risk):
    gram = seen.T @ seen + ridge * np.eye(len(x))
    radius = paper_radius(len(y), len(x), noise, norm_bound, ridge, length, risk)
    return x @ np.linalg.solve(gram, seen.T @ y) + radius * np.sqrt(x @ np.linalg.solve(gram, x))


def tight_upper(seen, y, x, noise, norm_bound, ridge, risk):
    dim, gram = len(x), seen.T @ seen
    u = np.linalg.solve(gram + ridge * np.eye(dim), x)
    log_det = np.linalg.slogdet(np.eye(dim) + gram / ridge)[1]

    def upper(k):
        rho = ridge * 4.0**k
        cost = min(log_det, dim * np.log1p(np.trace(gram) / (dim * rho))) + 2 * np.log((k + 1) * (k + 2) / risk)
        width = noise * np.sqrt(cost * (x @ u + (rho - ridge) * (u @ u))) + ridge * norm_bound * np.linalg.norm(u)
        return u @ seen.T @ y + width

    rung = int(np.clip(np.floor(np.log(x @ u / (6 * u @ u) / ridge) / np.log(4) + 0.5), 0, 31))
    return min(upper(0), upper(rung), norm_bound * np.linalg.norm(x))


def in_tight_set(seen, y, vector, noise, norm_bound, ridge, risk):
    dim, gram = len(vector), seen.T @ seen
    residual = seen.T @ y - gram @ vector
    for k in range(32):
        rho = ridge * 4.0**k
        allowed = np.linalg.slogdet(np.eye(dim) + gram / rho)[1] + 2 * np.log((k + 1) * (k + 2) / risk)
        if residual @ np.linalg.solve(gram + rho * np.eye(dim), residual) > noise**2 * allowed:
            return False
    return np.linalg.norm(vector) <= norm_bound


def finite_survivors(values, y, noise, risk, tight):
    size, rss = values.shape[1], ((values - y[:, None]) ** 2).sum(axis=0)
    if tight:
        mixture = special.logsumexp(-rss / (2 * noise**2)) - np.log(size)
        return np.flatnonzero(rss <= 2 * noise**2 * (np.log(1 / risk) - mixture))
    radius = max(512 * np.log(24 * size * np.log(2 * (len(y) + 1)) / (risk / 2)), 8 * noise**2 * np.log(size / risk))
    return np.flatnonzero(((values - values[:, [rss.argmin()]]) ** 2).sum(axis=0) <= radius)


def covariance(left, right, scales, smoothness):
    distance = np.linalg.norm((left[:, None] - right) / scales, axis=2)
    if smoothness == np.inf:
        return np.exp(-(distance**2) / 2)
    z = np.sqrt(2 * smoothness) * np.maximum(distance, 1e-30)
    return 2 ** (1 - smoothness) / special.gamma(smoothness) * z**smoothness * special.kv(smoothness, z)


def smooth_upper(seen, y, x, noise, norm_bound, ridge, risk, scales, smoothness):
    gram, k = covariance(seen, seen, scales, smoothness), covariance(seen, x[None], scales, smoothness)[:, 0]
    weights = np.linalg.solve(gram + ridge * np.eye(len(y)), k)
    log_det = np.linalg.slogdet(np.eye(len(y)) + gram / ridge)[1]
    radius = noise**2 * (log_det + 2 * np.log(1 / risk)) / ridge + norm_bound**2
    return min(weights @ y + np.sqrt((1 - weights @ k) * radius), norm_bound)
