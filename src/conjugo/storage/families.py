"""Distributions as a family's name and its arguments, in the form that was used."""

import math
from collections.abc import Callable
from typing import Any

from conjugo import ir
from conjugo.distributions import Distribution, ZeroSum, finite, supports
from conjugo.distributions.base import FAMILIES
from conjugo.distributions.points import Points
from conjugo.distributions.transformed import Power, Ratio
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.ir.recurrence import loop_variable
from conjugo.reduce.conjugate import powers  # noqa: F401 - it registers a family
from conjugo.storage.expressions import GraphReader, GraphWriter
from conjugo.storage.fields import Record, require, text, whole

_SUPPORT_NAMES = "Interval Union Counts Simplex MeanAndVariance CovarianceMatrix CorrelationMatrix"
SUPPORTS = {name: getattr(supports, name) for name in _SUPPORT_NAMES.split()} | {
    "Points": Points,
    "ZeroSum": ZeroSum,
}


class Traced:
    """A function of one number, kept as the expression that it built."""

    def __init__(self, name: str, argument: Expr, body: Expr) -> None:
        self.__name__, self.argument, self.body = name, argument, body

    def __call__(self, x: Expr) -> Expr:
        return ir.replace([self.body], {self.argument: x})[0]


def _write_function(function: Callable[[Expr], Any], graph: GraphWriter) -> Record:
    if isinstance(function, Power):
        return {"power": float(function.exponent)}
    if isinstance(function, Ratio):
        return {"ratio": [float(part) for part in (function.a, function.b, function.c, function.d)]}
    argument = loop_variable("x", ())
    return {
        "function": getattr(function, "__name__", type(function).__name__),
        "argument": graph.add(argument),
        "body": graph.add(ir.as_expr(function(argument))),
    }


def _support_parts(support: supports.Support) -> tuple[Any, ...]:
    if isinstance(support, supports.Union):
        return (support.parts,)
    if isinstance(support, ZeroSum):
        return (ir.constant(support.components),)
    if isinstance(support, Points):
        return support.values, *support.limits
    if isinstance(support, supports.Interval):
        return support.low, support.high, int(support.integer), support.event_ndim
    return (support.total,) if isinstance(support, supports.Counts) else ()


def _read_support(kind: str, parts: tuple[Any, ...]) -> Any:
    if kind == "Interval":
        low, high, integer, event_ndim = parts
        return supports.Interval(low, high, bool(integer), event_ndim=whole(event_ndim, 0, 2))
    return SUPPORTS[kind](*parts)


def write_distribution(distribution: Distribution, graph: GraphWriter, *, as_numbers: bool = False) -> Record:
    """With `as_numbers`, the values of the arguments are kept in place of the way they were worked out."""

    def written(value: Any) -> Any:
        if isinstance(value, Expr):
            return {"node": graph.add(ir.fold(value) if as_numbers else value)}
        if isinstance(value, Distribution):
            return write_distribution(value, graph, as_numbers=as_numbers)
        if isinstance(value, tuple):
            return [written(part) for part in value]
        if isinstance(value, supports.Support):
            return {"support": type(value).__name__, "parts": written(_support_parts(value))}
        return _write_function(value, graph) if callable(value) else value

    if distribution.stored_as is None:
        raise ConjugoError(
            f"{distribution!r} is not one of conjugo's own families, and a saved fit holds no code. Write "
            "its density with m.add_logp, or keep the draws alone with fit.to_arviz()."
        )
    given = dict(distribution.arguments)
    if isinstance(distribution, finite.Anywhere):
        given["within"] = distribution.support
    arguments = [[name, written(value)] for name, value in given.items()]
    return {"family": distribution.stored_as, "arguments": arguments, "batch_shape": distribution.batch_shape}


def _read_argument(value: Any, graph: GraphReader, check: bool) -> Any:
    match value:
        case {"node": position}:
            return graph.expression(position)
        case {"family": _}:
            return read_distribution(value, graph, check=check)
        case {"support": kind, "parts": parts}:
            return _read_support(kind, _read_argument(parts, graph, check))
        case {"power": float(exponent)}:
            return Power(exponent)
        case {"ratio": [float(a), float(b), float(c), float(d)]}:
            require(0 < abs(a * d - b * c) < math.inf, "a ratio that has an inverse")
            return Ratio(a, b, c, d)
        case {"function": name, "argument": position, "body": body}:
            argument = graph.argument(position)
            return Traced(text(name), argument, graph.expression(body, argument))
        case list():
            return tuple(_read_argument(part, graph, check) for part in value)
        case None | str():
            return value
    return whole(value, -graph.numbers.limit, graph.numbers.limit)


def read_distribution(record: Record, graph: GraphReader, *, check: bool = True) -> Distribution:
    require(record["family"] in FAMILIES, f"a known family, not {record['family']!r}")
    arguments = {text(name): _read_argument(value, graph, check) for name, value in record["arguments"]}
    distribution = FAMILIES[record["family"]].from_arguments(arguments, check)
    return distribution._stretched(tuple(map(whole, record["batch_shape"])))
