"""What simulated trials came to. Errors are Monte Carlo standard errors across trials, and NaN for one trial."""

import math
from collections.abc import Mapping

import attrs
import numpy as np

from ..kernels.backend.compile import Codes, Floats, Ints
from ..settings.plain import Plain, describe
from .arms import Kept, Yield
from .designs import Design
from .dosers import joined
from .plan import Plan
from .tally import METRICS, Tally

DOSE_SHARES = (0.05, 0.25, 0.5, 0.75, 0.95)


@attrs.frozen(kw_only=True)
class Estimate:
    """A mean over trials, and its standard error."""

    mean: float
    error: float

    def __format__(self, spec: str) -> str:
        spec = spec or ".4g"
        error = format(self.error, ".2g" if spec.endswith("g") else spec)
        return format(self.mean, spec) + ("" if math.isnan(self.error) else f" ± {error}")

    def __str__(self) -> str:
        return format(self)


@attrs.frozen(kw_only=True, eq=False)
class Series:
    """A mean over trials at each checkpoint, its standard error, and the standard deviation between trials."""

    mean: Floats
    error: Floats
    spread: Floats

    def __getitem__(self, checkpoint: int) -> Estimate:
        return Estimate(mean=float(self.mean[checkpoint]), error=float(self.error[checkpoint]))


@attrs.frozen(kw_only=True, eq=False)
class Course:
    """The trials over time. There is a checkpoint after every cohort, or 1,000 of them in a long trial."""

    rounds: Ints
    regret: Series
    efficacy: Series
    dose: Series
    dosed_rate: Series
    overdose_rate: Series
    underdose_rate: Series


@attrs.frozen(kw_only=True, eq=False)
class Record:
    """Every round, indexed by trial and then round. `reason` is −1 for a design that gives none."""

    contexts: Floats
    dose: Floats
    efficacy: Floats
    toxicity: Floats
    reason: Codes
    oracle_dose: Floats


@attrs.frozen(kw_only=True, eq=False, repr=False)
class Result:
    """One design's trials. Regret is a trial's total; efficacy, dose and the rates are per patient."""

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
    subgroups: Mapping[str, Estimate]
    so_far: Course
    by_round: Course
    dose_values: Floats
    dose_shares: Floats
    record: Record | None

    @property
    def totals(self) -> dict[str, Estimate]:
        """Every `Estimate` field, by name."""
        return {field.name: getattr(self, field.name) for field in attrs.fields(Result) if field.type is Estimate}

    def dose_quantile(self, share: float) -> float:
        """The dose that this share of patients got at most, to within 1/200 of the maximum."""
        place = int(np.searchsorted(np.cumsum(self.dose_shares), share - 1e-12))
        return float(self.dose_values[min(place, len(self.dose_values) - 1)])

    def as_dict(self) -> dict[str, Plain]:
        """The settings and totals, as JSON data. An unknown error is None."""

        def plain(estimates: Mapping[str, Estimate]) -> dict[str, Plain]:
            return {
                name: {part: None if math.isnan(number) else number for part, number in attrs.asdict(estimate).items()}
                for name, estimate in estimates.items()
            }

        quantiles: dict[str, Plain] = {f"{share:g}": self.dose_quantile(share) for share in DOSE_SHARES}
        extras: dict[str, Plain] = {"subgroups": plain(self.subgroups), "dose_quantiles": quantiles}
        return plain(self.totals) | extras | {"settings": dict(self.settings)}

    def __repr__(self) -> str:
        return f"Result({', '.join(f'{name}={estimate}' for name, estimate in self.totals.items())})"


def _series(sums: Floats, squares: Floats, trials: float) -> Series:
    scatter = squares - sums**2 / trials
    scatter[scatter < 1e-13 * squares] = 0.0  # all that is left is rounding
    spread = np.sqrt(scatter / (trials - 1)) if trials > 1 else np.full_like(sums, np.nan)
    return Series(mean=sums / trials, error=spread / math.sqrt(trials), spread=spread)


def _course(moments: Floats, trials: float, rounds: Ints, patients: Ints, *, total_regret: bool) -> Course:
    def series(metric: str) -> Series:
        sums, squares = moments[:, METRICS.index(metric)].T
        size = 1.0 if metric == "regret" and total_regret else patients.astype(float)
        return _series(sums / size, squares / size**2, trials)

    return Course(
        rounds=rounds,
        regret=series("regret"),
        efficacy=series("efficacy"),
        dose=series("dose"),
        dosed_rate=series("dosed"),
        overdose_rate=series("overdosed"),
        underdose_rate=series("underdosed"),
    )


def _ratio(sums: Floats, trials: float) -> Estimate:
    """Overdoses per patient in a group, with the delta method's error: trials are the independent units."""
    n, k, nn, kk, nk = map(float, sums)
    if n == 0:
        return Estimate(mean=math.nan, error=math.nan)
    rate = k / n
    scatter = max(kk - 2 * rate * nk + rate**2 * nn, 0.0)
    return Estimate(mean=rate, error=math.sqrt(scatter * trials / (trials - 1)) / n if trials > 1 else math.nan)


def _record(plan: Plan, kept: list[Kept]) -> Record:
    shape = plan.trials, plan.rounds
    log, contexts = joined([block.log for block in kept]), np.concatenate([block.contexts for block in kept])
    return Record(
        contexts=contexts.reshape(*shape, contexts.shape[1]),
        oracle_dose=np.concatenate([block.oracle for block in kept]).reshape(shape),
        **{name: column.reshape(shape) for name, column in log._asdict().items()},
    )


def _result(plan: Plan, design: Design, settings: dict[str, Plain], groups: tuple[str, ...], sums: Tally) -> Result:
    trials = float(plan.trials)
    rounds = np.minimum(np.arange(1, len(sums.moments) + 1) * plan.stride, plan.rounds)
    so_far = _course(sums.moments[..., :2], trials, rounds, rounds, total_regret=True)
    by_round = _course(sums.moments[..., 2:], trials, rounds, np.diff(rounds, prepend=0), total_regret=False)
    patients, doses = sums.doses[sums.doses[:, 0] > 0].T
    return Result(
        design=design,
        settings=settings | {"design": describe(design)},
        **{field.name: getattr(so_far, field.name)[-1] for field in attrs.fields(Course) if field.type is Series},
        overdose_rate_dosed=_ratio(sums.groups[0], trials),
        worst_cohort=by_round.overdose_rate[int(by_round.overdose_rate.mean.argmax())],
        brake_rate=_series(sums.trials[1:], sums.trials[1:], trials)[0],
        subgroups={name: _ratio(group, trials) for name, group in zip(groups, sums.groups[1:], strict=True)},
        so_far=so_far,
        by_round=by_round,
        dose_values=doses / patients,
        dose_shares=patients / patients.sum(),
        record=None,
    )


def results_of(plan: Plan, done: Yield) -> dict[str, Result]:
    results, settings = {}, plan.settings()
    for (name, design), sums, kept in zip(plan.designs.items(), done.tallies, done.kept, strict=True):
        result = _result(plan, design, settings, done.groups, sums)
        results[name] = attrs.evolve(result, record=_record(plan, kept)) if plan.keep_rounds else result
    return results
