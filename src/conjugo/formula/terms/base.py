"""What every term of a predictor does: learn from a table, code its rows, and declare its part of a model."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from conjugo.formula.all_rows import AllRows
from conjugo.formula.expansion import Product
from conjugo.formula.syntax import Node
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.tables import Table

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.predictor import Predictor


class Undetermined(NamedTuple):
    """The new rows that the fitted ones say nothing of, and the reason in words."""

    rows: np.ndarray
    reason: str


class Term:
    """A kind of term overrides `read` and `declare`, and whichever of the rest it needs.

    The expressions that it reads from each row are listed in `variables` (each a factor or a number, as its
    column is), `numbers` and `groupings` (labels). Their transforms and levels are learnt for it.
    """

    variables: Sequence[Node] = ()
    numbers: Sequence[Node] = ()
    groupings: Sequence[Node] = ()
    times: Sequence[Node] = ()  # those of them that can take only the values of a series
    objects: Sequence[str] = ()  # the names of the matrices or graphs that it needs
    may_lack: Sequence[str] = ()  # columns whose missing values it models, so that their rows are kept
    in_partitions = False  # whether rows enter it one by one, and it reads them all only through `AllRows`
    varies_by_group = False  # if so, the other terms' effects are given its own, and may be larger

    def __init__(self, predictor: "Predictor", text: str) -> None:
        self.predictor, self.text = predictor, text
        self.state: dict[str, Any] = {}  # what it learnt, as values that JSON can hold; saved with a fit

    @classmethod
    def read(cls, predictor: "Predictor", nodes: list[Node]) -> list["Term"]:
        """The terms for all of a predictor's calls of this kind. It has only their text to go on."""
        raise NotImplementedError

    @classmethod
    def as_variable(cls, node: Node) -> Node | None:
        """A number that stands for a call among the fixed columns, where it may be part of interactions."""
        return None

    @property
    def unpenalised(self) -> list[Product]:
        """The part of it that no sd shrinks, which joins the fixed columns under hidden names."""
        return []

    def learn(self, table: Table, objects: Mapping[str, Any]) -> None:
        """Fill `state` from the fitted rows or, if they are in partitions, a few that have every label."""

    def learn_from_all(self, rows: AllRows[Table]) -> None:
        """Add to `state` what depends on every row."""

    @property
    def combinations(self) -> Sequence[Product]:
        """`learn` and `declare` meet every combination of the labels in each of these."""
        return [(node,) for node in self.groupings]

    def encode(self, table: Table) -> dict[str, Array]:
        """Its numeric inputs for any rows, from `state` alone. Name them with `predictor.input_name`."""
        return {}

    def encode_labels(self, table: Table) -> dict[str, np.ndarray]:
        """Its inputs that hold a label for each row, which the model turns into indices."""
        return {}

    @property
    def measured(self) -> list[str]:
        """The numeric inputs whose moments `declare` needs for its default priors."""
        return []

    def declare(self, builder: "Builder") -> Expr:
        """Declare its parameters, and return what it adds to the predictor."""
        raise NotImplementedError

    def adjust(self, builder: "Builder", arguments: dict[str, Expr]) -> dict[str, Expr]:
        """The family's arguments, "mu" on the link's scale, for a term that changes the likelihood."""
        return arguments

    @property
    def has_gaps(self) -> bool:
        """Whether any row can be `undetermined`."""
        return type(self).undetermined is not Term.undetermined

    def undetermined(self, table: Table) -> Undetermined | None:
        """The rows that cannot be predicted, if there are any."""
        return None

    def cautions(self, table: Table) -> list[str]:
        """What to warn of when these rows are predicted or added."""
        return []

    def extend(self, model: Structure, table: Table) -> Structure:
        """The model of the old rows, ready for an update with these. `state` is a copy, free to change."""
        return model
