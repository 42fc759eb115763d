"""Where `Linear` keeps what it learns."""

import math
from typing import ClassVar

import attrs
import numpy as np

from ...arrays import Floats
from ...kernels.backend.lanes import aligned_zeros, padded
from ...kernels.factor import tiled
from ...kernels.step import KernelType, block_of
from ...settings.assumptions import Tight, prior_of
from ..interface import Fields, Learnt, Start, Terms
from . import ellipsoid, kernel, rows
from .fit import LinearEstimate, LinearFit
from .model import Linear

# A vector normalised in float32 may be this much too long.
_LENGTH_SLACK = 1.0 + 1e-6
_REPAYS_A_TRIANGLE = 3_000_000  # multiplications in a batch
_WIDEST_TRIANGLE = 80  # past this LAPACK starts threads, which stall on a busy machine


@attrs.frozen
class LinearStorage:
    kernel_type: ClassVar[KernelType] = kernel.LinearKernel
    learns_curve: ClassVar[bool] = False
    needs_intercept: ClassVar[bool] = True

    model: Linear

    def start(self, terms: Terms) -> Start:
        model, dim = self.model, self.model.dim
        block_size, scratch_size = kernel.sizes(dim)
        block, assumed = np.zeros(block_size), model.guarantee(terms.threshold, terms.delta)
        parts, fields = self._unpack(block)
        header = parts.header
        header.dim, header.ridge, header.root_ridge = dim, model.ridge, math.sqrt(model.ridge)
        header.tight, header.thompson = isinstance(model.confidence, Tight), model.is_random
        header.has_prior = model.efficacy.prior is not None or model.toxicity.prior is not None
        header.growth = assumed.context_bound**2 / model.ridge
        header.context_bound, header.longest_square = (
            assumed.context_bound,
            (assumed.context_bound * _LENGTH_SLACK) ** 2,
        )
        header.efficacy_norm, header.toxicity_norm = model.efficacy.norm_bound, model.toxicity.norm_bound
        # Without the second term, a nearly noiseless efficacy signal would stop exploring.
        header.thompson_scale = max(assumed.efficacy_noise, header.efficacy_norm * math.sqrt(2 * model.ridge / dim))
        if not header.tight:
            header.radius = ellipsoid.paper_radius(dim, 0.0, header.growth, assumed.log_inverse_risk)
        np.fill_diagonal(fields.arrays["factor"], 1 / header.root_ridge)
        parts.efficacy[:dim] = parts.efficacy_prior[:dim] = prior_of(model.efficacy)
        parts.toxicity[:dim] = parts.toxicity_prior[:dim] = prior_of(model.toxicity)
        return Start(block, scratch_size)

    def learnt(self, buffer: Floats) -> Learnt:
        return self._unpack(block_of(buffer))[1].read()

    def restore(self, fresh: Floats, learnt: Learnt) -> Floats:
        self._unpack(block_of(fresh))[1].write(learnt)
        return fresh

    def fit(self, buffer: Floats) -> LinearFit:
        copy = buffer.copy()
        learnt = self.learnt(copy)
        efficacy, toxicity = (
            LinearEstimate(coefficients=learnt[name], signal=signal, buffer=copy, factor=learnt["factor"])
            for name, signal in (("efficacy", self.model.efficacy), ("toxicity", self.model.toxicity))
        )
        return LinearFit(efficacy=efficacy, toxicity=toxicity)

    def bound_rows(self, buffer: Floats, x: Floats, draws: Floats, efficacy: Floats, toxicity: Floats, /) -> int:
        dim = self.model.dim
        if len(x) < rows.GROUP:
            return 0
        if triangular := dim <= _WIDEST_TRIANGLE and len(x) * dim * dim > _REPAYS_A_TRIANGLE:
            buffer = buffer.copy()
            factor = self._unpack(block_of(buffer))[1].arrays["factor"]
            factor.T[:] = np.linalg.qr(factor.T, mode="r")  # W Wᵀ is the same, and each product is half the work
        work, step, done = aligned_zeros(rows.work_size(dim)), rows.most_rows(dim), 0
        for start in range(0, len(x), step):
            span = slice(start, start + step)
            done += rows.bound_rows(buffer, triangular, x[span], draws[span], efficacy[span], toxicity[span], work)
            if done < span.stop:
                break
        return done

    def _unpack(self, block: Floats) -> tuple[kernel.Parts, Fields]:
        """The kernel's views, and the learnt ones without their padding."""
        dim = self.model.dim
        parts = kernel.unpack(block, np.zeros(kernel.sizes(dim)[1]), tiled(dim))
        factor = parts.factor.reshape(-1, padded(dim))[:dim, :dim]
        arrays = {"efficacy": parts.efficacy[:dim], "toxicity": parts.toxicity[:dim], "factor": factor}
        return parts, Fields(parts.header, ("count", "total_square", "log_det", "radius"), arrays)
