"""Bayesian inference that does the algebra first."""

from importlib import import_module

import lazy_loader

from conjugo import backends

__version__ = "0.2.0"

backends.loaders["compiler"] = lambda: import_module("conjugo.codegen")
backends.loaders["partitioned"] = lambda: import_module("conjugo.cluster")

# The public names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
