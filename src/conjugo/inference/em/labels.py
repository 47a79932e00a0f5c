"""A whole model as complete data: first its discrete unknowns, then what its responses hide."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.inference.em.completion import Completion, is_flat
from conjugo.ir import Expr
from conjugo.model import Observation, Structure
from conjugo.numerics.hessian import tags_read
from conjugo.reduce.conjugate.rows import Rows
from conjugo.reduce.discrete.elimination import Elimination, eliminate, is_whole

_MOST_STATES = 20  # for a copy of the rows at each; more are quicker as one table


def _with_label(distribution: Distribution, symbol: Expr, label: Expr) -> Distribution:
    return distribution.map(lambda expr, _: ir.replace([expr], {symbol: label})[0], check=False)


def _labelled_rows(model: Structure, done: Elimination, shares: Expr) -> list[Rows] | None:
    """A copy of the rows for each value of a label, weighted by its chance, if each row reads one label."""
    symbol = done.blocks.symbol
    parameter, children = model.parameters[symbol.attr.name], model.children(symbol.attr.name)
    responses = [term for term in children if isinstance(term, Observation)]
    simple = done.blocks.length == 1 and not parameter.distribution.event_ndim
    if not simple or len(done.states) > _MOST_STATES or len(responses) < len(children):
        return None
    places = np.arange(symbol.size).reshape(symbol.shape)
    owners = [tags_read([term.pointwise], symbol, places) for term in responses]
    found = []
    for at, state in enumerate(done.states.ravel()):
        label = ir.broadcast_to(ir.constant(state), symbol.shape)
        found.append(replace(Rows.of(parameter), value=label, weights=shares[at].reshape(symbol.shape)))
        for rows, owner in zip(map(Rows.of, responses), owners, strict=True):
            if owner is None:
                return None
            weights = rows.weights * shares[at][ir.constant(np.maximum(owner, 0).reshape(rows.shape))]
            found.append(
                replace(rows, distribution=_with_label(rows.distribution, symbol, label), weights=weights)
            )
    return found


def complete(model: Structure, order: Iterable[str]) -> Completion:
    """`order` is one in which the discrete unknowns can be summed out.

    Of several that are linked, only the last is filled in. The others stay summed out of Q.
    """
    work, rows = Completion(), []
    continuous = frozenset(name for name, one in model.parameters.items() if not is_whole(one))
    for name in order:
        done = eliminate(model, name)
        if not done.table.variables or not done.table.variables <= continuous:
            model = done.structure
            continue
        work.hidden.append(name)
        shares = work.expect(ir.exp(done.table - done.marginal))
        if (labelled := _labelled_rows(model, done, shares)) is not None:
            rows += labelled
            model = model.without([model.parameters[name], *model.children(name)])
        else:
            work.terms.append(ir.masked_multiply(shares, done.table).sum())
            model = done.structure.without(t for t in done.structure.factors if t.pointwise is done.marginal)
    for one in [*rows, *map(Rows.of, model.observations)]:
        work.add(one, continuous)
    work.rows += [Rows.of(one) for one in model.parameters.values() if not is_flat(one)]
    work.terms += [term.pointwise.sum() for term in model.factors]
    return work
