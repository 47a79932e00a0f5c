"""Families for counts with no upper limit."""

from conjugo import distributions, ir
from conjugo.distributions import Distribution
from conjugo.formula.families.base import COUNTS, Family, positive_parameter
from conjugo.ir import Expr


def _poisson(predictor: Expr, link: str) -> Distribution:
    return distributions.Poisson(log_rate=predictor)


def _negative_binomial(predictor: Expr, link: str, dispersion: Expr) -> Distribution:
    return distributions.NegativeBinomial(mean=ir.exp(predictor), dispersion=dispersion)


FAMILIES = {
    "poisson": Family(COUNTS, ("log",), _poisson),
    "negative_binomial": Family(
        COUNTS,
        ("log",),
        _negative_binomial,
        {"dispersion": positive_parameter(1, 2.5, "shape")},
        ("negbinomial", "negbin", "nbinom2"),
    ),
}
