"""What every call needs to know of a config. It is worked out once."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..errors import ConfigError, shown, suggestion
from ..kernels.entries import entries_for
from ..models import Model, storage_for
from ..models.interface import Batching, Entry, Grouping, Growing
from ..settings.covariates import Categorical, Covariate, Intercept, Numeric, width
from ..settings.encoding import Encoding, Label
from ..tables.cells import key


class Kit:
    def __init__(
        self, model: Model, covariates: Sequence[Covariate], groups: Mapping[str, Sequence[float]], baseline: str | None
    ) -> None:
        self.described = described = [entry for covariate in covariates for entry in _entries_of(covariate)]
        self.baseline_entry = _entry_named(baseline, covariates, "baseline")
        self.per_entry = _entry_named(getattr(model, "per", None), covariates, "per")
        self.storage = storage = storage_for(model, described, self.baseline_entry)
        self.entries = entries_for(storage.kernel_type)
        self.growing = storage if isinstance(storage, Growing) else None
        self.batching = storage if isinstance(storage, Batching) else None

        # A column of groups that is not a covariate follows the covariates in the context.
        names = {key(getattr(covariate, "name", "")) for covariate in covariates}
        extras = [Numeric(name) if cuts else Label(name) for name, cuts in groups.items() if key(name) not in names]
        self.encoding = Encoding([*covariates, *extras])
        self.reads_names = bool(covariates) or model.dim == 0
        # None for a finite model with no named covariates.
        self.length = (width(covariates) or None) if model.dim is None else model.dim + len(extras)
        self.takes_any_array = not (self.encoding.rescales or self.encoding.ranges)
        # Without an intercept, a linear model needs one of these entries of a named row to stand in for it.
        stand_ins = [at for column, at in self.encoding.numerics if not column.centre]
        self.anchors = stand_ins if storage.needs_intercept and Intercept() not in covariates else []

        zero, one = (self.encoding.rescaled(np.full(self.encoding.width, side)).tolist() for side in (0.0, 1.0))
        self.sides = {at: pair for at, pair in enumerate(zip(zero, one, strict=True)) if pair != (0, 1)}
        self.groupings: list[Grouping] = []
        self.offset = 0 if self.reads_names else model.dim or 0  # of the encoding, in the context
        cuts_of = {key(name): cuts for name, cuts in groups.items()}
        for column, at in self.encoding.columns:
            if isinstance(column, Categorical):
                self.groupings.append(Grouping(at, width([column])))
            elif isinstance(column, Label):
                self.groupings.append(Grouping(self.offset + at, 1))
            elif isinstance(column, Numeric) and key(column.name) in cuts_of:
                cuts = tuple((cut - column.centre) / column.scale for cut in cuts_of[key(column.name)])
                self.groupings.append(Grouping(self.offset + at, 1, cuts))


def _entries_of(covariate: Covariate) -> list[Entry]:
    match covariate:
        case Numeric():
            return [Entry(covariate.name, covariate.centre, covariate.scale)]
        case Categorical():
            return [Entry(f"{covariate.name}: {category}") for category in covariate.categories[1:]]
        case Intercept():
            return [Entry("intercept")]


def _entry_named(name: str | None, covariates: Sequence[Covariate], setting: str) -> int | None:
    """Where the numeric covariate that a setting names lies in a context."""
    if name is None:
        return None
    numerics = {each.name: width(covariates[:at]) for at, each in enumerate(covariates) if isinstance(each, Numeric)}
    found = next((at for known, at in numerics.items() if key(known) == key(name)), None)
    if found is None:
        others = f", or {suggestion(name, numerics)}" if numerics else ""
        raise ConfigError(f"{setting} is {shown(name)}, which is not a numeric covariate; add it as one{others}")
    return found
