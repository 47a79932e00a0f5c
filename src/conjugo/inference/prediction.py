"""The posterior predictive at old or new rows, and the prior predictive."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.errors import ConjugoError
from conjugo.inference.imputation import complete, has_missing_parts
from conjugo.inference.options import check_count
from conjugo.inference.simulation import draw, draw_parameters, generative
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Parameter, Structure
from conjugo.model.growth import Growth
from conjugo.model.new_rows import NewRows
from conjugo.model.partitioned import absent_inputs, require_rows
from conjugo.model.structure import depends_on
from conjugo.reduce import Plan, make_plan
from conjugo.results import Marginal, Posterior
from conjugo.results.marginal import Labels
from conjugo.results.prediction import Predicted, Prediction

_BLOCK = 1 << 21  # numbers in a block of draws
# A fit with the same seed must not share its random numbers.
_PREDICTION_STREAM, _PRIOR_STREAM, _MISSING_STREAM = 2, 3, 4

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


Ask = Callable[[Plan], Distribution | None]


class _Predictor(ABC):
    """Marginals of responses and expressions, made a block of draws at a time."""

    def __init__(
        self, model: Structure, layout: tuple[int, int], entropy: int, widths: Iterable[int]
    ) -> None:
        self._layout, self._entropy = layout, entropy
        self._block = max(1, _BLOCK // max([1, *widths]))
        self._streams = {term.name: at for at, term in enumerate(model.terms)}

    def _draw(
        self, name: str, law: Distribution, shape: ir.Shape, rows: range, known: dict[str, Array]
    ) -> Array:
        # A stream for each variable and block, so that draws do not depend on the order of asking.
        generator = np.random.default_rng(
            [self._entropy, _PREDICTION_STREAM, self._streams[name], rows.start]
        )
        return draw(name, law, shape, self._values(law.variables, rows, known), len(rows), generator)

    def _values(self, names: Iterable[str], rows: range, known: dict[str, Array]) -> dict[str, Array]:
        for name in names:
            if name not in known:
                known[name] = self._value(name, rows, known)
        return known

    @abstractmethod
    def _value(self, name: str, rows: range, known: dict[str, Array]) -> Array:
        """A variable's draws in one block, given those that are known already."""

    def _exact(self, ask: Ask, names: frozenset[str]) -> Distribution | None:
        return None

    def _marginal(
        self,
        name: str,
        shape: ir.Shape,
        names: frozenset[str],
        compute: Callable[[dict[str, Array], range], Array],
        ask: Ask,
        **options: Any,
    ) -> Marginal:
        count = math.prod(self._layout)

        def blocks() -> Iterator[Array]:
            for start in range(0, count, self._block):
                rows = range(start, min(start + self._block, count))
                yield compute(self._values(names, rows, {}), rows)

        return Predicted(name, shape, self._layout, blocks, exact=partial(self._exact, ask, names), **options)

    def response(self, term: Observation, labels: Labels) -> Marginal:
        law = term.distribution
        return self._marginal(
            term.name,
            term.shape,
            law.variables,
            lambda values, rows: self._draw(term.name, law, term.shape, rows, values),
            lambda plan: plan.predictive(law),
            labels=labels,
            bounds=law.support.bounds(),
        )

    def expression(self, name: str, expr: Expr, labels: Labels, shape: ir.Shape | None = None) -> Marginal:
        spread = expr if shape is None else ir.broadcast_to(expr, shape)
        return self._marginal(
            name,
            spread.shape,
            expr.variables,
            lambda values, rows: ir.evaluate_draws([spread], values, len(rows))[0],
            lambda plan: plan.law(expr),
            labels=labels,
            bounds=ir.bounds(expr),
        )

    def expected(self, term: Observation, labels: Labels) -> Marginal:
        name, law = f"mean({term.name})", term.distribution
        if law.family in _MEANS:
            return self.expression(name, _MEANS[law.family](law.terms), labels, term.shape)
        _family_mean(term, self._values(law.variables, range(1), {}), 1)  # a family with none says so now
        return self._marginal(
            name,
            term.shape,
            law.variables,
            lambda values, rows: _family_mean(term, values, len(rows)),
            lambda plan: None,
            labels=labels,
            bounds=law.support.bounds()._replace(integer=False),
        )


class _FromPrior(_Predictor):
    def __init__(self, model: Structure, count: int, entropy: int) -> None:
        self._responses = {term.name: term for term in model.observations}
        self._parameters = draw_parameters(model, count, np.random.default_rng([entropy, _PRIOR_STREAM]))
        super().__init__(model, (1, count), entropy, [term.value.size for term in model.observations])

    def _value(self, name: str, rows: range, known: dict[str, Array]) -> Array:
        if name in self._parameters:
            return self._parameters[name][rows.start : rows.stop]
        term = self._responses[name]
        return self._draw(name, term.distribution, term.shape, rows, known)


class _AtFittedRows(_Predictor):
    def __init__(self, posterior: Posterior, entropy: int, widths: Iterable[int]) -> None:
        self.posterior = posterior
        super().__init__(posterior.model, (posterior.sample.chains, posterior.sample.length), entropy, widths)

    def _value(self, name: str, rows: range, known: dict[str, Array]) -> Array:
        return self.posterior.values([name])[name][rows.start : rows.stop]

    def _exact(self, ask: Ask, names: frozenset[str]) -> Distribution | None:
        return ask(self.posterior.plan)

    def response(self, term: Observation, labels: Labels) -> Marginal:
        if not has_missing_parts(term):
            return super().response(term, labels)
        law = term.distribution

        def completed(values: dict[str, Array], rows: range) -> Array:
            generator = np.random.default_rng(
                [self._entropy, _MISSING_STREAM, self._streams[term.name], rows.start]
            )
            return complete(term, values, self._draw(term.name, law, term.shape, rows, values), generator)

        options = {"labels": labels, "bounds": law.support.bounds()}
        return self._marginal(term.name, term.shape, law.variables, completed, lambda plan: None, **options)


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

    def _value(self, name: str, rows: range, known: dict[str, Array]) -> Array:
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


def _for_declared_rows(
    predictor: _Predictor, model: Structure, names: list[str], quantity: Callable[[str], Marginal]
) -> Prediction:
    labelled = [(term, model.labels(term.dims or (None,) * term.value.ndim)) for term in model.observations]
    makers = {name: partial(quantity, name) for name in model.quantities}
    makers |= {term.name: partial(predictor.response, term, labels) for term, labels in labelled}
    expected = {term.name: partial(predictor.expected, term, labels) for term, labels in labelled}
    return Prediction([*names, *expected], makers, expected)


def predict(posterior: Posterior, new: Any, entropy: int) -> Prediction:
    """The posterior predictive at the fitted rows, at the rows in `new`, or at that many new rows."""
    if not posterior.model.observations:
        raise ConjugoError("The model has no response to predict. Declare one with m.observe.")
    if new is None:
        require_rows(posterior.model, "Prediction at the fitted rows", "Pass the rows to predict as new=.")
        widths = [term.value.size for term in posterior.model.observations]
        return _for_declared_rows(
            _AtFittedRows(posterior, entropy, widths), posterior.model, [], posterior.marginal
        )
    summaries = {term.name for term in posterior.model.observations if not ir.is_absent(term.value)}
    if not summaries.isdisjoint(absent_inputs(posterior.model)):
        raise ConjugoError(
            "An estimate from partitioned rows keeps only their summary. Predict from m.fit()."
        )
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


def prior_predictive(structure: Structure, draws: int, entropy: int) -> Prediction:
    """Joint draws of the parameters, derived quantities and responses, as one chain."""
    check_count("draws", draws)
    require_rows(structure, "The prior predictive")
    model = generative(structure)
    predictor = _FromPrior(model, draws, entropy)

    def quantity(name: str) -> Marginal:
        labels = structure.labels(structure.dims_of(structure.quantity(name)))
        return predictor.expression(name, model.quantity(name), labels)

    return _for_declared_rows(predictor, model, model.reported, quantity)
