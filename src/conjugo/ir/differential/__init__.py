"""Ordinary differential equations: from a traced Python function to a node that a native solver computes."""

from conjugo.ir.differential.system import Control, System
from conjugo.ir.differential.tracing import ode

__all__ = ["Control", "System", "ode"]
