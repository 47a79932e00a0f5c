"""What a model's structure says about the shape of its density.

A *curve* is a node in which rows of data and unknowns meet inside a nonlinear function, as in sin(w * t),
maximum(x - c, 0) or t < start. Its parameters can have many modes, as narrow as the rows allow.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, Mixture
from conjugo.distributions.domains import EXTENDED, LOG_RATE, REAL
from conjugo.distributions.halves import Half
from conjugo.distributions.hidden_markov import HiddenMarkov
from conjugo.ir import Expr
from conjugo.ir.operation import Linear
from conjugo.model import Factor, Structure
from conjugo.reduce.discrete.elimination import is_whole

_OSCILLATING = ("sin", "cos")


@dataclass(frozen=True)
class Geometry:
    """A `regular` model has linear predictors, links and light tails, and so one mode given its scales."""

    regular: bool
    mixture: bool
    curves: tuple[Expr, ...]
    discontinuous: frozenset[str]  # the parameters at which a curve jumps

    @property
    def narrow_parameters(self) -> frozenset[str]:
        """Those at which a curve oscillates or jumps, whose modes no climb from afar is likely to find."""
        return self.discontinuous.union(
            *(curve.variables for curve in self.curves if curve.op in _OSCILLATING)
        )

    @property
    def curve_parameters(self) -> frozenset[str]:
        return frozenset().union(*(curve.variables for curve in self.curves))


def distributions_within(distribution: Distribution) -> Iterator[Distribution]:
    yield distribution
    for value in distribution.arguments.values():
        for part in value if isinstance(value, tuple) else [value]:
            yield from distributions_within(part) if isinstance(part, Distribution) else ()


def is_mixture(model: Structure) -> bool:
    parts = (part for term in model.observations for part in distributions_within(term.distribution))
    return any(isinstance(part, Mixture | HiddenMarkov) for part in parts) or any(
        map(is_whole, model.parameters.values())
    )


def _splits_conflicts(distribution: Distribution) -> bool:
    """Whether terms that disagree give two modes, and not one between them. Scales are scanned anyway."""
    heavy_tailed = distribution.heavy_tailed and not isinstance(distribution, Half)
    return heavy_tailed or isinstance(distribution, Mixture)


def _is_increasing(node: Expr) -> bool:
    return getattr(node.operation, "increasing_from", None) is not None and not _jumps(node)


def _jumps(node: Expr) -> bool:
    return node.operation.compares or node.op == "floor"


def _is_regular(node: Expr) -> bool:
    if node.operation.linear is Linear.EACH or node.op == "divide":
        return not all(arg.variables and ir.bounds(arg).low < 0 for arg in node.args)
    if node.op == "where":
        return not node.args[0].variables
    return (
        node.operation.linear is not Linear.NONE
        or _is_increasing(node)
        or node.op in ("variable", "cholesky")
    )


def _unguarded(node: Expr) -> tuple[Expr, ...]:
    """A node's arguments, less a condition that only keeps the density to its support."""
    if node.op == "where" and any(arg.literal == -np.inf for arg in node.args[1:]):
        return node.args[1:]
    return node.args


class _Rows:
    """One pass over the nodes, which finds the curves."""

    def __init__(self, nodes: list[Expr]) -> None:
        self.varying: set[Expr] = set()  # those in which rows of data have met an unknown
        self.inside: dict[Expr, frozenset[str]] = {}  # for a node built on curves, their parameters
        self.predictors: set[Expr] = set()  # sums of curves and other terms, which links and losses then take
        self.curves: dict[Expr, Expr] = {}  # each with the part whose shape matters
        for node in nodes:
            self._visit(node)

    def _visit(self, node: Expr) -> None:
        args = _unguarded(node)
        has_rows = any(ir.is_fixed(arg) and arg.size > 1 for arg in args)
        meets = has_rows and (node.operation.elementwise or node.op == "matmul")
        if not meets and self.varying.isdisjoint(args):
            return
        self.varying.add(node)
        curved = [arg for arg in args if arg in self.inside]
        inside = frozenset().union(*(self.inside[arg] for arg in curved))
        on_predictor = not self.predictors.isdisjoint(args)
        shape = self._nonlinear_part(node)
        if shape is not None and (not on_predictor or _jumps(node) or node.op in _OSCILLATING):
            self.curves[node], inside = shape, inside | shape.variables
        elif (
            len(curved) > 1 and node.variables == inside and not on_predictor
        ):  # such as a window's two edges
            self.curves[node] = node
        elif on_predictor or (curved and self._adds_other_term(node)):
            self.predictors.add(node)
        if inside:
            self.inside[node] = inside

    def _nonlinear_part(self, node: Expr) -> Expr | None:
        if node.op == "divide":
            return 1 / node.args[1] if node.args[1] in self.varying else None
        return node if node.operation.elementwise and node.operation.linear is Linear.NONE else None

    def _adds_other_term(self, node: Expr) -> bool:
        others = (arg for arg in node.args if arg not in self.inside)
        return node.op in ("add", "subtract") and any(arg.variables or arg.size > 1 for arg in others)

    def is_link(self, expr: Expr) -> bool:
        """Whether this is a monotone function of one linear predictor."""
        if expr not in self.inside:
            return True
        moving = [arg for arg in expr.args if arg in self.varying]
        shifts = expr.op in ("add", "subtract") and any(
            arg.variables for arg in expr.args if arg not in self.varying
        )
        monotone = _is_increasing(expr) or expr.operation.linear is not Linear.NONE
        return len(moving) == 1 and monotone and not shifts and self.is_link(moving[0])


def _reached(roots: list[Expr]) -> set[Expr]:
    found, waiting = set[Expr](), list(roots)
    while waiting:
        if (node := waiting.pop()) not in found and node.variables:
            found.add(node)
            waiting += _unguarded(node)
    return found


def geometry_of(model: Structure) -> Geometry:
    parts = [
        part
        for term in model.terms
        if not isinstance(term, Factor)
        for part in distributions_within(term.distribution)
    ]
    arguments = [
        (one, True) for factor in model.factors for one in factor.inputs
    ]  # each with whether it is real
    for part in parts:
        given = {role: one for role, one in part.arguments.items() if isinstance(one, Expr)}
        arguments += [(one, part.domains[role] in (REAL, EXTENDED, LOG_RATE)) for role, one in given.items()]
    nodes = [node for node in ir.walk([one for one, _ in arguments], stop=ir.is_fixed) if node.variables]
    rows = _Rows(nodes)
    # A link keeps a parameter in its range. The same function as a normal mean is a curve.
    reached = _reached([one for one, real in arguments if real or not rows.is_link(one)])
    found = [node for node in rows.curves if node in reached]
    nested = _reached([arg for node in found for arg in node.args if arg not in rows.predictors])
    unusual = model.factors or any(map(_splits_conflicts, parts))
    mixture = is_mixture(model)
    return Geometry(
        regular=not (unusual or mixture or found) and all(map(_is_regular, nodes)),
        mixture=mixture,
        curves=tuple(rows.curves[node] for node in found if node not in nested or node.op in _OSCILLATING),
        discontinuous=frozenset().union(*(node.variables for node in found if _jumps(node))),
    )
