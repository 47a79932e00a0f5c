"""Summing out discrete unknowns that are linked only in chains, by the forward algorithm.

Each element has a table of log weights, by its own value and that of the element before it. The chains are
laid end to end in rows of about the longest one's length, and one scan runs along all the rows.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from conjugo import ir
from conjugo.distributions import variates
from conjugo.ir import Array, Expr
from conjugo.ir.scan import scan
from conjugo.model import Structure
from conjugo.model.space import split_columns
from conjugo.numerics import cost
from conjugo.numerics.dependence import NO_TAG, Blocks, single_tags, span_of, spans_in, split_sum
from conjugo.reduce.discrete.elimination import (
    DeclinedError,
    blocks_in,
    checked_density,
    is_whole,
    value_count,
    weigh,
    with_marginal,
)
from conjugo.reduce.discrete.steps import check_room
from conjugo.reduce.plan import Reduction, Step

_FEW_JOINT_STATES = 256  # up to here, linked elements are summed over together
_MOST_VALUES = 32
_IMPOSSIBLE = -1e100  # stands for a log weight of -inf, whose differences and gradients are NaN
_CHUNK_ELEMENTS = 2**23


def _depths(previous: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first element of each one's chain, and how many lie before it, by pointer jumping."""
    first, depths = np.where(previous < 0, np.arange(len(previous)), previous), (previous >= 0) * 1
    while (first[first] != first).any():
        first, depths = first[first], depths + depths[first]
    return first, depths


def _chains(symbol: Expr, pieces: list[Expr]) -> tuple[Blocks, np.ndarray, np.ndarray]:
    """The last element that each term reads, and each element's chain and place in it."""
    name, tags = symbol.attr.name, np.arange(symbol.size)
    spans = spans_in(pieces, name, {symbol: span_of(tags, tags)})
    later, earlier = np.concatenate([span.reshape(2, -1) for span in spans], 1).astype(np.intp)
    linked = (later != NO_TAG) & (later != -earlier)
    links = np.unique(np.stack([-earlier[linked], later[linked]]), axis=1)
    if any(len(np.unique(ends)) < len(ends) for ends in links):
        raise DeclinedError("its elements are linked other than in chains")
    previous = np.full(symbol.size, -1)
    previous[links[1]] = links[0]
    first, depths = _depths(previous)
    for parity in (0, 1):  # a span shows only its ends, so this proves that a term reads no third element
        own = np.where(depths % 2 == parity, span_of(tags, tags), NO_TAG)
        if single_tags(pieces, name, {symbol: own}) is None:
            raise DeclinedError("a term reads more than two of its elements")
    return Blocks(symbol, 1, pieces, [np.maximum(span[0], 0) for span in spans]), first, depths


def _places(first: np.ndarray, depths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each element's step and row."""
    lengths = np.bincount(first, minlength=len(first))
    starts = np.cumsum(lengths) - lengths
    rows = np.unique(starts[first] // lengths.max(), return_inverse=True)[1]
    row_starts = np.full(rows.max() + 1, len(first))
    np.minimum.at(row_starts, rows, starts[first])
    return starts[first] - row_starts[rows] + depths, rows


class SummedChains(Step):
    """The elements are drawn by forward filtering and backward sampling (Chib 1996).

    `joined` stands for all the `symbols`, end to end, and `pieces` are the terms that read it.
    """

    def __init__(self, symbols: Sequence[Expr], joined: Expr, pieces: list[Expr]) -> None:
        self.symbols, self.names = symbols, tuple(symbol.attr.name for symbol in symbols)
        self._joined, self._pieces = joined, pieces
        blocks, first, depths = _chains(joined, pieces)
        self.count = len(np.unique(first))
        self._steps, self._rows = _places(first, depths)
        self._table = self._tabulated(blocks, depths % 2 == 1)
        self.given = self._table.variables
        length, values, _, rows = self._table.shape
        self._start = np.broadcast_to(np.where(np.arange(values), _IMPOSSIBLE, 0)[:, None], (values, rows))
        last, _ = scan(
            lambda logs, table: (ir.logsumexp(logs[:, None] + table, 0), None), self._start, self._table
        )
        total = ir.logsumexp(last, 0).sum() - (length * rows - joined.size) * math.log(values)
        self.marginal = ir.where(total > _IMPOSSIBLE / 2, total, -math.inf)

    def _tabulated(self, blocks: Blocks, is_odd: np.ndarray) -> Expr:
        """Shaped (step, value before, value, row), with 0 where a row has ended."""
        size, count = self._joined.size, int(value_count(self._joined))
        before, own = np.indices((count, count))
        states = np.where(is_odd, own.reshape(-1, 1), before.reshape(-1, 1)) + self._joined.attr.low
        weights = weigh(blocks, states, None)[0].reshape(-1)
        which = np.where(is_odd[:, None, None], before * count + own, own * count + before)
        positions = np.full((self._steps.max() + 1, count, count, self._rows.max() + 1), weights.size)
        positions[self._steps, :, :, self._rows] = which * size + np.arange(size)[:, None, None]
        finite = ir.where(weights > -math.inf, weights, _IMPOSSIBLE)
        return ir.gather(ir.concatenate([finite, ir.constant(np.zeros(1))]), [ir.constant(positions)])

    def _paths(self, tables: Array, generator: np.random.Generator) -> np.ndarray:
        """Values shaped (draw, step, row), counted from 0."""
        count, length, values, _, rows = tables.shape
        logs = np.empty((length + 1, count, values, rows))
        logs[0] = self._start
        for step in range(length):
            logs[step + 1] = np.logaddexp.reduce(logs[step][:, :, None] + tables[:, step], 1)
        paths, weights = np.empty((count, length, rows), np.intp), logs[-1]
        for step in reversed(range(length)):
            shares = np.exp(weights - weights.max(1, keepdims=True))
            paths[:, step] = variates.categorical(generator, np.moveaxis(shares, 1, -1), (count, rows))
            weights = logs[step] + np.take_along_axis(tables[:, step], paths[:, step, None, None], 2)[:, :, 0]
        return paths

    def draw(
        self, draws: Mapping[str, Array], count: int, generator: np.random.Generator
    ) -> dict[str, Array]:
        check_room(self.symbols, count)
        result, chunk = np.empty((count, self._joined.size)), max(1, _CHUNK_ELEMENTS // self._table.size)
        for start in range(0, count, chunk):
            part = result[start : start + chunk]
            known = {name: draws[name][start : start + chunk] for name in self.given}
            (tables,) = ir.evaluate_draws([self._table], known, len(part))
            part[:] = self._paths(tables, generator)[:, self._steps, self._rows] + self._joined.attr.low
        return split_columns(self.symbols, result)

    @property
    def log_density(self) -> Expr:
        joined = ir.concatenate([symbol.reshape(-1) for symbol in self.symbols])
        pieces = ir.replace(self._pieces, {self._joined: joined})
        return ir.add_all([piece.sum() for piece in pieces]) - self.marginal


def _linked_group(work: Reduction, name: str) -> list[str]:
    """With the unknowns of the same values that it meets, as a series meets its first state."""
    parameters, group = work.draft.parameters, [name]
    values = ir.bounds(parameters[name].symbol)
    for member in group:
        others = sorted((work.draft.neighbours(member) & parameters.keys()) - work.keep - set(group))
        group += [other for other in others if ir.bounds(parameters[other].symbol) == values]
    return [one for one in parameters if one in group]


def _summed(structure: Structure, names: Sequence[str]) -> tuple[SummedChains, Structure]:
    own = [structure.parameters[name] for name in names]
    ends = [0, *accumulate(one.symbol.size for one in own)]
    joined = ir.variable(None, (ends[-1],), *ir.bounds(own[0].symbol))
    parts = {one.symbol: joined[ends[at] : ends[at + 1]].reshape(one.shape) for at, one in enumerate(own)}
    terms = list(dict.fromkeys([*own, *(child for name in names for child in structure.children(name))]))
    split = [split_sum(one, joined.attr.name) for one in ir.replace([*map(checked_density, terms)], parts)]
    step = SummedChains([*parts], joined, [piece for pieces, _ in split for piece in pieces])
    for other in (structure.parameters[name] for name in step.given):
        if is_whole(other) and other.symbol.size > 1:
            raise DeclinedError(f"summing over it would link the elements of {other.name}")
    rest = ir.add_all([rest for _, rest in split])
    return step, with_marginal(structure, names, terms, step.marginal, rest)


def _is_too_linked(structure: Structure, name: str) -> bool:
    """Whether it has too many joint states, or is known to be a series."""
    parameter = structure.parameters[name]
    symbol, values = parameter.symbol, value_count(parameter.symbol)
    if not 1 < values <= _MOST_VALUES or values ** min(symbol.size, 9) <= _FEW_JOINT_STATES:
        return False
    length = blocks_in(structure, name)[0].length
    return values ** min(length, 9) > _FEW_JOINT_STATES or (length > 1 and parameter.in_factors)


def sum_chains(work: Reduction, names: Sequence[str]) -> None:
    """Those that are not chains, or not worth it, are left to the other sums."""
    seen: set[str] = set()
    for name in names:
        if name in seen or not _is_too_linked(work.structure, name):
            continue
        seen.update(group := _linked_group(work, name))
        try:
            step, smaller = _summed(work.structure, group)
        except DeclinedError:
            continue
        budget = cost.sum_budget(ir.operations([work.structure.log_joint]), thorough=True)
        if ir.operations([step.marginal]) <= budget:
            chains = "its chain" if step.count == 1 else f"its {step.count:,} chains"
            work.apply(
                smaller, [step], dict.fromkeys(group, f"summed along {chains} by the forward algorithm")
            )
