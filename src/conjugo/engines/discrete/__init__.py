"""Updates of whole-number unknowns, between the transitions of a sampler of the others."""

from conjugo.engines.discrete.sweeps import Sweep, Update

__all__ = ["Sweep", "Update"]
