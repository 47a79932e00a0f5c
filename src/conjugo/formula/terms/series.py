"""rw(time) and season(time, period): a level and a repeating pattern that drift."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from conjugo.distributions import Distribution, Normal
from conjugo.distributions.series import RandomWalk, Seasonal
from conjugo.errors import ConjugoError
from conjugo.formula.families.base import WIDTH, scale_prior
from conjugo.formula.syntax import Node
from conjugo.formula.terms.indexed import Indexed
from conjugo.formula.terms.options import Options
from conjugo.ir import Expr
from conjugo.model.times import Clock
from conjugo.tables import Table, factorize

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.defaults.scales import Scales
    from conjugo.formula.predictor import Predictor

_LONGEST_PERIOD = 10_000
_START = 4 * WIDTH  # in spreads: one time may lie much further out than an average does


class Drifting(Indexed):
    """With `by`, each group has its own series, and they share an sd."""

    in_partitions = True
    setting: ClassVar[str]

    def __init__(self, predictor: "Predictor", call: Node) -> None:
        super().__init__(predictor, call)
        self.options = Options(call, ["by"], ["time", self.setting])
        self.time, self.by = self.options.column("time"), self.options.node("by")
        self.times, self.roles = [self.time], {"series": self.by} if self.by else {}
        self.roles["time"] = self.time
        self.groupings = list(self.roles.values())
        self.name += f"({self._arguments()}{f', by={self.by.label}' if self.by else ''})"

    def _arguments(self) -> str:
        raise NotImplementedError

    def _prior(self, sd: Expr, scales: "Scales") -> Distribution:
        raise NotImplementedError

    def learn(self, table: Table, objects: Mapping[str, Any]) -> None:
        labels = factorize(self.time.label, self.predictor.variables.labels(self.time, table))[1]
        if not (clock := Clock(self.time.label, labels)).is_readable:
            self.state["times"] = self.listed_times(self.time, table)
        elif not clock.is_even:
            raise self.options.error(
                f"It moves in equal steps, but the values of {self.time.label} are not evenly spaced, even "
                f"allowing for gaps. Round them, or write gp({self.time.text}) or s({self.time.text})."
            )

    def encode_labels(self, table: Table) -> dict[str, np.ndarray]:
        labels = self.predictor.variables.labels
        return {self.index_name(node, role): labels(node, table) for role, node in self.roles.items()}

    def declare(self, builder: "Builder") -> Expr:
        prefix, scales = self.predictor.prefix, builder.scales[self.predictor.prefix]
        indices = [self.index(builder, self.by, "series")] if self.by else []
        indices.append(self.index(builder, self.time, "time", self.state.get("times", ())))
        sd = builder.scalar([f"sd({self.name})", f"{prefix}sd", "sd"], scale_prior(scales.spread))
        dimensions = [self.dimension(node, role) for role, node in self.roles.items()]
        builder.effects.append(self.name)
        try:
            return builder.model.param(self.name, self._prior(sd, scales), dims=dimensions)[*indices]
        except ConjugoError as error:
            raise self.options.error(str(error)) from None


class Walk(Drifting):
    """It sums to zero if the predictor has an intercept, and else has a level of its own."""

    setting = "order"

    def _arguments(self) -> str:
        self.order = self.options.whole("order", self.options.value("order", 1), 1, 4)
        return self.time.label + (f", order={self.order}" if self.order > 1 else "")

    def _prior(self, sd: Expr, scales: "Scales") -> Distribution:
        fixed, width = self.predictor.fixed, _START * scales.spread
        in_wide = any(term.coding.is_intercept for term in fixed.wide)
        if not (in_wide or any(column.is_intercept for column in fixed.columns)):
            return RandomWalk(sd, self.order, Normal(scales.centre, width))
        return RandomWalk(sd, self.order, Normal(0, width) if self.order > 1 else None, sum_to_zero=True)


class Season(Drifting):
    setting = "period"

    def _arguments(self) -> str:
        self.period = self.options.whole("period", self.options.value("period"), 2, _LONGEST_PERIOD)
        return f"{self.time.label}, {self.period}"

    def _prior(self, sd: Expr, scales: "Scales") -> Distribution:
        return Seasonal(self.period, sd, Normal(0, _START * scales.spread))
