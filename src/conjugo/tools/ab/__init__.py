"""A/B tests: each arm's chance of being best, its lift and its expected loss, by quadrature."""

from conjugo.tools.ab.experiment import Experiment, ab

__all__ = ["Experiment", "ab"]
