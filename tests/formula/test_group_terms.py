"""Multiple membership, known covariances and effects tied across formulas, against dense normal densities."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import conjugo as cj
from conjugo import ir

random, ROWS, LABELS = np.random.default_rng(0), 70, list("hgfedcba")
g, h = random.integers(7, size=(2, ROWS))  # the last label has no rows
x, w, v = random.normal(size=ROWS), random.random(ROWS), random.random(ROWS)
A = 0.7 ** np.abs(np.subtract.outer(np.arange(8), np.arange(8))) + np.diag(np.arange(8) / 4)
y = random.normal(0, 2, 8)[g] + random.normal(0, 2, 8)[h] / 2 + x + random.normal(size=ROWS)
DATA = pd.DataFrame({"y": y, "x": x, "w": w, "v": v, "g": np.array(LABELS)[g], "h": np.array(LABELS)[h]})
FRAME, G, H = pd.DataFrame(A, LABELS, LABELS), np.eye(8)[g], np.eye(8)[h]
WEIGHTED = w[:, None] * G + v[:, None] * H
SHARES = WEIGHTED / (w + v)[:, None]


def most_likely(kernels):
    """The sd of each kernel, and the log likelihood, by a dense covariance of the rows."""

    def cost(point):
        covariance = sum(sd**2 * one for sd, one in zip(point[2:], [*kernels, np.eye(ROWS)], strict=True))
        return -stats.multivariate_normal(point[0] + point[1] * x, covariance).logpdf(y)

    best = optimize.minimize(cost, np.ones(3 + len(kernels)))
    return np.abs(best.x[2:-1]), -best.fun


@pytest.mark.parametrize(
    ("term", "kernels"),
    [
        ("(1 | mm(g, h))", {"mm(g, h)": (G + H) @ (G + H).T / 4}),
        ("(1 | mm(g, h, weights=cbind(w, v)))", {"mm(g, h)": SHARES @ SHARES.T}),
        ("(1 | mm(g, h, weights=cbind(w, v), scale=FALSE))", {"mm(g, h)": WEIGHTED @ WEIGHTED.T}),
        ("(1 | gr(g, cov=A))", {"g": G @ A @ G.T}),
        ("(1 | mm(g, h, cov=A))", {"mm(g, h)": (G + H) @ A @ (G + H).T / 4}),
        ("(1 | gr(g, cov=A)) + (1 | g)", {"gr(g, cov=A)": G @ A @ G.T, "g": G @ G.T}),
    ],
)
def test_the_marginal_likelihood_is_that_of_the_dense_covariance(term, kernels):
    found = cj.regress(f"y ~ x + {term}", DATA, objects={"A": FRAME}).empirical_bayes()
    sds, height = most_likely(list(kernels.values()))
    assert found.objective == pytest.approx(height, abs=1e-4)
    assert [found[f"sd(Intercept|{name})"] for name in kernels] == pytest.approx(sds, abs=0.01)


def test_a_group_with_no_rows_is_predicted_from_its_relatives():
    found = cj.regress("y ~ x + (1 | gr(g, cov=A))", DATA, objects={"A": FRAME}).empirical_bayes()
    prior = found["sd(Intercept|g)"] ** 2 * A
    rows = G @ prior @ G.T + found["sigma"] ** 2 * np.eye(ROWS)
    expected = prior @ G.T @ np.linalg.solve(rows, y - found["Intercept"] - found["x"] * x)
    assert [found["Intercept|g"][label] for label in LABELS] == pytest.approx(expected, abs=1e-6)


@pytest.mark.filterwarnings("ignore::conjugo.formula.DataWarning")
def test_a_matrix_is_matched_by_its_labels_in_any_container(tmp_path):
    FRAME.to_csv(tmp_path / "a.csv")
    used = sorted(LABELS[:7])
    containers = [
        FRAME.iloc[::-1],
        tmp_path / "a.csv",
        FRAME.to_dict("list"),
        FRAME.loc[used, used].to_numpy(),
    ]
    for given in containers:
        model = cj.regress("y ~ (1 | gr(g, cov=A))", DATA, objects={"A": given}).structure
        root, labels = model.inputs["_root(A|g)"].value, list(model.dimensions["g"])
        np.testing.assert_allclose(root @ root.T, FRAME.loc[labels, labels], atol=1e-12)


@pytest.mark.parametrize("origin", [0, 2000])
def test_tied_effects_mean_what_their_names_say(origin):
    formula = "y ~ 0 + (1 + x | p | g); sigma ~ 0 + (1 | p | g)"
    model = cj.regress(formula, DATA.assign(x=x + origin)).structure
    block, labels = "Intercept,x,sigma_Intercept", ["Intercept", "x", "sigma_Intercept"]
    point = {name: 0.5 + at / 10 for at, name in enumerate(model.parameters)}
    point[f"_cor({block}|g)"] = np.array([[1, 0.4, -0.2], [0.4, 1, 0.1], [-0.2, 0.1, 1]])
    point[f"_effects({block}|g)"] = w[:21].reshape(7, 3)

    def value(name):
        return ir.evaluate([model.quantity(name)], point)[0]

    effects, codes = np.column_stack([value(f"{one}|g") for one in labels]), 6 - g
    rows = stats.norm(effects[codes, 0] + effects[codes, 1] * (x + origin), np.exp(effects[codes, 2]))
    np.testing.assert_allclose(ir.evaluate([model.observations[0].pointwise], point)[0], rows.logpdf(y), 1e-8)
    sds, correlations = np.array([value(f"sd({one}|g)") for one in labels]), np.eye(3)
    for row, column in [(0, 1), (0, 2), (1, 2)]:
        correlations[row, column] = correlations[column, row] = value(
            f"cor({labels[row]},{labels[column]}|g)"
        )
    expected = stats.multivariate_normal(np.zeros(3), correlations).logpdf(effects / sds) - np.log(sds).sum()
    prior = model.parameters[f"_effects({block}|g)"].pointwise
    np.testing.assert_allclose(ir.evaluate([prior], point)[0], expected, 1e-6)


@pytest.mark.parametrize(
    ("right", "matrix", "message"),
    [
        ("(1 | gr(g, cov=B))", FRAME, "objects={'B': ...}"),
        ("(1 | gr(g, cov=A))", FRAME.iloc[1:, 1:], "A has no row for it"),
        ("(1 | gr(g, cov=A))", A, "8 rows and no labels"),
        ("(1 | gr(g, cov=A))", FRAME.set_axis(list("stuvwxyz")), "same labels"),
        ("(1 | gr(g, cov=A))", FRAME * np.tri(8), "not symmetric"),
        ("(1 | gr(g, cov=A))", FRAME.max().max() - FRAME, "not distances"),
        ("(1 | gr(g, cov=A))", FRAME * np.nan, "finite numbers"),
        ("(1 | gr(g, cov=A))", [["a"], [1, 2]], "matrix of numbers"),
        ("(1 | gr(g, h))", None, "does not name its groups"),
        ("(1 | mm(g))", None, "does not name its groups"),
        ("(1 | mm(g, h, weights=w))", None, "cbind(w1, w2)"),
        ("(1 | mm(g, h, weights=cbind(w, x)))", None, "negative or all 0"),
        ("(1 | mm(g, h):g)", None, "crossed or nested"),
        ("(1 | p | g); sigma ~ (1 | p | h)", None, "different groups"),
    ],
)
def test_the_message_names_the_cause(right, matrix, message):
    with pytest.raises(cj.ConjugoError, match=re.escape(message)):
        cj.regress(f"y ~ {right}", DATA, objects={"A": matrix})
