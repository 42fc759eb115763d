"""Where `Finite` keeps what it learns."""

from typing import ClassVar

import attrs
import numpy as np

from ...arrays import Floats
from ...errors import ConfigError, LimitError, refusal
from ...kernels.codes import Status
from ...kernels.step import KernelType, block_of, resized
from ...settings.assumptions import Tight
from ...settings.checks import count
from ..interface import Fields, Learnt, Start, Terms, field
from . import kernel
from .fit import FiniteEstimate, FiniteFit
from .model import MOST_CANDIDATES, MOST_PAIRED_CANDIDATES, Finite, answers


@attrs.frozen
class FiniteStorage:
    kernel_type: ClassVar[KernelType] = kernel.FiniteKernel
    learns_curve: ClassVar[bool] = False
    needs_intercept: ClassVar[bool] = False

    model: Finite

    def start(self, terms: Terms) -> Start:
        block = np.zeros(kernel.HEADER_SIZE)
        kernel.header_of(block).tight = isinstance(self.model.confidence, Tight)
        return Start(block, 0)

    def learnt(self, buffer: Floats) -> Learnt:
        return _fields(block_of(buffer)).read()

    def restore(self, fresh: Floats, learnt: Learnt) -> Floats:
        sizes = int(field(learnt, "efficacy_size")), int(field(learnt, "toxicity_size"))
        buffer = self.reserve(fresh, sizes) if any(sizes) else fresh
        _fields(block_of(buffer)).write(learnt)
        return buffer

    def fit(self, buffer: Floats) -> FiniteFit:
        signals = self.model.efficacy, self.model.toxicity
        efficacy, toxicity = (
            FiniteEstimate(
                survivors=np.flatnonzero(learnt.alive) if len(learnt.alive) else None,
                best=int(learnt.excess.argmin()) if len(learnt.alive) else None,
                candidates=candidates,
                size=len(learnt.alive),
            )
            for learnt, candidates in zip(kernel.unpack(block_of(buffer)), signals, strict=True)
        )
        return FiniteFit(efficacy=efficacy, toxicity=toxicity)

    def prepare(self, buffer: Floats, contexts: Floats, room: int) -> tuple[Floats, Floats]:
        first, second = self.model.efficacy, self.model.toxicity
        efficacy = toxicity = answers(first, contexts)
        if (second.evaluate, second.vectorised) != (first.evaluate, first.vectorised):
            efficacy = efficacy.copy()  # the two functions may share an array
            toxicity = answers(second, contexts)
        sizes = efficacy.shape[1], toxicity.shape[1]
        sized = buffer if kernel.sizes_in(buffer)[:2] == sizes else self.reserve(buffer, sizes)
        return sized, np.concatenate([efficacy, toxicity], axis=1)

    def branch(self, buffer: Floats, room: int) -> Floats:
        return buffer.copy()

    def reserve(self, buffer: Floats, size: int | tuple[int, int] | None) -> Floats:
        header = kernel.header_of(block_of(buffer))
        held = header.efficacy_size, header.toxicity_size
        wanted = size if isinstance(size, tuple) and len(size) == 2 else (size, size)
        if held[0] > 0:
            if size is not None and wanted != held:
                raise refusal(Status.CANDIDATE_COUNT, f"got {wanted} values after {(int(held[0]), int(held[1]))}")
            return buffer
        if size is None:
            raise ConfigError("a fresh Finite state does not know its number of candidates; pass it to thaw as size")
        sizes = [count(each, "the number of candidates", MOST_CANDIDATES) for each in wanted]
        if not header.tight and max(sizes) > MOST_PAIRED_CANDIDATES:
            raise LimitError(f"Paper confidence takes {MOST_PAIRED_CANDIDATES:,} candidates at most; use Tight")
        return _sized(buffer, *sizes)

    def trim(self, buffer: Floats) -> Floats:
        return buffer if kernel.sizes_in(buffer)[2] else _sized(buffer, 0, 0)


def _sized(fresh: Floats, efficacy_size: int, toxicity_size: int) -> Floats:
    tight = kernel.header_of(block_of(fresh)).tight
    size = kernel.HEADER_SIZE + kernel.class_size(efficacy_size, tight) + kernel.class_size(toxicity_size, tight)
    buffer = resized(fresh, size, 0)
    header = kernel.header_of(block_of(buffer))
    header.efficacy_size, header.toxicity_size = efficacy_size, toxicity_size
    for candidates in kernel.unpack(block_of(buffer)):
        candidates.alive[:] = 1.0
    return buffer


def _fields(block: Floats) -> Fields:
    classes = zip(("efficacy", "toxicity"), kernel.unpack(block), strict=True)
    arrays = {f"{signal}_{name}": array for signal, learnt in classes for name, array in learnt._asdict().items()}
    return Fields(kernel.header_of(block), ("count", "efficacy_size", "toxicity_size"), arrays)
