"""What a model knows of rows that stay on a cluster. Its inputs for them have a shape but no values."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

from conjugo import backends, ir
from conjugo.errors import AbsentRowsError
from conjugo.ir import Expr
from conjugo.ir.expr import Absent
from conjugo.model.structure import Structure
from conjugo.tables import Label
from conjugo.tables.coded import CodedRows

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Part:
    """A model of `count` of the rows, which are in memory. `sources` are a formula's columns in them."""

    model: Structure
    name: str
    count: int = 0
    sources: CodedRows | None = None


class RowSource(Protocol):
    """What every absent input of one model points to."""

    def settle(self, structure: Structure, expr: Expr) -> Expr:
        """`expr` with a constant in place of each statistic of the rows, such as `x.mean()`."""

    def reduces(self, structure: Structure) -> bool:
        """Whether there is a `summary`. If not, the likelihood is evaluated where the rows are."""

    def summary(self, structure: Structure) -> tuple[Structure, Mapping[str, str]]:
        """The model with a few rows that have the same likelihood, and what was done to each response."""

    def examples(self, structure: Structure) -> Part:
        """A few rows that have every label, and each column's extremes or, if they are few, its values."""


class Backend(Protocol):
    """What is done where the rows are. `Any` stands for a type of the layer that makes the call."""

    def distinct_labels(self, name: str, values: Any) -> list[Label]:
        """The labels that occur in any partition of a column."""

    def declare_column(
        self, structure: Structure, name: str, values: Any, dimension: str | None = None
    ) -> Expr:
        """An absent input for a column, or for a matrix of several."""

    def learn_model(self, request: Any, data: Any) -> Any:
        """A formula's model, and the counts of its rows."""

    def total_partitions(
        self, data: Any, events: str, trials: str | None, exposure: str | None, by: str | None
    ) -> Any:
        """Events and trials, summed by group."""

    def fold_parts(
        self,
        models: Sequence[Structure],
        function: Callable[..., Result],
        merge: Callable[..., Result],
        *,
        sources: bool = False,
    ) -> Result:
        """`merge` of `function(*parts)` over the partitions, with a `Part` of each model."""

    def row_objective(self, structure: Structure, space: Any, *, jacobian: bool) -> Any:
        """The log density of rows that do not reduce, to be maximised."""

    def sample_rows(self, plan: Any, options: Any) -> Any:
        """The posterior given rows that do not reduce."""


def backend() -> Backend:
    """The implementation that the package registered. It is imported when it is first needed."""
    found: Backend = backends.loaders["partitioned"]()
    return found


def is_partitioned(values: object) -> bool:
    """Whether this is a Dask data frame or one of its columns, found without importing Dask."""
    return type(values).__module__.startswith("dask") and hasattr(values, "map_partitions")


def is_partitioned_table(data: object) -> bool:
    """Whether this is a Dask data frame, or the path of a folder."""
    is_folder = isinstance(data, str | os.PathLike) and os.path.isdir(os.path.expanduser(data))
    return is_folder or is_partitioned(data)


def absent_inputs(structure: Structure) -> dict[str, Expr]:
    return {name: expr for name, expr in structure.inputs.items() if isinstance(expr.attr, Absent)}


def has_absent_rows(structure: Structure) -> bool:
    """Whether the log density needs rows that are not here. That of a summary does not."""
    return bool(absent_inputs(structure)) and any(ir.is_absent(*term.inputs) for term in structure.terms)


def without_absent_rows(structure: Structure) -> Structure:
    """The terms and inputs that are here."""
    absent = absent_inputs(structure)
    here = structure.without(term for term in structure.terms if ir.is_absent(*term.inputs))
    return replace(
        here,
        inputs={name: expr for name, expr in here.inputs.items() if name not in absent},
        input_dims={name: dims for name, dims in here.input_dims.items() if name not in absent},
    )


def row_source(structure: Structure) -> RowSource:
    source: RowSource | None = next(iter(absent_inputs(structure).values())).attr.source
    if source is None:
        raise AbsentRowsError(
            "This needs the model's partitioned rows, which are never gathered, and a fit that was saved or "
            "updated has at most their summary. Build the model again from the table."
        )
    return source


def settled(structure: Structure, expr: Expr) -> Expr:
    return row_source(structure).settle(structure, expr) if ir.is_absent(expr) else expr


def summarised(structure: Structure) -> Structure:
    """A model with the same log density and no absent rows. Its observations are not the user's rows."""
    return row_source(structure).summary(structure)[0] if has_absent_rows(structure) else structure


def require_rows(structure: Structure, purpose: str, remedy: str = "") -> None:
    """Refuse what goes through the rows one by one, if they are not here."""
    if absent_inputs(structure):
        raise AbsentRowsError(
            f"{purpose} needs every row, and this model's rows are partitioned and never gathered. "
            + (remedy or "Use a model of a sample, such as frame.sample(frac=0.01).compute().")
        )
