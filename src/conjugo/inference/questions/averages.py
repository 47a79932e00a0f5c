"""Weighted sums of an outcome over rows, at every draw.

Few rows are evaluated at every draw. Of many, the part that is linear in the parameters is summed over all of
them, once. The remainder is small, and is estimated from rows chosen with probabilities proportional to its
size in a few pilot draws: the difference estimator of survey sampling.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conjugo import ir
from conjugo.inference.questions.integration import Evaluate, Values
from conjugo.inference.questions.population import BLOCK_ROWS, Population, Setting, picked
from conjugo.inference.rowwise import on_threads
from conjugo.ir import Array, Expr
from conjugo.model.evaluating import Evaluator

_ERROR = 0.2  # that sampling rows may add, as a share of the standard error of independent draws
_FEWEST_SAMPLED = 64
_FEW_ROWS = 128  # are evaluated at every draw
_CACHED_ROWS = 1 << 13  # stay in the cache while the draws go by
_PILOT_DRAWS, _PILOT_STEP = 3, 0.1
_TASKS = 16  # among which compiled code shares out the draws
_NUMBERS = 1 << 20  # of a mean that has no expression, at a time


@dataclass(frozen=True, eq=False)
class Total:
    """The sum over `rows` of `weights` times the outcome at `setting`, less that at any `baseline`."""

    rows: np.ndarray
    weights: Array
    setting: Setting
    baseline: Setting | None = None

    @property
    def settings(self) -> list[Setting]:
        return [self.setting] if self.baseline is None else [self.setting, self.baseline]

    def part(self, picks: slice | np.ndarray, factors: Array | float = 1.0) -> Total:
        return Total(
            self.rows[picks], self.weights[picks] * factors, *(picked(s, picks) for s in self.settings)
        )

    def parts(self, length: int) -> list[Total]:
        return [self.part(slice(start, start + length)) for start in range(0, len(self.rows), length)]


def stacked(totals: Sequence[Total]) -> Total:
    def joined(settings: Sequence[Setting]) -> Setting:
        pairs = list(zip(settings, totals, strict=True))
        return {
            n: np.concatenate([np.broadcast_to(s[n], len(t.rows)) for s, t in pairs]) for n in settings[0]
        }

    rows, weights = (
        np.concatenate([one.rows for one in totals]),
        np.concatenate([one.weights for one in totals]),
    )
    return Total(rows, weights, *map(joined, zip(*(one.settings for one in totals), strict=True)))


def evaluator(outputs: Sequence[Expr], calls: int) -> Evaluate:
    """A function of so many draws that gives the outputs end to end. It is compiled if that pays."""
    evaluate = Evaluator(outputs, calls)
    width = sum(expr.size for expr in ir.leaves(outputs).values() if expr.op == "variable")

    def joined(values: Mapping[str, Array], count: int) -> Array:
        def run(draws: slice) -> Array:
            length = len(range(count)[draws])
            found = evaluate({name: own[draws] for name, own in values.items()}, length)
            return np.hstack([one.reshape(length, -1) for one in found])

        step = max(1, min(count // _TASKS, 4 * _NUMBERS // width)) if evaluate.is_native else count
        return np.vstack(on_threads(run, [slice(at, at + step) for at in range(0, count, step)]))

    return joined


class _Expansion(NamedTuple):
    """A total's linear part at each draw, and each row's remainder (if any) in units of that part's sd."""

    linear: Array
    sizes: np.ndarray | None


@np.errstate(all="ignore")
def _precisions(totals: Sequence[Array]) -> Array:
    """The share of each total's sd that is left given the one most like it.

    A difference or a ratio of two totals can be known that much better than either, so each must be too.
    """
    closest = np.zeros(len(totals))
    for draws in np.transpose(totals, (2, 0, 1)) if totals[1:] else ():
        squares = np.nan_to_num(np.corrcoef(draws)) ** 2
        np.fill_diagonal(squares, 0)
        closest = np.maximum(closest, squares.max(1))
    return np.sqrt(np.maximum(1 - closest, 1e-12))


class Summation:
    """Called with totals, it gives their draws."""

    def __init__(self, population: Population, values: Values, count: int, entropy: int) -> None:
        self.population, self.count, self._size = population, count, population.outcome.size
        expressions, self._quadrature = population.outcome.expressions, population.outcome.quadrature
        unknowns = ir.variables_in(expressions).difference(self._quadrature.names)
        self._symbols = [expr for name, expr in ir.leaves(expressions).items() if name in unknowns]
        self.draws = values(symbol.attr.name for symbol in self._symbols)
        self._generator = np.random.default_rng([entropy, 23])
        self._is_affine = all(ir.is_affine(expr, lambda part: bool(part.variables)) for expr in expressions)
        is_smooth = population.outcome.distribution is None and not any(s.attr.integer for s in self._symbols)
        self._can_expand = is_smooth and (population.separate or self._is_affine) and bool(self._symbols)
        self._centre = {name: own.mean(0) for name, own in self.draws.items()}

    def _rows(self, total: Total) -> list[Expr]:
        """Each outcome in each row, unweighted."""
        first, *second = (self.population.at(total.rows, one).expressions for one in total.settings)
        return [a - b for a, b in zip(first, second[0], strict=True)] if second else list(first)

    def _linear(self, rows: list[Expr], weights: Array) -> tuple[Array, Array]:
        """The sums at the posterior mean, and their gradients there."""
        sums = [(expr * ir.constant(weights)).sum() for expr in rows]
        slopes = [slope for total in sums for slope in ir.gradient(total, self._symbols)]
        centre = {name: own[None] for name, own in self._centre.items()}
        (found,) = self._quadrature.mean(evaluator([*sums, *slopes], 0), centre, 1)
        return found[: len(sums)], found[len(sums) :].reshape(len(sums), -1)

    def _at_draws(self, sums: Array, gradients: Array) -> Array:
        result, start = np.tile(sums, (self.count, 1)), 0
        for symbol in self._symbols:
            own, name = gradients[:, start : start + symbol.size], symbol.attr.name
            used = np.flatnonzero(own.any(0))
            moves = self.draws[name].reshape(self.count, -1)[:, used] - self._centre[name].ravel()[used]
            result, start = result + moves @ own[:, used].T, start + symbol.size
        return result

    def _remainders(self, rows: list[Expr], weights: Array) -> Array:
        """The root mean square of what is not linear in each outcome and row, over the pilot draws."""
        chosen, points = np.linspace(0, self.count - 1, _PILOT_DRAWS).astype(int), {}
        for name, own in self.draws.items():
            centre = self._centre[name][None]
            points[name] = np.concatenate(
                [centre, own[chosen], centre + _PILOT_STEP * (own[chosen] - centre)]
            )
        sizes = []
        for expr in rows:
            found = self._quadrature.mean(evaluator([expr], 0), points, 1 + 2 * _PILOT_DRAWS)
            far, near = np.split(found[1:] - found[0], 2)
            sizes.append(np.sqrt(np.square(far - near / _PILOT_STEP).mean(0)) * np.abs(weights))
        return np.array(sizes, dtype=np.float32)

    @np.errstate(all="ignore")
    def _expanded(self, total: Total) -> _Expansion | None:
        """None if the total has no finite gradient."""
        sums, gradients, remainders = np.zeros(1), np.zeros(1), []
        for part in total.parts(BLOCK_ROWS) if self.population.separate else [total]:
            rows = self._rows(part)
            more = self._linear(rows, part.weights)
            sums, gradients = sums + more[0], gradients + more[1]
            remainders += [] if self._is_affine else [self._remainders(rows, part.weights)]
        if not np.isfinite(linear := self._at_draws(sums, gradients)).all():
            return None
        if self._is_affine:
            return _Expansion(linear, None)
        sizes = np.hstack(remainders)
        return _Expansion(
            linear, np.where(sizes == 0, 0, sizes / linear.std(0)[:, None]).max(0).astype(np.float32)
        )

    def _sampled(
        self, total: Total, expansion: _Expansion, precision: float
    ) -> tuple[Array | float, Total | None]:
        """The total as a part that is known at every draw, and one to evaluate.

        Half of a sample of m goes by size and half evenly, so its variance is at most 2 sum(sizes)^2 / m.
        """
        linear, sizes = expansion
        if sizes is None:
            return linear, None
        whole = sizes.sum(dtype=float)
        wanted = max(2 * self.count * (whole / (_ERROR * precision)) ** 2, _FEWEST_SAMPLED)
        if not (math.isfinite(whole) and wanted < len(sizes) / 2):
            return 0.0, total
        shares = (sizes / whole + 1 / len(sizes)) / 2 if whole else np.full(len(sizes), 1 / len(sizes))
        chances = np.minimum(wanted * shares, 1)
        chosen = np.flatnonzero(self._generator.random(len(chances)) < chances)
        sample = total.part(chosen, 1 / chances[chosen])
        for part in sample.parts(BLOCK_ROWS):
            linear = linear - self._at_draws(*self._linear(self._rows(part), part.weights))
        return linear, sample

    def _batches(self, totals: Mapping[int, Total]) -> Iterator[list[tuple[int, Total]]]:
        """Runs of totals, or of their parts, that are short enough to evaluate together."""
        if not self.population.separate:
            yield from ([pair] for pair in totals.items())
            return
        batch: list[tuple[int, Total]] = []
        rows = 0
        for at, total in totals.items():
            for part in total.parts(_CACHED_ROWS):
                is_alike = not batch or list(map(set, part.settings)) == list(map(set, batch[0][1].settings))
                if batch and (rows + len(part.rows) > _CACHED_ROWS or not is_alike):
                    yield batch
                    batch, rows = [], 0
                batch.append((at, part))
                rows += len(part.rows)
        if batch:
            yield batch

    def _in_numbers(self, total: Total, starts: np.ndarray) -> Array:
        outcomes = [self.population.at(total.rows, setting) for setting in total.settings]
        step, sums = max(1, _NUMBERS // len(total.rows)), []
        for start in range(0, self.count, step):
            draws = {name: own[start : start + step] for name, own in self.draws.items()}
            first, *second = (
                one.numbers(draws, min(step, self.count - start), len(total.rows)) for one in outcomes
            )
            sums.append(np.add.reduceat((first - sum(second)) * total.weights, starts, axis=-1))
        return np.concatenate(sums)

    def _evaluated(self, totals: Sequence[Total]) -> Array:
        """Shaped (draw, outcome, total)."""
        whole, lengths = stacked(totals), [len(total.rows) for total in totals]
        if self.population.outcome.distribution is not None:
            return self._in_numbers(whole, np.cumsum([0, *lengths[:-1]]))
        weighted = [expr * ir.constant(whole.weights) for expr in self._rows(whole)]
        places = [ir.constant(np.repeat(np.arange(len(totals)), lengths))]
        sums = [ir.scatter_add(one, places, (len(totals),)) if totals[1:] else one.sum() for one in weighted]
        evaluate = evaluator(sums, self.count * len(self._quadrature.nodes))
        return self._quadrature.mean(evaluate, self.draws, self.count).reshape(self.count, self._size, -1)

    def __call__(self, totals: Sequence[Total | None]) -> Array:
        """Shaped (draw, total, outcome), with NaN for None."""
        results = np.zeros((self.count, len(totals), self._size))
        results[:, [total is None for total in totals]] = np.nan
        pending = {at: total for at, total in enumerate(totals) if total is not None}
        large = [at for at, total in pending.items() if self._can_expand and len(total.rows) > _FEW_ROWS]
        expansions = {at: found for at in large if (found := self._expanded(pending[at])) is not None}
        precisions = _precisions([one.linear for one in expansions.values()])
        for (at, expansion), precision in zip(expansions.items(), precisions, strict=True):
            results[:, at], rest = self._sampled(pending.pop(at), expansion, precision)
            pending |= {} if rest is None else {at: rest}
        for batch in self._batches(pending):
            places, parts = zip(*batch, strict=True)
            results[:, list(places)] += self._evaluated(parts).swapaxes(1, 2)
        return results
