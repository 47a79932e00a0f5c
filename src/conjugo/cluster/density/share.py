"""What a worker keeps: its partitions, cut into blocks that fit a processor's cache and compiled for it."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from conjugo import ir
from conjugo.cluster.binding import as_inputs, with_inputs
from conjugo.cluster.density.sums import Nodes, joined
from conjugo.cluster.passes import Shared
from conjugo.codegen import compile_density
from conjugo.codegen.program import Instance
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.model.structure import total
from conjugo.numerics.hessian import Curvature

_BLOCK_NUMBERS = 1 << 19  # 4 MB: smaller blocks take longer to compile, and larger ones leave the cache
_ROWS_PER_UNKNOWN = 8  # each block writes a whole gradient, which must cost little beside its rows


class Recipe(NamedTuple):
    """`values` gives each parameter in terms of the `free` variables. `inputs` names the partitioned ones."""

    free: Sequence[Expr]
    values: Mapping[str, Expr]
    inputs: Sequence[str]


class CompiledTerms:
    """One piece of the log density. The pieces' answers to any of these questions add up."""

    def __init__(self, density: Expr, free: Sequence[Expr]) -> None:
        self._density, self._free = density, free
        self._size = sum(symbol.size for symbol in free)
        self._instance: Instance = compile_density(density, free).instance()

    @cached_property
    def _curvature(self) -> Curvature:
        return Curvature(self._density, self._free)

    def gradients(self, points: Array) -> Array:
        """A row for each point: the value, then the gradient."""
        return np.column_stack(self._instance.many(points))

    def times(self, point: Array, vector: Array) -> Array:
        """Minus the Hessian, times a vector."""
        return self._curvature.times(point, vector)

    def oversized(self) -> int:
        """1 if the Hessian is too large to write down."""
        return int(self._curvature.pattern is None)

    def curvature(self, point: Array | None) -> Any:
        """The lower triangle of minus the Hessian, as a sparse matrix. With no point, its pattern."""
        from scipy.sparse import csr_array

        pattern = self._curvature.pattern
        assert pattern is not None
        entries = np.ones(len(pattern.rows)) if point is None else self._curvature.entries(point)
        places = np.maximum(pattern.rows, pattern.columns), np.minimum(pattern.rows, pattern.columns)
        return csr_array((entries, places), (self._size, self._size))


def _blocks(recipe: Recipe, model: Structure) -> tuple[list[CompiledTerms], int]:
    """One partition's blocks, and its number of rows."""
    inputs = {name: model.inputs[name] for name in recipe.inputs if name in model.inputs}
    columns = {name: expr.value for name, expr in inputs.items() if not ir.is_absent(expr)}
    if not columns:
        return [], 0
    count, unknowns = len(next(iter(columns.values()))), sum(symbol.size for symbol in recipe.free)
    width = sum(column.size for column in columns.values()) // count
    pieces = max(1, count // max(_BLOCK_NUMBERS // width, _ROWS_PER_UNKNOWN * unknowns, 1))
    cut = {name: np.array_split(column, pieces) for name, column in columns.items()}
    blocks = []
    for at in range(pieces):
        part = with_inputs(model, as_inputs(model, {name: own[at] for name, own in cut.items()}))
        (density,) = ir.substitute([total([*part.observations, *part.factors])], recipe.values)
        blocks.append(CompiledTerms(density, recipe.free))
    return blocks, count


class Share:
    """The Dask actor that holds partition `first` and those after it. `models` may hold their errors."""

    def __init__(self, recipe: Shared, threads: int, first: int, *models: Structure | ConjugoError) -> None:
        self._partitions: list[list[CompiledTerms]] = []
        self._first, self._count = first, 0
        self._error = next((model for model in models if isinstance(model, ConjugoError)), None)
        self._map: Callable[..., Any] = map if threads == 1 else ThreadPoolExecutor(threads).map
        for model in () if self._error else models:
            assert isinstance(model, Structure)
            blocks, count = _blocks(recipe.value, model)
            self._partitions.append(blocks)
            self._count += count

    def count(self) -> int | ConjugoError:
        return self._error or self._count

    def answer(self, request: Shared) -> Shared:
        """The sums of a method over the partitions' blocks, each of which takes every point in turn."""
        method, arguments = request.value

        def summed(blocks: list[CompiledTerms]) -> Any:
            with np.errstate(all="ignore"):
                return sum(method(block, *arguments) for block in blocks)

        totals = enumerate(self._map(summed, self._partitions), self._first)
        with np.errstate(all="ignore"):
            nodes: Nodes = joined({(1, number): value for number, value in totals})
        return Shared(nodes)  # one pickle is quicker to send than a frame for each array
