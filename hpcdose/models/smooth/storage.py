"""Where `Smooth` keeps what it learns."""

from typing import ClassVar

import attrs
import numpy as np

from ...arrays import Floats, Ints
from ...errors import ConfigError, FileError
from ...kernels.rule import LARGEST_COVARIATE, LARGEST_OUTCOME, rule_of
from ...kernels.step import KernelType, block_of
from ...settings.checks import count
from ..interface import Learnt, Start, Terms, field
from . import kernel, shelf
from .fit import SmoothFit
from .model import MOST_PATIENTS, Smooth

# Below these sizes, solving for a batch at once costs more than it saves.
_FEWEST_CONTEXTS, _FEWEST_ROWS, _PANEL = 32, 128, 256
_OUTCOMES = ("efficacy", "toxicity", "weights")


@attrs.frozen
class SmoothStorage:
    kernel_type: ClassVar[KernelType] = kernel.SmoothKernel
    learns_curve: ClassVar[bool] = False
    needs_intercept: ClassVar[bool] = False

    model: Smooth

    def start(self, terms: Terms) -> Start:
        model = self.model
        block = np.zeros(kernel.index_start(model.dim))
        header = kernel.header_of(block)
        header.dim, header.smoothness, header.ridge = model.dim, model.covariance.smoothness, model.ridge
        header.efficacy_norm, header.toxicity_norm = model.efficacy.norm_bound, model.toxicity.norm_bound
        block[kernel.HEADER_SIZE :][: model.dim] = np.reciprocal(model.covariance.length_scale)
        return Start(block, kernel.POSTERIOR_SIZE + model.dim)

    def learnt(self, buffer: Floats) -> Learnt:
        """The dosed patients themselves: the factor is far larger, and follows from them."""
        dim, rows = self.model.dim, _heads(block_of(buffer))[:, :-2]
        return {"contexts": rows[:, :dim]} | dict(zip(_OUTCOMES, rows[:, dim:].T, strict=True))

    def restore(self, fresh: Floats, learnt: Learnt) -> Floats:
        size = learnt["efficacy"].size if "efficacy" in learnt else 0
        learnt = {"weights": np.ones(size), **learnt}  # format 1 had none
        outcomes = np.column_stack([field(learnt, name, (size,)) for name in _OUTCOMES])
        buffer = shelf.moved(fresh, _checked(size), _roomy(size))
        block, scratch = block_of(buffer), np.zeros(rule_of(buffer).scratch_size)
        for x, outcome in zip(field(learnt, "contexts", (size, self.model.dim)), outcomes.tolist(), strict=True):
            if (
                kernel.read(block, scratch, x.copy())
                or max(map(abs, outcome)) > LARGEST_OUTCOME
                or not 0 <= outcome[2] <= 1
            ):
                raise FileError("a saved patient's context or outcome is out of range; use an intact copy")
            kernel.append(block, scratch, *outcome)
        return buffer

    def fit(self, buffer: Floats) -> SmoothFit:
        return SmoothFit(**self.learnt(buffer), buffer=buffer)

    def prepare(self, buffer: Floats, contexts: Floats, room: int) -> tuple[Floats, Floats]:
        if room == 0 or kernel.has_room(block_of(buffer), wanted := _checked(_count(buffer) + room)):
            return buffer, contexts
        return shelf.moved(buffer, _roomy(wanted), _roomy(wanted)), contexts

    def branch(self, buffer: Floats, room: int) -> Floats:
        successor = shelf.extended(buffer, room)
        if successor is None:
            wanted = _checked(_count(buffer) + room)
            return shelf.moved(buffer, wanted, _roomy(wanted))
        return successor

    def reserve(self, buffer: Floats, size: int | tuple[int, int] | None) -> Floats:
        if size is None:
            raise ConfigError("Smooth needs room to grow; pass thaw a size, the most dosed patients that it will hold")
        capacity = _checked(size, _count(buffer))
        return shelf.moved(buffer, capacity, capacity)

    def trim(self, buffer: Floats) -> Floats:
        return buffer if shelf.is_shelved(buffer) else shelf.moved(buffer, _count(buffer), _roomy(_count(buffer)))

    def bound_rows(self, buffer: Floats, x: Floats, draws: Floats, efficacy: Floats, toxicity: Floats, /) -> int:
        block, size = block_of(buffer), _count(buffer)
        if len(x) < _FEWEST_CONTEXTS or size < _FEWEST_ROWS or not np.abs(x).max() <= LARGEST_COVARIATE:
            return 0
        step, solved_outcomes = 2**23 // size, _heads(block)[:, -2:]
        for span in (slice(start, start + step) for start in range(0, len(x), step)):
            v = np.empty((len(x[span]), size))
            kernel.covary_rows(block, x[span], v)
            _solve(block, v)
            sums = v @ solved_outcomes, np.einsum("ij,ij->i", v, v)
            kernel.bound_solved(buffer, np.zeros(kernel.POSTERIOR_SIZE), *sums, (efficacy[span], toxicity[span]))
        return len(x)


def _count(buffer: Floats) -> int:
    return int(kernel.header_of(block_of(buffer)).count)


def _checked(size: object, least: int = 0) -> int:
    return count(size, "Smooth's number of dosed patients", MOST_PATIENTS, least)


def _roomy(size: int) -> int:
    """A little more, so that the rows seldom have to move."""
    return min(size + size // 64 + 32, MOST_PATIENTS)


def _starts(block: Floats) -> Ints:
    header = kernel.header_of(block)
    return np.asarray(len(block) - block[kernel.index_start(header.dim) :][: header.count], np.int64)


def _heads(block: Floats) -> Floats:
    """Each row up to its part of L."""
    return block.take(np.add.outer(_starts(block), np.arange(kernel.header_of(block).dim + kernel.OUTCOME_SLOTS)))


def _solve(block: Floats, v: Floats) -> None:
    """Replace each row of covariances by L⁻¹ times it. L is unpacked a panel at a time, to keep memory small."""
    from scipy.linalg import solve_triangular  # slow to import

    starts = (_starts(block) + kernel.header_of(block).dim + kernel.OUTCOME_SLOTS).tolist()
    for first in range(0, len(starts), _PANEL):
        last = min(first + _PANEL, len(starts))
        panel = np.zeros((last - first, last))
        for index in range(first, last):
            panel[index - first, : index + 1] = block[starts[index] : starts[index] + index + 1]
        rest = v[:, first:last] - v[:, :first] @ panel[:, :first].T
        v[:, first:last] = solve_triangular(panel[:, first:], rest.T, lower=True, check_finite=False).T
