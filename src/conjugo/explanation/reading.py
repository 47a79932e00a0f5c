"""The model's expressions and distributions as formulas."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from conjugo import ir
from conjugo.distributions import Distribution, Transformed
from conjugo.distributions.algebra import HALF_LOG_TWO_PI, LOG_TWO
from conjugo.explanation import formula as f
from conjugo.explanation.formula import Formula
from conjugo.ir import Expr
from conjugo.ir.text import describe
from conjugo.model import Structure

Lookup = Callable[[Expr], Formula | None]

MOST_NUMBERS = 36  # of a vector or matrix that is printed
_MOST_NODES, _MOST_NAMES, _MOST_RESPONSES = 40, 5, 3
_CONSTANTS = {HALF_LOG_TWO_PI: f.LOG_TWO_PI / 2, LOG_TWO: f.log(2)}
_CONSTANTS[HALF_LOG_TWO_PI - LOG_TWO] = f.log(f.PI / 2) / 2
_OPERATIONS: dict[str, Callable[..., Formula]] = {
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "negative": lambda x: -x,
    "multiply": lambda x, y: x * y,
    "masked_multiply": lambda x, y: f.applied("multiply", ir.masked_multiply, x, y),
    "divide": lambda x, y: x / y,
    "power": lambda x, y: x**y,
    "square": lambda x: x**2,
    "log": f.log,
    "absolute": lambda x: f.call("abs", abs, x),
    "log_rising": lambda x, y: f.lgamma(x + y) - f.lgamma(x),
}


def _number(value: float) -> Formula:
    for known, written in _CONSTANTS.items():
        if math.isclose(abs(value), abs(known), rel_tol=1e-14):
            return written if value * known > 0 else -written
    return f.number(value)


def unwrapped(expr: Expr) -> Expr:
    """Without the broadcasts and reshapes, which have no notation."""
    while expr.args and expr.operation.notation is None:
        expr = expr.args[0]
    return expr


def quoted(expr: Expr) -> Formula:
    """An expression as the user might have typed it, in one piece."""
    if expr.op == "constant" and expr.size <= MOST_NUMBERS and expr.ndim <= 2:
        return f.number(expr.value, expr.ndim)
    return f.named(describe(expr, binding=2), expr)


def read(expr: Expr, lookup: Lookup = lambda _: None, atom: Callable[[Expr], Formula] = quoted) -> Formula:
    """`lookup` is asked first about each part. `atom` writes those that are not elementwise arithmetic."""
    if (found := lookup(expr)) is not None:
        return found
    if expr.literal is not None:
        return _number(expr.literal)
    if (inner := unwrapped(expr)) is not expr:
        return read(inner, lookup, atom)
    if expr.op == "concatenate" and expr.ndim == 1 and all(arg.size == 1 for arg in expr.args):
        return f.written("list", *(read(arg, lookup, atom) for arg in expr.args))
    if not (expr.args and expr.operation.elementwise):
        return atom(expr)
    args = [read(arg, lookup, atom) for arg in expr.args]
    if expr.op in _OPERATIONS:
        return _OPERATIONS[expr.op](*args)
    op = expr.op if expr.op in ("less", "less_equal", "equal") else "call"
    return f.applied(op, lambda *values: ir.rebuild(expr, values), *args, text=expr.op)


def is_short(expr: Expr, most: int = _MOST_NODES) -> bool:
    """Whether it has few parts, counting a shared one as often as it would be printed."""
    waiting = [expr]
    for _ in range(most):
        waiting += unwrapped(waiting.pop()).args
        if not waiting:
            return True
    return False


def expression(expr: Expr, lookup: Lookup = lambda _: None) -> Formula:
    """For display only."""
    found = lookup(expr)
    return found or (read(expr, lookup) if is_short(expr) else f.named(describe(expr, 4, 3), expr))


def read_distribution(distribution: Distribution, write: Callable[[Expr], Formula] = expression) -> Formula:
    """In the parameterisation that it was given in."""

    def argument(value: Any) -> Formula:
        if isinstance(value, Distribution):
            return read_distribution(value, write)
        if isinstance(value, tuple):
            return f.written("list", *map(argument, value))
        return write(value) if isinstance(value, Expr) else f.named(repr(value))

    if isinstance(distribution, Transformed) and isinstance(name := distribution.arguments["function"], str):
        return f.distribution(name, argument(distribution.arguments["dist"]))
    if type(distribution).__repr__ is not Distribution.__repr__:
        return f.named(repr(distribution))
    by_name = distribution._printed_by_name()
    args = [
        f.written("keyword", argument(value), text=key) if key in by_name else argument(value)
        for key, value in distribution.arguments.items()
        if value is not None
    ]
    return f.distribution(distribution.family, *args)


def names(texts: Iterable[str]) -> list[Formula]:
    """The first few of some of the user's names, without those of the rules' own variables."""
    shown = [text for text in dict.fromkeys(texts) if "\0" not in text]
    return [
        f.named(text) for text in (shown if len(shown) <= _MOST_NAMES else [*shown[: _MOST_NAMES - 1], "..."])
    ]


def data_of(model: Structure) -> list[Formula]:
    """The responses by name, if they are few."""
    responses = names(term.name for term in model.responses)
    return responses if 0 < len(responses) <= _MOST_RESPONSES else [f.named("data")]
