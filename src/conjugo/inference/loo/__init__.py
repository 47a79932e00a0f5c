"""Leave-one-out cross-validation."""

from conjugo.inference.loo.estimate import Loo, loo
from conjugo.inference.loo.importance import sum_error

__all__ = ["Loo", "loo", "sum_error"]
