"""Models with differential equations give what the same models give in closed form."""

import json

import numpy as np
import pytest

import conjugo as cj
from conjugo import ir
from conjugo.numerics.dependence import single_tags, span_of
from conjugo.reduce.geometry import geometry_of
from conjugo.storage.expressions import GraphReader, GraphWriter
from conjugo.storage.fields import NumberReader

TIMES = np.array([0.5, 1, 2, 3, 5, 8])
NOISE = np.random.default_rng(0).normal(size=(3, 6, 6))


def growth(solved):
    m = cj.Model()
    rate, limit = m.param("rate", cj.LogNormal(0, 0.3)), m.param("limit", cj.LogNormal(2, 0.3))
    t, size = m.data("t", TIMES), 8 / (1 + 7 * np.exp(-TIMES))
    if solved:
        mean = cj.ode(lambda _, y: rate * y * (1 - y / limit), 1, t)
    else:
        mean = limit / (1 + (limit - 1) * cj.exp(-rate * t))
    m.observe("y", cj.Normal(mean, 0.2), size + 0.2 * NOISE[0, 0])
    return m


def subjects(solved, lagged=False):
    m = cj.Model()
    subject, t = m.group("subject", np.repeat(list("abcdef"), 6)), m.data("t", np.tile(TIMES, 6))
    dose = m.data("dose", np.arange(1.0, 7), dims="subject")
    prior = cj.Normal(m.param("mu", cj.Normal(-1, 0.5)), m.param("sd", cj.LogNormal(-1, 0.3)))
    rate = cj.exp(m.param("log_rate", prior, dims="subject"))
    lag = m.param("lag", cj.Uniform(0, 0.4)) if lagged else 0
    if solved:
        amount = cj.ode(lambda t, y: -rate * y * (t > lag), dose, t, group=subject)
    else:
        amount = dose[subject] * cj.exp(-rate[subject] * (t - lag))
    truth = np.log(np.arange(1, 7))[:, None] - np.exp(-1 + 0.4 * NOISE[1, 0])[:, None] * (
        TIMES - 0.2 * lagged
    )
    m.observe("y", cj.Normal(cj.log(amount), 0.1), (truth + 0.1 * NOISE[2]).ravel())
    return m


@pytest.mark.parametrize("method", ["mle", "map"])
def test_estimates(method):
    found, expected = (getattr(growth(solved), method)().summary() for solved in (True, False))
    np.testing.assert_allclose(found.select_dtypes("number"), expected.select_dtypes("number"), rtol=1e-4)


def test_a_saved_fit_has_the_evidence_and_predicts_at_new_times(tmp_path):
    growth(True).fit(seed=1, draws=200).save(tmp_path / "fit.nc")
    fit, times = cj.load(tmp_path / "fit.nc"), np.array([20, 0, 1.5])
    evidence, closed = fit.evidence(), growth(False).fit(seed=1).evidence()
    # Five standard errors, so a false alarm has a chance of 6e-7.
    assert evidence.log == pytest.approx(closed.log, abs=5 * np.hypot(evidence.error, closed.error))
    rate, limit = (fit[name].draws[..., None] for name in ("rate", "limit"))
    expected = limit / (1 + (limit - 1) * np.exp(-rate * times))
    np.testing.assert_allclose(fit.predict({"t": times}).expected("y").draws, expected, rtol=1e-6)


def test_an_observed_initial_state_gets_no_new_rows():
    m = cj.Model()
    first = m.param("first", cj.LogNormal(0, 1), shape=2)
    m.observe("y0", cj.Normal(first, 0.1), [1, 2])
    m.observe("y", cj.Normal(cj.ode(lambda _, y: -y[::-1], first, m.data("t", [0.1]))[:, 0], 0.1), [0.8])
    fit = m.fit(seed=1, draws=100)
    expected = fit["first"].draws @ [np.cosh([1, 2]), -np.sinh([1, 2])]
    np.testing.assert_allclose(fit.predict({"t": [1, 2]}).expected("y").draws, expected, atol=1e-5)


def test_old_and_new_subjects_are_predicted():
    fit = subjects(True).fit(seed=1, draws=100, chains=2, repair=False)
    new = {"subject": ["c", "new", "a", "new"], "t": [10, 0, 1, 2], "dose": {"new": 9}}
    found = fit.predict(new, seed=1).expected("y").draws
    expected = np.log([3, 1]) - np.exp(fit["log_rate"].draws[..., [2, 0]]) * [10, 1]
    np.testing.assert_allclose(found[..., [0, 2]], expected, atol=1e-5)
    np.testing.assert_allclose(found[..., 1], np.log(9))
    assert (found[..., 3] < np.log(9)).all() and found[..., 3].std() > 0.1


def test_subjects_are_integrated_out_by_their_curvature():
    found, expected = (subjects(solved).empirical_bayes(method="laplace") for solved in (True, False))
    assert [found["mu"], found["sd"]] == pytest.approx([expected["mu"], expected["sd"]], rel=1e-4)


def test_an_unknown_lag_needs_no_second_derivatives():
    assert "lag" in subjects(True, lagged=True).plan().sampled
    found, expected = (subjects(solved, lagged=True).map() for solved in (True, False))
    assert found["lag"] == pytest.approx(expected["lag"], rel=1e-4)


def test_a_trajectory_is_a_curve():
    geometry = geometry_of(growth(True).plan().model)
    assert not geometry.regular and geometry.curve_parameters == {"rate", "limit"}


def test_a_period_is_found_among_many_modes():
    m, t = cj.Model(), np.linspace(0.5, 20, 40)
    speed = m.param("speed", cj.Uniform(0.2, 5))
    position, _ = cj.ode(lambda _, y: (y[1], -(speed**2) * y[0]), (1, 0), t)
    m.observe("y", cj.Normal(position, 0.2), np.cos(3.7 * t))
    assert m.map()["speed"] == pytest.approx(3.7, abs=1e-4)


def test_a_row_depends_on_its_own_subject():
    rate, tags = ir.variable("rate", (3,)), np.arange(1, 4)
    for group, expected in ([2, 0], [3, 1]), (None, [[1, 2, 3]] * 2):
        result = cj.ode(lambda _, y: -rate * y, 1, [1, 2], group=group)
        assert single_tags([result], "rate", {rate: span_of(tags, tags)})[0].tolist() == expected


@pytest.mark.parametrize(
    "damage",
    [
        {"switches": 9},
        {"point": 0},
        {"sensitivities": [[7]]},
        {"sensitivities": [[0]] * 9},
        {"max_steps": 1e99},
    ],
    ids=str,
)
def test_a_damaged_system_is_refused(damage):
    writer = GraphWriter()
    position = writer.add(cj.ode(lambda _, y: -y, 1, [1, 2]))

    def read(changes):
        nodes = json.loads(json.dumps(writer.nodes))
        next(node for node in nodes if node["op"] == "ode")["attr"] |= changes
        return GraphReader(nodes, NumberReader(writer.numbers.joined())).expression(position)

    np.testing.assert_allclose(read({}).value, np.exp([-1, -2]), rtol=1e-6)
    with pytest.raises((ValueError, cj.ConjugoError)):
        read(damage)
