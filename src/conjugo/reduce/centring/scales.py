"""Coordinates for the scale of a set of effects.

Where the data cannot tell a scale from zero, its logarithm has a long left tail beside a narrow peak, and no
one step size suits both. The map threshold * expm1(rate * softplus(w)) is exponential near zero, linear up to
the `threshold` at which each effect starts to be seen, and exponential again beyond it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.distributions import Flat, Interval
from conjugo.ir import Array, Expr
from conjugo.model import Factor, Parameter, Space, Structure
from conjugo.reduce.centring.coordinates import Strength
from conjugo.reduce.centring.effects import WIDEST_GROUP, GroupEffects
from conjugo.reduce.plan import Reduction, Substitution

# n effects of information h show a scale of about (n h^2)^(-1/4). The linear part starts at this share of it.
_LINEAR_FROM = 0.2


def _is_scale(parameter: Parameter) -> bool:
    support = parameter.support
    if not isinstance(support, Interval) or support.isolated or parameter.symbol.size > 2 * WIDEST_GROUP:
        return False
    low, high = support.limits
    return low.literal == 0 and high.literal is not None


def _matches(
    parameter: Parameter, point: dict[str, Array], strengths: Mapping[GroupEffects, Strength]
) -> Iterator[tuple[int, tuple[float, float, float]]]:
    """The threshold, rate and rough value of each element that several effects' sds are proportional to."""
    base = point[parameter.name]
    for effects, strength in strengths.items():
        for at in range(base.size) if parameter.name in effects.scale.variables else ():
            halved = base.copy()
            halved.flat[at] /= 2
            before, after = (
                ir.evaluate([effects.sd], point | {parameter.name: value})[0] for value in (base, halved)
            )
            moved = np.isclose(before, 2 * after, rtol=1e-9, atol=0) & (strength.information > 0)
            if moved.sum() > 1:
                unit = base.flat[at] / before[moved].mean()
                threshold = np.mean(strength.information[moved] ** 2) ** -0.25
                rough = np.sqrt(strength.variance[moved].mean())
                yield at, (unit * threshold, _LINEAR_FROM * moved.sum() ** -0.25, unit * rough)


def _stretched(parameter: Parameter, free: Expr, settings: Array) -> tuple[Expr, Expr]:
    """The parameter, which is at its rough value where `free` is 0, and the log Jacobian."""
    threshold, rate, rough = settings
    at_rough = np.log1p(rough / threshold) / rate
    position = free + ir.constant(at_rough + np.log(-np.expm1(-at_rough)))
    exponent = ir.constant(rate) * ir.softplus(position)
    value = ir.constant(threshold) * ir.expm1(exponent)
    slope = ir.constant(np.log(threshold * rate)) + exponent - ir.softplus(-position)
    high = parameter.symbol.attr.high
    if np.isfinite(high):
        value, slope = value / (1 + value / high), slope - 2 * ir.log1p(value / high)
    return value, slope.sum()


def _origin(structure: Structure) -> dict[str, Array]:
    space = Space(one for one in structure.parameters.values() if not one.symbol.attr.integer)
    return space.at(np.zeros(space.dimension))


def stretch_scales(work: Reduction, strengths: Mapping[GroupEffects, Strength]) -> None:
    """Give each parameter that is the scale of some effects a coordinate in which it is near normal."""
    structure = work.structure
    names = frozenset().union(*(effects.scale.variables for effects in strengths)) - work.keep
    scales = [one for name, one in structure.parameters.items() if name in names and _is_scale(one)]
    if not scales or any(one.symbol.attr.integer for one in structure.parameters.values()):
        return
    point, values, new, factors, log_jacobian = _origin(structure), {}, {}, [], ir.constant(0)
    for parameter in scales:
        # An element that scales nothing gets a rate of 1, which is the plain exponential.
        settings = np.ones((3, parameter.symbol.size))
        matches = dict(_matches(parameter, point, strengths))
        for at, found in matches.items():
            settings[:, at] = found
        if matches and np.isfinite(np.log(settings)).all():
            free = Parameter.declare(None, Flat(), parameter.shape)
            values[parameter.name], slope = _stretched(
                parameter, free.symbol, settings.reshape(3, *free.shape)
            )
            factors.append(Factor(parameter.name, parameter.pointwise.sum() + slope))
            new[free.name], log_jacobian = free, log_jacobian + slope
    if values:
        rest = {name: one for name, one in structure.parameters.items() if name not in values}
        structure = replace(structure, parameters=new | rest).adding(*factors).substitute(values)
        work.apply(structure, [Substitution(values, log_jacobian)], {})
