"""Each kind of formula through prediction, updating, files and the shell, and new kinds that plug in."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import conjugo as cj
from conjugo import ir
from conjugo.cli import main
from conjugo.formula import families, terms
from conjugo.formula.families.base import UNORDERED, Family, scale_prior
from conjugo.formula.syntax import named_arguments
from conjugo.formula.variables import literal
from conjugo.model.structure import total

random, ROWS = np.random.default_rng(0), 330
g, h, x = np.arange(ROWS) % 8, random.integers(8, size=ROWS), random.uniform(0, 3, ROWS)
y = random.normal((5 + random.normal(size=8)[g]) * np.exp(-x), 0.3 + x / 10)
DATA = pd.DataFrame({"y": y, "x": x, "g": g, "h": h, "f": np.arange(ROWS) % 110, "k": random.poisson(1 + x)})
OLD, NEW = DATA[:300], DATA[300:]
A = pd.DataFrame(0.5 ** np.abs(np.subtract.outer(np.arange(8), np.arange(8))))
KINDS = {
    "y ~ exp(-x) + (1 | p | g); sigma ~ x + (1 | p | g)": {},
    "y ~ a * exp(-b * x); a ~ 1 + (1 | g); b ~ 1": {"nonlinear": True},
    "y ~ x + (1 | mm(g, h, weights=cbind(x, 1)))": {},
    "y ~ x + (1 | gr(g, cov=A))": {"objects": {"A": A}},
    "y ~ x + factor(f)": {},
    "y ~ x; k ~ x": {"family": ["normal", "poisson"]},
}


@pytest.mark.parametrize("formula", KINDS)
def test_a_saved_fit_predicts_and_updates_as_all_the_rows_would(tmp_path, formula):
    cj.regress(formula, OLD, **KINDS[formula]).fit(draws=200, seed=1).save(tmp_path / "fit.nc")
    fit = cj.load(tmp_path / "fit.nc")
    again = fit.predict(OLD.drop(columns=["y", "k"])[:40]).expected("y").draws
    np.testing.assert_allclose(again, fit.predict().expected("y").draws[..., :40], atol=1e-9)
    assert np.isfinite(fit.loo().elpd) and fit.plot("effect", "x").axes

    updated, whole = fit.update(NEW).posterior.model, cj.regress(formula, DATA, **KINDS[formula]).structure
    point = {name: values[0] for name, values in fit.posterior.values(whole.parameters).items()}
    ours, theirs = (ir.evaluate([total(model.observations)], point)[0] for model in (updated, whole))
    assert ours == pytest.approx(theirs, 1e-10)


def test_a_new_member_is_drawn_from_the_population():
    fit = cj.regress("y ~ x + (1 | mm(g, h))", OLD).fit(seed=1)
    new = fit.predict({"x": 0, "g": ["new", "new"], "h": ["new", "other"]}, seed=1).expected("y").draws
    shares = np.square(
        (new - fit["Intercept"].draws[..., None]) / fit["sd(Intercept|mm(g, h))"].draws[..., None]
    )
    # Each mean of 4,000 squares has a relative standard error of 0.022.
    assert shares.mean(axis=(0, 1)) == pytest.approx([1, 0.5], rel=0.1)


def test_the_shell_takes_parts_curves_and_objects(tmp_path, capsys):
    OLD.to_csv(tmp_path / "rows.csv", index=False)
    A.to_csv(tmp_path / "a.csv")
    formula = "y ~ a * exp(-b * x); a ~ 1 + (1 | gr(g, cov=A)); b ~ 1; sigma ~ x"
    options = ["--nonlinear", "--object", f"A={tmp_path / 'a.csv'}", "--seed", "1", "--json"]
    with pytest.raises(SystemExit, match="0"):
        main(["fit", str(tmp_path / "rows.csv"), formula, *options])
    assert {"sd(a_Intercept|g)", "sigma_x"} <= json.loads(capsys.readouterr().out)["parameters"].keys()


class Ridge(terms.Term):
    """ridge(x, k=): shrunken powers of x over its range."""

    @classmethod
    def read(cls, predictor, nodes):
        found = [cls(predictor, node.text) for node in nodes]
        for term, node in zip(found, nodes, strict=True):
            arguments = named_arguments(node, ["x"], ["k"])
            term.numbers, term.powers = [arguments["x"]], np.arange(literal(arguments["k"])) + 1
        return found

    def learn(self, table, objects):
        self.state["top"] = self.predictor.variables.numbers(self.numbers[0], table).max()

    def encode(self, table):
        x = self.predictor.variables.numbers(self.numbers[0], table) / self.state["top"]
        return {self.predictor.input_name(self.text): x[:, None] ** self.powers}

    def declare(self, builder):
        name, spread = self.predictor.prefix + self.text, builder.scales[self.predictor.prefix].spread
        sd = builder.scalar([f"sd({name})"], scale_prior(spread))
        weights = builder.model.param(f"_{name} weights", cj.Normal(0, sd), shape=len(self.powers))
        return builder.data(self.predictor.input_name(self.text)) @ weights


def test_a_term_is_one_class_and_one_entry(monkeypatch, tmp_path):
    monkeypatch.setitem(terms.TERMS, "ridge", Ridge)
    fit = cj.regress("y ~ ridge(x, k=3)", OLD).fit(draws=100, seed=1)
    fit.save(tmp_path / "fit.nc")
    weights = fit["_ridge(x, k=3) weights"].draws
    expected = fit["Intercept"].draws + weights @ (1 / OLD.x.max()) ** np.arange(1, 4)
    found = cj.load(tmp_path / "fit.nc").predict({"x": [1]}).expected("y").draws[..., 0]
    np.testing.assert_allclose(found, expected)
    assert "sd(sigma_ridge(x, k=2))" in cj.regress("y ~ x; sigma ~ ridge(x, k=2)", OLD).encoder.order


def test_a_family_with_several_predictors_is_one_record(monkeypatch):
    def distribution(predictors, link):
        return cj.Categorical(ir.softmax(predictors))

    family = Family(UNORDERED, ("logit",), distribution, means=lambda labels: [f"mu{one}" for one in labels])
    monkeypatch.setitem(families.FAMILIES, "choice", family)
    model = cj.regress("c ~ 0 + x", DATA.assign(c=np.array(list("pqr"))[g % 3]), "choice").structure
    found = ir.evaluate([total(model.observations)], {"mup_x": 0.1, "muq_x": 0.5, "mur_x": -1.0})[0]
    chances = softmax(np.outer(x, [0.1, 0.5, -1]), axis=1)
    assert found == pytest.approx(stats.multinomial.logpmf(np.eye(3)[g % 3], 1, chances).sum())
