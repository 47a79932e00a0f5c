"""The normal kernel: a mean for each group, updated by normal rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from conjugo import ir
from conjugo.distributions import Distribution, Flat, LogNormal, Normal
from conjugo.distributions.algebra import HALF_LOG_TWO_PI, log
from conjugo.ir import Expr
from conjugo.reduce.conjugate.links import ONE, ZERO, Link, fixed_ratio, raised, trace
from conjugo.reduce.conjugate.rows import Rows
from conjugo.reduce.conjugate.scales import PrecisionRemnant
from conjugo.reduce.conjugate.sums import Groups
from conjugo.reduce.conjugate.table import Child, Kernel, Match, add_up, built
from conjugo.reduce.scales import split_product


def precision_of(sd: Expr) -> Expr:
    """sd**-2, with no root taken only to be squared."""
    if sd.op == "divide" and sd.args[0] is ONE and sd.args[1].op == "sqrt":
        return sd.args[1].args[0]
    return 1 / sd.args[0] if sd.op == "sqrt" else raised(sd, -2)


@dataclass(frozen=True, eq=False)
class _NormalSample:
    """Rows whose `value` is normal about link.scale times their element, with this precision."""

    groups: Groups
    link: Link
    value: Expr
    precision: Expr

    def residual(self, means: Expr) -> Expr:
        return self.value - self.link.scale * self.link.pick(means)


def _common_precision(samples: list[_NormalSample]) -> tuple[Expr, list[_NormalSample]]:
    """An unknown for each element of which every precision is a known multiple, and those multiples."""
    common, relative = None, []
    for one in samples:
        data, rest = split_product(one.precision)
        shared = one.groups.per_element(rest) if rest.variables and one.groups.fixed else None
        common = shared if common is None else common
        ratio = None if shared is None or common is None else fixed_ratio(shared, common, one.groups.touched)
        if ratio is None:
            return ONE, samples
        relative.append(
            replace(one, precision=ir.fold(data if ratio is ONE else data * one.link.pick(ratio)))
        )
    return ONE if common is None else common, relative


class NormalKernel(Kernel):
    """exp(-precision (x - mean)^2 / 2). A child's statistics are its value and its precision.

    The prior counts as one more row. Where all precisions are multiples of one unknown, what is left is a
    gamma kernel in that unknown, so that it can be integrated out next.
    """

    is_location = True
    suggested = "a Normal prior"
    priors: ClassVar = {
        Normal: lambda terms: (terms["loc"], precision_of(terms["scale"])),
        Flat: lambda _: (),
    }
    children: ClassVar = {
        Normal: Child(
            "loc",
            lambda y, terms: (y, precision_of(terms["scale"]), ZERO),
            lambda terms, mean, var: built(Normal, mean=mean, sd=ir.sqrt(ir.square(terms["scale"]) + var)),
        ),
        LogNormal: Child(
            "mu",
            lambda y, terms: (ir.log(y), precision_of(terms["sigma"]), -ir.log(y)),
            lambda terms, mean, var: built(
                LogNormal, mu=mean, sigma=ir.sqrt(ir.square(terms["sigma"]) + var)
            ),
        ),
    }

    @classmethod
    def check(cls, match: Match) -> None:
        if match.link.power != 1:
            raise match.refusal("it is raised to a power; only a linear function of it is conjugate")

    def samples(self, matches: Sequence[Match]) -> tuple[Expr, list[_NormalSample]]:
        samples = []
        if self.prior:
            own = trace(self.parameter.symbol, self.parameter.symbol)
            samples.append(_NormalSample(Groups(own.index, ONE, self.shape, self.shape), own, *self.prior))
        for match in matches:
            value, precision, _ = match.statistics()
            samples.append(
                _NormalSample(match.groups, match.link, ir.fold(value - match.link.shift), precision)
            )
        return _common_precision(samples)

    def update(self, matches: Sequence[Match]) -> Distribution:
        common, samples = self.samples(matches)
        self.weight = add_up(one.groups.total(one.precision * raised(one.link.scale, 2)) for one in samples)
        self.require_proper(matches, (self.weight, "no row informs it"))

        def average(values: list[Expr]) -> Expr:
            pairs = zip(samples, values, strict=True)
            totals = (one.groups.total(one.precision * one.link.scale * value) for one, value in pairs)
            return ir.fold(add_up(totals) / self.weight)

        self.mean = average([one.value for one in samples])
        if ir.is_fixed(self.mean):  # a second pass, so that equal values leave residuals of exactly 0
            self.mean = ir.fold(self.mean + average([one.residual(self.mean) for one in samples]))
        self.variance = ir.fold(ir.fold(1 / self.weight) / common)
        return built(Normal, mean=self.mean, sd=ir.sqrt(self.variance))

    def marginal(self, matches: Sequence[Match]) -> list[Expr | Rows]:
        common, samples = self.samples(matches)
        count = add_up(one.groups.total(ONE) for one in samples) - 1
        squares = add_up(
            one.groups.total(one.precision * ir.square(one.residual(self.mean))) for one in samples
        )
        terms: list[Expr | Rows] = [
            -0.5 * ir.log(self.weight),
            -HALF_LOG_TWO_PI * count,
            *(0.5 * one.groups.grand_total(log(one.precision)) for one in samples),
            *(match.groups.grand_total(match.statistics()[2]) for match in matches),
        ]
        if common is ONE:
            return [*terms, -0.5 * squares]
        remnant = built(PrecisionRemnant, count=0.5 * count, total=0.5 * squares, precision=common)
        return [*terms, self.left_by(matches, remnant)]

    def _picked(self, link: Link) -> tuple[Expr, Expr]:
        return link.shift + link.scale * link.pick(self.mean), raised(link.scale, 2) * link.pick(
            self.variance
        )

    def conditional(self, link: Link) -> Distribution | None:
        mean, variance = self._picked(link)
        return built(Normal, mean=mean, sd=ir.sqrt(variance)) if link.scale.value.all() else None

    def predictive(self, match: Match) -> Distribution | None:
        return match.child.predictive and match.child.predictive(match.terms, *self._picked(match.link))
