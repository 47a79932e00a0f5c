import math

import numpy as np
import pandas as pd
import pytest

import conjugo as cj

POSITIVE = {"ill": 0.9, "well": 0.05}


def test_two_positive_tests():
    prior = cj.Hypotheses({"ill": 0.01, "well": 0.99})
    after = prior.update(POSITIVE).update(pd.Series(POSITIVE)[::-1])
    assert after["ill"] == pytest.approx(0.7659574468085, abs=1e-12)
    assert after.evidence == pytest.approx(0.01 * 0.81 + 0.99 * 0.0025)
    assert after.odds("ill") == after.odds("ill", "well") == pytest.approx(324 / 99)
    assert after.bayes_factor("ill", "well") == pytest.approx(324)
    assert after.most_probable == "ill"
    assert dict(prior) == pytest.approx({"ill": 0.01, "well": 0.99})
    assert repr(after).splitlines()[1].split() == ["ill", "0.01", "0.766"]


def test_every_spelling_agrees_and_nothing_underflows():
    flips = np.random.default_rng(1).random(3000) < 0.8
    start = stepwise = cj.Hypotheses([0.1, 0.79, 0.81])
    for flip in flips:
        stepwise = stepwise.update(lambda p, flip=flip: p if flip else 1 - p)
    logs = {p: flips.sum() * math.log(p) + (~flips).sum() * math.log(1 - p) for p in start}
    total = np.logaddexp.reduce(list(logs.values()))
    for found in (stepwise, start.update(cj.Bernoulli, [*flips, np.nan]), start.update(logs, log=True)):
        assert found.log_evidence == pytest.approx(total - math.log(3), abs=1e-8)
        assert [found.log_probability(p) for p in logs] == pytest.approx(
            [v - total for v in logs.values()], abs=1e-8
        )
    assert stepwise[0.1] == 0
    assert stepwise.update({0.1: 1, 0.79: 0, 0.81: 0})[0.1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"ill": 0, "well": 0, "ghost": 1},), "impossible"),
        (({"ill": 1, "well": 1},), "no likelihood for 'ghost'"),
        (({"il": 1},), "Did you mean 'ill'"),
        ((lambda _: -0.1,), "at least 0"),
        ((lambda _: math.nan,), "at least 0"),
        ((lambda _: cj.Normal(0, 1),), "value observed"),
        ((lambda name: cj.Poisson(1) if name == "ill" else cj.Normal(0, 1), 1), "against a density"),
        ((lambda _: cj.Poisson(1), 0.5), "impossible"),
    ],
)
def test_bad_evidence(arguments, message):
    with pytest.raises(cj.ConjugoError, match=message):
        cj.Hypotheses({"ill": 1, "well": 9, "ghost": 0}).update(*arguments)


@pytest.mark.parametrize("priors", [{}, {"a": 0}, {"a": -1}, ["a", "a"], "ab", 3])
def test_bad_priors(priors):
    with pytest.raises(cj.ConjugoError):
        cj.Hypotheses(priors)
