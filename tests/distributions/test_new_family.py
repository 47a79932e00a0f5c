"""A family that is written in one place can be fitted, merged by rows, given a Jeffreys prior and saved."""

from typing import ClassVar

import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from conjugo.distributions import fisher, sufficient
from conjugo.distributions.base import FAMILIES
from conjugo.distributions.domains import POSITIVE
from conjugo.distributions.positive import Positive
from conjugo.distributions.univariate import Discrete
from support.checks import assert_moments

Y = stats.rayleigh(scale=2).rvs(500, random_state=1)


def test_a_new_family_needs_only_its_class(tmp_path, request):
    class Rayleigh(Positive, stored_as="Rayleigh"):
        domains: ClassVar = {"scale": POSITIVE}
        information = fisher.scale_only(4)
        pooling = sufficient.SUM_OF_SQUARES._replace(base=lambda rows: np.log(rows.value))

        def __init__(self, scale):
            super().__init__(scale=scale)

        def _log_density(self, x, scale):
            return cj.log(x) - 2 * cj.log(scale) - 0.5 * (x / scale) ** 2

    request.addfinalizer(lambda: FAMILIES.pop("Rayleigh", None))
    m = cj.Model()
    m.observe("y", Rayleigh(m.param("scale", cj.Jeffreys())), Y)
    fit = m.fit(seed=1)
    assert "PowerLaw(-1" in fit.plan.explain("scale")
    assert "500 rows merged into 1 " in fit.plan.explain("y")
    (merged,) = cj.ir.evaluate([fit.plan.compact.log_joint], {"scale": 1.7})
    assert merged == pytest.approx(stats.rayleigh(scale=1.7).logpdf(Y).sum() - np.log(1.7), rel=1e-12)
    square = stats.invgamma(len(Y), scale=(Y**2).sum() / 2)  # the posterior of scale^2
    mean = square.expect(np.sqrt, lb=1, ub=9)
    assert_moments(fit["scale"], mean, np.sqrt(square.mean() - mean**2))

    fit.save(tmp_path / "fit.nc")
    loaded = cj.load(tmp_path / "fit.nc")
    assert type(loaded.plan.model.observations[0].distribution) is Rayleigh
    np.testing.assert_array_equal(loaded["scale"].draws, fit["scale"].draws)
    del FAMILIES["Rayleigh"]
    with pytest.raises(cj.ConjugoError, match="known family, not 'Rayleigh'"):
        cj.load(tmp_path / "fit.nc")


class Rayleigh(Positive):
    def _log_density(self, x, scale):
        return cj.log(x) - 2 * cj.log(scale) - 0.5 * (x / scale) ** 2

    def _log_survival(self, x, scale):
        return -0.5 * (x / scale) ** 2


class Planck(Discrete):
    domains: ClassVar = {"scale": POSITIVE}

    def _log_density(self, x, scale):
        return cj.log(1 - cj.exp(-1 / scale)) - x / scale

    def _log_survival(self, x, scale):
        return -(x + 1) / scale


@pytest.mark.parametrize(
    ("family", "peer", "mode"), [(Rayleigh, stats.rayleigh(scale=2), 2), (Planck, stats.planck(0.5), 0)]
)
def test_a_density_and_a_tail_give_summaries_and_predictions(family, peer, mode):
    """Each share of draws has a false-alarm rate of 6e-7."""
    own = family(scale=2)
    found = own.mean(), own.var(), own.quantile(0.9), own.mode()
    assert found == pytest.approx((peer.mean(), peer.var(), peer.ppf(0.9), mode))
    m = cj.Model()
    m.observe("y", family(scale=m.param("scale", cj.Uniform(1.999, 2.001))), [1, 2, 3])
    draws = m.fit(seed=1).predict(seed=1)["y"].draws
    for point in (1, 2, 4):
        assert (draws <= point).mean() == pytest.approx(peer.cdf(point), abs=2.5 / np.sqrt(draws.size))


def test_a_family_with_no_tail_says_so():
    class Bare(Positive):
        _log_density = Rayleigh._log_density

    with pytest.raises(cj.ConjugoError, match="has no distribution function"):
        Bare(scale=2).sample()


def test_a_subclass_takes_nothing_that_belongs_to_its_parents_density():
    class Other(cj.HalfNormal):
        pass

    assert (Other.stored_as, Other.pooling, Other.information) == (None, None, None)
    with pytest.raises(cj.ConjugoError, match="already stores a family as 'Normal'"):
        type("Mine", (cj.Normal,), {}, stored_as="Normal")
