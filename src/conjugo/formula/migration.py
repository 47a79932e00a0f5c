"""The state of a formula from a version-1 file, brought up to date without changing its model.

Such a state has the levels and knots that it was fitted with, and none for yes and no, which so stay numbers.
It does not say what its dropped columns were equal to. That is worked out from the kept ones where possible.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.formula.design import Column, Piece
from conjugo.formula.encoder import encoder_from_state
from conjugo.formula.estimability import Alias, learn_aliases
from conjugo.formula.expansion import MOST_COLUMNS
from conjugo.formula.geometry import centre_columns, redundant_columns
from conjugo.formula.specification import Formula
from conjugo.formula.terms.fixed import Fixed
from conjugo.ir import Array
from conjugo.model import Structure
from conjugo.numerics.scatter import triangular_factor

_MOST_CELLS = 20_000

Pieces = dict[str, Piece]


def _split(fixed: Fixed, column: Column) -> tuple[Pieces, Pieces]:
    """A column's level of each factor, and its piece of each other variable."""
    pieces = {node.text: piece for node, piece in zip(column.term, column.pieces, strict=True)}
    cell = {text: piece for text, piece in pieces.items() if text in fixed.predictor.variables.levels}
    return cell, {text: piece for text, piece in pieces.items() if text not in cell}


def _in_cell(fixed: Fixed, kept: dict[int, Array], cell: Pieces, rows: int) -> np.ndarray | None:
    """For each row, whether it has these levels. None if the kept columns leave that open for some row."""
    sizes = [len(fixed.predictor.variables.levels[text]) for text in cell]
    if math.prod(sizes) > _MOST_CELLS:
        return None
    parts = {at: _split(fixed, fixed.all_columns[at]) for at in kept}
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


def _dropped_values(fixed: Fixed, kept: dict[int, Array], at: int, rows: int) -> Array | None:
    cell, numbers = _split(fixed, fixed.all_columns[at])
    if (inside := _in_cell(fixed, kept, cell, rows)) is None:
        return None
    if not numbers or not inside.any():
        return inside.astype(float)
    alone = [other for other in kept if _split(fixed, fixed.all_columns[other]) == ({}, numbers)]
    return inside * kept[alone[0]] if alone else None


def _recovered_aliases(fixed: Fixed, model: Structure) -> list[Alias] | None:
    if fixed.matrix_name not in model.inputs or ir.is_absent(model.inputs[fixed.matrix_name]):
        return None
    matrix = model.inputs[fixed.matrix_name].value
    design = np.ones((len(matrix), len(fixed.all_columns)), order="F")
    design[:, fixed.slope_positions] = matrix
    kept = {at: design[:, at] for at in fixed.slope_positions}
    for at in fixed.dropped:
        if (values := _dropped_values(fixed, kept, at, len(design))) is None:
            return None
        design[:, at] = values
    factor = triangular_factor(design, np.ones(len(design)), intercept=False)
    redundant = redundant_columns(factor, centre_columns(fixed.all_columns, factor).spreads)
    # An update may have added rows to a cell without giving it a coefficient.
    return learn_aliases(factor, fixed.dropped, redundant) if set(fixed.dropped) <= set(redundant) else None


def _given_priors(fixed: Fixed, priors: Mapping[str, str]) -> dict[str, str]:
    """Defaults were normal. Dropped columns take an improper prior that all the other slopes have."""
    described = dict(itertools.islice(priors.items(), len(fixed.columns)))
    given = {name: text for name, text in described.items() if not text.startswith("Normal(")}
    slopes = {described.get(column.name) for column in fixed.columns if column.term}
    if slopes == {"Flat()"}:
        given |= {fixed.all_columns[at].name: "Flat()" for at in fixed.dropped}
    return given


def migrated(state: dict[str, Any], model: Structure) -> dict[str, Any]:
    """An earlier state is of one linear predictor, in which every fixed coefficient has a column."""
    if "terms" in state:
        return state
    terms = [
        term.state
        for term in Formula(state["formula"], state["family"], state["link"], state["columns"]).terms
    ]
    terms[0] |= {key: state[key] for key in ("dropped", "aliases", "given") if key in state}
    settings = {"logicals": [], "nonlinear": False, "most_dense": MOST_COLUMNS, "terms": terms}
    encoder = encoder_from_state(settings | state)
    fixed = next(iter(encoder.parsed.predictors.values())).fixed
    if fixed.dropped and "aliases" not in state:
        aliases = _recovered_aliases(fixed, model)
        fixed.state["aliases"] = aliases and list(map(asdict, aliases))
        fixed.state["given"] = _given_priors(fixed, encoder.priors)
    return encoder.to_state()
