"""What users really pass: named rows, trials, the other models and files. Each race has its yardstick first."""

from pathlib import Path

import attrs
import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

import hpcdose as hd

from . import ours
from .workload import DELTA, NOISE, THRESHOLD, Entry, Job, Workload, workload


def _names(dim: int) -> list[str]:
    return [f"x{j}" for j in range(dim)]


def named_rows(dim: int) -> dict[str, Entry]:
    x, plain = workload(1, dim).contexts[0], hd.init(ours.config(dim))
    named, frame = hd.init(attrs.evolve(plain.config, covariates=_names(dim))), pd.DataFrame([x], columns=_names(dim))
    frame["id"] = "P1"

    def deciding(state: hd.State, context: object) -> Entry:
        return lambda: [hd.decide(state, context) for _ in range(1000)], 1000

    return {
        "An array": deciding(plain, x),
        "An array, with named covariates": deciding(named, x),
        "A dict with an `id`": deciding(named, frame.to_dict("records")[0]),
        "An `itertuples` row": deciding(named, next(frame.itertuples())),
        "A pandas Series": deciding(named, frame.iloc[0]),
    }


def _skewed(size: int, dim: int) -> Workload:
    """Patients whom the drug helps, and whose toxicity both models can take."""
    contexts = np.abs(workload(size, dim).contexts)
    noise = NOISE * np.random.default_rng(1).standard_normal((2, size))
    return Workload(contexts, contexts[:, 0] + noise[0], contexts.sum(axis=1) / np.sqrt(dim) * np.exp(noise[1]))


def _calibrated(dim: int) -> hd.Config:
    return hd.Config(model=hd.Calibrated(dim=dim, start_dose=0.1), threshold=THRESHOLD, delta=DELTA)


def _trial(config: hd.Config, work: Workload, people: int = 0) -> Job:
    rows = [(*row, at % people if people else None) for at, row in enumerate(work.rows())]

    def job() -> None:
        trial = hd.Trial(config)
        for x, efficacy, toxicity, patient in rows:
            visit = trial.decide(x, patient)
            trial.report(visit, efficacy=visit.dose * efficacy, toxicity=visit.dose * toxicity)

    return job


def python_rounds(dim: int) -> dict[str, Entry]:
    work, calibrated = _skewed(5000, dim), _calibrated(dim)
    jobs = {
        "`Linear`": ours.calls(work),
        "`Linear`, in a `Trial`": _trial(ours.config(dim), work),
        "`Calibrated`": ours.calls(work, hd.init(calibrated)),
        "`Calibrated`, in a `Trial`": _trial(calibrated, work),
        "The same, with return visits": _trial(calibrated, work, 100),
    }
    return {name: (job, 5000) for name, job in jobs.items()}


def compiled_rounds(dim: int) -> dict[str, Entry]:
    work, states = (
        _skewed(20_000, dim),
        {"`Linear`": hd.init(ours.config(dim)), "`Calibrated`": hd.init(_calibrated(dim))},
    )
    return {name: (lambda state=state: ours.loop(hd.jit.thaw(state), *work), 20_000) for name, state in states.items()}


def smooth(rows: int) -> dict[str, Entry]:
    """After 2,000 patients. One row is a whole round, and more are a batch of decisions."""
    seen, new = workload(2000, 10), -workload(rows, 10).contexts
    model = hd.Smooth(dim=10, efficacy=ours.SIGNAL, toxicity=ours.SIGNAL, covariance=hd.RBF(1))
    state = hd.init(hd.Config(model=model, threshold=THRESHOLD, delta=DELTA))
    state = hd.update_many(state, seen.contexts, dose=1, efficacy=0.3, toxicity=0.3)

    def covariances(contexts: np.ndarray) -> np.ndarray:
        return np.exp(-cdist(seen.contexts, contexts, "sqeuclidean") / 2)

    def one_round() -> None:
        dose = hd.decide(state, new[0]).dose
        hd.update(state, new[0], dose=dose, efficacy=0.3 * dose, toxicity=0.3 * dose)

    factor = np.linalg.cholesky(covariances(seen.contexts) + model.ridge * np.eye(2000))
    return {
        "NumPy and SciPy, no checks": (
            lambda: solve_triangular(factor, covariances(new), lower=True, check_finite=False),
            rows,
        ),
        "hpcdose": (one_round if rows == 1 else lambda: hd.decide_many(state, new), rows),
    }


def finite(size: int) -> dict[str, Entry]:
    slopes, contexts = np.random.default_rng(0).standard_normal((5, size)), workload(5000, 5).contexts
    candidates = hd.Candidates(lambda rows: np.tanh(rows @ slopes), noise=ours.SIGNAL.noise, vectorised=True)
    state = hd.init(
        hd.Config(model=hd.Finite(efficacy=candidates, toxicity=candidates), threshold=THRESHOLD, delta=DELTA)
    )

    def in_numpy() -> np.ndarray:
        values, alive = candidates.evaluate(contexts), np.ones(size, bool)
        efficacy, toxicity = (values[:, alive].max(axis=1) for _ in range(2))
        return np.where(efficacy >= 0, THRESHOLD / np.maximum(THRESHOLD, toxicity), 0)

    return {"NumPy and SciPy, no checks": (in_numpy, 5000), "hpcdose": (lambda: hd.decide_many(state, contexts), 5000)}


def files(folder: Path) -> dict[str, dict[str, Entry]]:
    rows, file = 300_000, folder / "record.csv"
    frame = pd.DataFrame(workload(rows, 8).contexts.round(4), columns=_names(8)).assign(
        id=[f"P{n}" for n in range(rows)]
    )
    frame.to_csv(file, index=False)
    table = hd.read_table(file)

    def read() -> None:
        again = hd.read_table(file, expect=_names(8))
        for name in _names(8):
            again.numbers(name)

    return {
        "Read": {"pandas": (lambda: pd.read_csv(file), rows), "hpcdose": (read, rows)},
        "Write": {
            "pandas": (lambda: frame.to_csv(folder / "theirs.csv", index=False), rows),
            "hpcdose": (lambda: table.save(folder / "ours.csv", overwrite=True), rows),
        },
    }
