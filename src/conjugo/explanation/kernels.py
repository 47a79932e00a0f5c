"""Each kernel of the conjugacy table as formulas, into which a row's statistics and predictive are put."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.explanation import formula as f
from conjugo.explanation.formula import LOG_TWO_PI, Formula, lgamma, log
from conjugo.explanation.reading import expression, quoted
from conjugo.explanation.rows import SymbolicRows
from conjugo.explanation.workings import NoDerivationError, Workings
from conjugo.ir import Expr
from conjugo.reduce.conjugate.links import ONE
from conjugo.reduce.conjugate.means import NormalKernel
from conjugo.reduce.conjugate.multivariate import VectorMeanKernel, WishartKernel
from conjugo.reduce.conjugate.probabilities import BetaKernel, DirichletKernel
from conjugo.reduce.conjugate.scales import GammaKernel, ParetoKernel
from conjugo.reduce.conjugate.table import Kernel

_PRIOR_ROWS = "the rows that the prior is worth"


@dataclass(frozen=True, eq=False)
class Leftover:
    """A mean integrated out, which leaves `constant` and `count` squares that sum to `squares`."""

    count: Formula
    squares: Formula
    constant: Formula | None  # None under an improper prior
    variance: Formula

    @property
    def log_density(self) -> Formula:
        constant = self.constant or f.number(0)
        if self.squares.rank:
            spread = f.trace(f.inverse(self.variance) @ self.squares)
            return constant - self.count / 2 * f.logdet(self.variance) - spread / 2
        return constant - self.count / 2 * log(self.variance) - self.squares / (2 * self.variance)


@dataclass(frozen=True, eq=False)
class Update:
    """`subject` has the distribution `prior` before the rows and `posterior` after them.

    `parameters` are the posterior's symbols, in the order of the kernel's own values. `predictive` gives the
    arguments of a row's predictive. `mode` is the peak of the variable's own density.
    """

    subject: Formula
    prior: Formula | None
    posterior: Formula
    parameters: Sequence[Formula]
    log_marginal: Formula | None
    predictive: Callable[[SymbolicRows], Formula | None]
    mode: Formula | None = None
    steps: Sequence[Formula] = field(default_factory=list)  # symbols that are defined on lines of their own
    leftover: Leftover | None = None


def _sum(parts: Iterable[Formula]) -> Formula:
    return sum(parts, f.number(0))


def hyperparameter(work: Workings, letter: str, expr: Expr, rank: int = 0, meaning: str = "") -> Formula:
    """The user's own name for it, or else a letter."""
    if expr.op in ("variable", "data") and "\0" not in expr.attr.name:
        return f.named(expr.attr.name, expr, rank)
    shown = expression(expr) if expr.variables else quoted(expr)
    value = f.Formula(shown.op, shown.args, shown.text, expr, rank)
    if ir.is_fixed(expr) and expr.ndim > rank:
        value = f.named(letter, expr, rank)
    return work.name(letter, value, meaning or work.context.prior)


def _subject(kernel: Kernel) -> Formula:
    return f.named(kernel.parameter.name)


def _lbeta(a: Formula, b: Formula) -> Formula:
    return f.call("lbeta", lambda x, y: ir.lgamma(y) - ir.log_rising(x, y), a, b)


def _successes_and_failures(rows: SymbolicRows) -> tuple[Formula, Formula]:
    """They change places in the rows whose probability is 1 - p."""
    first, second = rows.statistics[:2]
    flipped, live = ir.fold(rows.match.link.scale < 0), rows.match.groups.live
    if (flipped.value.astype(bool) | ~live).all():
        return second, first
    swap = rows.multiplier(flipped, "r", "1 where a row has the complementary probability", 0)
    return (1 - swap) * first + swap * second, (1 - swap) * second + swap * first


def _beta(kernel: BetaKernel, children: Sequence[SymbolicRows], work: Workings) -> Update:
    a, b = (hyperparameter(work, *pair) for pair in zip("ab", kernel.prior, strict=True))
    counts = [(rows, *_successes_and_failures(rows)) for rows in children]
    a1 = work.name("a'", a + _sum(rows.total(successes) for rows, successes, _ in counts))
    b1 = work.name("b'", b + _sum(rows.total(failures) for rows, _, failures in counts))
    rest = _sum(rows.total(rows.statistics[2]) for rows in children)

    def predictive(rows: SymbolicRows) -> Formula | None:
        scale = rows.match.link.scale.value
        return (
            rows.predictive(a1, b1)
            if (scale > 0).all()
            else rows.predictive(b1, a1)
            if (scale < 0).all()
            else None
        )

    return Update(
        _subject(kernel),
        f.distribution("Beta", a, b),
        f.distribution("Beta", a1, b1),
        [a1, b1],
        _lbeta(a1, b1) - _lbeta(a, b) + rest,
        predictive,
        (a1 - 1) / (a1 + b1 - 2),
    )


def _dirichlet(kernel: DirichletKernel, children: Sequence[SymbolicRows], work: Workings) -> Update:
    alpha = hyperparameter(work, "alpha", kernel.prior[0], 1)

    def counts(rows: SymbolicRows) -> Formula:
        if rows.response.rank:
            return rows.total(rows.statistics[0])
        value = f.named("c", kernel._counts(rows.match), 1)
        return work.name("c", value, f"the count of {rows.match.rows.name} in each category")

    def lbeta(vector: Formula) -> Formula:
        return f.call("lbeta", lambda x: ir.lgamma(x).sum(-1) - ir.lgamma(x.sum(-1)), vector, rank=0)

    alpha1 = work.name("alpha'", alpha + _sum(map(counts, children)))
    return Update(
        _subject(kernel),
        f.distribution("Dirichlet", alpha),
        f.distribution("Dirichlet", alpha1),
        [alpha1],
        lbeta(alpha1) - lbeta(alpha) + _sum(rows.total(rows.statistics[1]) for rows in children),
        lambda rows: rows.predictive(alpha1),
        (alpha1 - 1) / f.total(alpha1 - 1),
    )


def _gamma(kernel: GammaKernel, children: Sequence[SymbolicRows], work: Workings) -> Update:
    power, name = kernel.power, kernel.parameter.name
    shape, rate = kernel.prior[1:] or (ir.fold((kernel.prior[0] + 1) / power), ir.constant(0))
    proper = kernel.parameter.distribution.proper
    meaning = "" if proper else "the improper prior as a limit"
    a, b = hyperparameter(work, "a", shape, 0, meaning), hyperparameter(work, "b", rate, 0, meaning)

    def multiplier(rows: SymbolicRows) -> Formula:
        scale = rows.match.link.to_power(rows.match.child.power).scale
        return rows.multiplier(
            scale, "c", f"what multiplies {name}" + (f"**{power:g}" if power != 1 else ""), 1
        )

    def family(shape: Formula, rate: Formula) -> Formula:
        if power > 0:
            return f.distribution("Gamma", shape, rate=rate)
        return f.distribution("InverseGamma", shape, scale=rate)

    parts: list[tuple[Any, ...]] = [(rows, *rows.statistics, multiplier(rows)) for rows in children]
    a1 = work.name("a'", a + _sum(rows.total(count) for rows, count, *_ in parts))
    b1 = work.name("b'", b + _sum(rows.total(c * amount) for rows, _, amount, _, c in parts))
    rest = _sum(rows.total(count * log(c) + rest) for rows, count, _, rest, c in parts)
    peak = (a1 - 1 / power) / b1
    return Update(
        _subject(kernel) ** abs(power),
        family(a, b) if proper else None,
        family(a1, b1),
        [a1, b1],
        lgamma(a1) - lgamma(a) + a * log(b) - a1 * log(b1) + rest if proper else None,
        lambda rows: rows.predictive(a1, b1 / multiplier(rows)),
        (peak if power > 0 else 1 / peak) ** (1 / abs(power)),
    )


def _pareto(kernel: ParetoKernel, children: Sequence[SymbolicRows], work: Workings) -> Update:
    proper = kernel.parameter.distribution.proper
    meaning = "" if proper else "the improper prior as a limit"
    m, k = (hyperparameter(work, *pair, 0, meaning) for pair in zip("mk", kernel.prior, strict=True))
    scales = {
        rows: rows.multiplier(rows.match.link.scale, "c", "what multiplies the limit", 1) for rows in children
    }
    largest = m
    for rows, scale in scales.items():
        value = rows.statistics[0] / scale
        if value.per_row and value.expr is not None:
            value = f.Formula("call", (value,), "max", rows.match.groups.largest(value.expr))
        largest = f.call("max", ir.maximum, largest, value)
    m1, k1 = work.name("m'", largest), work.name("k'", k + _sum(rows.count for rows in children))
    rest = _sum(rows.total(log(scale) - _sum(rows.statistics[1:])) for rows, scale in scales.items())
    return Update(
        _subject(kernel),
        f.distribution("Pareto", minimum=m, shape=k) if proper else None,
        f.distribution("Pareto", minimum=m1, shape=k1),
        [m1, k1],
        log(k / k1) + k * log(m) - k1 * log(m1) - rest if proper else None,
        lambda rows: rows.predictive(scales[rows] * m1, k1),
    )


def _normal(kernel: NormalKernel, children: Sequence[SymbolicRows], work: Workings) -> Update:
    """Where every precision is a known multiple of one unknown, it is written in those multiples."""
    common, samples = kernel.samples([rows.match for rows in children])
    name, is_scaled, proper = kernel.parameter.name, common is not ONE, bool(kernel.prior)
    m0 = hyperparameter(work, "m0", kernel.prior[0]) if proper else f.number(0)
    unit = (
        hyperparameter(work, "v", _reciprocal(common), 0, "the common variance") if is_scaled else f.number(1)
    )
    if is_scaled:
        unit = unit.args[0] if unit.args and len(list(unit.args[0].parts())) <= 3 else unit
        n0 = hyperparameter(work, "n0", samples[0].precision, 0, _PRIOR_ROWS) if proper else f.number(0)
    else:
        n0 = 1 / hyperparameter(work, "v0", _reciprocal(kernel.prior[1])) if proper else f.number(0)
    parts = []
    for rows, sample in zip(children, samples[proper:], strict=True):
        link, (value, precision, rest) = rows.match.link, rows.statistics
        if is_scaled:
            precision = rows.multiplier(sample.precision, "r", "a row's relative precision", 1)
        slope = rows.multiplier(link.scale, "c", f"what multiplies {name} in the mean", 1)
        offset = rows.multiplier(link.shift, "d", "the rest of the mean", 0)
        parts.append((rows, value - offset, slope, precision, rest))
    weight = n0 + _sum(rows.total(c**2 * precision) for rows, _, c, precision, _ in parts)
    pull = n0 * m0 + _sum(rows.total(c * value * precision) for rows, value, c, precision, _ in parts)
    spread = work.name("n'", weight) if is_scaled else work.name("v'", 1 / weight)
    m1 = work.name("m'", pull / spread if is_scaled else spread * pull)
    v1 = unit / spread if is_scaled else spread
    squares = _sum(rows.total(p * (value - c * rows.picked(m1)) ** 2) for rows, value, c, p, _ in parts)
    squares = work.name("S", squares + n0 * (m1 - m0) ** 2, "")
    logs = _sum(rows.total(log(p) / 2 + rest) - rows.count * LOG_TWO_PI / 2 for rows, *_, p, rest in parts)
    constant = log(n0 / spread if is_scaled else spread * n0) / 2 + logs if proper else None
    leftover, marginal = None, constant and constant - squares / 2
    if is_scaled:
        count = work.name("nu", _sum(rows.count for rows in children) - (not proper), "")
        leftover = Leftover(count, squares, constant and work.name("C", constant, ""), unit)
    slopes = {rows: c for rows, _, c, *_ in parts}

    def predictive(rows: SymbolicRows) -> Formula | None:
        slope, offset = slopes[rows], rows.multiplier(rows.match.link.shift, "d", "", 0)
        return rows.predictive(offset + slope * m1, slope**2 * v1)

    return Update(
        _subject(kernel),
        f.distribution("Normal", m0, var=unit / n0) if proper else None,
        f.distribution("Normal", m1, var=v1),
        [m1, v1],
        leftover.log_density if leftover else marginal,
        predictive,
        m1,
        [spread, m1],
        leftover,
    )


def _reciprocal(expr: Expr) -> Expr:
    if expr.op == "divide" and expr.args[0] is ONE:
        return expr.args[1]
    if expr.op == "power" and (power := expr.args[1].literal) is not None:
        return expr.args[0] ** -power
    return ir.fold(1 / expr)


def _vector_mean(kernel: VectorMeanKernel, children: Sequence[SymbolicRows], work: Workings) -> Update:
    samples, proper = kernel.samples([rows.match for rows in children]), kernel.parameter.distribution.proper
    m0 = hyperparameter(work, "m0", ir.fold(samples[0].value), 1) if proper else f.number(0)
    values = [rows.statistics[0] for rows in children]
    for at, rows in enumerate(children):
        if (shift := rows.match.link.shift).variables or shift.value.any():
            whole = ir.broadcast_to(shift, np.broadcast_shapes(shift.shape, kernel.parameter.shape[-1:]))
            values[at] -= rows.term(whole, "d", "the rest of the mean", 1)
    if kernel.common is not None:
        return _scaled_vector_mean(kernel, children, values, m0, work)
    information = pull = f.number(0)
    if proper:
        v0 = hyperparameter(work, "V0", samples[0].spread.covariance, 2)
        information, pull = f.inverse(v0), f.inverse(v0) @ m0
    noises = {}
    for rows, value, sample in zip(children, values, samples[proper:], strict=True):
        noises[rows] = _covariance(rows, sample.spread.keyword)
        information += rows.total(f.inverse(noises[rows]))
        pull += rows.total(f.inverse(noises[rows]) @ value)
    v1 = work.name("V'", f.inverse(information))
    m1, marginal = work.name("m'", v1 @ pull), None
    if proper:
        marginal = f.logdet(v1) - f.logdet(v0) - (m1 - m0).T @ f.inverse(v0) @ (m1 - m0)
        for rows, value in zip(children, values, strict=True):
            residual, size = value - rows.picked(m1), kernel.parameter.shape[-1]
            marginal -= rows.total(size * LOG_TWO_PI + f.logdet(noises[rows]))
            marginal -= rows.total(f.trace(f.inverse(noises[rows]) @ f.outer(residual)))
    plain = {rows for rows, value in zip(children, values, strict=True) if value is rows.statistics[0]}
    return Update(
        _subject(kernel),
        f.distribution("MultivariateNormal", m0, cov=v0) if proper else None,
        f.distribution("MultivariateNormal", m1, cov=v1),
        [m1, v1],
        marginal and marginal / 2,
        lambda rows: (
            f.distribution("MultivariateNormal", m1, cov=noises[rows] + v1) if rows in plain else None
        ),
        m1,
        [v1, m1],
    )


def _covariance(rows: SymbolicRows, keyword: str) -> Formula:
    matrix = rows.terms["covariance"]
    return matrix if keyword == "cov" else f.inverse(matrix)


def _scaled_vector_mean(
    kernel: VectorMeanKernel,
    children: Sequence[SymbolicRows],
    values: Sequence[Formula],
    m0: Formula,
    work: Workings,
) -> Update:
    """Every covariance is a known multiple of one unknown matrix."""
    assert kernel.common is not None
    (common, factors), proper = kernel.common, kernel.parameter.distribution.proper
    matrix = hyperparameter(work, "Sigma", common.matrix, 2)
    unit, size = matrix if common.keyword == "cov" else f.inverse(matrix), kernel.parameter.shape[-1]
    n0 = hyperparameter(work, "n0", factors[0], 0, _PRIOR_ROWS) if proper else f.number(0)
    shares = [
        rows.multiplier(factor, "r", "a row's relative precision", 1)
        for rows, factor in zip(children, factors[proper:], strict=True)
    ]
    parts = list(zip(children, values, shares, strict=True))
    n1 = work.name("n'", n0 + _sum(rows.total(r) for rows, _, r in parts))
    m1 = work.name("m'", (n0 * m0 + _sum(rows.total(r * value) for rows, value, r in parts)) / n1)
    scatter = _sum(rows.total(r * f.outer(value - rows.picked(m1))) for rows, value, r in parts)
    logs = _sum(rows.total(log(r) - LOG_TWO_PI) for rows, _, r in parts)
    leftover = Leftover(
        work.name("nu", _sum(rows.count for rows in children) - (not proper), ""),
        work.name("S", scatter + n0 * f.outer(m1 - m0), ""),
        work.name("C", size * (log(n0 / n1) + logs) / 2, "") if proper else None,
        unit,
    )
    return Update(
        _subject(kernel),
        f.distribution("MultivariateNormal", m0, cov=unit / n0) if proper else None,
        f.distribution("MultivariateNormal", m1, cov=unit / n1),
        [m1, unit / n1],
        leftover.log_density,
        lambda _: None,
        m1,
        [n1, m1],
        leftover,
    )


def _wishart(kernel: WishartKernel, children: Sequence[SymbolicRows], work: Workings) -> Update:
    size, power = kernel.parameter.shape[-1], kernel._power
    k = hyperparameter(work, "k", kernel.prior[0])
    psi = hyperparameter(
        work, "Psi", kernel.prior[1], 2, "the inverse of the prior's scale" if power > 0 else ""
    )
    count, scatter, rest = k, psi, f.number(0)
    for rows in children:
        number, spread, constant = rows.statistics
        c = rows.multiplier(rows.match.link.to_power(power).scale, "c", "what multiplies the precision", 1)
        count += rows.total(number)
        scatter += rows.total(c * (spread if spread.rank == 2 else f.outer(spread)))
        rest += rows.total(constant + size * number * log(c) / 2)
    k1, psi1 = work.name("k'", count), work.name("Psi'", scatter)

    def family(df: Formula, scale: Formula) -> Formula:
        return (
            f.distribution("InverseWishart", df, scale)
            if power < 0
            else f.distribution("Wishart", df, f.inverse(scale))
        )

    def log_integral(df: Formula, scale: Formula) -> Formula:
        def lmgamma(x: Expr) -> Expr:
            halves = x[..., None] - ir.constant(np.arange(size) / 2)
            return ir.lgamma(halves).sum(-1) + size * (size - 1) / 4 * np.log(np.pi)

        return f.call("lmgamma", lmgamma, df / 2) + df * (size * log(2) - f.logdet(scale)) / 2

    def predictive(rows: SymbolicRows) -> Formula | None:
        if not rows.match.link.plain or "mean" not in rows.terms:
            return None
        df = k1 - (size - 1)
        return f.distribution("MultivariateStudentT", df, rows.terms["mean"], psi1 / df)

    return Update(
        _subject(kernel),
        family(k, psi),
        family(k1, psi1),
        [k1, psi1],
        log_integral(k1, psi1) - log_integral(k, psi) + rest,
        predictive,
        psi1 / (k1 + (size + 1)) if power < 0 else (k1 - (size + 1)) * f.inverse(psi1),
        [k1, psi1],
    )


@dataclass(frozen=True)
class Form:
    """`values` are a kernel's own results, which the formulas' `parameters` must equal."""

    update: Callable[[Any, Sequence[SymbolicRows], Workings], Update]
    values: Callable[[Any], Iterable[Expr]]


def _terms(kernel: Kernel) -> Iterable[Expr]:
    return kernel.posterior.terms.values()


FORMS: dict[type[Kernel], Form] = {
    BetaKernel: Form(_beta, _terms),
    DirichletKernel: Form(_dirichlet, _terms),
    GammaKernel: Form(_gamma, lambda kernel: kernel.gamma),
    ParetoKernel: Form(_pareto, _terms),
    NormalKernel: Form(_normal, lambda kernel: (kernel.mean, kernel.variance)),
    VectorMeanKernel: Form(_vector_mean, lambda kernel: (kernel.mean, kernel.spread.covariance)),
    WishartKernel: Form(_wishart, lambda kernel: (kernel.df, kernel.scatter)),
}


def form_of(kernel: Kernel) -> Form:
    if type(kernel) not in FORMS:
        raise NoDerivationError
    return FORMS[type(kernel)]
