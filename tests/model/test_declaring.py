import numpy as np
import pandas as pd
import pytest
from scipy import stats

import conjugo as cj
from conjugo import ir
from conjugo.model import Space


def log_joint(model, **values):
    return float(ir.evaluate([model.structure.log_joint], values)[0])


def test_the_joint_density_has_every_term_and_constant():
    m = cj.Model()
    g = m.group("g", ["b", "a", "b"])
    tau = m.param("tau", cj.HalfNormal(2))
    a = m.param("a", cj.Normal(1, tau), dims="g")
    m.observe("y", cj.Poisson(log_rate=a[g]), [3, np.nan, 0], weights=[2, 1, 0.5])
    m.add_logp("penalty", -a)
    expected = stats.halfnorm(scale=2).logpdf(0.5) + stats.norm(1, 0.5).logpdf([0.2, 0.9]).sum() - 1.1
    expected += stats.poisson(np.exp(0.9)).logpmf([3, 0]) @ [2, 0.5]
    assert log_joint(m, tau=0.5, a=[0.2, 0.9]) == pytest.approx(expected, rel=1e-13)


def test_censored_rows_count_as_tails():
    m = cj.Model()
    rate = m.param("rate", cj.HalfFlat())
    m.observe("t", cj.Gamma(2, rate=rate), [1, 2, 3, np.nan], censored=[-1, 0, 1, 1])
    m.observe("k", cj.Poisson(rate), [1, 4], censored=[-1, 1])
    times, counts = stats.gamma(2, scale=1 / 0.7), stats.poisson(0.7)
    expected = times.logcdf(1) + times.logpdf(2) + times.logsf(3) + counts.logcdf(1) + counts.logsf(3)
    assert log_joint(m, rate=0.7) == pytest.approx(expected, rel=1e-12)


def test_missing_parts_of_a_normal_vector_are_integrated_out():
    m, covariance = cj.Model(), np.array([[2, 0.5, 0.3], [0.5, 1, 0.1], [0.3, 0.1, 3]])
    values = [[1, np.nan, 2], [np.nan] * 3, [0, 1, 0]]
    m.observe("y", cj.MultivariateNormal(m.param("mu", cj.Flat(), shape=3), cov=covariance), values)
    expected = stats.multivariate_normal([1, 3], covariance[::2, ::2]).logpdf([1, 2])
    expected += stats.multivariate_normal([1, 2, 3], covariance).logpdf([0, 1, 0])
    assert log_joint(m, mu=[1, 2, 3]) == pytest.approx(expected, rel=1e-12)


def test_an_ordered_prior_is_renormalised():
    m = cj.Model()
    m.param("x", cj.Normal(0, 1), shape=3, ordered=True)
    assert log_joint(m, x=[-1, 0, 2]) == pytest.approx(np.log(6) + stats.norm.logpdf([-1, 0, 2]).sum())


def test_the_jacobian_covers_limits_that_are_parameters():
    m = cj.Model()
    top = m.param("top", cj.Gamma(2, rate=1))
    m.param("x", cj.Uniform(-top, top**2), shape=2)
    m.param("z", cj.Truncated(cj.Normal(0, 1), low=top), shape=2, ordered=True)
    space = Space(m.structure.parameters.values())
    point = np.array([0.3, -1, 0.5, 0.2, -0.4])

    def values(rows):
        return np.hstack([draws.reshape(len(rows), -1) for draws in space.constrain(rows).values()])

    jacobian = (values(point + 1e-6 * np.eye(5)) - values(point - 1e-6 * np.eye(5))) / 2e-6
    free = dict(
        zip([symbol.attr.name for symbol in space.free], [point[0], point[1:3], point[3:]], strict=True)
    )
    assert ir.evaluate([space.log_jacobian], free)[0] == pytest.approx(
        np.linalg.slogdet(jacobian)[1], abs=1e-7
    )
    np.testing.assert_allclose(space.unconstrain(space.constrain(point[None]), 1)[0], point, atol=1e-12)


def test_groups_can_share_a_dimension_and_take_data_by_label():
    m = cj.Model()
    home, away = m.group("home", ["c", "a"], dimension="team"), m.group("away", ["b", "c"], dimension="team")
    budget = m.data("budget", pd.Series({"a": 1, "b": 2, "c": 3}), dims="team")
    assert (budget[home].value.tolist(), budget[away].value.tolist()) == ([3, 1], [2, 3])
    assert m.param("skill", cj.Normal(budget, 1)).shape == (3,)
    assert m.structure.parameters["skill"].dims == ("team",)


def test_data_is_copied_when_it_is_declared():
    m, y = cj.Model(), np.array([1.0, 2.0])
    m.observe("y", cj.Normal(m.param("mu", cj.Flat()), 1), y)
    before, y[0] = log_joint(m, mu=0), 50
    assert log_joint(m, mu=0) == before


def other_models_variable():
    return cj.Model().param("mu", cj.Normal(0, 1))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m, b, g: m.observe("y", cj.Normal(b * [-1, 0, 1], 1), [[-2], [0], [2]]), r"\(3, 1\).*\(3,\)"),
        (lambda m, b, g: m.observe("y", cj.Poisson(cj.exp(b)), [1, 2.5]), "y is 2.5 at row 1"),
        (lambda m, b, g: m.observe("y", cj.Binomial([5, 2], logit=b), [1, 3]), "y is 3 at row 1"),
        (lambda m, b, g: m.observe("y", cj.Normal(b, 1), [1, np.inf]), "y is inf at row 1"),
        (lambda m, b, g: m.observe("y", cj.Normal(b, 1), ["1", "a"]), "y"),
        (lambda m, b, g: m.observe("y", cj.Normal(0, 1), b), "depends on a parameter"),
        (
            lambda m, b, g: m.observe("y", cj.Normal(b * m.data("x", [1, np.nan]), 1), [1, 2]),
            "x, which is missing .* row 1",
        ),
        (lambda m, b, g: m.observe("y", cj.Normal(b, 1), [1, 2], censored=[True, False]), "not booleans"),
        (lambda m, b, g: m.observe("y", cj.Normal(b, 1), [1], censored=m.data("c", [True])), "not booleans"),
        (lambda m, b, g: m.observe("y", cj.Normal(b, 1), [1, 2], censored=[0, 2]), "is 2 at row 1"),
        (lambda m, b, g: m.observe("y", cj.Normal(b, 1), [1, 2], weights=[1, -1]), "is -1 at row 1"),
        (lambda m, b, g: m.observe("y", cj.Flat(), [1]), "improper"),
        (lambda m, b, g: m.observe("y", cj.Normal(other_models_variable(), 1), [1]), "another model"),
        (lambda m, b, g: m.derive("d", m.param("a", cj.Normal(0, 1), shape=5)[g]), "dims='g'"),
        (
            lambda m, b, g: m.derive("d", m.param("a", cj.Normal(0, 1), dims="g")[m.group("h", [1, 2])]),
            "one value for each g",
        ),
        (lambda m, b, g: m.param("a", cj.Normal(0, 1), dims="gg"), "Did you mean 'g'"),
        (lambda m, b, g: m.param("a", cj.Normal([0, 1], 1), shape=3), r"\(3,\).*\(2,\)"),
        (lambda m, b, g: m.param("a", cj.Dirichlet([1, 1, 1]), dims="g"), "event axis last"),
        (lambda m, b, g: m.param("a", cj.Normal(0, 1), ordered=True), "cannot be ordered"),
        (lambda m, b, g: m.param("b", cj.Normal(0, 1)), "already has"),
        (lambda m, b, g: m.param("a", 3), "needs a distribution"),
        (lambda m, b, g: m.group("h", ["a", None]), "h"),
    ],
)
def test_mistakes_are_named_at_once_and_nothing_is_added(mistake, message):
    m = cj.Model()
    b, g = m.param("b", cj.Normal(0, 1)), m.group("g", ["u", "v", "u"])
    with pytest.raises(cj.ConjugoError, match=message):
        mistake(m, b, g)
    assert not m.structure.observations
