"""Samplers. They see function pointers and arrays, never a model."""

from conjugo.engines.run import Run
from conjugo.engines.sampling import sample
from conjugo.numerics.targets import Between, Instance, PythonTarget, StartError, Target

__all__ = ["Between", "Instance", "PythonTarget", "Run", "StartError", "Target", "sample"]
