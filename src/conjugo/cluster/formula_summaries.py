"""What a formula learns from one partition, in a form that merges with what it learns from the others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from conjugo.cluster.partitions import Partition
from conjugo.cluster.tables import PartitionTable, code_jointly, code_values, text_columns
from conjugo.formula.defaults.measures import Factors, Measures, measure
from conjugo.formula.design import group_labels
from conjugo.formula.encoder import FormulaEncoder
from conjugo.formula.expansion import MOST_COLUMNS, Product
from conjugo.formula.learning import FEW_VALUES, Losses, find_losses
from conjugo.formula.predictor import Predictor
from conjugo.formula.response import Response
from conjugo.formula.syntax import Node
from conjugo.formula.terms.curve import Curve
from conjugo.formula.terms.fixed import Fixed
from conjugo.formula.terms.groups import Group
from conjugo.formula.terms.offset import OFFSET, Offset
from conjugo.formula.variables import compared_text, is_factor, is_logical, unwrapped
from conjugo.ir import Array
from conjugo.numerics.scatter import Coding, Scatter, merge_scatters, scatter_by_group
from conjugo.tables.frames import stack_frames

_SAMPLE_ROWS = 500
_MOST_LEVELS = 2 * MOST_COLUMNS  # enough to show that a factor has too many


def describing_rows(numbers: Array) -> np.ndarray:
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

    @property
    def response(self) -> Response:
        return self.encoder.parsed.responses[0]

    @property
    def predictors(self) -> list[Predictor]:
        return self.encoder.parsed.of(self.response)

    @property
    def group_terms(self) -> list[Group]:
        return [term for term in self.encoder.parsed.terms if isinstance(term, Group)]

    @property
    def indices(self) -> dict[str, Product]:
        """For each input that holds a group term's labels, its variables."""
        return {name: member for term in self.group_terms for name, member in term.indices.items()}

    def table(self, frame: Any) -> PartitionTable:
        """Of rows that a worker has read and checked already."""
        return PartitionTable(frame, lambda _: "a row of the data", self.labelled, self.elsewhere)

    def complete(self, partition: Partition) -> tuple[PartitionTable, Losses]:
        table = PartitionTable(partition.frame, partition.where, self.labelled, self.elsewhere)
        losses, kept = find_losses(self.encoder, table)
        return table if kept is None else table.rows(np.flatnonzero(kept)), losses

    def coding(self, term: Product, table: PartitionTable) -> Coding:
        sources = map(unwrapped, term)
        return code_jointly(
            [
                table.coding(node.value)
                if node.kind == "name"
                else code_values(self.encoder.variables.numbers(node, table))
                for node in sources
            ]
        )

    def groups(self, term: Product, table: PartitionTable) -> tuple[Coding, np.ndarray]:
        """With the label of each code that occurs."""
        coding = self.coding(term, table)
        if len(term) == 1 and term[0].kind == "name":
            return coding, table.labels_by_code(term[0].value)
        return coding, group_labels(term, self.encoder.variables, table.rows(coding.examples))

    def factors(self, table: PartitionTable) -> list[Node]:
        """The variables whose levels must be known before any row can be encoded."""
        parsed = self.encoder.parsed
        responses = [one for one in parsed.responses if not one.family.has_columns]
        found = [one.node for one in responses if one.family.has_categories or is_factor(one.node, table)]
        return found + [
            node for node in parsed.variables if is_factor(node, table) or is_logical(node, table)
        ]

    def can_encode(self, table: PartitionTable) -> bool:
        """Whether rows can be encoded before anything but the transforms is learnt."""
        is_plain = all(isinstance(term, Fixed | Group | Offset | Curve) for term in self.encoder.parsed.terms)
        return is_plain and not self.factors(table)

    def _representative_rows(self, table: PartitionTable) -> Iterator[Sequence[int] | np.ndarray]:
        parsed, texts = self.encoder.parsed, text_columns(table.frame)
        compared = [pair[0] for root in parsed.roots for node in root.walk() if (pair := compared_text(node))]
        yield from (self.coding(one, table).examples for term in parsed.terms for one in term.combinations)
        yield from (
            self.coding((node,), table).examples[:_MOST_LEVELS] for node in self.factors(table) + compared
        )
        grouping = {node.value for node in parsed.groupings if node.kind == "name"}
        measured = {*parsed.sources} - grouping | {name for node in parsed.variables for name in node.columns}
        for name in table.columns:
            if name in texts:
                yield table.coding(name).examples[:_MOST_LEVELS]
            if name in map(table.find, measured) and table.kind(name) in ("number", "boolean"):
                yield describing_rows(table.numbers(name))

    def representatives(self, table: PartitionTable) -> Any:
        """A few rows that between them have every label and level, and the extremes of every predictor."""
        return table.frame.take(np.unique(np.concatenate([[0], *self._representative_rows(table)])))

    @property
    def reduces_to_scatter(self) -> bool:
        parsed, family, groups = self.encoder.parsed, self.response.family, self.group_terms
        is_normal = (family.name, family.link) == ("normal", "identity") and len(parsed.predictors) == 1
        is_plain = all(isinstance(term, Fixed | Group | Offset) for term in parsed.terms)
        shapes = [(term.products, len(term.grouping.members), term.grouping.cov) for term in groups]
        intercepts = shapes in ([], [([()], 1, None)]) and not self.predictors[0].fixed.state.get("shrunk")
        return is_normal and is_plain and intercepts and self.response.additions.keys() <= {"weights"}

    def scatter_inputs(self, scatter: Scatter) -> tuple[dict[str, Array], np.ndarray, Array]:
        """The numeric inputs, the group and the weight of rows that stand for all those in `scatter`."""
        places, values, weights = scatter.rows()
        inputs = {self.predictors[0].fixed.matrix_name: values[:, :-1], self.response.name: values[:, -1]}
        if self.encoder.parsed.numbers:  # the scatter has taken in the offset
            inputs[self.predictors[0].input_name(OFFSET)] = np.zeros(len(weights))
        return inputs, places, weights

    def _as_stored(self, table: PartitionTable) -> list[Array] | None:
        """The predictors and the response, if they are columns that need no work."""
        terms = [*filter(None, self.predictors[0].fixed.products), (self.response.node,)]
        names = [term[0].value for term in terms if len(term) == 1 and term[0].kind == "name"]
        plain = len(names) == len(terms) and not (self.encoder.parsed.numbers or self.response.additions)
        if plain and all(map(table.is_safe_to_square, names)):
            return [table.numbers(name) for name in names]
        return None

    def _scatter(self, table: PartitionTable, columns: list[Array], weights: Array | None) -> Scatter:
        if not (groups := self.group_terms):
            return scatter_by_group([0], Coding.one_group(len(table)), columns, weights)
        coding, labels = self.groups(groups[0].grouping.members[0], table)
        return scatter_by_group(labels.tolist(), coding, columns, weights)

    def measured(self, table: PartitionTable) -> tuple[list[Measures], Scatter | None]:
        """With the measures of each response."""
        if self.reduces_to_scatter:
            found, scatter = self._with_scatter(table)
            return [found], scatter
        parsed, inputs = self.encoder.parsed, self.encoder.encode_numbers(table)
        return [measure(parsed.of(one), inputs, one.row_weights(inputs)) for one in parsed.responses], None

    def _with_scatter(self, table: PartitionTable) -> tuple[Measures, Scatter]:
        encoder, predictors, mean = self.encoder, self.predictors, self.predictors[0]
        if (columns := self._as_stored(table)) is None:
            inputs = encoder.encode_numbers(table)
            weights = self.response.row_weights(inputs)
            shifted = inputs[self.response.name] - inputs.get(mean.input_name(OFFSET), 0)
            columns = [*inputs[mean.fixed.matrix_name].T, np.nan_to_num(shifted)]
            if (weights != 1).any():
                return measure(predictors, inputs, weights), self._scatter(table, columns, weights)
        scatter = self._scatter(table, columns, None)
        few, _, weights = self.scatter_inputs(scatter)
        found = measure(predictors, few, weights)
        counts = found.counts | {"all": len(table), "used": len(table)}
        factor = found.factors[mean.prefix].weighted
        return Measures(counts, 1.0, found.moments, {mean.prefix: Factors(factor, factor)}), scatter


@dataclass(frozen=True, eq=False)
class FormulaSummary:
    """`representatives` and `sample` are small data frames. With no complete row, only `losses` is set."""

    losses: Losses
    representatives: Any = None
    sample: Any = None
    measures: Sequence[Measures] = ()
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
        [reduce(Measures.merged, own) for own in zip(*measures, strict=True)],
        merge_scatters(*scatters) if scatters else None,
    )
