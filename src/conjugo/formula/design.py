"""From terms to named columns, with treatment contrasts and the principle of marginality."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.formula.expansion import MOST_COLUMNS, MOST_SHRUNK, Product, term_name
from conjugo.formula.syntax import Node
from conjugo.formula.transforms import BASES, polynomial_contrasts
from conjugo.formula.variables import Variables, asks_for_order, rows_text
from conjugo.ir import Array
from conjugo.tables import Label, Table

# Of one variable: a level or a basis function by position, a value for each level, or None for a number.
Piece = int | tuple[float, ...] | None

_MOST_ORDERED = 30  # levels, beyond which the recurrence for their polynomials loses accuracy


class Coding(NamedTuple):
    """A term, and the factors in it that lose their first level.

    `earlier` has the factors of each earlier term that has the same numbers.
    """

    term: Product
    contrasted: frozenset[str]
    is_intercept: bool
    earlier: tuple[set[str], ...]


@dataclass(frozen=True)
class Column:
    """A product with one piece of each of a term's variables."""

    name: str
    term: Product
    pieces: tuple[Piece, ...]
    is_intercept: bool  # the intercept, or without one, a cell of the first term made of factors alone
    crosses_factor: bool


def _polynomial_pieces(variable: Node, count: int) -> list[tuple[Piece, str]]:
    if count > _MOST_ORDERED:
        raise ConjugoError(
            f"{variable.text} has {count:,} levels, and polynomial contrasts allow {_MOST_ORDERED}. "
            "Write factor() or poly() in its place."
        )
    suffixes = [".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, count))]
    contrasts = polynomial_contrasts(count).T.tolist()
    return [(tuple(values), variable.label + suffixes[at]) for at, values in enumerate(contrasts)]


def _pieces(variable: Node, variables: Variables, contrasted: bool) -> list[tuple[Piece, str]]:
    if (levels := variables.levels.get(variable.text)) is not None:
        if contrasted and variable.text in variables.logicals:
            return [(1, variable.label)]
        if contrasted and asks_for_order(variable):
            return _polynomial_pieces(variable, len(levels))
        return [(at, f"{variable.label}[{level}]") for at, level in enumerate(levels) if at or not contrasted]
    if variable.calls(*BASES):
        count = BASES[variable.value].apply(np.zeros(0), **variables.transforms[variable.text]).shape[1]
        return [(at, f"{variable.label}[{at + 1}]") for at in range(count)]
    return [(None, variable.label)]


def code_terms(terms: list[Product], variables: Variables) -> list[Coding]:
    """A factor loses its first level where earlier terms span what the term would be without it."""
    codings = []
    earlier: dict[frozenset[str], list[set[str]]] = {}  # the factors that each product of numbers has met
    for term in terms:
        factors = {variable.text for variable in term if variable.text in variables.levels}
        met = earlier.setdefault(frozenset(variable.text for variable in term) - factors, [])
        contrasted = {factor for factor in factors if any(factors - {factor} <= other for other in met)}
        is_intercept = len(factors) == len(term) and not met
        codings.append(Coding(term, frozenset(contrasted), is_intercept, tuple(met)))
        met.append(factors)
    return codings


def too_many_columns(term: Product, count: int, most: int) -> ConjugoError:
    if count == 1:
        return ConjugoError(
            f"The formula has over {most:,} coefficients. The limit is {MOST_COLUMNS:,}, or {MOST_SHRUNK:,} "
            "with a Horseshoe or R2D2 prior for 'coefficients'."
        )
    return ConjugoError(
        f"{term_name(term)} has {count:,} coefficients, and there is room for {most:,} in all. For a factor "
        f"with many levels, write a group term such as (1 | {term[0].text})."
    )


def plan_columns(codings: list[Coding], variables: Variables, most: int = MOST_COLUMNS) -> list[Column]:
    columns: list[Column] = []
    for term, contrasted, is_intercept, _ in codings:
        choices = [_pieces(v, variables, v.text in contrasted) for v in term]
        if len(columns) + (count := math.prod(map(len, choices))) > most:
            raise too_many_columns(term, count, most)
        crosses_factor = len(term) > 1 and any(variable.text in variables.levels for variable in term)
        for chosen in itertools.product(*choices[::-1]):  # the first variable varies fastest
            name = ":".join(name for _, name in chosen[::-1]) or "Intercept"
            pieces = tuple(piece for piece, _ in chosen[::-1])
            columns.append(Column(name, term, pieces, is_intercept, crosses_factor))
    return columns


def _read(variable: Node, variables: Variables, table: Table) -> Array:
    if variable.text in variables.levels:
        return variables.codes(variable, table)
    return variables.basis(variable, table) if variable.calls(*BASES) else variables.numbers(variable, table)


def _piece_values(values: Array, piece: Piece) -> np.ndarray:
    if piece is None:
        return values
    if isinstance(piece, tuple):
        return np.array(piece)[values.astype(int)]
    return values[:, piece] if values.ndim == 2 else values == piece


def fill_columns(columns: list[Column], variables: Variables, table: Table) -> Array:
    """The matrix with a row for each of the table's."""
    values: dict[str, Array] = {}
    matrix = np.ones((len(table), len(columns)), order="F")
    for at, column in enumerate(columns):
        for variable, piece in zip(column.term, column.pieces, strict=True):
            if variable.text not in values:
                values[variable.text] = _read(variable, variables, table)
            with np.errstate(all="ignore"):
                matrix[:, at] *= _piece_values(values[variable.text], piece)
        if (wrong := ~(np.abs(matrix[:, at]) < 1e150)).any():
            raise ConjugoError(
                f"{column.name} is {matrix[wrong.argmax(), at]:g} on {rows_text(table, wrong)}, which is too "
                "large to square. Correct the value, or change its units."
            )
    return matrix


def joined_label(labels: Iterable[Label]) -> str:
    """Joined by colons, and quoted if they hold one."""
    return ":".join(repr(label) if {":", "'", '"'} & set(str(label)) else str(label) for label in labels)


def group_labels(group: Product, variables: Variables, table: Table) -> np.ndarray:
    """One label a row."""
    parts = [variables.labels(variable, table) for variable in group]
    if len(parts) == 1:
        return parts[0]
    rows = list(zip(*parts, strict=True))
    joined = {row: joined_label(row) for row in set(rows)}
    return np.array([joined[row] for row in rows], dtype=object)
