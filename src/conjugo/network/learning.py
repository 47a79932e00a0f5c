"""A network's tables from data: counts of complete rows, and EM from several starts for incomplete ones."""

from collections.abc import Iterable, Mapping
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo.errors import ConjugoError, unknown_name
from conjugo.graphs import Graph
from conjugo.network.cells import TableCells, Tables
from conjugo.network.states import MISSING, States, concentrations, draw_rows, states_in
from conjugo.network.variable import table_shape
from conjugo.progress import showing
from conjugo.tables.labels import library_of

if TYPE_CHECKING:
    from conjugo.network.maximisation import FittedTables

SCOUTING = 1e-5  # the tolerance at which starts are compared; only the best is taken further


def columns_of(data: Any) -> Mapping[str, Any]:
    """The columns of a dict or of any data frame."""
    if isinstance(data, Mapping):
        return data
    if library_of(data) == "pandas" and hasattr(data, "columns") and data.columns.is_unique:
        return dict(data.items())
    import narwhals as nw

    try:
        frame = nw.from_native(data)
    except (TypeError, ValueError) as error:
        raise ConjugoError(f"data must be a data frame or a dict of columns. {error}") from error
    eager = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    return {name: eager[name].to_native() for name in eager.columns}


def proportions(counts: np.ndarray) -> np.ndarray:
    """Rows divided by their sums. A row of zeros becomes uniform."""
    filled = np.where(counts.any(axis=-1, keepdims=True), counts, 1.0)
    return filled / filled.sum(axis=-1, keepdims=True)


class Problem:
    """A structure and the data for its tables, with states as positions."""

    def __init__(self, graph: Graph, labels: Mapping[str, Iterable[Any]], data: Any):
        columns = columns_of(data)
        for name in labels:
            if name not in graph.parents:
                raise unknown_name("variable", name, graph.order)
        absent = [name for name in graph.order if name not in columns]
        for name in absent:
            if name not in labels or len(absent) == len(graph.order):
                error = unknown_name("column", name, columns)
                raise ConjugoError(f"{error} For a hidden variable, use Network.em and list its states.")
        if not graph.order:
            raise ConjugoError("The structure has no variables. Give a mapping such as {'B': ['A']}.")
        states = {
            name: States(name, labels[name]) if name in labels else states_in(name, columns[name])
            for name in graph.order
        }
        self.parents = graph.parents
        self.labels = {name: states[name].labels for name in states}
        self.families = {name: (*graph.parents[name], name) for name in states}
        self.shapes = {name: table_shape([states[each] for each in self.families[name]]) for name in states}
        codes = {name: states[name].encode(columns[name], "the data") for name in states if name in columns}
        lengths = {len(column): name for name, column in codes.items()}
        if len(lengths) > 1:
            found = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
            raise ConjugoError(f"The columns differ in length: {found}. Use None for a missing value.")
        self.codes = {name: codes.get(name, np.full(max(lengths), MISSING, np.int32)) for name in states}

    def priors(self, prior: Any) -> Tables:
        """Every cell's concentration, from one prior for all or a mapping in which those left out get 1."""
        by_name = prior if isinstance(prior, Mapping) else dict.fromkeys(self.shapes, prior)
        for name in by_name:
            if name not in self.shapes:
                raise unknown_name("variable", name, self.shapes)
        return {
            name: concentrations(name, by_name.get(name, 1), shape) for name, shape in self.shapes.items()
        }

    def counts(self) -> Tables:
        """How often each cell occurs, in data with no gaps."""
        for name, codes in self.codes.items():
            gaps = codes == MISSING
            if gaps.any():
                raise ConjugoError(
                    f"{name!r} is missing in row {gaps.argmax()} (counting from 0). Network.learn needs "
                    "complete rows; Network.em uses incomplete ones too."
                )
        return self._seen()

    def maximise(
        self, prior: Any, first: Tables | None, starts: int, seed: Any, tolerance: float, max_iterations: int
    ) -> "FittedTables":
        """The best of several runs of EM. The first starts near `first`, or else near the plain counts."""
        from conjugo.network.expectation import IncompleteRows
        from conjugo.network.maximisation import Maximisation

        priors = None if prior is None else self.priors(prior)
        for name, concentration in (priors or {}).items():
            if (concentration < 1).any():
                raise ConjugoError(
                    f"The prior of {name!r} has a concentration below 1, so the posterior density can be "
                    "unbounded. Use 1 or more (2 adds one to each count), or prior=None."
                )
        codes = np.column_stack(list(self.codes.values()))
        cells = TableCells(self.families, {name: len(labels) for name, labels in self.labels.items()})
        em = Maximisation(IncompleteRows(cells, codes), priors, max_iterations)
        guess = first or {name: proportions(counts + 1) for name, counts in self._seen().items()}
        rng, runs, starts = np.random.default_rng(seed), [], starts if (codes == MISSING).any() else 1
        with showing(total=starts + 1) as task:
            # EM never leaves a zero, nor a hidden variable's symmetry, so the first start has some noise too.
            for noise in [0.05] + [1.0] * (starts - 1):
                tables = {
                    name: (1 - noise) * guess[name] + noise * draw_rows(np.full(shape, 2.0), rng)
                    for name, shape in self.shapes.items()
                }
                runs.append(em.climb(tables, [], max(tolerance, SCOUTING)))
                task.advance()
            best = max(runs, key=lambda run: run.trace[-1])
            return em.climb(best.tables, best.trace[:-1], tolerance)

    def _seen(self) -> Tables:
        """The counts over the rows in which a whole family is observed."""
        counts = {}
        for name, shape in self.shapes.items():
            codes = np.array([self.codes[member] for member in self.families[name]])
            whole = codes if codes.min(initial=0) != MISSING else codes[:, (codes != MISSING).all(axis=0)]
            cells = np.ravel_multi_index(tuple(whole), shape)
            counts[name] = np.bincount(cells, minlength=prod(shape)).reshape(shape).astype(float)
        return counts
