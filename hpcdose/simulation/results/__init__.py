"""What simulated trials came to. Errors are Monte Carlo standard errors across trials, and NaN for one trial."""

import math
from collections.abc import Mapping

import attrs
import numpy as np

from ...arrays import Codes, Floats, Ints
from ...settings.checks import count
from ...settings.plain import Plain
from ..designs import Design
from ..scenarios import EVERYONE

DOSE_SHARES = (0.05, 0.25, 0.5, 0.75, 0.95)


def _known(number: float) -> float | None:
    return number if number == number else None


def _plain(item: object) -> Plain:
    if attrs.has(type(item)):
        item = attrs.asdict(item, recurse=False)  # type: ignore[arg-type]
    if isinstance(item, Mapping):
        return {name if isinstance(name, str) else f"{name:g}": _plain(part) for name, part in item.items()}
    return [*map(_plain, item)] if isinstance(item, tuple) else _known(item)  # type: ignore[arg-type]


@attrs.frozen(kw_only=True)
class Estimate:
    """A figure from simulated trials. It formats as "mean ± error".

    Attributes:
        mean: The mean over trials. It is NaN if there was nobody to average over.
        error: Its Monte Carlo standard error. It is NaN for one trial.
    """

    mean: float = attrs.field(eq=_known)
    error: float = attrs.field(eq=_known)

    def __format__(self, spec: str) -> str:
        spec = spec or ".4g"
        error = format(self.error, ".2g" if spec.endswith("g") else spec)
        return format(self.mean, spec) + ("" if math.isnan(self.error) else f" ± {error}")

    def __str__(self) -> str:
        return format(self)


@attrs.frozen(kw_only=True, eq=False)
class Series:
    """A figure at each point of a `Course`. Index it for an `Estimate`.

    Attributes:
        mean: The mean over trials.
        error: Its standard error.
        spread: The standard deviation between trials.
    """

    mean: Floats
    error: Floats
    spread: Floats

    def __getitem__(self, point: int) -> Estimate:
        return Estimate(mean=float(self.mean[point]), error=float(self.error[point]))


@attrs.frozen(kw_only=True, eq=False)
class Course:
    """The trials over time, or over a patient's visits. There are 1,000 points at most.

    Attributes:
        rounds: The last round of each point or, in `by_visit`, its last visit, counting from 1.
        regret: Efficacy lost to the oracle. In `so_far` it is a total; all else is for each patient.
        efficacy: The mean benefit.
        dose: The mean dose.
        dosed_rate: The share given any dose.
        overdose_rate: The share overdosed.
        underdose_rate: The share given less than 80% of the oracle's dose.
    """

    rounds: Ints
    regret: Series
    efficacy: Series
    dose: Series
    dosed_rate: Series
    overdose_rate: Series
    underdose_rate: Series


@attrs.frozen(kw_only=True)
class DoseBand:
    """The patients who got one dose level, or a dose within one band.

    Attributes:
        low: The band holds doses above this or, if it is a level, from this on.
        high: Its highest dose. For one level, it equals `low`.
        mean: Their mean dose.
        share: Their share of all patients.
        overdose_rate: The share of them who were overdosed.
    """

    low: float
    high: float
    mean: float
    share: float
    overdose_rate: float

    def __str__(self) -> str:
        return f"{self.high:g}" if self.low == self.high else f"{self.low:g} to {self.high:g}"


@attrs.frozen(kw_only=True)
class Level:
    """One dose level's line in a protocol's table.

    Attributes:
        final: The share of trials that end at it.
        patients: The mean number who were given it, in a trial.
        overdoses: The mean number of them who were overdosed: in a yes/no trial, the toxicities.
    """

    final: Estimate
    patients: float
    overdoses: float


@attrs.frozen(kw_only=True, eq=False)
class EveryRound:
    """Arrays indexed by trial and then round.

    Attributes:
        contexts: The patient's context.
        dose: The dose given.
        efficacy: The efficacy that the design saw.
        toxicity: The reading, in your units and with any assay noise.
        reason: The `Reason` for the dose, or −1 for a design that gives none.
        oracle_dose: The oracle's dose.
        patient: Who it was, numbered from 0 in each trial. None unless patients return.
        visit: Which of their visits it was, from 1. None unless patients return.
    """

    contexts: Floats
    dose: Floats
    efficacy: Floats
    toxicity: Floats
    reason: Codes
    oracle_dose: Floats
    patient: Ints | None
    visit: Ints | None


@attrs.frozen(kw_only=True, eq=False, repr=False)
class Result:
    """One design's trials. Where patients return, a share of patients is a share of visits, except in `repeats`.

    Attributes:
        design: The design that was run.
        settings: The version, the design, the scenario and the options, as plain data.
        regret: Efficacy lost to the oracle, over a trial.
        efficacy: The mean benefit for each patient, without its noise.
        dose: The mean dose.
        dosed_rate: The share given any dose. The rest were given nothing.
        overdose_rate: The share whose reading the drug took past the threshold.
        overdose_rate_dosed: The same among those given any dose.
        worst_cohort: The highest mean overdose rate at any one point of the trial. With few trials it reads high.
        underdose_rate: The share given less than 80% of the oracle's dose.
        brake_rate: The share of trials in which the brake stopped a dose.
        any_overdose: The share of trials with at least one overdose.
        overdose_size: The mean overdose, as a multiple of the threshold. Both are measured from any baseline.
        severe_overdose_rate: The share whose overdose was more than twice the threshold, measured likewise.
        repeat_overdose_rate: The share of patients who were overdosed more than once.
        repeats: The shares overdosed at least once, twice, and so on up to ten times.
        efficacy_stated: Whether the scenario has an efficacy. If not, benefit is only the share of the full dose.
        subgroups: The overdose rate in each of the scenario's groups, and at first and return visits.
        subgroup_sizes: The mean number in each, in a trial.
        so_far: Running figures, after each cohort.
        by_round: The figures of each cohort.
        by_visit: Those of each patient's first visit, second, and so on. None unless patients return.
        by_dose: The patients at each dose level, or in each of about ten bands.
        by_level: For "everyone", and for each of the scenario's groups if there are 20 at most, a `Level` for each
            dose, where 0 is none. It is empty unless every dose was one of 40 levels at most, and for a study's tables.
        dose_values: The mean dose in each of up to 200 narrow bins or, on levels, the nearest level.
        dose_shares: The share of patients in each.
        record: Every round, with `keep_rounds`. Otherwise None.
    """

    design: Design
    settings: Mapping[str, Plain]
    regret: Estimate
    efficacy: Estimate
    dose: Estimate
    dosed_rate: Estimate
    overdose_rate: Estimate
    overdose_rate_dosed: Estimate
    worst_cohort: Estimate
    underdose_rate: Estimate
    brake_rate: Estimate
    any_overdose: Estimate
    overdose_size: Estimate
    severe_overdose_rate: Estimate
    repeat_overdose_rate: Estimate
    repeats: tuple[Estimate, ...]
    efficacy_stated: bool
    subgroups: Mapping[str, Estimate]
    subgroup_sizes: Mapping[str, float]
    so_far: Course
    by_round: Course
    by_visit: Course | None
    by_dose: tuple[DoseBand, ...]
    by_level: Mapping[str, Mapping[float, Level]]
    dose_values: Floats
    dose_shares: Floats
    record: EveryRound | None

    @property
    def totals(self) -> dict[str, Estimate]:
        """Every `Estimate` field, by name."""
        return {field.name: getattr(self, field.name) for field in attrs.fields(Result) if field.type is Estimate}

    @property
    def final_dose(self) -> dict[float, Estimate]:
        """The share of trials that end at each level, where 0 is none. `by_level` has it for each group too.

        A trial's final dose is what one more patient would get, once every outcome is in. That patient is new, and has
        the covariates of the trial's last patient, or of the group's.
        """
        return {dose: level.final for dose, level in self.by_level.get(EVERYONE, {}).items()}

    def overdosed_at_least(self, times: int) -> Estimate:
        """The share of patients who were overdosed at least this many `times`, from 1 to 10."""
        return self.repeats[count(times, "times", len(self.repeats)) - 1]

    def dose_quantile(self, share: float) -> float:
        """The dose that this `share` of patients got at most, to within 1/200 of the maximum."""
        place = int(np.searchsorted(np.cumsum(self.dose_shares), share - 1e-12))
        return float(self.dose_values[min(place, len(self.dose_values) - 1)])

    def as_dict(self) -> dict[str, Plain]:
        """The settings, the totals and the tables by dose, level and visit, as JSON data. What is unknown is None."""
        tables = {name: getattr(self, name) for name in ("subgroups", "by_dose", "final_dose", "by_level")}
        quantiles = {share: self.dose_quantile(share) for share in DOSE_SHARES}
        rest = {"dose_quantiles": quantiles, "by_visit": visit_rows(self), "efficacy_stated": self.efficacy_stated}
        return {name: _plain(item) for name, item in (self.totals | tables | rest).items()} | {
            "settings": {**self.settings}
        }

    def __repr__(self) -> str:
        return f"Result({', '.join(f'{name}={estimate}' for name, estimate in self.totals.items())})"


def visit_rows(result: Result) -> dict[str, dict[str, Estimate]]:
    """The figures of each visit, under names such as "1" and "5 to 8"."""
    if (course := result.by_visit) is None:
        return {}
    series = {name: item for name, item in attrs.asdict(course, recurse=False).items() if isinstance(item, Series)}
    spans = enumerate(zip(np.append(0, course.rounds) + 1, course.rounds, strict=False))
    return {
        f"{first}" if first == last else f"{first} to {last}": {name: item[point] for name, item in series.items()}
        for point, (first, last) in spans
    }
