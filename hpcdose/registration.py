"""Registers the Gymnasium environment, without importing Gymnasium for those who do not use it.

`gymnasium.make("hpcdose:hpcdose/Dosing-v0")` imports hpcdose and expects the environment to appear.
If hpcdose was imported first, that import runs none of our code, but for one thing: Python asks the
package's spec whether it is still initialising. So the question is when we register.
"""

import sys
from importlib.machinery import ModuleSpec

ENVIRONMENT = "hpcdose/Dosing-v0"


def register_environment() -> None:
    """Register `hpcdose/Dosing-v0`, if Gymnasium has been imported. `gymnasium.make` normally triggers this."""
    gymnasium = sys.modules.get("gymnasium")
    if gymnasium is not None and hasattr(gymnasium, "register") and ENVIRONMENT not in gymnasium.registry:
        gymnasium.register(ENVIRONMENT, entry_point="hpcdose.gym:DosingEnv")


class _RegisteringSpec(ModuleSpec):
    @property
    def _initializing(self) -> bool:
        register_environment()
        return bool(vars(self).get("_initializing"))

    @_initializing.setter
    def _initializing(self, flag: bool) -> None:
        vars(self)["_initializing"] = flag


def register_on_every_import(spec: ModuleSpec | None) -> None:
    register_environment()
    if type(spec) is ModuleSpec:
        spec.__class__ = _RegisteringSpec
