"""Bayesian inference that does the algebra first."""

import gc
from importlib import import_module

import lazy_loader

from conjugo import backends

__version__ = "0.2.0"

backends.loaders["compiler"] = lambda: import_module("conjugo.codegen")
backends.loaders["plots"] = lambda: import_module("conjugo.plots.distributions")
backends.loaders["partitioned"] = lambda: import_module("conjugo.cluster")

# The public names are listed in __init__.pyi.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    """Imports leave no garbage, yet looking for it would take a tenth of their time."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        found = globals()[name] = _load(name)
        return found
    finally:
        if was_collecting:
            gc.enable()
