"""One model at five levels, from maximum likelihood to full Bayes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError, check_count, listed, unknown_name
from conjugo.inference.estimates.estimate import Estimate, abridged
from conjugo.inference.estimates.hierarchy import default_hyper, governing
from conjugo.inference.estimates.irregularities import as_reported
from conjugo.inference.estimates.marginal import METHODS
from conjugo.inference.estimates.rewriting import fixed_values, resolved
from conjugo.inference.estimates.shrinkage import shrinkage_figure
from conjugo.ir import Array
from conjugo.model import Structure, notebook
from conjugo.reduce.discrete.elimination import is_whole
from conjugo.results.summary import format_number, text_lines

if TYPE_CHECKING:
    import pandas

LEVELS = ("mle", "map", "empirical_bayes", "map2", "full")
TITLES = dict(zip(LEVELS, ("ML", "MAP", "empirical Bayes", "MAP-II", "full Bayes"), strict=True))
FIELDS = ("estimate", "low", "high", "narrower")


def prior_medians(structure: Structure, fixed: Mapping[str, Any]) -> dict[str, Any]:
    """For the hyperparameters that are not held already. A vector or matrix takes its prior mean."""
    held = {source for name in fixed for source in structure.quantity(name).variables}
    values = {}
    for name in (name for name in governing(structure) if name not in held):
        parameter = structure.parameters[name]
        prior = parameter.distribution
        if not prior.proper or prior.variables or parameter.ordered:
            raise ConjugoError(
                f"{name} has the prior {prior!r}, which gives no median to hold it at. Pass "
                f"fixed={{{name!r}: ...}}."
            )
        values[name] = prior.mean() if prior.event_ndim else prior.median()
    return values


@dataclass(frozen=True, eq=False, repr=False)
class Ladder:
    """`ladder[level]` is that level's estimate or fit. `undefined` says why any level is absent."""

    model: Structure
    results: Mapping[str, Any]
    undefined: Mapping[str, str]
    held: Mapping[str, Any]  # the hyperparameters of the MAP level
    names: list[str]
    p: float

    def __getitem__(self, level: str) -> Any:
        if level in self.undefined:
            raise ConjugoError(f"The {TITLES[level]} level is undefined. {self.undefined[level]}")
        if level not in self.results:
            raise unknown_name("level", level, LEVELS)
        return self.results[level]

    @property
    def problems(self) -> dict[str, list[str]]:
        """For each level that has an answer."""
        return {
            level: result.problems if isinstance(result, Estimate) else result.diagnostics.problems
            for level, result in self.results.items()
        }

    def _triple(self, level: str, name: str) -> Array:
        expr, result = self.model.quantity(name), self.results.get(level)
        if level == "full" and result is not None:
            parts = (result[name].mean(), *result[name].interval(self.p))
        elif result is None or name not in result:
            parts = (np.full(expr.shape, np.nan),) * 3
        else:
            parts = (result[name], *result.interval(name, self.p))
            if not result.model.quantity(name).variables:
                parts = (parts[0], *np.full((2, *expr.shape), np.nan))
        return np.column_stack([np.ravel(part) for part in parts])

    @cached_property
    def tables(self) -> dict[str, Array]:
        """For each name, an array of (element, level, field), with NaN where a level has no answer."""
        tables = {}
        for name in self.names:
            table = np.stack([self._triple(level, name) for level in LEVELS], axis=1)
            with np.errstate(all="ignore"):
                widths = table[:, :, 2] - table[:, :, 1]
                tables[name] = np.dstack([table, 1 - widths / widths[:, -1:]])
        return tables

    def narrower(self, name: str) -> dict[str, float]:
        """By level, the median share by which a name's intervals are narrower than those of full Bayes.

        Args:
            name: The variable.
        """
        if name not in self.tables:
            raise unknown_name("name in the ladder", name, self.tables)
        shares = (column[np.isfinite(column)] for column in self.tables[name][:, :, 3].T)
        return {
            level: float(np.median(one)) if len(one) else np.nan
            for level, one in zip(LEVELS, shares, strict=True)
        }

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each element, and the columns `FIELDS` under each level."""
        import pandas

        width = len(LEVELS) * len(FIELDS)
        values = np.vstack(
            [np.empty((0, width)), *(table.reshape(-1, width) for table in self.tables.values())]
        )
        rows = [label for name in self.names for label in self.model.elements(name)]
        return pandas.DataFrame(
            values, rows, pandas.MultiIndex.from_product([LEVELS, FIELDS], names=["level", None])
        )

    summary = to_frame

    def plot(self, name: str | None = None) -> Any:
        """A Matplotlib figure of how the levels shrink an array, by default the largest group effect.

        Args:
            name: The variable.
        """
        if name is None:
            hyper = set(default_hyper(self.model))
            pooled = {one: not self.model.quantity(one).variables <= hyper for one in self.names}
            unpooled = {one: np.isfinite(table[:, 0, 0]).any() for one, table in self.tables.items()}
            name = max(self.names, key=lambda one: (pooled[one], unpooled[one], len(self.tables[one])))
        return shrinkage_figure(
            name, self.narrower(name), self.tables[name], self.model.elements(name), TITLES, self.p
        )

    def _lines(self, name: str) -> list[list[str]]:
        rows = zip(self.model.elements(name), self.tables[name], strict=True)
        lines = ([label, *(_cell(cell, row) for cell in row)] for label, row in rows)
        return abridged(lines, len(self.tables[name]), name)

    def _remarks(self) -> list[str]:
        remarks = [f"{TITLES[level]} is undefined. {why}" for level, why in self.undefined.items()]
        if self.held and "map" in self.results:
            estimate = self.results["map"]
            names = as_reported(self.model, self.held)
            values = [f"{name} = {ir.describe_numbers(np.asarray(estimate[name]))}" for name in names]
            remarks.append(f"MAP holds the hyperparameters at their prior medians: {listed(values, 12)}.")
        for level, problems in self.problems.items():
            remarks += [f"{TITLES[level]}: {problem}" for problem in problems]
        return remarks

    def _parts(self) -> tuple[list[list[str]], list[str | list[list[str]]]]:
        """The main table, and what follows it."""
        header = ["", *TITLES.values()]
        rest: list[str | list[list[str]]] = []
        if "full" in self.results:
            widths = [[name, *map(_share, list(self.narrower(name).values())[:-1])] for name in self.names]
            heading = (
                f"Width of the {100 * self.p:g}% intervals against full Bayes (the median over an array):"
            )
            rest += ["", heading, [header[:-1], *widths]]
        table = [header, *(line for name in self.names for line in self._lines(name))]
        return table, [*rest, "", *self._remarks()]

    def __repr__(self) -> str:
        table, rest = self._parts()
        return "\n".join(text_lines([table, *rest])).rstrip()

    def _repr_html_(self) -> str:
        table, rest = self._parts()
        return notebook.view([[line[0], *map(_stacked, line[1:])] for line in table], *rest)


def _cell(cell: Array, row: Array) -> str:
    widths = np.array([high - low for _, low, high, _ in row.tolist() if -np.inf < low < high < np.inf])
    scale = 2.5 * np.median(widths) if len(widths) else np.nan
    value, low, high = (format_number(number, scale) for number in cell[:3])
    return f"{value} ({low}, {high})" if low else value


def _stacked(cell: str) -> notebook.Cell:
    value, _, interval = cell.partition(" (")
    return (value, f"({interval}") if interval else cell


def _share(share: float) -> str:
    if abs(share) < 0.005:
        return "the same"
    return "" if np.isnan(share) else f"{abs(share):.0%} {'narrower' if share >= 0 else 'wider'}"


def checked_names(
    structure: Structure,
    names: str | Iterable[str] | None,
    order: Sequence[str],
    fixed: Any,
    p: float,
    method: str,
    draws: int,
) -> list[str]:
    """The names to show. A mistake in an argument is an error, where a level's own failure is only noted."""
    fixed_values(resolved(structure), fixed)
    check_count("draws", draws)
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    if not 0 < p < 1:
        raise ConjugoError(f"The ladder's intervals need a probability such as 0.95, not {p!r}.")
    if names is None:
        names = dict.fromkeys(name for name in (*order, *structure.reported) if name in structure.reported)
    chosen = [names] if isinstance(names, str) else list(names)
    for name in chosen:
        structure.quantity(name)
    return chosen


def climb_ladder(
    structure: Structure,
    methods: Mapping[str, Callable[..., Any]],
    fixed: Mapping[str, Any],
    names: list[str],
    p: float,
) -> Ladder:
    """`methods` computes each level. That of "map" takes the values to hold."""
    results, undefined, medians = {}, {}, {}
    hyper = default_hyper(structure)
    flat = all(name in hyper or is_whole(one) for name, one in structure.parameters.items())
    for level in LEVELS:
        try:
            if level == "map":
                medians = prior_medians(structure, fixed)
                results[level] = methods[level]({**medians, **fixed})
            elif level in ("empirical_bayes", "map2") and flat:
                undefined[level] = (
                    "The model has no hyperparameters, so there is no lower level to integrate out."
                )
            else:
                results[level] = methods[level]()
        except ConjugoError as error:
            undefined[level] = str(error)
    return Ladder(structure, results, undefined, medians, names, p)
