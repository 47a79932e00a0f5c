"""A response that is one normal vector, such as a series or a process, taken an element at a time.

With precision Q and gradient g, an element given the others is Normal(y + g / Q_ii, 1 / sqrt(Q_ii)), and
that serves as its likelihood in leave-one-out (Bürkner, Gabry and Vehtari 2021).
"""

from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.distributions import MultivariateNormal, Normal
from conjugo.distributions.markov_fields import MarkovField
from conjugo.errors import ConjugoError
from conjugo.inference.draws import Draws
from conjugo.inference.loo.conditionals import colouring
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Structure
from conjugo.model.likelihood import filled, seen_covariance
from conjugo.results import Posterior

_MOST_COLOURS = 100


def is_linked(term: Observation) -> bool:
    is_one_vector = isinstance(term.distribution, MultivariateNormal) and term.value.ndim == 1
    return (is_one_vector or isinstance(term.distribution, MarkovField)) and term.weights is None


def element_rows(model: Structure) -> Structure:
    """With each linked response as rows of single numbers, to say which rows there are and nothing more."""
    terms = [replace(one, distribution=Normal(0, 1)) if is_linked(one) else one for one in model.observations]
    return replace(model, observations=tuple(terms))


def _dense(term: Observation, present: Array) -> tuple[Expr, Expr]:
    terms = term.distribution.terms
    factor = terms["chol"]
    if not present.all():
        factor = ir.cholesky(seen_covariance(term.distribution, ir.constant(present)))
    inverse = ir.solve_triangular(factor, np.eye(len(present)))
    return (inverse @ (present * (terms["loc"] - filled(term.value)))) @ inverse, ir.square(inverse).sum(0)


def _sparse(term: Observation, field: MarkovField, present: Array, first: Draws) -> tuple[Expr, Expr]:
    value, direction = (ir.variable(None, term.shape) for _ in range(2))
    (slope,) = ir.gradient(field.log_marginal(value, present == 0), [value])
    (product,) = ir.pull_back([(slope, direction * present)], [value])
    slope, product = ir.replace([slope, product * present], {value: filled(term.value)})

    def times(vector: Array) -> Array:
        values = {**first.values, direction.attr.name: vector.reshape(1, *term.shape)}
        return ir.evaluate_draws([product], values, 1)[0].ravel()

    if (colours := colouring(times, value.size, _MOST_COLOURS)) is None:
        raise ConjugoError(f"The elements of {term.name} are linked too densely to leave out one at a time.")
    masks = [ir.constant(colour.reshape(term.shape)) for colour in colours]
    diagonal = ir.add_all(mask * ir.replace([product], {direction: mask})[0] for mask in masks)
    return slope, ir.constant(1 - present) - diagonal


def by_element(posterior: Posterior, term: Observation) -> Observation:
    """Any other response is returned as it is."""
    if not is_linked(term):
        return term
    present = 1.0 - np.isnan(term.value.value)
    if isinstance(field := term.distribution, MarkovField):
        slope, precision = _sparse(term, field, present, Draws.of(posterior, field.variables)[:1])
    else:
        slope, precision = _dense(term, present)
    given_the_rest = Normal.unchecked(mean=filled(term.value) + slope / precision, sd=1 / ir.sqrt(precision))
    return replace(term, distribution=given_the_rest)
