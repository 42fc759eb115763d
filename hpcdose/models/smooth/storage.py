"""Where `Smooth` keeps what it learns."""

from typing import ClassVar

import attrs
import numpy as np

from ...errors import ConfigError, FileError
from ...kernels.backend.compile import Floats
from ...kernels.rule import LARGEST_OUTCOME, rule_of
from ...kernels.step import KernelType, block_of, resized
from ...settings.checks import count
from ..interface import Learnt, Start, Terms, field
from . import kernel
from .fit import SmoothFit
from .model import MOST_PATIENTS, Smooth

_OUTCOMES = ("efficacy", "toxicity", "weights")


@attrs.frozen
class SmoothStorage:
    kernel_type: ClassVar[KernelType] = kernel.SmoothKernel
    learns_curve: ClassVar[bool] = False
    needs_intercept: ClassVar[bool] = False

    model: Smooth

    def start(self, terms: Terms) -> Start:
        model = self.model
        block_size, scratch_size = kernel.sizes(model.dim, 0)
        block = np.zeros(block_size)
        header = kernel.header_of(block)
        header.dim, header.smoothness, header.ridge = model.dim, model.covariance.smoothness, model.ridge
        header.efficacy_norm, header.toxicity_norm = model.efficacy.norm_bound, model.toxicity.norm_bound
        block[kernel.HEADER_SIZE :][: model.dim] = np.reciprocal(model.covariance.length_scale)
        return Start(block, scratch_size)

    def learnt(self, buffer: Floats) -> Learnt:
        """The dosed patients themselves: the factor is far larger, and follows from them."""
        dim = self.model.dim
        starts = np.array([kernel.row_start(dim, i) for i in range(_count(buffer))], dtype=np.int64)
        rows = block_of(buffer)[starts[:, None] + np.arange(dim + len(_OUTCOMES))]
        return {"contexts": rows[:, :dim]} | dict(zip(_OUTCOMES, rows[:, dim:].T, strict=True))

    def restore(self, fresh: Floats, learnt: Learnt) -> Floats:
        size = learnt["efficacy"].size if "efficacy" in learnt else 0
        learnt = {"weights": np.ones(size), **learnt}  # format 1 had none
        outcomes = np.column_stack([field(learnt, name, (size,)) for name in _OUTCOMES])
        buffer = self.reserve(fresh, size)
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
        wanted = count(_count(buffer) + room, "Smooth's number of dosed patients", MOST_PATIENTS, 0)
        fits = kernel.row_start(self.model.dim, wanted) <= len(block_of(buffer))
        return buffer if fits else self.reserve(buffer, _roomy(wanted)), contexts

    def reserve(self, buffer: Floats, size: int | tuple[int, int] | None) -> Floats:
        if size is None:
            raise ConfigError("Smooth needs room to grow; pass thaw a size, the most dosed patients that it will hold")
        capacity = count(size, "Smooth's number of dosed patients", MOST_PATIENTS, _count(buffer))
        return resized(buffer, *kernel.sizes(self.model.dim, capacity))

    def trim(self, buffer: Floats) -> Floats:
        size = _count(buffer)
        is_snug = len(block_of(buffer)) <= kernel.row_start(self.model.dim, _roomy(size))
        return buffer if is_snug else self.reserve(buffer, size)


def _count(buffer: Floats) -> int:
    return int(kernel.header_of(block_of(buffer)).count)


def _roomy(size: int) -> int:
    """A little more, so that a trial seldom has to move."""
    return min(size + size // 64, MOST_PATIENTS)
