"""What a formula learns from one partition, in a form that merges with what it learns from the others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from conjugo.cluster.cells import Cells, Coding, merge_cells, reduce_cells
from conjugo.cluster.partitions import Partition
from conjugo.cluster.tables import PartitionTable, code_jointly, code_values, text_columns
from conjugo.formula.design import group_labels
from conjugo.formula.encoder import OFFSET, PREDICTORS, FormulaEncoder
from conjugo.formula.learning import Losses, find_losses
from conjugo.formula.measures import Measures, measure, merge_measures, row_weights
from conjugo.formula.syntax import Node
from conjugo.formula.terms import MOST_COLUMNS, Term
from conjugo.formula.variables import compared_text, is_factor, is_logical, unwrapped
from conjugo.ir import Array

_SAMPLE_ROWS = 500
_MOST_LEVELS = 2 * MOST_COLUMNS  # enough to show that a factor has too many


@dataclass(frozen=True)
class Reading:
    """How every worker reads its partitions: the formula, and the columns that hold labels."""

    encoder: FormulaEncoder
    labelled: frozenset[str]

    def table(self, frame: Any) -> PartitionTable:
        """Of rows that a worker has read and checked already."""
        return PartitionTable(frame, lambda _: "a row of the data", self.labelled)

    def complete(self, partition: Partition) -> tuple[PartitionTable, Losses]:
        table = PartitionTable(partition.frame, partition.where, self.labelled)
        losses, kept = find_losses(self.encoder, table)
        return table if kept is None else table.rows(np.flatnonzero(kept)), losses

    def coding(self, term: Term, table: PartitionTable) -> Coding:
        sources = map(unwrapped, term)
        return code_jointly(
            [
                table.coding(node.value)
                if node.kind == "name"
                else code_values(self.encoder.variables.numbers(node, table))
                for node in sources
            ]
        )

    def groups(self, term: Term, table: PartitionTable) -> tuple[Coding, np.ndarray]:
        """With the label of each code that occurs."""
        coding = self.coding(term, table)
        if len(term) == 1 and term[0].kind == "name":
            return coding, table.labels_by_code(term[0].value)
        return coding, group_labels(term, self.encoder.variables, table.rows(coding.examples))

    def factors(self, table: PartitionTable) -> list[Node]:
        """The variables whose levels must be known before any row can be encoded."""
        parsed = self.encoder.parsed
        found = [node for node in (parsed.response, *parsed.variables) if is_factor(node, table)]
        found += [node for node in parsed.variables if is_logical(node, table)]
        return [parsed.response, *found] if self.encoder.family.name == "ordinal" else found

    def _telling_rows(self, table: PartitionTable) -> Iterator[Sequence[int] | np.ndarray]:
        parsed, texts = self.encoder.parsed, text_columns(table.frame)
        compared = [pair[0] for root in parsed.roots for node in root.walk() if (pair := compared_text(node))]
        yield from (self.coding(group.group, table).examples for group in parsed.groups)
        yield from (
            self.coding((node,), table).examples[:_MOST_LEVELS] for node in self.factors(table) + compared
        )
        grouping = {node.value for node in parsed.groupings if node.kind == "name"}
        measured = {*parsed.predictors} - grouping | {
            name for node in parsed.variables for name in node.columns
        }
        for name in table.columns:
            if name in texts:
                yield table.coding(name).examples[:_MOST_LEVELS]
            if name in map(table.find, measured) and table.kind(name) in ("number", "boolean"):
                yield [int((table.numbers(name) == end).argmax()) for end in table.ends(name)]

    def witnesses(self, table: PartitionTable) -> Any:
        """A few rows that between them have every label and level, and the extremes of every predictor."""
        return table.frame.take(np.unique(np.concatenate([[0], *self._telling_rows(table)])))

    @property
    def has_cells(self) -> bool:
        parsed = self.encoder.parsed
        intercepts = [group.terms for group in parsed.groups] in ([], [[()]])
        return self.encoder.family.name == "normal" and intercepts and parsed.additions.keys() <= {"weights"}

    def cell_inputs(self, cells: Cells) -> tuple[dict[str, Array], np.ndarray, Array]:
        """The numeric inputs, the cell and the weight of rows that stand for all those in `cells`."""
        places, values, weights = cells.rows()
        inputs = {PREDICTORS: values[:, :-1], self.encoder.response: values[:, -1]}
        return inputs, places, weights

    def _as_stored(self, table: PartitionTable) -> list[Array] | None:
        """The predictors and the response, if they are columns that need no work."""
        parsed = self.encoder.parsed
        terms = [*filter(None, parsed.fixed), (parsed.response,)]
        names = [term[0].value for term in terms if len(term) == 1 and term[0].kind == "name"]
        plain = len(names) == len(terms) and not (parsed.offsets or parsed.additions)
        return [table.numbers(name) for name in names] if plain and all(map(table.is_tame, names)) else None

    def _cells(self, table: PartitionTable, columns: list[Array], weights: Array | None) -> Cells:
        if not (groups := self.encoder.parsed.groups):
            return reduce_cells([0], Coding.of(np.zeros(len(table), np.int64), 1), columns, weights)
        coding, labels = self.groups(groups[0].group, table)
        return reduce_cells(labels.tolist(), coding, columns, weights)

    def measured(self, table: PartitionTable) -> tuple[Measures, Cells | None]:
        encoder = self.encoder
        if not self.has_cells or (columns := self._as_stored(table)) is None:
            inputs = encoder.encode_numbers(table)
            weights = row_weights(encoder, inputs)
            if not self.has_cells:
                return measure(encoder, inputs, weights), None
            columns = [*inputs[PREDICTORS].T, np.nan_to_num(inputs[encoder.response] - inputs.get(OFFSET, 0))]
            if (weights != 1).any():
                return measure(encoder, inputs, weights), self._cells(table, columns, weights)
        cells = self._cells(table, columns, None)
        few, _, weights = self.cell_inputs(cells)
        found = measure(encoder, few, weights)
        counts = found.counts | {"all": len(table), "used": len(table)}
        return replace(found, counts=counts, heaviest=1.0, plain=found.factor), cells


@dataclass(frozen=True, eq=False)
class Survey:
    """`witnesses` and `sample` are small data frames. All but `losses` are None if no row is complete."""

    losses: Losses
    witnesses: Any = None
    sample: Any = None
    measures: Measures | None = None
    cells: Cells | None = None

    @property
    def rows(self) -> int:
        return self.losses.rows - self.losses.dropped


def _evenly(frame: Any, count: int) -> Any:
    count = min(count, len(frame))
    return frame.take(((np.arange(count) + 0.5) * len(frame) / max(count, 1)).astype(int))


def survey(reading: Reading, can_encode: bool, partition: Partition) -> Survey:
    table, losses = reading.complete(partition)
    if not len(table):
        return Survey(losses)
    measured = reading.measured(table) if can_encode else ()
    return Survey(losses, reading.witnesses(table), _evenly(table.frame, _SAMPLE_ROWS), *measured)


def _stacked(frames: list[Any]) -> Any:
    from dask.dataframe.dispatch import concat  # which joins the categories of categorical columns

    return concat([frame.reset_index(drop=True) for frame in frames]).reset_index(drop=True)


def merge_surveys(reading: Reading, *surveys: Survey) -> Survey:
    losses = reduce(Losses.merged, (one.losses for one in surveys))
    if not (parts := [one for one in surveys if one.rows]):
        return Survey(losses)
    rows = losses.rows - losses.dropped
    measures, cells = [p.measures for p in parts if p.measures], [p.cells for p in parts if p.cells]
    return Survey(
        losses,
        reading.witnesses(reading.table(_stacked([part.witnesses for part in parts]))),
        _stacked([_evenly(part.sample, -(-_SAMPLE_ROWS * part.rows // rows)) for part in parts]),
        merge_measures(*measures) if measures else None,
        merge_cells(*cells) if cells else None,
    )
