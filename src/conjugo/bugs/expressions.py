"""Evaluating the expressions of BUGS, in all the iterations of a relation's loops at once."""

from collections.abc import Callable

import numpy as np

from conjugo.bugs import families
from conjugo.bugs.functions import FUNCTIONS, OPERATORS, sequence, whole_numbers
from conjugo.bugs.nodes import Links, Nodes
from conjugo.bugs.shapes import dropped, of_rank, plain, with_rank, with_shape
from conjugo.bugs.syntax import NamedCall
from conjugo.errors import ConjugoError, unknown_name
from conjugo.ir import Expr
from conjugo.programs import indexing
from conjugo.programs.indexing import Span, Subscript
from conjugo.programs.interpreter import Interpreter, Language, located
from conjugo.programs.tree import Call, Expression, Index, Name, Node, Range, children, descendants
from conjugo.programs.values import Lanes, Uneven, Value, number
from conjugo.programs.variables import Variable

_MEASURES = ("length", "dim")
_COSTLY = ("sum", "prod", "mean", "sd", "min", "max", "inprod", "inverse", "logdet", "chol", "mexp")
_UNSUPPORTED = ("cut", "eigen", "eigen.vals", "ode", "integral", "solution", "post.p.value", "replicate.post")


def _measure(run: Interpreter, node: Call) -> Value:
    if len(node.arguments) != 1:
        raise ConjugoError(f"It takes 1 argument, but is given {len(node.arguments)}.")
    assert isinstance(run, Evaluator)
    shape = run.shape_of(node.arguments[0])
    return (
        number(float(np.prod(shape)))
        if node.name == "length"
        else Value(np.array(shape or (1,), float), of_rank(1))
    )


def _call(run: Interpreter, node: Call) -> Value:
    if isinstance(node, NamedCall) and (keyword := next(filter(None, node.keywords), None)):
        raise ConjugoError(f"Only the arguments of a distribution may have names, but one here is {keyword}.")
    if node.name in _MEASURES:
        return _measure(run, node)
    counts, function = FUNCTIONS.get(node.name, (None, families.function_named(node.name)))
    if function is None:
        if node.name in _UNSUPPORTED:
            raise ConjugoError("This function is not supported.")
        raise unknown_name("function", node.name, [*FUNCTIONS, *_MEASURES])
    if not node.arguments:
        raise ConjugoError("It is given no arguments.")
    values = [run.evaluate(one) for one in (node.counted(*counts) if counts else node.arguments)]
    result = function(*values)
    if node.name == "sort" and isinstance(values[0].data, Expr):
        assert isinstance(run, Evaluator)
        run.sorted[result.data] = values[0].data
    return result


BUGS = Language(_call, OPERATORS, _MEASURES, lambda _: False, lambda *_: False)


def _has_range(node: Index) -> bool:
    return any(isinstance(index, Range) for index in node.indices)


def is_empty(index: Expression) -> bool:
    return isinstance(index, Range) and index.low is None


class Evaluator(Interpreter):
    """A name is that of one of the `counters`, or else `find` gives its nodes."""

    def __init__(self, find: Callable[[str], Nodes], links: Links) -> None:
        super().__init__(BUGS)
        self._find, self._links = find, links
        self.counters: dict[str, Variable] = {}
        self.sorted: dict[Expr, Expr] = {}  # each result of sort, with its argument

    def _evaluate(self, node: Expression) -> Value:
        if isinstance(node, Range):
            span = self.subscript(node)
            if not isinstance(span, Span) or span.low is None or span.high is None:
                raise ConjugoError("A size or an index is left out.")
            return sequence(span.low, span.high)
        if isinstance(node, Name | Index):
            return plain(indexing.read(*self._selected(node), self.lanes))
        if isinstance(node, Call) and node.name in _COSTLY and self.lanes.count > 1:
            return self._once_each(node)
        return super()._evaluate(node)

    def _once_each(self, node: Call) -> Value:
        """Once for all the lanes with the same arguments, or mean(x[, j]) in a loop would be quadratic."""
        parts = [part for part, _ in descendants(node)]
        # Cycles are found from what each lane reads, so no lane may skip a read that could be in one.
        is_watched = any(isinstance(part, Name) and part.name in self._links.watched for part in parts)
        if is_watched or not any(isinstance(part, Range) for part in parts):
            return super()._evaluate(node)
        key = self._lane_key(node)
        firsts, groups = np.unique(key, return_index=True, return_inverse=True)[1:]
        if len(firsts) == len(key):
            return super()._evaluate(node)
        try:
            with self.on(Lanes(self.lanes, firsts)):
                return super()._evaluate(node).at_lanes(groups)
        except Uneven as uneven:
            raise Uneven(uneven.key[groups]) from None

    def _lane_key(self, node: Node, *, is_index: bool = False) -> np.ndarray:
        """A number for each lane. Lanes with the same number have the same value."""
        key = np.zeros(self.lanes.count, np.intp)
        is_counter = isinstance(node, Name) and node.name in self.counters
        if is_counter or (is_index and isinstance(node, Index) and not _has_range(node)):
            assert isinstance(node, Name | Index)
            value = self.evaluate(node)
            if value.laned and not value.type.rank and value.known() is not None:
                return np.unique(value.known(), return_inverse=True)[1]
        for part in children(node):
            own = self._lane_key(part, is_index=is_index or isinstance(node, Index))
            if own.any():
                key = np.unique(key * len(key) + own, return_inverse=True)[1]
        return key

    def _selected(self, node: Name | Index) -> tuple[Variable, list[Subscript]]:
        name = node if isinstance(node, Name) else node.base
        if not isinstance(name, Name):
            assert isinstance(node, Index)
            value = self.evaluate(name)
            value = with_shape(value, value.shape + (1,) * (len(node.indices) - value.type.rank))
            return Variable.holding("the value", value, self.lanes), [*map(self.subscript, node.indices)]
        if name.name in self.counters:
            if isinstance(node, Index):
                raise ConjugoError(f"{name.name} is the counter of a loop, so it has no indices.")
            return self.counters[name.name], []
        with located(name):
            nodes = self._find(name.name)
        if isinstance(node, Name) or (len(node.indices) == 1 and is_empty(node.indices[0])):
            return nodes, []
        return nodes.with_indices(len(node.indices)), [self.subscript(index) for index in node.indices]

    def subscript(self, node: Expression) -> Subscript:
        if not isinstance(node, Range):
            return whole_numbers(dropped(self.evaluate(node)), "An index")
        return Span(
            *(None if end is None else self.whole(end, "The end of a range") for end in (node.low, node.high))
        )

    def whole(self, node: Expression, role: str) -> Value:
        """One whole number in each lane, which must be known."""
        with located(node):
            value = with_rank(self.evaluate(node), 0, role)
            if value.known() is None:
                raise ConjugoError(f"{role} must be fixed by the data, but depends on a stochastic node.")
            return whole_numbers(value, role)

    def shape_of(self, node: Expression) -> tuple[int, ...]:
        """The elements of a variable need no values for this."""
        if not isinstance(node, Name | Index):
            return self.evaluate(node).shape
        variable, subscripts = self._selected(node)
        shape = indexing.zeros(variable, subscripts, self.lanes).shape if subscripts else variable.shape
        return shape if isinstance(node, Name) else tuple(length for length in shape if length != 1)
