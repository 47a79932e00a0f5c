"""Statistics of partitioned data in a model's expressions, such as `x.mean()`, found where the rows are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.cluster.binding import as_inputs, check_nodes, rebuilder, row_axes
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.model.alignment import Alignment
from conjugo.model.partitioned import absent_inputs

_MERGES = {"sum": np.add, "matmul": np.add, "max": np.maximum}


def holding(structure: Structure, outputs: Sequence[Expr]) -> Structure:
    """A model of the same inputs whose only content is these expressions."""
    derived = {str(at): expr for at, expr in enumerate(outputs)}
    return replace(structure, parameters={}, observations=(), factors=(), derived=derived)


def innermost(structure: Structure, expr: Expr) -> list[Expr]:
    """The statistics under `expr` that have no other under them."""
    alignment = Alignment(holding(structure, [expr]))
    axes = row_axes(alignment, absent_inputs(structure).values())
    found = [node for node in ir.walk([expr]) if alignment.is_statistic(node, axes)]
    first = [node for node in found if set(found).isdisjoint(ir.walk(node.args))]
    unmergeable = [node for node in first if node.op not in _MERGES]
    check_nodes(alignment, axes, [*unmergeable, *ir.walk(arg for node in first for arg in node.args)])
    return first


def of_partition(held: Structure, values: Mapping[str, Array]) -> list[Array]:
    """The value of each statistic in `held` over one partition's rows."""
    change = rebuilder(held, as_inputs(held, values))
    return ir.evaluate([change(node) for node in held.derived.values()])


def merge(operations: Sequence[str], *parts: list[Array]) -> list[Array]:
    return [_MERGES[op].reduce(np.array(own)) for op, *own in zip(operations, *parts, strict=True)]
