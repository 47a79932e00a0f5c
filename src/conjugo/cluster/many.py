"""One model for each segment of a table, and one table of all their results."""

import hashlib
import json
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo.api import Model
from conjugo.cluster import passes
from conjugo.cluster.connection import current_client
from conjugo.cluster.partitions import open_table
from conjugo.cluster.segments import Key, Segment, from_memory, from_partitions, sendable
from conjugo.cluster.tables import PartitionTable
from conjugo.cluster.waiting import awaited
from conjugo.errors import ConjugoError
from conjugo.formula import DataWarning
from conjugo.formula.learning import Request, start_encoder
from conjugo.formula.regression import build_regression
from conjugo.formula.syntax import parse
from conjugo.inference.options import Options, entropy_of
from conjugo.model.partitioned import is_partitioned_table
from conjugo.results.summary import COLUMNS, Summary, summarise
from conjugo.tables import Table, read_table
from conjugo.tables.labels import factorize

if TYPE_CHECKING:
    import pandas

_NO_ESTIMATE = Summary([""], np.full((1, len(COLUMNS)), np.nan))
_TAKEN = {"parameter", *COLUMNS}


@dataclass(frozen=True, eq=False)
class SegmentOutcome:
    """One segment's estimates. The fields after them are columns of the result."""

    key: Key
    summary: Summary = _NO_ESTIMATE
    rows: int = 0
    ok: bool = False
    max_rhat: float = math.nan
    min_ess: float = math.nan
    divergences: int = 0
    problems: str = ""
    notes: str = ""
    error: str = ""
    seed: int = 0


SEGMENT_COLUMNS = tuple(SegmentOutcome.__dataclass_fields__)[2:]


def segment_seed(seed: int, key: Key) -> int:
    """From the labels alone, so that neither the other segments nor the workers have any part in it."""
    return int.from_bytes(hashlib.sha256(json.dumps([seed, *key]).encode()).digest()[:6])


@dataclass(frozen=True)
class _Job:
    build: Callable[[PartitionTable], Model]
    where: Callable[[Any], str]
    labelled: frozenset[str]
    seed: int
    options: Mapping[str, Any]

    def _fitted(self, segment: Segment, outcome: SegmentOutcome) -> SegmentOutcome:
        if None in segment.key:
            raise ConjugoError(f"These rows have no label, starting at {self.where(segment.rows[0])}.")
        model = self.build(
            PartitionTable(segment.frame, lambda row: self.where(segment.rows[row]), self.labelled)
        )
        fit = model.fit(seed=outcome.seed, **self.options)
        found = fit.diagnostics
        return replace(
            outcome,
            summary=summarise(fit[name] for name in fit) if list(fit) else _NO_ESTIMATE,
            ok=found.ok,
            max_rhat=found.max_rhat,
            min_ess=found.min_ess,
            divergences=found.divergences,
            problems=" ".join(found.problems),
            notes=" ".join([*fit.encoder.notes, *fit.posterior.sample.notes]),
        )

    def outcome(self, segment: Segment) -> SegmentOutcome:
        outcome = SegmentOutcome(
            segment.key, rows=len(segment.rows), seed=segment_seed(self.seed, segment.key)
        )
        try:
            return self._fitted(segment, outcome)
        except Exception as error:  # the user's function may raise anything
            kind = "" if isinstance(error, ConjugoError) else f"{type(error).__name__}: "
            return replace(outcome, error=f"{kind}{error}")

    def __call__(self, segments: Sequence[Segment]) -> list[SegmentOutcome]:
        return list(map(self.outcome, segments))


def _by_function(function: Callable[[Any], Any], table: PartitionTable) -> Model:
    model = function(table.frame)
    if not isinstance(model, Model):
        raise ConjugoError(f"The function returned {type(model).__name__}. It must return a cj.Model.")
    return model


def _builder(model: Any, names: Table, by: list[str], formula: dict[str, Any]) -> tuple[Any, list[str]]:
    """What makes a segment's model, and the columns that it needs. A mistake common to all is raised now."""
    if callable(model):
        if given := [name for name, value in formula.items() if value is not None and value is not False]:
            raise ConjugoError(f"{given[0]}= goes with a formula. Set it in the function.")
        return partial(_by_function, model), list(names.columns)
    if not isinstance(model, str | list | tuple):
        raise ConjugoError(
            "fit_each takes a formula, or a function from a segment's data frame to a cj.Model, and then "
            f"the data. It got {type(model).__name__}."
        )
    formula = formula | {"family": formula["family"] or "normal"}
    request = Request.checked(model, **formula)
    roots = start_encoder(request, names).parsed.roots
    used = {*by, *(names.find(name) for node in roots for name in node.columns)}
    return partial(_by_formula, request, by), [name for name in names.columns if name in used]


def _by_formula(request: Request, by: list[str], table: PartitionTable) -> Model:
    """The segment's own columns are constant in it, so a dot does not stand for them."""
    names = [name for part in parse(request.formula, table.columns) for side in part for name in side.names]
    spare = set(by) - {table.find(name) for name in names if name in table}
    return build_regression(request, table.without(spare))[0]  # the result has the notes


def _outcomes(job: _Job, tasks: list[Any], known: list[list[Segment]] | None) -> list[SegmentOutcome]:
    """A batch that kills every worker which runs it goes again singly, to find the segment that does so."""
    from distributed import KilledWorker

    outcomes = []
    with passes.running(passes.each(job, [(task,) for task in tasks])) as futures:
        for at, future in enumerate(futures):
            try:
                outcomes += awaited(future)
            except KilledWorker:
                if known is None:
                    raise
                outcomes += _after_deaths(job, known[at])
    return outcomes


def _after_deaths(job: _Job, batch: list[Segment]) -> list[SegmentOutcome]:
    if len(batch) > 1:
        singles = [[segment] for segment in batch]
        return _outcomes(job, list(map(sendable, singles)), singles)
    error = "Every worker that tried this segment died, perhaps for lack of memory."
    return [SegmentOutcome(batch[0].key, rows=len(batch[0].rows), error=error)]


def _ranks(labels: Sequence[Any]) -> np.ndarray:
    """In the order of a group's labels, with a missing one last."""
    present = np.array([label is not None for label in labels])
    ranks = np.full(len(labels), len(labels))
    ranks[present] = factorize("by", [label for label in labels if label is not None])[0]
    return ranks


def _tidy(outcomes: list[SegmentOutcome], by: list[str]) -> "pandas.DataFrame":
    import pandas as pd

    order = np.lexsort([_ranks(labels) for labels in zip(*(one.key for one in outcomes), strict=True)][::-1])
    outcomes = [outcomes[at] for at in order]
    segment = np.repeat(np.arange(len(outcomes)), [len(one.summary.names) for one in outcomes])
    columns: dict[str, Any] = {}
    for at, name in enumerate(by):
        labels = pd.Series([one.key[at] for one in outcomes], dtype=object)
        title = f"{name}_" if name in (*_TAKEN, *SEGMENT_COLUMNS) else name
        columns[title] = (labels if labels.hasnans else labels.infer_objects()).array[segment]
    columns["parameter"] = [name for one in outcomes for name in one.summary.names]
    columns |= zip(COLUMNS, np.vstack([one.summary.rows for one in outcomes]).T, strict=True)
    columns |= {
        name: pd.Series([getattr(one, name) for one in outcomes]).array[segment] for name in SEGMENT_COLUMNS
    }
    return pd.DataFrame(columns)


def _warn_of_failures(outcomes: list[SegmentOutcome]) -> None:
    if failed := [one for one in outcomes if one.error]:
        first = ", ".join(map(repr, failed[0].key))
        message = f"{len(failed):,} of {len(outcomes):,} segments could not be fitted: see the error column."
        warnings.warn(f"{message} For {first}: {failed[0].error}", DataWarning, stacklevel=3)


def fit_each(
    model: str | Sequence[str] | Callable[[Any], Model],
    data: Any,
    by: str | Sequence[str],
    *,
    family: str | None = None,
    priors: Mapping[str, Any] | None = None,
    link: str | None = None,
    nonlinear: bool = False,
    objects: Mapping[str, Any] | None = None,
    seed: int | None = None,
    **options: Any,
) -> "pandas.DataFrame":
    """Fit one model to each segment of a table, on Dask.

    Args:
        model: A formula, or a function from a segment's pandas data frame to a `Model`.
        data: Any table. Each segment must fit in a worker's memory.
        by: The column, or columns, whose labels are the segments.
        family: As in `regress`.
        priors: As in `regress`.
        link: As in `regress`.
        nonlinear: As in `regress`.
        objects: As in `regress`.
        seed: With a segment's labels, it makes that segment's seed.
        **options: Passed to each `Model.fit`.

    Returns:
        A row for each segment and parameter. A segment that fails has one row, with the reason in `error`.
    """
    seed, options = entropy_of(seed), {"threads": 1, "progress": False, **options}
    if unknown := options.keys() - Options.__dataclass_fields__.keys():
        raise ConjugoError(f"fit_each has no option {min(unknown)!r}. It takes those of Model.fit.")
    Options(seed, **options)
    source = open_table(data) if is_partitioned_table(data) else None
    table = read_table(data if source is None else source.empty)
    asked: Sequence[Any] = by if isinstance(by, list | tuple) else [by]
    if not (by := list(dict.fromkeys(map(table.find, asked)))):
        raise ConjugoError("by= needs the name of a column.")
    formula = {"family": family, "priors": priors, "link": link, "nonlinear": nonlinear, "objects": objects}
    build, columns = _builder(model, table, by, formula)
    if source is None and not len(table):
        raise ConjugoError("The data have no rows.")
    threads = max(1, sum(current_client().nthreads().values()))
    batches = (
        from_memory(data, table, columns, by, threads)
        if source is None
        else from_partitions(source, columns, by, threads)
    )
    job = _Job(build, batches.where, batches.labelled, seed, options)
    outcomes = _outcomes(job, batches.tasks, batches.known)
    if not outcomes:
        raise ConjugoError("The data have no rows.")
    _warn_of_failures(outcomes)
    result = _tidy(outcomes, by)
    result.attrs["seed"] = seed
    return result
