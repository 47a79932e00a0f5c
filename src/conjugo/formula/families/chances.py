"""Families whose predictor gives a chance or a proportion."""

from conjugo import distributions, ir
from conjugo.distributions import Distribution
from conjugo.formula.families.base import (
    BINARY,
    COUNTS,
    FRACTIONS,
    INVERSE_LINKS,
    WIDTH,
    Family,
    Parameter,
    Scale,
    positive_parameter,
)
from conjugo.ir import Expr

LINKS = ("logit", "probit", "cloglog")
_SHARPNESS = 1000


def _chance(predictor: Expr, link: str) -> dict[str, Expr]:
    """A log link stops at 1, so that any row can be predicted. The corner is rounded above 0.99."""
    if link != "log":
        return {link: predictor}
    return {"p": ir.exp(-(ir.softplus(-_SHARPNESS * predictor) / _SHARPNESS))}


def _bernoulli(predictor: Expr, link: str) -> Distribution:
    return distributions.Bernoulli(**_chance(predictor, link))


def _binomial(predictor: Expr, link: str, trials: Expr) -> Distribution:
    return distributions.Binomial(trials, **_chance(predictor, link))


def _shapes(predictor: Expr, link: str, concentration: Expr) -> tuple[Expr, Expr]:
    chance = INVERSE_LINKS[link]
    return concentration * chance(predictor), concentration * chance(-predictor)


def _beta(predictor: Expr, link: str, concentration: Expr) -> Distribution:
    return distributions.Beta(*_shapes(predictor, link, concentration))


def _beta_binomial(predictor: Expr, link: str, trials: Expr, concentration: Expr) -> Distribution:
    return distributions.BetaBinomial(trials, *_shapes(predictor, link, concentration))


def _log_concentration(of: Scale) -> Scale:
    """The same relative spread about a rare chance p needs a concentration that grows as 1 / p."""
    return Scale(max(2.5, abs(of.centre)), 1.0)


_OVERDISPERSION = Parameter(
    lambda of: distributions.LogNormal(_log_concentration(of).centre, WIDTH),
    "log",
    _log_concentration,
    ("phi",),
)
FAMILIES = {
    "beta": Family(FRACTIONS, LINKS[:2], _beta, {"concentration": positive_parameter(2.5, 5, "phi")}),
    "bernoulli": Family(BINARY, (*LINKS, "log"), _bernoulli, aliases=("logistic", *LINKS)),
    "binomial": Family(COUNTS, (*LINKS, "log"), _binomial, has_trials=True),
    "beta_binomial": Family(
        COUNTS, LINKS[:2], _beta_binomial, {"concentration": _OVERDISPERSION}, has_trials=True
    ),
}
