"""Choosing a move for every variable."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from conjugo.distributions import Interval, Ordered
from conjugo.engines.gibbs import Kind
from conjugo.inference.gibbs.conjugate import conjugate_move
from conjugo.inference.gibbs.gaussian import dense_blocks, dense_move, solved_blocks
from conjugo.inference.gibbs.moves import Action, Move, Storage, given
from conjugo.inference.gibbs.sweep import Scheme
from conjugo.model import Parameter, Structure
from conjugo.reduce.discrete.elimination import is_whole
from conjugo.reduce.gaussian.compression import compress_normal_rows
from conjugo.reduce.plan import Plan, Reduction


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GibbsPlan(Plan):
    """A plan that removes nothing. Each variable's rule is its conditional."""

    scheme: Scheme


def _interval(parameter: Parameter) -> Interval | None:
    support = parameter.support
    if isinstance(support, Ordered):
        return support.interval
    return support if isinstance(support, Interval) else None


def _carried(structure: Structure, parameter: Parameter) -> bool:
    """Whether a discrete unknown moves both limits. Held still, the variable could then pin that unknown."""
    interval = _interval(parameter)
    return interval is not None and all(
        any(is_whole(structure.parameters[name]) for name in limit.variables) for limit in interval.limits
    )


def _slice_move(structure: Structure, parameter: Parameter, reason: str) -> Move:
    """Unless it is carried, the variable is mapped from its widest range, and stays put while others move."""
    interval = _interval(parameter)
    support = parameter.support if interval is None or _carried(structure, parameter) else interval.fixed()
    stored = Storage.free(parameter.symbol, support)
    actions = [Action(Kind.SLICE, [stored.symbol])] if stored.symbol.size else []
    return Move(
        {parameter.name: stored},
        actions,
        f"slice steps{given(structure.neighbours(parameter.name))}: {reason}",
    )


def _continuous_moves(forms: Sequence[Structure]) -> Iterator[Move]:
    structure = forms[0]
    left = {name: one for name, one in structure.parameters.items() if not is_whole(one)}
    for move in solved_blocks(structure):
        left = {name: one for name, one in left.items() if name not in move.stored}
        yield move
    direct = {
        name: "its range moves with a discrete unknown"
        if _carried(structure, parameter)
        else conjugate_move(forms, parameter)
        for name, parameter in left.items()
    }
    for block in dense_blocks(structure, left.values()):
        joint = dense_move(structure, block) if len(block) > 1 else None
        separate = (dense_move(structure, [one]) for one in block if isinstance(direct[one.name], str))
        for move in [joint] if joint else filter(None, separate):
            direct = {name: one for name, one in direct.items() if name not in move.stored}
            yield move
    for name, found in direct.items():
        yield _slice_move(structure, left[name], found) if isinstance(found, str) else found


def gibbs_plan(plan: Plan, *, summarise: bool = True) -> GibbsPlan:
    """An unreduced plan with its conditionals, which read sufficient rows unless `summarise` is off."""
    if isinstance(plan, GibbsPlan):
        return plan
    work = Reduction(plan.reduced, rules=dict(plan.rules))
    written, steps = plan.reduced, plan.steps
    if summarise:
        compress_normal_rows(work)
    structure = work.structure
    scheme = Scheme(structure, list(_continuous_moves(list(dict.fromkeys([structure, written])))))
    rules = {name: move.text for move in scheme.moves for name in move.stored}
    for name, enumerated in scheme.enumerated.items():
        method = "Categorical(...) by enumeration" if enumerated else "slice steps on whole numbers"
        rules[name] = method + given(structure.neighbours(name))
        if name in scheme.drawn_jointly:
            rules[name] += ", summed out while the discrete ones among these move"
    work.apply(structure, [], rules)
    return GibbsPlan(plan.model, plan.compact, written, steps, work.rules, scheme=scheme)
