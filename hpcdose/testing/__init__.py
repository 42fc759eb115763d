"""Checks for a policy that wraps, embeds or replaces hpcdose's own. Needs the 'testing' extra."""

from ..errors import needs
from ..simulation.designs import Policy

with needs("testing"):
    from . import clinic, contract, guarantee, strategies
from .clinic import *
from .contract import *
from .guarantee import *
from .strategies import *

__all__ = ["Policy", *clinic.__all__, *contract.__all__, *guarantee.__all__, *strategies.__all__]
