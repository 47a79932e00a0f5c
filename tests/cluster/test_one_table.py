"""A partitioned table gives the answers that one process does, or refuses."""

import os
import pickle
import signal
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import conjugo as cj
from conjugo import ir
from conjugo.errors import AbsentRowsError
from conjugo.formula import DataWarning

pytestmark = pytest.mark.usefixtures("client")


def assert_same_density(compact, whole):
    """Term by term, at points near enough to the posterior for every sum of squares to matter."""
    assert compact.dimensions == whole.dimensions
    assert list(compact.parameters) == list(whole.parameters)
    generator = np.random.default_rng(0)
    for _ in range(3):
        point = {}
        for name, parameter in whole.parameters.items():
            free = generator.normal(size=parameter.support.free_shape(parameter.shape)) * 0.3
            point[name] = parameter.support.constrain(ir.constant(free), parameter.shape)[0].value
        if "year" in point:
            point["Intercept"] = point["Intercept"] - 1e6 * point["year"]
        for part in (lambda model: model.parameters.values(), lambda model: model.terms):
            found, expected = (
                sum(ir.evaluate([term.pointwise.sum() for term in part(model)], point))
                for model in (compact, whole)
            )
            assert found == pytest.approx(expected, rel=1e-9)


def by_hand(frame):
    model = cj.Model()
    g, year = model.group("g", frame["g"]), model.data("year_", frame["year"])
    mu, slope = model.param("mu", cj.Normal(0, 10)), model.param("slope", cj.Normal(0, year.mean() / 1e5))
    tau, sigma = model.param("tau", cj.HalfNormal(1)), model.param("sigma", cj.HalfNormal(1))
    alpha, centred = model.param("alpha", cj.Normal(mu, tau), dims="g"), year - year.mean()
    mean = alpha[g] + slope * centred / cj.sqrt((centred**2).mean())
    model.observe("y", cj.Normal(mean, sigma), frame["y"], weights=frame["w"])
    model.observe("won", cj.Bernoulli(model.param("p", cj.Beta(1, 1), dims="g")[g]), frame["won"])
    return model


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + year + (1 | g)", "normal"),
        ("y | weights(w) ~ x * region + answer + offset(hours) + (1 | shop)", "normal"),
        ("y ~ year + (1 + x | g) + (1 | region:dose)", "normal"),
        ("hours ~ scale(x) + poly(y, 2) + ns(year, df=3)", "lognormal"),
        ("won ~ factor(dose) + (1 | shop)", "bernoulli"),
        ("visits ~ region + offset(log(hours)) + (1 | g)", "poisson"),
    ],
)
@pytest.mark.usefixtures("in_process")
def test_a_formula_has_the_same_priors_and_likelihood(frame, cut, formula, family):
    spread, whole = cj.regress(formula, cut(frame), family), cj.regress(formula, frame, family)
    compact = spread.plan().compact
    assert spread.encoder.variables.levels == whole.encoder.variables.levels
    assert sum(term.value.size for term in compact.observations) < 150
    assert_same_density(compact, whole.structure)
    for name, expected in whole.encoder.predictors.items():
        assert spread.encoder.predictors[name] | {"typical": 0} == expected | {"typical": 0}


def test_a_model_by_hand_has_the_same_density(frame, cut):
    assert_same_density(by_hand(cut(frame)).plan().compact, by_hand(frame).structure)


MEANS = {
    "varying intercept": (True, lambda x, table, level, own, slopes: own + slopes[0] * (x - x.mean()) / 2),
    "matrix, no group": (True, lambda x, table, level, own, slopes: table @ slopes - x),
    "its columns": (True, lambda x, table, level, own, slopes: (table * slopes).sum(-1) + table[:, 1] + own),
    "curved in unknowns": (True, lambda x, table, level, own, slopes: (cj.exp(own) + x) * slopes[0] ** 2),
    "varying slope": (False, lambda x, table, level, own, slopes: own * x),
    "varying divisor": (False, lambda x, table, level, own, slopes: x / cj.exp(own)),
    "square": (False, lambda x, table, level, own, slopes: slopes[0] * x * x),
    "logarithm": (False, lambda x, table, level, own, slopes: slopes[0] * cj.log(x)),
    "reciprocal": (False, lambda x, table, level, own, slopes: slopes[0] / x),
    "column as an index": (False, lambda x, table, level, own, slopes: level[table[:, 0]] + own),
}


def normal_model(frame, mean):
    model = cj.Model()
    shop, x = model.group("shop", frame["shop"]), model.data("hours", frame["hours"])
    table, slopes = model.data("table", frame[["dose", "x"]]), model.param("slopes", cj.Normal(0, 1), shape=2)
    own = model.param("own", cj.Normal(0, 1), dims="shop")[shop]
    level, sigma = model.param("level", cj.Normal(0, 1), shape=4), model.param("sigma", cj.HalfNormal(1))
    model.observe("y", cj.Normal(mean(x, table, level, own, slopes), sigma), frame["y"])
    return model


@pytest.mark.parametrize("name", MEANS)
@pytest.mark.usefixtures("in_process")
def test_only_common_slopes_reduce_by_group_means(frame, cut, name):
    from conjugo.cluster.columns import reduces_to_scatter

    common, mean = MEANS[name]
    model = normal_model(cut(frame), mean)
    assert reduces_to_scatter(model.structure) == common
    if common:
        assert_same_density(model.plan().compact, normal_model(frame, mean).structure)


@pytest.mark.usefixtures("in_process")
def test_group_means_leave_missing_values_to_the_general_way(frame, cut):
    mean, holed = MEANS["matrix, no group"][1], frame.assign(y=frame.y.mask(frame.row % 700 == 1))
    assert_same_density(normal_model(cut(holed), mean).plan().compact, normal_model(holed, mean).structure)
    with pytest.raises(cj.ConjugoError, match=r"In partition 6: y uses hours, which is missing .* at row 10"):
        normal_model(cut(frame.assign(hours=frame.hours.mask(frame.row == 1510))), mean).plan()
    with pytest.raises(cj.ConjugoError, match="In partition 6: y is inf at row 10"):
        normal_model(cut(frame.assign(y=frame.y.mask(frame.row == 1510, np.inf))), mean).plan()


@pytest.mark.usefixtures("in_process")
def test_columns_may_be_attributes_computed_or_used_twice(frame, cut):
    def build(data, second):
        model = cj.Model()
        x, table = model.data("x", data.x), model.data("table", second(data))
        slopes, own = model.param("slopes", cj.Normal(0, 1), shape=2), model.param("own", cj.Normal(0, 1))
        model.observe("y", cj.Normal(own * x + table @ slopes, 1), data["y"])
        return model

    for second in (lambda data: data[["hours", "x"]], lambda data: 2 * data[["hours", "x"]]):
        assert_same_density(build(cut(frame), second).plan().compact, build(frame, second).structure)


def test_an_exact_posterior_is_the_same(frame, cut):
    def fit(data):
        model = cj.Model()
        columns = model.data("X", data[["x", "year"]])
        level, slopes = model.param("level", cj.Jeffreys()), model.param("slopes", cj.Jeffreys(), shape=2)
        model.observe("y", cj.Normal(level + columns @ slopes, model.param("sd", cj.Jeffreys())), data["y"])
        return model.fit(seed=1)

    spread, whole = fit(cut(frame)), fit(frame)
    assert not spread.plan.sampled
    for name in ("slopes", "sd"):  # in units of the data's spread; a year near 1e6 is itself rounded at 1e-10
        assert spread[name].mean() == pytest.approx(whole[name].mean(), abs=1e-9)
        assert spread[name].sd() == pytest.approx(whole[name].sd(), rel=1e-9)


@pytest.fixture
def folder(frame, tmp_path):
    holed = frame.assign(x=frame.x.mask(frame.row.isin([1203, 2500])), y=frame.y.mask(frame.row % 50 == 0))
    for number, start in enumerate(range(0, len(frame), 1000)):
        holed[start : start + 1000].to_parquet(tmp_path / f"{number}.parquet", row_group_size=300)
    holed[:0].to_parquet(tmp_path / "empty.parquet")
    return tmp_path, holed


def test_a_folder_reports_missing_values_by_file(folder):
    path, holed = folder
    with pytest.warns(
        DataWarning, match=r"Dropped 2 of 3,000 rows .* row 203 \(counting from 0\) of .*1.parquet"
    ):
        spread = cj.regress("y ~ x + (1 | g)", path)
    with warnings.catch_warnings(action="ignore"):
        whole = cj.regress("y ~ x + (1 | g)", holed)
    assert spread.encoder.notes[1:] == whole.encoder.notes[1:] != []
    assert_same_density(spread.plan().compact, whole.structure)


def test_folder_names_are_columns(frame, tmp_path):
    frame.to_parquet(tmp_path / "table", partition_cols=["region"])
    spread = cj.regress("y ~ region", tmp_path / "table")
    assert_same_density(spread.plan().compact, cj.regress("y ~ region", frame).structure)


def test_bad_rows_are_named_with_their_partition(frame, cut, folder):
    bad = frame.assign(won=frame.won.mask(frame.row == 1510, 2))
    with pytest.raises(cj.ConjugoError, match=r"won is 2 on row 10 \(counting from 0\) of partition 6"):
        cj.regress("won ~ 1", cut(bad), "bernoulli")
    with pytest.raises(cj.ConjugoError, match="In partition 6: won is 2 at row 10"):
        by_hand(cut(bad)).fit()
    with pytest.raises(cj.ConjugoError, match="In partition 6: 'g' has no label in row 10"):
        cj.Model().group("g", cut(frame.assign(g=frame.g.mask(frame.row == 1510)))["g"])
    (folder[0] / "notes.txt").write_text("not a table")
    with pytest.raises(cj.ConjugoError, match=r"notes\.txt cannot be read as Parquet"):
        cj.regress("y ~ x", folder[0])


@pytest.mark.usefixtures("in_process")
def test_what_needs_all_the_rows_at_once_is_refused(frame, cut):
    def plan(mean):
        model, spread = cj.Model(), cut(frame)
        x, slope = model.data("x", spread["x"]), model.param("slope", cj.Normal(0, 1))
        model.observe("y", cj.Normal(mean(model, x, slope), 1), spread["y"])
        return model.plan()

    with pytest.raises(cj.ConjugoError, match="depends on their order"):
        plan(lambda model, x, slope: slope * cj.cumsum(x))
    with pytest.raises(cj.ConjugoError, match="sums them itself"):
        plan(lambda model, x, slope: x + cj.exp(slope * x).sum())
    with pytest.raises(cj.ConjugoError, match="picks from them by position"):
        plan(lambda model, x, slope: slope * (x - x[0]))
    with pytest.raises(cj.ConjugoError, match="a value for each of the partitioned rows"):
        plan(lambda model, x, slope: slope * x + np.zeros(len(frame)))
    with pytest.raises(cj.ConjugoError, match="a value for each of the partitioned rows"):
        plan(lambda model, x, slope: x + model.param("own", cj.Normal(slope, 1), shape=len(frame)))
    with pytest.raises(cj.ConjugoError, match="different rows in partition"):
        plan(lambda model, x, slope: slope * model.data("z", cut(frame[::-1])["x"]))


def assert_close(found, expected):
    """Each mean within 4.5 standard errors of the difference: a false alarm in 1,000 runs of 150 means."""
    found, expected = found.summary(), expected.summary()
    assert list(found.index) == list(expected.index)
    assert (abs(found["mean"] - expected["mean"]) < 4.5 * np.hypot(found.mcse_mean, expected.mcse_mean)).all()


def test_a_fit_saves_predicts_and_updates_without_its_rows(frame, cut, tmp_path):
    formula, old, new = "y ~ x + (1 | g)", frame[frame.g != 2], frame[frame.g == 2]
    fit, whole = cj.regress(formula, cut(old)).fit(seed=1), cj.regress(formula, old).fit(seed=2)
    assert_close(fit, whole)
    assert fit.evidence().log == pytest.approx(whole.evidence().log, abs=1e-5)
    fit.save(tmp_path / "fit.nc")
    loaded = cj.load(tmp_path / "fit.nc")
    assert all(ir.is_absent(expr) for expr in loaded.plan.model.inputs.values())
    assert str(loaded) == str(fit)
    assert loaded.evidence().log == pytest.approx(whole.evidence().log, abs=1e-5)
    rows = {"x": [0.0, 1.0], "g": [-7, 1000]}
    predicted, expected = loaded.predict(rows, seed=3)["y"], whole.predict(rows, seed=4)["y"]
    assert predicted.mean() == pytest.approx(expected.mean(), abs=4.5 * 1.5 * np.sqrt(2 / 4000))
    updated, expected = loaded.update(new, seed=5), whole.update(new, seed=6)
    assert_same_density(updated.plan.compact, expected.plan.model)
    assert_close(updated, expected)
    loaded.report(tmp_path / "fit.html")
    assert f"in partitions: {len(old):,}" in (tmp_path / "fit.html").read_text("utf-8")
    for one in (fit, loaded, updated):
        assert "observed_data" not in one.to_arviz()
        for refused in (one.predict, one.kfold if one is fit else one.loo):
            with pytest.raises(AbsentRowsError, match="never gathered"):
                refused()


def test_estimates_come_from_the_summary(frame, cut):
    spread, whole = (cj.regress("y ~ x + (1 | g)", data).empirical_bayes() for data in (cut(frame), frame))
    assert spread.objective == pytest.approx(whole.objective, rel=1e-9)
    assert spread["x"] == pytest.approx(whole["x"], rel=1e-6)


def test_rates_have_the_same_totals(frame, cut):
    holed = frame.assign(visits=frame.visits.mask(frame.row.between(300, 930)))
    spread, whole = (
        cj.rates(data, events="visits", exposure="hours", by="shop", seed=1) for data in (cut(holed), holed)
    )
    assert spread.totals.labels == whole.totals.labels
    assert spread.totals.events == pytest.approx(whole.totals.events, rel=1e-12)
    assert spread.totals.sizes == pytest.approx(whole.totals.sizes, rel=1e-12)
    assert "631, starting at row 0 (counting from 0) of partition 2" in spread.notes[0]


def test_a_killed_worker_changes_nothing(frame, cut, tmp_path, client):
    def fatal(part, marker):
        if 1510 in part.row.to_numpy() and not Path(marker).exists():
            Path(marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    def draws():
        spread = cut(frame).map_partitions(fatal, str(tmp_path / "died"), meta=frame[:0])
        return cj.regress("y ~ x + (1 | g)", spread).fit(seed=1)["x"].draws

    before = set(client.run(os.getpid).values())
    interrupted = draws()
    client.wait_for_workers(2)
    assert len(set(client.run(os.getpid).values()) - before) == 1
    np.testing.assert_array_equal(interrupted, draws())


def test_a_partitioned_model_travels_without_rows(frame, cut):
    many = pd.concat([frame] * 10, ignore_index=True)
    assert len(pickle.dumps(cj.regress("y ~ x + (1 | g)", cut(many)).structure)) < 10_000
