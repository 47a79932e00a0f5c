"""Which discrete unknowns are summed out, and in which order."""

import math
from collections.abc import Iterable

from conjugo.model import Parameter, Structure
from conjugo.reduce.discrete.elimination import (
    DeclinedError,
    Elimination,
    blocks_in,
    eliminate,
    is_whole,
    operations,
    value_count,
)
from conjugo.reduce.discrete.spikes import split_spikes
from conjugo.reduce.discrete.steps import SummedOut
from conjugo.reduce.discrete.thresholds import bin_thresholds
from conjugo.reduce.gaussian import integrate_gaussian
from conjugo.reduce.integration import integrate_rest
from conjugo.reduce.plan import Reduction

# A sum is kept if a gradient then takes few operations, or not many times what it took before. Updating the
# variable in turn with the others would cost less per draw, but mix more slowly.
_FEW_OPERATIONS = 200_000
_LARGEST_GROWTH = 64
_THOROUGH_FACTOR = 25
_OPERATIONS_ONCE = 3e8  # where nothing is left to sample, the sum is done only once
_MANY_BLOCKS = 16


def _neighbours(structure: Structure) -> dict[str, set[str]]:
    linked: dict[str, set[str]] = {name: set() for name in structure.parameters}
    for term in structure.terms:
        names = set().union(*(expr.variables for expr in term.inputs))
        names |= {term.name} if isinstance(term, Parameter) else set()
        for name in names & linked.keys():
            linked[name] |= names - {name}
    return linked


def next_variable(structure: Structure, names: list[str]) -> str:
    """Rows go before what they share, which would link them; then the one with the smallest table."""
    linked = _neighbours(structure)
    symbols = {name: structure.parameters[name].symbol for name in names}

    def table(name: str) -> float:
        return sum(math.log(value_count(symbols[other])) for other in sorted(linked[name] & symbols.keys()))

    return min(names, key=lambda name: (-symbols[name].size, table(name)))


def check_affordable(before: Structure, done: Elimination, budget: float, once: bool) -> None:
    if operations([done.marginal], once=once) > budget:
        raise DeclinedError(f"summing over its {len(done.states):,} states would be slower than sampling it")
    for other in sorted(done.marginal.variables & before.parameters.keys()):
        parameter = before.parameters[other]
        if is_whole(parameter) and parameter.symbol.size > _MANY_BLOCKS:
            count = blocks_in(before, other)[0].count
            if count > _MANY_BLOCKS and blocks_in(done.structure, other)[0].count * _MANY_BLOCKS < count:
                raise DeclinedError(f"summing over it would link the elements of {other}")


def _eliminate_all(
    structure: Structure, names: Iterable[str], budget: float, once: bool = False
) -> tuple[list[Elimination], dict[str, str]]:
    done, reasons, waiting = [], {}, list(names)
    while waiting:
        waiting.remove(name := next_variable(structure, waiting))
        try:
            elimination = eliminate(structure, name)
            check_affordable(structure, elimination, budget, once)
        except DeclinedError as reason:
            reasons[name] = str(reason)
        else:
            done.append(elimination)
            structure = elimination.structure
    return done, reasons


def _description(done: Elimination) -> str:
    blocks, states = done.blocks, len(done.states)
    if blocks.count == 1:
        return f"summed over its {states:,} {'values' if blocks.length == 1 else 'joint states'}"
    unit = "values of each element" if blocks.length == 1 else "joint states of each row"
    return f"summed over the {states:,} {unit}"


def _record(work: Reduction, done: list[Elimination]) -> None:
    for elimination in done:
        step = SummedOut(elimination)
        work.apply(elimination.structure, [step], {step.names[0]: _description(elimination)})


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
        done, reasons = _eliminate_all(work.structure, names, _OPERATIONS_ONCE, once=True)
        if not reasons:
            _record(work, done)
            return
    budget = max(_FEW_OPERATIONS, _LARGEST_GROWTH * operations([work.structure.log_joint]))
    done, reasons = _eliminate_all(work.structure, names, budget * (_THOROUGH_FACTOR if work.thorough else 1))
    _record(work, done)
    for name, reason in reasons.items():
        work.decline(name, reason)
