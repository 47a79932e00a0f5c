"""A model's partitioned rows: how a worker turns a partition into a model, and what is asked of them all."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.cluster import passes, statistics, summaries
from conjugo.cluster.binding import check_separable, partition_model, row_terms
from conjugo.cluster.partitions import Partition
from conjugo.cluster.summaries import RowSummary
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.model.partitioned import Part, without_absent_rows
from conjugo.model.structure import Term
from conjugo.tables import Label, factorize
from conjugo.tables.coded import CodedRows

Reader = Callable[[Structure, Partition], dict[str, Array]]
SourceReader = Callable[[Partition], CodedRows]


@contextmanager
def naming_partition(partition: Partition) -> Iterator[None]:
    """Say which partition a row's number belongs to, unless the message does."""
    try:
        yield
    except ConjugoError as error:
        if partition.name in str(error):
            raise
        raise ConjugoError(f"In {partition.name}: {error}") from None


def group_codes(name: str, values: Any, labels: Sequence[Label]) -> Array:
    """Each row's position among the labels that were agreed."""
    codes, distinct = factorize(name, values)
    positions = {label: at for at, label in enumerate(labels)}
    if unseen := [label for label in distinct if label not in positions]:
        raise changed_error(f"{name} has the new label {unseen[0]!r}")
    return np.array([positions[label] for label in distinct], float)[codes]


def changed_error(sign: str) -> ConjugoError:
    return ConjugoError(f"The table has changed since the model was built: {sign}. Build the model again.")


def _bound(read: Reader, structure: Structure, partition: Partition) -> tuple[Structure, int]:
    with naming_partition(partition):
        values = read(structure, partition)
        if not (count := len(next(iter(values.values())))):
            return Structure(parameters=structure.parameters), 0
        return partition_model(structure, values), count


def _model(read: Reader, structure: Structure, partition: Partition) -> Structure:
    return _bound(read, structure, partition)[0]


def _part(read: Reader, structure: Structure, sources: SourceReader | None, partition: Partition) -> Part:
    model, count = _bound(read, structure, partition)
    columns = sources(partition) if sources and count else None
    return Part(without_absent_rows(model), partition.name, count, columns)


def _summary(read: Reader, structure: Structure, partition: Partition) -> RowSummary:
    return summaries.summarise(*_bound(read, structure, partition))


def _statistics(read: Reader, held: Structure, partition: Partition) -> list[Array]:
    with naming_partition(partition):
        return statistics.of_partition(held, read(held, partition))


class PartitionedRows(ABC):
    """The source of a model's absent inputs, which all have `count` rows."""

    read_sources: SourceReader | None = None

    def __init__(self, count: int) -> None:
        self.count = count
        self._statistics: dict[Expr, Expr] = {}
        self._summaries: dict[tuple[Term, ...], RowSummary] = {}

    @abstractmethod
    def reading(self, outputs: Sequence[Expr]) -> tuple[list[Any], Reader]:
        """Each partition, for `passes.each`, and what turns one into the inputs that the outputs need."""

    @abstractmethod
    def examples(self, structure: Structure) -> Part:
        """As in `RowSource`."""

    def _reading_terms(self, structure: Structure) -> tuple[list[Any], Reader]:
        check_separable(structure)
        return self.reading([expr for term in row_terms(structure) for expr in term.inputs])

    def models(self, structure: Structure) -> list[Any]:
        """A Dask task for each partition that gives its `partition_model`, or the error that it met.

        An empty partition gives a model with no observations.
        """
        tasks, read = self._reading_terms(structure)
        return passes.each(partial(_model, read, structure), [(task,) for task in tasks])

    def parts(self, structure: Structure, sources: bool) -> tuple[list[Any], Callable[[Partition], Part]]:
        """Each partition, for `passes.each`, and what turns one into a `Part`."""
        tasks, read = self._reading_terms(structure)
        return tasks, partial(_part, read, structure, self.read_sources if sources else None)

    def settle(self, structure: Structure, expr: Expr) -> Expr:
        while found := statistics.innermost(structure, expr):
            if new := [node for node in found if node not in self._statistics]:
                tasks, read = self.reading(new)
                measure = partial(_statistics, read, statistics.holding(structure, new))
                values = passes.fold(measure, tasks, partial(statistics.merge, [node.op for node in new]))
                if any(np.isnan(value).any() for value in values):
                    raise ConjugoError(f"{expr!r} is NaN, as some rows are missing. Drop those rows first.")
                self._statistics |= zip(new, map(ir.constant, values), strict=True)
            (expr,) = ir.replace([expr], self._statistics)
        return expr

    def _summarise(self, structure: Structure) -> RowSummary:
        tasks, read = self._reading_terms(structure)
        return passes.fold(partial(_summary, read, structure), tasks, partial(summaries.merge, structure))

    def reduces(self, structure: Structure) -> bool:
        try:
            self.summary(structure)
        except summaries.IrreducibleRowsError:
            return False
        return True

    def summary(self, structure: Structure) -> tuple[Structure, Mapping[str, str]]:
        """The one place where rows that do not reduce are refused, with an `IrreducibleRowsError`."""
        check_separable(structure)
        if (terms := tuple(row_terms(structure))) not in self._summaries:
            self._summaries[terms] = self._summarise(structure)
        summary = self._summaries[terms]
        if summary.count != self.count:
            raise changed_error(f"it had {self.count:,} rows and now has {summary.count:,}")
        compact = structure.without(terms).adding(*summaries.sufficient_terms(structure, summary))
        rule = f"{self.count:,} partitioned rows summarised on the workers"
        return compact, {term.name: rule for term in terms}
