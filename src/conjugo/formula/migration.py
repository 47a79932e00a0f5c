"""The state of a formula from a version-1 file, brought up to date without changing its model.

Such a state has the levels and knots that it was fitted with, and none for yes and no, which so stay numbers.
It does not say what its dropped columns were equal to. That is worked out from the kept ones where possible.
"""

import itertools
import math
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.formula.design import Column, Piece
from conjugo.formula.encoder import PREDICTORS, FormulaEncoder, encoder_from_state
from conjugo.formula.estimability import Alias, learn_aliases
from conjugo.formula.geometry import centre_columns, redundant_columns
from conjugo.ir import Array
from conjugo.model import Structure
from conjugo.numerics.scatter import triangular_factor

_MOST_CELLS = 20_000

Pieces = dict[str, Piece]


def _split(encoder: FormulaEncoder, column: Column) -> tuple[Pieces, Pieces]:
    """A column's level of each factor, and its piece of each other variable."""
    pieces = {node.text: piece for node, piece in zip(column.term, column.pieces, strict=True)}
    cell = {text: piece for text, piece in pieces.items() if text in encoder.variables.levels}
    return cell, {text: piece for text, piece in pieces.items() if text not in cell}


def _in_cell(encoder: FormulaEncoder, kept: dict[int, Array], cell: Pieces, rows: int) -> np.ndarray | None:
    """For each row, whether it has these levels. None if the kept columns leave that open for some row."""
    sizes = [len(encoder.variables.levels[text]) for text in cell]
    if math.prod(sizes) > _MOST_CELLS:
        return None
    parts = {at: _split(encoder, encoder.all_columns[at]) for at in kept}
    telling = [at for at, (own, numbers) in parts.items() if own.keys() <= cell.keys() and not numbers]
    cells: list[Pieces] = [
        dict(zip(cell, codes, strict=True)) for codes in itertools.product(*map(range, sizes))
    ]
    patterns = np.array([[parts[at][0].items() <= one.items() for at in telling] for one in cells])
    wanted = patterns[cells.index(cell)]
    matches = np.ones(rows, dtype=bool)
    for at, value in zip(telling, wanted, strict=True):
        matches &= kept[at] == value
    is_ambiguous = (patterns == wanted).all(axis=1).sum() > 1
    return None if is_ambiguous and matches.any() else matches


def _dropped_values(encoder: FormulaEncoder, kept: dict[int, Array], at: int, rows: int) -> Array | None:
    cell, numbers = _split(encoder, encoder.all_columns[at])
    if (inside := _in_cell(encoder, kept, cell, rows)) is None:
        return None
    if not numbers or not inside.any():
        return inside.astype(float)
    alone = [other for other in kept if _split(encoder, encoder.all_columns[other]) == ({}, numbers)]
    return inside * kept[alone[0]] if alone else None


def _recovered_aliases(encoder: FormulaEncoder, model: Structure) -> list[Alias] | None:
    if PREDICTORS not in model.inputs or ir.is_absent(model.inputs[PREDICTORS]):
        return None
    matrix = model.inputs[PREDICTORS].value
    design = np.ones((len(matrix), len(encoder.all_columns)), order="F")
    design[:, encoder.slope_positions] = matrix
    kept = {at: design[:, at] for at in encoder.slope_positions}
    for at in encoder.dropped:
        if (values := _dropped_values(encoder, kept, at, len(design))) is None:
            return None
        design[:, at] = values
    factor = triangular_factor(design, np.ones(len(design)), intercept=False)
    redundant = redundant_columns(factor, centre_columns(encoder.all_columns, factor).spreads)
    # An update may have added rows to a cell without giving it a coefficient.
    return (
        learn_aliases(factor, encoder.dropped, redundant) if set(encoder.dropped) <= set(redundant) else None
    )


def _given_priors(encoder: FormulaEncoder) -> dict[str, str]:
    """Defaults were normal. Dropped columns take an improper prior that all the other slopes have."""
    described = dict(itertools.islice(encoder.priors.items(), len(encoder.fixed_columns)))
    given = {name: text for name, text in described.items() if not text.startswith("Normal(")}
    slopes = {described.get(column.name) for column in encoder.fixed_columns if column.term}
    if slopes == {"Flat()"}:
        given |= {encoder.all_columns[at].name: "Flat()" for at in encoder.dropped}
    return given


def migrated(state: dict[str, Any], model: Structure) -> dict[str, Any]:
    if "aliases" in state:
        return state
    encoder = encoder_from_state(state | {"logicals": [], "aliases": [], "given": {}})
    if encoder.dropped:
        encoder.aliases, encoder.given = _recovered_aliases(encoder, model), _given_priors(encoder)
    return encoder.to_state()
