"""Rates in many groups, shrunk towards each other by a beta-binomial or gamma-Poisson hierarchy."""

from conjugo.tools.rates.result import Rates
from conjugo.tools.rates.shrinking import rates, shrink
from conjugo.tools.rates.totals import Totals, total_rows

__all__ = ["Rates", "Totals", "rates", "shrink", "total_rows"]
