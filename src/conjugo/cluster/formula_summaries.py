"""What a formula learns from one partition, in a form that merges with what it learns from the others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from conjugo.cluster.partitions import Partition
from conjugo.cluster.tables import PartitionTable, code_jointly, code_values, text_columns
from conjugo.formula.design import group_labels
from conjugo.formula.encoder import OFFSET, PREDICTORS, FormulaEncoder
from conjugo.formula.learning import FEW_VALUES, Losses, find_losses
from conjugo.formula.measures import Measures, measure, merge_measures, row_weights
from conjugo.formula.syntax import Node
from conjugo.formula.terms import MOST_COLUMNS, Term
from conjugo.formula.variables import compared_text, is_factor, is_logical, unwrapped
from conjugo.ir import Array
from conjugo.numerics.scatter import Coding, Scatter, merge_scatters, scatter_by_group
from conjugo.tables.frames import stack_frames

_SAMPLE_ROWS = 500
_MOST_LEVELS = 2 * MOST_COLUMNS  # enough to show that a factor has too many


def _describing_rows(numbers: Array) -> np.ndarray:
    """The extremes, a fraction if there is one, and each value unless there are too many to list."""
    import pandas as pd

    start = numbers[:_SAMPLE_ROWS]  # which settles both questions for most columns
    varied = start if len(np.unique(start)) > FEW_VALUES else numbers
    firsts = np.flatnonzero(~pd.Series(varied, copy=False).duplicated())[: FEW_VALUES + 1]
    fractional = start if (start != start.round()).any() else numbers
    return np.append(
        firsts, [numbers.argmin(), numbers.argmax(), (fractional != fractional.round()).argmax()]
    )


@dataclass(frozen=True)
class FormulaReader:
    """How every worker reads its partitions: the formula, and what `PartitionTable` needs of the whole."""

    encoder: FormulaEncoder
    labelled: frozenset[str]
    elsewhere: Mapping[str, Sequence[Any]] | None = None

    def table(self, frame: Any) -> PartitionTable:
        """Of rows that a worker has read and checked already."""
        return PartitionTable(frame, lambda _: "a row of the data", self.labelled, self.elsewhere)

    def complete(self, partition: Partition) -> tuple[PartitionTable, Losses]:
        table = PartitionTable(partition.frame, partition.where, self.labelled, self.elsewhere)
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

    def _representative_rows(self, table: PartitionTable) -> Iterator[Sequence[int] | np.ndarray]:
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
                yield _describing_rows(table.numbers(name))

    def representatives(self, table: PartitionTable) -> Any:
        """A few rows that between them have every label and level, and the extremes of every predictor."""
        return table.frame.take(np.unique(np.concatenate([[0], *self._representative_rows(table)])))

    @property
    def reduces_to_scatter(self) -> bool:
        parsed = self.encoder.parsed
        intercepts = [group.terms for group in parsed.groups] in ([], [[()]])
        return self.encoder.family.name == "normal" and intercepts and parsed.additions.keys() <= {"weights"}

    def scatter_inputs(self, scatter: Scatter) -> tuple[dict[str, Array], np.ndarray, Array]:
        """The numeric inputs, the group and the weight of rows that stand for all those in `scatter`."""
        places, values, weights = scatter.rows()
        inputs = {PREDICTORS: values[:, :-1], self.encoder.response: values[:, -1]}
        return inputs, places, weights

    def _as_stored(self, table: PartitionTable) -> list[Array] | None:
        """The predictors and the response, if they are columns that need no work."""
        parsed = self.encoder.parsed
        terms = [*filter(None, parsed.fixed), (parsed.response,)]
        names = [term[0].value for term in terms if len(term) == 1 and term[0].kind == "name"]
        plain = len(names) == len(terms) and not (parsed.offsets or parsed.additions)
        if plain and all(map(table.is_safe_to_square, names)):
            return [table.numbers(name) for name in names]
        return None

    def _scatter(self, table: PartitionTable, columns: list[Array], weights: Array | None) -> Scatter:
        if not (groups := self.encoder.parsed.groups):
            return scatter_by_group([0], Coding.one_group(len(table)), columns, weights)
        coding, labels = self.groups(groups[0].group, table)
        return scatter_by_group(labels.tolist(), coding, columns, weights)

    def measured(self, table: PartitionTable) -> tuple[Measures, Scatter | None]:
        encoder = self.encoder
        if not self.reduces_to_scatter or (columns := self._as_stored(table)) is None:
            inputs = encoder.encode_numbers(table)
            weights = row_weights(encoder, inputs)
            if not self.reduces_to_scatter:
                return measure(encoder, inputs, weights), None
            columns = [*inputs[PREDICTORS].T, np.nan_to_num(inputs[encoder.response] - inputs.get(OFFSET, 0))]
            if (weights != 1).any():
                return measure(encoder, inputs, weights), self._scatter(table, columns, weights)
        scatter = self._scatter(table, columns, None)
        few, _, weights = self.scatter_inputs(scatter)
        found = measure(encoder, few, weights)
        counts = found.counts | {"all": len(table), "used": len(table)}
        return replace(found, counts=counts, heaviest=1.0, plain=found.factor), scatter


@dataclass(frozen=True, eq=False)
class FormulaSummary:
    """`representatives` and `sample` are small data frames. With no complete row, only `losses` is set."""

    losses: Losses
    representatives: Any = None
    sample: Any = None
    measures: Measures | None = None
    scatter: Scatter | None = None

    @property
    def rows(self) -> int:
        return self.losses.rows - self.losses.dropped


def _evenly(frame: Any, count: int) -> Any:
    count = min(count, len(frame))
    return frame.take(((np.arange(count) + 0.5) * len(frame) / max(count, 1)).astype(int))


def summarise_partition(reader: FormulaReader, can_encode: bool, partition: Partition) -> FormulaSummary:
    table, losses = reader.complete(partition)
    if not len(table):
        return FormulaSummary(losses)
    measured = reader.measured(table) if can_encode else ()
    return FormulaSummary(
        losses, reader.representatives(table), _evenly(table.frame, _SAMPLE_ROWS), *measured
    )


def merge_summaries(reader: FormulaReader, *summaries: FormulaSummary) -> FormulaSummary:
    losses = reduce(Losses.merged, (one.losses for one in summaries))
    if not (parts := [one for one in summaries if one.rows]):
        return FormulaSummary(losses)
    rows = losses.rows - losses.dropped
    measures = [part.measures for part in parts if part.measures]
    scatters = [part.scatter for part in parts if part.scatter]
    return FormulaSummary(
        losses,
        reader.representatives(reader.table(stack_frames([part.representatives for part in parts]))),
        stack_frames([_evenly(part.sample, -(-_SAMPLE_ROWS * part.rows // rows)) for part in parts]),
        merge_measures(*measures) if measures else None,
        merge_scatters(*scatters) if scatters else None,
    )
