"""The summary table, as columns of numbers and as text."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from conjugo.graphs.nodes import printable
from conjugo.model import element_names
from conjugo.progress import showing
from conjugo.results.convergence import convergence

if TYPE_CHECKING:
    import pandas

    from conjugo.results.marginal import Marginal

COLUMNS = ("mean", "sd", "2.5%", "50%", "97.5%", "mcse_mean", "ess_bulk", "ess_tail", "r_hat")
HEADER = ("", *COLUMNS[:5], *COLUMNS[6:], "")  # of a table for people; the last column marks exact rows
_ROWS_SHOWN = 20  # of one variable; of a longer one only the first few are printed
_FIRST_FEW = 5
_ELEMENTS_RESTORED = 5000  # printing must not set off millions of draws


@dataclass(frozen=True, eq=False)
class Summary:
    """One row of `COLUMNS` for each name. An exact row has no Monte Carlo error, and so no ESS or R-hat."""

    names: list[str]
    rows: np.ndarray

    def to_frame(self) -> pandas.DataFrame:
        import pandas

        return pandas.DataFrame(self.rows, index=self.names, columns=COLUMNS)

    def to_dict(self) -> dict[str, dict[str, float | None]]:
        """With None for what JSON cannot hold."""
        return {
            name: {
                key: value if math.isfinite(value) else None for key, value in zip(COLUMNS, row, strict=True)
            }
            for name, row in zip(self.names, self.rows.tolist(), strict=True)
        }


def _columns(marginal: Marginal, mixing: bool) -> np.ndarray:
    size = math.prod(marginal.shape)
    if marginal.elementwise is None and not mixing:
        errors = list(np.full((4, size), np.nan))
    elif marginal.elementwise is None:
        found = convergence(marginal.draws.reshape(*marginal.draws.shape[:2], size))
        errors = [found.mcse_mean, found.ess_bulk, found.ess_tail, found.rhat]
    else:
        errors = [np.zeros(size), *np.full((3, size), np.nan)]
    columns = [marginal.mean(), marginal.sd(), *marginal.quantile([0.025, 0.5, 0.975]), *errors]
    rows = np.column_stack([np.ravel(column) for column in columns]).astype(float)
    if marginal.elementwise is None and (rows[:, 2] == rows[:, 4]).any():
        draws = marginal.draws.reshape(-1, size)
        still = (draws == draws[0]).all(axis=0)  # rounding in a sum must not give a constant an sd
        rows[still, 0], rows[still, 1] = draws[0, still], 0
    return rows.T


@showing("Summarising")
def summarise(marginals: Iterable[Marginal], *, mixing: bool = True) -> Summary:
    """Without `mixing`, the Monte Carlo errors, ESS and R-hat are left as NaN, which is quicker."""
    marginals = list(marginals)
    names = [name for m in marginals for name in element_names(m.name, m.shape, m.labels)]
    parts = (one._by_parts(partial(_columns, mixing=mixing)).T for one in marginals)
    return Summary(names, np.vstack([np.empty((0, len(COLUMNS))), *parts]))


def format_number(value: float, scale: float) -> str:
    """With as many digits as it takes to show two or three of `scale`."""
    if not (math.isfinite(value) and math.isfinite(scale) and scale > 0):
        return "" if math.isnan(value) else f"{value:.6g}"
    decimals = 2 - math.floor(math.log10(scale))
    if -5 < decimals < 8 and abs(value) < 1e12:
        return f"{value:z.{max(decimals, 0)}f}"
    return f"{value:.{min(max(decimals + math.floor(math.log10(abs(value) or scale)), 2), 15)}e}"


def row_cells(name: str, row: np.ndarray) -> list[str]:
    scale = min(np.nan_to_num(row[1], nan=math.inf), (row[4] - row[2]) / 2 or row[1])
    estimates = [format_number(value, scale) for value in row[:5]]
    if np.isnan(row[6]):
        return [name, *estimates, "", "", "", "exact" if row[5] == 0 and row[1] else ""]
    # A label that hardly ever changes has no tails to measure.
    pairs = zip(row[6:], (0, 0, 3), strict=True)
    checks = ["" if np.isnan(value) else f"{value:.{digits}f}" for value, digits in pairs]
    return [name, *estimates, *checks, ""]


def table_cells(marginals: Iterable[Marginal]) -> list[list[str]]:
    """A header and rows for people to read. A row of one cell says where a long variable was cut."""
    lines = [list(HEADER)]
    for marginal in marginals:
        size = math.prod(marginal.shape)
        shown = size if size <= _ROWS_SHOWN else _FIRST_FEW if size <= _ELEMENTS_RESTORED else 0
        places = (np.unravel_index(at, marginal.shape) for at in range(shown))
        part = summarise([marginal] if shown == size else [marginal.at(*map(int, at)) for at in places])
        lines += [row_cells(name, row) for name, row in zip(part.names, part.rows, strict=True)]
        if shown < size:
            lines.append([f"({size - shown:,}{' more' if shown else ''} elements of {marginal.name})"])
    return lines


def format_table(lines: Sequence[Sequence[str]]) -> str:
    """Columns aligned, the first to the left. A row of one cell stands alone, and empty columns go."""
    lines = [[printable(cell) for cell in line] for line in lines]
    columns = list(zip(*(line for line in lines if len(line) > 1), strict=True))
    widths = [max(map(len, column)) * any(column[1:]) for column in columns]

    def aligned(line: Sequence[str]) -> str:
        cells = [cell.rjust(width) for cell, width in zip(line[1:], widths[1:], strict=False) if width]
        return "  ".join([line[0].ljust(widths[0]), *cells]).rstrip()

    return "\n".join(map(aligned, lines))


def text_lines(parts: Iterable[str | Sequence[Sequence[str]]]) -> list[str]:
    """For a terminal, the same lines and tables that `notebook.view` takes."""
    return [
        line
        for part in parts
        for line in ([part] if isinstance(part, str) else format_table(part).split("\n"))
    ]
