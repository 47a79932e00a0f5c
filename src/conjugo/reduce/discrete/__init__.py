"""Summing out discrete unknowns."""

from conjugo.reduce.discrete.rules import sum_out
