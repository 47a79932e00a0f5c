"""Families with extra zeros."""

from dataclasses import replace

from conjugo import distributions, ir
from conjugo.distributions import Distribution
from conjugo.formula.families import chances, counts
from conjugo.formula.families.base import Family, Parameter, Scale
from conjugo.ir import Expr

CHANCE = Parameter(lambda _: distributions.Beta(1, 1), "logit", lambda _: Scale(0.0, 1.0))


def _zero_inflated(base: Family, *aliases: str) -> Family:
    def distribution(predictor: Expr, link: str, zi: Expr, **own: Expr) -> Distribution:
        parts = [distributions.PointMass(0), base.distribution(predictor, link, **own)]
        return distributions.Mixture(ir.stack([zi, 1 - zi], axis=-1), parts)

    parameters = {**base.parameters, "zi": CHANCE}
    return replace(base, distribution=distribution, parameters=parameters, aliases=aliases)


FAMILIES = {
    "zero_inflated_poisson": _zero_inflated(counts.FAMILIES["poisson"], "zip"),
    "zero_inflated_negative_binomial": _zero_inflated(
        counts.FAMILIES["negative_binomial"], "zinb", "zero_inflated_negbinomial"
    ),
    "zero_inflated_binomial": _zero_inflated(chances.FAMILIES["binomial"]),
}
