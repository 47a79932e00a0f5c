"""The marginals of responses, their means and their chances, from any source of draws of the parameters."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, Truncated
from conjugo.distributions.real import Symmetric
from conjugo.inference.imputation import has_missing_parts
from conjugo.inference.predicted import category_mean, chance_of, chance_table, family_mean, on_values
from conjugo.inference.predicted_rows import ExpressionBlocks, MeanBlocks, ResponseBlocks, RowBlocks, is_long
from conjugo.inference.simulation import draw
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Structure
from conjugo.reduce import Plan
from conjugo.results import Marginal
from conjugo.results.categories import Categories, CategoryMarginal, no_mean
from conjugo.results.marginal import Labels
from conjugo.results.prediction import Predicted, PredictedByRows

BLOCK = 1 << 21  # numbers in a block of draws
# A fit with the same seed must not share its random numbers.
_PREDICTION_STREAM, PRIOR_STREAM, MISSING_STREAM, _TILE_STREAM = 2, 3, 4, 6


Ask = Callable[[Plan], Distribution | None]


def _mean_at_every_draw(distribution: Symmetric) -> Expr | None:
    """The centre of a family that has a mean at one draw, unless its tails vary from draw to draw."""
    return None if ir.variables_in(list(distribution.terms.values())[:-2]) else distribution.location_term()


class Predictor(ABC):
    """Marginals of responses and expressions, made a block of draws at a time."""

    def __init__(
        self, model: Structure, layout: tuple[int, int], entropy: int, widths: Iterable[int]
    ) -> None:
        self._model, self._layout, self._entropy, self._origin = model, layout, entropy, uuid4()
        self._count = math.prod(layout)
        self._block = max(1, BLOCK // max([1, *widths]))
        self._streams = {term.name: at for at, term in enumerate(model.terms)}

    def _generator(self, name: str, rows: range) -> np.random.Generator:
        """A stream for each variable and block, so that draws do not depend on the order of asking."""
        return np.random.default_rng([self._entropy, _PREDICTION_STREAM, self._streams[name], rows.start])

    def _draw(
        self, name: str, distribution: Distribution, shape: ir.Shape, rows: range, known: dict[str, Array]
    ) -> Array:
        generator = self._generator(name, rows)
        return draw(
            name, distribution, shape, self._values(distribution.variables, rows, known), len(rows), generator
        )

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

    def _blocks(self, names: frozenset[str]) -> Iterator[tuple[dict[str, Array], range]]:
        for start in range(0, self._count, self._block):
            rows = range(start, min(start + self._block, self._count))
            yield self._values(names, rows, {}), rows

    def _marginal(
        self,
        name: str,
        shape: ir.Shape,
        names: frozenset[str],
        compute: Callable[[dict[str, Array], range], Array],
        ask: Ask,
        by_rows: RowBlocks | None = None,
        **options: Any,
    ) -> Marginal:
        def blocks() -> Iterator[Array]:
            return itertools.starmap(compute, self._blocks(names))

        options |= {"exact": partial(self._exact, ask, names), "origin": self._origin}
        if by_rows is None or not by_rows.are_separate():
            return Predicted(name, shape, self._layout, blocks, **options)
        across = by_rows.bands if isinstance(by_rows, ResponseBlocks) else blocks
        return PredictedByRows(name, shape, self._layout, across, rows=by_rows, **options)

    def _can_hold(self, names: frozenset[str]) -> bool:
        """Whether all the draws of these variables take far less memory than those of the rows."""
        return False

    def _goes_by_rows(self, term: Observation) -> bool:
        is_plain = not term.distribution.event_ndim and not has_missing_parts(term)
        return is_plain and is_long(term.shape, self._count) and self._can_hold(term.distribution.variables)

    def model(self) -> Structure:
        """With the parameters and labels that the predicted rows have."""
        return self._model

    def joint_values(self, names: Iterable[str]) -> dict[str, Array]:
        names = frozenset(names)
        blocks = [values for values, _ in self._blocks(names)]
        return {name: np.concatenate([values[name] for values in blocks]) for name in names}

    def _response_draws(self, term: Observation, values: dict[str, Array], rows: range) -> Array:
        return self._draw(term.name, term.distribution, term.shape, rows, values)

    def response(self, term: Observation, labels: Labels, categories: Categories | None = None) -> Marginal:
        distribution, draws = term.distribution, partial(self._response_draws, term)
        make = partial(
            self._marginal,
            term.name,
            term.shape,
            distribution.variables,
            labels=labels,
            discrete=distribution.discrete,
        )
        if categories is not None and categories.has_mean and not categories.are_codes:
            return make(
                lambda values, rows: categories.decode(draws(values, rows)),
                lambda plan: on_values(plan.predictive(distribution), categories),
                bounds=ir.bounds(ir.constant(categories.array)),
            )
        stream = [self._entropy, _TILE_STREAM, self._streams[term.name]]
        coded = make(
            draws,
            lambda plan: None if has_missing_parts(term) else plan.predictive(distribution),
            ResponseBlocks(term, self._count, self.joint_values, stream)
            if self._goes_by_rows(term)
            else None,
            bounds=distribution.support.bounds(),
        )
        return coded if categories is None or categories.has_mean else CategoryMarginal(coded, categories)

    def column(self, joint: Observation, at: int, name: str, labels: Labels) -> Marginal:
        """One of several responses, whose draws go with those of the others."""
        return self._marginal(
            name,
            joint.shape[:-1],
            joint.distribution.variables,
            lambda values, rows: self._response_draws(joint, values, rows)[..., at],
            lambda plan: None,
            labels=labels,
        )

    def probabilities(self, term: Observation, count: int) -> Array:
        """The chance of each of `count` codes, on a last axis: exact, or else averaged over the draws."""
        distribution = term.distribution
        exact = self._exact(lambda plan: plan.predictive(distribution), distribution.variables)
        if exact is not None:
            return np.broadcast_to(chance_table(exact, count), (*term.shape, count)).copy()
        if self._goes_by_rows(term):
            chances = (
                self._of_rows(term, "", chance_of(distribution, code), (None,)) for code in range(count)
            )
            return np.stack([chance.mean() for chance in chances], axis=-1)
        total = np.zeros((*term.shape, count))
        for values, rows in self._blocks(distribution.variables):
            numeric = distribution.at_draws(values, len(rows), term.shape)
            for code in range(count):
                total[..., code] += numeric.pdf(code).sum(0)
        return total / self._count

    def probability(self, term: Observation, labels: Labels, categories: Categories, code: int) -> Marginal:
        name = f"P({term.name}={categories.labels[code]})"
        marginal = self._of_rows(term, name, chance_of(term.distribution, code), labels)
        marginal.bounds = ir.Bounds(0, 1)
        return marginal

    def expression(
        self, name: str, expr: Expr, labels: Labels, shape: ir.Shape | None = None, **options: Any
    ) -> Marginal:
        spread = expr if shape is None else ir.broadcast_to(expr, shape)
        return self._marginal(
            name,
            spread.shape,
            expr.variables,
            lambda values, rows: ir.evaluate_draws([spread], values, len(rows))[0],
            lambda plan: plan.closed_form(expr),
            labels=labels,
            bounds=ir.bounds(expr),
            **options,
        )

    def _of_rows(self, term: Observation, name: str, expr: Expr, labels: Labels) -> Marginal:
        """Of an expression with a value in each row of a response, such as its mean."""
        spread, options = ir.broadcast_to(expr, term.shape), dict[str, Any]()
        if self._goes_by_rows(term):
            options["by_rows"] = ExpressionBlocks(spread, self._count, self.joint_values)
        if spread.size * self._count > BLOCK and ir.is_affine(spread, lambda part: bool(part.variables)):
            options["linear_mean"] = partial(self._at_means, spread)
        return self.expression(name, expr, labels, term.shape, **options)

    def _at_means(self, expr: Expr) -> Array:
        sums = dict.fromkeys(expr.variables, np.zeros(()))
        for values, _ in self._blocks(expr.variables):
            sums = {name: total + values[name].sum(0, dtype=float) for name, total in sums.items()}
        return np.array(ir.evaluate([expr], {name: total / self._count for name, total in sums.items()})[0])

    def expected(self, term: Observation, labels: Labels, categories: Categories | None = None) -> Marginal:
        name, distribution = f"mean({term.name})", term.distribution
        if categories is not None and not categories.has_mean:
            raise no_mean(term.name, categories)
        if categories is not None and not categories.are_codes:
            return self._marginal(
                name,
                term.shape,
                distribution.variables,
                lambda values, rows: category_mean(term, categories.array, values, len(rows)),
                lambda plan: None,
                labels=labels,
                bounds=ir.Bounds(categories.array.min(), categories.array.max()),
            )
        if distribution.mean_expression is not None:
            mean = distribution.mean_expression(*distribution.terms.values())
            return self._of_rows(term, name, ir.as_expr(mean), labels)
        if isinstance(distribution, Truncated) and (closed := distribution.closed_mean()) is not None:
            return self._of_rows(term, name, closed, labels)
        # A family that has no mean says so at once.
        family_mean(term, self._values(distribution.variables, range(1), {}), 1)
        if isinstance(distribution, Symmetric) and (centre := _mean_at_every_draw(distribution)) is not None:
            return self._of_rows(term, name, centre, labels)
        return self._marginal(
            name,
            term.shape,
            distribution.variables,
            lambda values, rows: family_mean(term, values, len(rows)),
            lambda plan: None,
            MeanBlocks(term, self._count, self.joint_values) if self._goes_by_rows(term) else None,
            labels=labels,
            bounds=distribution.support.bounds()._replace(integer=False),
        )
