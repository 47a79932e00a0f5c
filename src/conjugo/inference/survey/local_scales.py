"""Coefficients with local scales, as under a horseshoe, where there are more of them than rows.

Several predictors can then explain the same thing, and each is a mode. A path between two modes passes
through having both or neither, so it is rare, but the two can simply change places.
"""

import itertools

import numpy as np

from conjugo.distributions import Interval
from conjugo.engines.jumps import Swaps
from conjugo.inference.survey.exploring import Survey
from conjugo.model.structure import variables_of
from conjugo.reduce.centring.rule import outnumbers_rows
from conjugo.reduce.latent.selection import is_unbounded

_EVEN_SHARE = 0.1


def _pair(survey: Survey) -> tuple[str, str] | None:
    """The names of the local scales and of the standardised coefficients."""
    plan = survey.target.plan
    read = variables_of(*plan.reduced.observations, *plan.reduced.factors)
    long = [
        one
        for name, one in plan.reduced.parameters.items()
        if name in read
        and isinstance(one.support, Interval)
        and outnumbers_rows(plan.compact, one.symbol.size)
    ]
    pairs = (
        (scale.name, effect.name)
        for scale, effect in itertools.permutations(long, 2)
        if scale.symbol.size == effect.symbol.size and scale.symbol.attr.low == 0 and is_unbounded(effect)
    )
    return next(pairs, None)


def local_swaps(survey: Survey) -> Swaps | None:
    """Places are proposed by how hard the rows pull on their coefficient when all are zero."""
    if (pair := _pair(survey)) is None:
        return None
    space = survey.target.space
    scales, effects = (np.flatnonzero(space.of([name])) for name in pair)
    point = survey.starts.centre.copy()
    point[scales], point[effects] = 0.0, 0.0
    pulls = survey.target.density.evaluate(point[None])[1][0, effects]
    if not (np.isfinite(pulls).all() and pulls.any()):
        return None
    chances = (pulls / np.abs(pulls).max()) ** 8
    chances = (1 - _EVEN_SHARE) * chances / chances.sum() + _EVEN_SHARE / len(chances)
    return Swaps(int(scales[0]), int(effects[0]), chances, np.where(pulls < 0, -1.0, 1.0))
