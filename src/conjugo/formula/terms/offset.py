"""offset(x): a term whose coefficient is 1."""

from typing import TYPE_CHECKING

import numpy as np

from conjugo.formula.syntax import Node, plain_arguments
from conjugo.formula.terms.base import Term
from conjugo.ir import Array, Expr
from conjugo.tables import Table

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.predictor import Predictor

OFFSET = "offset"


class Offset(Term):
    """All the offsets of a predictor, which are one input."""

    in_partitions = True

    @classmethod
    def read(cls, predictor: "Predictor", nodes: list[Node]) -> list[Term]:
        term = cls(predictor, nodes[0].text)
        term.numbers = [plain_arguments(node, 1)[0] for node in nodes]
        return [term]

    def encode(self, table: Table) -> dict[str, Array]:
        values = [self.predictor.variables.numbers(node, table) for node in self.numbers]
        return {self.predictor.input_name(OFFSET): np.sum(values, axis=0)}

    @property
    def measured(self) -> list[str]:
        return [self.predictor.input_name(OFFSET)]

    def declare(self, builder: "Builder") -> Expr:
        return builder.data(self.predictor.input_name(OFFSET))
