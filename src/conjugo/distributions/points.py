"""The support of a distribution on a list of values."""

from __future__ import annotations

from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions.supports import Interval, Support, Union
from conjugo.ir import Array, Expr


class Points(Interval):
    """The increasing `values` that lie from `low` to `high`, which by default is all of them."""

    def __init__(self, values: Expr, low: Any = None, high: Any = None) -> None:
        hull = ir.bounds(values)
        super().__init__(hull.low if low is None else low, hull.high if high is None else high, hull.integer)
        self.values, self.isolated = values, True

    @property
    def description(self) -> str:
        return f"one of {ir.describe_numbers(self.values.value)}"

    def fixed(self) -> Interval:
        return Points(self.values) if any(limit.variables for limit in self.limits) else self

    def within(self, low: Expr, high: Expr) -> Interval:
        part, values = super().within(low, high), self.values.value
        hull = part.bounds()
        kept = values[(values >= hull.low) & (values <= hull.high)]
        return Points(ir.constant(kept), *part.limits) if kept.size else part

    def _element_tests(self, x: Expr) -> list[Expr]:
        if x.op == "constant":  # with no array of every pair, as there may be millions of values
            listed = ir.constant(np.isin(x.value, self.values.value).astype(float))
        else:
            listed = ir.max(ir.equal(x[..., None], self.values), -1)
        return [*super()._element_tests(x), listed]


def listed_values(support: Support) -> Array | None:
    """The values of a Finite distribution, of fixed point masses, or of a mixture or truncation of such."""
    if isinstance(support, Points):
        return support.values.value
    if isinstance(support, Union):
        parts = [values for part in support.parts if (values := listed_values(part)) is not None]
        return np.unique(np.concatenate(parts)) if len(parts) == len(support.parts) else None
    if isinstance(support, Interval) and support.low is not None and support.low is support.high:
        return None if support.low.variables else np.unique(support.low.value)
    return None
