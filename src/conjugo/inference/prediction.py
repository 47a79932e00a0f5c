"""The posterior predictive at old or new rows, and the prior predictive."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.errors import ConjugoError
from conjugo.inference import forecasting
from conjugo.inference.imputation import complete, has_missing_parts
from conjugo.inference.options import check_count
from conjugo.inference.predicted import as_predicted
from conjugo.inference.predictor import BLOCK, MISSING_STREAM, PRIOR_STREAM, Ask, Predictor
from conjugo.inference.simulation import draw_parameters, generative
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Parameter, Structure
from conjugo.model.encoding import Encoder
from conjugo.model.growth import Growth
from conjugo.model.new_rows import NewRows
from conjugo.model.partitioned import absent_inputs, require_rows
from conjugo.model.responses import is_measurement, joined_names, split
from conjugo.model.structure import variables_of
from conjugo.reduce import Plan, make_plan
from conjugo.reduce.discrete.elimination import is_discrete
from conjugo.results import Marginal, Posterior
from conjugo.results.categories import Categories, categories_of
from conjugo.results.marginal import Labels
from conjugo.results.prediction import Chances, Conditional, Prediction
from conjugo.tables import Label


class _FromPrior(Predictor):
    def __init__(self, model: Structure, count: int, entropy: int) -> None:
        self._responses = {term.name: term for term in model.observations}
        self._parameters = draw_parameters(model, count, np.random.default_rng([entropy, PRIOR_STREAM]))
        super().__init__(model, (1, count), entropy, [term.value.size for term in model.observations])

    def _value(self, name: str, rows: range, known: dict[str, Array]) -> Array:
        if name in self._parameters:
            return self._parameters[name][rows.start : rows.stop]
        term = self._responses[name]
        return self._draw(name, term.distribution, term.shape, rows, known)


class _AtFittedRows(Predictor):
    def __init__(self, posterior: Posterior, entropy: int, widths: Iterable[int]) -> None:
        self.posterior = posterior
        super().__init__(posterior.model, (posterior.sample.chains, posterior.sample.length), entropy, widths)
        self._origin = posterior.origin

    def _value(self, name: str, rows: range, known: dict[str, Array]) -> Array:
        return self.posterior.values([name])[name][rows.start : rows.stop]

    def _exact(self, ask: Ask, names: frozenset[str]) -> Distribution | None:
        return ask(self.posterior.plan)

    def _drawn_afresh(self, names: frozenset[str]) -> list[Parameter]:
        return []

    def _can_hold(self, names: frozenset[str]) -> bool:
        is_fitted = names <= self.model().parameters.keys()
        return is_fitted and 8 * self._block * sum(p.symbol.size for p in self._drawn_afresh(names)) <= BLOCK

    def joint_values(self, names: Iterable[str]) -> dict[str, Array]:
        names = frozenset(names)
        is_fitted = names <= self._model.parameters.keys() and not self._drawn_afresh(names)
        return self.posterior.values(names) if is_fitted else super().joint_values(names)

    def _response_draws(self, term: Observation, values: dict[str, Array], rows: range) -> Array:
        drawn = super()._response_draws(term, values, rows)
        if not has_missing_parts(term):
            return drawn
        stream = [self._entropy, MISSING_STREAM, self._streams[term.name], rows.start]
        return complete(term, values, drawn, np.random.default_rng(stream))


class _AtNewRows(_AtFittedRows):
    """Effects of unseen labels, and parameters of new rows, are drawn from their priors given the rest."""

    def __init__(self, posterior: Posterior, entropy: int, rows: NewRows) -> None:
        self.rows, self.growth = rows, Growth(rows)
        self._plans: dict[frozenset[Parameter], Plan] = {}
        self.terms = [self._missing_response(term) for term in rows.responses]
        self._paths = forecasting.Paths(self.growth)
        self._check_population()
        grown = [parameter.symbol.size for parameter in self._new_parameters]
        grown += [math.prod(self.growth.whole.shape(term.value)) for term in rows.responses if rows.continued]
        super().__init__(posterior, entropy, [*(term.value.size for term in self.terms), *grown])
        for check in (forecasting.check_looks_back, forecasting.check_within_bases):
            check(self.growth, posterior, lambda names, count: self._values(names, range(count), {}))

    @property
    def _new_parameters(self) -> list[Parameter]:
        return [*self.growth.parameters.values(), *self.growth.fresh.values()]

    def _drawn_afresh(self, names: frozenset[str]) -> list[Parameter]:
        return [parameter for parameter in self._new_parameters if parameter.name in names]

    def _goes_by_rows(self, term: Observation) -> bool:
        return not self._paths.names and super()._goes_by_rows(term)

    def model(self) -> Structure:
        return replace(self.rows.structure, dimensions=self.growth.dimensions).adding(*self._new_parameters)

    def _missing_response(self, term: Observation) -> Observation:
        table = self.rows.alignment.rows(term)
        part = self.growth.part(table)
        nothing = ir.constant(np.broadcast_to(np.nan, part.shape(term.value)))
        if (
            term.distribution.continues
            and table is not None
            and table == self.rows.alignment.of(term.value)[-1]
        ):
            distribution: Distribution = forecasting.Forecast.of(term, self.growth, table)
        else:
            distribution = part.distribution(term.distribution)
        return Observation(term.name, distribution, nothing, (None,) * nothing.ndim)

    def _response_draws(self, term: Observation, values: dict[str, Array], rows: range) -> Array:
        if (path := self._paths.names.get(term.name)) is None:
            return super()._response_draws(term, values, rows)
        return self._paths.new_rows(term.name, self._values([path], rows, values)[path])

    def _check_population(self) -> None:
        structure = self.rows.structure
        for name in [*self.growth.parameters, *self.growth.fresh]:
            if (parameter := structure.parameters.get(name)) is None:
                continue
            factors = [factor.name for factor in structure.factors if name in variables_of(factor)]
            goes_on = (
                self.growth.is_longer(name)
                and self.growth.parameters[name].shape[:-1] == parameter.shape[:-1]
            )
            if factors or parameter.ordered or not (parameter.distribution.proper or goes_on):
                kind = "an ordered" if parameter.ordered else "an improper"
                why = f"an add_logp term, {factors[0]}" if factors else f"{kind} prior"
                axis = next(
                    axis for axis in self.rows.alignment.of(parameter.symbol) if axis in self.growth.axes
                )
                raise ConjugoError(
                    f"{name} has {why}, so there is no population from which to draw it for more of "
                    f"{self.rows.subject(axis)}. {' '.join(self.rows.notes)} Keep to those that were fitted, "
                    "or give it a prior such as Normal(mu, tau).".replace("  ", " ")
                )

    def _value(self, name: str, rows: range, known: dict[str, Array]) -> Array:
        if name in self._paths.names.values():
            given, generator = (
                self._values(self._paths.given, rows, known),
                self._generator(min(self._paths.names), rows),
            )
            known |= self._paths.simulate(given, len(rows), generator)
            return known[name]
        if self.growth.is_longer(name):
            parameter, fitted = self.growth.parameters[name], super()._value(name, rows, known)
            given = self._values(parameter.distribution.variables, rows, known)
            return forecasting.continued(parameter, fitted, given, self._generator(name, rows))
        new = {**self.growth.parameters, **self.growth.fresh}
        source = next((key for key, parameter in new.items() if parameter.name == name), None)
        if source is None:
            return super()._value(name, rows, known)
        drawn = self._draw(source, new[source].distribution, new[source].shape, rows, known)
        if source in self.growth.parameters:
            fitted = super()._value(name, rows, known)
            drawn[tuple(map(slice, fitted.shape))] = fitted
        return drawn

    def _exact(self, ask: Ask, names: frozenset[str]) -> Distribution | None:
        plan, new = self.posterior.plan, self._new_parameters
        if self.growth.continues:
            return None
        if names.isdisjoint(parameter.name for parameter in new) and (found := ask(plan)) is not None:
            return found
        if plan.sampled:
            return None
        if frozenset(new) not in self._plans:
            compact = self.growth.carry(plan.compact, new).adding(*self.terms)
            self._plans[frozenset(new)] = make_plan(compact, thorough=True)
        return ask(self._plans[frozenset(new)])

    def labels(self, expr: Expr, table: int | None) -> Labels:
        def along(axis: int | None, length: int) -> Any:
            names = self.rows.alignment.dimensions(axis)
            labels = self.growth.dimensions[names[0]] if names else None
            if table is None or axis != table:
                return labels if labels and len(labels) == length else None
            codes = self.rows.extensions[table].codes
            return None if codes is None or labels is None else tuple(labels[code] for code in codes)

        return tuple(map(along, self.rows.alignment.of(expr), self.growth.part(table).shape(expr)))

    def quantity(self, name: str, expr: Expr) -> Marginal:
        rows, alignment = self.rows, self.rows.alignment
        table = next((axis for axis in alignment.of(expr) if axis in rows.tables), None)
        nodes = alignment.walk(rows.ancestors([expr], self.growth.axes), self.growth.axes)
        priors = [p for p in rows.structure.parameters.values() if p.symbol in set(nodes)]
        rows.check_links([*nodes, *priors], self.growth.axes)
        rebuilt = self.growth.part(table)(expr)
        self._check_population()
        return self.expression(
            name, rebuilt, self.labels(expr, table), discrete=is_discrete(rows.structure, expr)
        )


Response = tuple[Observation, Labels, Categories | None]


def _one_by_one(
    predictor: Predictor, model: Structure, responses: Iterable[Response]
) -> Iterator[tuple[Response, Callable[[], Marginal]]]:
    """Each of `Structure.responses`, with what makes its marginal."""
    joined = {term.name: joined_names(term) for term in model.observations}
    for term, labels, categories in responses:
        if joined[term.name]:
            for at, part in enumerate(split(term, joined[term.name])):
                yield (part, labels[:-1], None), partial(predictor.column, term, at, part.name, labels[:-1])
        elif not is_measurement(term.name):
            yield (term, labels, categories), partial(predictor.response, term, labels, categories)


def _assembled(
    predictor: Predictor,
    model: Structure,
    responses: Iterable[Response],
    quantities: Mapping[str, Callable[[], Marginal]],
    listed: Sequence[str] = (),
    unseen: Mapping[str, tuple[Label, ...]] | None = None,
    notes: Sequence[str] = (),
) -> Prediction:
    """`listed` are the quantities to show before the responses."""
    makers, expected, chances, notes = dict(quantities), {}, {}, list(notes)
    conditionals = {}
    for (term, labels, categories), maker in _one_by_one(predictor, model, responses):
        conditionals[term.name] = Conditional(
            term, labels, predictor.model, predictor.joint_values, predictor.expression
        )
        makers[term.name] = maker
        expected[term.name] = partial(predictor.expected, term, labels, categories)
        if categories is None:
            continue
        table = partial(predictor.probabilities, term, len(categories.labels))
        chances[term.name] = Chances(
            categories, table, partial(predictor.probability, term, labels, categories)
        )
        if categories.values == (0, 1) != categories.labels and categories.has_mean:
            notes.append(
                f"{term.name} is given as 1 for {categories.labels[1]} and 0 for {categories.labels[0]}."
            )
    return Prediction([*listed, *expected], makers, expected, unseen, notes, chances, conditionals)


def _declared(model: Structure, encoder: Encoder | None) -> dict[str, tuple[Labels, Categories | None]]:
    return {
        term.name: (model.labels(term.dims or (None,) * term.value.ndim), categories_of(model, term, encoder))
        for term in model.observations
    }


def predict(posterior: Posterior, new: Any, entropy: int, encoder: Encoder | None = None) -> Prediction:
    """The posterior predictive at the fitted rows, at the rows in `new`, or at that many new rows.

    `new` is encoded already. The `encoder` only says what coded responses stand for.
    """
    model = posterior.model
    if not model.observations:
        raise ConjugoError("The model has no response to predict. Declare one with m.observe.")
    if new is not None:
        return _at_new_rows(posterior, new, entropy, encoder)
    require_rows(model, "Prediction at the fitted rows", "Pass the rows to predict as new=.")
    predictor = _AtFittedRows(posterior, entropy, [term.value.size for term in model.observations])
    declared = _declared(model, encoder)
    responses = [(term, *declared[term.name]) for term in model.observations]
    return _assembled(
        predictor, model, responses, {name: partial(posterior.marginal, name) for name in model.quantities}
    )


def _at_new_rows(posterior: Posterior, new: Any, entropy: int, encoder: Encoder | None) -> Prediction:
    summaries = {term.name for term in posterior.model.observations if not ir.is_absent(term.value)}
    if not summaries.isdisjoint(absent_inputs(posterior.model)):
        raise ConjugoError(
            "An estimate from partitioned rows keeps only their summary. Predict from m.fit()."
        )
    rows = NewRows(as_predicted(posterior.model, new), new, updating=False)
    predictor = _AtNewRows(posterior, entropy, rows)
    makers: dict[str, Callable[[], Marginal]] = {
        name: partial(predictor.quantity, name, expr) for name, expr in rows.structure.quantities.items()
    }
    declared = _declared(posterior.model, encoder)
    responses = [
        (term, predictor.labels(old.value, rows.alignment.rows(old)), declared[term.name][1])
        for old, term in zip(rows.responses, predictor.terms, strict=True)
    ]
    left_out = [term.name for term in rows.structure.observations if term not in rows.responses]
    notes = [f"{name} is not predicted, as none of its inputs were supplied." for name in left_out]
    return _assembled(predictor, posterior.model, responses, makers, (), rows.unseen, [*rows.notes, *notes])


def prior_predictive(
    structure: Structure, draws: int, entropy: int, encoder: Encoder | None = None
) -> Prediction:
    """Joint draws of the parameters, derived quantities and responses, as one chain."""
    check_count("draws", draws)
    require_rows(structure, "The prior predictive")
    model, declared = generative(structure), _declared(structure, encoder)
    predictor = _FromPrior(model, draws, entropy)

    def quantity(name: str) -> Marginal:
        written, expr = structure.quantity(name), model.quantity(name)
        discrete = expr is written and is_discrete(structure, written)
        return predictor.expression(
            name, expr, structure.labels(structure.dims_of(written)), discrete=discrete
        )

    responses = [(term, *declared[term.name]) for term in model.observations]
    flat = [name for name, parameter in structure.parameters.items() if not parameter.distribution.proper]
    notes = [f"{name} has a flat start, so it is drawn as if it had start=0." for name in flat]
    quantities = {name: partial(quantity, name) for name in model.quantities}
    return _assembled(predictor, structure, responses, quantities, model.reported, notes=notes)
