import pydoc
import re
from pathlib import Path

import numpy as np

import conjugo as cj
from conjugo.results import Marginal
from conjugo.results.summary import summarise, table_cells
from support.pictured import AWKWARD, awkward, sleep, sleep_data

OURS = {"div", "p", "table", "thead", "tbody", "tr", "th", "td", "br", "small"}


def test_notebook_displays_hold_no_tag_of_the_users():
    m = cj.Model()
    m.param(AWKWARD[1], cj.Normal(0, 1))
    for shown in (m, m.plan(), awkward(), awkward().plan):
        html = shown._repr_html_()
        assert set(re.findall(r"</?(\w+)", html)) <= OURS and "&lt;script&gt;" in html
    assert "no unknowns" in cj.Model().plan()._repr_html_()


def test_a_formula_is_printed_in_its_order_with_its_priors_and_notes():
    assert list(sleep().summary().index[:3]) == ["Intercept", "Days", "sd(Intercept|Subject)"]
    model = cj.regress("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]}, priors={"x": "Normal(0, 7)"})
    model.encoder.notes.append("Something was dropped.")
    model.derive("twice", 2 * model.structure.quantity("x"))
    fit = model.fit(seed=1)
    assert list(fit.summary().index) == ["Intercept", "x", "sigma", "twice"]
    for text in (repr(fit), fit._repr_html_()):
        assert "~ Normal(0, 7)" in text and "Note: Something was dropped." in text


def test_priors_that_an_estimate_set_aside_are_not_printed():
    model = cj.regress("Reaction ~ Days + (1 | Subject)", sleep_data())
    assert re.search(r"Days +~ fixed at one value", repr(model.empirical_bayes().posterior))
    assert re.search(r"Days +~ flat", repr(cj.regress("Reaction ~ Days", sleep_data()).mle().posterior))


def test_a_label_that_hardly_changes_prints_no_nan():
    draws = np.ones((4, 1000))
    draws[0, 5] = draws[2, 700] = 0
    _, row = table_cells([Marginal("z", (), lambda: draws)])
    assert "nan" not in row and row[6]


def test_a_constant_has_no_spread():
    assert summarise([Marginal("c", (), lambda: np.full((4, 1000), 251.4051))]).rows[0, :2].tolist() == [
        251.4051,
        0,
    ]


def test_exact_rows_are_marked_in_a_column_of_their_own():
    model = cj.Model()
    model.observe("y", cj.Binomial(10, model.param("p", cj.Beta(1, 1))), 7)
    header, row = repr(model.fit()).splitlines()[:2]
    assert header.split() == ["mean", "sd", "2.5%", "50%", "97.5%"]
    assert row[len(header) :].strip() == "exact"


def results():
    """One of each, with a hostile name wherever it can hold one."""
    name, random = AWKWARD[1], np.random.default_rng(0)
    m = cj.Model()
    m.observe(
        f"{name}y",
        cj.Normal(m.param(name, cj.Normal(0, 2)) * m.data("x", np.arange(12.0)), 1),
        random.normal(size=12),
    )
    fit, mixed = m.fit(seed=1), cj.Model()
    mixed.observe(name, cj.Mixture([0.5, 0.5], [cj.Normal(0, 1), cj.Normal(3, 1)]), [0.1, 2.9])
    rows = {"arm": [name, "b", "c"] * 30, "won": random.integers(2, size=90)}
    return [
        *(
            fit,
            fit.plan,
            fit[name],
            fit.diagnostics,
            fit.explain(),
            fit.predict(),
            fit.effect("x"),
            fit.check(),
        ),
        *(
            fit.evidence(),
            fit.loo(),
            fit.kfold(2),
            cj.compare({name: fit, "same": fit}),
            m.mle(),
            m.ladder(seed=1),
        ),
        mixed.fit(seed=1).states(name),
        cj.ab(rows, outcome="won", by="arm"),
        cj.rates(rows, events="won", by="arm", seed=1),
        cj.Hypotheses({name: 0.5, "other": 0.5}),
        cj.james_stein({name: 1.0, "b": 2.0, "c": 4.0, "d": 9.0}, sd=1),
        cj.integrate(lambda x: x, 0, 1, seed=1),
        cj.em(lambda x: x, lambda x: x / 2, 1.0),
    ]


def test_every_result_has_a_notebook_view_with_its_figures():
    page = (Path(__file__).parents[2] / "docs/reference/results.md").read_text()
    documented = [pydoc.locate(path) for path in re.findall(r"^::: (\S+)", page, re.MULTILINE)]
    found = results()
    for kind in (*documented, cj.Fit, cj.Plan, cj.Marginal, cj.Diagnostics, cj.Hypotheses):
        assert any(isinstance(one, kind) for one in found), f"Add a {kind.__name__} to results()."
    for result in found:
        html, text = result._repr_html_(), str(result)
        assert "<script" not in html and ("&lt;script&gt;" in html or "<script" not in text), type(result)
        assert type(result).__name__ in ("Explanation", "Diagnostics", "EMResult") or "<table" in html
        if type(result).__name__ not in ("Marginal", "Shrinkage"):  # these print other digits
            assert all(number in html for number in re.findall(r"\d+\.\d+", text)), type(result)


def test_an_array_shows_its_elements():
    m = cj.Model()
    theta = m.param("theta", cj.Normal(0, m.param("tau", cj.HalfNormal(1))), shape=3)
    m.observe("y", cj.Normal(theta, 1), [4, 0, -4])
    found = m.fit(seed=1)["theta"]
    for text in (repr(found), found._repr_html_()):
        assert "theta[2]" in text
        assert f"{found.draws[..., 0].mean():.3f}"[:3] in text
