"""Summing one finite variable out of a model."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from conjugo import ir
from conjugo.distributions import Interval
from conjugo.distributions.conditions import guarded
from conjugo.distributions.finite import Anywhere
from conjugo.ir import Array, Expr
from conjugo.model import Factor, Parameter, Structure
from conjugo.model.draft import Draft
from conjugo.model.structure import Term
from conjugo.numerics.dependence import Blocks, split_sum
from conjugo.reduce.discrete.vectorising import NotVectorisedError, over_states

MOST_STATES = 2**21
_LARGEST_ARRAY = 2**24
_WIDEST_TABLE = 32  # states that are allowed however many rows there are
_FEW_STATES = 8  # up to here, a copy of the expression for each state keeps one pass over the rows
_MANY_ROWS = 32
_MANY_BLOCKS = 16
_MOST_NODES = 4000  # in such copies together, since each takes time to compile


class DeclinedError(Exception):
    """Why a variable cannot be summed out."""


def is_whole(parameter: Parameter) -> bool:
    return bool(parameter.symbol.attr.integer)


def is_discrete(structure: Structure, expr: Expr) -> bool:
    """Whether an expression reads discrete unknowns and no others."""
    priors = [structure.parameters[name].distribution for name in expr.variables]
    return bool(priors) and all(prior.discrete for prior in priors)


def value_count(symbol: Expr) -> float:
    return float(symbol.attr.high - symbol.attr.low + 1)


def checked_density(term: Term) -> Expr:
    """A term's log density. That of a discrete prior is -inf outside its support, which no map enforces."""
    if isinstance(term, Parameter) and is_whole(term):
        return guarded(term.pointwise, term.support.conditions(term.symbol))
    return term.pointwise


def bare(symbol: Expr) -> Parameter:
    """A parameter that has the symbol's range, and no prior."""
    return Parameter(symbol, Anywhere(Interval(*ir.bounds(symbol)), ()), ())


def replaced(structure: Structure, name: str, value: Expr, parts: Iterable[Parameter]) -> Structure:
    """The model with a parameter written as `value`, an expression of `parts`, which take its place."""
    changed = structure.substitute({name: value})
    old = changed.parameters.values()
    return changed.without(old).adding(
        *(new for one in old for new in (parts if one.name == name else [one]))
    )


def block_states(symbol: Expr, length: int) -> Array:
    """Every state of a block of `length` elements, one to a row, with the last element changing fastest."""
    base = int(value_count(symbol))
    digits = np.arange(base**length)[:, None] // base ** np.arange(length)[::-1] % base
    return np.asarray(symbol.attr.low + digits, dtype=np.float64)


@dataclass(frozen=True, eq=False)
class Elimination:
    """`table` is the log weight of each state of each block, and `marginal` its log sum over the states."""

    blocks: Blocks
    states: Array  # (state, *the shape of a block)
    table: Expr  # (state, block)
    marginal: Expr  # (block,)
    structure: Structure
    tilt: Expr | None  # a variable added to the table, to differentiate by


def _possible(weight: Expr) -> Expr:
    """A state where some term is undefined has no weight."""
    return ir.where(weight > -math.inf, weight, -math.inf)


def weigh(blocks: Blocks, states: Array, tilt: Expr | None) -> tuple[Expr, Expr]:
    """The log weight of each state of each block, and its log sum over the states."""
    symbol, totals = blocks.symbol, blocks.totals()
    name = symbol.attr.name
    nodes = [expr for expr in ir.walk([totals], lambda e: name not in e.variables) if name in expr.variables]
    small = len(nodes) * len(states) <= _MOST_NODES
    rows = max((expr.size for expr in nodes), default=0)
    if not (small and len(states) <= _FEW_STATES and rows >= _MANY_ROWS):
        try:
            table = _possible(over_states(totals, symbol, states, max(_LARGEST_ARRAY, _WIDEST_TABLE * rows)))
        except NotVectorisedError as error:
            if not small:
                raise DeclinedError(str(error)) from None
        else:
            table = table if tilt is None else table + tilt
            return table, ir.logsumexp(table, 0)
    settings = ({name: ir.broadcast_to(ir.constant(state), symbol.shape)} for state in states)
    weights = [_possible(ir.substitute([totals], setting)[0]) for setting in settings]
    weights = weights if tilt is None else [weight + tilt[at] for at, weight in enumerate(weights)]
    return ir.stack(weights), reduce(ir.logaddexp, weights)


def _without_prior(child: Parameter, names: Sequence[str]) -> Parameter:
    """A parameter whose prior has joined the sum, and which keeps only its range."""
    support = child.distribution.support
    limits = [limit for limit in vars(support).values() if isinstance(limit, Expr)]
    if not is_whole(child) and not ir.variables_in(limits).isdisjoint(names):
        raise DeclinedError(f"the range of {child.name} depends on it")
    if is_whole(child) and child.distribution.event_ndim:
        raise DeclinedError(f"the counts in {child.name} depend on it")
    kept = support.fixed() if is_whole(child) else support
    return replace(child, distribution=Anywhere(kept, child.distribution.event_shape))


def _states_of(blocks: Blocks) -> Array:
    symbol = blocks.symbol
    most = min(MOST_STATES, _LARGEST_ARRAY / blocks.length)
    if blocks.length * math.log(value_count(symbol)) > math.log(most):
        if blocks.length == 1:
            raise DeclinedError(f"it has {value_count(symbol):,.0f} values, too many to sum over")
        raise DeclinedError(f"{blocks.length:,} of its elements are linked, too many to sum over together")
    return block_states(symbol, blocks.length).reshape(-1, *symbol.shape[blocks.axes :])


def blocks_in(structure: Structure, name: str) -> tuple[Blocks, list[Term], Expr]:
    """A variable's independent blocks, the terms that involve it, and the part of them that does not."""
    parameter = structure.parameters[name]
    terms = [parameter, *structure.children(name)]
    parts = [split_sum(checked_density(term), name) for term in terms]
    blocks = Blocks.finest(parameter.symbol, [piece for pieces, _ in parts for piece in pieces])
    return blocks, terms, sum((rest for _, rest in parts), ir.constant(0))


def _children_left(names: Sequence[str], terms: Sequence[Term]) -> list[Parameter]:
    children = (term for term in terms if isinstance(term, Parameter) and term.name not in names)
    return [_without_prior(child, names) for child in children]


def with_marginal(
    structure: Structure, names: Sequence[str], terms: Sequence[Term], marginal: Expr, rest: Expr
) -> Structure:
    """The model with the sum of `terms` over some variables, and their `rest`, in place of both."""
    normalised = all(term.normalised for term in terms if isinstance(term, Factor | Parameter))
    title = f"the sum over {', '.join(names)}"
    factors = [Factor(title, marginal, normalised)]
    factors += [] if rest.literal == 0 else [Factor(f"the terms beside {title}", rest)]
    gone = [term for term in terms if not isinstance(term, Parameter) or term.name in names]
    return structure.without(gone).adding(*_children_left(names, terms), *factors)


def eliminate(structure: Structure, name: str, *, tilted: bool = False) -> Elimination:
    """The model with `name` summed out."""
    if math.isinf(value_count(structure.parameters[name].symbol)):
        raise DeclinedError("its values have no end to sum up to; Truncated can give them one")
    blocks, terms, rest = blocks_in(structure, name)
    _children_left([name], terms)  # which may decline, before the costly part
    states = _states_of(blocks)
    tilt = ir.variable(None, (len(states), blocks.count)) if tilted else None
    table, marginal = weigh(blocks, states, tilt)
    return Elimination(
        blocks, states, table, marginal, with_marginal(structure, [name], terms, marginal, rest), tilt
    )


def _has_many_elements(parameter: Parameter) -> bool:
    return is_whole(parameter) and parameter.symbol.size > _MANY_BLOCKS


def surroundings(model: Draft, name: str) -> Structure:
    """The terms that summing over a variable changes, and those that judging its cost reads."""
    others = sorted(other for other in model.neighbours(name) if other in model.parameters)
    names = [name, *(other for other in others if _has_many_elements(model.parameters[other]))]
    terms = (term for one in names for term in [model.parameters[one], *model.children(one)])
    return Structure().adding(*model.in_order(terms))


def exchange(model: Draft, before: Structure, after: Structure) -> None:
    """Make in a model the change that was made to a part of it."""
    old, new = set(before.terms), set(after.terms)
    replaced = {before.parameters[name] for name in after.parameters}
    model.remove(old - new - replaced)
    model.add(*(term for term in after.terms if term not in old))


class Budget:
    """The operations that any one sum may take, with the earlier sums that it reads."""

    def __init__(self, limit: float, *, once: bool = False) -> None:
        self._limit, self._once = limit, once
        self._counted, self._total = set[Expr](), 0

    def _allows(self, marginal: Expr) -> bool:
        """The total of all the sums bounds each one, so a chain is not counted again at every link."""
        self._total += ir.operations([marginal], once=self._once, counted=self._counted)
        if self._total > self._limit:
            self._counted.clear()
            self._total = ir.operations([marginal], once=self._once, counted=self._counted)
        return self._total <= self._limit

    def check(self, before: Structure, done: Elimination) -> None:
        if not self._allows(done.marginal):
            raise DeclinedError(
                f"summing over its {len(done.states):,} states would be slower than sampling it"
            )
        for other in sorted(done.marginal.variables & before.parameters.keys()):
            if _has_many_elements(before.parameters[other]):
                count = blocks_in(before, other)[0].count
                if count > _MANY_BLOCKS and blocks_in(done.structure, other)[0].count * _MANY_BLOCKS < count:
                    raise DeclinedError(f"summing over it would link the elements of {other}")
