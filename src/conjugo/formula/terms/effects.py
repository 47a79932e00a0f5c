"""The population that group effects are drawn from: their sds and correlations, with default priors."""

import itertools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from conjugo import ir
from conjugo.distributions import LKJ, Distribution, MultivariateNormal, Normal
from conjugo.errors import ConjugoError
from conjugo.formula.design import Column
from conjugo.formula.families.base import scale_prior
from conjugo.ir import Array, Expr

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.terms.groups import Group

_MOST_CORRELATED = 30
_FAR = 3.0  # standard deviations between a slope's mean and zero
_AT_THE_MEAN = ", at the mean of the predictors"


class _Effect(NamedTuple):
    """One column of a group term. `far` is the mean of its `value` if that is far from zero, and else 0."""

    term: "Group"
    label: str
    value: Expr
    width: float
    is_intercept: bool
    far: float = 0.0

    @property
    def name(self) -> str:
        return f"{self.label}|{self.term.dimension}"

    @property
    def sd_keys(self) -> list[str]:
        return [f"sd({self.name})", f"{self.term.predictor.prefix}sd", "sd"]


def _effect(builder: "Builder", term: "Group", column: Column, unit: float) -> _Effect:
    scales, label = builder.scales[term.predictor.prefix], term.predictor.fixed.name_of(column)
    if not column.term:
        return _Effect(term, label, ir.constant(1), scales.spread / unit, True)
    moments = scales.measures.moments[term.slope_name(column)]
    size = abs(moments.mean) or 1.0 if moments.is_constant else moments.sd
    far = moments.mean if abs(moments.mean) > _FAR * moments.sd > 0 else 0.0
    return _Effect(
        term, label, builder.data(term.slope_name(column)), scales.spread / unit / size, False, far
    )


def declare_effects(
    builder: "Builder", terms: list["Group"], root: Expr | None
) -> dict["Group", list[tuple[Expr, Expr]]]:
    """For each of these terms of one grouping: each effect by group, with what it multiplies in each row."""
    unit = 1.0 if root is None else float(np.sqrt(np.square(root.value).sum(axis=1).mean()))
    effects = [_effect(builder, term, column, unit) for term in terms for column in term.columns]
    for effect in effects:
        if effect.name in builder.effects:
            raise ConjugoError(
                f"The formula has {effect.name} twice. A group term has an intercept unless it starts with "
                f"0, as in (0 + x | {effect.term.dimension})."
            )
        builder.effects.append(effect.name)
    if len(effects) > 1 and all(term.grouping.correlated for term in terms):
        pairs = _correlated(builder, effects, root)
    else:
        pairs = [(_independent(builder, effect, root), effect.value) for effect in effects]
    return {
        term: [pair for one, pair in zip(effects, pairs, strict=True) if one.term is term] for term in terms
    }


def _sd(builder: "Builder", effect: _Effect) -> Expr:
    return builder.scalar(effect.sd_keys, scale_prior(effect.width))


def _independent(builder: "Builder", effect: _Effect, root: Expr | None) -> Expr:
    prior, dimension = Normal(0, _sd(builder, effect)), effect.term.dimension
    if root is None:
        return builder.model.param(effect.name, prior, dims=dimension)
    unrelated = builder.model.param(f"_effects({effect.name})", prior, dims=dimension)
    return builder.model.derive(effect.name, root @ unrelated)


def _correlation_prior(builder: "Builder", pairs: list[str], size: int) -> Distribution:
    priors = builder.priors
    own = [priors.find(pair, size=size) for pair in pairs if priors.keys(pair)]
    prior = priors.find(*pairs, "cor", size=size) or LKJ(size, 2)
    if not isinstance(prior, LKJ) or prior.event_shape != (size, size) or len(set(own)) > 1:
        raise ConjugoError(
            f"{pairs[0]} is part of a {size} x {size} correlation matrix, which takes one prior such as "
            f"LKJ({size}, 2), not {prior!r}."
        )
    return prior


def _origins(builder: "Builder", effects: list[_Effect], pairs: list[str]) -> Array:
    """For each intercept, a row with the slopes' values where default priors take it as unrelated to them.

    That is at zero unless a slope, such as a year, is far from it. Intercepts at zero are then all but
    fixed by the slopes, and a prior that expected otherwise would squeeze the slopes together.
    """
    origins = np.zeros((len(effects), len(effects)))
    for at, effect in enumerate(effects):
        if effect.is_intercept and not builder.priors.keys(*effect.sd_keys, *pairs, "cor"):
            origins[at] = [other.far if other.term is effect.term else 0.0 for other in effects]
    return origins


def _sd_at_origin(builder: "Builder", effect: _Effect) -> Expr:
    builder.described[f"sd({effect.name})"] = f"{scale_prior(effect.width)!r}{_AT_THE_MEAN}"
    return builder.model.param(f"_sd({effect.name})", scale_prior(effect.width))


def _correlated(builder: "Builder", effects: list[_Effect], root: Expr | None) -> list[tuple[Expr, Expr]]:
    """The model has the intercepts at their origins. Those that are reported are at zero."""
    model, size, dimension = builder.model, len(effects), effects[0].term.dimension
    if size > _MOST_CORRELATED:
        raise ConjugoError(
            f"{size:,} correlated effects for each {dimension} are more than the limit of "
            f"{_MOST_CORRELATED}. Write || for independent effects, or nest with (1 | a/b)."
        )
    block = f"{','.join(effect.label for effect in effects)}|{dimension}"
    places = itertools.combinations(range(size), 2)
    pairs = {f"cor({effects[row].label},{effects[column].name})": (row, column) for row, column in places}
    origins = _origins(builder, effects, list(pairs))
    moved, to_zero = [bool(row.any()) for row in origins], np.eye(size) - origins
    sds = [(_sd_at_origin if moved[at] else _sd)(builder, effect) for at, effect in enumerate(effects)]
    prior = _correlation_prior(builder, list(pairs), size)
    correlations = model.param(f"_cor({block})", prior)
    factor = ir.stack(sds)[:, None] * ir.cholesky(correlations)
    population = MultivariateNormal(np.zeros(size), chol=factor)
    matrix = model.param(f"_effects({block})", population, dims=(dimension, size))
    matrix = matrix if root is None else root @ matrix
    if any(moved):
        at_zero = to_zero @ factor
        lengths = ir.sqrt(ir.square(at_zero).sum(-1))
        for at in itertools.compress(range(size), moved):
            model.derive(f"sd({effects[at].name})", lengths[at])
        correlations = ir.clip(at_zero @ ir.matrix_transpose(at_zero) / (lengths[:, None] * lengths), -1, 1)
    for name, place in pairs.items():
        model.derive(name, correlations[place])
        builder.described[name] = repr(prior) + (_AT_THE_MEAN if any(moved) else "")
    for at, effect in enumerate(effects):
        model.derive(effect.name, matrix @ to_zero[at] if moved[at] else matrix[:, at])
    shifts = origins.sum(axis=0)
    return [
        (matrix[:, at], one.value - shifts[at] if shifts[at] else one.value) for at, one in enumerate(effects)
    ]
