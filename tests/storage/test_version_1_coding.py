"""Version-1 fits of formulas that are coded in another way today keep the coding that they were fitted with.

Each was fitted to the first 54 of `rows.csv`, less those "left out". What is pinned is what the release that
wrote it gave for the other rows. Never write these files again.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import conjugo as cj
from conjugo.formula import DataWarning

FOLDER = Path(__file__).parent / "version_1" / "coding"
PINNED, ROWS = json.loads((FOLDER / "pinned.json").read_text()), pd.read_csv(FOLDER / "rows.csv")


def parts(name):
    """The rows that were fitted, later ones like them, and those of the cell that was left out."""
    query = PINNED[name]["left out"]
    left_out = ROWS.eval(query) if query else np.zeros(len(ROWS), bool)
    return ROWS[~left_out & (ROWS.index < 54)], ROWS[~left_out & (ROWS.index >= 54)], ROWS[left_out]


@pytest.mark.filterwarnings("ignore::conjugo.formula.DataWarning")
@pytest.mark.parametrize("name", PINNED)
def test_it_predicts_and_updates_as_it_did_also_once_saved_again(tmp_path, name):
    pinned, later = PINNED[name], parts(name)[1]
    cj.load(FOLDER / f"{name}.nc").save(tmp_path / "again.nc")
    for fit in map(cj.load, (FOLDER / f"{name}.nc", tmp_path / "again.nc")):
        updated = fit.update(later)
        assert list(fit) == list(updated) == pinned["names"]
        assert fit.predict(later).expected("y").draws.mean((0, 1)) == pytest.approx(pinned["predicted"])
        if pinned["updated"]:
            assert [updated[key].mean() for key in updated] == pytest.approx(pinned["updated"], abs=1e-7)


@pytest.mark.parametrize("name", ["crossed", "cells", "one_x"])
def test_its_empty_cell_is_refused_until_an_update_fills_it(name):
    fit, (first, _, cell) = cj.load(FOLDER / f"{name}.nc"), parts(name)
    assert not fit.encoder.estimable(cell).any()
    with pytest.raises(cj.ConjugoError, match="do not determine a prediction for f = "):
        fit.predict(cell)
    rows = pd.concat([first, cell])
    wanted = cj.regress(fit.encoder.formula, rows).mle()
    updated = fit.update(cell)
    for key in list(updated)[:-1]:
        # Only "crossed" has default priors, and 100 draws: an sd is many times their error.
        assert abs(updated[key].mean() - wanted[key]) < (updated[key].sd() if name == "crossed" else 1e-5)


def test_it_says_so_if_its_columns_do_not_show_which_cell_was_empty():
    fit = cj.load(FOLDER / "nested.nc")
    with pytest.warns(DataWarning, match="does not say which cells had rows"):
        assert "which cells had rows" in repr(fit.predict(parts("nested")[1]))
