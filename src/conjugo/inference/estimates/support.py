"""Keeping estimates and their intervals where the priors allow them to be."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.distributions import CovarianceMatrix, Flat, Interval, MeanAndVariance, Truncated
from conjugo.distributions.supports import Union
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.model import Parameter, Structure
from conjugo.reduce.objective import PriorFactor

_MOST_CASES = 64


def element_limits(
    parameters: Mapping[str, Parameter], expr: Expr, known: Mapping[str, Array]
) -> tuple[Array, Array]:
    """The range of each element. A limit that reads unknowns is at its widest, unless they are `known`."""
    low, high = (np.full(expr.shape, end) for end in ir.bounds(expr)[:2])
    if expr.operation.rearranges and not any(index.variables for index in expr.args[1:]):
        ends = element_limits(parameters, expr.args[0], known)
        low, high = (ir.rebuild(expr, [ir.constant(end), *expr.args[1:]]).value for end in ends)
    elif expr.op == "variable" and expr.attr.name in parameters:
        support = parameters[expr.attr.name].distribution.support
        if isinstance(support, CovarianceMatrix):
            low[..., np.eye(expr.shape[-1], dtype=bool)] = 0
        elif isinstance(support, MeanAndVariance):
            low[..., 1] = 0
        elif isinstance(support, Interval):
            for side, (end, limit) in enumerate(zip((low, high), support.limits, strict=True)):
                if limit.variables <= known.keys():
                    end[...] = ir.evaluate([limit], known)[0]
                else:
                    end[...] = element_limits(parameters, limit, known)[side]
    return low, high


def wald_interval(value: Array, se: Array, low: Array, high: Array, z: float) -> tuple[Array, Array]:
    """On the log or logit scale where there are limits, so that the interval respects them."""
    steps = np.multiply.outer([-z, z], se)
    with np.errstate(all="ignore"):
        below, above = value - low, high - value
        between = low + (high - low) / (1 + above / below * np.exp(-steps * (1 / below + 1 / above)))
        ends = np.select(
            [se == 0, np.isfinite(low) & np.isfinite(high), np.isfinite(low), np.isfinite(high)],
            [value, between, low + below * np.exp(steps / below), high - above * np.exp(-steps / above)],
            value + steps,
        ).clip(low, high)
    return ends[0], ends[1]


def _parts(support: Interval) -> Iterator[Interval]:
    if isinstance(support, Union):
        yield from (part for one in support.parts for part in _parts(one))
    else:
        yield support


def _ranges(support: Union) -> list[tuple[Expr, Expr]]:
    """Intervals that make up the support. Those with plain numbers as limits are joined where they touch."""
    plain, others = [], []
    for low, high in (part.limits for part in _parts(support)):
        if low.variables or high.variables or low.size * high.size > 1:
            others.append((low, high))
        else:
            plain.append([low.value.item(), high.value.item()])
    joined: list[list[float]] = []
    for start, end in sorted(plain):
        if joined and start <= joined[-1][1]:
            joined[-1][1] = max(joined[-1][1], end)
        elif start < end:
            joined.append([start, end])
    ranges = [(ir.constant(start), ir.constant(end)) for start, end in joined]
    return ranges if list(support.bounds()[:2]) in joined else ranges + others


def _confined(parameter: Parameter, ranges: list[tuple[Expr, Expr]], choice: tuple[int, ...]) -> Parameter:
    chosen = np.reshape(choice, parameter.shape)
    low, high = ranges[choice[0]]
    for at in set(choice) - {choice[0]}:
        here = ir.constant(1.0 * (chosen == at))
        low, high = ir.where(here, ranges[at][0], low), ir.where(here, ranges[at][1], high)
    return replace(parameter, distribution=Truncated(Flat(), low=low, high=high))


def without_gaps(model: Structure, maximised: Collection[str]) -> list[Structure]:
    """The model confined to each range of the priors that have gaps, which no climb can cross.

    The list is empty if there are no gaps.
    """
    gapped = {}
    for parameter in (one for name, one in model.parameters.items() if name in maximised):
        support = parameter.distribution.support
        if not isinstance(support, Union) or parameter.distribution.discrete:
            continue
        if support.isolated:
            raise ConjugoError(
                f"The prior of {parameter.name} has a point mass beside a density, so it has no mode. Hold "
                f"{parameter.name} with fixed=, or use fit()."
            )
        ranges = _ranges(support)
        if len(ranges) > 1:
            gapped[parameter] = ranges
    log_count = sum(one.symbol.size * math.log2(len(ranges)) for one, ranges in gapped.items())
    if log_count > math.log2(_MOST_CASES) or any(one.ordered for one in gapped):
        raise ConjugoError(
            f"The prior of {', '.join(one.name for one in gapped)} has gaps, and its elements can lie "
            "between them in too many ways to search. Use one range, or fit()."
        )
    options = [
        [_confined(one, ranges, at) for at in itertools.product(range(len(ranges)), repeat=one.symbol.size)]
        for one, ranges in gapped.items()
    ]
    priors = [PriorFactor(one.name, one.pointwise) for one in gapped]
    return [model.adding(*case, *priors) for case in itertools.product(*options)] if gapped else []
