"""What the terms share that have an effect for each time or area."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from conjugo.errors import ConjugoError
from conjugo.formula.syntax import Node
from conjugo.formula.terms.base import Term
from conjugo.formula.terms.groups import Group
from conjugo.formula.variables import Variables
from conjugo.ir import Expr
from conjugo.tables import Label, Table

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.predictor import Predictor


class Indexed(Term):
    """A kind is built from its call alone, and `name` is the call with only its columns."""

    varies_by_group = True

    def __init__(self, predictor: "Predictor", call: Node) -> None:
        super().__init__(predictor, call.text)
        self.name = predictor.prefix + call.value

    @classmethod
    def read(cls, predictor: "Predictor", nodes: list[Node]) -> list[Term]:
        terms = [cls(predictor, node) for node in nodes]
        names = [term.name for term in terms]
        for term in terms:
            if names.count(term.name) > 1:
                raise ConjugoError(f"The formula has {term.name} twice. Remove one.")
        return list(terms)

    def dimension(self, node: Node, role: str) -> str:
        """The column's name, unless a group term has it: those effects are exchangeable, unlike these."""
        groups = (term for term in self.predictor.formula.terms if isinstance(term, Group))
        is_taken = any(term.dimension == node.label for term in groups)
        return f"{role}({node.label})" if is_taken else node.label

    def index_name(self, node: Node, role: str) -> str:
        return self.predictor.formula.index_name(self.dimension(node, role))

    def index(self, builder: "Builder", node: Node, role: str, labels: Sequence[Label] = ()) -> Expr:
        """The dimension has these `labels` if any are given, and else those of the rows."""
        dimension = self.dimension(node, role)
        if labels and dimension not in builder.model.structure.dimensions:
            builder.model.dimension(dimension, labels)
        return builder.index(self.index_name(node, role), dimension)

    def listed_times(self, node: Node, table: Table) -> list[Label]:
        """For times whose labels do not say when they are: those of an ordered factor, used or not."""
        variables = Variables(self.predictor.variables.transforms)
        is_declared, times = variables.learn_levels(node, table, unused=True), variables.levels[node.text]
        if not is_declared:
            raise ConjugoError(
                f"{self.text} needs times in order, and labels such as {times[0]!r} do not say which comes "
                f"first. Use numbers or ISO dates, or make {node.label} an ordered factor."
            )
        return times
