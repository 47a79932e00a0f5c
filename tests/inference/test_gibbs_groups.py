import numpy as np

import conjugo as cj
from support.checks import assert_same_posterior


def test_correlated_effects_are_updated_group_by_group():
    random, m = np.random.default_rng(0), cj.Model()
    g, x = m.group("g", np.arange(400) % 40), random.normal(size=400)
    effects = m.param("effects", cj.MultivariateNormal([0.5, 0], cov=[[1, 0.6], [0.6, 1]]), dims=("g", 2))
    m.observe("y", cj.Poisson(log_rate=effects[g, 0] + effects[g, 1] * x), random.poisson(2, 400))
    assert_same_posterior(m.fit(seed=1, sampler="gibbs"), m.fit(seed=2))
