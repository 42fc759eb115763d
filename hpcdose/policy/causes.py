"""What stopped a dose, in words."""

import bisect

from ..arrays import Floats
from ..kernels.messages import AS_DECIDED, BY_ENTRY, EVERYONE, FIRST_VISITS, RETURN_VISITS, STOPPED
from ..kernels.rule import rule_of
from ..settings.covariates import Categorical, Numeric, width
from ..settings.encoding import Label
from ..tables.cells import key
from ..tables.table import Table, as_row
from .config import Config, cuts_of

_GROUPS = {
    EVERYONE: "all patients",
    AS_DECIDED: "patients who got the dose decided",
    FIRST_VISITS: "first visits",
    RETURN_VISITS: "return visits",
}


def why_braked(buffer: Floats, where: str = "") -> str:
    """`where` names the patient whose outcome was impossible, if not by their number."""
    rule = rule_of(buffer)
    if not rule.impossible_patient:
        return "overdoses were too frequent for delta"
    signal = "efficacy" if rule.impossible_is_efficacy else "toxicity"
    where = where or f"patient {rule.impossible_patient:,}, in dosing order"
    return f"the {signal} of {rule.impossible_reading:g} ({where}) is impossible under the stated noise and bounds"


def cause_of(config: Config, buffer: Floats, code: int, x: Floats, named: object, row: int = 0) -> str:
    """A kernel's cause, for the context `x`, which came from this row of a named row or table, if from any."""
    if code == STOPPED:
        return why_braked(buffer)
    table = named if named is None or isinstance(named, Table) else as_row(named)
    return f"too many overdoses among {_GROUPS.get(code) or _group(config, code - BY_ENTRY, x, table, row)}"


def _group(config: Config, entry: int, x: Floats, table: Table | None, row: int) -> str:
    kit = config._kit
    column = next((column for column, at in reversed(kit.encoding.columns) if kit.offset + at <= entry), None)
    if isinstance(column, Categorical):
        start = next(at for each, at in kit.encoding.columns if each is column)
        marks = x[start : start + width([column])].tolist()
        return f"{column.name}: {column.categories[marks.index(1) + 1 if 1 in marks else 0]}"
    if isinstance(column, Label):
        return f"{column.name}: {f'{x[entry]:g}' if table is None else table.column(column.name)[row]}"
    if not isinstance(column, Numeric):
        return f"patients whose context[{entry}] is {x[entry]:g}"
    cuts = next((cuts for name, cuts in cuts_of(config).items() if key(name) == key(column.name)), ())
    if not cuts:
        return f"{column.name}: {x[entry] * column.scale + column.centre:g}"
    band = bisect.bisect_right([(cut - column.centre) / column.scale for cut in cuts], x[entry])
    sides = [f"from {cut:g}" for cut in cuts[:band][-1:]] + [f"under {cut:g}" for cut in cuts[band:][:1]]
    return f"{column.name}: {', '.join(sides)}"
