"""One model at any number of rows: all of them, absent, or those of one partition."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.inference.updating import check_rows, rebuilt
from conjugo.ir import Array, Expr
from conjugo.model import Structure, checks
from conjugo.model.alignment import Alignment, AxisUse, expressions
from conjugo.model.growth import Rebuilder
from conjugo.model.partitioned import absent_inputs
from conjugo.model.structure import Term


def row_axes(alignment: Alignment, inputs: Iterable[Expr]) -> set[int]:
    return {axis for expr in inputs if (axis := alignment.of(expr)[0]) is not None}


def row_terms(structure: Structure) -> list[Term]:
    """The terms that need the partitioned rows."""
    return [term for term in structure.terms if ir.is_absent(*term.inputs)]


def check_nodes(alignment: Alignment, axes: set[int], owners: Iterable[Expr | Term]) -> None:
    """Each row must enter alone and alike, since no worker sees the others."""
    for owner in owners:
        name = repr(owner) if isinstance(owner, Expr) else f"the distribution of {owner.name}"
        for _, link in alignment.links(owner, axes):
            if link is not AxisUse.CODES:
                remedy = (
                    "m.add_logp takes a term for each row, and sums them itself. Otherwise,"
                    if link is AxisUse.POOL and isinstance(owner, Expr) and owner.variables
                    else "Compute that as a column of the Dask data frame, or"
                )
                raise ConjugoError(
                    f"The rows are partitioned, so each must enter the model alone, but {name} {link.value}. "
                    f"{remedy} use rows that fit in memory."
                )
        if isinstance(owner, Expr) and not owner.args and alignment.lies_on(owner, axes):
            if not ir.is_absent(owner):
                raise ConjugoError(
                    f"{name} has a value for each of the partitioned rows, which no one process can hold. "
                    "Pass data as m.data(name, a column of the Dask data frame), and give parameters to "
                    "groups, not to rows."
                )
            if alignment.dimensions(alignment.of(owner)[0]):
                raise ConjugoError(f"The rows of {name} are partitioned, so they cannot be a dimension.")


def check_separable(structure: Structure) -> None:
    """The log density must be a sum over the partitions, plus terms that need no rows."""
    alignment = Alignment(structure)
    axes = row_axes(alignment, absent_inputs(structure).values())
    check_nodes(alignment, axes, [*ir.walk(expressions(structure)), *structure.terms])
    for name, expr in structure.derived.items():
        if ir.is_absent(expr):
            raise ConjugoError(
                f"{name} has a value for each of the partitioned rows, so it cannot be reported. Use the "
                "expression without m.derive, and predict at chosen rows."
            )


def rebuilder(structure: Structure, inputs: Mapping[str, Expr]) -> Rebuilder:
    """Maps the model's expressions to those with other rows for these inputs."""
    alignment = Alignment(structure)
    new = {structure.inputs[name]: expr for name, expr in inputs.items()}
    axes, count = row_axes(alignment, new), len(next(iter(inputs.values())))
    return Rebuilder(
        alignment,
        (),
        lambda leaf: new.get(leaf, leaf),
        lambda axis, length: count if axis in axes else length,
    )


def with_inputs(structure: Structure, inputs: Mapping[str, Expr]) -> Structure:
    """The model with other rows for these inputs. Its parameters are the same objects."""
    change = rebuilder(structure, inputs)
    return replace(
        structure,
        inputs={**structure.inputs, **inputs},
        observations=tuple(rebuilt(change, term) for term in structure.observations),
        factors=tuple(rebuilt(change, term) for term in structure.factors),
    )


def as_inputs(structure: Structure, values: Mapping[str, Array]) -> dict[str, Expr]:
    return {name: ir.data(name, own, structure.inputs[name].attr.dimension) for name, own in values.items()}


def partition_model(structure: Structure, values: Mapping[str, Array]) -> Structure:
    """The parameters, with the terms for one partition's rows alone, checked as a declaration is.

    The whole log density is that of `structure.without(row_terms(structure))` plus each partition's
    observations and factors.
    """
    kept = row_terms(structure)
    others = set(structure.terms) - {*kept, *structure.parameters.values()}
    part = with_inputs(replace(structure.without(others), derived={}), as_inputs(structure, values))
    check_rows(part)
    for factor in part.factors:
        checks.check_inputs(factor.name, factor.inputs, part)
    return part
