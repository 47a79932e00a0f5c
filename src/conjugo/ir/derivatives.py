"""Reverse-mode derivatives, from graph to graph."""

from collections.abc import Iterator, Mapping, Sequence

from conjugo.ir import arrays, loops
from conjugo.ir.elementwise import Elementwise, masked_multiply
from conjugo.ir.expr import Expr, constant, is_fixed, remembered, walk
from conjugo.ir.recurrence import loop_variable, scan_output
from conjugo.ir.rewriting import replace


def _share(result: Expr, position: int, adjoint: Expr, masked: bool) -> Expr | None:
    """An argument's share of the adjoint. If `masked`, it is 0 wherever that is, whatever the slope."""
    operation = result.operation
    if masked and isinstance(operation, Elementwise):
        partial = operation.partial(result, position)
        if partial is not None and partial.literal is None:
            return masked_multiply(adjoint, partial)
    return operation.derivative(result, position, adjoint)


def summed_to(expr: Expr, shape: tuple[int, ...]) -> Expr:
    """Summed over the axes along which `shape` was broadcast."""
    expr = expr.sum(tuple(range(expr.ndim - len(shape))))
    stretched = tuple(axis for axis, length in enumerate(shape) if length != expr.shape[axis])
    return expr.sum(stretched, keepdims=True)


def _moving(loop: Expr, names: set[str]) -> set[Expr]:
    """The variables of a scan's step that depend on any of `names`."""
    step = loop.attr
    moving = {symbol for symbol, arg in zip(step.variables, loop.args, strict=True) if names & arg.variables}
    for _ in step.carries:
        reached = {symbol.attr.name for symbol in moving}
        moving |= {
            c for c, after in zip(step.carries, step.following, strict=True) if reached & after.variables
        }
    return moving


def _scan(loop: Expr, adjoints: Mapping[Expr, Expr], names: set[str]) -> Iterator[tuple[Expr, Expr]]:
    """A scan the other way, carrying the carries' adjoints and a running total for each captured value."""
    step, moving, count = loop.attr, _moving(loop, names), len(loop.attr.carries)
    parts = [scan_output(loop, position) for position in range(len(step.results))]
    carries, items, seeds = {}, {}, []
    for position, (result, part) in enumerate(zip(step.results, parts, strict=True)):
        seed = loop_variable("adjoint", result.shape)
        if position < count and step.carries[position] in moving:
            carries[seed] = adjoints[part] if part in adjoints else arrays.zeros(part.shape)
        elif position >= count and part in adjoints:
            items[seed] = adjoints[part]
        else:
            continue
        seeds.append((result, seed))
    carried, stacked, totalled = ([s for s in group if s in moving] for group in step.split(step.variables))
    inputs = [*carried, *totalled, *stacked]
    slopes = dict(zip(inputs, pull_back(seeds, inputs, masked_seeds=True), strict=True))
    for symbol in totalled:
        total = loop_variable("adjoint", symbol.shape)
        carries[total], slopes[symbol] = arrays.zeros(symbol.shape), total + slopes[symbol]
    args = dict(zip(step.variables, loop.args, strict=True))
    histories = dict(zip(step.carries, parts[count:], strict=False))
    rows = {symbol: loops.reopened(symbol, symbol.shape) for symbol in (*step.carries, *step.items)}
    items |= {row: (args | histories)[symbol] for symbol, row in rows.items()}
    body, kept = replace(list(slopes.values()), args | rows), len(carries)
    back = loops.close(carries, items, body[:kept], body[kept:], step.length, not step.reverse)
    for position, symbol in enumerate(inputs):
        if names & args[symbol].variables:
            yield args[symbol], scan_output(back, position if position < kept else position + kept)


def _contributions(result: Expr, adjoint: Expr, names: set[str], masked: bool) -> Iterator[tuple[Expr, Expr]]:
    for position, arg in enumerate(result.args):
        if names.isdisjoint(arg.variables):
            continue
        part = _share(result, position, adjoint, masked)
        if part is not None:
            yield arg, summed_to(part, arg.shape)


def pull_back(
    seeds: Sequence[tuple[Expr, Expr]], inputs: Sequence[Expr], *, masked_seeds: bool = False
) -> list[Expr]:
    """The gradient of sum(output * adjoint) in each variable of `inputs`, for (output, adjoint) pairs.

    With `masked_seeds`, an output counts for nothing where its adjoint is 0, even if it is not finite.
    """
    names = {expr.attr.name for expr in inputs}
    adjoints: dict[Expr, Expr] = {}
    masked = {output for output, _ in seeds if masked_seeds}
    for output, seed in seeds:
        adjoints[output] = adjoints[output] + seed if output in adjoints else seed
    for result in reversed(walk(list(adjoints), stop=lambda expr: names.isdisjoint(expr.variables))):
        if result not in adjoints or names.isdisjoint(result.variables):
            continue
        if result.op == "scan_output":
            adjoints[result.args[0]] = constant(0)  # the scan collects its outputs' adjoints in its turn
            continue
        if result.op == "scan":
            parts = _scan(result, adjoints, names)
        else:
            parts = _contributions(result, adjoints[result], names, result in masked)
        for arg, part in parts:
            adjoints[arg] = adjoints[arg] + part if arg in adjoints else part
            if result in masked or result.operation.masks:
                masked.add(arg)
    return [adjoints[expr] if expr in adjoints else arrays.zeros(expr.shape) for expr in inputs]


def gradient(output: Expr, inputs: Sequence[Expr]) -> list[Expr]:
    """The gradient of the sum of `output` in each variable of `inputs`."""
    return pull_back([(output.sum(), constant(1))], inputs)


@remembered(stop=is_fixed)
def is_twice_differentiable(expr: Expr) -> bool:
    if is_fixed(expr):
        return True
    return expr.operation.twice_differentiable(expr) and all(map(is_twice_differentiable, expr.args))
