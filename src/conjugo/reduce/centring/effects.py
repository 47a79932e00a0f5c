"""Finding group effects, written centred or not, and the deviations through which the data see them."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, LogNormal, MultivariateNormal, MultivariateStudentT, Normal
from conjugo.distributions.real import Symmetric
from conjugo.ir import Expr
from conjugo.model import Parameter, Structure

WIDEST_GROUP = 8  # correlated effects in one group; more are taken for a process, such as a Gaussian one
_LINEAR = ("negative", "sum", "cumsum", "matmul", "multiply", "divide")


@dataclass(frozen=True, eq=False)
class GroupEffects:
    """A parameter whose `deviation` is `scale` times a variable with the `standard` distribution.

    Both are shaped (group, member). A scale is a scalar, an array of that shape or, if `correlated`, a matrix
    for the members. With a `location`, the parameter is that plus the deviation. Without one it is the
    standard variable itself, and `scaled` pairs the node that applies the scale with its unscaled form.
    """

    parameter: Parameter
    standard: Distribution
    scale: Expr
    shape: ir.Shape
    location: Expr | None = None
    correlated: bool = False
    transposed: bool = False
    scaled: dict[Expr, Expr] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.parameter.name

    @property
    def size(self) -> int:
        return self.parameter.symbol.size

    @property
    def sd(self) -> Expr:
        """The scale of each deviation."""
        each = ir.sqrt(ir.square(self.scale).sum(-1)) if self.correlated else abs(self.scale)
        return ir.broadcast_to(each, self.shape)

    def as_declared(self, grouped: Expr) -> Expr:
        return grouped.T if self.transposed else grouped.reshape(self.parameter.shape)

    def deviation(self, standard: Expr) -> Expr:
        if not self.correlated:
            return self.scale * standard
        if self.scale.ndim == 2:
            return standard @ self.scale.T
        return (self.scale * standard[:, None, :]).sum(-1)

    def value(self, deviation: Expr) -> Expr:
        """What the parameter's children read in its place."""
        shifted = self.as_declared(deviation) + (0 if self.location is None else self.location)
        return ir.exp(shifted) if isinstance(self.parameter.distribution, LogNormal) else shifted

    def log_jacobian(self, value: Expr) -> Expr:
        """Of the map from the standard variable to the parameter."""
        if self.location is None:
            return ir.constant(0)
        lengths = ir.diagonal(self.scale) if self.correlated else self.scale
        stretch = ir.log(lengths).sum() * (self.size / lengths.size)
        return (
            stretch + ir.log(value).sum() if isinstance(self.parameter.distribution, LogNormal) else stretch
        )


def _as_column(scale: Expr, shape: ir.Shape) -> Expr:
    if scale.size == 1:
        return scale.reshape(()) if scale.shape else scale
    return ir.broadcast_to(scale, shape).reshape(-1, 1)


def _centred(parameter: Parameter) -> GroupEffects | None:
    prior, terms, size = parameter.distribution, parameter.distribution.terms, parameter.symbol.size
    standard: Distribution
    if isinstance(prior, LogNormal):
        return GroupEffects(
            parameter, Normal(0, 1), _as_column(terms["sigma"], parameter.shape), (size, 1), terms["mu"]
        )
    if isinstance(prior, Symmetric):
        shapes = [terms["df"]] if "df" in terms else []
        family: Callable[..., Distribution] = type(prior)
        standard = family(*shapes, 0, 1)
        return GroupEffects(
            parameter, standard, _as_column(terms["scale"], parameter.shape), (size, 1), terms["loc"]
        )
    if not isinstance(prior, MultivariateNormal | MultivariateStudentT):
        return None
    width = parameter.shape[-1]
    if isinstance(prior, MultivariateNormal):
        standard, factor = Normal(0, 1), terms["chol"]
    else:
        standard = MultivariateStudentT(terms["df"], np.zeros(width), np.eye(width))
        factor = ir.cholesky(terms["scale"])
    if factor.ndim > 2:
        factor = ir.broadcast_to(factor, (*parameter.shape, width)).reshape(-1, width, width)
    return GroupEffects(parameter, standard, factor, (size // width, width), terms["loc"], correlated=True)


@dataclass
class _Path:
    """A standard variable followed through the linear operations that are applied to it."""

    node: Expr
    unscaled: Expr
    scale: Expr
    members: int | None = None  # the axis of `node` that a matrix has mixed
    transposed: bool = False
    aligned: bool = True  # whether `node` still has an element for each of the variable's

    def follow(self, user: Expr) -> bool:
        """Step to the one node that uses this one, unless it is not linear or its scale is not understood."""
        position = next(at for at, arg in enumerate(user.args) if arg is self.node)
        others = [arg for at, arg in enumerate(user.args) if at != position]
        if not (user.operation.rearranges or user.op in _LINEAR) or (
            position and user.op not in ("multiply", "matmul")
        ):
            return False
        if not any(other.variables for other in others):
            self.unscaled = ir.rebuild(
                user, [self.unscaled if arg is self.node else arg for arg in user.args]
            )
            self.aligned = self.aligned and user.op == "transpose" and self.members is not None
            if self.aligned:
                self.members = int(not self.members)
        elif user.shape != self.node.shape or not self._absorb(user.op, others[0], position):
            return False
        self.node = user
        return True

    def _absorb(self, op: str, other: Expr, position: int) -> bool:
        if op == "matmul":
            fits = self.aligned and self.node.ndim == other.ndim == 2 and len(other) <= WIDEST_GROUP
            if not fits or self.members is not None or self.scale.shape:
                return False
            self.scale = self.scale * (other if position else other.T)
            self.members, self.transposed = 1 - position, bool(position)
            return True
        if op not in ("multiply", "divide") or (other.shape and not self.aligned):
            return False
        if other.shape and self.members is not None:
            along_members = (1, *other.shape)[self.members - 2]
            if not other.size == along_members == len(self.scale):
                return False
            other = other.reshape(-1, 1)
        self.scale = ir.apply(op, self.scale, other)
        return True


def _non_centred(parameter: Parameter, users: dict[Expr, list[Expr | None]]) -> GroupEffects | None:
    prior, symbol = parameter.distribution, parameter.symbol
    if (
        not isinstance(prior, Symmetric)
        or prior.terms["loc"].literal != 0
        or prior.terms["scale"].literal != 1
    ):
        return None
    path = _Path(symbol, symbol, ir.constant(1))
    last: dict[Expr, Expr] = {}
    while len(users[path.node]) == 1 and (user := users[path.node][0]) is not None:
        before = path.scale
        if not path.follow(user):
            break
        last = last if path.scale is before else {path.node: path.unscaled}
    if not last:
        return None
    if path.members is None:
        return GroupEffects(
            parameter, prior, _as_column(path.scale, symbol.shape), (symbol.size, 1), scaled=last
        )
    shape = symbol.shape[::-1] if path.transposed else symbol.shape
    return GroupEffects(parameter, prior, path.scale, shape, None, True, path.transposed, last)


def _users(structure: Structure) -> dict[Expr, list[Expr | None]]:
    """The nodes that read each node, with None for a term of the model."""
    inputs = [expr for term in structure.terms for expr in term.inputs]
    users: dict[Expr, list[Expr | None]] = defaultdict(list, {expr: [None] for expr in inputs})
    for expr in ir.walk(inputs, stop=ir.is_fixed):
        for arg in expr.args:
            users[arg].append(expr)
    return users


def multiplied(
    structure: Structure, sets: Collection[GroupEffects]
) -> Iterator[tuple[GroupEffects, GroupEffects]]:
    """The pairs that meet in a product. One of positive factors does not count, being a sum of logarithms."""
    named = {effects.name: effects for effects in sets}
    inputs = [expr for term in structure.terms if not isinstance(term, Parameter) for expr in term.inputs]
    for node in ir.walk(inputs, stop=lambda expr: named.keys().isdisjoint(expr.variables)):
        if node.op in ("multiply", "divide", "matmul"):
            sides = [[named[name] for name in arg.variables if name in named] for arg in node.args]
            if all(sides) and any(ir.bounds(arg).low < 0 for arg in node.args):
                yield from itertools.product(*sides)


def find_effects(structure: Structure) -> list[GroupEffects]:
    """Every parameter with a location-scale prior, in the model's order."""
    users = _users(structure)
    found = (
        (_non_centred(parameter, users) if parameter.symbol.size > 1 else None) or _centred(parameter)
        for parameter in structure.parameters.values()
        if not parameter.ordered and not parameter.top_level
    )
    return [effects for effects in found if effects and not effects.standard.batch_shape]
