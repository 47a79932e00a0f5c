"""Closing a step into a `scan` node, with everything that need not be in the loop moved out of it."""

import math
from collections.abc import Mapping, Sequence

from conjugo.errors import ConjugoError
from conjugo.ir import arrays, flat, indexing
from conjugo.ir.bounds import Bounds, bounds, bounds_given, union
from conjugo.ir.expr import Expr, node, walk
from conjugo.ir.operation import Lowering, Operation, by_driver
from conjugo.ir.recurrence import Recurrence, is_open, loop_variable, scan_output
from conjugo.ir.rewriting import replace

_EXACT_ROUNDS = 3  # after these, a bound that still moves is given up


def common_length(sequences: Sequence[Expr], length: int | None) -> int:
    for sequence in sequences:
        if not sequence.shape:
            raise ConjugoError(
                f"cj.scan runs along the first axis of xs, but {sequence!r} is a single number. Use it "
                "inside the step directly, or pass a list or an array: a tuple means several sequences."
            )
    lengths = {sequence.shape[0] for sequence in sequences} | ({length} if length is not None else set())
    if not lengths:
        raise ConjugoError("cj.scan needs xs to run along, or length= for the number of steps.")
    if len(lengths) > 1:
        found = [f"{sequence!r} has length {len(sequence)}" for sequence in sequences]
        found += [] if length is None else [f"length={length}"]
        raise ConjugoError(f"The sequences of cj.scan must be equally long, but {' and '.join(found)}.")
    return lengths.pop()


def _aligned(sequence: Expr, rank: int) -> Expr:
    while sequence.ndim <= rank:
        sequence = arrays.expand_dims(sequence, 1)
    return sequence


def _for_all_steps(expr: Expr, lifted: Mapping[Expr, Expr], length: int) -> Expr | None:
    """The operation on whole sequences, if it has such a form and that takes no more memory than they do."""
    first, others = expr.args[0], expr.args[1:]
    small = expr.size <= max(arg.size for arg in expr.args if arg in lifted)
    if expr.operation.elementwise and small:
        args = [_aligned(lifted[arg], expr.ndim) if arg in lifted else arg for arg in expr.args]
        return expr.operation.build(None, *args)
    if (
        expr.op == "take"
        and first not in lifted
        and not expr.attr
        and (small or length * expr.size <= first.size)
    ):
        rank = max(index.ndim for index in others)
        return indexing.gather(first, [_aligned(lifted[i], rank) if i in lifted else i for i in others])
    if any(arg in lifted for arg in others) or not small:
        return None
    if expr.op == "take":
        return indexing.gather(lifted[first], others, expr.attr + 1)
    if expr.op == "sum":
        return lifted[first].sum(tuple(axis + 1 for axis in expr.attr))
    return None


def at_every_step(expr: Expr, sequences: Mapping[Expr, Expr], length: int) -> Expr | None:
    """An expression of one step as a sequence, given those of its variables, if its operations allow."""
    lifted = dict(sequences)
    for part in walk([expr], stop=sequences.__contains__):
        if part in lifted or not any(arg in lifted for arg in part.args):
            continue
        if part.op == "matmul" and sorted(arg.ndim + 2 * (arg in lifted) for arg in part.args) == [2, 3]:
            left, right = part.args
            lifted[part] = lifted[left] @ right if left in lifted else lifted[right] @ left.T
        elif (sequence := _for_all_steps(part, lifted, length)) is not None:
            lifted[part] = sequence
        else:
            return None
    return arrays.broadcast_to(lifted.get(expr, expr), (length, *expr.shape))


def _widened(old: Bounds, new: Bounds) -> Bounds:
    low = old.low if new.low == old.low else 0.0 if new.low >= 0 else -math.inf
    high = old.high if new.high == old.high else 0.0 if new.high <= 0 else math.inf
    return Bounds(low, high, new.integer)


def _carry_bounds(
    carries: Mapping[Expr, Expr], following: Sequence[Expr], others: dict[Expr, Bounds]
) -> dict[Expr, Bounds]:
    """Bounds that hold at the start and that a step preserves."""
    known, rounds = {carry: bounds(first) for carry, first in carries.items()}, 0
    while True:
        grown = {
            carry: union(known[carry], bounds_given(after, others | known))
            for carry, after in zip(carries, following, strict=True)
        }
        if all(grown[carry] == known[carry] for carry in known):
            return known
        rounds += 1
        known = grown if rounds <= _EXACT_ROUNDS else {c: _widened(known[c], grown[c]) for c in known}


def _outside(
    results: Sequence[Expr], carries: Mapping[Expr, Expr], items: Mapping[Expr, Expr], length: int
) -> tuple[dict[Expr, Expr], list[Expr]]:
    """The largest parts of a step that are known before the loop: as sequences, and as single values."""
    names = {symbol.attr.name for symbol in (*carries, *items)}

    def steady(expr: Expr) -> bool:
        return names.isdisjoint(expr.variables)

    lifted = dict(items)
    for expr in walk(results, stop=steady):
        ready = expr.args and not steady(expr) and all(arg in lifted or steady(arg) for arg in expr.args)
        if ready and (sequence := _for_all_steps(expr, lifted, length)) is not None:
            lifted[expr] = sequence
    order = walk(results, stop=lambda expr: steady(expr) or expr in lifted)
    # A constant index stays in the step, where it may count from the end.
    indices = {arg for expr in order if expr.op in ("take", "scatter_add") for arg in expr.args[1:]}
    captured = [
        expr
        for expr in filter(steady, order)
        if expr.op != "constant" or (expr.shape and expr not in indices)
    ]
    used = {expr: lifted[expr] for expr in order if expr in lifted}
    return used or dict(list(items.items())[:1]), captured  # one sequence is kept for its length


def close(
    carries: Mapping[Expr, Expr],
    items: Mapping[Expr, Expr],
    following: Sequence[Expr],
    outputs: Sequence[Expr],
    length: int,
    reverse: bool,
) -> Expr:
    """The node of an open step. `carries` and `items` map its variables to first values and to sequences."""
    for (carry, first), after in zip(carries.items(), following, strict=True):
        if after.shape != carry.shape:
            raise ConjugoError(
                f"The carry of cj.scan must keep its shape, but it starts as {first!r} with shape "
                f"{carry.shape} and the step returns {after!r} with shape {after.shape}. "
                "Start it at its full shape, as with np.zeros or cj.broadcast_to."
            )
    results = [*following, *carries, *outputs]
    sequences, captured = _outside(results, carries, items, length)
    sources = {**carries, **sequences, **{expr: expr for expr in captured}}
    limits: dict[Expr, Bounds] = {}
    if not any(map(is_open, sources.values())):  # otherwise the enclosing scan closes this one again
        limits = {expr: bounds(source) for expr, source in sources.items() if expr not in carries}
        limits |= _carry_bounds(carries, following, limits)
    symbols = {expr: loop_variable(repr(expr), expr.shape, limits.get(expr)) for expr in sources}
    try:
        closed = tuple(replace(results, symbols))
    except ConjugoError as error:
        raise ConjugoError(
            f"{error} In the step of cj.scan, pass positions in xs, as np.arange(n), or use cj.clip."
        ) from None
    groups = [tuple(symbols[expr] for expr in group) for group in (carries, sequences, captured)]
    count = len(carries)
    step = Recurrence(groups[0], groups[1], groups[2], closed[:count], closed[count:], length, reverse)
    return node("scan", sources.values(), step, ())


def reopened(symbol: Expr, shape: tuple[int, ...]) -> Expr:
    return loop_variable(repr(symbol), shape)


def reclose(step: Recurrence, *args: Expr) -> Expr:
    """The same step on other arguments, whose shapes and length may differ."""
    firsts, sequences, captured = step.split(args)
    length = common_length(sequences, None if sequences else step.length)
    carries = {reopened(old, new.shape): new for old, new in zip(step.carries, firsts, strict=True)}
    items = {reopened(old, new.shape[1:]): new for old, new in zip(step.items, sequences, strict=True)}
    results = replace(step.results, dict(zip(step.variables, [*carries, *items, *captured], strict=True)))
    return close(carries, items, results[: len(carries)], results[2 * len(carries) :], length, step.reverse)


def _lower_scan(lowering: Lowering, expr: Expr) -> Expr:
    """The step is lowered on its own, with `bound` nodes for the values that the loop supplies."""
    step, inputs = expr.attr, {}
    if not step.length:
        return flat.ZERO
    groups: list[dict[Expr, Expr]] = [{}, {}, {}]  # carries, items and captured values
    for position, (symbol, arg) in enumerate(zip(step.variables, expr.args, strict=True)):
        value, size = lowering.flat(arg), max(symbol.size, 1)
        if position < len(step.carries):
            group, value = groups[0], flat.stored(value, size)
        elif position < len(step.carries) + len(step.items) and value.shape:
            group, value = groups[1], lowering.buffer(arg)
        elif value.op == "constant":
            inputs[symbol] = value
            continue
        else:
            group, value, size = groups[2], flat.stored(value, value.size), value.size
        inputs[symbol] = node("bound", [], position, flat.shape_of(size))
        group[inputs[symbol]] = value
    values = lowering.nested(inputs).lower(step.results)
    results = [
        flat.stored(value, max(like.size, 1)) for value, like in zip(values, step.results, strict=True)
    ]
    # Carries change all at once, so an array that is handed on as it stands must first be copied.
    following = tuple(
        node("store", [value], None, value.shape) if value.op == "bound" and value.shape else value
        for value in results[: len(step.carries)]
    )
    carries, items, captured = map(tuple, groups)
    outputs = tuple(results[len(following) :])
    lowered = Recurrence(carries, items, captured, following, outputs, step.length, step.reverse)
    return node("scan", [value for group in groups for value in group.values()], lowered, ())


def _lower_output(lowering: Lowering, expr: Expr) -> Expr:
    loop = expr.args[0]
    if not loop.attr.length:
        return lowering.flat(loop.args[expr.attr])
    return node("scan_output", [lowering.flat(loop)], expr.attr, flat.shape_of(expr.size))


def _output_bounds(expr: Expr, _loop: Bounds) -> Bounds:
    step = expr.args[0].attr
    return bounds((*step.carries, *step.outputs)[expr.attr])


# A scan has several results, so the passes that evaluate and differentiate a graph run it themselves.
SCAN = Operation("scan", build=reclose, value=by_driver, lower=_lower_scan, empty=None, masks=True)
SCAN_OUTPUT = Operation(
    "scan_output",
    build=lambda position, loop: scan_output(loop, position),
    attribute=int,
    value=by_driver,
    lower=_lower_output,
    bounds=_output_bounds,
    notation=None,
)
