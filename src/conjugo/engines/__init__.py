"""Samplers. They see function pointers and arrays, never a model."""

from conjugo.engines.sampling import Run, sample
from conjugo.engines.targets import Between, Instance, PythonTarget, StartError, Target

__all__ = ["Between", "Instance", "PythonTarget", "Run", "StartError", "Target", "sample"]
