"""One variable of a network: its states, its parents and its checked table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.network.states import States, by_label, normalised_rows
from conjugo.tables import as_numbers

MAX_ENTRIES = 100_000_000  # in one table: 800 MB


@dataclass(frozen=True)
class Variable:
    """`table` has an axis for each name in `family`: the parents, then the variable itself."""

    states: States
    family: tuple[str, ...]
    table: np.ndarray
    log_table: np.ndarray
    log_floor: float  # of the smallest entry that is not 0


def table_shape(family: Sequence[States]) -> tuple[int, ...]:
    """The shape of the table over some parents and, last, their child."""
    shape = tuple(len(states) for states in family)
    if prod(shape) > MAX_ENTRIES or len(shape) > 50:  # NumPy's einsum names at most 52 axes
        raise ConjugoError(
            f"The table of {family[-1].name!r} is too large: it has {len(shape) - 1} parents and "
            f"{prod(shape):,} entries, and the limits are 49 and {MAX_ENTRIES:,}. "
            "Gather some of its parents through an intermediate variable."
        )
    return shape


def make_variable(family: Sequence[States], table: Any) -> Variable:
    """Check a table given as an array, a list of rows, or a mapping from parents' states to rows."""
    *parents, own = family
    shape = table_shape(family)
    names = [states.name for states in parents]
    if len(names) > 1 and set(getattr(getattr(table, "index", None), "names", ())) == set(names):
        table = table.reorder_levels(names)  # a pandas frame indexed by the parents
    table = by_label(table)
    if not parents:
        table = own.in_order(table)
    elif isinstance(table, Mapping):
        table = _rows_in_order(parents, own, table)
    elif isinstance(table, list | tuple):
        table = [own.in_order(row) for row in table]
    values = as_numbers(f"table of {own.name}", table)
    if values.shape not in (shape, (prod(shape[:-1]), shape[-1])):
        raise ConjugoError(
            f"The table of {own.name!r} has shape {values.shape}, but needs {shape}: one axis for each of "
            f"{', '.join(states.name for states in family)}, in that order."
        )
    values = normalised_rows(
        values.reshape(shape), lambda row: f"The table of {own.name!r}{given(parents, row)}"
    )
    with np.errstate(divide="ignore"):
        logs = np.log(values)
    floor = float(logs.min(where=values > 0, initial=0))
    return Variable(own, tuple(states.name for states in family), values, logs, floor)


def given(parents: Sequence[States], row: Sequence[int]) -> str:
    """Words for a row of a table, such as ` given A=yes, B=no`."""
    pairs = ", ".join(
        f"{states.name}={states.labels[code]}" for states, code in zip(parents, row, strict=True)
    )
    return f" given {pairs}" if pairs else ""


def row_codes(parents: Sequence[States], own: States, key: Sequence[Any]) -> tuple[int, ...]:
    """The index of the row that the parents' states pick."""
    if len(key) != len(parents):
        raise ConjugoError(
            f"The row {tuple(key)!r} in the table of {own.name!r} needs one state for each parent: "
            f"{', '.join(states.name for states in parents) or 'there are none'}."
        )
    return tuple(states.code(state) for states, state in zip(parents, key, strict=True))


def _rows_in_order(parents: Sequence[States], own: States, table: Mapping[Any, Any]) -> list[Any]:
    rows = {}
    for key, row in table.items():
        codes = row_codes(parents, own, key if isinstance(key, tuple) else (key,))
        if codes in rows:
            raise ConjugoError(f"The table of {own.name!r} has two rows{given(parents, codes)}. Remove one.")
        rows[codes] = own.in_order(row)
    ordered = []
    for codes in product(*(range(len(states)) for states in parents)):
        if codes not in rows:
            raise ConjugoError(f"The table of {own.name!r} has no row{given(parents, codes)}. Add one.")
        ordered.append(rows[codes])
    return ordered
