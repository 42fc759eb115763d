"""Optional packages: a missing one says what to install, and none is imported for those who do not use it."""

import contextlib
import sys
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


def register_environment() -> None:
    """Register `hpcdose/Dosing-v0`, if Gymnasium has been imported. Importing `hpcdose` or `hpcdose.gym` does so."""
    gymnasium, name = sys.modules.get("gymnasium"), "hpcdose/Dosing-v0"
    if gymnasium is not None and hasattr(gymnasium, "register") and name not in gymnasium.registry:
        gymnasium.register(name, entry_point="hpcdose.gym:DosingEnv")
