"""What effects and means share: the rows, their weights and subgroups, and the values that they are given."""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conjugo.distributions.recorded import recorded
from conjugo.errors import ConjugoError, listed, unknown_name
from conjugo.inference.questions import outcomes
from conjugo.inference.questions.averages import Summation, Total
from conjugo.inference.questions.groups import Groups
from conjugo.inference.questions.integration import deviations, prepared
from conjugo.inference.questions.latent import exposed, filled_sources, with_true_values
from conjugo.inference.questions.population import Population, Setting
from conjugo.inference.questions.predictors import Facts, chosen_response, input_of, require_facts, yes_or_no
from conjugo.inference.questions.rows import Rows, fitted_rows, given_rows
from conjugo.ir import Array
from conjugo.model import Observation
from conjugo.model.encoding import Encoder
from conjugo.results import Posterior
from conjugo.results.answers import Answer, Axis
from conjugo.results.categories import categories_of
from conjugo.results.posterior import POINT_ESTIMATE
from conjugo.tables import as_numbers
from conjugo.tables.matching import match_label

_MOST_NUMBERS = 1 << 27  # in an answer's draws
_UNDETERMINED = (
    "Blank entries have no rows, or need combinations of levels that the fitted rows cannot determine."
)


@dataclass(frozen=True)
class Request:
    """The options that `Fit.effect` and `Fit.means` share."""

    by: str | Sequence[str] | None = None
    at: Mapping[str, Any] | None = None
    over: Any = None
    weights: Any = None
    groups: str | None = None
    time: Any = None
    response: str | None = None

    @property
    def subgroups(self) -> list[str]:
        names = [self.by] if isinstance(self.by, str) else [] if self.by is None else self.by
        if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
            raise ConjugoError(f"by must name a column or list several, as in by='arm', not {self.by!r}.")
        return list(dict.fromkeys(names))

    @property
    def held(self) -> dict[str, Any]:
        if not isinstance(self.at, Mapping | None):
            raise ConjugoError(f'at must map predictors to values, as in at={{"age": 40}}, not {self.at!r}.')
        return dict(self.at or {})


def checked_values(name: str, facts: Facts, given: Any) -> list[Any]:
    """One value or several for a predictor, as numbers or as the fit spells its levels."""
    values = list(given) if np.ndim(given) else [given]
    if "levels" in facts:
        levels = facts["levels"]
        answers = yes_or_no(levels)
        found = [
            answers[int(v)] if answers and isinstance(v, bool | np.bool_) else match_label(v, levels)
            for v in values
        ]
        for value in (value for value in found if value not in levels):
            raise unknown_name(f"level of {name} called", value, levels)
    else:
        found = as_numbers(name, values).tolist()
        if np.ndim(found) != 1 or not np.isfinite(found).all():
            raise ConjugoError(f"at needs a finite number for {name}, or a list of them, not {given!r}.")
    if not found or len(set(found)) < len(found):
        raise ConjugoError(f"at must list at least one value of {name}, and each only once.")
    return found


def all_values(name: str, facts: Facts) -> list[Any]:
    if (values := facts.get("levels", facts.get("values"))) is None:
        raise ConjugoError(f"{name} has many values. Choose some, as in at={{{name!r}: [1, 2]}}.")
    return yes_or_no(values) or list(values)


def _axis(name: str, facts: Facts, values: Sequence[Any]) -> Axis:
    return Axis(name, tuple(values)) if "levels" in facts else Axis.of_numbers(name, values)


class Question:
    """Averages for each combination of the values in `at`, within each combination of the `subgroups`.

    `varied` maps a further column that the caller will set to one of its values, or take a `slope` in.
    """

    def __init__(
        self,
        posterior: Posterior,
        encoder: Encoder,
        request: Request,
        varied: Mapping[str, Any],
        *,
        hazard: bool = False,
        slope: bool = False,
    ) -> None:
        self.posterior, self._encoder, model = posterior, encoder, posterior.model
        self._fitted = chosen_response(model, request.response)
        if len(self._fitted.shape) <= self._fitted.distribution.event_ndim:
            raise ConjugoError(
                f"{self._fitted.name} is a single value or one series, so it has no rows to average."
            )
        self._facts = {name: require_facts(model, encoder, name) for name in [*request.held, *varied]}
        self._held = {
            name: checked_values(name, self._facts[name], one) for name, one in request.held.items()
        }
        self._listed = [name for name, given in request.held.items() if np.ndim(given)]
        self._groups = None if request.groups is None else Groups(posterior, encoder, request.groups)
        self._unused = list(self._groups.columns) if self._groups else []
        self._check_not_pooled()
        self.rows = self._read_rows(request, {name: own[0] for name, own in self._held.items()}, varied)
        self.population = self._population(request.time, hazard, self._held if slope else self._facts)
        self.title = self.population.outcome.title
        sample = posterior.sample
        self.summation = Summation(self.population, self.rows.values, sample.count, sample.entropy)
        self._subgroups, self._cells = self._read_subgroups(request.subgroups)

    def _check_not_pooled(self) -> None:
        pooled, inputs = self._groups.pooled if self._groups else [], self.posterior.model.inputs
        for name in self._facts:
            if name in self._unused or (
                name in inputs and not self._encoder.formula and inputs[name].attr.dimension in pooled
            ):
                raise ConjugoError(
                    f"groups= takes the effects of {name} out, so its labels cannot be compared."
                )

    def _read_rows(self, request: Request, held: Mapping[str, Any], varied: Mapping[str, Any]) -> Rows:
        posterior = self._groups.for_means() if self._groups else self.posterior
        if request.over is None:
            return fitted_rows(
                posterior, self.posterior.model, self._encoder, self._fitted.name, request.weights
            )
        replaced = {**(self._groups.columns if self._groups else {}), **held}
        return given_rows(
            posterior, self._encoder, self._fitted.name, request.over, request.weights, replaced, varied
        )

    def _outcome(self, term: Observation, time: Any, hazard: bool) -> outcomes.Outcome:
        if hazard:
            usual = np.nanmedian(self._fitted.value.value) if time is None else time
            return outcomes.log_hazard(term, usual)
        if time is not None:
            return outcomes.survival(term, time)
        model = self.posterior.model
        categories = categories_of(model, self._fitted, self._encoder)
        return outcomes.expected(model, replace(term, dims=self._fitted.dims), categories)

    def _population(self, time: Any, hazard: bool, replaced: Collection[str]) -> Population:
        rows, model = self.rows, self.posterior.model
        names = model.inputs if self._encoder.formula else [input_of(model, name) for name in self._facts]
        term = replace(rows.term, distribution=recorded(rows.term.distribution))
        term, blocked = exposed(*with_true_values(rows.model, term, self._encoder, replaced), names)
        outcome = self._outcome(term, time, hazard)
        if outcome.distribution is None:
            expressions, quadrature = prepared(outcome.expressions, rows.values)
            outcome = replace(outcome, expressions=tuple(expressions), quadrature=quadrature)
        elif deviations(outcome.expressions):
            raise ConjugoError(
                f"The mean of {term.name} has no closed form, so it cannot be averaged over new groups. Use "
                'groups="typical", or leave groups= out.'
            )
        return Population(
            rows.model, term, outcome, self._encoder, filled_sources(rows.sources, self._encoder), blocked
        )

    def _read_subgroups(self, names: Sequence[str]) -> tuple[list[Axis], np.ndarray]:
        """Their axes, and each row's position among all their combinations."""
        axes, cells = [], np.zeros(self.population.count, np.int64)
        for name in names:
            if name in self._held:
                raise ConjugoError(
                    f"{name} is in both by and at. Keep one: a list in at gives an entry for each."
                )
            axis, codes = self.rows.subgroups(name)
            axes.append(axis)
            self.check_size(axes)
            cells = cells * len(axis.labels) + codes
        return axes, cells

    def use_subgroups(self, axes: list[Axis]) -> None:
        """Those of more rows than these, which may have further labels."""
        own = np.unravel_index(self._cells, [len(axis.labels) for axis in self._subgroups]) if axes else ()
        self._cells = np.zeros_like(self._cells)
        for codes, ours, axis in zip(own, self._subgroups, axes, strict=True):
            places = {label: at for at, label in enumerate(axis.labels)}
            moved = np.array([places[label] for label in ours.labels])
            self._cells = self._cells * len(axis.labels) + moved[codes]
        self._subgroups = axes

    @property
    def subgroup_weights(self) -> Array:
        count = math.prod(len(axis.labels) for axis in self._subgroups)
        return np.asarray(np.bincount(self._cells, self.rows.weights, count), float)

    def averaged(self, average: Callable[["Question"], Array]) -> Array:
        """`average` gives `sums` of whole lists of `totals`. Partitioned rows are averaged where they are."""
        return average(self)

    @property
    def axes(self) -> list[Axis]:
        return [
            *(_axis(name, self._facts[name], self._held[name]) for name in self._listed),
            *self._subgroups,
        ]

    def check_size(self, axes: Sequence[Axis], more: int = 1) -> None:
        size = math.prod(len(axis.labels) for axis in axes) * self.population.outcome.size * more
        if size > (most := _MOST_NUMBERS // self.summation.count):
            raise ConjugoError(
                f"The answer would have {size:,} entries, and the limit is {most:,}. Ask for fewer."
            )

    def setting(self, values: Mapping[str, Any]) -> Setting:
        setting = {name: self.population.code(name, value) for name, value in values.items()}
        self.population.check_changes(setting)
        return setting

    def _cell_totals(self, ignored: Sequence[str]) -> list[Total | None]:
        """For each subgroup its distinct rows, with weights that sum to 1."""
        population, weights, cells = self.population, self.rows.weights, self._cells
        sums = self.subgroup_weights
        count = len(sums)
        if not population.separate:
            every = np.arange(population.count)
            return [
                Total(every, weights * (cells == at) / own, {}) if own else None
                for at, own in enumerate(sums)
            ]
        used = np.flatnonzero(weights)
        rows, sets = population.distinct(used, [*ignored, *self._unused], cells if count > 1 else None)
        merged, order = np.bincount(sets, weights[used]), np.argsort(cells[rows], kind="stable")
        parts = np.split(order, np.searchsorted(cells[rows[order]], np.arange(1, count)))
        return [
            Total(rows[at], merged[at] / own, {}) if own else None
            for at, own in zip(parts, sums, strict=True)
        ]

    def totals(self, replaced: Sequence[str] = ()) -> list[Total | None]:
        """One for each element along `axes`. The caller will set the `replaced` columns in every row."""
        self.check_size(self.axes)
        cells = self._cell_totals([*self._held, *replaced])
        combinations = itertools.product(*self._held.values())
        settings = [self.setting(dict(zip(self._held, values, strict=True))) for values in combinations]
        return [cell and replace(cell, setting=setting) for setting in settings for cell in cells]

    def determined(self, total: Total | None) -> Total | None:
        """None unless the fitted rows determine every term of it."""
        if total is None or not all(self.population.estimable(total.rows, s).all() for s in total.settings):
            return None
        return total

    def sums(self, totals: Sequence[Total | None]) -> Array:
        """Shaped (draw, total, outcome)."""
        totals = list(map(self.determined, totals))
        sums, known = self.summation(totals), [total is not None for total in totals]
        if self.rows.is_filled and self.population.kept_groups:
            raise ConjugoError(
                f"These values make labels of {listed(self.population.kept_groups)} that the fit has "
                f"not met. Give the table in over a column for each of {listed(self._facts)}."
            )
        if not np.isfinite(sums[:, known]).all():
            raise ConjugoError(
                f"{self.population.outcome.subject} is infinite or undefined in some rows or draws. Check "
                "the values in at and over; for a time to an event, ask for survival at a time, with time=."
            )
        return sums

    def _notes(self, draws: Array) -> list[str]:
        notes = [*self.rows.notes, *(self._groups.notes if self._groups else [])]
        for name, values in self._held.items():
            low, high = self._facts[name].get("low"), self._facts[name].get("high")
            if low is not None and not low <= min(values) <= max(values) <= high:
                notes.append(f"This extrapolates: in the fitted rows {name} runs from {low:g} to {high:g}.")
        for name in sorted(self.population.kept_groups):
            notes.append(
                f"A row that the change puts in a {name} that was never fitted keeps its own {name}."
            )
        notes += [_UNDETERMINED] if np.isnan(draws[0]).any() else []
        notes += [POINT_ESTIMATE] if self.posterior.sample.from_point_estimate else []
        return notes + (
            [] if self.posterior.diagnostics.ok else ["The fit's diagnostics failed: do not rely on this."]
        )

    def answer(
        self, name: str, heading: str, draws: Array, first: Sequence[Axis] = (), **options: Any
    ) -> Answer:
        """`draws` run over the `first` axes, then `axes`, then the outcomes."""
        if np.isnan(draws[0]).all():
            raise ConjugoError(
                f"The fitted rows do not determine {name}, since it needs combinations of the predictors "
                "that never occur. Keep to those that do, with by= or at=."
            )
        outcome, sample = self.population.outcome, self.posterior.sample
        axes = [*first, *self.axes, *([outcome.axis] if outcome.axis else [])]
        held = [
            f"{key} = {_axis(key, self._facts[key], own).labels[0]}"
            for key, own in self._held.items()
            if key not in self._listed
        ]
        within = (
            f" within each {' and '.join(axis.name for axis in self._subgroups)}" if self._subgroups else ""
        )
        heading += (
            f", averaged over {self.rows.description}{within}{', with ' if held else ''}{', '.join(held)}."
        )
        shaped = draws.reshape(sample.chains, sample.length, *(len(axis.labels) for axis in axes))
        return Answer(name, shaped, axes, heading, self._notes(draws), self.posterior.origin, **options)
