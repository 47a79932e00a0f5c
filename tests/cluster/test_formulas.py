"""Every term, family and option of a response has the density it has in memory, or is refused by name."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest

import conjugo as cj
from conjugo import ir
from conjugo.cluster import partitions, passes
from conjugo.formula import DataWarning, points
from conjugo.formula.additions import ADDITIONS
from conjugo.formula.all_rows import AllRows
from conjugo.formula.defaults import curve_pilot
from conjugo.formula.families import FAMILIES, base, cox
from conjugo.formula.terms import TERMS
from conjugo.model.partitioned import backend, without_absent_rows

dask = pytest.importorskip("dask")

ROWS = 240
OBJECTS = {"A": 0.5 + np.eye(8), "ring": [(at, (at + 1) % 8) for at in range(8)]}


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    """Each task is sent through pickle and run at once, as Dask's graphs would take most of the time."""
    import cloudpickle

    def each(function, arguments):
        sent = passes.Shared(cloudpickle.loads(cloudpickle.dumps(function)))
        return [passes._attempt(sent, *own) for own in arguments]

    def results(found):
        assert not any(isinstance(one, Exception) for one in found), found
        return found

    tasks = partitions.frame_tasks
    monkeypatch.setattr(passes, "each", each)
    monkeypatch.setattr(passes, "results", results)
    monkeypatch.setattr(
        partitions, "frame_tasks", lambda frame: dask.compute(*tasks(frame), scheduler="sync")
    )


@pytest.fixture(scope="module")
def table():
    """Sorted by x, so that no partition has the range, the levels or the censoring of the whole."""
    generator = np.random.default_rng(5)
    x, row = np.sort(generator.uniform(0, 3, ROWS)), np.arange(ROWS)
    y, counts = np.sin(2 * x) + 0.3 * generator.normal(size=ROWS), generator.poisson(1 + x)
    time, shares = generator.exponential(1 + x), generator.dirichlet([2, 3, 4], ROWS)
    return pd.DataFrame(
        {
            "x": x,
            "z": generator.normal(size=ROWS),
            "g": row // 30,
            "h": generator.integers(8, size=ROWS),
            "side": np.where(x + generator.normal(size=ROWS) > 1.5, "east", "west"),
            "dose": np.minimum(row // 50, 3) * 2,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(row // 20 + (row > 100), "D"),
            "w": generator.integers(1, 4, size=ROWS),
            "y": np.where(row == 7, np.nan, y),
            "decay": 5 * np.exp(-x) + 0.1 * generator.normal(size=ROWS),
            "time": time,
            "later": time + 1,
            "entry": time * (row == 151) / 2,
            "event": 1 * (row % 5 > 0),
            "cut": (row == 150) + 2 * (row == 33) - (row == 77),
            "count": counts,
            "n": counts + 3,
            "won": 1 * (generator.random(ROWS) < x / 3),
            "grade": np.minimum(row // 100 + generator.integers(2, size=ROWS), 3),
            **dict(zip("abc", shares.T, strict=True)),
            **dict(zip(("i", "j", "k"), generator.multinomial(9, [0.2, 0.3, 0.5], ROWS).T, strict=True)),
        }
    )


def in_partitions(table):
    import dask.dataframe as dd

    ends = [0, 70, 70, 71, len(table)]
    return dd.from_map(lambda start, stop: table.iloc[start:stop], ends[:-1], ends[1:], meta=table[:0])


def log_density(terms, point):
    return float(sum(ir.evaluate([term.pointwise.sum() for term in terms], point)))


def of_part(point, part):
    return log_density(part.model.observations, point)


def assert_as_in_memory(formula, table, family="normal", *, summary=False, **options):
    spread, whole = (cj.regress(formula, one, family, **options) for one in (in_partitions(table), table))
    ours, theirs = spread.structure, whole.structure
    assert (ours.dimensions, list(ours.parameters)) == (theirs.dimensions, list(theirs.parameters))
    assert spread.encoder.notes == whole.encoder.notes
    generator, point = np.random.default_rng(0), {}
    for name, parameter in theirs.parameters.items():
        free = generator.normal(size=parameter.support.free_shape(parameter.shape)) * 0.05
        free -= 2 * (name == "Intercept" and options.get("link") == "log")  # for a chance below 1
        (point[name],) = ir.evaluate(
            [parameter.support.constrain(ir.constant(free), parameter.shape)[0]], point
        )
    priors = log_density(without_absent_rows(ours).terms, point)
    rows = backend().fold_parts([ours], partial(of_part, point), lambda *parts: sum(parts))
    assert np.isfinite(priors + rows)
    assert rows == pytest.approx(log_density(theirs.observations, point), rel=1e-9)
    assert priors + rows == pytest.approx(log_density(theirs.terms, point), rel=1e-9)
    if summary:
        assert log_density(spread.plan().compact.terms, point) == pytest.approx(priors + rows, rel=1e-9)


TERM_CASES = {
    "|": ["(1 + x | g)", "(1 | mm(g, h))", "(1 | gr(g, cov=A))"],
    "||": ["(1 + x || g)"],
    "offset": ["offset(z)"],
    "s": ["s(x)", 's(x, bs="cr", by=side) + side', "s(x, z, k=8, by=w)"],
    "t2": ['t2(x, z, k=4, bs=c("ps", "cc"))'],
    "gp": ["gp(x, k=6)"],
    "mo": ["mo(dose) * z"],
    "rw": ["rw(day, by=side)"],
    "season": ["season(g, 4)"],
    "car": ['car(g, ring, type="bym2")'],
}
REFUSED_TERMS = {"mi": "mi(z)", "me": "me(z, w)", "ar": "ar()", "gp": "gp(x, z)"}
REFUSED_FAMILIES = {"quantile"}


def test_every_term_has_a_case():
    assert {*TERM_CASES, *REFUSED_TERMS, "strata"} == set(TERMS)


@pytest.mark.parametrize("term", [one for terms in TERM_CASES.values() for one in terms])
def test_a_term_is_as_in_memory(table, term):
    assert_as_in_memory(f"y ~ {term}", table, objects=OBJECTS, summary=True)


@pytest.mark.parametrize("term", REFUSED_TERMS.values())
def test_a_term_that_links_rows_is_refused_by_name(table, term):
    with pytest.raises(cj.ConjugoError, match=f"^{re.escape(term)} needs all the rows in memory"):
        cj.regress(f"y ~ x + {term}", in_partitions(table))


RESPONSES = {
    base.REAL: "time",
    base.POSITIVE: "time",
    base.NON_NEGATIVE: "time",
    base.TIMES: "time | event(event)",
    base.ANGLES: "y",
    base.FRACTIONS: "a",
    base.COUNTS: "count",
    base.BINARY: "won",
    base.ORDERED: "grade",
    base.UNORDERED: "grade",
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_is_as_in_memory(table, name):
    """With its least usual link, and a formula for its last parameter."""
    family = FAMILIES[name]
    response = RESPONSES[family.values] + " | trials(n)" * family.has_trials
    if family.has_columns:
        response = "cbind(i, j, k)" if family.has_trials else "cbind(a, b, c)"
    for place, value in enumerate(family.hurdles):
        table = table.assign(**{response: table[response].mask(table.h == place, value)})
    formula = [f"{response} ~ x", *(f"{own} ~ z" for own in list(family.parameters)[-1:])]
    if name in REFUSED_FAMILIES:
        with pytest.raises(cj.ConjugoError, match=f"^The {name} family needs all the rows in memory"):
            cj.regress(formula, in_partitions(table), name)
    else:
        assert_as_in_memory(formula, table, name, link=family.links[-1])


OPTIONS = [
    ("count | trials(n) + weights(w) ~ x", "binomial"),
    ("time | cens(cut, later) ~ x", "weibull"),
    ("y | se(later) + trunc(lb=-4, ub=n) ~ x", "normal"),
    ("y | mi(w) ~ x", "normal"),
    ("Surv(entry, time, event) ~ x + offset(z) + strata(side, won)", "cox"),
    ("mvbind(y, time) ~ x + (1 | p | g)", "normal"),
    ("y ~ s(x); won ~ side", ["student", "bernoulli"]),
]


@pytest.mark.parametrize(("formula", "family"), OPTIONS)
def test_a_response_is_as_in_memory(table, formula, family):
    assert_as_in_memory(formula, table, family)


def test_every_option_of_a_response_has_a_case(table):
    parsed = [cj.regress(formula, table, family).encoder.parsed for formula, family in OPTIONS[:5]]
    assert {option for one in parsed for option in one.responses[0].additions} == set(ADDITIONS)


@pytest.mark.parametrize("prior", ["horseshoe()", "R2D2()"])
def test_shrinkage_is_scaled_by_all_the_rows(table, prior):
    assert_as_in_memory("y | weights(w) ~ x + z + a + b", table, priors={"coefficients": prior}, summary=True)


def test_what_is_learnt_from_a_sample_does_not_depend_on_the_partitions(table, monkeypatch):
    monkeypatch.setattr(curve_pilot, "_MOST_ROWS", 100)
    monkeypatch.setattr(cox, "_MOST_EVENTS", 60)
    assert_as_in_memory("decay ~ top * exp(-rate * x); top ~ (1 | g); rate ~ 1", table, nonlinear=True)
    assert_as_in_memory("time | event(event) ~ x", table, "cox")


def test_very_many_distinct_points_thin_alike_however_they_are_cut():
    values = np.random.default_rng(1).integers(300, size=(2000, 2)) / 7
    describe = partial(points.Points.of, sets=[[0], [0, 1]], most=50)
    whole = AllRows(values).fold(describe, points.Points.merged)
    merged = points.Points.merged(*map(describe, np.split(values, [10, 1200])))
    for found, expected in zip(merged.distinct, whole.distinct, strict=True):
        np.testing.assert_array_equal(found, expected)
        assert 50 <= len(found) <= 52
        assert found[[0, -1], 0].tolist() == [values[:, 0].min(), values[:, 0].max()]
    assert merged.variance == pytest.approx(values.var(0), rel=1e-12)


def test_a_factor_of_many_levels_says_how_it_differs(table):
    with pytest.warns(DataWarning, match=r"factor\(site\) has over 100 coefficients"):
        cj.regress("y ~ factor(site)", in_partitions(table.assign(site=np.arange(ROWS) // 2)))
