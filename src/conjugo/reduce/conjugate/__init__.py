"""Conjugacy as a table, and one engine that matches it on the graph."""

from conjugo.reduce.conjugate.elimination import integrate_conjugate, remove_replicates
from conjugo.reduce.conjugate.matching import full_conditional
