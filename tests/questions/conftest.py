import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import conjugo as cj


@pytest.fixture(scope="session")
def table():
    random, count = np.random.default_rng(5), 120
    rows = pd.DataFrame(
        {
            "x": random.uniform(0.5, 4, count),
            "arm": random.choice(["a", "b", "c"], count),
            "smokes": random.choice(["yes", "no"], count),
            "clinic": random.integers(8, size=count),
            "w": random.integers(4, size=count),
            "n": random.integers(1, 9, count),
        }
    )
    predictor = np.log(rows.x) + 0.7 * (rows.arm == "b") - 0.5 + random.normal(size=8)[rows.clinic]
    return rows.assign(
        y=predictor + random.normal(size=count),
        ill=1 * (random.random(count) < expit(predictor)),
        k=random.binomial(rows.n, expit(predictor)),
        count=random.poisson(np.exp(predictor / 2)),
        t=np.exp(predictor / 2) * random.weibull(1.5, count),
        seen=1 * (random.random(count) < 0.8),
        share=expit(predictor + random.normal(size=count)),
        grade=np.digitize(predictor + random.logistic(size=count), [-0.5, 1]) + 1,
    )


@pytest.fixture(scope="session")
def fitted(table):
    """A short fit of a formula. Answers are compared draw by draw, so it need not have converged."""
    fits = {}

    def fit(formula, family="normal"):
        if (formula, family) not in fits:
            fits[formula, family] = cj.regress(formula, table, family).fit(100, 2, seed=1, repair=False)
        return fits[formula, family]

    return fit


@pytest.fixture(scope="session")
def logistic(fitted):
    return fitted("ill | weights(w) ~ log(x) * arm + smokes + (1 | clinic)", "bernoulli")
