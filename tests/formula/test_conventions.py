"""What users of R and pandas bring with them: exported row numbers, and objective priors."""

import numpy as np
import pandas
import pytest
from scipy import stats

import conjugo as cj
from conjugo.formula import DataWarning

DATA = {"y": [1.5, 2.0, 0.0, 4.0, 3.0, 7.0], "x": [0.0, 1.0, 2.0, 3.0, 5.0, 8.0]}


@pytest.mark.parametrize("read", [str, pandas.read_csv])
def test_a_dot_leaves_out_exported_row_numbers(tmp_path, read):
    pandas.DataFrame(DATA).to_csv(tmp_path / "d.csv")
    with pytest.warns(DataWarning, match="columns with no name"):
        model = cj.regress("y ~ .", read(tmp_path / "d.csv"))
    assert model.encoder.order == ["Intercept", "x", "sigma"]
    assert model.mle()["x"] == pytest.approx(stats.linregress(DATA["x"], DATA["y"]).slope, rel=1e-6)


def test_a_column_with_no_name_can_be_asked_for(tmp_path):
    pandas.DataFrame(DATA).to_csv(tmp_path / "d.csv")
    assert set(cj.regress("y ~ . + `column 1`", tmp_path / "d.csv").encoder.predictors) == {"x", "column 1"}


@pytest.mark.parametrize("prior", [cj.Jeffreys(), "Jeffreys()", "reference()"])
def test_objective_priors_give_the_classical_interval(prior):
    priors = {"sigma": prior, "x": "Flat()", "Intercept": "Flat()"}
    line = stats.linregress(DATA["x"], DATA["y"])
    wanted = stats.t(4, line.slope, line.stderr).interval(0.95)
    np.testing.assert_allclose(cj.regress("y ~ x", DATA, priors=priors).fit()["x"].interval(0.95), wanted)
