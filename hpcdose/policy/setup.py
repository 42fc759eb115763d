"""What every call needs to know of a config, worked out once; and what stopped a dose, in words."""

import bisect
from collections.abc import Mapping, Sequence

import numpy as np

from ..arrays import Floats
from ..errors import ConfigError, shown, suggestion
from ..kernels.entries import entries_for
from ..kernels.messages import AS_DECIDED, BY_ENTRY, EVERYONE, FIRST_VISITS, RETURN_VISITS, STOPPED
from ..kernels.rule import rule_of
from ..models import Model, storage_for
from ..models.interface import Entry, Grouping, Growing
from ..settings.covariates import Categorical, Covariate, Intercept, Numeric, column_names, width
from ..settings.encoding import Encoding, Label
from ..tables.cells import key
from ..tables.table import Table, as_row

_GROUPS = {
    EVERYONE: "all patients",
    AS_DECIDED: "patients who got the dose decided",
    FIRST_VISITS: "first visits",
    RETURN_VISITS: "return visits",
}


class Setup:
    """A config's storage and entry points, and where its covariates and groups lie in a context."""

    def __init__(
        self, model: Model, covariates: Sequence[Covariate], groups: Mapping[str, Sequence[float]], baseline: str | None
    ) -> None:
        self.covariates, self.covariate_columns = covariates, column_names(covariates)
        self.described = described = [entry for covariate in covariates for entry in _entries_of(covariate)]
        self.baseline_entry = _entry_named(baseline, covariates, "baseline")
        self.per_entry = _entry_named(getattr(model, "per", None), covariates, "per")
        self.baseline_and_per = [described[at] for at in (self.baseline_entry, self.per_entry) if at is not None]
        self.storage = storage = storage_for(model, described, self.baseline_entry)
        self.entries = entries_for(storage.kernel_type)
        self.growing = storage if isinstance(storage, Growing) else None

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
        self.cuts = {key(name): cuts for name, cuts in groups.items()}
        for column, at in self.encoding.columns:
            if isinstance(column, Categorical):
                self.groupings.append(Grouping(at, width([column])))
            elif isinstance(column, Label):
                self.groupings.append(Grouping(self.offset + at, 1))
            elif isinstance(column, Numeric) and key(column.name) in self.cuts:
                cuts = tuple((cut - column.centre) / column.scale for cut in self.cuts[key(column.name)])
                self.groupings.append(Grouping(self.offset + at, 1, cuts))

    def cause_of(self, buffer: Floats, code: int, x: Floats, named: object, row: int = 0) -> str:
        """A kernel's cause, for the context `x`, which came from this row of a named row or table, if from any."""
        if code == STOPPED:
            return why_braked(buffer)
        table = named if named is None or isinstance(named, Table) else as_row(named)
        return f"too many overdoses among {_GROUPS.get(code) or self._group(code - BY_ENTRY, x, table, row)}"

    def _group(self, entry: int, x: Floats, table: Table | None, row: int) -> str:
        before = [(column, at) for column, at in self.encoding.columns if self.offset + at <= entry]
        column, start = before[-1] if before else (None, 0)
        if isinstance(column, Categorical):
            marks = x[start : start + width([column])].tolist()
            return f"{column.name}: {column.categories[marks.index(1) + 1 if 1 in marks else 0]}"
        if isinstance(column, Label):
            return f"{column.name}: {f'{x[entry]:g}' if table is None else table.column(column.name)[row]}"
        if not isinstance(column, Numeric):
            return f"patients whose context[{entry}] is {x[entry]:g}"
        if not (cuts := self.cuts.get(key(column.name))):
            return f"{column.name}: {x[entry] * column.scale + column.centre:g}"
        band = bisect.bisect_right([(cut - column.centre) / column.scale for cut in cuts], x[entry])
        sides = [f"from {cut:g}" for cut in cuts[:band][-1:]] + [f"under {cut:g}" for cut in cuts[band:][:1]]
        return f"{column.name}: {', '.join(sides)}"


def why_braked(buffer: Floats, where: str = "") -> str:
    """`where` names the patient whose outcome was impossible, if not by their number."""
    rule = rule_of(buffer)
    if not rule.impossible_patient:
        return "overdoses were too frequent for delta"
    signal = "efficacy" if rule.impossible_is_efficacy else "toxicity"
    where = where or f"patient {rule.impossible_patient:,}, in dosing order"
    return f"the {signal} of {rule.impossible_reading:g} ({where}) is impossible under the stated noise and bounds"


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
