"""The right side of a formula for one parameter: a sum of terms."""

from collections import defaultdict
from enum import Enum
from typing import TYPE_CHECKING

from conjugo.errors import ConjugoError
from conjugo.formula.expansion import Expander, Product
from conjugo.formula.response import Response
from conjugo.formula.syntax import Node
from conjugo.formula.terms import Term, kind_of
from conjugo.formula.terms.curve import Curve
from conjugo.formula.terms.fixed import Fixed

if TYPE_CHECKING:
    from conjugo.formula.specification import Formula


class Role(Enum):
    MEAN = "what the response's own formula is for"
    OWN = "another of the family's parameters, such as sigma"
    CURVE = "a parameter of a nonlinear formula"


class Predictor:
    """`prefix` starts the name of everything that it declares, as in sigma_Intercept, and is its own key.

    The first of its `terms` is always the `fixed` one, which may have no columns.
    """

    def __init__(
        self, formula: "Formula", response: Response, parameter: str, role: Role, prefix: str
    ) -> None:
        self.formula, self.response, self.variables = formula, response, response.variables
        self.parameter, self.role, self.prefix = parameter, role, prefix
        self.fixed = Fixed(self, [])
        self.terms: list[Term] = [self.fixed]
        self.subtracted: list[Node] = []

    @property
    def is_mean(self) -> bool:
        return self.role is Role.MEAN

    @property
    def is_of_curve(self) -> bool:
        return self.role is Role.CURVE

    def input_name(self, name: str) -> str:
        """The name of one of its terms' inputs, which no column or other predictor can have."""
        return f"_{self.prefix}{name}"

    def read_terms(self, right: Node, others: list[str]) -> None:
        """`others` are the columns that a dot stands for."""
        if right.is_bar:
            raise ConjugoError("A group term needs brackets around it, as in 'y ~ x + (1 | group)'.")
        expander, special = Expander(others), defaultdict[type[Term], list[Node]](list)
        products: list[Product] = []
        for product in expander.terms(right):
            kinds = {node: kind for node in product if (kind := kind_of(node))}
            numbers = {node: kind.as_variable(node) for node, kind in kinds.items()}
            if not (alone := [node for node in kinds if numbers[node] is None]):
                products.append(tuple(numbers.get(node) or node for node in product))
            elif len(product) > 1:
                raise ConjugoError(f"{alone[0].text} cannot be part of an interaction. Add it with +.")
            for node, kind in kinds.items():
                special[kind].append(node)
        self.fixed = Fixed(self, products)
        self.terms = [self.fixed, *(term for kind in special for term in kind.read(self, special[kind]))]
        self.subtracted = [node for node in expander.subtracted if not kind_of(node)]

    def read_curve(self, right: Node, parameters: list[str]) -> None:
        self.terms.append(Curve(self, right, parameters))
