import numpy as np
import pytest
from scipy import stats

import conjugo as cj

SIZES = np.array([0.5, 1, 3, 100, 999, 1000, 1001, 1e6, 1e8, 1e10])


@pytest.mark.parametrize("family", [cj.Beta, cj.BetaPrime])
def test_quantiles_invert_the_cdf_at_every_size(family):
    law, levels = family(SIZES[:, None], SIZES), np.array([1e-12, 0.025, 0.5, 0.975])[:, None, None]
    x = law.quantile(levels)
    assert (law.cdf(x * (1 - 1e-8)) <= levels).all() and (levels <= law.cdf(x * (1 + 1e-8))).all()


def test_a_rare_event_in_billions_of_trials_has_its_gamma_limit():
    assert cj.Beta(1000, 1e10).interval(0.95) == pytest.approx(
        stats.gamma(1000, scale=1e-10).interval(0.95), rel=1e-6
    )
