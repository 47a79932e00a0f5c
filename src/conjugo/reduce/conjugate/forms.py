"""An expression of x as a sum of the statistics of the beta and gamma kernels, however it was written.

Those are log(x), log(1 - x) and the products x^a (1 - x)^b. It is assumed that x is positive and, wherever
1 - x appears, below 1.
"""

from collections.abc import Mapping
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from conjugo import ir
from conjugo.ir import Array, Expr

LOG, LOG_COMPLEMENT, CONSTANT = "log(x)", "log(1 - x)", (0.0, 0.0)
Form = Mapping[Any, Array]  # the coefficient of each logarithm, and of each product by its (a, b)

# For two products in the ratio 1 : sign x^a (1 - x)^b, the exponents of the one product that is their sum.
_IDENTITIES: dict[tuple[float, float, float], tuple[int, int]] = {
    (-1, 1.0, 0.0): (0, 1),
    (-1, 0.0, 1.0): (1, 0),
    (1, 1.0, -1.0): (0, -1),
}


class NoFormError(Exception):
    """The expression is no such sum."""


class Product(NamedTuple):
    """factor * x^a * (1 - x)^b."""

    factor: Array
    a: float
    b: float

    @property
    def form(self) -> Form:
        return {(round(self.a, 14) + 0.0, round(self.b, 14) + 0.0): self.factor}

    def times(self, other: "Product") -> "Product":
        return Product(self.factor * other.factor, self.a + other.a, self.b + other.b)

    def to_power(self, exponent: float) -> "Product":
        return Product(self.factor**exponent, self.a * exponent, self.b * exponent)


def one_number(values: Any) -> float:
    """The number that all of these are."""
    values = np.ravel(values)
    if not values.size or (values != values[0]).any():
        raise NoFormError
    return float(values[0])


def added(left: Form, right: Form) -> Form:
    total = {key: left.get(key, 0.0) + right.get(key, 0.0) for key in {**left, **right}}
    return {key: np.asarray(value) for key, value in total.items() if np.any(value)}


def _scaled(form: Form, factor: Any) -> Form:
    return added({}, {key: value * factor for key, value in form.items()})


def as_product(form: Form) -> Product:
    if LOG in form or LOG_COMPLEMENT in form or len(form) > 2:
        raise NoFormError
    products = [Product(factor, *key) for key, factor in form.items()] or [Product(np.zeros(()), 0, 0)]
    if len(products) == 1:
        return products[0]
    for first, second in permutations(products):
        ratio = one_number(second.factor / first.factor), second.a - first.a, second.b - first.b
        if ratio in _IDENTITIES:
            return first.times(Product(np.ones(()), *_IDENTITIES[ratio]))
    raise NoFormError


def _log(form: Form) -> Form:
    factor, a, b = as_product(form)
    return added({}, {CONSTANT: np.log(factor), LOG: np.asarray(a), LOG_COMPLEMENT: np.asarray(b)})


def _exp(form: Form) -> Form:
    if form.keys() - {CONSTANT, LOG, LOG_COMPLEMENT}:
        raise NoFormError
    a, b = (one_number(form.get(key, 0)) for key in (LOG, LOG_COMPLEMENT))
    return Product(np.exp(form.get(CONSTANT, 0.0)), a, b).form


def _plus_one(form: Form) -> Form:
    return added(form, {CONSTANT: np.ones(())})


def _power(form: Form, exponent: float) -> Form:
    return as_product(form).to_power(exponent).form


def _multiplied(left: Form, right: Form) -> Form:
    for one, other in ((left, right), (right, left)):
        if one.keys() <= {CONSTANT}:
            return _scaled(other, one.get(CONSTANT, 0.0))
    return as_product(left).times(as_product(right)).form


def _of_node(node: Expr, first: Form, second: Form) -> Form:
    match node.op:
        case "add":
            return added(first, second)
        case "subtract":
            return added(first, _scaled(second, -1))
        case "negative":
            return _scaled(first, -1)
        case "multiply" | "masked_multiply":
            return _multiplied(first, second)
        case "divide":
            return _multiplied(first, _power(second, -1))
        case "sqrt" | "square":
            return _power(first, 0.5 if node.op == "sqrt" else 2)
        case "power" if ir.is_fixed(node.args[1]):
            return _power(first, one_number(node.args[1].value))
        case "log":
            return _log(first)
        case "log1p":
            return _log(_plus_one(first))
        case "exp":
            return _exp(first)
        case "softplus":
            return _log(_plus_one(_exp(first)))
    if node.operation.broadcasts:
        return first
    raise NoFormError


def form_of(expr: Expr, x: Expr) -> Form:
    """Each element of an elementwise function of `x`, in its own element of `x`. Raises NoFormError."""
    known: dict[Expr, Form] = {}
    with np.errstate(all="ignore"):
        for node in ir.walk([expr], stop=lambda node: node is x or ir.is_fixed(node)):
            if node is x:
                known[node] = {(1.0, 0.0): np.ones(())}
            elif ir.is_fixed(node):
                known[node] = added({}, {CONSTANT: node.value})
            elif node.args:
                known[node] = _of_node(node, known[node.args[0]], known[node.args[-1]])
            else:
                raise NoFormError
            if not all(np.isfinite(value).all() for value in known[node].values()):
                raise NoFormError
    return known[expr]
