"""Families for ordered categories, which have cutpoints in place of an intercept."""

import itertools
from typing import TYPE_CHECKING

from conjugo.distributions import Distribution, Normal, OrderedLogistic, OrderedProbit
from conjugo.formula.families.base import ORDERED, WIDTH, Baseline, Family
from conjugo.ir import Expr

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.predictor import Predictor


def _cumulative(predictor: Expr, link: str, cutpoints: Expr) -> Distribution:
    return (OrderedLogistic if link == "logit" else OrderedProbit)(predictor, cutpoints)


def _cutpoints(builder: "Builder", predictor: "Predictor", shift: Expr | None) -> Expr:
    name, dimension = f"{predictor.prefix}cutpoints", f"{predictor.prefix}cutpoint"
    pairs = itertools.pairwise(predictor.response.categories)
    builder.model.dimension(dimension, [f"{low}|{high}" for low, high in pairs])
    scales = builder.scales[predictor.prefix]
    width = 2 * WIDTH * scales.sizes[0]
    given, default = builder.priors.find(name), Normal(-scales.centre + 0.0, width)
    prior = given or (default if shift is None else Normal(shift - scales.centre, width))
    symbol = builder.model.param(name, prior, dims=dimension, ordered=True)
    builder.mark_top_level(name)
    where = "" if given or shift is None else ", at the mean of the predictors"
    builder.described[name] = f"{given or default!r}, ordered{where}"
    return symbol


FAMILIES = {
    "ordinal": Family(
        ORDERED,
        ("logit", "probit"),
        _cumulative,
        aliases=("cumulative", "ordered_logistic"),
        baseline=Baseline("cutpoints", _cutpoints),
    )
}
