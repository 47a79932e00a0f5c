"""Predictions of many rows, made for a few rows at a time with all their draws, so memory stays bounded."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.errors import ConjugoError
from conjugo.inference.draws import Draws
from conjugo.inference.predicted import numeric_mean
from conjugo.inference.rowwise import BLOCK, Elements, Rowwise, narrowed, on_threads, row_inputs
from conjugo.ir import Array, Expr
from conjugo.model import Observation

FEWEST_NUMBERS = 1 << 25  # rows times draws; fewer are simply kept
_ACROSS_ROWS = 1 << 24  # numbers in some draws of all the rows
_MOST_REPEATED = 8  # times over that cutting into blocks may do the work

Values = Callable[[Iterable[str]], dict[str, Array]]


class RowBlocks(ABC):
    """Some expressions whose first axis has `length` rows, and `count` joint draws of their variables."""

    def __init__(self, inputs: Sequence[Expr], length: int, count: int, values: Values) -> None:
        self._inputs, self._count, self._values = inputs, count, values
        self.width = max(1, BLOCK // count)
        self.blocks = [
            slice(start, min(start + self.width, length)) for start in range(0, length, self.width)
        ]
        self._names = ir.variables_in(inputs)

    @cached_property
    def _rowwise(self) -> Rowwise:
        return Rowwise(self._inputs)

    @cached_property
    def _draws(self) -> Draws:
        return Draws(self._values(self._names), self._count)

    def are_separate(self) -> bool:
        """False if each block would compute the other rows too, as in a recursion or a dense process."""
        block = narrowed(self._rowwise.at(np.arange(self.blocks[0].stop)))[0]
        return ir.operations(block) * len(self.blocks) <= _MOST_REPEATED * ir.operations(self._inputs)

    @abstractmethod
    def at(self, rows: slice) -> Array:
        """Shaped (draw, row)."""

    def map(self, work: Callable[[slice], Array]) -> list[Array]:
        return on_threads(work, self.blocks)


class ExpressionBlocks(RowBlocks):
    def __init__(self, expr: Expr, count: int, values: Values) -> None:
        super().__init__([expr], len(expr), count, values)
        self._elements = Elements(expr)

    def at(self, rows: slice) -> Array:
        return self._elements.evaluate(np.arange(rows.start, rows.stop), self._draws, len(self.blocks))


class _DistributionBlocks(RowBlocks):
    def __init__(self, term: Observation, count: int, values: Values) -> None:
        self._term = term
        super().__init__(row_inputs(term), len(term.value), count, values)
        self._names = term.distribution.variables

    def _numeric(self, rows: slice) -> Distribution:
        exprs, picks = narrowed(self._rowwise.at(np.arange(rows.start, rows.stop)))
        cut = dict(zip(self._inputs, exprs, strict=True))
        values = {**self._draws.values, **picks(self._draws.values)}
        distribution = self._term.map(lambda expr: cut.get(expr, expr)).distribution
        return distribution.at_draws(values, self._count, (rows.stop - rows.start,))


class MeanBlocks(_DistributionBlocks):
    """The mean of a family that has no expression for it."""

    def at(self, rows: slice) -> Array:
        return numeric_mean(self._term, self._numeric(rows))


class ResponseBlocks(_DistributionBlocks):
    """Draws of a response. Each tile of some draws and some rows has its own random stream.

    So the same numbers can be had row by row, for summaries, or draw by draw, for arithmetic across rows.
    """

    def __init__(self, term: Observation, count: int, values: Values, stream: Sequence[int]) -> None:
        super().__init__(term, count, values)
        height = max(1, _ACROSS_ROWS // len(term.value))
        self._stream = stream
        self._bands = [slice(start, min(start + height, count)) for start in range(0, count, height)]

    def _tile(self, numeric: Distribution, band: slice, rows: slice) -> Array:
        generator = np.random.default_rng([*self._stream, band.start, rows.start])
        try:
            return numeric.draw(generator, (band.stop - band.start, rows.stop - rows.start))
        except ConjugoError as error:
            raise ConjugoError(f"{self._term.name} cannot be drawn: {error}") from None

    def at(self, rows: slice) -> Array:
        numeric = self._numeric(rows)
        return np.vstack([self._tile(numeric[band], band, rows) for band in self._bands])

    def bands(self) -> Iterator[Array]:
        """A few draws of all the rows at a time."""
        for band in self._bands:
            draws = self._draws[band]
            numeric = self._term.distribution.at_draws(draws.values, draws.count, self._term.shape)
            yield np.hstack([self._tile(numeric[:, rows], band, rows) for rows in self.blocks])


def is_long(shape: ir.Shape, count: int) -> bool:
    return len(shape) == 1 and shape[0] * count > FEWEST_NUMBERS
