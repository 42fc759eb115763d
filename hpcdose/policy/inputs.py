"""The boundary: what users pass becomes exactly what the kernels take, or a typed error."""

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Flags, Floats, Ints
from ..errors import ConfigError, ContextError, OutcomeError, TableError, refusal, shown
from ..files import PathLike
from ..kernels.messages import EXACT, Source, Status
from ..models.calibrated.model import Scale
from ..settings.checks import floats
from ..settings.encoding import cells_of
from ..tables import as_column, as_number, key, read_table
from ..tables.cells import GROUPED, TRUTHS, split_limit
from ..tables.table import Frame, Table, aligned, as_row, as_table, listed
from .config import NEEDS_INTERCEPT, Config

type Context = ArrayLike | Mapping[str, object]
type Contexts = ArrayLike | Mapping[str, ArrayLike] | list[dict[str, object]] | Frame | Table
type Tabular = Contexts | PathLike

SOURCES, POLICY, HISTORY = ("policy", "external", "history", "override"), 0, 2
OR_RENAME = ". If the column means something else, rename it"
# The id of a patient who is meant to have none, so that a blank is always a slip.
NAMELESS = "unnamed"


class Rows(NamedTuple):
    """Contexts, and the table that they came from, if any."""

    contexts: Floats
    table: Table | None

    def where(self, *indices: int) -> str:
        rows = np.sort(indices if self.table is None else self.table.rows[[*indices]])
        return f"{'' if self.table is None else f'{self.table.origin}, '}row{'s' * (len(rows) > 1)} {listed(rows)}"


def check_length(config: Config, length: int) -> None:
    if (wanted := config._setup.length) not in (None, length):
        dim = wanted if config.model.dim is None else config.model.dim
        extras = f" and a number for each of {config._setup.encoding.names[dim - wanted :]}" * (dim != wanted)
        raise refusal(Status.CONTEXT_LENGTH, f"got {length} values for dim={dim}{extras}")


def _check_bare(config: Config, rows: Floats) -> None:
    if config._setup.encoding.rescales:
        cause = "the config centres or scales its covariates, and a bare array does not say whether that has been done"
        raise ContextError(f"{cause}; pass values by name, or rescale them yourself and remove centre and scale")
    check_length(config, rows.shape[1])
    for name, at, low, high in config._setup.encoding.ranges:
        if (outside := (rows[:, at] < low) | (rows[:, at] > high)).any():
            where = f"row {outside.argmax()}: " * (len(rows) > 1)
            raise ContextError(f"{where}{shown(name)} is outside its range of {low:g} to {high:g}; check its unit")


def parse_raw(config: Config, context: object, deciding: bool) -> Floats:
    """One context, before it is rescaled."""
    setup = config._setup
    if not isinstance(context, list) and (raw := setup.encoding.raw_row(context)) is not None:
        if not setup.reads_names or (deciding and setup.anchors and not any(map(raw.item, setup.anchors))):
            parse_rows(config, as_row(context))  # refuses it
        return raw
    if (x := floats(context, "the context", ContextError)).ndim != 1:
        raise ContextError(f"a context is one flat list of numbers, not shape {x.shape}; for rows, use the batch calls")
    if not setup.takes_any_array or len(x) != setup.length:
        _check_bare(config, x[None])
    return x


def parse_context(config: Config, context: object, deciding: bool) -> Floats:
    raw = parse_raw(config, context, deciding)
    if deciding and config.patient and key(config.patient) in (cells_of(context) or ()):
        refuse_named(config, as_row(context))
    return config._setup.encoding.rescaled(raw)


def refuse_named(config: Config, table: Table | None) -> None:
    """A state knows no one patient, so it would give a returning one the dose that had just overdosed them."""
    if table and (name := config.patient) and name in table and (named := table.mapped(name, key) != NAMELESS).any():
        remedy = "a state knows nothing of any one patient; use Trial or recommend or, for a stranger, leave out"
        raise ContextError(f"{table.where(int(named.argmax()))} names a patient, but {remedy} {shown(name)}")


def opened(table: Tabular, config: Config | None, columns: Iterable[object] = ()) -> Contexts:
    if type(table) is np.ndarray or not isinstance(table, str | os.PathLike):
        return table
    designed = [*config._setup.encoding.names, config.patient] if isinstance(config, Config) else []
    return read_table(table, expect=[name for name in (*designed, *columns) if isinstance(name, str)])


def parse_rows(config: Config, contexts: object, *, deciding: bool = True) -> Rows:
    setup = config._setup
    if (table := as_table(contexts)) is not None:
        if not setup.reads_names:
            raise TableError("the config has no covariates to match the names to; list them, or pass a plain array")
        rows = setup.encoding.table(table)
        if deciding and setup.anchors and not (anchored := rows[:, setup.anchors].any(axis=1)).all():
            cause = "every covariate that is neither centred nor categorical is 0"
            raise TableError(f"{table.where(int(anchored.argmin()))}: {cause}, so {NEEDS_INTERCEPT}")
        return Rows(rows, table)
    if (rows := floats(contexts, "the contexts", ContextError)).shape == (0,):
        return Rows(rows.reshape(0, setup.length or 0), None)
    if rows.ndim != 2:
        raise ContextError(f"the contexts need one row for each patient, not shape {rows.shape}")
    _check_bare(config, rows)
    return Rows(rows, None)


def _yes_or_no(name: str) -> OutcomeError:
    remedy = ", or use Calibrated(scale=Scale.YES_NO) with a threshold of 0.5" * (name == "toxicity")
    return OutcomeError(f"{name} is yes or no, but a measured amount is needed; pass the number itself{remedy}")


def parse_number(given: object, name: str) -> float:
    if type(given) is int and abs(given) < 1e300:
        return float(given)
    if isinstance(given, bool | np.bool_):
        raise _yes_or_no(name)
    if isinstance(given, np.float32 | np.float16):  # 1.2 means 1.2, as it does in a table
        return float(str(given))
    if (number := floats(given, name, OutcomeError)).ndim != 0:
        raise OutcomeError(f"{name} must be one number, not {shown(given)}; for many, use update_many")
    return float(number)


def is_yes_or_no(config: Config | None) -> bool:
    return config is not None and getattr(config.model, "scale", None) is Scale.YES_NO


def readings_in(table: Table, name: str, *, takes_words: bool, may_be_blank: bool = True) -> tuple[Floats, Ints]:
    """Toxicities and their sides, as the kernels take them: `BLQ` is below 0. A blank is NaN."""
    values, sides = table.readings(name, may_be_blank=may_be_blank)
    if not takes_words and np.isin(values[values > 0], 1).all() and any(key(c) in TRUTHS for c in table.sample(name)):
        table.refuse(name, ~np.isnan(values), str(_yes_or_no("toxicity")))
    return np.where(np.isnan(values) & (sides != 0), 0.0, values), sides


def takes_words(config: Config) -> bool:
    """Whether a yes, which is read as 1, would be an overdose, and a no would not."""
    return is_yes_or_no(config) and 0 < config.threshold < 1


def parse_reading(config: Config, given: object) -> tuple[float, int]:
    """One toxicity and its side. It may be a limit, such as "<0.05" or "BLQ", or for `Scale.YES_NO` a yes or a no."""
    if not isinstance(given, str | bool | np.bool_):
        return parse_number(given, "toxicity"), EXACT
    if (truth := TRUTHS.get(key(given))) is not None:
        if not takes_words(config):
            raise _yes_or_no("toxicity")
        return truth, EXACT
    limit, side = split_limit(str(given))
    if side == EXACT or (GROUPED.fullmatch(limit) and "," in limit):
        raise OutcomeError(f"toxicity is {shown(given)}; pass real numbers, or limits as in '<0.05' or '>30'")
    return as_number(limit) if limit else 0.0, side


def parse_readings(config: Config, given: object, rows: Rows) -> tuple[Floats, Ints]:
    """`parse_column`, for toxicities and their sides."""
    if isinstance(given, str) and rows.table is not None:
        return readings_in(rows.table, given, takes_words=takes_words(config), may_be_blank=False)
    try:
        return parse_column(given, "toxicity", rows), np.zeros(len(rows.contexts), np.int64)
    except OutcomeError:  # there may be limits or words among them
        if np.shape(np.array(given, object)) == (len(rows.contexts),):
            table = cast(Table, as_table({"toxicity": aligned(given, rows.table, "toxicity")}))
            if any(key(cell) in TRUTHS or split_limit(cell)[1] for cell in table.distinct("toxicity")[0]):
                return parse_readings(config, "toxicity", Rows(rows.contexts, table))
        raise


def parse_column(given: object, name: str, rows: Rows) -> Floats:
    """A number for each row: an array, one number for all, or the name of one of the table's columns."""
    if isinstance(given, str) and rows.table is not None:
        return rows.table.numbers(given)
    given = aligned(given, rows.table, name)
    is_narrow = hasattr(given, "dtype") and (array := np.asarray(given)).ndim == 1 and array.dtype.char in "ef"
    column = floats(as_column(given) if is_narrow else given, name, OutcomeError)
    if np.asarray(given).dtype == bool:
        raise _yes_or_no(name)
    if column.shape not in ((), (len(rows.contexts),)):
        raise OutcomeError(f"{name} has shape {column.shape} for {len(rows.contexts)} patients; give one value each")
    return column if column.ndim else np.full(len(rows.contexts), parse_number(given, name))


def sources_in(table: Table, name: str = "source") -> Ints:
    """Each row's index among the `SOURCES`. A blank is the policy's, and so is every row if there is no `source`."""
    if name == "source" and name not in table:
        return np.full(len(table), POLICY)
    return table.categories(name, SOURCES, blank=POLICY, remedy=OR_RENAME)


def parse_sources(given: object, rows: Rows) -> Flags:
    """Which rows had the policy's own dose. With None, a table's `source` column says, if it has one."""
    if rows.table is not None and isinstance(given, str | None):
        return np.equal(sources_in(rows.table, given or "source"), POLICY)
    if isinstance(given, Source | None):
        return np.full(len(rows.contexts), given is not Source.EXTERNAL)
    codes = [*given] if isinstance(given := aligned(given, rows.table, "source"), Iterable) else []
    is_integer = all(isinstance(code, int | np.integer) and type(code) is not bool for code in codes)
    if len(codes) != len(rows.contexts) or not is_integer or not {*codes} <= {*Source}:
        raise refusal(Status.SOURCE, "for all rows, or for each")
    return np.equal(codes, Source.POLICY)


def draws_from(config: Config, rng: object) -> bool:
    """Whether the model draws from a generator. The others leave it untouched."""
    if not isinstance(rng, np.random.Generator):
        raise ConfigError(f"rng must be a numpy.random.Generator, such as default_rng(0), not {shown(rng)}")
    return config.model.is_random
