"""The order of work: which sums and scatters of the flat graph share a loop."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from conjugo import ir
from conjugo.ir import Expr
from conjugo.ir.flat import SINKS, is_streamed


@dataclass
class Loop:
    """One pass over `length` elements. It computes `streams` in order and feeds them to `sinks`."""

    length: int
    sinks: list[Expr]
    streams: list[Expr]
    kept: list[Expr] = field(default_factory=list)  # streams that a later loop reads back


def _loop(sinks: list[Expr], owners: dict[Expr, Loop]) -> Loop:
    reached = ir.walk(
        [arg for sink in sinks for arg in sink.args],
        stop=lambda value: not is_streamed(value) or value in owners,
    )
    loop = Loop(sinks[0].args[0].size, sinks, [])
    for value in filter(is_streamed, reached):
        if value in owners:
            owners[value].kept.append(value)
        else:
            owners[value] = loop
            loop.streams.append(value)
    return loop


def schedule(outputs: Sequence[Expr]) -> list[Expr | Loop]:
    """Steps in an order that respects every dependency.

    The shortest loop that can run goes first, so a long one waits until it can do all its work in one pass.
    """
    bits: dict[Expr, int] = {}
    needs: dict[Expr, int] = {}  # the steps that must come earlier, as a bit set
    for value in ir.walk(outputs):
        needs[value] = 0
        for arg in value.args:
            needs[value] |= bits.get(arg) or needs[arg]
        if not is_streamed(value) and value.op != "constant":
            bits[value] = 1 << len(bits)
    steps: list[Expr | Loop] = []
    owners: dict[Expr, Loop] = {}
    pending, done = list(bits), 0
    while pending:
        ready: dict[int, list[Expr]] = {}
        for value in pending:
            if needs[value] & done != needs[value]:
                continue
            if value.op in SINKS:
                ready.setdefault(value.args[0].size, []).append(value)
            else:
                steps.append(value)
                done |= bits[value]
        if ready:
            sinks = ready[min(ready)]
            steps.append(_loop(sinks, owners))
            done |= sum(bits[sink] for sink in sinks)
        pending = [value for value in pending if not done & bits[value]]
    return steps
