"""Where simulated patients come from. Here, any scenario's blocks are drawn, checked, cut and joined."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import attrs
import numpy as np

from ...arrays import Floats, Ints, read_only
from ...errors import ConfigError, shown
from ...policy.config import Config
from ...settings.checks import generator
from .outcomes import OfDose, Outcomes, noise_from
from .patients import NO_NOISE, SMALL_BLOCK, Patients, Scenario, assay_law, bound_of


def spans(rows: int, dim: int) -> Iterator[range]:
    """These rows in blocks that are small enough to stay in the cache."""
    size = min(16_384, max(2**17 // max(dim, 1), 512))
    return (range(start, min(start + size, rows)) for start in range(0, rows, size))


def _columns(kind: type[Patients]) -> tuple[str, ...]:
    """The fields that hold something for each patient."""
    shared = "true_bound", "groups", "response", "carry_over", "has_efficacy"
    return tuple(name for name in attrs.fields_dict(kind) if name not in shared)


def rows_of(outcomes: Outcomes, rows: Ints) -> Outcomes:
    if callable(outcomes):
        return lambda row, dose: outcomes(int(rows[row]), dose)
    return outcomes.take(rows, axis=0)


def take(patients: Patients, rows: Ints) -> Patients:
    """Some rows, in any order and with repeats. The oracle's bound is left behind."""
    columns = {name: getattr(patients, name) for name in _columns(type(patients))}
    taken = {name: rows_of(column, rows) for name, column in columns.items() if column is not None}
    groups = {name: members[rows] for name, members in patients.groups.items()}
    return attrs.evolve(patients, true_bound=None, groups=groups, **taken)  # type: ignore[arg-type]


def _end_to_end(parts: Sequence[Outcomes], blocks: Sequence[Patients]) -> Outcomes:
    if not callable(parts[0]):
        return np.concatenate(parts)  # type: ignore[arg-type]
    functions: list[OfDose] = [part for part in parts if callable(part)]
    starts = [0, *itertools.accumulate(len(block.contexts) for block in blocks)]

    def outcome(row: int, dose: float) -> float:
        block = bisect.bisect(starts, row) - 1
        return functions[block](row - starts[block], dose)

    return outcome


def join(blocks: Sequence[Patients], true_bound: Callable[[Config], Outcomes] | None = None) -> Patients:
    """Blocks of one form, end to end."""
    first = blocks[0]
    names = [name for name in _columns(type(first)) if getattr(first, name) is not None]
    columns = {name: _end_to_end([getattr(block, name) for block in blocks], blocks) for name in names}
    groups = {name: np.concatenate([block.groups[name] for block in blocks]) for name in first.groups}
    return attrs.evolve(first, true_bound=true_bound, groups=groups, **columns)  # type: ignore[arg-type]


def _axes(*outcomes: Outcomes | None) -> tuple[int | None, ...]:
    """Each array's number of axes: 0 if it is absent, and None for a function."""
    return tuple(0 if each is None else getattr(each, "ndim", None) for each in outcomes)


def form_of(patients: Patients) -> tuple[object, ...]:
    """What two blocks must share to be joined. It holds None if an outcome is a function."""
    axes = _axes(patients.efficacy, patients.toxicity, patients.mean_efficacy, patients.mean_toxicity)
    width = patients.contexts.shape[1]
    return *axes, type(patients), width, patients.response, patients.carry_over, not patients.true_bound


def drawn(scenario: Scenario, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
    """The scenario's blocks, checked."""
    left, first = trials * rounds, None
    for patients in scenario.draw(rng, trials, rounds):
        if not isinstance(patients, Patients):
            raise ConfigError(f"a scenario's draw must yield Patients, not {shown(patients)}")
        size = len(patients.contexts)
        left -= size
        if left < 0:
            break
        if size:
            first = first or patients
            if patients.groups.keys() != first.groups.keys() or (patients.patient is None) != (first.patient is None):
                raise changed_groups()
            if patients.patient is not None and not 0 <= patients.patient.min() <= patients.patient.max() < rounds:
                raise ConfigError(f"patient must be from 0 to {rounds - 1:,}; number each trial's patients afresh")
            yield patients
    if left:
        raise ConfigError(
            f"the scenario drew too {'few' if left > 0 else 'many'} patients; it must yield trials × rounds"
        )


def changed_groups() -> ConfigError:
    return ConfigError(
        "the scenario's groups changed between blocks; name the same groups every time, "
        "and give `patient` always or never"
    )


def enlarged(blocks: Iterable[Patients], configs: Sequence[Config]) -> Iterator[Patients]:
    """The same patients with small blocks joined, since each block has a fixed cost.

    A user's functions may read variables that the scenario's next step changes. So `true_bound` is called at once, for
    each of `configs`, and a block with any other function is passed straight on.
    """
    held: list[Patients] = []
    bounds: list[list[Outcomes]] = []
    size, held_form = 0, None

    def release() -> Patients:
        joined = [_end_to_end(parts, held) for parts in zip(*bounds, strict=True)]
        by_config = dict(zip(map(id, configs), joined, strict=False))
        bound = (lambda config: by_config[id(config)]) if joined else None
        block = held[0] if len(held) == 1 and bound is None else join(held, bound)
        held.clear()
        bounds.clear()
        return block

    for patients in blocks:
        rows, form = len(patients.contexts), form_of(patients)
        small, planned = rows < SMALL_BLOCK and None not in form, []
        if small and patients.true_bound:
            planned = [bound_of(patients, config) for config in configs]
            form, small = (*form, *_axes(*planned)), not any(map(callable, planned))
        if held and (not small or form != held_form or size >= 4 * SMALL_BLOCK):
            yield release()
        if small:
            size, held_form = rows + (size if held else 0), form
            held.append(patients)
            bounds.append(planned)
        else:
            yield patients
    if held:
        yield release()


def with_noise(blocks: Iterable[Patients], seed: int, task: int) -> Iterator[tuple[Patients, Floats]]:
    """Each block, and the noise in its readings. That has a stream of its own, so it leaves the patients unchanged."""
    rng = None
    for patients in blocks:
        if (law := assay_law(patients.response)) is None:
            yield patients, NO_NOISE
        else:
            rng = rng or generator(seed, task, 2)
            yield patients, read_only(noise_from(law, rng.standard_normal(len(patients.contexts))))
