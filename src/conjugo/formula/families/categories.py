"""Families with a predictor for each category but the first, which is the reference."""

from collections.abc import Sequence

from conjugo import distributions
from conjugo.distributions import Distribution
from conjugo.distributions.algebra import pad
from conjugo.formula.families.base import COUNTS, FRACTIONS, MEAN, UNORDERED, Family, positive_parameter
from conjugo.ir import Expr
from conjugo.tables import Label


def _means(categories: Sequence[Label]) -> list[str]:
    return [f"{MEAN}{label}" for label in categories[1:]]


def _logits(predictors: Expr) -> Expr:
    return pad(predictors, first=0)


def _categorical(predictors: Expr, link: str) -> Distribution:
    return distributions.Categorical(logit=_logits(predictors))


def _multinomial(predictors: Expr, link: str, trials: Expr) -> Distribution:
    return distributions.Multinomial(trials, logit=_logits(predictors))


def _dirichlet(predictors: Expr, link: str, concentration: Expr) -> Distribution:
    return distributions.Dirichlet(concentration=concentration, logit=_logits(predictors))


def _dirichlet_multinomial(predictors: Expr, link: str, trials: Expr, concentration: Expr) -> Distribution:
    return distributions.DirichletMultinomial(trials, concentration=concentration, logit=_logits(predictors))


FAMILIES = {
    "categorical": Family(UNORDERED, ("logit",), _categorical, aliases=("nominal", "softmax"), means=_means),
    "multinomial": Family(
        COUNTS, ("logit",), _multinomial, aliases=("multinom",), has_trials=True, means=_means
    ),
    "dirichlet": Family(
        FRACTIONS, ("logit",), _dirichlet, {"concentration": positive_parameter(2.5, 5, "phi")}, means=_means
    ),
    "dirichlet_multinomial": Family(
        COUNTS,
        ("logit",),
        _dirichlet_multinomial,
        {"concentration": positive_parameter(2.5, 2.5, "phi")},
        has_trials=True,
        means=_means,
    ),
}
