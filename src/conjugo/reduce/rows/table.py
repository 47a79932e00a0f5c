"""The rows of a response in one form, whatever its shape and spelling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.ir import Array, Expr
from conjugo.model import Observation
from conjugo.reduce.rows.template import with_columns

_PER_ROW = ("value", "weight", "censored", "trials", "factor")


@dataclass(frozen=True, eq=False)
class Rows:
    """The log likelihood `constant` + sum(weight * log p(value)).

    The distribution is a function of `columns`, whose numbers for these rows stand beside them. Two of its
    parts may be held apart, since rows can be pooled where they differ: n is `trials`, and the argument
    named `scaled` is multiplied by `factor`.
    """

    distribution: Distribution
    value: Array
    weight: Array
    censored: Array
    trials: Array | None = None
    factor: Array | None = None
    scaled: str = ""
    constant: float = 0.0
    columns: dict[Expr, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.value)

    def _per_row(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PER_ROW if getattr(self, name) is not None}

    def at(self, rows: np.ndarray, **changes: Any) -> Rows:
        """Some of the rows, with new numbers for them."""
        picked = {name: values[rows] for name, values in self._per_row().items() if name not in changes}
        columns = {column: values[rows] for column, values in self.columns.items()}
        return replace(self, columns=columns, **picked, **changes)

    def counted(self) -> Rows:
        """Without the rows that count for nothing."""
        return self if self.weight.all() else self.at(np.flatnonzero(self.weight))

    def observation(self, name: str) -> Observation:
        distribution = with_columns(self.distribution, self.columns)
        arguments = dict(distribution.arguments)
        if self.trials is not None:
            arguments["n"] = ir.constant(self.trials)
        if self.factor is not None and (self.factor != 1).any():
            same = (self.factor == self.factor[0]).all()
            arguments[self.scaled] *= ir.constant(self.factor[0] if same else self.factor)
        return Observation(
            name,
            distribution.from_arguments(arguments, check=False),
            ir.constant(self.value),
            (None,) * self.value.ndim,
            None if (self.weight == 1).all() else ir.constant(self.weight),
            ir.constant(self.censored) if self.censored.any() else None,
        )


def stacked(parts: Sequence[Rows]) -> Rows:
    """Rows one after another, whose distributions differ only in the numbers in their columns."""
    first = parts[0]
    if len(parts) == 1:
        return first
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in first._per_row()
    }
    columns = map(np.concatenate, zip(*(part.columns.values() for part in parts), strict=True))
    return replace(
        first,
        columns=dict(zip(first.columns, columns, strict=True)),
        constant=sum(part.constant for part in parts),
        **joined,
    )
