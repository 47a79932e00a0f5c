"""Predictions: a marginal for each response, drawn only when asked for."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError, unknown_name
from conjugo.graphs.nodes import printable
from conjugo.results.marginal import Marginal
from conjugo.results.summary import format_table, summarise, table_cells
from conjugo.tables import Label

if TYPE_CHECKING:
    import pandas

_MOST_KEPT_UNASKED = 1 << 25  # numbers; the mean and sd of more are found without keeping the draws
_MOST_KEPT = 1 << 30


class Predicted(Marginal):
    """A marginal whose draws come in blocks. `blocks` gives the same ones each time it is called."""

    def __init__(
        self,
        name: str,
        shape: ir.Shape,
        layout: tuple[int, int],
        blocks: Callable[[], Iterator[np.ndarray]],
        **options: Any,
    ) -> None:
        super().__init__(name, shape, self._gather, **options)
        self._layout, self._blocks = layout, blocks
        self._size = math.prod(layout + shape)

    def _gather(self) -> np.ndarray:
        if self._size > _MOST_KEPT:
            raise ConjugoError(
                f"The draws of {self.name} would take {self._size * 8 / 2**30:,.0f} GiB, and the limit is "
                f"{_MOST_KEPT * 8 // 2**30}. Predict fewer rows at a time, or ask only for mean() and sd()."
            )
        draws, start = np.empty((math.prod(self._layout), *self.shape)), 0
        for block in self._blocks():
            draws[start : start + len(block)] = block
            start += len(block)
        return draws.reshape(self._layout + self.shape)

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd, by the pairwise update of Chan, Golub and LeVeque."""
        count, mean, squares = 0, np.zeros(self.shape), np.zeros(self.shape)
        with np.errstate(invalid="ignore", over="ignore"):
            for block in self._blocks():
                centre, total = block.mean(axis=0), count + len(block)
                squares += ((block - centre) ** 2).sum(0) + (centre - mean) ** 2 * (
                    count * len(block) / total
                )
                mean += (centre - mean) * (len(block) / total)
                count = total
        return mean, np.sqrt(squares / max(count - 1, 1))

    def _is_streamed(self) -> bool:
        return bool(self.shape) and self._size > _MOST_KEPT_UNASKED and self.elementwise is None

    def mean(self) -> Any:
        return self._moments[0].copy() if self._is_streamed() else super().mean()

    def sd(self) -> Any:
        return self._moments[1].copy() if self._is_streamed() else super().sd()


class Prediction(Mapping[str, Marginal]):
    """A mapping from each response to its marginal. Derived quantities can be looked up by name too.

    `unseen` maps a dimension to the labels that the fit had not met, and `notes` say what was done.
    """

    def __init__(
        self,
        names: Sequence[str],
        makers: Mapping[str, Callable[[], Marginal]],
        expected: Mapping[str, Callable[[], Marginal]],
        unseen: Mapping[str, tuple[Label, ...]] | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self._names, self._makers, self._expected = tuple(names), makers, expected
        self._made: dict[Callable[[], Marginal], Marginal] = {}
        self.unseen, self.notes = dict(unseen or {}), tuple(notes)

    def _find(self, kind: str, name: str, makers: Mapping[str, Callable[[], Marginal]]) -> Marginal:
        if name not in makers:
            raise unknown_name(kind, name, makers)
        if makers[name] not in self._made:
            self._made[makers[name]] = makers[name]()
        return self._made[makers[name]]

    def __getitem__(self, name: str) -> Marginal:
        return self._find("prediction of", name, self._makers)

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def expected(self, name: str) -> Marginal:
        """The marginal of a response's mean given the parameters, which leaves out the noise of a new row."""
        return self._find("predicted response", name, self._expected)

    def summary(self, names: str | Sequence[str] | None = None) -> "pandas.DataFrame":
        """A row for each element of the named quantities, or of all that the mapping lists."""
        chosen = [names] if isinstance(names, str) else self if names is None else names
        return summarise(self[name] for name in chosen).to_frame()

    def __repr__(self) -> str:
        return "\n".join([format_table(table_cells(self.values())), *map(printable, self.notes)])
