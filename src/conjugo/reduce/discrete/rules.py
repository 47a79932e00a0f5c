"""Which discrete unknowns are summed out, and in which order."""

import heapq
import math
from collections.abc import Iterable, Iterator

from conjugo import ir
from conjugo.model import Structure
from conjugo.model.draft import Draft
from conjugo.numerics import cost
from conjugo.reduce.discrete.chains import sum_chains
from conjugo.reduce.discrete.elimination import (
    Budget,
    DeclinedError,
    Elimination,
    eliminate,
    exchange,
    is_whole,
    surroundings,
    value_count,
)
from conjugo.reduce.discrete.spikes import split_spikes
from conjugo.reduce.discrete.steps import SummedOut
from conjugo.reduce.discrete.thresholds import bin_thresholds
from conjugo.reduce.gaussian.rule import integrate_gaussian
from conjugo.reduce.integration import integrate_rest
from conjugo.reduce.plan import Reduction


def elimination_order(model: Draft, names: Iterable[str]) -> Iterator[str]:
    """Rows go before what they share, which would link them; then the one with the smallest table.

    The caller may sum each variable out of `model` before it asks for the next.
    """
    waiting = {name: position for position, name in enumerate(names)}

    def priority(name: str) -> tuple[int, float, int, str]:
        linked = (model.parameters[other].symbol for other in model.neighbours(name) if other in waiting)
        table = math.fsum(math.log(value_count(symbol)) for symbol in linked)
        return -model.parameters[name].symbol.size, table, waiting[name], name

    current = {name: priority(name) for name in waiting}
    heap = sorted(current.values())
    while waiting:
        entry = heapq.heappop(heap)
        name = entry[-1]
        if name in waiting and current[name] == entry:
            del waiting[name]
            affected = [other for other in model.neighbours(name) if other in waiting]
            yield name
            for other in affected:
                current[other] = priority(other)
                heapq.heappush(heap, current[other])


def _eliminate_all(
    structure: Structure, names: Iterable[str], budget: Budget
) -> tuple[Structure, list[Elimination], dict[str, str]]:
    model, done, reasons = Draft(structure), [], {}
    for name in elimination_order(model, names):
        part = surroundings(model, name)
        try:
            elimination = eliminate(part, name)
            budget.check(part, elimination)
        except DeclinedError as reason:
            reasons[name] = str(reason)
        else:
            done.append(elimination)
            exchange(model, part, elimination.structure)
    return model.structure, done, reasons


def _description(done: Elimination) -> str:
    blocks, states = done.blocks, len(done.states)
    if blocks.count == 1:
        return f"summed over its {states:,} {'values' if blocks.length == 1 else 'joint states'}"
    unit = "values of each element" if blocks.length == 1 else "joint states of each row"
    return f"summed over the {states:,} {unit}"


def _record(work: Reduction, structure: Structure, done: list[Elimination]) -> None:
    steps = [SummedOut(elimination) for elimination in done]
    work.apply(
        structure, steps, {step.names[0]: _description(one) for step, one in zip(steps, done, strict=True)}
    )


def sum_out(work: Reduction) -> None:
    """Sum out every finite unknown that is affordable, and say why the others stay."""
    if split_spikes(work):
        integrate_gaussian(work)
        integrate_rest(work)
    bin_thresholds(work)
    names = [
        name for name, one in work.structure.parameters.items() if is_whole(one) and name not in work.keep
    ]
    if not names:
        return
    if len(names) == len(work.structure.parameters):
        smaller, done, reasons = _eliminate_all(work.structure, names, Budget(cost.SINGLE_SUM, once=True))
        if not reasons:
            _record(work, smaller, done)
            return
    sum_chains(work, names)
    names = [name for name in names if name in work.structure.parameters]
    budget = cost.sum_budget(ir.operations([work.structure.log_joint]), thorough=work.thorough)
    smaller, done, reasons = _eliminate_all(work.structure, names, Budget(budget))
    _record(work, smaller, done)
    for name, reason in reasons.items():
        work.decline(name, reason)
