"""The columns of a Dask data frame, as the inputs of a model that is written by hand."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.cluster import passes
from conjugo.cluster.all_rows import stacked
from conjugo.cluster.binding import partition_model, row_terms
from conjugo.cluster.formula_summaries import describing_rows
from conjugo.cluster.partitions import Partition, frame_tasks, simplified
from conjugo.cluster.rows import PartitionedRows, Reader, group_codes, naming_partition
from conjugo.cluster.summaries import RowSummary, summary_of_scatter
from conjugo.cluster.tables import PartitionTable, text_columns
from conjugo.distributions import Normal
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Structure
from conjugo.model.partitioned import Part, absent_inputs, row_source, without_absent_rows
from conjugo.model.structure import Term
from conjugo.numerics.scatter import Coding, Scatter, merge_scatters, scatter_by_group
from conjugo.reduce.gaussian.linear import linear_arguments
from conjugo.tables import Label, as_numbers, factorize

_ONE_FRAME = "Take every column from one Dask data frame, after any filtering or merging."


def _joined(names: Sequence[str], number: int, *columns: Any) -> Partition:
    for name, column in zip(names, columns, strict=True):
        if not column.index.equals(columns[0].index):
            raise ConjugoError(
                f"{name} and {names[0]} have different rows in partition {number}. {_ONE_FRAME}"
            )
    return Partition(dict(zip(names, columns, strict=True)), f"partition {number}")


def _coded(name: str, column: Any) -> tuple[Coding, list[Label]]:
    """With the label of each code that occurs."""
    table = PartitionTable(column.to_frame(name), str, text_columns(column.to_frame(name)))
    if table.missing(name).any():
        factorize(name, column)  # which names the row
    coding = table.coding(name)
    return coding, table.labels_by_code(name).tolist()


def _positions(name: str, column: Any, agreed: Sequence[Label]) -> Array:
    coding, labels = _coded(name, column)
    return coding.per_row(group_codes(name, labels, agreed))


def _read(structure: Structure, partition: Partition) -> dict[str, Array]:
    values = {}
    for name, column in partition.frame.items():
        dimension = structure.inputs[name].attr.dimension
        values[name] = (
            as_numbers(name, column)
            if dimension is None
            else _positions(name, column, structure.dimensions[dimension])
        )
    return values


def _columns(name: str, values: Any) -> list[Array]:
    """Those of a series or a data frame, copied only where they are not floats already."""
    if values.ndim == 2:
        return [own for _, column in values.items() for own in _columns(name, column)]
    return [np.asarray(values) if values.dtype == np.float64 else as_numbers(name, values)]


def _has_common_slopes(node: Expr) -> bool:
    """Whether a node is linear in every argument that varies by row, so that no coefficient does."""
    linear = linear_arguments(node, ir.is_absent) or ()
    return sum(map(ir.is_absent, linear)) == sum(map(ir.is_absent, node.args))


def reduces_to_scatter(structure: Structure) -> bool:
    """Whether the rows are normal with one scale, and a mean of a group's own level plus common slopes."""
    term, *others = row_terms(structure)
    if others or not isinstance(term, Observation) or type(term.distribution) is not Normal:
        return False
    mean, scale = term.distribution.terms.values()
    if term.weights is not None or term.censored is not None or term.value.ndim != 1 or ir.is_absent(scale):
        return False
    nodes = ir.walk([mean, term.value])
    inputs = {node for node in nodes if not node.args and ir.is_absent(node)}
    numeric = {node for node in inputs if node.attr.dimension is None}
    if not numeric or len(inputs - numeric) > 1:
        return False
    for node in nodes:
        if not numeric.isdisjoint(node.args):
            if not _has_common_slopes(node):
                return False
            numeric.add(node)
    return True


def _scatter(group: str | None, numeric: Sequence[str], partition: Partition) -> list[Scatter]:
    """One item, or none for an empty partition."""
    with naming_partition(partition), np.errstate(all="ignore"):
        columns = [column for name in numeric for column in _columns(name, partition.frame[name])]
        if not (count := len(columns[0])):
            return []
        if group is None:
            return [scatter_by_group([0], Coding.one_group(count), columns, None)]
        coding, labels = _coded(group, partition.frame[group])
        return [scatter_by_group(labels, coding, columns, None)]


def _are_finite(scatter: Scatter) -> bool:
    return bool(np.isfinite(scatter.means).all() and np.isfinite(scatter.within).all())


def _merge_scatters(*parts: list[Scatter]) -> list[Scatter]:
    found = [scatter for part in parts for scatter in part]
    if not_finite := [scatter for scatter in found if not _are_finite(scatter)]:
        return not_finite[:1]
    return [merge_scatters(*found)] if found else []


def _few_rows(structure: Structure, *parts: dict[str, Array]) -> dict[str, Array]:
    """Of all these rows, those that describe each input."""
    values = stacked(*parts)
    chosen = [np.empty(0, int)]
    for name, own in values.items():
        if structure.inputs[name].attr.dimension is not None:
            chosen.append(np.unique(own, return_index=True)[1])
        elif len(own):
            chosen += map(describing_rows, own.reshape(len(own), -1).T)
    rows = np.unique(np.concatenate(chosen))
    return {name: own[rows] for name, own in values.items()}


def _examples(structure: Structure, partition: Partition) -> dict[str, Array]:
    with naming_partition(partition):
        return _few_rows(structure, _read(structure, partition))


class ColumnRows(PartitionedRows):
    def __init__(self, first: Any) -> None:
        super().__init__(int(passes.results([simplified(first).shape[0]])[0]))
        self._partitions = first.npartitions
        self._columns: dict[Expr, Any] = {}
        self._examples: dict[tuple[Term, ...], dict[str, Array]] = {}
        if not self.count:
            raise ConjugoError("The Dask data frame has no rows.")

    def declare(self, name: str, values: Any, dimension: str | None) -> Expr:
        if values.npartitions != self._partitions:
            raise ConjugoError(
                f"{name} has {values.npartitions:,} partitions, but the model's other columns have "
                f"{self._partitions:,}. {_ONE_FRAME}"
            )
        shape = (self.count,) if values.ndim == 1 else (self.count, len(values.columns))
        expr = ir.absent(name, shape, dimension, self)
        self._columns[expr] = values
        return expr

    def reading(self, outputs: Sequence[Expr]) -> tuple[list[Any], Reader]:
        used = {
            name: self._columns[expr] for name, expr in ir.leaves(outputs).items() if expr in self._columns
        }
        rows = zip(range(self._partitions), *map(frame_tasks, used.values()), strict=True)
        return [passes.Deferred(passes.Shared(partial(_joined, list(used))), parts) for parts in rows], _read

    def examples(self, structure: Structure) -> Part:
        if (terms := tuple(row_terms(structure))) not in self._examples:
            tasks, merge = self._reading_terms(structure)[0], partial(_few_rows, structure)
            self._examples[terms] = passes.fold(partial(_examples, structure), tasks, merge)
        return Part(without_absent_rows(partition_model(structure, self._examples[terms])), "a few rows")

    def _summarise(self, structure: Structure) -> RowSummary:
        if not reduces_to_scatter(structure):
            return super()._summarise(structure)
        used = ir.leaves(row_terms(structure)[0].inputs)
        inputs = {name: expr for name, expr in used.items() if expr in self._columns}
        numeric = [name for name, expr in inputs.items() if expr.attr.dimension is None]
        group = next((name for name in inputs if name not in numeric), None)
        tasks = self._reading_terms(structure)[0]
        found = passes.fold(partial(_scatter, group, numeric), tasks, _merge_scatters)
        if not (found and _are_finite(found[0])):  # the general way skips or names such rows
            return super()._summarise(structure)
        scatter = found[0]
        places, table, weights = scatter.rows()
        ends = np.cumsum([inputs[name].size // self.count for name in numeric])
        values = {
            name: block.reshape(-1, *inputs[name].shape[1:])
            for name, block in zip(numeric, np.hsplit(table, ends[:-1]), strict=True)
        }
        if group is not None:
            labels = structure.dimensions[inputs[group].attr.dimension]
            values[group] = group_codes(group, scatter.labels, labels)[places]
        return summary_of_scatter(structure, values, weights, round(scatter.weights.sum()))


def declare_column(structure: Structure, name: str, values: Any, dimension: str | None = None) -> Expr:
    """An absent input for a column, or for a matrix of several."""
    source = row_source(structure) if absent_inputs(structure) else ColumnRows(values)
    if not isinstance(source, ColumnRows):
        raise ConjugoError(f"{name} cannot join the partitioned rows of a formula. Name it in the formula.")
    return source.declare(name, values, dimension)


def _labels(name: str, column: Any, number: int) -> set[Label]:
    with naming_partition(Partition(column, f"partition {number}")):
        return set(_coded(name, column)[1])


def distinct_labels(name: str, values: Any) -> list[Label]:
    """The labels that occur in any partition of a column."""
    if values.ndim != 1:
        raise ConjugoError(f"{name!r} needs one label per row, but is a data frame. Pass a single column.")
    numbered = [(task, number) for number, task in enumerate(frame_tasks(values))]
    return list(passes.merged(passes.each(partial(_labels, name), numbered), set.union))
