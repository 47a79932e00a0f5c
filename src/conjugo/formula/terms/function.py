"""What smooths and Gaussian processes share: an unknown function of numbers, perhaps for each level."""

import math
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from conjugo.formula.all_rows import AllRows
from conjugo.formula.points import MOST_DISTINCT, Points
from conjugo.formula.syntax import Node
from conjugo.formula.terms.base import Term
from conjugo.formula.terms.options import Options, plain_name
from conjugo.ir import Array
from conjugo.tables import Table

if TYPE_CHECKING:
    from conjugo.formula.predictor import Predictor

_MOST_INPUTS, _MOST_LEVELS = 3, 50


class Function(Term):
    """`by` multiplies the function if it is a number, and gives each of its levels one if it is a factor."""

    varies_by_group = True
    option_names: ClassVar[tuple[str, ...]] = ()
    most_inputs = _MOST_INPUTS

    def __init__(self, predictor: "Predictor", call: Node) -> None:
        super().__init__(predictor, call.text)
        self.options = Options(call, ("by", *self.option_names))
        self.numbers, self.by = self.options.inputs, self.options.node("by")
        self.variables = [self.by] if self.by else []
        texts = {node.text for node in [*self.numbers, *self.variables] if node.columns}
        if not 0 < len(self.numbers) <= self.most_inputs or len(texts) < len(self.numbers) + bool(self.by):
            raise self.options.error(
                f"Give 1 to {self.most_inputs} different columns, and the rest by name, as in k=10."
            )
        self.stem = predictor.prefix + call.value + plain_name(*self.numbers, *self.variables)

    @classmethod
    def read(cls, predictor: "Predictor", nodes: list[Node]) -> list[Term]:
        terms = [cls(predictor, node) for node in nodes]
        for at, term in enumerate(terms):
            if any(term.stem == other.stem for other in terms[:at]):
                term.stem += f".{at + 1}"
        return list(terms)

    @property
    def is_by_factor(self) -> bool:
        return self.by is not None and self.by.text in self.predictor.variables.levels

    @property
    def copies(self) -> dict[str, int | None]:
        """The name of each function, with the code of its level."""
        if self.by is None or not self.is_by_factor:
            return {self.stem: None}
        levels = self.predictor.variables.levels[self.by.text]
        if len(levels) > _MOST_LEVELS:
            raise self.options.error(
                f"{self.by.label} has {len(levels):,} levels, and by= allows {_MOST_LEVELS}. For many, "
                f"write a term such as (ns(x, df=3) | {self.by.text})."
            )
        return {f"{self.stem}{level}": code for code, level in enumerate(levels)}

    def points(self, table: Table) -> Array:
        return np.column_stack([self.predictor.variables.numbers(node, table) for node in self.numbers])

    def multipliers(self, table: Table) -> dict[str, Array]:
        """What each function is multiplied by in each row."""
        variables = self.predictor.variables
        if self.by is None:
            return {self.stem: np.ones(len(table))}
        if not self.is_by_factor:
            return {self.stem: variables.numbers(self.by, table)}
        codes = variables.codes(self.by, table)
        return {name: 1.0 * (codes == code) for name, code in self.copies.items()}

    def _squared_multipliers(self, table: Table) -> Array:
        return np.array([np.square(self.multipliers(table)[self.stem]).sum(), len(table)])

    def unit(self, rows: AllRows[Table]) -> float:
        """The usual size of a multiplier."""
        if self.by is None or self.is_by_factor:
            return 1.0
        squares, count = rows.total(self._squared_multipliers)
        return math.sqrt(squares / count) or 1.0

    def described(self, rows: AllRows[Table], sets: list[list[int]], most: float = MOST_DISTINCT) -> Points:
        """Its inputs, which must all vary."""
        points = rows.fold(lambda table: Points.of(self.points(table), sets, most), Points.merged)
        for node, low, high in zip(self.numbers, points.low, points.high, strict=True):
            if low == high:
                raise self.options.error(f"{node.label} is {low:g} in every row used. Remove the term.")
        return points
