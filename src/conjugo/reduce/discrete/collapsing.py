"""Drawing linked discrete unknowns together, since one at a time they can pin each other for ever.

Some are summed out, the others move without them, and they are then drawn afresh in reverse order. That is
a partially collapsed Gibbs sweep (van Dyk and Park 2008).
"""

from collections.abc import Sequence
from contextlib import suppress

from conjugo import ir
from conjugo.ir import Expr
from conjugo.model import Factor, Parameter, Structure
from conjugo.model.draft import Draft
from conjugo.numerics import cost
from conjugo.numerics.dependence import Blocks, split_sum
from conjugo.reduce.discrete.elimination import (
    Budget,
    DeclinedError,
    bare,
    blocks_in,
    eliminate,
    exchange,
    surroundings,
)
from conjugo.reduce.discrete.rules import elimination_order

_MOST_NODES = 1000  # in a sum, which is compiled again for each variable that it involves


def _model_of(density: Expr, symbols: Sequence[Expr]) -> Structure:
    """The density as a model of these variables alone, in as many terms as it splits into."""
    terms: list[Parameter | Factor] = []
    for symbol in symbols:
        pieces, density = split_sum(density, symbol.attr.name)
        terms.append(bare(symbol))
        terms += [Factor(symbol.attr.name, piece) for piece in pieces]
    return Structure().adding(*terms)


def _nodes(expr: Expr) -> int:
    return sum(1 for _ in ir.walk([expr], stop=ir.is_fixed))


def collapse(density: Expr, blocks: Sequence[Blocks], few: Sequence[str]) -> tuple[list[Blocks], list[str]]:
    """The conditionals of a sweep in order, and which of the `few`-valued variables the earlier ones omit.

    `blocks` are the full conditionals.
    """
    names = {one.symbol.attr.name for one in blocks}
    links = {one.symbol.attr.name: names & one.totals().variables for one in blocks}
    waiting = [name for name in few if len(links[name]) > 1]
    if not waiting:
        return list(blocks), []
    model, summed = Draft(_model_of(density, [one.symbol for one in blocks])), {}
    budget = Budget(cost.joint_draw_budget(ir.operations([density])))
    for name in elimination_order(model, waiting):
        part = surroundings(model, name)
        own = blocks_in(part, name)[0]
        if own.length > 1 or len(model.parameters.keys() & own.totals().variables) < 2:
            continue
        with suppress(DeclinedError):
            done = eliminate(part, name)
            budget.check(part, done)
            if _nodes(done.marginal) <= _MOST_NODES:
                exchange(model, part, done.structure)
                summed[name] = done.blocks
    left = [blocks_in(model.structure, name)[0] for name in model.parameters]
    return [*left, *reversed(summed.values())], list(summed)
