"""A missing optional package says what to install."""

import contextlib
from collections.abc import Iterator

from .errors import MissingExtraError


@contextlib.contextmanager
def needs(extra: str) -> Iterator[None]:
    """Wrap the import of an optional package."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}, from hpcdose's '{extra}' extra; in a clone, run: pip install '.[{extra}]'"
        ) from None
