"""Counts from complete rows, and expected counts and EM for incomplete ones."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError, unknown_name
from conjugo.graphs import Graph
from conjugo.network.elimination import Elimination, Factor, eliminate, marginal, posteriors
from conjugo.network.inference import MAX_KEPT
from conjugo.network.ordering import elimination_order
from conjugo.network.states import MISSING, States, concentrations, draw_rows, states_in
from conjugo.network.variable import table_shape

Tables = dict[str, np.ndarray]
Families = Mapping[str, tuple[str, ...]]

ROW = ""  # the axis over a batch's rows; no variable has this name
BATCH_ENTRIES = 2_000_000
SCOUTING = 1e-5  # the tolerance at which starts are compared; only the best is taken further
ROW_ENTRIES = 20_000  # above this, rows with different gaps are cheaper apart than together


def columns_of(data: Any) -> Mapping[str, Any]:
    """The columns of a dict or of any data frame."""
    if isinstance(data, Mapping):
        return data
    import narwhals as nw

    try:
        frame = nw.from_native(data)
    except (TypeError, ValueError) as error:
        raise ConjugoError(f"data must be a data frame or a dict of columns. {error}") from error
    eager = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    return {name: eager[name].to_native() for name in eager.columns}


def proportions(counts: np.ndarray) -> np.ndarray:
    """IncompleteRows divided by their sums. A row of zeros becomes uniform."""
    filled = np.where(counts.any(axis=-1, keepdims=True), counts, 1.0)
    return filled / filled.sum(axis=-1, keepdims=True)


@dataclass
class Batch:
    """Distinct rows that are eliminated together, each standing for `weights` rows of the data.

    A variable is hidden if any of them lacks it; an indicator then pins it in the rows that have it.
    """

    codes: dict[str, np.ndarray]
    weights: np.ndarray
    order: list[str]


class IncompleteRows:
    """Rows with gaps, arranged for repeated E steps. `sizes` has the order of the columns of `codes`."""

    def __init__(self, families: Families, sizes: Mapping[str, int], codes: np.ndarray):
        self.families, self.sizes = families, sizes
        distinct, weights = np.unique(codes, axis=0, return_counts=True)
        by_gaps = np.lexsort((distinct == MISSING).T)
        distinct, weights = distinct[by_gaps], weights[by_gaps].astype(float)
        complete = (distinct != MISSING).all(axis=1)
        self.batches = [
            batch
            for part in (complete, ~complete)
            if part.any()
            for batch in self._split(distinct[part], weights[part])
        ]

    def _split(self, codes: np.ndarray, weights: np.ndarray) -> Iterator[Batch]:
        gaps = codes == MISSING
        hidden = {name for name, lacking in zip(self.sizes, gaps.any(axis=0), strict=True) if lacking}
        scopes = [[name for name in family if name in hidden] for family in self.families.values()]
        order, entries = elimination_order(scopes, self.sizes)
        if entries > ROW_ENTRIES and (gaps != gaps[0]).any():
            half = len(codes) // 2
            yield from self._split(codes[:half], weights[:half])
            yield from self._split(codes[half:], weights[half:])
            return
        if entries > MAX_KEPT:
            raise ConjugoError(
                f"A row that lacks {len(hidden)} variables, among them {min(hidden)!r}, is too large for "
                "memory when they are summed out. Drop the emptiest rows, or use fewer arcs."
            )
        stride = max(1, int(BATCH_ENTRIES // max(entries, 1)))
        for start in range(0, len(codes), stride):
            part = np.ascontiguousarray(codes[start : start + stride].T)
            yield Batch(dict(zip(self.sizes, part, strict=True)), weights[start : start + stride], order)

    def expect(self, tables: Tables) -> tuple[Tables, float]:
        """The expected count of every cell, and the log likelihood of what was observed."""
        with np.errstate(divide="ignore"):
            logs = {name: np.log(table) for name, table in tables.items()}
        counts = {name: np.zeros(table.shape) for name, table in tables.items()}
        return counts, sum((self._add_batch(batch, logs, counts) for batch in self.batches), 0.0)

    def _add_batch(self, batch: Batch, logs: Tables, counts: Tables) -> float:
        place = {name: position for position, name in enumerate(batch.order)}
        factors: list[Factor] = []
        for name in batch.order:
            codes = batch.codes[name]
            allowed = (codes == np.arange(self.sizes[name])[:, None]) | (codes == MISSING)
            factors.append(((name, ROW), np.where(allowed, 0.0, -np.inf)))
        parts = []
        for name, family in self.families.items():
            hidden = [member for member in family if member in place]
            index = tuple(batch.codes[member] for member in family if member not in place)
            axes = sorted(range(len(family)), key=[member in place for member in family].__getitem__)
            factors.append(([ROW, *hidden] if index else hidden, logs[name].transpose(axes)[index]))
            parts.append((counts[name].transpose(axes), index, hidden))
        steps: list[Elimination] = []
        by_row = eliminate(factors, batch.order, [ROW], {**self.sizes, ROW: len(batch.weights)}, steps=steps)
        found = posteriors(steps, batch.weights)
        for cells, index, hidden in parts:
            # A family lies within the step of whichever member goes first.
            joint = found[min(hidden, key=place.__getitem__)] if hidden else ([ROW], batch.weights)
            if index:
                np.add.at(cells, index, marginal(*joint, [ROW, *hidden]))
            else:
                cells += marginal(*joint, hidden)
        return float(by_row @ batch.weights)


@dataclass
class FittedTables:
    """One run of EM: where it ended, and the objective before each M step and at the end."""

    tables: Tables
    log_likelihood: float
    trace: list[float]
    converged: bool


def climb(
    rows: IncompleteRows,
    tables: Tables,
    trace: list[float],
    priors: Tables | None,
    tolerance: float,
    max_iterations: int,
) -> FittedTables:
    """EM from some tables, for the likelihood or, with priors, the posterior density. Extends `trace`."""
    while True:
        counts, log_likelihood = rows.expect(tables)
        trace.append(log_likelihood)
        if priors:
            trace[-1] += sum(_log_dirichlet(tables[name], priors[name]) for name in priors)
            counts = {name: counts[name] + (priors[name] - 1) for name in counts}
        updated = {name: proportions(counts[name]) for name in counts}
        # The objective is flat to second order at its peak, so the tables must settle. Each row's move
        # is weighted by its share of the data: a row that hardly any case reaches may drift for ever.
        moves = (abs(updated[name] - tables[name]).max(axis=-1) * _shares(counts[name]) for name in counts)
        converged = all(move.max() <= tolerance for move in moves)
        if (converged and len(trace) > 1) or len(trace) > max_iterations:
            return FittedTables(tables, log_likelihood, trace, converged)
        tables = updated


def _shares(counts: np.ndarray) -> np.ndarray:
    return counts.sum(axis=-1) / max(counts.sum(), 1)


def _log_dirichlet(table: np.ndarray, concentration: np.ndarray) -> float:
    from scipy.special import gammaln, xlogy

    constant = gammaln(concentration.sum(axis=-1)).sum() - gammaln(concentration).sum()
    return float(constant + xlogy(concentration - 1, table).sum())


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
    ) -> FittedTables:
        """The best of several runs of EM. The first starts near `first`, or else near the plain counts."""
        priors = None if prior is None else self.priors(prior)
        for name, concentration in (priors or {}).items():
            if (concentration < 1).any():
                raise ConjugoError(
                    f"The prior of {name!r} has a concentration below 1, so the posterior density can be "
                    "unbounded. Use 1 or more (2 adds one to each count), or prior=None."
                )
        codes = np.column_stack(list(self.codes.values()))
        rows = IncompleteRows(
            self.families, {name: len(labels) for name, labels in self.labels.items()}, codes
        )
        guess = first or {name: proportions(counts + 1) for name, counts in self._seen().items()}
        rng, runs = np.random.default_rng(seed), []
        for start in range(starts if (codes == MISSING).any() else 1):
            # EM never leaves a zero, nor a hidden variable's symmetry, so the first start has some noise too.
            noise = 1.0 if start else 0.05
            tables = {
                name: (1 - noise) * guess[name] + noise * draw_rows(np.full(shape, 2.0), rng)
                for name, shape in self.shapes.items()
            }
            runs.append(climb(rows, tables, [], priors, max(tolerance, SCOUTING), max_iterations))
        best = max(runs, key=lambda run: run.trace[-1])
        return climb(rows, best.tables, best.trace[:-1], priors, tolerance, max_iterations)

    def _seen(self) -> Tables:
        """The counts over the rows in which a whole family is observed."""
        counts = {}
        for name, shape in self.shapes.items():
            codes = np.array([self.codes[member] for member in self.families[name]])
            cells = np.ravel_multi_index(tuple(codes[:, (codes != MISSING).all(axis=0)]), shape)
            counts[name] = np.bincount(cells, minlength=prod(shape)).reshape(shape).astype(float)
        return counts
