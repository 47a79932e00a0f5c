"""Checking a plan's quadrature over group effects where the posterior lies."""

from collections.abc import Mapping

import numpy as np

from conjugo import ir
from conjugo.inference.survey.exploring import Survey
from conjugo.ir import Array
from conjugo.reduce import Plan
from conjugo.reduce.quadrature import CoarseRuleError, QuadratureStep
from conjugo.results import Posterior

_TOLERANCE = 0.01  # in the log density, which moves no mean by a hundredth of its sd
_CHECKED = 20  # draws, besides the extremes of each coordinate


def _step(plan: Plan) -> QuadratureStep | None:
    return next((step for step in plan.steps if isinstance(step, QuadratureStep)), None)


def _check(step: QuadratureStep, values: Mapping[str, Array], count: int) -> None:
    if not (np.abs(ir.evaluate_draws([step.error], values, count)[0]) < _TOLERANCE).all():
        raise CoarseRuleError


def check_at_mode(survey: Survey) -> None:
    """Too coarse a rule makes a rough density, which would be slow to sample."""
    target = survey.target
    if (step := _step(target.plan)) and step.given <= target.space.values.keys():
        random = survey.starts.generator.bit_generator.random_raw(4)
        if target.density.values(survey.starts.centre[None])[0] == -np.inf:
            raise CoarseRuleError
        _check(
            step, target.space.constrain(target.density.climb(survey.starts.centre, random).position[None]), 1
        )


def check_at_draws(posterior: Posterior) -> None:
    if step := _step(posterior.plan):
        values, count = posterior.values(step.given), posterior.sample.count
        columns = np.hstack([one.reshape(count, -1) for one in values.values()])
        rows = np.unique([*columns.argmin(0), *columns.argmax(0), *range(0, count, 1 + count // _CHECKED)])
        _check(step, {name: one[rows] for name, one in values.items()}, len(rows))
