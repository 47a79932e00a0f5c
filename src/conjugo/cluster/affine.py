"""Recognising a model whose likelihood needs only the `Cells` of its columns."""

from collections.abc import Mapping
from dataclasses import replace

from conjugo import ir
from conjugo.cluster.binding import partition_model, row_terms
from conjugo.cluster.summaries import Summary, summarise
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Structure

_ADDITIVE = ("add", "subtract", "negative", "sum", "concatenate")


def _keeps_slopes_common(node: Expr) -> bool:
    """Whether a node is linear in what varies by row, with coefficients that do not."""
    varying = [at for at, arg in enumerate(node.args) if ir.is_absent(arg)]
    if node.op in ("multiply", "matmul"):
        return len(varying) == 1
    return node.op in _ADDITIVE or (node.op in ("divide", *ir.REARRANGEMENTS) and varying == [0])


def has_cells(structure: Structure) -> bool:
    """Whether the rows are normal with one scale, and a mean of a group's own level plus common slopes."""
    term, *others = row_terms(structure)
    if others or not isinstance(term, Observation) or term.distribution.family != "Normal":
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
            if not _keeps_slopes_common(node):
                return False
            numeric.add(node)
    return True


def summary_of_cells(
    structure: Structure, values: Mapping[str, Array], weights: Array, count: int
) -> Summary:
    """From the inputs and the weights of the few rows that stand for the cells."""
    part = partition_model(structure, values)
    weighted = replace(part.observations[0], weights=ir.constant(weights))
    return summarise(replace(part, observations=(weighted,)), count)
