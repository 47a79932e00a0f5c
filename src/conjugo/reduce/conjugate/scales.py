"""The gamma and Pareto kernels: rates, precisions, variances and upper limits."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from conjugo import ir
from conjugo.distributions import (
    Beta,
    BetaPrime,
    ChiSquared,
    Distribution,
    Exponential,
    Gamma,
    HalfFlat,
    HalfNormal,
    HalfStudentT,
    InverseGamma,
    Laplace,
    LogNormal,
    Lomax,
    Mixture,
    NegativeBinomial,
    Normal,
    Pareto,
    Poisson,
    ScaledInverseChi2,
    StudentT,
    Transformed,
    Uniform,
    Weibull,
)
from conjugo.distributions.algebra import HALF_LOG_TWO_PI, LOG_TWO, log, times
from conjugo.distributions.conditions import unproved
from conjugo.distributions.domains import REAL
from conjugo.distributions.objective import PowerLaw
from conjugo.distributions.uncommon import Burr, FlatPareto
from conjugo.ir import Expr
from conjugo.reduce.conjugate.links import ONE, ZERO, Link, NotConjugateError, everywhere, raised, trace
from conjugo.reduce.conjugate.powers import power_of_gamma
from conjugo.reduce.conjugate.rows import Remnant, Rows
from conjugo.reduce.conjugate.sums import merged
from conjugo.reduce.conjugate.table import Child, Kernel, Match, Terms, add_up, built

HALF = ir.constant(0.5)


class PrecisionRemnant(Remnant):
    """count * log(precision) - total * precision."""

    domains: ClassVar = dict.fromkeys(("count", "total", "precision"), REAL)

    def _log_density(self, x: Expr, count: Expr, total: Expr, precision: Expr) -> Expr:
        return count * log(precision) - total * precision


class _Multiplied(Kernel):
    """A kernel whose children may hold a positive multiple of the variable."""

    @classmethod
    def check(cls, match: Match) -> None:
        match.require_multiple()

    def conditions(self, match: Match) -> list[Expr]:
        scale = match.link.scale
        if not scale.variables or isinstance(match.rows.distribution, Remnant):
            return super().conditions(match)
        test = scale >= 0 if isinstance(match.rows.distribution, Poisson) else scale > 0
        # Bounds overlook NaN, which the root of a negative unknown would be.
        signed = any(leaf.variables and leaf.attr.low < 0 for leaf in ir.leaves([scale]).values())
        rooted = signed and any(node.op in ("sqrt", "power", "log") for node in ir.walk([scale], ir.is_fixed))
        return super().conditions(match) + ([test] if rooted else unproved([test]))


def _squares(residual: Expr, rest: Expr | float = 0) -> tuple[Expr, ...]:
    return HALF, 0.5 * ir.square(residual), ir.as_expr(rest - HALF_LOG_TWO_PI)


def _student(loc: Expr, shape: Expr, rate: Expr) -> Distribution:
    return built(StudentT, df=2 * shape, loc=loc, scale=ir.sqrt(rate / shape))


def _exponentiated(base: Distribution) -> Distribution:
    return Transformed.unchecked(dist=base, function="exp", inverse=None)


def _log_ratio(y: Expr, terms: Terms) -> Expr:
    return ir.log(y / terms["minimum"])


_INVERSE_GAMMA = Child(
    "scale",
    lambda y, terms: (terms["shape"], 1 / y, -(terms["shape"] + 1) * ir.log(y) - ir.lgamma(terms["shape"])),
    lambda terms, shape, rate: built(BetaPrime, a=shape, b=terms["shape"], scale=1 / rate),
)


class GammaKernel(_Multiplied):
    """u^shape exp(-rate u), for a power u of the variable. A child's statistics add to the shape and rate.

    A proper prior reads as (power, shape, rate), and an improper one as (exponent,): its children set the
    power.
    """

    priors: ClassVar = {
        Gamma: lambda terms: (ONE, terms["shape"], terms["rate"]),
        ChiSquared: lambda terms: (ONE, terms["shape"], terms["rate"]),
        Exponential: lambda terms: (ONE, ONE, terms["rate"]),
        InverseGamma: lambda terms: (-ONE, terms["shape"], terms["scale"]),
        ScaledInverseChi2: lambda terms: (-ONE, terms["shape"], terms["scale"]),
        HalfFlat: lambda _: (ZERO,),
        PowerLaw: lambda terms: (terms["exponent"],),
    }
    children: ClassVar = {
        Poisson: Child(
            "rate",
            lambda y, _: (y, ONE, -ir.lgamma(y + 1)),
            lambda _, shape, rate: built(NegativeBinomial, mean=shape / rate, dispersion=shape),
        ),
        Exponential: Child(
            "rate",
            lambda y, _: (ONE, y, ZERO),
            lambda _, shape, rate: built(Lomax, shape=shape, scale=rate),
            survival=lambda y, _: (ZERO, y, ZERO),
        ),
        Gamma: Child(
            "rate",
            lambda y, terms: (
                terms["shape"],
                y,
                times(terms["shape"] - 1, ir.log(y)) - ir.lgamma(terms["shape"]),
            ),
            lambda terms, shape, rate: built(BetaPrime, a=terms["shape"], b=shape, scale=rate),
        ),
        InverseGamma: _INVERSE_GAMMA,
        ScaledInverseChi2: _INVERSE_GAMMA,
        Normal: Child(
            "scale",
            lambda y, terms: _squares(y - terms["loc"]),
            lambda terms, shape, rate: _student(terms["loc"], shape, rate),
            power=-2,
        ),
        LogNormal: Child(
            "sigma",
            lambda y, terms: _squares(ir.log(y) - terms["mu"], -ir.log(y)),
            lambda terms, shape, rate: _exponentiated(_student(terms["mu"], shape, rate)),
            power=-2,
        ),
        HalfNormal: Child(
            "sd",
            lambda y, _: _squares(y, LOG_TWO),
            lambda _, shape, rate: built(HalfStudentT, df=2 * shape, scale=ir.sqrt(rate / shape)),
            power=-2,
        ),
        Laplace: Child("scale", lambda y, terms: (ONE, abs(y - terms["loc"]), -ONE * LOG_TWO), power=-1),
        Pareto: Child(
            "shape",
            lambda y, terms: (ONE, _log_ratio(y, terms), -ir.log(y)),
        ),
        Weibull: Child(
            "rate",
            lambda y, terms: (
                ONE,
                y ** terms["shape"],
                ir.log(terms["shape"]) + times(terms["shape"] - 1, ir.log(y)),
            ),
            lambda terms, shape, rate: built(
                Burr, shape=terms["shape"], a=shape, scale=rate ** (1 / terms["shape"])
            ),
            survival=lambda y, terms: (ZERO, y ** terms["shape"], ZERO),
        ),
        Beta: Child("a", lambda y, _: (ONE, -ir.log(y), -ir.log(y))),
        PrecisionRemnant: Child("precision", lambda _, terms: (terms["count"], terms["total"], ZERO)),
    }

    @classmethod
    def terms_of(cls, distribution: Distribution) -> Terms:
        """A Weibull is read by the rate in its survival function exp(-rate y^shape)."""
        if type(distribution) is Beta and distribution.terms["b"].literal != 1:
            raise NotConjugateError("a Beta response is conjugate only in its a, and only if its b is 1")
        if type(distribution) is not Weibull:
            return distribution.terms
        shape, scale = distribution.terms.values()
        if shape.variables or len(values := np.unique(shape.value)) != 1:
            raise NotConjugateError("a Weibull is conjugate only if its shape is one known number")
        return {"shape": ir.constant(values[0]), "rate": scale ** -float(values[0])}

    @classmethod
    def suggestion(cls, match: Match) -> str:
        power = cls._link(match).power
        if abs(power) == 1:
            return "a Gamma prior" if power > 0 else "an InverseGamma prior"
        if abs(power) == 2:
            return "an InverseGamma prior on the variance, or a Gamma prior on the precision,"
        return "a Gamma prior on the rate"

    @staticmethod
    def _link(match: Match) -> Link:
        return match.link.to_power(match.child.power)

    def _set_power(self, matches: Sequence[Match]) -> None:
        proper = len(self.prior) > 1
        self.power = float(self.prior[0]) if proper else self._link(matches[0]).power
        for match in matches:
            power = self._link(match).power
            if power and math.isclose(power, self.power, rel_tol=1e-12):
                continue
            needed = raised(self.parameter.symbol, self.power / match.child.power)
            remedy = f"; {self.suggestion(match)} would suit these rows" if proper else ""
            raise match.refusal(f"it has the wrong power: its prior needs a multiple of {needed!r}{remedy}")

    def update(self, matches: Sequence[Match]) -> Distribution:
        self._set_power(matches)
        parts = [(match.groups, match.statistics(), self._link(match).scale) for match in matches]
        self.count = add_up(groups.total(statistics[0]) for groups, statistics, _ in parts)
        self.total = add_up(groups.total(statistics[1] * scale) for groups, statistics, scale in parts)
        # x^e dx is u^((e + 1) / power - 1) du / |power|.
        shape, rate = self.prior[1:] or ((self.prior[0] + 1) / self.power, ZERO)
        self.gamma = ir.fold(shape + self.count), ir.fold(rate + self.total)
        self.require_proper(
            matches,
            (self.gamma[0], "it has too few rows, or too few events"),
            (self.gamma[1], "its data have no spread, or no exposure"),
        )
        if type(self.parameter.distribution) is ScaledInverseChi2:
            return built(ScaledInverseChi2, df=2 * self.gamma[0], var=self.gamma[1] / self.gamma[0])
        return power_of_gamma(*self.gamma, ONE, 1 / self.power)

    def _normaliser(self) -> list[Expr]:
        count, total, (shape, rate) = self.count, self.total, self.gamma
        if len(self.prior) == 1:
            return [ir.lgamma(shape) - shape * ir.log(rate) - math.log(abs(self.power))]
        _, a, b = self.prior
        falls = ir.is_fixed(count) and (count.value < 0).any()  # a flat mean with under one row's weight
        gammas = ir.lgamma(shape) - ir.lgamma(a) if falls else ir.log_rising(a, count)
        return [
            merged(gammas, self.shape),
            -merged(ir.log1p(total * (1 / b)), self.shape, shape),
            -merged(log(b), self.shape, count),
        ]

    def marginal(self, matches: Sequence[Match]) -> list[Expr | Rows]:
        terms: list[Expr | Rows] = [*self._normaliser()]
        for match in matches:
            count, _, rest = match.statistics()
            scaled = (
                ZERO if match.link.scale is ONE else times(count, match.child.power * log(match.link.scale))
            )
            terms += [match.groups.grand_total(rest), match.groups.grand_total(scaled)]
        return terms

    def conditional(self, link: Link) -> Distribution | None:
        if link.shift is not ZERO or not link.power or not (link.scale.value > 0).all():
            return None
        shape, rate = map(link.pick, self.gamma)
        return power_of_gamma(shape, rate, link.scale, link.power / self.power)

    def predictive(self, match: Match) -> Distribution | None:
        link = self._link(match)
        if match.child.predictive is None or not math.isclose(link.power, self.power, rel_tol=1e-12):
            return None
        shape, rate = map(link.pick, self.gamma)
        return match.child.predictive(match.terms, shape, rate / link.scale)


def _uniform_predictive(terms: Terms, minimum: Expr, shape: Expr) -> Distribution:
    """Flat up to the least possible limit, and a Pareto tail past it."""
    if "centre" in terms:
        return built(FlatPareto, shape=shape, loc=terms["centre"], scale=minimum)
    weights = ir.fold(ir.stack([shape / (shape + 1), 1 / (shape + 1)], -1))
    below = minimum * (1 - 2.0**-53)  # the float before, so that the two parts share no point
    parts = [built(Uniform, low=ZERO, high=below), built(Pareto, minimum=minimum, shape=shape)]
    return Mixture(weights, parts)


def _reach(y: Expr, terms: Terms) -> tuple[Expr, ...]:
    return (abs(y - terms["centre"]), -ONE * LOG_TWO) if "centre" in terms else (y, ZERO)


def _about_centre(low: Expr, high: Expr) -> Terms | None:
    """Uniform(centre - reach, centre + reach) for a known centre, with the reach as its term `high`."""
    if len(low.variables) != 1 or low.variables != high.variables:
        return None
    symbol = ir.leaves([low])[next(iter(low.variables))]
    below, above = trace(low, symbol), trace(high, symbol)
    if not (below.fixed and above.fixed and below.power == above.power):
        return None
    pairs = [(below.index, above.index), (below.shift, above.shift), (-below.scale, above.scale)]
    pairs += [(below.used, ONE), (above.used, ONE)]
    if not all((one.value == other.value).all() for one, other in pairs):
        return None
    return {"centre": above.shift, "high": above.scale * above.pick(symbol) ** above.power}


class ParetoKernel(_Multiplied):
    """x^-shape above a minimum. A child's statistic is the value that the limit must reach."""

    suggested = "a Pareto prior"
    priors: ClassVar = {
        Pareto: lambda terms: (terms["minimum"], terms["shape"]),
        HalfFlat: lambda _: (ZERO, -ONE),
        PowerLaw: lambda terms: (ZERO, -1 - terms["exponent"]),
    }
    children: ClassVar = {Uniform: Child("high", _reach, _uniform_predictive)}

    @classmethod
    def terms_of(cls, distribution: Distribution) -> Terms:
        return _about_centre(*distribution.terms.values()) or distribution.terms

    @classmethod
    def check(cls, match: Match) -> None:
        match.require_multiple()
        low = match.terms.get("low", ZERO)
        if match.link.power != 1 or low.variables or not everywhere(low.value == 0, match.groups.live):
            raise match.refusal(
                "only a multiple of it is conjugate, with 0 or its negative for the lower limit"
            )

    def update(self, matches: Sequence[Match]) -> Distribution:
        minimum, shape = self.prior
        for match in matches:
            if (largest := match.groups.largest(match.statistics()[0] / match.link.scale)) is None:
                raise match.refusal("other unknowns decide the largest value in each group")
            minimum, shape = ir.maximum(minimum, largest), shape + match.groups.total(ONE)
        self.require_proper(matches, (shape, "it has too few rows"), (minimum, "its data are all 0"))
        return built(Pareto, minimum=minimum, shape=shape)

    def marginal(self, matches: Sequence[Match]) -> list[Expr | Rows]:
        def log_integral(minimum: Expr, shape: Expr) -> Expr:
            return -ir.log(shape) - shape * ir.log(minimum)

        before = log_integral(*self.prior) if self.parameter.distribution.proper else ZERO
        return [
            merged(log_integral(*self.posterior.terms.values()) - before, self.shape),
            *(match.groups.grand_total(match.statistics()[1] - log(match.link.scale)) for match in matches),
        ]

    def _picked(self, link: Link) -> tuple[Expr, Expr]:
        minimum, shape = map(link.pick, self.posterior.terms.values())
        return link.scale * minimum, shape

    def conditional(self, link: Link) -> Distribution | None:
        if link.shift is not ZERO or link.power <= 0 or not (link.scale.value > 0).all():
            return None
        minimum, shape = self._picked(replace(link, scale=ONE))
        return built(Pareto, minimum=link.scale * minimum**link.power, shape=shape / link.power)

    def predictive(self, match: Match) -> Distribution | None:
        return _uniform_predictive(match.terms, *self._picked(match.link))
