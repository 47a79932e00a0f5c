"""A response that is several columns, as in cbind(a, b, c): the counts or the shares of some categories."""

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.formula.families import record_of
from conjugo.formula.response import Response
from conjugo.formula.syntax import Node, branch
from conjugo.formula.variables import Variables, rows_text
from conjugo.ir import Array
from conjugo.tables import Label, Table

_ROUNDING = 0.02  # how far from 1 rounded shares may add up


def with_columns_listed(left: Node, family: str) -> Node:
    """The left side, with cbind() as a plain list if the family takes one. Else it is a binomial's."""
    written = left.bare
    if not record_of(family).has_columns:
        if written.calls("cbind") and len(written.parts) > 2:
            raise ConjugoError(
                f"{written.text} is for the multinomial or dirichlet family. For a binomial write "
                "cbind(yes, no), and for several responses mvbind(y1, y2)."
            )
        return left
    if written.kind == "|":
        return branch("|", left.text, None, with_columns_listed(written.parts[0], family), written.parts[1])
    labels = {part.label for part in written.parts if part.kind != "keyword"}
    if not written.calls("cbind") or not 2 <= len(labels) == len(written.parts):
        raise ConjugoError(
            f"The {family} family needs a different column for each category, as in cbind(a, b, c), not "
            f"{written.text}. For one label in each row, choose the categorical family."
        )
    return branch("list", written.text, None, *written.parts)


class Composition(Response):
    """Its input is a matrix. With no trials(), a row's trials are the sum of its counts."""

    def __init__(
        self, node: Node, additions: dict[str, Node], family: str, link: str | None, variables: Variables
    ) -> None:
        if others := sorted(additions.keys() - {"trials", "weights"}):
            raise ConjugoError(f"{others[0]}() needs one number in each row, and {node.text} has several.")
        if record_of(family).has_trials:
            total = " + ".join(part.text for part in node.parts)
            additions = {"trials": branch("sum", total, ["+"] * len(node.parts), *node.parts)} | additions
        super().__init__(node, additions, family, link, variables)

    @property
    def parts(self) -> list[Label]:
        return [part.label for part in self.node.parts]

    def _values(self, table: Table, found: dict[str, Array]) -> Array:
        trials = found.get("trials")
        values = np.column_stack([self.variables.numbers(part, table) for part in self.node.parts])
        for label, column in zip(self.parts, values.T, strict=True):
            if (wrong := ~self.family.values.allows(column) & ~np.isnan(column)).any():
                raise ConjugoError(
                    f"{label} is {column[wrong.argmax()]:.12g} on {rows_text(table, wrong)}, but the "
                    f"{self.family.name} family needs {self.family.values.description}. Correct the value, "
                    "merge categories, or change family."
                )
        totals, wanted = values.sum(axis=1), np.ones(len(values)) if trials is None else trials
        if (wrong := np.abs(totals - wanted) > _ROUNDING + 1e-9).any():
            raise ConjugoError(
                f"The columns of {self.name} add up to {totals[wrong.argmax()]:.12g} on "
                f"{rows_text(table, wrong)}, and not to {wanted[wrong.argmax()]:.12g}. List every category."
            )
        values[np.isnan(totals)] = np.nan
        return values / totals[:, None] if trials is None else values
