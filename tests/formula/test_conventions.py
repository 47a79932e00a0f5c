"""What users of R and pandas bring with them: exported row numbers, categories, indexes and priors."""

import numpy as np
import pandas
import pytest
from scipy import stats

import conjugo as cj
from conjugo.formula import DataWarning
from conjugo.tables import read_table

DATA = {"y": [1.5, 2.0, 0.0, 4.0, 3.0, 7.0], "x": [0.0, 1.0, 2.0, 3.0, 5.0, 8.0]}


@pytest.mark.parametrize("read", [str, pandas.read_csv])
def test_a_dot_leaves_out_exported_row_numbers(tmp_path, read):
    pandas.DataFrame(DATA).to_csv(tmp_path / "d.csv")
    with pytest.warns(DataWarning, match="columns with no name"):
        model = cj.regress("y ~ .", read(tmp_path / "d.csv"))
    assert model.encoder.order == ["Intercept", "x", "sigma"]
    assert model.mle()["x"] == pytest.approx(stats.linregress(DATA["x"], DATA["y"]).slope, rel=1e-6)


def test_a_dot_leaves_out_the_index_that_parquet_stored(tmp_path):
    pandas.DataFrame(DATA).sort_values("y").to_parquet(tmp_path / "d.parquet")
    with pytest.warns(DataWarning, match="columns with no name"):
        assert cj.regress("y ~ .", tmp_path / "d.parquet").encoder.order == ["Intercept", "x", "sigma"]


def test_a_column_with_no_name_can_be_asked_for(tmp_path):
    pandas.DataFrame(DATA).to_csv(tmp_path / "d.csv")
    assert set(cj.regress("y ~ . + `column 1`", tmp_path / "d.csv").encoder.predictors) == {"x", "column 1"}


@pytest.mark.parametrize("prior", [cj.Jeffreys(), "Jeffreys()", "reference()"])
def test_objective_priors_give_the_classical_interval(prior):
    priors = {"sigma": prior, "x": "Flat()", "Intercept": "Flat()"}
    line = stats.linregress(DATA["x"], DATA["y"])
    wanted = stats.t(4, line.slope, line.stderr).interval(0.95)
    np.testing.assert_allclose(cj.regress("y ~ x", DATA, priors=priors).fit()["x"].interval(0.95), wanted)


def test_categories_that_pandas_sorted_are_not_an_ordinal_scale():
    words = pandas.Series(["low", "high", "mid", "low", "mid", "high"])

    def levels(y, response="y"):
        model = cj.regress(f"{response} ~ x", {"y": y, "x": DATA["x"]}, family="ordinal")
        return model.structure.dimensions["cutpoint"]

    with pytest.raises(cj.ConjugoError, match="order of the categories"):
        levels(words.astype("category"))
    wanted = ("low|mid", "mid|high")
    assert levels(pandas.Categorical(words, ["low", "mid", "high"])) == wanted
    assert levels(words.astype("category"), "factor(y, c('low', 'mid', 'high'))") == wanted
    assert levels(pandas.Categorical(list("abcabc"), ordered=True)) == ("a|b", "b|c")
    assert levels(pandas.Categorical([1, 2, 10] * 2)) == ("1|2", "2|10")


def test_series_in_different_orders_are_not_paired_by_position():
    y, x = pandas.Series(DATA["y"]), pandas.Series(DATA["x"])
    with pytest.raises(cj.ConjugoError, match="same index in different orders"):
        cj.regress("y ~ x", {"y": y.sort_values(), "x": x})
    assert cj.regress("y ~ x", {"y": y, "x": x.set_axis(list("abcdef"))}).encoder.predictors["x"]["high"] == 8


@pytest.mark.parametrize("labels", [("US", "NA", "DE"), ("Low", "None", "High"), ("a", "missing", "b")])
@pytest.mark.parametrize("term", ["g", "(1 | g)"])
def test_a_fitted_label_is_not_missing_in_new_rows(tmp_path, labels, term):
    pandas.DataFrame({"y": DATA["y"], "g": labels * 2}).to_csv(tmp_path / "d.csv", index=False)
    (tmp_path / "new.csv").write_text(f"g\n{labels[1]}\n")
    # Only the fit has to be told that NA is a code. New rows, even beside US and DE, follow the fit.
    model = cj.regress(f"y ~ {term}", read_table(tmp_path / "d.csv", missing="" if "NA" in labels else None))
    for new in (tmp_path / "new.csv", {"g": [labels[1]]}):
        for name, values in model.encoder(new).items():
            assert values.tolist() == model.encoder(tmp_path / "d.csv")[name][1:2].tolist()
    with pytest.raises(cj.ConjugoError, match="g is missing"):
        model.encoder({"g": [labels[1], None]})


@pytest.mark.parametrize("term", ["factor(s)", "I(s == 'yes')"])
def test_two_spellings_of_yes_are_pointed_out_where_they_count_as_different(term):
    with pytest.warns(DataWarning, match="look alike"):
        cj.regress(f"y ~ {term}", {"y": DATA["y"], "s": ["yes", "no", "Yes"] * 2})
