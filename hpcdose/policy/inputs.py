"""The boundary: what users pass becomes exactly what the kernels take, or a typed error."""

import math
import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ConfigError, ContextError, OutcomeError, refusal, shown
from ..files import PathLike
from ..kernels.backend.compile import Flags, Floats
from ..kernels.codes import Source, Status
from ..kernels.entries import entries_for
from ..models import Model
from ..models.interface import Growing
from ..settings.checks import floats
from ..settings.covariates import encode, encode_exact
from ..tables.reading import read_table
from ..tables.table import Frame, Table, as_row, as_table
from .config import Config, context_length, covariate_columns, named_covariates, rescales

Context: TypeAlias = ArrayLike | Mapping[str, object]
Contexts: TypeAlias = ArrayLike | Mapping[str, ArrayLike] | list[dict[str, object]] | Frame | Table
Tabular: TypeAlias = Contexts | PathLike

ENTRIES = {model: entries_for(model.kernel) for model in get_args(Model)}
GROWING = frozenset(model for model in get_args(Model) if issubclass(model, Growing))


def growing(config: Config) -> Growing | None:
    return config.model if type(config.model) in GROWING else None  # type: ignore[return-value]


class Rows(NamedTuple):
    """Contexts, and the table that they came from, if any."""

    contexts: Floats
    table: Table | None

    def where(self, index: int) -> str:
        return f"row {index}" if self.table is None else self.table.where(index)


def refuse_if_rescaled(config: Config) -> None:
    if rescales(config):
        raise ContextError(
            "the config centres or scales its covariates, and a bare array does not say whether that has been done; "
            "pass values by name, or rescale them yourself and remove centre and scale from the config"
        )


def check_length(config: Config, length: int) -> None:
    if (dim := context_length(config)) not in (None, length):
        raise refusal(Status.CONTEXT_LENGTH, f"got {length} values for dim={dim}")


def parse_context(config: Config, context: object) -> Floats:
    if type(context) is dict and (exact := encode_exact(named_covariates(config), context)) is not None:
        return exact
    if not isinstance(context, list) and (row := as_row(context)) is not None:
        return encode(named_covariates(config), row).ravel()
    x = floats(context, "the context", ContextError)
    if x.ndim != 1:
        raise ContextError(f"a context is one flat list of numbers, not shape {x.shape}; for rows, use the batch calls")
    refuse_if_rescaled(config)
    check_length(config, len(x))
    return x


def opened(table: Tabular, config: Config | None, columns: Iterable[object] = ()) -> Contexts:
    if type(table) is np.ndarray or not isinstance(table, str | os.PathLike):
        return table
    covariates = covariate_columns(config) if isinstance(config, Config) else []
    return read_table(table, expect=[*covariates, *(name for name in columns if isinstance(name, str))])


def parse_rows(config: Config, contexts: object) -> Rows:
    table = as_table(contexts)
    if table is not None:
        blank = config.model.dim == 0
        return Rows(np.empty((len(table), 0)) if blank else encode(named_covariates(config), table), table)
    rows = floats(contexts, "the contexts", ContextError)
    if rows.shape == (0,):
        return Rows(rows.reshape(0, config.model.dim or 0), None)
    if rows.ndim != 2:
        raise ContextError(f"the contexts need one row for each patient, not shape {rows.shape}")
    refuse_if_rescaled(config)
    check_length(config, rows.shape[1])
    return Rows(rows, None)


def parse_number(given: object, name: str) -> float:
    if type(given) is int and abs(given) < 1e300:
        return float(given)
    number = floats(given, name, OutcomeError)
    if number.ndim != 0:
        raise OutcomeError(f"{name} must be one number, not {shown(given)}; for many, use update_many")
    return float(number)


def parse_column(given: object, name: str, rows: Rows) -> Floats:
    """A number for each row: an array, one number for all, or the name of one of the table's columns."""
    if isinstance(given, str) and rows.table is not None:
        return rows.table.numbers(given)
    column = floats(given, name, OutcomeError)
    if column.shape not in ((), (len(rows.contexts),)):
        raise OutcomeError(f"{name} has shape {column.shape} for {len(rows.contexts)} patients; give one value each")
    return column if column.ndim else np.full(len(rows.contexts), column)


def _is_source(code: object) -> bool:
    return (
        isinstance(code, int | np.integer) and not isinstance(code, bool) and code in (Source.POLICY, Source.EXTERNAL)
    )


def parse_sources(given: object, rows: Rows) -> Flags:
    """Which rows had the policy's own dose."""
    if isinstance(given, Source):
        return np.full(len(rows.contexts), given is Source.POLICY)
    if isinstance(given, str) and rows.table is not None:
        return np.equal(rows.table.categories(given, ("policy", "external", "history", "override"), blank=0), 0)
    codes = np.array([*given] if isinstance(given, Iterable) else [], dtype=object)
    if codes.shape != (len(rows.contexts),) or not all(map(_is_source, codes)):
        raise refusal(Status.SOURCE, "for all rows, or for each")
    return np.asarray(codes == Source.POLICY)


def draws_from(config: Config, rng: object) -> bool:
    """Whether the model draws from a generator. The others leave it untouched."""
    if not isinstance(rng, np.random.Generator):
        raise ConfigError(f"rng must be a numpy.random.Generator, such as default_rng(0), not {shown(rng)}")
    return config.model.is_random


def rows_at_once(buffer: Floats) -> int:
    """Few enough rows that a kernel returns promptly, so that Ctrl-C is heard."""
    return math.ceil(2**22 / max(len(buffer), 256))
