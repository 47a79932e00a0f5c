"""A formula's model of a partitioned table.

Workers send a few rows that have every label and level. The ordinary code learns from those and builds the
model, whose inputs are then replaced with absent ones.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.api import Model
from conjugo.cluster import passes, summaries
from conjugo.cluster.affine import summary_of_cells
from conjugo.cluster.binding import row_terms, with_inputs
from conjugo.cluster.cells import Cells
from conjugo.cluster.partitions import Partition, open_table
from conjugo.cluster.rows import PartitionedRows, Reader, group_codes
from conjugo.cluster.survey import Reading, Survey, merge_surveys, survey
from conjugo.cluster.tables import text_columns
from conjugo.cluster.values import PartitionedValues
from conjugo.formula.building import Builder
from conjugo.formula.learning import (
    describe_column,
    learn_variables,
    note_losses,
    start_encoder,
)
from conjugo.formula.priors import Priors
from conjugo.formula.scales import learn_scales
from conjugo.formula.terms import term_name
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.model.partitioned import absent_inputs
from conjugo.model.structure import Term
from conjugo.tables import read_table


def _read(reading: Reading, structure: Structure, partition: Partition) -> dict[str, Array]:
    table, encoder = reading.complete(partition)[0], reading.encoder
    if not len(table):
        return {name: np.empty((0, *expr.shape[1:])) for name, expr in absent_inputs(structure).items()}
    values = encoder.encode_numbers(table)
    for group in encoder.parsed.groups:
        name, (coding, labels) = encoder.index_name(group), reading.groups(group.group, table)
        values[name] = coding.spread(group_codes(name, labels, structure.dimensions[term_name(group.group)]))
    return {name: values[name] for name in absent_inputs(structure)}


class FormulaRows(PartitionedRows):
    """`cells`, if there are any, have all that the formula's own `terms` need of the rows."""

    terms: Sequence[Term] = ()

    def __init__(self, count: int, tasks: list[Any], reading: Reading, cells: Cells | None) -> None:
        super().__init__(count)
        self._tasks, self._reading, self._cells = tasks, reading, cells

    def reading(self, outputs: Sequence[Expr]) -> tuple[list[Any], Reader]:
        return self._tasks, partial(_read, self._reading)

    def _summarise(self, structure: Structure) -> summaries.Summary:
        if self._cells is None or row_terms(structure) != self.terms:
            return super()._summarise(structure)
        encoder = self._reading.encoder
        known, places, weights = self._reading.cell_inputs(self._cells)
        known = encoder.without_dropped(known)
        for group in encoder.parsed.groups:
            name, labels = encoder.index_name(group), structure.dimensions[term_name(group.group)]
            known[name] = group_codes(name, self._cells.labels, labels)[places]
        # The cells have taken in the offset and the weights.
        values = {name: known.get(name, np.zeros(len(weights))) for name in absent_inputs(structure)}
        return summary_of_cells(structure, values, weights, self.count)


def _survey(reading: Reading, tasks: list[Any], can_encode: bool) -> Survey:
    return passes.fold(partial(survey, reading, can_encode), tasks, partial(merge_surveys, reading))


def _first_survey(reading: Reading, tasks: list[Any], empty: Any) -> Survey:
    variables = reading.encoder.variables
    variables.transforms.clear()
    for node in (node for root in reading.encoder.parsed.roots for node in root.walk()):
        if variables.is_unlearnt(node):
            variables.learn_transform(node, partial(PartitionedValues, tasks, reading))
    return _survey(reading, tasks, not reading.factors(reading.table(empty)))


def _misread(reading: Reading, witnesses: Any) -> set[str]:
    """Text that was taken for labels, but that one table of all the rows reads as numbers or yes and no."""
    whole, taken, parsed = read_table(witnesses), reading.table(witnesses), reading.encoder.parsed
    others = {
        whole.find(name) for node in parsed.roots if node not in parsed.groupings for name in node.columns
    }
    return {
        name
        for name in reading.labelled
        if whole.kind(name) != "label"
        and (name in others or (whole.labels(name) != taken.labels(name)).any())
    }


def _make_absent(model: Model, rows: FormulaRows) -> None:
    inputs = {
        name: ir.absent(name, (rows.count, *expr.shape[1:]), expr.attr.dimension, rows)
        for name, expr in model.structure.inputs.items()
    }
    model.structure = with_inputs(model.structure, inputs)
    rows.terms = row_terms(model.structure)


def learn_model(
    formula: str, data: Any, family: str, link: str | None, priors: Priors
) -> tuple[Model, dict[str, int]]:
    """The model, and the counts of its rows."""
    source = open_table(data)
    names = read_table(source.empty)
    encoder = start_encoder(formula, family, link, names)
    columns = list(dict.fromkeys(names.find(name) for node in encoder.parsed.roots for name in node.columns))
    tasks, empty = source.partitions(columns), source.empty[columns]
    reading = Reading(encoder, text_columns(empty))
    found = _first_survey(reading, tasks, empty)
    if found.rows and (misread := _misread(reading, found.witnesses)):
        reading = Reading(encoder, reading.labelled - misread)
        found = _first_survey(reading, tasks, found.witnesses)
    note_losses(encoder, found.losses)
    witnesses, sample = reading.table(found.witnesses), reading.table(found.sample)
    learn_variables(encoder, witnesses)
    encoder.predictors = {
        name: {**known, "typical": describe_column(name, known["kind"], sample)["typical"]}
        for name, known in encoder.predictors.items()
    }
    found = found if found.measures else _survey(reading, tasks, True)
    assert found.measures is not None
    scales = learn_scales(encoder, found.measures, priors)
    model = Builder(encoder, scales, encoder(witnesses), priors).build()
    _make_absent(model, FormulaRows(found.rows, tasks, reading, found.cells))
    return model, found.measures.counts
