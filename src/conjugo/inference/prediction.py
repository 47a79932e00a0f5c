"""The posterior predictive at old or new rows, and the prior predictive."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.errors import ConjugoError
from conjugo.inference.options import check_count
from conjugo.inference.simulation import draw, generative, simulate
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Parameter, Structure
from conjugo.model.growth import Growth
from conjugo.model.new_rows import NewRows
from conjugo.model.structure import depends_on
from conjugo.reduce import Plan, make_plan
from conjugo.results import Marginal, Posterior
from conjugo.results.marginal import Labels
from conjugo.results.prediction import Predicted, Prediction

_BLOCK = 1 << 21  # numbers in a block of draws
_PREDICTION_STREAM, _PRIOR_STREAM = 2, 3  # a fit with the same seed must not share its random numbers

_MEANS: dict[str, Callable[[Any], Expr]] = {
    "Normal": lambda terms: terms["loc"],
    "MultivariateNormal": lambda terms: terms["loc"],
    "Bernoulli": lambda terms: terms["p"],
    "Binomial": lambda terms: terms["n"] * terms["p"],
    "Multinomial": lambda terms: terms["n"][..., None] * terms["p"],
    "Poisson": lambda terms: terms["rate"],
}


def _family_mean(term: Observation, values: dict[str, Array], count: int) -> Array:
    means = np.asarray(term.distribution.at_draws(values, count, term.shape).mean())
    if np.isnan(means).any():
        raise ConjugoError(
            f"{term.name} has no expected value, since {term.distribution!r} has no mean at some or all "
            "draws. Use the median of the prediction."
        )
    return np.broadcast_to(means, (count, *term.shape))


class _AtFittedRows:
    """Marginals of responses and expressions, made a block of draws at a time."""

    def __init__(self, posterior: Posterior, entropy: int, widths: Iterable[int]) -> None:
        self.posterior, self._entropy = posterior, entropy
        self._block = max(1, _BLOCK // max([1, *widths]))
        self._streams = {term.name: at for at, term in enumerate(posterior.model.terms)}

    def _generator(self, name: str, rows: range) -> np.random.Generator:
        """A stream for each variable and block, so that draws do not depend on the order of asking."""
        return np.random.default_rng([self._entropy, _PREDICTION_STREAM, self._streams[name], rows.start])

    def _fitted(self, name: str, rows: range) -> Array:
        return self.posterior.values([name])[name][rows.start : rows.stop]

    def _values(self, names: Iterable[str], rows: range, known: dict[str, Array]) -> dict[str, Array]:
        return {name: self._fitted(name, rows) for name in names}

    def _exact(
        self, ask: Callable[[Plan], Distribution | None], names: frozenset[str]
    ) -> Distribution | None:
        return ask(self.posterior.plan)

    def _marginal(
        self,
        name: str,
        shape: ir.Shape,
        names: frozenset[str],
        compute: Callable[[dict[str, Array], range], Array],
        ask: Callable[[Plan], Distribution | None],
        **options: Any,
    ) -> Marginal:
        sample = self.posterior.sample

        def blocks() -> Iterator[Array]:
            for start in range(0, sample.count, self._block):
                rows = range(start, min(start + self._block, sample.count))
                yield compute(self._values(names, rows, {}), rows)

        layout = sample.chains, sample.length
        return Predicted(name, shape, layout, blocks, exact=partial(self._exact, ask, names), **options)

    def response(self, term: Observation, labels: Labels) -> Marginal:
        name, distribution = term.name, term.distribution

        def compute(values: dict[str, Array], rows: range) -> Array:
            return draw(name, distribution, term.shape, values, len(rows), self._generator(name, rows))

        return self._marginal(
            name,
            term.shape,
            distribution.variables,
            compute,
            lambda plan: plan.predictive(distribution),
            labels=labels,
            bounds=distribution.support.bounds(),
        )

    def expression(self, name: str, expr: Expr, labels: Labels) -> Marginal:
        return self._marginal(
            name,
            expr.shape,
            expr.variables,
            lambda values, rows: ir.evaluate_draws([expr], values, len(rows))[0],
            lambda plan: plan.law(expr),
            labels=labels,
            bounds=ir.bounds(expr),
        )

    def expected(self, term: Observation, labels: Labels) -> Marginal:
        name, distribution = f"mean({term.name})", term.distribution
        if distribution.family in _MEANS:
            mean = _MEANS[distribution.family](distribution.terms)
            return self._marginal(
                name,
                term.shape,
                mean.variables,
                lambda values, rows: ir.evaluate_draws(
                    [ir.broadcast_to(mean, term.shape)], values, len(rows)
                )[0],
                lambda plan: plan.law(mean),
                labels=labels,
                bounds=ir.bounds(mean),
            )
        _family_mean(term, self._values(distribution.variables, range(1), {}), 1)
        return self._marginal(
            name,
            term.shape,
            distribution.variables,
            lambda values, rows: _family_mean(term, values, len(rows)),
            lambda plan: None,
            labels=labels,
            bounds=distribution.support.bounds()._replace(integer=False),
        )


class _AtNewRows(_AtFittedRows):
    """Effects of unseen labels, and parameters of new rows, are drawn from their priors given the rest."""

    def __init__(self, posterior: Posterior, entropy: int, rows: NewRows) -> None:
        self.rows, self.growth = rows, Growth(rows)
        self._plans: dict[frozenset[Parameter], Plan] = {}
        self.terms = [self._missing_response(term) for term in rows.responses]
        self._check_population()
        grown = (parameter.symbol.size for parameter in self._new_parameters)
        super().__init__(posterior, entropy, [*(term.value.size for term in self.terms), *grown])

    @property
    def _new_parameters(self) -> list[Parameter]:
        return [*self.growth.parameters.values(), *self.growth.fresh.values()]

    def _missing_response(self, term: Observation) -> Observation:
        part = self.growth.part(self.rows.alignment.rows(term))
        nothing = ir.constant(np.broadcast_to(np.nan, part.shape(term.value)))
        return Observation(term.name, part.distribution(term.distribution), nothing, (None,) * nothing.ndim)

    def _check_population(self) -> None:
        structure = self.rows.structure
        for name in [*self.growth.parameters, *self.growth.fresh]:
            if (parameter := structure.parameters.get(name)) is None:
                continue
            factors = [factor.name for factor in structure.factors if depends_on(factor, name)]
            if factors or parameter.ordered or not parameter.distribution.proper:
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

    def _values(self, names: Iterable[str], rows: range, known: dict[str, Array]) -> dict[str, Array]:
        for name in names:
            if name not in known:
                known[name] = self._value(name, rows, known)
        return known

    def _value(self, name: str, rows: range, known: dict[str, Array]) -> Array:
        new = {**self.growth.parameters, **self.growth.fresh}
        source = next((key for key, parameter in new.items() if parameter.name == name), None)
        if source is None:
            return self._fitted(name, rows)
        prior, shape = new[source].distribution, new[source].shape
        values = self._values(prior.variables, rows, known)
        drawn = draw(source, prior, shape, values, len(rows), self._generator(source, rows))
        if source in self.growth.parameters:
            fitted = self._fitted(name, rows)
            drawn[tuple(map(slice, fitted.shape))] = fitted
        return drawn

    def _exact(
        self, ask: Callable[[Plan], Distribution | None], names: frozenset[str]
    ) -> Distribution | None:
        plan, new = self.posterior.plan, self._new_parameters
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
        return self.expression(name, rebuilt, self.labels(expr, table))


def _at_fitted_rows(posterior: Posterior, entropy: int) -> Prediction:
    model = posterior.model
    predictor = _AtFittedRows(posterior, entropy, [term.value.size for term in model.observations])
    labelled = [(term, model.labels(term.dims or (None,) * term.value.ndim)) for term in model.observations]
    makers: dict[str, Callable[[], Marginal]] = {
        name: partial(posterior.marginal, name) for name in model.quantities
    }
    makers |= {term.name: partial(predictor.response, term, labels) for term, labels in labelled}
    expected = {term.name: partial(predictor.expected, term, labels) for term, labels in labelled}
    return Prediction([term.name for term in model.observations], makers, expected)


def predict(posterior: Posterior, new: Any, entropy: int) -> Prediction:
    """The posterior predictive at the fitted rows, at the rows in `new`, or at that many new rows."""
    if not posterior.model.observations:
        raise ConjugoError("The model has no response to predict. Declare one with m.observe.")
    if new is None:
        return _at_fitted_rows(posterior, entropy)
    rows = NewRows(posterior.model, new, updating=False)
    predictor = _AtNewRows(posterior, entropy, rows)
    makers: dict[str, Callable[[], Marginal]] = {
        name: partial(predictor.quantity, name, expr) for name, expr in rows.structure.quantities.items()
    }
    expected = {}
    for old, term in zip(rows.responses, predictor.terms, strict=True):
        labels = predictor.labels(old.value, rows.alignment.rows(old))
        makers[term.name] = partial(predictor.response, term, labels)
        expected[term.name] = partial(predictor.expected, term, labels)
    left_out = [term.name for term in rows.structure.observations if term not in rows.responses]
    notes = [f"{name} is not predicted, as none of its inputs were supplied." for name in left_out]
    return Prediction(list(expected), makers, expected, rows.unseen, [*rows.notes, *notes])


class _Prior:
    def __init__(self, structure: Structure, count: int, entropy: int) -> None:
        self._structure, self._count = structure, count
        self._values = simulate(structure, count, np.random.default_rng([entropy, _PRIOR_STREAM]))

    @cached_property
    def _terms(self) -> dict[str, Observation]:
        return {term.name: term for term in generative(self._structure).observations}

    def _labels(self, name: str) -> Labels:
        structure = self._structure
        dims = self._terms[name].dims if name in self._terms else structure.dims_of(structure.quantity(name))
        return structure.labels(dims)

    def marginal(self, name: str) -> Marginal:
        draws = self._values[name][None]
        expr = self._terms[name].value if name in self._terms else self._structure.quantity(name)
        known = ir.bounds(expr) if expr.variables else None
        return Marginal(name, expr.shape, lambda: draws, labels=self._labels(name), bounds=known)

    def expected(self, name: str) -> Marginal:
        means = _family_mean(self._terms[name], self._values, self._count)
        return Marginal(f"mean({name})", means.shape[1:], lambda: means[None], labels=self._labels(name))


def prior_predictive(structure: Structure, draws: int, entropy: int) -> Prediction:
    """Joint draws of the parameters, derived quantities and responses, as one chain."""
    check_count("draws", draws)
    prior, responses = _Prior(structure, draws, entropy), [term.name for term in structure.observations]
    makers = {name: partial(prior.marginal, name) for name in [*structure.quantities, *responses]}
    expected = {name: partial(prior.expected, name) for name in responses}
    return Prediction([*structure.reported, *responses], makers, expected)
