"""Expressions and responses at some of their rows, without computing the others."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TypeVar

import numpy as np

from conjugo import ir
from conjugo.distributions.rows import Cells
from conjugo.inference.draws import Draws
from conjugo.ir import Array, Expr
from conjugo.model import Observation
from conjugo.model.alignment import arguments
from conjugo.model.evaluating import Evaluator
from conjugo.progress import showing
from conjugo.reduce.rows.cells import find_cells, may_repeat

BLOCK = 1 << 21  # numbers: the draws of some rows
_MOST_THREADS = 8  # each holds a few blocks

T = TypeVar("T")


def _aligned(node: Expr) -> list[int]:
    """The positions of the arguments whose first axis is the node's, if its rows depend on theirs alone."""
    if not node.variables or not node.args:
        return []

    def along(start: int, ndim: int) -> list[int]:
        pairs = enumerate(node.args[start:], start)
        return [at for at, arg in pairs if arg.ndim == ndim > 0 and arg.shape[0] == node.shape[0]]

    match node.op:
        case op if node.operation.elementwise or op in ("broadcast_like", "broadcast_to"):
            return along(0, node.ndim)
        case "take" if node.attr == 0:
            return along(1, max(index.ndim for index in node.args[1:]))
        case "concatenate" if node.attr > 0:
            return along(0, node.ndim)
        case "matmul":
            by_row = node.args[0].ndim == 2 and node.args[1].ndim <= 2 and not node.attr
        case "sum" | "max":
            by_row = 0 not in node.attr
        case "take" | "expand_dims":
            by_row = node.attr > 0
        case "slice" | "cumsum":
            by_row = node.attr[0] > 0
        case _:
            by_row = False
    return [0] if by_row else []


class Rowwise:
    """Expressions that share a first axis. A choice of rows is moved as far as it goes towards the leaves."""

    def __init__(self, outputs: Sequence[Expr]) -> None:
        self._outputs, self._inner = outputs, dict[Expr, list[int]]()
        wanted = set(outputs)
        for node in reversed(ir.walk(outputs, stop=ir.is_fixed)):
            if node in wanted:
                self._inner[node] = _aligned(node)
                wanted.update(node.args[at] for at in self._inner[node])
        self._data = {node: node.value for node in self._inner if ir.is_fixed(node)}

    def at(self, rows: np.ndarray) -> list[Expr]:
        is_run = len(rows) > 0 and bool((np.diff(rows) == 1).all())
        key = slice(rows[0], rows[-1] + 1) if is_run else rows
        cut = {node: ir.constant(values[key]) for node, values in self._data.items()}
        for node, inner in reversed(self._inner.items()):
            args = [cut[arg] if at in inner else arg for at, arg in enumerate(node.args)]
            if node.op == "broadcast_to" and node not in cut:
                cut[node] = ir.broadcast_to(args[0], (len(rows), *node.shape[1:]))
            elif node not in cut:
                cut[node] = ir.rebuild(node, args) if inner else ir.gather(node, [ir.constant(rows)])
        return [cut[output] for output in self._outputs]

    def cells(self, rows: np.ndarray, *others: Array) -> Cells:
        """Which of these rows are the same whatever the unknowns are, and agree in the `others` too."""
        if all(inner or node in self._data for node, inner in self._inner.items()):
            every = len(rows) == len(self._outputs[0])
            columns = [*(values if every else values[rows] for values in self._data.values()), *others]
            if may_repeat(columns, len(rows)):
                return find_cells(columns, len(rows))
        return Cells(np.arange(len(rows)), np.arange(len(rows)))


def narrowed(outputs: Sequence[Expr]) -> tuple[list[Expr], Callable[[Mapping[str, Array]], dict[str, Array]]]:
    """With a new variable for a few elements of a long one, and a function that picks the draws of those.

    Otherwise each block of rows would read the effect of every group, and the work would be quadratic.
    """

    def few_of_many(exprs: Sequence[Expr]) -> list[Expr]:
        takes = (node for node in ir.walk(exprs, stop=ir.is_fixed) if node.op == "take" and node.attr == 0)
        return [
            node
            for node in takes
            if node.variables and not ir.variables_in(node.args[1:]) and node.args[0].size > 2 * node.size
        ]

    pushed = {
        node: Rowwise([node.args[0]]).at(node.args[1].value.astype(np.intp) % len(node.args[0]))[0]
        for node in few_of_many(outputs)
        if node.args[0].args and len(node.args) == 2 and node.args[1].ndim == 1
    }
    outputs = ir.replace(outputs, pushed) if pushed else list(outputs)
    takes = [node for node in few_of_many(outputs) if node.args[0].op == "variable"]
    symbols = {node: ir.variable(None, node.shape, *ir.bounds(node)) for node in takes}

    def picks(values: Mapping[str, Array]) -> dict[str, Array]:
        return {
            symbol.attr.name: ir.apply_operation(
                node, [values[node.args[0].attr.name], *(index.value[None] for index in node.args[1:])]
            )
            for node, symbol in symbols.items()
        }

    return ir.replace(outputs, symbols) if symbols else outputs, picks


class Elements:
    """An array expression, read by the flat positions of its elements."""

    def __init__(self, expr: Expr) -> None:
        self.expr = expr if expr.ndim else expr[None]
        self._width = self.expr.size // max(1, len(self.expr))

    @cached_property
    def _rowwise(self) -> Rowwise:
        return Rowwise([self.expr])

    def at(self, positions: np.ndarray) -> Expr:
        if self.expr.ndim == 1:
            return self._rowwise.at(positions)[0]
        rows, codes = np.unique(positions // self._width, return_inverse=True)
        return self._rowwise.at(rows)[0].reshape(-1)[codes * self._width + positions % self._width]

    def cells(self, positions: np.ndarray, *others: Array) -> Cells:
        if self.expr.ndim == 1:
            return self._rowwise.cells(positions, *others)
        return Cells(np.arange(len(positions)), np.arange(len(positions)))

    def evaluate(self, positions: np.ndarray, draws: Draws, blocks: int = 1) -> Array:
        """Shaped (draw, element). So many `blocks` differ only in their data, and share one compilation."""
        outputs, picks = narrowed([self.at(positions)])
        values = {**draws.values, **picks(draws.values)}
        return Evaluator(outputs, blocks * draws.count)(values, draws.count)[0]

    def in_blocks(self, positions: np.ndarray, draws: Draws, work: Callable[[slice, Array], T]) -> list[T]:
        """`work(places in positions, their draws)` for a few elements at a time, on threads."""
        step = max(1, BLOCK // draws.count)
        blocks = [slice(start, start + step) for start in range(0, len(positions), step)]
        return on_threads(lambda rows: work(rows, self.evaluate(positions[rows], draws, len(blocks))), blocks)


def on_threads(work: Callable[[slice], T], blocks: Sequence[slice]) -> list[T]:
    """The first block runs alone, so that what it compiles is there for the others."""
    quiet = np.errstate(all="ignore")(work)
    results = [quiet(block) for block in blocks[:1]]
    if len(blocks) < 2:
        return results
    from conjugo.engines.threads import available_cores  # a small exact fit never loads the engines
    from conjugo.native import one_blas_thread

    def limited(block: slice) -> T:
        with one_blas_thread():  # or its idle threads spin on the cores that the other blocks need
            return quiet(block)

    pool = ThreadPoolExecutor(min(available_cores(), _MOST_THREADS))
    try:
        with one_blas_thread(), showing(total=len(blocks) - 1) as task:
            return [*results, *task.counting(pool.map(limited, blocks[1:]))]
    finally:
        pool.shutdown(cancel_futures=True)


def log_likelihoods(term: Observation) -> Elements:
    """Of one copy of each row, whatever its weight."""
    unweighted = Observation(term.name, term.distribution, term.value, term.dims, None, term.censored)
    return Elements(unweighted.pointwise)


def row_inputs(term: Observation) -> list[Expr]:
    """The expressions of a response that run along its first axis."""
    batch = term.counts.shape
    parts = [(term.value, term.distribution.event_ndim), *arguments(term.distribution)]
    parts += [(expr, 0) for expr in (term.weights, term.censored) if expr is not None]
    return [expr for expr, events in parts if expr.ndim - events == len(batch) and len(expr) == batch[0]]


def at_rows(term: Observation, rows: np.ndarray) -> Observation:
    """A response at some positions of its first axis."""
    along = row_inputs(term)
    cut = dict(zip(along, Rowwise(along).at(rows), strict=True))
    return term.map(lambda expr: cut.get(expr, expr))
