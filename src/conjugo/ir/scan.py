"""Recurrences, from a Python function that is traced once."""

from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any

from conjugo.errors import ConjugoError
from conjugo.ir.expr import Expr, as_expr
from conjugo.ir.loops import close, common_length
from conjugo.ir.recurrence import loop_variable, scan_output


def leaves_of(tree: Any) -> list[Expr]:
    if isinstance(tree, tuple):
        return [leaf for part in tree for leaf in leaves_of(part)]
    return [] if tree is None else [as_expr(tree)]


def refilled(tree: Any, leaves: Iterator[Any]) -> Any:
    """The same nesting of tuples, holding other things."""
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)([refilled(part, leaves) for part in tree])
    return None if tree is None else next(leaves)


def outline(tree: Any) -> str:
    if isinstance(tree, tuple):
        return f"({', '.join(map(outline, tree))}{',' if len(tree) == 1 else ''})"
    return "None" if tree is None else "value"


def _checked_pair(returned: Any, init: Any) -> tuple[Any, Any]:
    if not isinstance(returned, tuple) or len(returned) != 2:
        raise ConjugoError(
            f"The step of cj.scan must return a pair (carry, output), but returned {returned!r}. "
            "To keep every value of the carry, return it twice; to keep none, return (carry, None)."
        )
    if outline(returned[0]) != outline(init):
        raise ConjugoError(
            f"The step of cj.scan must return a carry like init, which is {outline(init)}, but returned "
            f"{outline(returned[0])}. A tuple holds several values, and a list makes one array."
        )
    return returned[0], returned[1]


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    *,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run a recurrence, `carry, output = step(carry, x)`, for each x in turn.

    The carry, `xs` and the output may each be a value or nested tuples of values.

    Args:
        step: The function. It is called once, on expressions.
        init: The first carry.
        xs: The values of x, along the first axis. Without them, x is None.
        length: The number of steps, where there is no `xs`.
        reverse: True runs from the last x to the first, and keeps each output at the place of its x.

    Returns:
        The last carry, and the stacked outputs.

    Examples:
        >>> last, levels = cj.scan(lambda level, x: (level / 2 + x,) * 2, 0.0, np.array([4.0, 0.0, 1.0]))
        >>> print(levels.value)
        [4. 2. 2.]
    """
    if not callable(step):
        raise ConjugoError(f"cj.scan takes (step, init, xs), with a function first, but got {step!r}.")
    if length is not None and (not isinstance(length, Integral) or length < 0):
        raise ConjugoError(f"The length of cj.scan must be a whole number of at least 0, but is {length!r}.")
    sequences = leaves_of(xs)
    length = int(common_length(sequences, length))
    carries = {loop_variable("carry", first.shape): first for first in leaves_of(init)}
    items = {loop_variable("x", sequence.shape[1:]): sequence for sequence in sequences}
    returned = step(refilled(init, iter(carries)), refilled(xs, iter(items)))
    following, output = _checked_pair(returned, init)
    loop = close(carries, items, leaves_of(following), leaves_of(output), length, bool(reverse))
    results = [scan_output(loop, position) for position in range(len(loop.attr.results))]
    return refilled(init, iter(results)), refilled(output, iter(results[2 * len(carries) :]))
