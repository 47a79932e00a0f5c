"""Links, groups, chains of integrals, Gibbs's conditionals and EM's steps, read off the printed text."""

import math
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.mathtext import MathTextParser
from scipy import special, stats

import conjugo as cj
from conjugo.explanation.document import Equation
from conjugo.explanation.fits import explain_fit
from conjugo.explanation.notation import LATEX
from conjugo.inference.gibbs.starts import first_values
from conjugo.reduce.conjugate import full_conditional
from conjugo.reduce.conjugate.step import Conjugate
from conjugo.results import Posterior, Sample
from support import pictured
from support.printed import SIX_DIGITS, Reader, assert_alike
from support.random_models import RandomModel

Y = np.array([1.2, 0.4, 2.9, 2.1, 1.7])
X = np.array([0.5, 1.0, 2.0, 1.5, 3.0])


def before(explanation, title):
    return str(explanation).split(f"\n{title}")[0]


def test_the_coin():
    m = cj.Model()
    m.observe("y", cj.Bernoulli(m.param("p", cj.Beta(2, 5))), [1] * 4 + [0] * 9)
    expected = "Beta(a + sum(y), b + n - sum(y)) = Beta(2 + 4, 5 + 13 - 4) = Beta(6, 14)"
    assert expected in str(m.fit().explain())


def exposure(m):
    m.observe("y", cj.Poisson(m.data("x", X) * m.param("theta", cj.Gamma(2, rate=3))), [1, 0, 4, 2, 7])


def complement(m):
    m.observe("y", cj.Binomial(9, 1 - m.param("theta", cj.Beta(2, 3))), [1, 0, 4, 2, 7])


def weighted(m):
    m.observe("y", cj.Poisson(m.param("theta", cj.Gamma(2, rate=3))), [1, 0, 4, 2, 7], weights=2 * X)


def censored(m):
    m.observe("y", cj.Exponential(rate=m.param("theta", cj.Gamma(2, rate=3))), Y, censored=1 * (X > 1.2))


def slope(m):
    m.observe("y", cj.Normal(0.5 + m.data("x", X) * m.param("theta", cj.Normal(1, 2)), 0.7), Y)


def known_errors(m):
    m.observe("y", cj.Normal(m.param("theta", cj.Normal(1, 2)), m.data("x", X)), Y)


def scaled_limit(m):
    m.observe("y", cj.Uniform(0, m.data("x", X) * m.param("theta", cj.Pareto(1, 2))), Y)


@pytest.mark.parametrize(
    "write", [exposure, complement, weighted, censored, slope, known_errors, scaled_limit]
)
def test_links_weights_and_censoring(write):
    write(m := cj.Model())
    fit, y = m.fit(), m.structure.observations[0].value.value
    text = re.sub(r"    [wd] = \[.*\n", "", before(fit.explain(), "The evidence"))
    text = re.sub(r"    new\(y\).*\n( +=.*\n)*", "", text)
    reader = Reader(text, y=y, x=X, w=2 * X, d=X <= 1.2)
    assert_alike(reader.results["theta | y"], fit["theta"].exact)
    assert reader.results["log p(y)"] == pytest.approx(fit.evidence().log, rel=1e-9)


def test_missing_rows_are_left_out_of_the_sums():
    m = cj.Model()
    m.observe("y", cj.Poisson(m.param("theta", cj.Gamma(2, rate=3))), [1, np.nan, 4])
    assert_alike(Reader(m.fit().explain(), y=[1, 4]).results["theta | y"], cj.Gamma(7, rate=5))


def test_rows_on_either_side_of_a_change_point():
    m, y = cj.Model(), np.array([1, 0, 4, 2, 7])
    k = m.param("k", cj.DiscreteUniform(1, 4))
    early, late = (m.param(name, cj.Gamma(2, rate=3)) for name in ("early", "late"))
    m.observe("y", cj.Poisson(cj.where(np.arange(5) < k, early, late)), y)
    first, second = m.fit().explain().sections[:2]
    for section, name, own in ((first, "early", np.arange(5) < 2), (second, "late", np.arange(5) >= 2)):
        assert f"rows of y that read {name}" in str(section)
        results = Reader(re.sub(r"    y ~ .*\n", "", str(section)), y=y, w=1.0 * own).results
        assert_alike(results[f"{name} | y, k"], cj.Gamma(2 + y[own].sum(), rate=3 + own.sum()))
        part = stats.gamma(2, scale=1 / 3).expect(
            lambda rate, own=own: stats.poisson.pmf(y[own], rate).prod()
        )
        assert results["log p(y | k)"] == pytest.approx(math.log(part), rel=1e-3)


def test_groups_show_their_first_element():
    m = cj.Model()
    city = m.group("city", list("ababb"))
    m.observe("y", cj.Poisson(m.param("theta", cj.Gamma(2, rate=3), dims="city")[city]), [1, 0, 4, 2, 7])
    fit = m.fit()
    text = before(fit.explain(), "Integrating")
    assert "those of theta[a]" in text
    assert_alike(Reader(text, y=[1, 4]).results["theta | y"], fit["theta"]["a"].exact)
    assert before(fit.explain(), "\nThe evidence").endswith(f"= {fit.evidence().log:.6g}")


def normal_inverse_gamma(pair):
    m = cj.Model()
    if pair:
        mu, variance = m.param("both", cj.NormalInverseGamma(0, 2, 3, 2))
    else:
        variance = m.param("s2", cj.InverseGamma(3, scale=2))
        mu = m.param("mu", cj.Normal(0, var=variance / 2))
    m.observe("y", cj.Normal(mu, var=variance), Y)
    return m.fit()


def test_a_mean_and_then_its_variance():
    """The check case of the normal-inverse-gamma formulas."""
    results = Reader(before(normal_inverse_gamma(False).explain(), "The evidence"), y=Y, s2=1.3).results
    assert results["m'"] == pytest.approx(1.18571, abs=1e-5)
    assert results["s2 | y"].mean() == pytest.approx(1.27429, abs=1e-5)
    assert results["log p(y)"] == pytest.approx(-9.48251, abs=1e-5)
    assert results["new(y) | y"].pdf(3) == pytest.approx(0.09315, abs=1e-5)
    joint = stats.multivariate_normal(np.zeros(5), 1.3 * (np.eye(5) + 0.5))
    assert results["log p(y | s2)"] == pytest.approx(joint.logpdf(Y))
    assert "= StudentT(11, 1.18571, 0.385931)" in str(normal_inverse_gamma(True).explain())


def test_the_reference_prior():
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("mu", cj.Flat()), var=m.param("s2", cj.PowerLaw(-1))), Y)
    explanation = m.fit().explain()
    results = Reader(explanation, y=Y, s2=1.3).results
    assert_alike(results["mu | y"], cj.StudentT(4, Y.mean(), Y.std(ddof=1) / math.sqrt(5)), SIX_DIGITS)
    assert "evidence is undefined" in str(explanation)


def test_a_mean_vector_and_then_its_covariance():
    m, y = cj.Model(), np.column_stack([X, Y])
    cov = m.param("cov", cj.InverseWishart(4, np.eye(2)))
    m.observe(
        "y", cj.MultivariateNormal(m.param("mu", cj.MultivariateNormal([0, 1], cov=cov / 2)), cov=cov), y
    )
    fit = m.fit()
    results = Reader(before(fit.explain(), "The evidence"), y=y, cov=np.eye(2)).results
    assert_alike(results["cov | y"], fit["cov"].exact, SIX_DIGITS)
    assert results["log p(y)"] == pytest.approx(fit.evidence().log, rel=SIX_DIGITS)


@pytest.mark.parametrize("known", [True, False])
def test_a_regression(known):
    m = cj.Model()
    variance = 0.25 if known else m.param("s2", cj.InverseGamma(3, scale=2))
    first = m.param("first", cj.Normal(1, var=4 * variance))
    second = m.param("second", cj.Normal(first / 2, var=variance))
    m.observe("y", cj.Normal(first + second * m.data("x", X) + 1, var=variance), Y)
    fit = m.fit()
    text = before(fit.explain(), "The predictive").split("Completing the square:")[1]
    results = Reader(text, X=np.column_stack([np.ones(5), X]), r=Y - 1, W=4 * np.eye(5), s2=1.3).results
    for at, name in enumerate(["first", "second"]):
        assert_alike(results["beta | y"].marginals()[at], fit[name].exact, SIX_DIGITS)
    assert results["log p(y)"] == pytest.approx(fit.evidence().log, rel=SIX_DIGITS)


def test_independent_parts_add_up_to_the_evidence():
    m = cj.Model()
    m.observe("y", cj.Poisson(m.param("rate", cj.Gamma(1, rate=1))), 2)
    m.observe("z", cj.Bernoulli(m.param("p", cj.Beta(1, 1))), 1)
    assert f"= {math.log(1 / 8):.6g} + ({math.log(1 / 2):.6g}) = {math.log(1 / 16):.6g}" in str(
        m.fit().explain()
    )


@pytest.mark.parametrize("rows", [10, 60])
def test_a_mixture_prior_with_a_point_mass(rows):
    m, y = cj.Model(), np.arange(rows) % 5 < 3
    m.observe(
        "y", cj.Bernoulli(m.param("theta", cj.Mixture([0.3, 0.7], [cj.PointMass(0.5), cj.Beta(2, 3)]))), y
    )
    text = str(m.fit().explain())
    assert f"= Beta({2 + y.sum()}, {3 + rows - y.sum()})" in text
    logs = [rows * math.log(0.5), special.betaln(2 + y.sum(), 3 + rows - y.sum()) - special.betaln(2, 3)]
    expected = [[1, 2], [0.3, 0.7], logs, special.softmax(np.log([0.3, 0.7]) + logs)]
    lines = [line.split() for line in text.split("\n") if re.match(r"    \d ", line)]
    np.testing.assert_allclose(np.array(lines, dtype=float).T, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("prior", "expected"), [(cj.Flat(), "Beta(8, 4)"), (cj.Truncated(cj.Beta(2, 2), low=0.5), "Beta(9, 5)")]
)
def test_priors_that_are_conjugate_but_for_a_constant_show_no_constant(prior, expected):
    m = cj.Model()
    m.observe("y", cj.Binomial(10, m.param("theta", prior)), 7)
    text = str(m.fit().explain())
    assert f"= {expected}" in text
    assert "lbeta" not in text


def test_bayes_table():
    m = cj.Model()
    urn = m.param("urn", cj.Categorical([0.5, 0.3, 0.2]))
    m.observe("y", cj.Bernoulli(cj.take([0.1, 0.5, 0.9], urn)), [1, 1, 0])
    lines = [line.split() for line in str(m.fit().explain()).split("\n") if re.match(r"    \d ", line)]
    p, prior = np.array([0.1, 0.5, 0.9]), np.array([0.5, 0.3, 0.2])
    joint = prior * p**2 * (1 - p)
    expected = [range(3), prior, joint / prior, joint, joint / joint.sum()]
    np.testing.assert_allclose(np.array(lines, dtype=float).T, expected, rtol=1e-5)


def test_gibbs_conditionals():
    m = cj.Model()
    m.observe(
        "y", cj.Normal(m.param("mu", cj.Normal(1, 3)), precision=m.param("tau", cj.Gamma(2, rate=1))), Y
    )
    results = Reader(m.fit(100, sampler="gibbs", seed=1).explain(), y=Y, mu=0.7, tau=1.9).results
    assert_alike(results["tau | y, mu"], cj.Gamma(4.5, rate=1 + ((Y - 0.7) ** 2).sum() / 2))
    mean = full_conditional(m.structure, "mu").map(lambda expr, _: cj.ir.substitute([expr], {"tau": 1.9})[0])
    assert_alike(results["mu | y, tau"], mean)


def test_the_m_step_leaves_the_estimate_where_it_is():
    m, random = cj.Model(), np.random.default_rng(0)
    share, mu = m.param("share", cj.Beta(1, 1)), m.param("mu", cj.Normal(0, 9), shape=2)
    sigma = m.param("sigma", cj.HalfNormal(3), shape=2)
    y = np.concatenate([random.normal(0, 1, 30), random.normal(4, 0.5, 20)])
    m.observe("y", cj.Mixture([share, 1 - share], [cj.Normal(mu[k], sigma[k]) for k in (0, 1)]), y)
    estimate = m.em(start={"mu": [0, 4]})
    parts = [estimate["share"], 1 - estimate["share"]] * stats.norm(estimate["mu"], estimate["sigma"]).pdf(
        y[:, None]
    )
    weights, sections = parts / parts.sum(1, keepdims=True), estimate.explain().sections
    for name, known in {
        "mu[0]": {"w": weights[:, 0], "y": y},
        "sigma[0]": {"w": weights[:, 0], "y": y, "mu": estimate["mu"]},
        "share": {"w": weights.sum(0), "z": [0, 1]},
    }.items():
        (section,) = (one for one in sections if one.title.startswith(name.removesuffix("[0]") + ":"))
        found = Reader(section, **known).results[name]
        assert found == pytest.approx(np.ravel(estimate[name.removesuffix("[0]")])[0], rel=SIX_DIGITS)


def test_the_m_step_of_censored_rows_is_not_written_on_their_means():
    m = cj.Model()
    m.observe(
        "y", cj.Normal(m.param("mu", cj.Flat()), m.param("s", cj.HalfFlat())), Y, censored=1 * (X > 1.7)
    )
    estimate = m.em()
    mu, s, text = estimate["mu"], estimate["s"], str(estimate.explain())
    beyond = stats.truncnorm((Y - mu) / s, np.inf, mu, s)
    squares = np.where(X > 1.7, beyond.var() + (beyond.mean() - mu) ** 2, (Y - mu) ** 2).sum()
    printed = re.search(r"sum\(w \* \(z - mu\)\*\*2\) / 2 = 0 \+ (\S+) / 2", text)
    assert float(printed[1]) == pytest.approx(squares, rel=SIX_DIGITS)


def test_the_e_step_of_a_probit():
    x = np.linspace(-2, 2, 30)
    y = 1.0 * (x + np.random.default_rng(0).normal(size=30) > 0)
    m = cj.Model()
    m.observe("y", cj.Bernoulli(probit=m.param("a", cj.Flat()) + m.param("b", cj.Flat()) * m.data("x", x)), y)
    estimate = m.em()
    text, design = str(estimate.explain()), np.column_stack([np.ones(30), x])
    names = {"m": design @ [estimate["a"], estimate["b"]], "phi": stats.norm.pdf, "Phi": stats.norm.cdf}
    one, zero = (eval(re.search(rf"E\(z \| y = {value}\) = (.*)", text)[1], names) for value in (1, 0))
    moved = Reader(text.split("The M step")[1], False, X=design, r=np.where(y, one, zero)).results["m'"]
    np.testing.assert_allclose(moved, [estimate["a"], estimate["b"]], rtol=SIX_DIGITS)


@pytest.mark.parametrize("seed", range(40))
def test_random_models_are_explained(seed):
    """Every step of these plans that is a conjugate update has a derivation, and none falls back on words."""
    plan = RandomModel(seed).m.plan()
    start = first_values(plan.reduced, 1, seed, search=False) if plan.reduced.parameters else {}
    explanation = explain_fit(Posterior(plan, Sample(1, 1, seed, "nuts", start)))
    titles = [section.title for section in explanation.sections]
    for step in (step for step in plan.steps if isinstance(step, Conjugate)):
        assert f"{step.names[0]}: a conjugate update" in titles
    assert "The evidence" in explanation.latex()


def test_a_loaded_fit_has_the_same_explanation(tmp_path):
    (fit := normal_inverse_gamma(True)).save(tmp_path / "fit.nc")
    assert str(cj.load(tmp_path / "fit.nc").explain()) == str(fit.explain())


def formulas(explanation):
    equations = [item for one in explanation.sections for item in one.items if isinstance(item, Equation)]
    return [side for one in equations for side in (one.left, *one.sides)]


def test_the_three_notations_print_the_same_numbers():
    explanation = normal_inverse_gamma(False).explain()
    for item in (item for one in explanation.sections for item in one.items if isinstance(item, Equation)):
        decimals = [re.findall(r"\d\.\d{3,}", text) for text in (str(item), item.html(), item.latex())]
        assert decimals[0] == decimals[1] == decimals[2]
    assert (
        r"\mathrm{InverseGamma} \left(a + \frac{\nu}{2} , \mathrm{scale} = b + \frac{S}{2}\right)"
        in explanation.latex()
    )
    for formula in formulas(explanation):
        MathTextParser("path").parse(f"${LATEX.write(formula)}$")


def test_names_stay_text():
    explanation = pictured.awkward().explain()
    page = ElementTree.fromstring(
        f"<div>{re.sub(r'&(?!lt|gt|amp|quot|#)[a-z]+;', '?', explanation.html())}</div>"
    )
    assert {one.tag for one in page.iter() if one.tag[0] != "m"} <= {"div", "h3", "p", "span"}
    assert "</title>$_$" in [one.text for one in page.iter("mi")]
    latex = explanation.latex()
    assert r"\mathrm{\$\backslash{}mu<script>\$}" in latex
    assert r"\mu<" not in latex
