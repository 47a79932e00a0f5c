"""Predictions: a marginal for each response, drawn only when asked for."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError, unknown_name
from conjugo.graphs.nodes import printable
from conjugo.model import Observation, Structure, element_names, notebook
from conjugo.progress import showing
from conjugo.results.arithmetic import Call, Labels
from conjugo.results.categories import Categories, CategoryMarginal, as_numbers
from conjugo.results.marginal import Marginal
from conjugo.results.summary import summarise, table_cells, text_lines
from conjugo.tables import Label
from conjugo.tables import as_numbers as read_numbers
from conjugo.tables.labels import label_of
from conjugo.tables.matching import match_label

if TYPE_CHECKING:
    import pandas

_MOST_KEPT_UNASKED = 1 << 25  # numbers; the mean and sd of more are found without keeping the draws
_MOST_KEPT = 1 << 30


class Predicted(Marginal):
    """A marginal whose draws come in blocks. `blocks` gives the same ones each time it is called.

    `linear_mean`, if there is one, gives the mean of those draws without making them.
    """

    def __init__(
        self,
        name: str,
        shape: ir.Shape,
        layout: tuple[int, int],
        blocks: Callable[[], Iterator[np.ndarray]],
        linear_mean: Callable[[], np.ndarray] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name, shape, self._gather, **options)
        self._linear_mean = linear_mean
        self._layout, self._blocks = layout, blocks
        self._size = math.prod(layout + shape)

    def _gather(self) -> np.ndarray:
        if self._size > _MOST_KEPT:
            raise ConjugoError(
                f"The draws of {self.name} would take {self._size * 8 / 2**30:,.0f} GiB, and the limit is "
                f"{_MOST_KEPT * 8 // 2**30}. Predict fewer rows at a time, or ask only for mean() and sd()."
            )
        return self._joined((), self.shape)

    def _joined(self, picks: tuple[int | slice, ...], shape: ir.Shape) -> np.ndarray:
        draws, start = np.empty((math.prod(self._layout), *shape)), 0
        with showing("Predicting", len(draws)) as task:
            for block in self._blocks():
                draws[start : start + len(block)] = block[(slice(None), *picks)]
                task.done = start = start + len(block)
        return draws.reshape(self._layout + shape)

    def _draws_at(self, picks: tuple[int | slice, ...]) -> np.ndarray:
        shape = np.broadcast_to(0, self.shape)[picks].shape
        is_small_part = self._size > _MOST_KEPT >= math.prod(self._layout + shape)
        return self._joined(picks, shape) if is_small_part else super()._draws_at(picks)

    def each_draw(self) -> Iterator[np.ndarray]:
        return itertools.chain.from_iterable(self._blocks()) if self._is_streamed() else super().each_draw()

    def _result_of(self, call: Call, shape: ir.Shape, **options: Any) -> Marginal:
        if not self._is_streamed():
            return super()._result_of(call, shape, **options)

        def blocks() -> Iterator[np.ndarray]:
            return (draw[None] for draw in call.at_each([one.each_draw() for one in call.marginals]))

        return Predicted(call.name, shape, self._layout, blocks, **options)

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd, by the pairwise update of Chan, Golub and LeVeque."""
        count, mean, squares = 0, np.zeros(self.shape), np.zeros(self.shape)
        with (
            np.errstate(invalid="ignore", over="ignore"),
            showing("Predicting", math.prod(self._layout)) as task,
        ):
            for block in self._blocks():
                centre, total = block.mean(axis=0), count + len(block)
                squares += ((block - centre) ** 2).sum(0) + (centre - mean) ** 2 * (
                    count * len(block) / total
                )
                mean += (centre - mean) * (len(block) / total)
                task.done = count = total
        return mean, np.sqrt(squares / max(count - 1, 1))

    def _is_streamed(self) -> bool:
        return bool(self.shape) and self._size > _MOST_KEPT_UNASKED

    def _streamed_mean(self) -> np.ndarray:
        return self._moments[0]

    def _streamed_sd(self) -> np.ndarray:
        return self._moments[1]

    @cached_property
    def _mean(self) -> np.ndarray:
        return self._streamed_mean() if self._linear_mean is None else self._linear_mean()

    @cached_property
    def _sd(self) -> np.ndarray:
        return self._streamed_sd()

    def mean(self) -> Any:
        is_quicker = self._is_streamed() or self._linear_mean is not None
        return self._mean.copy() if is_quicker and self.elementwise is None else super().mean()

    def sd(self) -> Any:
        return self._sd.copy() if self._is_streamed() and self.elementwise is None else super().sd()


class Rows(Protocol):
    """The draws of a long vector, in `blocks` of `width` elements."""

    width: int
    blocks: list[slice]

    def at(self, rows: slice) -> np.ndarray: ...

    def map(self, work: Callable[[slice], np.ndarray]) -> list[np.ndarray]: ...


class PredictedByRows(Predicted):
    """One whose `rows` give the same draws as its `blocks`, so that it is summarised a few rows at a time."""

    def __init__(self, *arguments: Any, rows: Rows, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._rows = rows
        self._block_at = lru_cache(1)(lambda at: rows.at(rows.blocks[at]))

    def _part(self, draws: np.ndarray) -> Marginal:
        laid_out = partial(np.reshape, draws, self._layout + draws.shape[1:])
        return Marginal(self.name, draws.shape[1:], laid_out, bounds=self.bounds, discrete=self.discrete)

    def _by_parts(self, work: Callable[[Marginal], np.ndarray]) -> np.ndarray:
        if self.elementwise is not None:
            return work(self)
        with showing("Predicting"):
            return np.concatenate(self._rows.map(lambda rows: work(self._part(self._rows.at(rows)))), -1)

    def _quantiles_of_draws(self, levels: np.ndarray) -> np.ndarray:
        return self._by_parts(lambda part: part.quantile(levels))

    def _streamed_mean(self) -> np.ndarray:
        return self._by_parts(Marginal.mean)

    def _streamed_sd(self) -> np.ndarray:
        return self._by_parts(Marginal.sd)

    def _is_streamed(self) -> bool:
        return True

    def _draws_at(self, picks: tuple[int | slice, ...]) -> np.ndarray:
        if isinstance(picks[0], slice) or "draws" in vars(self):
            return super()._draws_at(picks)
        block, place = divmod(picks[0] % len(self), self._rows.width)
        return self._block_at(block)[:, place].reshape(self._layout).copy()


class Repeated(Predicted):
    """One whose `blocks` hold only distinct rows. `sets` says which of those each row is."""

    def __init__(
        self,
        name: str,
        shape: ir.Shape,
        layout: tuple[int, int],
        blocks: Callable[[], Iterator[np.ndarray]],
        sets: np.ndarray | None,
        **options: Any,
    ) -> None:
        self._sets = slice(None) if sets is None else sets
        self._distinct = Predicted(
            name, shape if sets is None else (int(sets.max()) + 1, *shape[1:]), layout, blocks
        )
        whole = blocks if sets is None else lambda: (draw[None, sets] for block in blocks() for draw in block)
        super().__init__(name, shape, layout, whole, **options)

    def mean(self) -> Any:
        return self._distinct.mean()[self._sets] if self.shape else super().mean()

    def sd(self) -> Any:
        return self._distinct.sd()[self._sets] if self.shape else super().sd()

    def quantile(self, q: Any) -> Any:
        if not self.shape:
            return super().quantile(q)
        return self._distinct.quantile(q)[(slice(None),) * np.ndim(q) + (self._sets,)]


class Survival(Marginal):
    """The chance of lasting beyond each time, given the parameters, with the times on the last axis.

    As an array it is its own mean, which is the predictive chance.
    """

    def __init__(self, source: Marginal, has_times: bool) -> None:
        super().__init__(
            source.name,
            source.shape,
            lambda: source.draws,
            labels=source.labels,
            bounds=ir.Bounds(0, 1),
            origin=source.origin,
        )
        self._source, self.has_times, self._is_computed = source, has_times, True

    def mean(self) -> Any:
        return self._source.mean()

    def sd(self) -> Any:
        return self._source.sd()

    def quantile(self, q: Any) -> Any:
        return self._source.quantile(q)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.mean(), dtype)


def checked_times(name: str, times: Any) -> ir.Array:
    values = np.atleast_1d(read_numbers("the times", times))
    if values.ndim != 1 or not values.size or not np.isfinite(values).all():
        raise ConjugoError(f"The survival of {name} needs a finite time or a list of them, not {times!r}.")
    return values


@dataclass(frozen=True)
class Chances:
    """The chances of a response's categories.

    `table` gives the predictive ones, with a last axis of categories. `marginal` gives one code's chance
    given the parameters.
    """

    categories: Categories
    table: Callable[[], np.ndarray]
    marginal: Callable[[int], Marginal]


@dataclass(frozen=True)
class Conditional:
    """A response at the predicted rows, given the parameters.

    `model` has the parameters as they are at these rows, and `values` gives joint draws of those named.
    `marginal` takes a name, an expression and its labels.
    """

    term: Observation
    labels: Labels
    model: Callable[[], Structure]
    values: Callable[[Iterable[str]], dict[str, ir.Array]]
    marginal: Callable[[str, ir.Expr, Labels], Marginal]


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
        chances: Mapping[str, Chances] | None = None,
        conditionals: Mapping[str, Conditional] | None = None,
    ) -> None:
        self._names, self._makers, self._expected = tuple(names), makers, expected
        self._made: dict[Callable[[], Marginal], Marginal] = {}
        self.unseen, self.notes = dict(unseen or {}), tuple(notes)
        self.chances, self.conditionals = dict(chances or {}), dict(conditionals or {})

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
        """The marginal of a response's mean given the parameters, which leaves out the noise of a new row.

        Args:
            name: The response.
        """
        return self._find("predicted response", name, self._expected)

    def with_means(
        self,
        expected: Mapping[str, Callable[[], Marginal]],
        chances: Mapping[str, Chances],
        conditionals: Mapping[str, Conditional],
    ) -> "Prediction":
        """The same draws of the responses, with another account of them given the parameters."""
        return Prediction(self._names, self._makers, expected, self.unseen, self.notes, chances, conditionals)

    def survival(self, name: str, times: Any) -> Survival:
        """The marginal of the chance that a response exceeds each time, shaped (row, time).

        Args:
            name: The response.
            times: A time, or a list of them.
        """
        if name not in self._expected:
            raise unknown_name("predicted response", name, self._expected)
        if name not in self.conditionals:
            raise ConjugoError(
                f"An average of models has no survival function. Use 1 - predicted[{name!r}].cdf(t)."
            )
        given, values = self.conditionals[name], checked_times(name, times)
        term, title = given.term, f"survival({name})"
        curves = [
            ir.broadcast_to(ir.exp(term.distribution.log_survival(t)), term.shape) for t in values.tolist()
        ]
        if not np.ndim(times):
            return Survival(given.marginal(title, curves[0], given.labels), False)
        labels = (*given.labels, tuple(map(label_of, values)))
        return Survival(given.marginal(title, ir.stack(curves, -1), labels), True)

    def _chances_of(self, name: str) -> Chances:
        if name not in self._expected:
            raise unknown_name("predicted response", name, self._expected)
        if name not in self.chances:
            raise ConjugoError(
                f"{name} is not binary, ordinal or Categorical, so it has no categories to give chances for. "
                f"Use predicted[{name!r}].interval() or its draws."
            )
        return self.chances[name]

    def probabilities(self, name: str) -> "pandas.DataFrame":
        """The chances of a response's categories: a row for each element, and a column for each label.

        Args:
            name: The response.
        """
        import pandas

        chances, marginal = self._chances_of(name), self[name]
        labels = chances.categories.labels
        columns = (False, True) if labels == ("False", "True") else as_numbers(labels) or labels
        rows = element_names(name, marginal.shape, marginal.labels)
        return pandas.DataFrame(chances.table().reshape(len(rows), -1), rows, list(columns))

    def probability(self, name: str, label: Any) -> Marginal:
        """The marginal of one category's chance given the parameters, which shows how well that is known.

        Args:
            name: The response.
            label: The category.
        """
        chances = self._chances_of(name)
        labels = chances.categories.labels
        if (found := match_label(label, labels)) not in labels:
            raise unknown_name(f"category of {name} called", label, labels)
        return chances.marginal(labels.index(found))

    def _summarised(self, names: Iterable[str]) -> Iterator[Marginal]:
        """A response that has no mean is described by the chance of each category."""
        for name in names:
            if isinstance(marginal := self[name], CategoryMarginal):
                yield from map(self.chances[name].marginal, range(len(marginal.categories.labels)))
            else:
                yield marginal

    def summary(self, names: str | Sequence[str] | None = None) -> "pandas.DataFrame":
        """A row for each element of the named quantities, or of all that the mapping lists.

        Args:
            names: A name, or several. By default, all.
        """
        chosen = [names] if isinstance(names, str) else self if names is None else names
        return summarise(self._summarised(chosen)).to_frame()

    def _parts(self) -> list[str | list[list[str]]]:
        return [table_cells(self._summarised(self)), *map(printable, self.notes)]

    def __repr__(self) -> str:
        return "\n".join(text_lines(self._parts()))

    def _repr_html_(self) -> str:
        return notebook.view(*self._parts())
