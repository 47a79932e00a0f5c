"""Gibbs sampling of any model: each variable, or block, is redrawn from its full conditional."""

from conjugo.inference.gibbs.sampling import gibbs_sample
from conjugo.inference.gibbs.scheme import gibbs_plan

__all__ = ["gibbs_plan", "gibbs_sample"]
