"""Priors that are meant to carry no opinion."""

from __future__ import annotations

from typing import Any

from conjugo import ir
from conjugo.distributions.domains import REAL
from conjugo.distributions.positive import Positive
from conjugo.ir import Expr


class PowerLaw(Positive):
    """The improper density x ** exponent on the positive numbers."""

    domains = {"exponent": REAL}
    proper = False

    def __init__(self, exponent: Any) -> None:
        super().__init__(exponent=exponent)

    def _log_density(self, x: Expr, exponent: Expr) -> Expr:
        return exponent * ir.log(x)
