"""ar(time, group, p=1): an autoregression of the residuals of normal rows, or else of a latent series."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo import ir
from conjugo.distributions import Uniform
from conjugo.distributions.serial import Serial, by_series
from conjugo.distributions.series import AR
from conjugo.distributions.stationarity import from_partial_correlations
from conjugo.formula.design import group_labels
from conjugo.formula.expansion import Expander, term_name
from conjugo.formula.families.base import MEAN, scale_prior
from conjugo.formula.syntax import Node, column
from conjugo.formula.terms.indexed import Indexed
from conjugo.formula.terms.options import Options
from conjugo.formula.variables import rows_text
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.model.serial import as_series, hidden_arguments
from conjugo.model.times import Clock, Timing
from conjugo.tables import Table, factorize

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.predictor import Predictor

_HIGHEST_ORDER = 24
_MOST_CELLS_A_ROW, _FEW_CELLS = 50, 20_000  # of the table of latent series by time


class Autoregression(Indexed):
    """In `state`, "series" lists the groups, and "timing" or else "listed" turns labels into times.

    If the times are not evenly spaced, "ranked" has those of each series, and only their order counts.
    A latent series counts its steps from its entry in "starts".
    """

    def __init__(self, predictor: "Predictor", call: Node) -> None:
        super().__init__(predictor, call)
        group = "gr" if any(part.kind == "keyword" and part.value == "gr" for part in call.parts) else "group"
        self.options = options = Options(call, ["cov"], ["time", group, "p"])
        self.time = options.node("time") and options.column("time")
        self.order = options.whole("p", options.value("p", 1), 1, _HIGHEST_ORDER)
        products = Expander(intercept=False).terms(options.column(group)) if options.node(group) else [()]
        self.group = products[-1]  # the innermost of a/b
        self.times = [self.time] if self.time else []
        self.groupings = [*self.group, *self.times]
        response = predictor.response
        is_plain = (response.family.name, response.family.link) == ("normal", "identity")
        self.of_residuals = is_plain and predictor.is_mean and response.additions.keys() <= {"se"}
        self.varies_by_group = not self.of_residuals
        if not (self.time or self.of_residuals):
            raise options.error("A latent series needs the column of times, as in ar(time, group).")

    # Rows

    def _group_labels(self, table: Table) -> np.ndarray:
        return group_labels(self.group, self.predictor.variables, table)

    def _series(self, table: Table, *, keep: bool = False) -> np.ndarray:
        """A code for each row. New groups follow the known ones."""
        if not self.group:
            return np.zeros(len(table), int)
        codes, labels = factorize(term_name(self.group), self._group_labels(table))
        known = list(dict.fromkeys([*self.state["series"], *labels]))
        if keep:
            self.state["series"] = known
        places = {label: at for at, label in enumerate(known)}
        return np.array([places[label] for label in labels], int)[codes]

    def _times(self, time: Node, table: Table) -> Array:
        codes, labels = factorize(time.label, self.predictor.variables.labels(time, table))
        if "timing" in self.state:
            return Timing(*self.state["timing"]).steps(time.label, labels)[codes]
        listed = self.state["listed"]
        for label in (label for label in labels if label not in listed):
            raise self.options.error(f"{label!r} is not among the declared levels of {time.label}.")
        return np.array([listed.index(label) for label in labels], float)[codes]

    def _steps(self, time: Node, table: Table, series: np.ndarray) -> Array:
        """A time between two ranked ones has the step of the later."""
        times = self._times(time, table)
        ranked, starts = self.state.get("ranked"), self.state.get("starts")
        for code, rows in by_series(series) if ranked or starts else ():
            if ranked:
                known = np.array(ranked[code] if code < len(ranked) else [])
                later = np.unique(times[rows][times[rows] > known.max(initial=-np.inf)])
                times[rows] = np.searchsorted(np.append(known, later), times[rows])
            elif starts:
                times[rows] -= starts[code] if code < len(starts) else times[rows].min()
        return times

    def _keep(self, table: Table) -> None:
        """Record the series and times of rows that join the model."""
        series = self._series(table, keep=True)
        if self.time is None or not len(table):
            return
        times = self._times(self.time, table)
        ranked, starts = self.state.get("ranked"), self.state.get("starts")
        for code, rows in by_series(series):
            if starts is not None and code == len(starts):
                starts.append(times[rows].min())
            if ranked is not None:
                ranked += [[]] * (code == len(ranked))
                new = np.setdiff1d(times[rows], ranked[code]).tolist()
                if new and ranked[code] and new[0] < ranked[code][-1]:
                    raise self.options.error("New rows must follow the old ones. Fit them all together.")
                ranked[code] = [*ranked[code], *new]
        if self.of_residuals:
            self._check_distinct(self.time, table, series, times)

    def _check_distinct(self, time: Node, table: Table, series: np.ndarray, times: Array) -> None:
        order, repeated = np.lexsort((times, series)), np.zeros(len(table), bool)
        repeated[order[1:]] = (np.diff(series[order]) == 0) & (np.diff(times[order]) == 0)
        if repeated.any():
            remedy = "Remove one, or name" if self.group else "Name"
            raise self.options.error(
                f"A series has one row for each time, but {time.label} repeats on "
                f"{rows_text(table, repeated)}. {remedy} the columns that tell series apart, as in "
                f"ar({time.text}, a:b)."
            )

    def learn(self, table: Table, objects: Mapping[str, Any]) -> None:
        self.state["series"] = []
        if time := self.time:
            clock = Clock(time.label, factorize(time.label, self.predictor.variables.labels(time, table))[1])
            if clock.is_readable:
                self.state["timing"] = list(clock.timing)
            else:
                self.state["listed"] = self.listed_times(time, table)
            if clock.is_readable and not clock.is_even:
                self.state["ranked"] = []
                self.predictor.formula.notes.append(
                    f"The values of {time.label} are not evenly spaced, so in {self.text} only their order "
                    "counts: each is one step after the last."
                )
            elif not self.of_residuals:
                self.state["starts"] = []
        self._keep(table)
        if np.bincount(self._series(table)).max() <= self.order:
            raise self.options.error(f"It needs a series of at least {self.order + 1} rows.")

    @property
    def _group_node(self) -> Node:
        return column(term_name(self.group))

    def encode_labels(self, table: Table) -> dict[str, np.ndarray]:
        if self.of_residuals or not self.group:
            return {}
        return {self.index_name(self._group_node, "series"): self._group_labels(table)}

    def encode(self, table: Table) -> dict[str, Array]:
        series = self._series(table)
        inputs = {f"_series({self.name})": series.astype(float)} if self.of_residuals else {}
        if self.time is None:
            return inputs
        steps = self._steps(self.time, table, series)
        if not self.of_residuals and (wrong := (steps < 0) | (steps % 1 > 0)).any():
            raise self.options.error(
                f"{self.time.label} on {rows_text(table, wrong)} is before its series starts, or between two "
                "of its steps. Fit a model that has such rows, with no response."
            )
        return inputs | {f"_times({self.name})": steps}

    def extend(self, model: Structure, table: Table) -> Structure:
        self._keep(table)
        return as_series(model)

    # The model

    def _coefficients(self, builder: "Builder") -> Expr:
        """The prior is on the partial autocorrelations, which keeps the series stationary."""
        dimension, prior = f"lag of {self.order}", builder.priors.find(self.name, "ar") or Uniform(-1, 1)
        if dimension not in builder.model.structure.dimensions:
            builder.model.dimension(dimension, range(1, self.order + 1))
        if self.order == 1:
            return builder.param(self.name, prior, (-1, 1), dimension)
        names = [f"_partial({self.name}[{lag + 1}])" for lag in range(self.order)]
        partial = ir.stack([builder.param(name, prior, (-1, 1)) for name in names])
        for name in names:
            builder.described[self.name] = f"{builder.described.pop(name)}, as partial correlations"
        labelled = builder.model.data(f"_lags({self.name})", np.zeros(self.order), dims=dimension)
        return builder.model.derive(self.name, labelled + from_partial_correlations(partial))

    def declare(self, builder: "Builder") -> Expr:
        if self.of_residuals:
            return ir.constant(0)
        prefix, coefficients = self.predictor.prefix, self._coefficients(builder)
        sd = builder.scalar([f"{prefix}sderr", "sderr"], scale_prior(builder.scales[prefix].spread))
        steps = builder.data(f"_times({self.name})")
        length = max(int(steps.value.max()), self.order) + 1
        if length * len(self.state["series"]) > max(_MOST_CELLS_A_ROW * len(steps), _FEW_CELLS):
            raise self.options.error(
                f"The longest series has {length:,} steps, and most have no row. Use a coarser unit of time."
            )
        indices = [self.index(builder, self._group_node, "series")] if self.group else []
        dims = [*(index.attr.dimension for index in indices), length]
        return builder.model.param(f"_{prefix}err", AR(coefficients, sd), dims=dims)[*indices, steps]

    def adjust(self, builder: "Builder", arguments: dict[str, Expr]) -> dict[str, Expr]:
        if not self.of_residuals:
            return arguments
        by_row = {"mean": arguments[MEAN], "sd": arguments["sigma"]}
        by_row = {name: expr if expr.shape else expr[None] for name, expr in by_row.items()}
        by_row |= {"series": builder.data(f"_series({self.name})")}
        by_row |= {"steps": builder.data(f"_times({self.name})")} if self.time else {}
        serial = Serial.unchecked(coefficients=self._coefficients(builder), **by_row)
        response = self.predictor.response
        for name, expr in hidden_arguments(response.name, serial).items():
            builder.model.derive(name, expr)
        mean, sd = serial.one_step(builder.inputs[response.name])
        return arguments | {MEAN: mean, "sigma": sd}
