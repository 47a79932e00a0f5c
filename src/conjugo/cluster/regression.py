"""A formula's model of a partitioned table.

Workers send a few rows that have every label and level. The ordinary code learns from those and builds the
model, whose inputs are then replaced with absent ones.
"""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.api import Model
from conjugo.cluster import passes, summaries
from conjugo.cluster.all_rows import RowsInPartitions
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
from conjugo.formula.all_rows import Arrays
from conjugo.formula.building import Builder
from conjugo.formula.defaults.scales import Scales, learn_scales
from conjugo.formula.encoder import FormulaEncoder
from conjugo.formula.expansion import MOST_COLUMNS
from conjugo.formula.learning import (
    Request,
    describe_column,
    learn_variables,
    note_losses,
    start_encoder,
)
from conjugo.formula.priors import Priors
from conjugo.formula.specification import MOST_DENSE, Formula
from conjugo.formula.terms.curve import Curve
from conjugo.formula.terms.groups import Group
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.model.partitioned import Part, absent_inputs
from conjugo.model.structure import Term
from conjugo.tables import Table, read_table
from conjugo.tables.coded import CodedRows
from conjugo.tables.labels import distinct_values


def _read(reader: FormulaReader, structure: Structure, partition: Partition) -> dict[str, Array]:
    table, encoder = reader.complete(partition)[0], reader.encoder
    if not len(table):
        return {name: np.empty((0, *expr.shape[1:])) for name, expr in absent_inputs(structure).items()}
    values = encoder.encode_numbers(table)

    def codes(name: str, labels: Any) -> Array:
        return group_codes(name, labels, structure.dimensions[structure.inputs[name].attr.dimension])

    for name, member in reader.indices.items():  # each label is looked up once, and not in each row
        coding, labels = reader.groups(member, table)
        values[name] = coding.per_row(codes(name, labels))
    for term in (term for term in encoder.parsed.terms if not isinstance(term, Group)):
        values |= {name: codes(name, labels) for name, labels in term.encode_labels(table).items()}
    return {name: values[name] for name in absent_inputs(structure)}


def _sources(reader: FormulaReader, partition: Partition) -> CodedRows:
    return reader.encoder.coded_sources(reader.complete(partition)[0])


class FormulaRows(PartitionedRows):
    """If what was `found` has a scatter, that is all that the formula's own `terms` need of the rows."""

    terms: Sequence[Term] = ()

    def __init__(self, tasks: list[Any], reader: FormulaReader, found: FormulaSummary) -> None:
        super().__init__(found.rows)
        self._tasks, self._reader, self._scatter = tasks, reader, found.scatter
        self._representatives = Partition(found.representatives, "a few rows")
        self.read_sources = partial(_sources, reader)

    def examples(self, structure: Structure) -> Part:
        return self.parts(structure, sources=True)[1](self._representatives)

    def reading(self, outputs: Sequence[Expr]) -> tuple[list[Any], Reader]:
        return self._tasks, partial(_read, self._reader)

    def _summarise(self, structure: Structure) -> summaries.RowSummary:
        if self._scatter is None or row_terms(structure) != self.terms:
            return super()._summarise(structure)
        encoder = self._reader.encoder
        known, places, weights = self._reader.scatter_inputs(self._scatter)
        known = encoder.without_dropped(known)
        for name in self._reader.indices:
            labels = structure.dimensions[structure.inputs[name].attr.dimension]
            known[name] = group_codes(name, self._scatter.labels, labels)[places]
        # The scatter has taken in the offset and the weights.
        values = {name: known.get(name, np.zeros(len(weights))) for name in absent_inputs(structure)}
        return summaries.summary_of_scatter(structure, values, weights, self.count)


def _summarise_table(reader: FormulaReader, tasks: list[Any], can_encode: bool) -> FormulaSummary:
    return passes.fold(
        partial(summarise_partition, reader, can_encode), tasks, partial(merge_summaries, reader)
    )


def _first_pass(reader: FormulaReader, tasks: list[Any], empty: Any, priors: Priors) -> FormulaSummary:
    variables = reader.encoder.variables
    variables.transforms.clear()
    for node in (node for root in reader.encoder.parsed.roots for node in root.walk()):
        if variables.is_unlearnt(node):
            variables.learn_transform(node, partial(PartitionedValues, tasks, reader))
    return _summarise_table(
        reader, tasks, reader.can_encode(reader.table(empty)) and not priors.has_shrinkage
    )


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


def _make_absent(model: Model, rows: FormulaRows, names: Collection[str]) -> None:
    inputs = {
        name: ir.absent(name, (rows.count, *expr.shape[1:]), expr.attr.dimension, rows)
        for name, expr in model.structure.inputs.items()
        if name in names
    }
    model.structure = with_inputs(model.structure, inputs)
    rows.terms = row_terms(model.structure)


def _check_partitionable(parsed: Formula) -> None:
    needs = [term.text for term in parsed.terms if not term.in_partitions]
    needs += [f"The {one.family.name} family" for one in parsed.responses if not one.family.in_partitions]
    if needs:
        raise ConjugoError(
            f"{needs[0]} needs all the rows in memory, and these are in partitions. Pass one table, such as "
            "the data frame's .compute()."
        )


def _note_wide(parsed: Formula) -> None:
    """In memory these are one vector, whose default prior is found by a method that needs every row."""
    for predictor in parsed.predictors.values():
        for name in predictor.fixed.wider_than(MOST_DENSE):
            parsed.notes.append(
                f"{name} has over {MOST_DENSE} coefficients. With partitioned rows each is a column of "
                "its own, so their names and the default priors differ from those of a table in memory."
            )


def _inputs(encoder: FormulaEncoder, table: Table) -> Arrays:
    """Labels are costly, and only a curve's default priors read them."""
    has_curve = any(isinstance(term, Curve) for term in encoder.parsed.terms)
    return encoder.encode_numbers(table) | (encoder.encode_labels(table) if has_curve else {})


def _built(
    request: Request, priors: Priors, reader: FormulaReader, tasks: list[Any], found: FormulaSummary
) -> Model:
    encoder, parsed = reader.encoder, reader.encoder.parsed
    rows = RowsInPartitions(tasks, reader, partial(_inputs, encoder))
    scales: dict[str, Scales] = {}
    for response, measures in zip(parsed.responses, found.measures, strict=True):
        scales |= learn_scales(parsed.of(response), measures, priors, rows)
    table = reader.table(found.representatives)
    inputs = encoder.encode_numbers(table) | encoder.encode_labels(table)
    model = Builder(scales, inputs, priors, request.objects, rows).build(encoder)
    _make_absent(model, FormulaRows(tasks, reader, found), inputs)
    return model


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
    found = _first_pass(reader, tasks, empty, priors)
    if found.rows and (misread := _misread(reader, found.representatives)):
        examples = {name: distinct_values(name, found.representatives[name])[1] for name in misread}
        reader = FormulaReader(encoder, reader.labelled - misread, examples)
        found = _first_pass(reader, tasks, found.representatives, priors)
    note_losses(encoder, found.losses)
    representatives, sample = reader.table(found.representatives), reader.table(found.sample)
    learn_variables(
        encoder,
        representatives,
        request.objects,
        priors,
        RowsInPartitions(tasks, reader, lambda table: table),
    )
    _note_wide(encoder.parsed)
    encoder.predictors = {
        name: {**known, "typical": describe_column(name, known["kind"], sample)["typical"]}
        for name, known in encoder.predictors.items()
    }
    found = found if found.measures else _summarise_table(reader, tasks, True)
    pairs = zip(encoder.parsed.responses, found.measures, strict=True)
    return _built(request, priors, reader, tasks, found), {one.name: own.counts for one, own in pairs}
