"""Families for ordered categories, which have cutpoints in place of an intercept."""

import itertools
from functools import partial
from typing import TYPE_CHECKING

from conjugo.distributions import (
    AdjacentCategory,
    ContinuationRatio,
    Distribution,
    Normal,
    OrderedLogistic,
    OrderedProbit,
    StoppingRatio,
)
from conjugo.formula.families.base import ORDERED, WIDTH, Baseline, Family
from conjugo.formula.families.chances import LINKS
from conjugo.ir import Expr

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.predictor import Predictor


def _cumulative(predictor: Expr, link: str, cutpoints: Expr) -> Distribution:
    return (OrderedLogistic if link == "logit" else OrderedProbit)(predictor, cutpoints)


def _stopping(predictor: Expr, link: str, cutpoints: Expr) -> Distribution:
    return StoppingRatio(**{link: cutpoints - predictor[..., None]})


def _continuing(predictor: Expr, link: str, cutpoints: Expr) -> Distribution:
    return ContinuationRatio(**{link: predictor[..., None] - cutpoints})


def _adjacent(predictor: Expr, link: str, cutpoints: Expr) -> Distribution:
    return AdjacentCategory(logit=predictor[..., None] - cutpoints)


def _cutpoints(builder: "Builder", predictor: "Predictor", shift: Expr | None, *, ordered: bool) -> Expr:
    name, dimension = f"{predictor.prefix}cutpoints", f"{predictor.prefix}cutpoint"
    pairs = itertools.pairwise(predictor.response.categories)
    builder.model.dimension(dimension, [f"{low}|{high}" for low, high in pairs])
    scales = builder.scales[predictor.prefix]
    width = 2 * WIDTH * scales.sizes[0]
    given, default = builder.priors.find(name), Normal(-scales.centre + 0.0, width)
    prior = given or (default if shift is None else Normal(shift - scales.centre, width))
    symbol = builder.model.param(name, prior, dims=dimension, ordered=ordered)
    builder.mark_top_level(name)
    where = "" if given or shift is None else ", at the mean of the predictors"
    builder.described[name] = f"{given or default!r}{', ordered' if ordered else ''}{where}"
    return symbol


_STEPS = Baseline("cutpoints", partial(_cutpoints, ordered=False))
FAMILIES = {
    "ordinal": Family(
        ORDERED,
        ("logit", "probit"),
        _cumulative,
        aliases=("cumulative", "ordered_logistic"),
        baseline=Baseline("cutpoints", partial(_cutpoints, ordered=True)),
    ),
    "sratio": Family(ORDERED, LINKS, _stopping, aliases=("stopping_ratio", "sequential"), baseline=_STEPS),
    "cratio": Family(ORDERED, LINKS, _continuing, aliases=("continuation_ratio",), baseline=_STEPS),
    "acat": Family(
        ORDERED, ("logit",), _adjacent, aliases=("adjacent", "adjacent_category"), baseline=_STEPS
    ),
}
