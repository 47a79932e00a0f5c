"""strata(g): a baseline hazard for each level, or for each combination of the levels of several columns."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.formula.expansion import Product
from conjugo.formula.families.base import TIMES
from conjugo.formula.families.cox import STRATUM
from conjugo.formula.syntax import Node, branch, plain_arguments
from conjugo.formula.terms.base import Term, Undetermined
from conjugo.formula.variables import rows_text
from conjugo.ir import Array, Expr
from conjugo.tables import Table

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.predictor import Predictor


class Strata(Term):
    """All the strata() of a predictor. `state` has the "cells" that occur, as their levels' positions."""

    in_partitions = True

    @classmethod
    def read(cls, predictor: "Predictor", nodes: list[Node]) -> list[Term]:
        term = cls(predictor, " + ".join(node.text for node in nodes))
        if predictor.response.family.values is not TIMES or not predictor.is_mean:
            raise ConjugoError(
                f"{term.text} is for the cox family. In another, give the shape a formula, as in 'shape ~ g'."
            )
        parts = [part for node in nodes for part in plain_arguments(node, len(node.parts) or 1)]
        term.variables = [branch("call", f"factor({part.text})", "factor", part) for part in parts]
        return [term]

    @property
    def combinations(self) -> Sequence[Product]:
        return [tuple(self.variables)]

    def _cells(self, table: Table) -> tuple[list[list[int]], np.ndarray]:
        codes = np.column_stack([self.predictor.variables.codes(node, table) for node in self.variables])
        cells, rows = np.unique(codes.astype(int), axis=0, return_inverse=True)
        return cells.tolist(), rows.ravel()

    def learn(self, table: Table, objects: Mapping[str, Any]) -> None:
        self.state["cells"] = self._cells(table)[0]

    def _strata(self, table: Table) -> Array:
        """-1 for a combination that was not fitted."""
        cells, rows = self._cells(table)
        known = {tuple(cell): at for at, cell in enumerate(self.state["cells"])}
        return np.array([known.get(tuple(cell), -1) for cell in cells], dtype=float)[rows]

    def _reason(self, table: Table, rows: np.ndarray) -> str:
        return (
            f"No fitted row is in the stratum of {rows_text(table, rows)}, so {self.text} has no baseline "
            "hazard for it. Leave it out, or fit all the rows together."
        )

    def encode(self, table: Table) -> dict[str, Array]:
        if ((strata := self._strata(table)) < 0).any():
            raise ConjugoError(self._reason(table, strata < 0))
        return {self.predictor.input_name(STRATUM): strata}

    @property
    def has_gaps(self) -> bool:
        return len(self.variables) > 1

    def undetermined(self, table: Table) -> Undetermined | None:
        rows = self._strata(table) < 0
        return Undetermined(rows, self._reason(table, rows)) if rows.any() else None

    def declare(self, builder: "Builder") -> Expr:
        return ir.constant(0)  # the family's baseline reads the input
