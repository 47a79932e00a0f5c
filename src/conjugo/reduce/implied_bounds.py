"""Limits that the data put on a parameter, as the largest y does on theta in Uniform(0, theta).

Beyond such a limit the density is zero, and a sampler that runs into it diverges. Within it, the parameter's
coordinate is a log or logit of the distance to the limit, like that of any other bounded parameter.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.distributions import Flat, Interval, Truncated
from conjugo.distributions.finite import Anywhere
from conjugo.distributions.series import AR
from conjugo.distributions.stationarity import Stationary
from conjugo.ir import Array, Expr
from conjugo.model import Factor, Observation, Parameter, Structure

Bound = tuple[Expr, Array, Array]  # a variable, with the lowest and highest value of each element
_COMPARISONS = ("less", "less_equal")
_INVERSES = {"add": np.subtract, "multiply": np.divide, "divide": np.multiply}


def _implied(expr: Expr, low: Array, high: Array) -> Iterator[Bound]:
    """What `low <= expr <= high` demands of each variable that `expr` picks from, shifts or scales."""
    moving = [arg for arg in expr.args if arg.variables]
    picks = expr.operation.rearranges and len(moving) == 1 and moving[0] is expr.args[0]
    if picks or low.shape != expr.shape:
        source = moving[0] if picks else expr
        places = ir.constant(np.arange(source.size).reshape(source.shape))
        taken = ir.node(expr.op, [places, *expr.args[1:]], expr.attr, expr.shape) if picks else places
        at = np.broadcast_to(taken.value.astype(np.intp), low.shape)
        lows, highs = np.full(source.size, -np.inf), np.full(source.size, np.inf)
        np.fmax.at(lows, at, low)
        np.fmin.at(highs, at, high)
        yield from _implied(source, lows.reshape(source.shape), highs.reshape(source.shape))
    elif expr.op == "variable":
        yield expr, low, high
    elif expr.op in ("maximum", "minimum"):
        free = np.full(low.shape, np.inf)
        for arg in moving:
            yield from _implied(arg, *((-free, high) if expr.op == "maximum" else (low, free)))
    elif len(moving) == 1 and (ends := _undone(expr, np.stack([low, high]))) is not None:
        yield from _implied(moving[0], np.asarray(ends.min(0)), np.asarray(ends.max(0)))


def _undone(expr: Expr, ends: Array) -> Array | None:
    """The values of an operation's one unknown argument at which it gives `ends`."""
    if expr.op == "negative":
        return -ends
    if expr.op == "exp":
        return np.log(np.maximum(ends, 0))
    if expr.op not in (*_INVERSES, "subtract"):
        return None
    first = bool(expr.args[0].variables)
    other = expr.args[first].value
    if expr.op == "subtract":
        return ends + other if first else other - ends
    return _INVERSES[expr.op](ends, other) if first or expr.op != "divide" else None


def _from_observation(observation: Observation) -> Iterator[Bound]:
    support = observation.distribution.support
    if not isinstance(support, Interval) or support.event_ndim:
        return
    for side, limit in zip((-1, 1), support.limits, strict=True):
        if limit.variables:
            # A row that is known only to be above its value says nothing of the lower limit, and so on.
            censored = 0 if observation.censored is None else observation.censored.value
            binding = (observation.counts > 0) & (censored != -side)
            value = np.where(binding, observation.value.value, -side * np.inf)
            free = np.full(value.shape, np.inf)
            yield from _implied(limit, *((-free, value) if side < 0 else (value, free)))


def _from_factor(expr: Expr) -> Iterator[Bound]:
    """Those of a term such as where(y >= shift, density, -inf), which is how a support is enforced."""
    if expr.op in ("sum", "add", "broadcast_to"):
        yield from (bound for arg in expr.args for bound in _from_factor(arg))
    elif expr.op == "where" and expr.args[2].literal == -np.inf:
        yield from _required(expr.args[0])
    elif expr.op == "where" and expr.args[1].literal == -np.inf and expr.args[0].op in _COMPARISONS:
        yield from _required(ir.less_equal(*expr.args[0].args[::-1]))


def _required(condition: Expr) -> Iterator[Bound]:
    if condition.op == "multiply":
        yield from (bound for arg in condition.args for bound in _required(arg))
    elif condition.op in _COMPARISONS:
        (left, right), free = condition.args, np.full(condition.shape, np.inf)
        if left.variables and not right.variables:
            yield from _implied(left, -free, np.broadcast_to(right.value, free.shape))
        elif right.variables and not left.variables:
            yield from _implied(right, np.broadcast_to(left.value, free.shape), free)


def _restricted(structure: Structure, parameter: Parameter, low: Array, high: Array) -> Structure:
    """The same density, with the prior as a factor and the parameter's support cut down to the bounds."""
    support = parameter.support
    if not isinstance(support, Interval) or support.isolated or support.event_ndim:
        return structure
    start, end = support.within(*(ir.constant(limit) for limit in (low, high))).limits
    start, end = (limit if limit.variables else ir.constant(limit.value) for limit in (start, end))
    if not (start.variables or end.variables or (start.value < end.value).all()):
        return structure  # the data are impossible, which the search for a start will explain
    limited = replace(parameter, distribution=Truncated(Flat(), low=start, high=end))
    return structure.adding(limited, Factor(parameter.name, parameter.pointwise))


def _kept_stationary(structure: Structure, coefficients: Expr) -> Structure:
    """The same density, with the coefficients of an AR on their own region if the prior covers that."""
    parameter = structure.parameters.get(coefficients.attr.name) if coefficients.op == "variable" else None
    if parameter is None or parameter.ordered or not isinstance(support := parameter.support, Interval):
        return structure
    region, (low, high) = Stationary(parameter.shape[-1]), map(ir.bounds, support.limits)
    if support.isolated or low.high > region.bounds().low or high.low < region.bounds().high:
        return structure
    limited = replace(parameter, distribution=Anywhere(region, parameter.shape[-1:]))
    return structure.adding(limited, Factor(parameter.name, parameter.pointwise))


def with_implied_bounds(structure: Structure, model: Structure) -> Structure:
    """`structure`, a reduced form of `model`, with each parameter kept to values that the data allow."""
    found: dict[str, tuple[Array, Array]] = {}
    series = [term.distribution for term in model.terms if not isinstance(term, Factor)]
    series = [one for one in series if isinstance(one, AR)]
    for one in series:
        structure = _kept_stationary(structure, one.terms["coefficients"])
    with np.errstate(all="ignore"):
        bounds = [bound for term in model.observations for bound in _from_observation(term)]
        bounds += [bound for term in model.factors for bound in _from_factor(term.pointwise)]
        bounds += [bound for one in series for test in one.existence() for bound in _required(test)]
        for symbol, low, high in bounds:
            lowest, highest = found.get(symbol.attr.name, (-np.inf, np.inf))
            found[symbol.attr.name] = np.fmax(lowest, low), np.fmin(highest, high)
    for name, (low, high) in found.items():
        if name in structure.parameters and (np.isfinite(low).any() or np.isfinite(high).any()):
            structure = _restricted(structure, structure.parameters[name], low, high)
    return structure
