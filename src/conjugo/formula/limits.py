"""The ends of interval-censored rows and the limits of truncated ones, checked against the response."""

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.formula.additions import INTERVAL
from conjugo.formula.families.base import REAL, Values
from conjugo.formula.variables import rows_text
from conjugo.ir import Array
from conjugo.tables import Table


def sides_from_ends(low: Array, high: Array) -> Array:
    """As R's type="interval2" reads them: an end that is missing is open."""
    return np.where(np.isfinite(high), INTERVAL, 1.0) * (np.isfinite(low) | np.isfinite(high))


def settle_intervals(
    names: tuple[str, str], low: Array, sides: Array, high: Array, allowed: Values, table: Table
) -> tuple[Array, Array, Array]:
    """As the model holds them: an interval is censored on the right, with an upper end that is finite.

    One that is open below, or starts at the 0 of a positive family, is censored on the left instead.
    """
    spans = sides == INTERVAL
    if (wrong := spans & (high < low)).any():
        row = wrong.argmax()
        raise ConjugoError(
            f"{names[0]} is {low[row]:.12g} on {rows_text(table, wrong)}, which is above the end of its "
            f"interval, {names[1]} = {high[row]:.12g}. The response holds the lower end."
        )
    is_open = ~np.isfinite(low) | ((low == 0) & (allowed is not REAL) & ~allowed.allows(np.zeros(1)))
    from_start, exact = spans & is_open, spans & (low == high)
    values = np.where(from_start, np.where(np.isfinite(high), high, np.nan), low)
    values[(sides == 1) & is_open] = np.nan  # such a row says nothing
    sides = np.select([exact | np.isnan(values), from_start, spans], [0.0, -1.0, 1.0], sides)
    return values, sides, np.where(spans & (sides == 1), high, np.inf)


def check_limits(name: str, values: Array, sides: Array, limits: dict[int, Array], table: Table) -> None:
    """`limits` are by their side. `sides` is 0 for a row that may equal either."""
    for side, limit in limits.items():
        if (wrong := (side * values > side * limit) | ((values == limit) & (sides == side))).any():
            row, word = wrong.argmax(), "below its lower" if side < 0 else "above its upper"
            raise ConjugoError(
                f"{name} is {values[row]:.12g} on {rows_text(table, wrong)}, which puts it {word} limit "
                f"{limit[row]:.12g}. A truncated response is never seen there. If such values are recorded "
                "as the limit, use cens()."
            )
