"""Priors that are conjugate piece by piece: mixtures, point masses, limits, and a kernel under another name.

Each piece is updated by a row of the table. Its evidence is likelihood times prior over posterior at one
point (Besag 1989), and its posterior weight is its prior weight times that (Diaconis and Ylvisaker 1985).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions import (
    Bernoulli,
    Beta,
    Distribution,
    Flat,
    HalfFlat,
    HalfNormal,
    Mixture,
    Normal,
    PointMass,
    Truncated,
    Univariate,
)
from conjugo.distributions.improper import ImproperBeta
from conjugo.distributions.objective import PowerLaw
from conjugo.ir import Array, Expr
from conjugo.model import Factor, Parameter
from conjugo.reduce.conjugate import matching
from conjugo.reduce.conjugate.forms import CONSTANT, LOG, LOG_COMPLEMENT, Form, NoFormError, added, form_of
from conjugo.reduce.conjugate.links import ONE, ZERO, NotConjugateError
from conjugo.reduce.conjugate.means import NormalKernel
from conjugo.reduce.conjugate.powers import power_of_gamma
from conjugo.reduce.conjugate.probabilities import BetaKernel
from conjugo.reduce.conjugate.rows import Rows
from conjugo.reduce.conjugate.scales import GammaKernel, ParetoKernel
from conjugo.reduce.conjugate.step import Restored
from conjugo.reduce.conjugate.table import ImproperError, Kernel, Match, add_up, built
from conjugo.reduce.plan import Plan

Reading = tuple[tuple[Expr, ...], Distribution]  # a kernel's parameters, and the family that has them

_NO_FORM = "its prior is not conjugate, whole or in pieces"


@dataclass(frozen=True, eq=False)
class Piece:
    """One component of a prior, for each element. A point mass has no `kernel`."""

    weight: Array
    prior: Distribution
    kernel: Kernel | None
    posterior: Distribution
    log_evidence: Array


def _without_limits(prior: Distribution) -> Distribution:
    return _without_limits(prior.arguments["dist"]) if isinstance(prior, Truncated) else prior


def _components(prior: Distribution) -> list[tuple[Any, Distribution]]:
    if not prior.event_ndim:
        return list(prior._pieces()) if isinstance(prior, Univariate) else []
    return list(prior._weighted()) if isinstance(prior, Mixture) else [(1.0, prior)]


def _as_beta(form: Form) -> Reading:
    if form.keys() - {CONSTANT, LOG, LOG_COMPLEMENT}:
        raise NoFormError
    a, b = (ir.constant(form.get(key, 0.0) + 1) for key in (LOG, LOG_COMPLEMENT))
    proper = (a.value > 0).all() and (b.value > 0).all()
    return (a, b), built(Beta if proper else ImproperBeta, a=a, b=b)


def _as_power_law(form: Form) -> Reading:
    if form.keys() - {CONSTANT, LOG}:
        raise NoFormError
    exponent = ir.constant(form.get(LOG, 0.0))
    return (exponent,), built(PowerLaw, exponent=exponent) if LOG in form else HalfFlat()


def _as_gamma(form: Form) -> Reading:
    products = [key for key in form if key not in (CONSTANT, LOG)]
    if len(products) != 1 or products[0] == LOG_COMPLEMENT or products[0][1]:
        return _as_power_law(form)
    power, exponent = products[0][0], form.get(LOG, 0.0)
    shape, rate = ir.constant((exponent + 1) / power), ir.constant(-form[products[0]])
    if not (rate.value > 0).all():
        raise NoFormError
    proper = (shape.value > 0).all()
    family = power_of_gamma(shape, rate, ONE, 1 / power) if proper else PowerLaw(exponent)
    return (ir.constant(power), shape, rate), family


def _as_pareto(form: Form) -> Reading:
    (exponent,), family = _as_power_law(form)
    return (ZERO, ir.fold(-1 - exponent)), family


_READERS = {BetaKernel: _as_beta, GammaKernel: _as_gamma, ParetoKernel: _as_pareto}


def _read(kernel: type[Kernel], prior: Distribution, symbol: Expr, factors: Sequence[Expr]) -> Reading:
    """The kernel's parameters for a density that is proportional to the prior's, within its limits."""
    base = _without_limits(prior)
    if kernel is NormalKernel and base.flat:
        base = Flat()
    elif kernel is NormalKernel and type(base) is HalfNormal:
        base = built(Normal, mean=ZERO, sd=base.terms["sd"])
    if (
        not factors
        and type(base) in kernel.priors
        and (values := kernel.priors[type(base)](base.terms)) is not None
    ):
        return values, base
    if kernel not in _READERS or base.has_atoms:
        raise NoFormError
    form = form_of(base.log_density(symbol), symbol)
    for factor in factors:
        form = added(form, form_of(factor, symbol))
    return _READERS[kernel](form)


def _within(posterior: Distribution, prior: Distribution) -> Distribution:
    """The posterior, cut to the prior's support."""
    if not (isinstance(posterior, Univariate) and isinstance(prior, Univariate)):
        return posterior
    (low, high), (start, end) = prior._ends, posterior._ends
    limits = {"low": low} if (low > start).any() else {}
    limits |= {"high": high} if (high < end).any() else {}
    if not (np.maximum(low, start) < np.minimum(high, end)).all():
        raise NotConjugateError("the data are impossible within its prior's limits")
    return Truncated.unchecked(dist=posterior, **limits) if limits else posterior


def _inner_point(posterior: Distribution, whole: Distribution) -> Array:
    """A value of high density, which is not on an edge."""
    mean = np.asarray(whole.mean())
    inside = posterior.support.contains(ir.constant(mean)).value.all()
    return mean if inside else np.asarray(posterior.median())


def _per_element(factor: Factor, symbol: Expr) -> Expr:
    """An added term, with one entry for each element of the variable."""
    term, weight = factor.pointwise, ONE
    while term.shape != symbol.shape:
        if term.op == "sum":
            term = term.args[0]
        elif term.op == "negative":
            term, weight = term.args[0], -weight
        elif term.op in ("multiply", "masked_multiply") and term.args[0].literal is not None:
            term, weight = term.args[1], weight * term.args[0]
        else:
            raise NoFormError
    return weight * term


class Piecewise(Restored):
    """A variable whose posterior is a mixture of conjugate updates, each within its own limits."""

    def __init__(self, parameter: Parameter, children: Sequence[Rows], factors: Sequence[Factor]) -> None:
        self.parameter, symbol = parameter, parameter.symbol
        self.kind = _kernel_for(parameter, children)
        try:
            self.factors = [_per_element(factor, symbol) for factor in factors]
            parts = _components(parameter.distribution)
            readings = [
                None if _is_point(prior) else _read(self.kind, prior, symbol, self.factors)
                for _, prior in parts
            ]
        except NoFormError:
            raise NotConjugateError(_NO_FORM) from None
        if not any(readings):
            raise NotConjugateError(_NO_FORM)
        self.matches = [self._match(rows) for rows in children]
        self.pieces = [self._piece(*part, reading) for part, reading in zip(parts, readings, strict=True)]
        with np.errstate(divide="ignore"):
            logs = np.stack([np.log(one.weight) + one.log_evidence for one in self.pieces], -1)
        self.log_evidence = np.logaddexp.reduce(logs, -1)
        if not np.isfinite(self.log_evidence).all():
            raise NotConjugateError(_NO_FORM)
        shares = np.exp(logs - logs.max(-1, keepdims=True))
        self.weights = ir.constant(shares / shares.sum(-1, keepdims=True))
        super().__init__(symbol, _mixed(self.weights, [one.posterior for one in self.pieces]))

    def _match(self, rows: Rows) -> Match:
        found = matching.match(self.kind, self.parameter.symbol, rows)
        others = [term for role, term in found.terms.items() if role != found.child.role]
        if not (found.link.fixed and found.groups.fixed) or ir.variables_in(others):
            raise NotConjugateError(f"{rows.label} has other unknowns")
        return found

    def _log_likelihood(self, point: Array) -> Array:
        """For each element, with the added terms."""
        symbol = self.parameter.symbol
        value = ir.constant(np.broadcast_to(point, symbol.shape))
        terms = [match.log_likelihood(symbol, value) for match in self.matches]
        return add_up([*terms, *ir.replace(self.factors, {symbol: value})]).value

    def _piece(self, weight: Any, prior: Distribution, reading: Reading | None) -> Piece:
        if reading is None:
            spike = _without_limits(prior)
            logs = self._log_likelihood(spike.terms["value"].value)
            return Piece(np.asarray(weight), prior, None, spike, np.where(np.isnan(logs), -math.inf, logs))
        kernel = self._updated(prior, *reading)
        posterior = _within(kernel.posterior, prior)
        point = _inner_point(posterior, kernel.posterior)
        logs = self._log_likelihood(point) + prior.logpdf(point) - posterior.logpdf(point)
        if not np.isfinite(logs).all():
            raise NotConjugateError(_NO_FORM)
        return Piece(np.asarray(weight), prior, kernel, posterior, logs)

    def _updated(self, prior: Distribution, values: tuple[Expr, ...], family: Distribution) -> Kernel:
        own, standard = prior.support.bounds(), family.support.bounds()
        is_wider = own.low < standard.low or own.high > standard.high
        # Only an element that has rows is kept by them to the kernel's range.
        if is_wider and not np.logical_or.reduce([match.groups.touched for match in self.matches]).all():
            raise NotConjugateError("no row informs some of its elements")
        try:
            return self.kind(replace(self.parameter, distribution=family), values, self.matches)
        except ImproperError as error:
            if prior.proper or own.low > standard.low or own.high < standard.high:
                raise NotConjugateError("without its limits, its posterior would be improper") from None
            error.prior = family
            raise

    @property
    def prior(self) -> Distribution:
        """As it was written or, with added terms, as it was read."""
        (first, *others), written = self.pieces, self.parameter.distribution
        if not self.factors or others or first.kernel is None:
            return written
        return _within(first.kernel.parameter.distribution, written)

    @property
    def only_kernel(self) -> Kernel | None:
        """The update, if it is one row of the table with nothing cut off."""
        first = self.pieces[0]
        is_whole = len(self.pieces) == 1 and first.kernel and first.posterior is first.kernel.posterior
        return first.kernel if is_whole else None

    def predictive(self, distribution: Distribution, plan: Plan) -> Distribution | None:
        if distribution.variables != set(self.names):
            return None
        value = ir.zeros(distribution.batch_shape + distribution.event_shape)
        try:
            found = self._match(Rows("", "", distribution, value))
        except NotConjugateError:
            return None
        link = found.link
        if not link.used.value.all():
            return None
        if type(distribution) is Bernoulli:
            means = ir.constant(self.distribution.mean())
            return built(Bernoulli, p=link.shift + link.scale * link.pick(means))
        parts = [self._predictive_of(piece, found) for piece in self.pieces]
        known = [part for part in parts if part is not None]
        return _mixed(link.pick(self.weights, 1), known) if len(known) == len(parts) else None

    def _predictive_of(self, piece: Piece, found: Match) -> Distribution | None:
        if piece.kernel is not None:
            return piece.kernel.predictive(found) if piece.posterior is piece.kernel.posterior else None
        values = {self.symbol: ir.broadcast_to(piece.posterior.terms["value"], self.symbol.shape)}
        at_point = found.rows.distribution.map(lambda expr, _: ir.fold(ir.replace([expr], values)[0]), False)
        return at_point if np.isfinite(piece.log_evidence).all() else None


def _is_point(prior: Distribution) -> bool:
    return type(_without_limits(prior)) is PointMass


def _mixed(weights: Expr, parts: Sequence[Distribution]) -> Distribution:
    return parts[0] if len(parts) == 1 else Mixture.unchecked(weights=weights, components=tuple(parts))


def _kernel_for(parameter: Parameter, children: Sequence[Rows]) -> type[Kernel]:
    """The kernel in whose role the first rows have the variable. Most other models are turned away here."""
    distribution, name = children[0].distribution, parameter.name
    for kernel in matching.KERNELS if not parameter.distribution.variables else ():
        child = kernel.children.get(type(distribution))
        if child is None or kernel.event_ndim != parameter.distribution.event_ndim:
            continue
        terms = kernel.terms_of(distribution)
        if [role for role, term in terms.items() if term.variables] != [child.role]:
            continue
        if name in terms[child.role].variables and (kernel.is_location or parameter.symbol.attr.low >= 0):
            return kernel
    raise NotConjugateError(_NO_FORM)
