"""Families with extra zeros or ones. Behind a hurdle, the rest of the family never gives those values."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.distributions import Beta, Distribution, Mixture, PointMass, Truncated
from conjugo.formula.families import chances, continuous, counts
from conjugo.formula.families.base import COUNTS, Family, Parameter, Scale
from conjugo.ir import Array, Expr

CHANCE = Parameter(lambda _: Beta(1, 1), "logit", lambda _: Scale(0.0, 1.0))
_BETA = chances.FAMILIES["beta"]


def _chance_of(happens: Callable[[Array], Array]) -> Parameter:
    return CHANCE._replace(outcome=lambda y: np.where(happens(y), 1.0, -1.0))


def _beside(value: float, chance: Expr, rest: Distribution) -> Distribution:
    return Mixture(ir.stack([chance, 1 - chance], axis=-1), [PointMass(value), rest])


def _zero_inflated(base: Family, *aliases: str) -> Family:
    def distribution(predictor: Expr, link: str, zi: Expr, **own: Expr) -> Distribution:
        return _beside(0, zi, base.distribution(predictor, link, **own))

    parameters = {**base.parameters, "zi": CHANCE}
    return replace(base, distribution=distribution, parameters=parameters, aliases=aliases)


def _hurdle(base: Family, *aliases: str, name: str = "hu", value: float = 0) -> Family:
    def distribution(predictor: Expr, link: str, **own: Expr) -> Distribution:
        chance = own.pop(name)
        rest = base.distribution(predictor, link, **own)
        return _beside(value, chance, Truncated(rest, low=1) if base.values is COUNTS else rest)  # type: ignore[arg-type]

    parameters = {**base.parameters, name: _chance_of(lambda y: y == value)}
    return replace(base, distribution=distribution, parameters=parameters, aliases=aliases, hurdles=(value,))


def _zero_one_inflated_beta(predictor: Expr, link: str, zoi: Expr, coi: Expr, **own: Expr) -> Distribution:
    weights = ir.stack([zoi * (1 - coi), zoi * coi, 1 - zoi], axis=-1)
    return Mixture(weights, [PointMass(0), PointMass(1), _BETA.distribution(predictor, link, **own)])


_ENDS = {
    "zoi": _chance_of(lambda y: (y == 0) | (y == 1)),
    "coi": CHANCE._replace(outcome=lambda y: 1.0 * (y == 1) - (y == 0)),
}
FAMILIES = {
    "zero_inflated_poisson": _zero_inflated(counts.FAMILIES["poisson"], "zip"),
    "zero_inflated_negative_binomial": _zero_inflated(
        counts.FAMILIES["negative_binomial"], "zinb", "zero_inflated_negbinomial"
    ),
    "zero_inflated_binomial": _zero_inflated(chances.FAMILIES["binomial"]),
    "zero_inflated_beta_binomial": _zero_inflated(chances.FAMILIES["beta_binomial"]),
    "hurdle_poisson": _hurdle(counts.FAMILIES["poisson"]),
    "hurdle_negative_binomial": _hurdle(
        counts.FAMILIES["negative_binomial"], "hurdle_negbinomial", "hurdle_negbin"
    ),
    "hurdle_gamma": _hurdle(continuous.FAMILIES["gamma"], "ziGamma"),
    "hurdle_lognormal": _hurdle(continuous.FAMILIES["lognormal"]),
    "zero_inflated_beta": _hurdle(_BETA, name="zi"),
    "one_inflated_beta": _hurdle(_BETA, name="oi", value=1),
    "zero_one_inflated_beta": replace(
        _BETA,
        distribution=_zero_one_inflated_beta,
        parameters={**_BETA.parameters, **_ENDS},
        aliases=("zoib",),
        hurdles=(0, 1),
    ),
}
