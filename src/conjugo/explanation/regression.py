"""Unknowns that are jointly normal given the others, in the matrix form of Bayesian linear regression."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conjugo import ir
from conjugo.distributions import LogNormal, Normal
from conjugo.explanation import formula as f
from conjugo.explanation.document import Equation, Item
from conjugo.explanation.formula import LOG_TWO_PI, Formula
from conjugo.explanation.kernels import Leftover
from conjugo.explanation.reading import expression, names, read_distribution
from conjugo.explanation.workings import Context, Workings
from conjugo.ir import Array, Expr
from conjugo.model import Parameter
from conjugo.model.space import split_columns
from conjugo.reduce.conjugate.rows import Rows

_MOST_UNKNOWNS, _MOST_ENTRIES = 6, 5_000_000  # for the matrices to be formed and printed
_MOST_LINES = 8


@dataclass(frozen=True, eq=False)
class Matrices:
    """The rows are normal about `design` times the unknowns, with the precisions `weights`."""

    design: Array
    response: Array
    weights: Array
    prior_precision: Array
    prior_mean: Array
    is_plain: bool  # every row is seen once, and as it is


def matrices(
    parameters: Sequence[Parameter], children: Sequence[Rows], held: Mapping[str, Array]
) -> Matrices | None:
    """Read off the model, by moving each unknown from 0 to 1. None if they are large or not known."""
    symbols, size = [one.symbol for one in parameters], sum(one.symbol.size for one in parameters)
    own, priors = {one.name for one in parameters}, [one for one in parameters if one.distribution.proper]
    read = frozenset().union(
        *(one.variables for one in children), *(one.distribution.variables for one in priors)
    )
    if not children or size > _MOST_UNKNOWNS or not read <= own | held.keys():
        return None
    if any(type(one.distribution) not in (Normal, LogNormal) or ir.is_absent(one.value) for one in children):
        return None
    if size * sum(one.value.size for one in children) > _MOST_ENTRIES:
        return None
    fixed = {name: value for name, value in held.items() if name in read - own}
    points = split_columns(symbols, np.eye(size + 1, size, -1))

    def at_points(expr: Expr) -> Array:
        return ir.evaluate_draws(ir.substitute([expr], fixed), points, size + 1)[0].reshape(size + 1, -1)

    columns = []
    for rows in children:
        mean, sd = rows.distribution.terms.values()
        value = ir.log(rows.response) if type(rows.distribution) is LogNormal else rows.response
        parts = (ir.broadcast_to(one, rows.shape).reshape(-1) for one in (value, rows.weights, sd))
        means = at_points(ir.broadcast_to(mean, rows.shape))
        values, counts, sds = ir.evaluate(list(parts), fixed)
        columns.append(
            np.vstack([means[1:] - means[0], values - means[0], counts / sds**2, counts])[:, counts > 0]
        )
    *design, response, weights, counts = np.hstack(columns)
    density = ir.add_all(one.distribution.log_density(one.symbol).sum() for one in priors)
    slopes = np.hstack([at_points(one) for one in ir.gradient(density, symbols)])
    precision = slopes[0] - slopes[1:]
    is_plain = bool((counts == 1).all()) and all(type(one.distribution) is Normal for one in children)
    centre = np.linalg.lstsq(precision, slopes[0])[0]
    return Matrices(np.transpose(design), response, weights, precision, centre, is_plain)


class Regression:
    """`unit` is the variance of which all the others are known multiples, if there is one."""

    def __init__(
        self,
        parameters: Sequence[Parameter],
        children: Sequence[Rows],
        context: Context,
        found: Matrices | None,
        unit: Expr | None = None,
    ) -> None:
        self.parameters, self.children, self.found = parameters, children, found
        self.work = work = Workings(context)
        self.size = sum(one.symbol.size for one in parameters)
        self.unit = None if unit is None else expression(unit) ** 2
        self.is_flat = not any(one.distribution.proper for one in parameters)
        self.is_proper = all(one.distribution.proper for one in parameters)
        self.subject = f.named(parameters[0].name) if len(parameters) == 1 else work.name("beta")
        self.responses = names(one.name for one in children)

        def array(letter: str, key: str, rank: int, meaning: str, per_row: bool = True) -> Formula:
            if found is None:
                return replace(work.name(letter, None, meaning, rank), per_row=per_row)
            return work.name(
                letter, f.named(letter, ir.constant(getattr(found, key)), rank, per_row), meaning
            )

        relative = "" if self.unit is None else ", over the common one"
        self.x = array("X", "design", 2, "how much each unknown adds to each row's mean")
        self.r = array("r", "response", 1, "the response, less the rest of its mean")
        self.w = array("W", "weights", 2, f"the precision matrix of the rows{relative}")
        self.p0 = array("P0", "prior_precision", 2, f"the prior precision{relative}", per_row=False)
        self.m0 = array("m0", "prior_mean", 1, "the prior mean", per_row=False)
        information, pull = self._weighted(self.x, self.x), self._weighted(self.x, self.r)
        self.v1 = work.name("V'", f.inverse(information if self.is_flat else self.p0 + information))
        self.m1 = work.name("m'", self.v1 @ (pull if self.is_flat else self.p0 @ self.m0 + pull))

    @property
    def _is_unweighted(self) -> bool:
        return self.found is not None and bool((self.found.weights == 1).all())

    def _weighted(self, left: Formula, right: Formula) -> Formula:
        """left' W right, with W held as its diagonal."""
        shown = f.written("matmul", left.T, right)
        if not self._is_unweighted:
            shown = f.written("matmul", f.written("matmul", left.T, self.w), right)
        rank = left.rank + right.rank - 2
        if self.found is None or left.expr is None or right.expr is None:
            return replace(shown, rank=rank)
        return replace(
            shown, expr=ir.constant(left.expr.value.T * self.found.weights @ right.expr.value), rank=rank
        )

    def statement(self, context: Context) -> Iterator[Item]:
        def alias(expr: Expr) -> Formula:
            return expression(expr, context.aliases.get)

        terms = [(one.name, one.distribution) for one in self.parameters]
        terms += [
            (context.aliases.get(one.value, f.named(one.name)).text, one.distribution)
            for one in self.children
        ]
        for name, distribution in terms[:_MOST_LINES]:
            yield Equation(f.named(name), [read_distribution(distribution, alias)], "~")
        if len(self.parameters) > 1:
            listed = f.written("list", *names(one.name for one in self.parameters))
            yield Equation(self.subject, [listed], note=f"{self.size:,} numbers")

    def solution(self) -> Iterator[Item]:
        yield from self.work.where([*self.v1.args, *self.m1.args])
        if self.found is not None:
            yield from (
                self.work.equation(one, one) for one in (self._weighted(self.x, x) for x in (self.x, self.r))
            )
        yield from map(self.work.definition, (self.v1, self.m1))

    def posterior(self, conditions: Sequence[Formula]) -> Iterator[Item]:
        yield from self.solution()
        spread = self.v1 if self.unit is None else self.unit * self.v1
        normal = f.distribution("MultivariateNormal", self.m1, cov=spread)
        yield Equation(f.given(self.subject, [*self.responses, *conditions]), [normal], "~")

    def _squares(self) -> Formula:
        residual, moved = self.r - self.x @ self.m1, self.m1 - self.m0
        squares = self._weighted(residual, residual)
        return self.work.name("S", squares if self.is_flat else squares + moved.T @ self.p0 @ moved, "")

    def _constant(self) -> Formula | None:
        """It is left out under an improper prior, and where weights or logarithms would add terms."""
        found = self.found
        plain = all(
            type(one.distribution) is not LogNormal and one.weights.literal == 1 for one in self.children
        )
        if not self.is_proper or not (found.is_plain if found else plain):
            return None
        count = self.work.name("n", f.number(len(found.response)) if found else None, "rows")
        logs = f.logdet(self.v1) + f.logdet(self.p0)
        if not self._is_unweighted:
            value = ir.constant(np.log(found.weights).sum()) if found else None
            logs += f.Formula("call", (self.w,), "logdet", value)
        return (logs - count * LOG_TWO_PI) / 2

    def log_marginal(self) -> Formula | None:
        constant = self._constant()
        return constant and constant - self._squares() / 2

    def log_marginal_at_mean(self, others: Sequence[Formula]) -> Formula:
        """Likelihood times prior over posterior at one point, which holds for a singular prior too."""
        at_mean = f.written("equal", self.subject, self.m1)
        likelihood = f.density(f.listing(self.responses or [f.named("data")]), [at_mean, *others])
        return f.log(likelihood) + f.log(f.density(at_mean, others)) + f.logdet(2 * f.PI * self.v1) / 2

    def leftover(self, count: float, squares: float, constant: float | None) -> Leftover:
        """With the solved block's own numbers, where the matrices are not formed here."""

        def valued(one: Formula, value: float) -> Formula:
            if one.expr is not None:
                return one
            known = ir.constant(value)
            return self.work.redefined(replace(one, expr=known, args=(replace(one.args[0], expr=known),)))

        assert self.unit is not None
        written = self._constant()
        return Leftover(
            self.work.name("nu", f.number(count), "rows, less unknowns with a flat prior"),
            valued(self._squares(), squares),
            None
            if written is None or constant is None
            else valued(self.work.name("C", written, ""), constant),
            self.unit,
        )
