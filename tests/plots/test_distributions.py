import numpy as np
import pytest
from scipy import stats

import conjugo as cj


def line(axes, label):
    (found,) = (one for one in axes.lines if one.get_label() == label)
    return found.get_data()


def test_a_density_and_masses():
    x, y = line(cj.Gamma(3, rate=2).plot().axes[0], "density")
    np.testing.assert_allclose(y, stats.gamma(3, scale=0.5).pdf(x))
    bars = cj.Poisson(3).plot().axes[0].containers[0]
    places = np.round([bar.get_center()[0] for bar in bars])
    np.testing.assert_allclose(bars.datavalues, stats.poisson(3).pmf(places))


def test_several_on_one_picture_and_a_panel_for_each_element():
    x, y = line(cj.Beta(2, 5).plot(cj.Beta(6, 14)).axes[0], "Beta(6, 14)")
    np.testing.assert_allclose(y, stats.beta(6, 14).pdf(x))
    x, y = line(cj.Dirichlet([2, 3, 4]).plot().axes[1], "density")
    np.testing.assert_allclose(y, stats.beta(3, 6).pdf(x))
    assert len(cj.Wishart(4, np.eye(2)).plot().axes) == 4


def test_what_cannot_be_drawn():
    with pytest.raises(cj.ConjugoError, match="improper"):
        cj.Flat().plot()
    with pytest.raises(cj.ConjugoError, match="depends on mu"):
        cj.Normal(cj.Model().param("mu", cj.Flat()), 1).plot()
    with pytest.raises(cj.ConjugoError, match="Only distributions"):
        cj.Normal(0, 1).plot(0.9)


@pytest.mark.parametrize(
    "prior", [cj.Beta(20, 20), cj.Normal(0, 0.3).transformed("expit")], ids=["exact", "sampled"]
)
def test_the_likelihood_is_drawn_with_its_peak(prior):
    m = cj.Model()
    m.observe("y", cj.Binomial(10, m.param("p", prior)), 8)
    x, y = line(m.fit(seed=1).plot().axes[0], "likelihood")
    expected = stats.binom(10, x).pmf(8)
    np.testing.assert_allclose(y[1:-1] / np.nanmax(y), expected[1:-1] / expected.max(), rtol=1e-6)
    assert x[0] < 0.8 < x[-1]
