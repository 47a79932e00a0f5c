"""New rows that go on from the old ones: in a series, a process, or a model with lags."""

from collections.abc import Container, Iterable, Mapping

import numpy as np

from conjugo import ir
from conjugo.distributions.series import Series
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.model.alignment import Alignment
from conjugo.model.structure import Structure
from conjugo.model.times import Clock
from conjugo.tables import Label

LONGEST_HORIZON = 100_000  # steps


def check_horizon(steps: float, subject: str) -> None:
    if steps > LONGEST_HORIZON:
        raise ConjugoError(
            f"{subject} is {steps:,.0f} steps past the end of the series, and the limit is "
            f"{LONGEST_HORIZON:,}. Check its units."
        )


def unsliced(value: Expr) -> Expr:
    """y, for a response written as y[p:] so that its first values can serve as lags."""
    while value.op == "slice" and value.attr[1][1:] == (None, None) and (value.attr[1][0] or 0) >= 0:
        value = value.args[0]
    return value


def next_labels(dimension: str, known: tuple[Label, ...], count: int) -> range:
    """Only whole numbers that count up evenly say what comes next."""
    numbers = [label for label in known if isinstance(label, int)]
    if len(numbers) == len(known) > 1 and numbers[1] > numbers[0]:
        labels = range(numbers[0], numbers[-1] + 1, numbers[1] - numbers[0])
        if list(labels) == numbers and not Clock(dimension, known).reads_dates:
            return range(numbers[-1] + labels.step, numbers[-1] + labels.step * (count + 1), labels.step)
    raise ConjugoError(f"The series runs along {dimension}. Supply {dimension!r} for the new times.")


def steps_of(dimension: str, known: tuple[Label, ...], unseen: tuple[Label, ...], fitted: Array) -> Array:
    """Of the known labels and then the unseen ones."""
    steps = Clock(dimension, known).place(unseen, fitted)
    check_horizon(steps.max() - fitted.max(), f"The {dimension} {unseen[steps.argmax()]!r}")
    return np.concatenate([fitted, steps])


def check_consecutive(dimension: str, known: tuple[Label, ...], labels: list[Label]) -> None:
    """A lag is one row back, so labelled rows may not skip or repeat a time."""
    clock, fitted = Clock(dimension, known), np.arange(len(known), dtype=float)
    repeats = len({*known, *labels}) < len(known) + len(labels)
    expected = len(known) + np.arange(len(labels))
    if repeats or (clock.is_readable and (clock.place(labels, fitted) != expected).any()):
        raise ConjugoError(
            f"Each row depends on those before it, so the new rows must have every {dimension} after "
            f"{known[-1]!r}, once and in order."
        )


def series_axes(structure: Structure, alignment: Alignment) -> set[int | None]:
    values = [one.symbol for one in structure.parameters.values() if isinstance(one.distribution, Series)]
    values += [one.value for one in structure.observations if isinstance(one.distribution, Series)]
    return {alignment.of(value)[-1] for value in values}


def series_lengths(
    structure: Structure,
    alignment: Alignment,
    nodes: Iterable[Expr],
    new: Mapping[Expr, Array],
    axes: Container[int],
) -> dict[int, int]:
    """How many steps each series must gain for the indices into it, given the `new` values of some inputs."""
    series, gains = series_axes(structure, alignment), dict[int, int]()
    for take in (node for node in nodes if node.op == "take"):
        for at, index in enumerate(take.args[1:], take.attr):
            axis = alignment.of(take.args[0])[at]
            if axis is None or axis not in series or axis in axes:
                continue
            values = _new_index(alignment, index, new, axes)
            if values is not None and (gain := values.max(initial=0) + 1 - take.args[0].shape[at]) > 0:
                check_horizon(gain, f"The index {index!r}")
                gains[axis] = max(gains.get(axis, 0), int(gain))
    return gains


def _new_index(
    alignment: Alignment, index: Expr, new: Mapping[Expr, Array], axes: Container[int]
) -> Array | None:
    """None unless it is worked out row by row from inputs, as t - t.min() is."""
    nodes = [node for node in alignment.walk([index], axes) if alignment.lies_on(node, axes)]
    by_row = all(node in new or node.operation.elementwise or node.op == "expand_dims" for node in nodes)
    if index.variables or not nodes or not by_row:
        return None
    held = {node: node for node in ir.walk([index]) if alignment.is_statistic(node, axes)}
    return ir.replace([index], held | {node: ir.constant(new[node]) for node in nodes if node in new})[
        0
    ].value
