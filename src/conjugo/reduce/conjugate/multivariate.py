"""The multivariate normal's kernels: its mean vector, and its covariance or precision matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from conjugo import ir
from conjugo.distributions import (
    Distribution,
    Flat,
    InverseWishart,
    MultivariateNormal,
    MultivariateStudentT,
    Normal,
    Wishart,
)
from conjugo.distributions.algebra import HALF_LOG_TWO_PI, LOG_TWO
from conjugo.distributions.conditions import guarded, unproved
from conjugo.distributions.domains import COVARIANCE, REAL
from conjugo.distributions.vectors import inverse_from_factor, log_diagonal
from conjugo.ir import Expr
from conjugo.reduce.conjugate.links import (
    ONE,
    ZERO,
    Link,
    NotConjugateError,
    everywhere,
    fixed_ratio,
    raised,
    trace,
    trailing,
)
from conjugo.reduce.conjugate.means import precision_of
from conjugo.reduce.conjugate.rows import Remnant, Rows
from conjugo.reduce.conjugate.sums import Groups
from conjugo.reduce.conjugate.table import Child, Kernel, Match, Terms, add_up, built


def _inverse(matrix: Expr) -> Expr:
    return ir.fold(inverse_from_factor(ir.cholesky(matrix)))


def _half_log_determinant(matrix: Expr) -> Expr:
    return log_diagonal(ir.cholesky(matrix))


def _times_vector(matrix: Expr, vector: Expr) -> Expr:
    return (matrix * vector[..., None, :]).sum(-1)


@dataclass(frozen=True, eq=False)
class _Covariance:
    """A covariance as it was written: `keyword` is cov or precision."""

    keyword: str
    matrix: Expr

    @classmethod
    def of(cls, distribution: Distribution) -> "_Covariance":
        if (factor := distribution.arguments.get("chol")) is not None:
            return cls("cov", factor.args[0] if factor.op == "cholesky" else ir.gram(factor))
        keyword = "cov" if "cov" in distribution.arguments else "precision"
        return cls(keyword, distribution.arguments[keyword])

    @property
    def power(self) -> int:
        """The precision is the matrix to this power."""
        return -1 if self.keyword == "cov" else 1

    @property
    def covariance(self) -> Expr:
        return self.matrix if self.keyword == "cov" else _inverse(self.matrix)

    @property
    def precision(self) -> Expr:
        return _inverse(self.matrix) if self.keyword == "cov" else self.matrix

    def sharpened(self, factor: Expr) -> "_Covariance":
        """With its precision multiplied by a number for each matrix."""
        return _Covariance(self.keyword, self.matrix * trailing(ir.fold(raised(factor, self.power)), 2))

    def normal(self, mean: Expr) -> Distribution:
        return built(MultivariateNormal, mean=mean, **{self.keyword: self.matrix})


class ScatterRemnant(Remnant):
    """count / 2 * log det(precision) - trace(scatter @ precision) / 2."""

    domains: ClassVar = {"count": REAL, **dict.fromkeys(("scatter", "cov", "precision"), COVARIANCE)}

    def _log_density(self, x: Expr, count: Expr, scatter: Expr, matrix: Expr) -> Expr:
        spread = _Covariance.of(self)
        logs = spread.power * count * _half_log_determinant(matrix)
        return guarded(logs - 0.5 * (scatter * spread.precision).sum((-2, -1)), COVARIANCE.conditions(matrix))


def _scatter(groups: Groups, residual: Expr, factor: Expr) -> Expr:
    """The weighted sum, for each element, of factor times each residual's outer product."""
    length = residual.shape[-1]
    if groups.size > 1:
        outer = residual[..., :, None] * residual[..., None, :]
        return groups.scattered(trailing(factor, 2) * outer, (length, length))
    rows = ir.broadcast_to(residual, (*groups.rows, length)).reshape(-1, length)
    weights = ir.broadcast_to(ir.masked_multiply(groups.weights, factor), groups.rows).reshape(-1, 1)
    total = ir.fold((weights * rows).T @ rows)
    return ir.fold((0.5 * (total + total.T)).reshape(*groups.shape, length, length))


class _OfMultivariateNormal(Kernel):
    @classmethod
    def terms_of(cls, distribution: Distribution) -> Terms:
        others = {
            key: value for key, value in distribution.arguments.items() if key in ("mean", "count", "scatter")
        }
        return {**others, "covariance": _Covariance.of(distribution).matrix}


@dataclass(frozen=True, eq=False)
class _VectorSample:
    """Rows whose `value` is normal about their element's vector."""

    groups: Groups
    link: Link
    value: Expr
    spread: _Covariance


def _common_spread(samples: Sequence[_VectorSample]) -> tuple[_Covariance, list[Expr]] | None:
    """An unknown matrix for each element, and each row's precision as a known multiple of its own."""
    first = samples[0].spread
    symbols = [leaf for leaf in ir.leaves([first.matrix]).values() if leaf.variables]
    if len(symbols) != 1 or symbols[0].ndim < 2:
        return None
    index, factors = np.full(samples[0].groups.shape, -1.0), []
    for one in samples:
        try:
            link = trace(one.spread.matrix, symbols[0], 2)
        except NotConjugateError:
            return None
        alike = link.fixed and link.shift is ZERO and one.spread.keyword == first.keyword and one.groups.fixed
        if not alike or not everywhere(link.used.value * link.scale.value > 0, one.groups.live):
            return None
        own, touched = one.groups.per_element(link.index), one.groups.touched
        if touched.any() and (own is None or not everywhere(own.value == index, touched & (index >= 0))):
            return None
        index = index if own is None else np.where(touched, own.value, index)
        factors.append(ir.fold(raised(link.scale, first.power)))
    chosen = Link(symbols[0].shape[:-2], ir.constant(np.maximum(index, 0)))
    return _Covariance(first.keyword, chosen.pick(symbols[0], 2)), factors


class VectorMeanKernel(_OfMultivariateNormal):
    """The normal kernel for a vector. Covariances that are multiples of one unknown leave a Wishart."""

    event_ndim = 1
    is_location = True
    suggested = "a MultivariateNormal prior"
    priors: ClassVar = dict.fromkeys((MultivariateNormal, Normal, Flat), lambda _: ())
    children: ClassVar = {MultivariateNormal: Child("mean", lambda y, _: (y,))}

    @classmethod
    def check(cls, match: Match) -> None:
        if match.link.scale is not ONE:
            raise match.refusal("it is scaled; only the vector plus an offset is conjugate")

    def samples(self, matches: Sequence[Match]) -> list[_VectorSample]:
        samples = [
            _VectorSample(
                one.groups,
                one.link,
                ir.fold(one.statistics()[0] - one.link.shift),
                _Covariance.of(one.rows.distribution),
            )
            for one in matches
        ]
        prior, symbol = self.parameter.distribution, self.parameter.symbol
        if not prior.proper:
            return samples
        if prior.event_ndim:
            spread = _Covariance.of(prior)
        else:
            diagonal = trailing(precision_of(prior.terms["scale"]), 1)
            spread = _Covariance("precision", ir.fold(diagonal * ir.constant(np.eye(symbol.shape[-1]))))
        own, mean = trace(symbol, symbol, 1), ir.broadcast_to(prior.terms["loc"], symbol.shape)
        return [_VectorSample(Groups(own.index, ONE, self.shape, self.shape), own, mean, spread), *samples]

    def update(self, matches: Sequence[Match]) -> Distribution:
        self.require_proper(matches)
        samples, event = self.samples(matches), self.parameter.shape[-1:]
        self.common = _common_spread(samples)
        if self.common is not None:
            pairs = list(zip(samples, self.common[1], strict=True))
            self.weight = add_up(one.groups.total(factor) for one, factor in pairs)
            totals = add_up(
                one.groups.scattered(trailing(factor, 1) * one.value, event) for one, factor in pairs
            )
            self.mean, self.spread = (
                ir.fold(totals / trailing(self.weight, 1)),
                self.common[0].sharpened(self.weight),
            )
            return self.spread.normal(self.mean)
        information, pull = ZERO, ZERO
        for one in samples:
            if (precision := one.spread.precision).ndim == 2:
                information += trailing(one.groups.total(ONE), 2) * precision
                pull += _times_vector(precision, one.groups.scattered(one.value, event))
            else:
                information += one.groups.scattered(precision, event * 2)
                pull += one.groups.scattered(_times_vector(precision, one.value), event)
        self.spread = _Covariance("cov", _inverse(information))
        self.mean = ir.fold(_times_vector(self.spread.matrix, pull))
        return self.spread.normal(self.mean)

    def marginal(self, matches: Sequence[Match]) -> list[Expr | Rows]:
        samples, length = self.samples(matches), self.parameter.shape[-1]
        if self.common is None:  # likelihood times prior over posterior, at the posterior mean
            fitted = [
                one.spread.normal(one.link.pick(self.mean, 1)).log_density(one.value) for one in samples
            ]
            peak = _half_log_determinant(self.spread.matrix) + length * HALF_LOG_TWO_PI
            return [peak, *(one.groups.grand_total(logs) for one, logs in zip(samples, fitted, strict=True))]
        common, pairs = self.common[0], list(zip(samples, self.common[1], strict=True))
        count = add_up(one.groups.total(ONE) for one in samples) - 1
        scatter = add_up(
            _scatter(one.groups, one.value - one.link.pick(self.mean, 1), factor) for one, factor in pairs
        )
        remnant = built(ScatterRemnant, count=count, scatter=scatter, **{common.keyword: common.matrix})
        return [
            -length * (HALF_LOG_TWO_PI * count + 0.5 * ir.log(self.weight)),
            *(length / 2 * one.groups.grand_total(ir.log(factor)) for one, factor in pairs),
            self.left_by(matches, remnant),
        ]

    def guards(self, matches: Sequence[Match]) -> list[Expr]:
        return super().guards(matches) if self.common is None else []  # else the remnant tests the matrix

    def _picked(self, link: Link) -> tuple[Expr, _Covariance]:
        return link.shift + link.pick(self.mean, 1), _Covariance(
            self.spread.keyword, link.pick(self.spread.matrix, 2)
        )

    def conditional(self, link: Link) -> Distribution | None:
        mean, spread = self._picked(link)
        return spread.normal(mean) if link.scale is ONE else None

    def predictive(self, match: Match) -> Distribution | None:
        (mean, spread), noise = self._picked(match.link), _Covariance.of(match.rows.distribution)
        if spread.keyword == noise.keyword == "precision":
            ratio = fixed_ratio(noise.matrix, spread.matrix, match.groups.live, 2)
            if ratio is not None:
                return noise.sharpened(1 / (1 + ratio)).normal(mean)
        return _Covariance("cov", noise.covariance + spread.covariance).normal(mean)


class WishartKernel(_OfMultivariateNormal):
    """det(P)^(df / 2) exp(-trace(scatter P) / 2), for a precision P that is the variable or its inverse."""

    event_ndim = 2
    suggested = "an InverseWishart prior on the covariance"
    priors: ClassVar = {
        InverseWishart: lambda terms: (terms["df"], terms["scale"]),
        Wishart: lambda terms: (terms["df"], _inverse(terms["scale"])),
    }
    children: ClassVar = {
        MultivariateNormal: Child(
            "covariance", lambda y, terms: (ONE, y - terms["mean"], -y.shape[-1] * HALF_LOG_TWO_PI * ONE)
        ),
        ScatterRemnant: Child("covariance", lambda _, terms: (terms["count"], terms["scatter"], ZERO)),
    }

    @classmethod
    def stand_in(cls, symbol: Expr) -> Expr:
        return ir.broadcast_to(np.eye(symbol.shape[-1]), symbol.shape)

    @classmethod
    def check(cls, match: Match) -> None:
        match.require_multiple()

    def conditions(self, match: Match) -> list[Expr]:
        scale = match.link.scale
        return super().conditions(match) + (unproved([scale > 0]) if scale.variables else [])

    @property
    def _power(self) -> int:
        return 1 if isinstance(self.parameter.distribution, Wishart) else -1

    def update(self, matches: Sequence[Match]) -> Distribution:
        self.count, scatter = ZERO, self.prior[1]
        for match in matches:
            if _Covariance.of(match.rows.distribution).power != self._power:
                raise match.refusal(
                    "an InverseWishart prior is conjugate to cov=, and a Wishart to precision="
                )
            (count, spread, _), factor = match.statistics(), raised(match.link.scale, self._power)
            self.count = ir.fold(self.count + match.groups.total(count))
            if isinstance(match.rows.distribution, Remnant):
                scatter += match.groups.scattered(trailing(factor, 2) * spread, spread.shape[-2:])
            else:
                scatter += _scatter(match.groups, spread, factor)
        self.df, self.scatter = ir.fold(self.prior[0] + self.count), ir.fold(scatter)
        if self._power < 0:
            return built(InverseWishart, df=self.df, scale=self.scatter)
        return built(Wishart, df=self.df, scale=_inverse(self.scatter))

    def marginal(self, matches: Sequence[Match]) -> list[Expr | Rows]:
        (df, scatter), length = self.prior, self.parameter.shape[-1]
        halves = 0.5 * (trailing(df, 1) - ir.constant(np.arange(length)))
        terms: list[Expr | Rows] = [
            ir.log_rising(halves, 0.5 * trailing(self.count, 1)).sum(-1) + length / 2 * LOG_TWO * self.count,
            df * _half_log_determinant(scatter) - self.df * _half_log_determinant(self.scatter),
        ]
        for match in matches:
            count, _, rest = match.statistics()
            terms.append(
                match.groups.grand_total(rest + self._power * length / 2 * count * ir.log(match.link.scale))
            )
        return terms

    def conditional(self, link: Link) -> Distribution | None:
        if link.shift is not ZERO or not (link.scale.value > 0).all():
            return None
        scale = trailing(link.scale, 2) * link.pick(self.posterior.terms["scale"], 2)
        return built(type(self.posterior), df=link.pick(self.df), scale=scale)

    def predictive(self, match: Match) -> Distribution | None:
        if _Covariance.of(match.rows.distribution).power != self._power:
            return None
        df = match.link.pick(self.df) - (self.parameter.shape[-1] - 1)
        factor = raised(match.link.scale, -self._power) / df
        scale = trailing(factor, 2) * match.link.pick(self.scatter, 2)
        return built(MultivariateStudentT, df=df, loc=match.terms["mean"], scale=scale)
