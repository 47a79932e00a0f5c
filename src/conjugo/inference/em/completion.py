"""The E step: a model rewritten as the weighted rows of its complete data.

Weights and hidden values are new variables, each the expectation of something at the current parameters.
The rows' log density is then the expected complete log likelihood Q, up to a constant.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions import (
    Bernoulli,
    Binomial,
    Categorical,
    Distribution,
    Exponential,
    LogNormal,
    Mixture,
    MultivariateNormal,
    Normal,
    Weibull,
)
from conjugo.distributions.conditions import columns
from conjugo.distributions.finite import Anywhere
from conjugo.distributions.hidden_markov import HiddenMarkov
from conjugo.ir import Expr, markov
from conjugo.model import Parameter
from conjugo.model.likelihood import filled, log_likelihood
from conjugo.reduce.conjugate.multivariate import ScatterRemnant
from conjugo.reduce.conjugate.rows import Rows
from conjugo.reduce.conjugate.table import built

# A double-exponential rule for the mean of a function of an Exponential(1) variable, good to about 1e-9.
_TIMES = np.arange(-3.25, 3.6, 0.25)
_EXCESSES = np.exp(_TIMES - np.exp(-_TIMES))
_SHARES = _EXCESSES * (1 + np.exp(-_TIMES)) * np.exp(-_EXCESSES)


@dataclass
class Completion:
    """Q is the sum of `rows` and `terms`. `hidden` says in words what was filled in."""

    rows: list[Rows] = field(default_factory=list)
    terms: list[Expr] = field(default_factory=list)
    expectations: dict[Expr, Expr] = field(default_factory=dict)
    hidden: list[str] = field(default_factory=list)
    unfilled: list[str] = field(default_factory=list)
    split: list[Rows] = field(default_factory=list)  # the rows in which something was filled in

    def expect(self, expr: Expr) -> Expr:
        """A variable that the E step sets to `expr`, and that the M step holds."""
        symbol = ir.variable(None, expr.shape)
        self.expectations[symbol] = ir.replace([expr], self.expectations)[0]
        return symbol

    def add(self, rows: Rows, parameters: frozenset[str]) -> None:
        """Add rows, with whatever is hidden in them filled in."""
        if parameters.isdisjoint(rows.distribution.variables):
            return
        rule = _rule(rows)
        if rule is None:
            self.rows.append(rows)
            if _is_censored(rows):
                self.unfilled.append(rows.name)
            return
        split, what = rule
        if what:
            self.hidden.append(what.format(rows.name))
            self.split.append(rows)
        for part in split(self, rows):
            self.add(part, parameters)


def density(rows: Rows) -> Expr:
    """The weighted log density of all the rows."""
    dist = rows.distribution
    if rows.value.variables or isinstance(dist, ScatterRemnant):
        logs = dist.log_probability(rows.value, inside=True)
    else:
        logs = log_likelihood(dist, rows.value, rows.censored)
    return ir.masked_multiply(rows.weights, ir.broadcast_to(logs, rows.shape)).sum()


def is_flat(parameter: Parameter) -> bool:
    dist = parameter.distribution
    return (dist.flat or isinstance(dist, Anywhere)) and not dist.variables


def _is_censored(rows: Rows) -> bool:
    return rows.censored is not None and bool(rows.censored.value.any())


def _choices(work: Completion, rows: Rows, chances: Expr, counts: Expr) -> Rows:
    """A row for each category, weighted by the expected `counts` along the last axis."""
    weights = ir.transpose(ir.summed_to(counts, chances.shape), [-1, *range(chances.ndim - 1)])
    pair = chances.op == "concatenate" and chances.shape[-1] == 2  # as in [w, 1 - w]
    dist = built(Bernoulli, p=list(columns(chances))[1]) if pair else built(Categorical, p=chances)
    return Rows(rows.name, rows.label, dist, ir.constant(np.indices(weights.shape)[0]), work.expect(weights))


def _components(work: Completion, rows: Rows) -> Iterator[Rows]:
    dist = rows.distribution
    chances, parts = dist.terms["weights"], dist.arguments["components"]
    if dist.has_atoms and not dist.discrete:  # only the mixture knows that a density is nothing beside a mass
        alone = [Mixture(choice, parts) for choice in np.eye(len(parts))]
    else:
        alone = parts
    logs = ir.stack([log_likelihood(part, rows.value, rows.censored) for part in alone], -1)
    shares = work.expect(ir.masked_multiply(rows.weights[..., None], ir.softmax(logs + ir.log(chances))))
    yield _choices(work, rows, chances, shares)
    for at, part in enumerate(parts):
        yield replace(rows, distribution=part, weights=shares[..., at])


def _emitted(rows: Rows, dist: Distribution, value: Expr, shares: Expr) -> Rows:
    present = ~np.isnan(value.value).all(tuple(range(-dist.event_ndim, 0)))
    return Rows(
        rows.name, rows.label, dist, value, shares if present.all() else shares * ir.constant(present)
    )


def _states(work: Completion, rows: Rows) -> Iterator[Rows]:
    dist = rows.distribution
    assert isinstance(dist, HiddenMarkov)
    logs, weights = dist.log_factors(rows.value), rows.weights[..., None, None]
    shares = work.expect(ir.masked_multiply(weights, markov.operation("markov_states", *logs)))
    moves = ir.masked_multiply(weights, markov.operation("markov_counts", *logs))
    yield _choices(work, rows, dist.terms["initial"], shares[..., 0, :])
    yield _choices(work, rows, dist.terms["transition"], moves)
    emissions = (dist.arguments["emission"], *dist.arguments.get("others", ()))
    if len(emissions) == 1 and dist.arguments.get("time_axis") == -2:
        shares = shares[..., None, :]
    for column, emission in enumerate(emissions):
        value = rows.value if len(emissions) == 1 else rows.value[..., column]
        if isinstance(emission, tuple):
            yield from (_emitted(rows, part, value, shares[..., at]) for at, part in enumerate(emission))
        else:
            axis = value.ndim - emission.event_ndim
            shape = (*value.shape[:axis], dist.state_count, *value.shape[axis:])
            yield _emitted(rows, emission, ir.broadcast_to(ir.expand_dims(value, axis), shape), shares)


def truncated_mean(centre: Expr, side: Any) -> Expr:
    """Of a normal with sd 1, given that it is above 0 (`side` 1) or below it (-1)."""
    return centre + side * ir.mills(side * centre)


def _latent_normals(work: Completion, rows: Rows) -> Iterator[Rows]:
    """Each trial is the sign of a normal (Albert and Chib 1993), of which Q needs only the mean."""
    dist, successes = rows.distribution, filled(rows.value)
    centre = dist.terms["p"].args[0]
    if isinstance(dist, Bernoulli):
        means, weights = truncated_mean(centre, 2 * successes - 1), rows.weights
    else:
        trials = (
            ir.where(rows.weights > 0, dist.terms["n"], 0) if ir.is_fixed(rows.weights) else dist.terms["n"]
        )
        share = successes / ir.maximum(trials, 1)
        means = share * truncated_mean(centre, 1) + (1 - share) * truncated_mean(centre, -1)
        weights = rows.weights * trials
    yield Rows(
        rows.name, rows.label, built(Normal, mean=centre, sd=ir.constant(1)), work.expect(means), weights
    )


def _logarithms(_work: Completion, rows: Rows) -> Iterator[Rows]:
    mean, sd = rows.distribution.terms.values()
    value = ir.fold(ir.log(ir.where(rows.value > 0, rows.value, 1)))
    yield replace(rows, distribution=built(Normal, mean=mean, sd=sd), value=value)


def _uncensored(work: Completion, rows: Rows, points: Expr, shares: Any) -> Rows:
    """Each censored row as weighted `points` along a new first axis. Other rows keep their value."""
    assert rows.censored is not None
    values = ir.where(ir.equal(rows.censored, 0), filled(rows.value), points)
    weights = rows.weights * ir.constant(np.reshape(shares, (-1, *(1,) * rows.value.ndim)))
    return replace(rows, value=work.expect(values), weights=weights, censored=None)


def _censored_normal(work: Completion, rows: Rows) -> Iterator[Rows]:
    """The log density is quadratic, so two points with the right mean and variance give its expectation."""
    (mean, sd), limit, side = rows.distribution.terms.values(), filled(rows.value), rows.censored
    gap = (mean - limit) / sd
    excess = truncated_mean(gap, side)
    spread = ir.sqrt(ir.maximum(1 - (excess - gap) * excess, 0))
    yield _uncensored(work, rows, limit + sd * ir.stack([excess - spread, excess + spread]), [0.5, 0.5])


def _censored_exponential(work: Completion, rows: Rows) -> Iterator[Rows]:
    rate, limit = rows.distribution.terms["rate"], filled(rows.value)
    assert rows.censored is not None
    mean = 1 / rate + ir.where(rows.censored > 0, limit, -limit / ir.expm1(rate * limit))
    yield _uncensored(work, rows, mean[None], [1.0])


def _censored_weibull(work: Completion, rows: Rows) -> Iterator[Rows]:
    """The cumulative hazard at the hidden time is Exponential(1), cut at that of the limit."""
    shape, scale = rows.distribution.terms.values()
    reached = (filled(rows.value) / scale) ** shape
    excess = ir.constant(_EXCESSES.reshape(-1, *(1,) * rows.value.ndim))
    assert rows.censored is not None
    hazard = ir.where(rows.censored > 0, reached + excess, -ir.log1p(ir.expm1(-reached) * ir.exp(-excess)))
    yield _uncensored(work, rows, scale * hazard ** (1 / shape), _SHARES / _SHARES.sum())


def _missing_parts(work: Completion, rows: Rows) -> Iterator[Rows]:
    """Rows completed by their conditional means, and the scatter that their conditional covariances add."""
    dist, present = rows.distribution, ir.constant(~np.isnan(rows.value.value))
    mean, chol = dist.terms.values()
    covariance = ir.gram(chol)
    seen = present[..., :, None] * covariance
    factor = ir.cholesky(seen * present[..., None, :] + (1 - present)[..., None] * np.eye(present.shape[-1]))
    gain = ir.solve_triangular(factor, seen)
    scores = ir.solve_triangular(factor, (present * (filled(rows.value) - mean))[..., None])
    yield replace(rows, value=work.expect(mean + (gain * scores).sum(-2)))
    left = rows.weights[..., None, None] * (covariance - ir.matrix_transpose(gain) @ gain)
    matrix = {key: dist.arguments[key] for key in ("cov", "precision") if key in dist.arguments}
    scatter = work.expect(ir.summed_to(left, chol.shape))
    remnant = built(ScatterRemnant, count=ir.constant(0), scatter=scatter, **(matrix or {"cov": covariance}))
    yield Rows(rows.name, rows.label, remnant, ir.zeros(chol.shape[:-2]))


_CENSORED = {Normal: _censored_normal, Exponential: _censored_exponential, Weibull: _censored_weibull}


def _rule(rows: Rows) -> tuple[Any, str] | None:
    """How to split these rows into simpler ones, and what that fills in."""
    dist = rows.distribution
    if rows.value.variables:
        return None
    if isinstance(dist, Mixture):
        return _components, "the components of {}"
    if isinstance(dist, HiddenMarkov):
        return _states, "the states of {}"
    if isinstance(dist, LogNormal):
        return _logarithms, ""
    if _is_censored(rows):
        return (_CENSORED[type(dist)], "the censored values of {}") if type(dist) in _CENSORED else None
    if isinstance(dist, Bernoulli | Binomial) and dist.terms["p"].op == "ndtr":
        return _latent_normals, "the latent normals of {}"
    if isinstance(dist, MultivariateNormal) and rows.partly_missing:
        return _missing_parts, "the missing parts of {}"
    return None
