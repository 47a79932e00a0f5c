"""The rows of one response in symbols, with the statistics that their row of the conjugacy table gives."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, Normal
from conjugo.distributions.algebra import log_choose
from conjugo.explanation import formula as f
from conjugo.explanation.formula import Formula
from conjugo.explanation.reading import expression, is_short, read, read_distribution, unwrapped
from conjugo.explanation.workings import UNSHOWN, NoDerivationError, Workings
from conjugo.ir import Expr
from conjugo.ir.text import describe
from conjugo.reduce.conjugate.links import leading
from conjugo.reduce.conjugate.table import Match, Statistics

_LETTERS = {"n": "N", "loc": "mu", "mean": "mu", "scale": "sigma", "shape": "k", "minimum": "x0"}
_LETTERS |= {"covariance": "Sigma", "low": "l"}
_WORDS = {"n": "number of trials", "loc": "location", "r": "size", "factor": "constant in each chance"}
_WORDS |= {"successes": "power of p in each chance", "failures": "power of 1 - p in each chance"}
_NORMAL_WORDS = {"loc": "mean", "scale": "sd"}
_INLINE = 6  # parts of a term that is written out, in place of a letter


class SymbolicRows:
    """`total` sums over the rows of each element, and `statistics` are those of one row."""

    def __init__(self, match: Match, work: Workings) -> None:
        self.match, self.work, self._letters = match, work, dict[Expr, Formula]()
        groups, rows = match.groups, match.rows
        weights = groups.weights.value if groups.fixed else None
        self.is_weighted = weights is None or not np.isin(weights, (0, 1)).all()
        self.is_single = not self.is_weighted and bool((groups.total(ir.constant(1)).value == 1).all())
        self.response = self._response(rows.response, rows.distribution.event_ndim)
        words = _NORMAL_WORDS if isinstance(rows.distribution, Normal) else _WORDS
        self.terms = {
            key: self.term(
                value, _LETTERS.get(key, key), f"the {words.get(key, key)} of {rows.name}", self._rank(key)
            )
            for key, value in match.terms.items()
            if key != match.child.role
        }

    @property
    def is_shared(self) -> bool:
        """Whether some rows read another variable, or none, in place of this one."""
        used = self.match.link.used
        return not (ir.is_fixed(used) and used.value.all())

    @property
    def variables(self) -> frozenset[str]:
        """The unknowns in those rows that read the variable."""
        match, link = self.match, self.match.link
        if not self.is_shared:
            return match.rows.variables
        others = [term for key, term in match.terms.items() if key != match.child.role]
        parts = [match.groups.weights, link.index, link.scale, link.shift, match.rows.value]
        return frozenset(ir.variables_in([*parts, *others]))

    def _rank(self, key: str) -> int:
        """A term that is not an argument is taken to be shaped like the one that holds the variable."""
        domains = self.match.rows.distribution.domains
        domain = domains.get("cov" if key == "covariance" else key) or domains.get(self.match.child.role)
        return domain.event_ndim if domain else 0

    def leaf(self, text: str, expr: Expr, rank: int = 0) -> Formula:
        """Where each element has one row, that row's value is the element's."""
        varies = np.prod(leading(expr.shape, rank)) > 1
        if not varies and expr.ndim > rank:
            expr = expr.reshape(expr.shape[expr.ndim - rank :])
        if self.is_single and varies:
            return f.named(text, self._summed(expr, rank), rank)
        return f.named(text, expr, rank, bool(varies))

    def _response(self, value: Expr, rank: int) -> Formula:
        alias = self.work.context.aliases.get(value)
        return self.leaf(alias.text if alias else self.match.rows.name, value, rank)

    def term(self, expr: Expr, letter: str, meaning: str, rank: int = 0) -> Formula:
        """As it was written if that is short and has names. Otherwise it gets a letter."""
        if expr in self._letters:
            return self._letters[expr]
        if expr.op == "constant" and not rank and expr.size and (expr.value == expr.value.flat[0]).all():
            value = f.number(expr.value.flat[0])
        elif is_short(expr, _INLINE) and self._has_names(expr) and not (rank and expr.args):
            return read(expr, atom=lambda part: self.leaf(describe(part), part, rank))
        else:
            shown = describe(expr, 4) if "..." not in describe(expr, 4) else UNSHOWN
            value = self.leaf(shown, expr, rank)
        self._letters[expr] = self.work.name(letter, value, meaning)
        return self._letters[expr]

    @staticmethod
    def _has_names(expr: Expr) -> bool:
        """Whether its every array has a name, and only indices are taken of them."""
        return all(
            (node.op in ("variable", "data") and "\0" not in node.attr.name)
            or node.literal is not None
            or (node.args and (node.operation.elementwise or node.op == "take"))
            for node in ir.walk([expr])
        )

    def multiplier(self, expr: Expr, letter: str, meaning: str, neutral: float) -> Formula:
        """A part of the link, which is left out where it does nothing."""
        if ir.is_fixed(expr) and ((expr.value == neutral) | ~self.match.groups.live).all():
            return f.number(neutral)
        inputs = ir.leaves([self.match.terms[self.match.child.role]]).values() if ir.is_fixed(expr) else ()
        same = (one for one in inputs if one.op == "data" and np.array_equal(one.value, expr.value))
        return self.term(next(same, expr), letter, meaning)

    def picked(self, formula: Formula) -> Formula:
        """A value of each element, for use beside the rows that read it."""
        if self.is_single or formula.expr is None or not self.work.shape:
            return formula
        expr = self.match.link.pick(formula.expr, formula.rank)
        return replace(formula, expr=expr, per_row=True)

    # Sums

    def _summed(self, expr: Expr, rank: int) -> Expr:
        groups = self.match.groups
        return groups.scattered(expr, expr.shape[expr.ndim - rank :]) if rank else groups.total(expr)

    @cached_property
    def _weight(self) -> Formula:
        if not self.is_weighted:
            return f.number(1)
        groups, meaning = self.match.groups, self.work.context.weights
        if self.is_shared or not ir.is_fixed(groups.index):
            meaning += ", or 0 if it does not read this unknown"
        return self.work.name("w", f.named(UNSHOWN, groups.weights, per_row=True), meaning)

    @cached_property
    def count(self) -> Formula:
        if self.is_single:
            return f.number(1)
        if self.is_weighted:
            return self.work.name("n", self._sum(f.number(1)), "")
        rows = f.named("n", self.match.groups.total(ir.constant(1)))
        return self.work.name("n", rows, f"rows of {self.match.rows.name}")

    def _sum(self, body: Formula) -> Formula:
        assert body.expr is not None
        return f.Formula("sum", (self._weight * body,), "", self._summed(body.expr, body.rank), body.rank)

    def total(self, body: Formula) -> Formula:
        """Sums are split, and what all rows share is taken outside."""
        if self.is_single or body.literal == 0:
            return body
        if not body.per_row:
            return self.count * body
        match body.op, body.args:
            case "add", (left, right):
                return self.total(left) + self.total(right)
            case "subtract", (left, right):
                return self.total(left) - self.total(right)
            case "negative", (inner,):
                return -self.total(inner)
            case "divide", (above, below) if not below.per_row:
                return self.total(above) / below
            case "multiply", (left, right) if not (left.per_row and right.per_row):
                return left * self.total(right) if right.per_row else right * self.total(left)
            case "matmul", (left, right) if not left.per_row:
                return left @ self.total(right)
            case "call", (matrix,) if body.text == "trace":
                return f.trace(self.total(matrix))
        return self._sum(body)

    # The table's row

    def _stand_ins(self, formulas: dict[str, Formula]) -> tuple[dict[str, Expr], dict[Expr, Formula]]:
        """A variable for each formula to call the table's functions on, and the way back."""
        variables = {}
        for key, one in formulas.items():
            assert one.expr is not None
            variables[key] = ir.variable(None, one.expr.shape[one.expr.ndim - one.rank :])
        return variables, {variables[key]: one for key, one in formulas.items()}

    def _read(self, expr: Expr, back: dict[Expr, Formula]) -> Formula:
        def atom(part: Expr) -> Formula:
            if part.op == "sum" and part.args[0].ndim == 1:
                return f.total(self._read(part.args[0], back))
            raise NoDerivationError

        return read(expr, back.get, atom)

    def _statistics(self, function: Statistics) -> list[Formula]:
        terms, back = self._stand_ins({**self.terms, "\0": self.response})
        y = terms.pop("\0")
        for term in (term for term in terms.values() if not (y.shape or term.shape)):
            back[log_choose(term, y)] = f.call("log_choose", log_choose, back[term], self.response)
        found = []
        for at, statistic in enumerate(function(y, terms)):
            try:
                found.append(self._read(statistic, back))
            except NoDerivationError:
                found.append(self._by_value(function(self.match.rows.response, self.match.terms)[at], at))
        return found

    def _by_value(self, statistic: Expr, position: int) -> Formula:
        """For a statistic that is looked up, and so has no formula."""
        y = self.match.rows.response
        for formula, expr in ((self.response, y), (1 - self.response, 1 - y)):
            if ir.is_fixed(statistic) and ir.is_fixed(y) and np.array_equal(statistic.value, expr.value):
                return formula
        if ir.is_fixed(statistic) and not statistic.value.any():
            return f.number(0)
        return self.term(
            ir.fold(statistic), f"t{position + 1}", f"a statistic of each row of {self.match.rows.name}"
        )

    @cached_property
    def statistics(self) -> list[Formula]:
        child, censored = self.match.child, self.match.rows.censored
        seen = self._statistics(child.statistics)
        if censored is None or child.survival is None or not censored.value.any():
            return seen
        meaning = f"1 where {self.match.rows.name} was seen, and 0 where it was censored"
        event = self.term(ir.constant(censored.value == 0), "d", meaning)
        pairs = zip(seen, self._statistics(child.survival), strict=True)
        return [one if one.expr is other.expr else event * one + (1 - event) * other for one, other in pairs]

    def likelihood(self) -> Formula:
        def lookup(expr: Expr) -> Formula | None:
            return self._letters.get(expr) or self.work.context.aliases.get(unwrapped(expr))

        return read_distribution(self.match.rows.distribution, lambda expr: expression(expr, lookup))

    def predictive(self, *parameters: Formula) -> Formula | None:
        """The table's predictive of one more row, at these parameters of the kernel."""
        if self.match.child.predictive is None:
            return None
        terms, back = self._stand_ins(self.terms)
        own, more = self._stand_ins({str(at): one for at, one in enumerate(parameters)})
        found: Distribution = self.match.child.predictive(terms, *own.values())
        formula = read_distribution(found, lambda expr: self._read(expr, back | more))
        return formula if formula.op == "distribution" else None
