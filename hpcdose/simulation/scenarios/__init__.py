"""Where simulated patients come from. Here, any scenario's blocks are drawn, checked, cut and joined."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence

import attrs
import numpy as np

from ...arrays import Ints, read_only
from ...errors import ConfigError, shown
from ...policy.config import Config
from .outcomes import Outcomes
from .patients import Patients, Scenario, bound_of

CHANGED_GROUPS = "the scenario's groups changed between blocks; name the same ones, and give `patient` always or never"
_COLUMNS = "contexts", "efficacy", "toxicity", "mean_efficacy", "mean_toxicity", "patient", "person"
_SMALL_BLOCK = 4096


def spans(rows: int, dim: int) -> Iterator[range]:
    """These rows in blocks that are small enough to stay in the cache."""
    size = min(16_384, max(2**17 // max(dim, 1), 512))
    return (range(start, min(start + size, rows)) for start in range(0, rows, size))


def _columns(patients: Patients) -> dict[str, Outcomes]:
    return {name: column for name in _COLUMNS if (column := getattr(patients, name, None)) is not None}


def rows_of(column: Outcomes, rows: Ints) -> Outcomes:
    return (lambda row, dose: column(int(rows[row]), dose)) if callable(column) else column.take(rows, axis=0)


def take(patients: Patients, rows: Ints, **changes: Ints) -> Patients:
    """Some rows, in any order and with repeats, and any other `changes`. The oracle's bound is left behind."""
    columns = {name: rows_of(column, rows) for name, column in _columns(patients).items()}
    groups = {name: members[rows] for name, members in patients.groups.items()}
    return attrs.evolve(patients, true_bound=None, groups=groups, **columns | changes)  # type: ignore[arg-type]


def _end_to_end(parts: Sequence[Outcomes], blocks: Sequence[Patients]) -> Outcomes:
    if not callable(parts[0]):
        return read_only(np.concatenate(parts))  # type: ignore[arg-type]
    starts = [0, *itertools.accumulate(len(block.contexts) for block in blocks)]
    return lambda row, dose: parts[at := bisect.bisect(starts, row) - 1](row - starts[at], dose)  # type: ignore[operator]


def join(blocks: Sequence[Patients]) -> Patients:
    """Blocks of one form, end to end. The oracle's bound is left behind."""
    columns = {name: _end_to_end([getattr(block, name) for block in blocks], blocks) for name in _columns(blocks[0])}
    groups = {name: np.concatenate([block.groups[name] for block in blocks]) for name in blocks[0].groups}
    return attrs.evolve(blocks[0], true_bound=None, groups=groups, **columns)  # type: ignore[arg-type]


def form_of(patients: Patients, *bounds: Outcomes) -> tuple[object, ...]:
    """What two blocks must share to be joined. It holds None if an outcome is a function."""
    columns = _columns(patients)
    axes = (getattr(column, "ndim", None) for column in (*columns.values(), *bounds))
    return *columns, *axes, type(patients), patients.contexts.shape[1], patients.response, patients.carry_over


def drawn(scenario: Scenario, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
    """The scenario's blocks, checked."""
    left, first = trials * rounds, None
    for patients in scenario.draw(rng, trials, rounds):
        if not isinstance(patients, Patients):
            raise ConfigError(f"a scenario's draw must yield Patients, not {shown(patients)}")
        if (left := left - len(patients.contexts)) < 0:
            break
        if len(patients.contexts):
            first = first or patients
            if patients.groups.keys() != first.groups.keys() or (patients.patient is None) != (first.patient is None):
                raise ConfigError(CHANGED_GROUPS)
            if patients.patient is not None and not 0 <= patients.patient.min() <= patients.patient.max() < rounds:
                raise ConfigError(f"patient must be from 0 to {rounds - 1:,}; number each trial's patients afresh")
            yield patients
    if left:
        raise ConfigError(f"the scenario drew too {'few' if left > 0 else 'many'} patients; yield trials × rounds")


def enlarged(blocks: Iterable[Patients], configs: Sequence[Config]) -> Iterator[tuple[Patients, list[Outcomes]]]:
    """The same patients with small blocks joined, since each has a fixed cost; and their bound under each config.

    A user's functions may read variables that the scenario's next step changes. So `true_bound` is called at once, and
    a block with any other function is passed straight on.
    """
    held, size, held_form = list[tuple[Patients, list[Outcomes]]](), 0, None

    def release() -> tuple[Patients, list[Outcomes]]:
        parts, bounds = zip(*held, strict=True)
        held.clear()
        if len(parts) == 1:
            return parts[0], bounds[0]
        return join(parts), [_end_to_end(each, parts) for each in zip(*bounds, strict=True)]

    for patients in blocks:
        bounds = [bound_of(patients, config) for config in configs]
        if (form := form_of(patients, *bounds)) != held_form and held:
            yield release()
        size, held_form = len(patients.contexts) + (size if held else 0), form
        held.append((patients, bounds))
        if size >= _SMALL_BLOCK or None in form:
            yield release()
    if held:
        yield release()
