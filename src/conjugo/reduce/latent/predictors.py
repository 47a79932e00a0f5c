"""A term of the log density as a function of a few linear predictors, found from its graph."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from conjugo import ir
from conjugo.ir import Expr
from conjugo.numerics.dependence import joined, single_tags, span_of
from conjugo.reduce.gaussian.linear import linear_arguments, normalised

Names = frozenset[str]
_MOST_COLUMNS = 16  # of a predictor whose columns meet, as a categorical response's do


def is_active(names: Names, expr: Expr) -> bool:
    return not names.isdisjoint(expr.variables)


def unguarded(density: Expr) -> tuple[Expr, list[Expr]]:
    """The density where it is finite, and the conditions for that."""
    conditions = []

    def rule(node: Expr, args: list[Expr]) -> Expr:
        if node.op == "where" and node.args[2].literal == -np.inf and node.args[0].variables:
            conditions.append(node.args[0])
            return ir.broadcast_to(args[1], node.shape)
        return ir.rebuild(node, args)

    return normalised(ir.transform([density], rule)[0]), conditions


def limited_by(conditions: Sequence[Expr]) -> Names:
    """The variables that conditions may rule values out for. A test for being finite rules out none."""

    def is_vacuous(node: Expr) -> bool:
        return node.operation.compares and any(abs(arg.literal or 0) == np.inf for arg in node.args)

    nodes = ir.walk(conditions, stop=is_vacuous)
    return ir.variables_in(node for node in nodes if node.op == "variable")


def affine_nodes(roots: Sequence[Expr], names: Names) -> tuple[list[Expr], set[Expr]]:
    """The nodes that depend on the variables, arguments first, and those of them that have a linear form."""
    active = partial(is_active, names)
    nodes = [node for node in ir.walk(roots, stop=lambda node: not active(node)) if active(node)]
    affine = set[Expr]()
    for node in nodes:
        args = linear_arguments(node, active) if node.args else ()
        if args is not None and all(arg in affine or not active(arg) for arg in args):
            affine.add(node)
    return nodes, affine


def nonlinear_nodes(root: Expr, names: Names) -> list[Expr]:
    active = partial(is_active, names)
    nodes = ir.walk([root], stop=lambda node: not active(node))
    return [
        node for node in nodes if node.args and active(node) and ir.linear_positions(node, active) is None
    ]


def _is_quadratic(density: Expr, names: Names) -> bool:
    active = partial(is_active, names)
    return all(
        (node.op in ("square", "multiply") or (node.op == "power" and node.args[1].literal == 2))
        and all(ir.is_affine(arg, active) for arg in node.args)
        for node in nonlinear_nodes(density, names)
    )


def _chain(node: Expr, names: Names, *, gathers: bool) -> list[Expr]:
    """A node, and those below it that it only shifts, scales or rearranges."""
    chain = [node]
    while len(active := [arg for arg in chain[-1].args if is_active(names, arg)]) == 1:
        operation = chain[-1].operation
        moves = operation.elementwise or operation.rearranges
        if not moves or (chain[-1].op in ("take", "slice") and not gathers):
            break
        chain.append(active[0])
    return chain


def _shared_top(chains: Sequence[list[Expr]]) -> Expr:
    """The lowest node on all of the chains that has all the unknowns that they share."""
    common = [node for node in chains[0] if all(any(node is one for one in chain) for chain in chains)]
    return next(node for node in reversed(common) if node.variables == common[0].variables)


def _choices(frontier: Sequence[Expr], names: Names, quadratic: bool) -> Iterator[list[Expr]]:
    """Sets of nodes to take as the predictors, best first.

    A quadratic is exact in any of them, and simplest in the lowest. Anything else is approximated, and its
    approximation should move with the offsets and scales that the other unknowns put on a predictor.
    """
    for gathers in (not quadratic, quadratic):
        by_end = defaultdict(list)
        for node in frontier:
            chain = _chain(node, names, gathers=gathers)
            by_end[chain[-1]].append(chain)
        if not quadratic:
            yield [_shared_top(chains) for chains in by_end.values()]
        yield list(by_end)


@dataclass(frozen=True, eq=False)
class Rows:
    """`density` is a scalar in `symbols`, which stand for the flat `predictors`.

    An element of one predictor meets only the element at the same place in another.
    """

    predictors: list[Expr]
    symbols: list[Expr]
    density: Expr
    quadratic: bool

    @cached_property
    def slopes(self) -> list[Expr]:
        return ir.gradient(self.density, self.symbols)

    @cached_property
    def weights(self) -> dict[tuple[int, int], Expr]:
        """Minus the second derivatives in each two predictors that meet."""
        found = {}
        for first, second in itertools.combinations_with_replacement(range(len(self.symbols)), 2):
            slope, symbol = normalised(self.slopes[first]), self.symbols[second]
            if symbol.variables <= slope.variables:
                found[first, second] = -normalised(ir.gradient(slope, [symbol])[0])
        return found

    def at(self, expressions: Sequence[Expr], values: Sequence[Expr] | None = None) -> list[Expr]:
        """Expressions of the symbols, at the predictors or at other values."""
        return ir.replace(expressions, dict(zip(self.symbols, values or self.predictors, strict=True)))

    def is_separable(self) -> bool:
        whole, (density, *symbols) = joined(self.symbols, [self.density, *self.symbols])
        places = np.concatenate([np.arange(1, symbol.size + 1) for symbol in symbols])
        nodes = nonlinear_nodes(density, whole.variables)
        if single_tags(nodes, whole.attr.name, {whole: span_of(places, places)}) is None:
            return False
        return all(self.symbols[first].size == self.symbols[second].size for first, second in self.weights)


def _split(density: Expr, nodes: Sequence[Expr], quadratic: bool, *, by_column: bool) -> Rows:
    predictors, symbols, replacements = [], [], dict[Expr, Expr]()
    for node in nodes:
        columns = by_column and node.ndim > 1 and node.shape[-1] <= _MOST_COLUMNS
        parts = [node[..., at] for at in range(node.shape[-1])] if columns else [node]
        own = [ir.variable(None, (part.size,)) for part in parts]
        replacements[node] = (ir.stack(own, -1) if columns else own[0]).reshape(node.shape)
        predictors += [part.reshape(-1) for part in parts]
        symbols += own
    density = ir.replace([density], replacements)[0].sum()
    used = [at for at, symbol in enumerate(symbols) if symbol.variables <= density.variables]
    return Rows([predictors[at] for at in used], [symbols[at] for at in used], density, quadratic)


def rows_of_density(density: Expr, names: Names) -> Rows | None:
    """None unless the density falls into rows that each read one element of each predictor."""
    nodes, affine = affine_nodes([density], names)
    quadratic = _is_quadratic(density, names)
    frontier = [arg for node in nodes if node not in affine for arg in node.args if arg in affine]
    if not frontier:
        return Rows([], [], density.sum(), True)
    for choice in _choices(list(dict.fromkeys(frontier)), names, quadratic):
        for by_column in (False, True):
            if (rows := _split(density, choice, quadratic, by_column=by_column)).is_separable():
                return rows
    return None


def smaller_factors(roots: Sequence[Expr], sizes: Mapping[str, int]) -> Names:
    """Variables to give up so that the first node that is no function of linear predictors becomes one.

    Of two unknowns that multiply each other, the smaller is a scale or a coefficient of the larger.
    """
    names = frozenset(sizes)
    nodes, affine = affine_nodes(roots, names)
    for node in nodes:
        sides = [names & arg.variables for arg in node.args]
        if node in affine:
            continue
        if node.op in ("multiply", "divide", "matmul", "solve_triangular") and all(sides):
            if own := [side - other for side, other in (sides, sides[::-1]) if side - other]:
                return min(own, key=lambda side: sum(sizes[name] for name in side))
        elif node.op in ("scan", "cholesky", "solve_triangular"):
            return names & node.variables
    return frozenset()
