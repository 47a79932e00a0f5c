"""A formula's model of a partitioned table.

Workers send a few rows that have every label and level. The ordinary code learns from those and builds the
model, whose inputs are then replaced with absent ones.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.api import Model
from conjugo.cluster import passes, summaries
from conjugo.cluster.binding import row_terms, with_inputs
from conjugo.cluster.formula_summaries import (
    FormulaReader,
    FormulaSummary,
    merge_summaries,
    summarise_partition,
)
from conjugo.cluster.partitions import Partition, open_table
from conjugo.cluster.rows import PartitionedRows, Reader, group_codes
from conjugo.cluster.tables import text_columns
from conjugo.cluster.values import PartitionedValues
from conjugo.errors import ConjugoError
from conjugo.formula.building import Builder
from conjugo.formula.defaults.scales import learn_scales
from conjugo.formula.expansion import MOST_COLUMNS
from conjugo.formula.learning import (
    Request,
    describe_column,
    learn_variables,
    note_losses,
    start_encoder,
)
from conjugo.formula.priors import Priors
from conjugo.formula.specification import Formula
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.model.partitioned import absent_inputs
from conjugo.model.structure import Term
from conjugo.numerics.scatter import Scatter
from conjugo.tables import read_table
from conjugo.tables.labels import distinct_values


def _read(reader: FormulaReader, structure: Structure, partition: Partition) -> dict[str, Array]:
    table, encoder = reader.complete(partition)[0], reader.encoder
    if not len(table):
        return {name: np.empty((0, *expr.shape[1:])) for name, expr in absent_inputs(structure).items()}
    values = encoder.encode_numbers(table)
    for name, (member, dimension) in reader.indices.items():
        coding, labels = reader.groups(member, table)
        values[name] = coding.per_row(group_codes(name, labels, structure.dimensions[dimension]))
    return {name: values[name] for name in absent_inputs(structure)}


class FormulaRows(PartitionedRows):
    """`scatter`, if there is one, has all that the formula's own `terms` need of the rows."""

    terms: Sequence[Term] = ()

    def __init__(self, count: int, tasks: list[Any], reader: FormulaReader, scatter: Scatter | None) -> None:
        super().__init__(count)
        self._tasks, self._reader, self._scatter = tasks, reader, scatter

    def reading(self, outputs: Sequence[Expr]) -> tuple[list[Any], Reader]:
        return self._tasks, partial(_read, self._reader)

    def _summarise(self, structure: Structure) -> summaries.RowSummary:
        if self._scatter is None or row_terms(structure) != self.terms:
            return super()._summarise(structure)
        encoder = self._reader.encoder
        known, places, weights = self._reader.scatter_inputs(self._scatter)
        known = encoder.without_dropped(known)
        for name, (_, dimension) in self._reader.indices.items():
            known[name] = group_codes(name, self._scatter.labels, structure.dimensions[dimension])[places]
        # The scatter has taken in the offset and the weights.
        values = {name: known.get(name, np.zeros(len(weights))) for name in absent_inputs(structure)}
        return summaries.summary_of_scatter(structure, values, weights, self.count)


def _summarise_table(reader: FormulaReader, tasks: list[Any], can_encode: bool) -> FormulaSummary:
    return passes.fold(
        partial(summarise_partition, reader, can_encode), tasks, partial(merge_summaries, reader)
    )


def _first_pass(reader: FormulaReader, tasks: list[Any], empty: Any) -> FormulaSummary:
    variables = reader.encoder.variables
    variables.transforms.clear()
    for node in (node for root in reader.encoder.parsed.roots for node in root.walk()):
        if variables.is_unlearnt(node):
            variables.learn_transform(node, partial(PartitionedValues, tasks, reader))
    return _summarise_table(reader, tasks, not reader.factors(reader.table(empty)))


def _misread(reader: FormulaReader, representatives: Any) -> set[str]:
    """Text that was taken for labels, but that one table of all the rows reads as numbers or yes and no."""
    whole, taken, parsed = read_table(representatives), reader.table(representatives), reader.encoder.parsed
    others = {
        whole.find(name) for node in parsed.roots if node not in parsed.groupings for name in node.columns
    }
    return {
        name
        for name in reader.labelled
        if whole.kind(name) != "label"
        and (name in others or (whole.labels(name) != taken.labels(name)).any())
    }


def _partition_sum(
    reader: FormulaReader, sums: Callable[[dict[str, Array]], Array], partition: Partition
) -> Any:
    table = reader.complete(partition)[0]
    return sums(reader.encoder.encode_numbers(table)) if len(table) else 0.0


def _total(reader: FormulaReader, tasks: list[Any], sums: Callable[[dict[str, Array]], Array]) -> Array:
    """A function of the encoded rows, added up over the partitions."""
    return np.asarray(passes.fold(partial(_partition_sum, reader, sums), tasks, lambda *parts: sum(parts)))


def _make_absent(model: Model, rows: FormulaRows) -> None:
    inputs = {
        name: ir.absent(name, (rows.count, *expr.shape[1:]), expr.attr.dimension, rows)
        for name, expr in model.structure.inputs.items()
    }
    model.structure = with_inputs(model.structure, inputs)
    rows.terms = row_terms(model.structure)


def _check_partitionable(parsed: Formula) -> None:
    needs = [term.text for term in parsed.terms if not term.in_partitions]
    families = [one.family for one in parsed.responses]
    needs += [f"The {one.name} family" for one in families if one.has_columns or not one.in_partitions]
    if len(parsed.responses) > 1:
        needs.append("A formula with several responses")
    if needs:
        raise ConjugoError(
            f"{needs[0]} needs all the rows in memory, and these are in partitions. Pass one table, such as "
            "the data frame's .compute()."
        )


def learn_model(request: Request, data: Any) -> tuple[Model, dict[str, dict[str, int]]]:
    """The model, and the counts of its rows."""
    source = open_table(data)
    names = read_table(source.empty)
    encoder, priors = start_encoder(request, names), Priors(request.priors)
    _check_partitionable(encoder.parsed)
    encoder.parsed.most_dense = MOST_COLUMNS  # the summaries of partitions are of columns
    columns = list(dict.fromkeys(names.find(name) for node in encoder.parsed.roots for name in node.columns))
    tasks, empty = source.partitions(columns), source.empty[columns]
    reader = FormulaReader(encoder, text_columns(empty))
    found = _first_pass(reader, tasks, empty)
    if found.rows and (misread := _misread(reader, found.representatives)):
        examples = {name: distinct_values(name, found.representatives[name])[1] for name in misread}
        reader = FormulaReader(encoder, reader.labelled - misread, examples)
        found = _first_pass(reader, tasks, found.representatives)
    note_losses(encoder, found.losses)
    representatives, sample = reader.table(found.representatives), reader.table(found.sample)
    learn_variables(encoder, representatives, request.objects)
    encoder.predictors = {
        name: {**known, "typical": describe_column(name, known["kind"], sample)["typical"]}
        for name, known in encoder.predictors.items()
    }
    found = found if found.measures else _summarise_table(reader, tasks, True)
    assert found.measures is not None
    scales = learn_scales(reader.predictors, found.measures, priors, partial(_total, reader, tasks))
    model = Builder(scales, encoder(representatives), priors).build(encoder)
    _make_absent(model, FormulaRows(found.rows, tasks, reader, found.scatter))
    return model, {reader.response.name: found.measures.counts}
