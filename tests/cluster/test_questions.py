"""Scores and averages of partitioned rows are those of the same rows in memory, at the same draws."""

import numpy as np
import pytest

import conjugo as cj
from conjugo.api import Fit
from conjugo.cluster import mapper
from conjugo.errors import AbsentRowsError
from conjugo.inference.questions import averages


def with_twin(spread, whole):
    """A fit of partitioned rows, and one with its draws whose rows are in memory."""
    fit = spread.fit(100, seed=1)
    return fit, Fit(fit.posterior.with_model(whole.structure), fit.options, whole.encoder)


@pytest.fixture(scope="module")
def rows(frame):
    """Some partitions have no response, and one row is far out."""
    few = frame[::5].reset_index(drop=True)
    few.loc[310, ["y", "w"]] = 60.0, 1
    return few.assign(y=few.y.mask(few.index.isin(range(180, 186))))


@pytest.fixture(scope="module")
def fits(workers, rows, cut):
    formulas = {
        "large": ("y | weights(w) ~ x * region + I(x^2) + dose", "normal"),
        "small": ("y | weights(w) ~ x", "normal"),
        "counts": ("visits ~ answer + region + (1 | g)", "poisson"),
    }
    with workers.as_current():
        return {
            name: with_twin(cj.regress(formula, cut(rows), family), cj.regress(formula, rows, family))
            for name, (formula, family) in formulas.items()
        }


@pytest.fixture
def every_row(in_process, monkeypatch):
    """No average is estimated from a sample of the rows."""
    monkeypatch.setattr(averages, "_FEW_ROWS", 1000)


def test_leave_one_out_is_the_same(fits, client):
    spread, whole = (fit.loo(0) for fit in fits["large"])
    # The length of the tail that is smoothed comes from each partition's own effective sample size.
    assert (spread.elpd, spread.se, spread.p) == pytest.approx((whole.elpd, whole.se, whole.p), rel=1e-4)
    assert (spread.pointwise.sum(), spread.counts.sum()) == (spread.elpd, whole.counts.sum())
    assert len(spread.counts) <= 10
    assert "The worst is y[310]," in whole.problems[-1]
    assert "The worst is y[10] of partition 6," in spread.problems[-1]
    with pytest.raises(AbsentRowsError, match="none can be refitted"):
        fits["large"][0].loo(refits=1)


def test_a_comparison_pairs_the_rows(fits, in_process):
    found = cj.compare({name: fits[name][0] for name in ("large", "small")}).rows()
    large, small = (fits[name][1].loo(0) for name in ("large", "small"))
    gaps = np.repeat((large.pointwise - small.pointwise) / large.counts, large.counts.astype(int))
    worse = found["small" if gaps.sum() > 0 else "large"]
    assert worse["elpd_diff"] == pytest.approx(-abs(gaps.sum()), rel=1e-4)
    assert worse["se_diff"] == pytest.approx(gaps.std() * np.sqrt(len(gaps)), rel=1e-4)
    assert found["large"]["probability"] + found["small"]["probability"] == pytest.approx(1)


def test_fits_of_other_rows_are_not_compared(fits, rows, cut, in_process):
    def against(data):
        cj.compare({"a": fits["small"][0], "b": cj.regress("y | weights(w) ~ 1", data).fit(100, seed=1)})

    with pytest.raises(cj.ConjugoError, match=r"In partition 6: The fits .* are of different data"):
        against(cut(rows.assign(y=rows.y.clip(upper=50))))
    with pytest.raises(cj.ConjugoError, match="in 2 partitions and another's in 10"):
        against(cut(rows).repartition(npartitions=2))
    with pytest.raises(AbsentRowsError, match="The rows of 'b' are in memory"):
        against(rows)


def assert_same_answer(pair, ask):
    spread, whole = map(ask, pair)
    assert str(spread) == str(whole)
    np.testing.assert_allclose(spread.draws, whole.draws, rtol=1e-6, atol=1e-9)


QUESTIONS = {
    "slope": ("large", lambda fit: fit.effect("x")),
    "slope in subgroups": ("large", lambda fit: fit.effect("x", by=["region", "dose"])),
    "levels at values": ("large", lambda fit: fit.effect("region", at={"x": [-1, 1]}, weights="dose")),
    "ratio": ("counts", lambda fit: fit.effect("answer", by="region", scale="ratio")),
    "means": ("counts", lambda fit: fit.means("region", groups="typical")),
}


@pytest.mark.parametrize(("model", "ask"), QUESTIONS.values(), ids=QUESTIONS)
def test_an_average_over_the_rows_is_the_same(fits, every_row, model, ask):
    assert_same_answer(fits[model], ask)


def test_an_effect_is_found_on_the_workers(fits, client):
    spread, whole = (fit.effect("answer", groups="average") for fit in fits["counts"])
    # Rows may be sampled, which adds at most a fifth of the standard error of a mean of 400 draws to each.
    assert np.sqrt(np.square(spread.draws - whole.draws).mean()) < 0.05 * whole.sd()


def test_a_model_by_hand_has_effects_and_scores(rows, cut, every_row):
    def by_hand(data):
        model = cj.Model()
        region, dose = model.group("region", data["region"]), model.data("dose", data["dose"])
        slope = model.param("slope", cj.Normal(0, 1), dims="region")
        model.observe("visits", cj.Poisson(cj.exp(slope[region] * dose)), data["visits"])
        model.observe("earlier", cj.Normal(slope, 1), [0.1, 0.0, -0.2])
        return model

    pair = with_twin(by_hand(cut(rows)), by_hand(rows))
    assert_same_answer(pair, lambda fit: fit.effect("dose", by="region", response="visits"))
    assert pair[0].loo().elpd == pytest.approx(pair[1].loo().elpd, rel=1e-6)


def test_what_an_average_cannot_have_is_refused(fits, in_process):
    fit = fits["large"][0]
    with pytest.raises(cj.ConjugoError, match="x has too many values"):
        fit.effect("region", by="x")
    with pytest.raises(AbsentRowsError, match="weights must name one of the predictors"):
        fit.effect("x", weights=np.ones(600))


def test_folds_on_the_workers_give_the_same_scores(rows, client):
    fit = cj.regress("y ~ x", rows[:100]).fit(100, seed=1)
    spread, whole = fit.kfold(3, mapper=mapper), fit.kfold(3)
    np.testing.assert_array_equal(spread.pointwise, whole.pointwise)
    assert str(spread) == str(whole)
