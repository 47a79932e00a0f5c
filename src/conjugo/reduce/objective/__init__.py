"""Priors that need work before the other rules can read them."""

from conjugo.reduce.objective.pairs import split_pairs
from conjugo.reduce.objective.priors import PriorFactor, resolve_priors
