import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

import conjugo as cj
from conjugo.plots.chains import rank_counts
from conjugo.plots.densities import prior_of
from conjugo.plots.kinds import KINDS
from support.pictured import AWKWARD, awkward, coin, crowd, sleep, sleep_data


def drawn(axes, label):
    return next(artist for artist in axes.get_children() if artist.get_label().strip() == label)


def texts(figure):
    """As a reader sees them, once Matplotlib has interpreted them."""
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, format="svg")
    return [node.text for node in ElementTree.fromstring(file.getvalue()).findall(".//{*}text")]


def test_an_exact_posterior_and_its_prior_are_drawn_exactly():
    (axes,) = coin().plot("p").axes
    for label, law in (("posterior", stats.beta(9, 5)), ("prior", stats.beta(2, 2))):
        x, y = drawn(axes, label).get_data()
        np.testing.assert_allclose(y, law.pdf(x), atol=1e-10)
    shaded = drawn(axes, "95% HPD region").get_paths()[0].vertices[:, 0]
    ends = [shaded.min(), shaded.max()]
    assert np.diff(stats.beta(9, 5).cdf(ends)) == pytest.approx(0.95)
    assert np.diff(stats.beta(9, 5).pdf(ends)) == pytest.approx(0, abs=1e-5)


def test_a_discrete_posterior_is_drawn_as_its_masses():
    m = cj.Model()
    m.observe("seen", cj.Binomial(m.param("n", cj.DiscreteUniform(3, 12)), 0.5), 3)
    masses = stats.binom.pmf(3, np.arange(3, 13), 0.5)
    (axes,) = m.fit(seed=1).plot().axes
    np.testing.assert_allclose(axes.containers[0].datavalues, masses / masses.sum())
    np.testing.assert_allclose(drawn(axes, "prior").get_ydata(), 0.1)


def test_a_region_in_two_pieces_is_shaded_in_two():
    m = cj.Model()
    m.param("x", cj.Mixture([0.5, 0.5], [cj.Normal(-5, 1), cj.Normal(5, 1)]))
    assert len(drawn(m.fit(seed=1).plot("x").axes[0], "95% HPD region").get_paths()) == 2


def test_a_prior_is_averaged_over_its_hyperparameters():
    draws = prior_of(awkward().posterior, "<b>$e$").draws[0, :, 0]
    assert stats.kstest(draws, stats.norm(0, 26**0.5).cdf).pvalue > 1e-4


def test_an_improper_prior_is_named_and_not_drawn():
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("mu", cj.Flat()), 1), [1.0, 2.0])
    found = texts(m.fit(seed=1).plot())
    assert "exact, improper prior" in found and "prior" not in found


def test_a_prior_too_vague_to_draw_does_not_stop_the_picture():
    m = cj.Model()
    variance = m.param("variance", cj.InverseGamma(0.001, scale=0.001))
    m.observe("y", cj.Normal(m.param("a", cj.Normal(0, var=variance), shape=3), 1), [-9, 1, 12])
    m.param("wild", cj.InverseGamma(0.001, scale=0.001))
    figure = m.fit(seed=1).plot()
    assert [len(drawn(axes, "posterior").get_xdata()) > 100 for axes in figure.axes[:4]] == [True] * 4
    assert "its values are not finite." in texts(figure)


def test_a_forest_shows_the_quantiles_by_label():
    marginal = sleep()["Days|Subject"]
    (axes,) = sleep().plot("Days|Subject", p=0.8).axes
    segments = np.array(drawn(axes, "80% interval").get_segments())
    np.testing.assert_allclose(segments[:, :, 0].T, marginal.interval(0.8))
    assert [label.get_text() for label in axes.get_yticklabels()] == list(map(str, marginal.labels[0]))
    assert sleep().plot("Days|Subject[309]").axes[0].get_title("left") == "Days|Subject[309]"


def test_ranks_show_a_stray_chain_and_are_not_misled_by_ties():
    random = np.random.default_rng(1)
    stray = rank_counts(random.normal(size=(4, 1000)) + np.array([[0], [0], [0], [100]]), random)
    assert stray[3].tolist() == [0] * 15 + [200] * 5
    tied = rank_counts(random.integers(2, size=(4, 1000)), random)
    assert stats.chi2_contingency(tied).pvalue > 1e-4


def test_traces_are_the_chains():
    (axes,) = sleep().plot("trace", "sigma").axes
    np.testing.assert_array_equal([line.get_ydata() for line in axes.lines[:4]], sleep()["sigma"].draws)


def test_a_formula_effect_leaves_out_the_groups_unless_one_is_named():
    fit = sleep()
    for at, effects in (
        ({}, (0, 0)),
        ({"Subject": 309}, (fit["Intercept|Subject"][309], fit["Days|Subject"][309])),
    ):
        x, y = drawn(fit.plot("effect", "Days", at=at).axes[0], "median").get_data()
        level, slope = (
            fit[n].draws + getattr(e, "draws", 0) for n, e in zip(("Intercept", "Days"), effects, strict=True)
        )
        np.testing.assert_allclose(y, np.median(level[..., None] + slope[..., None] * x, axis=(0, 1)))
    dots = drawn(fit.plot("effect").axes[0], "data").get_xydata()
    assert sorted(dots.tolist()) == sorted(sleep_data()[["Days", "Reaction"]].to_numpy().tolist())


def test_the_effect_of_an_input_has_the_bands_of_the_closed_form():
    x, y = np.array([0.5, 1.0, 2.5]), np.array([1.0, 1.5, 5.0])
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("b", cj.Normal(0, 1)) * m.data("x", x), 1), y)
    (axes,) = m.fit(seed=1).plot("x").axes
    mean, variance = x @ y / (1 + x @ x), 1 / (1 + x @ x)
    for label, noise in (("95% interval", 0), ("95% of new rows", 1)):
        at, edge = drawn(axes, label).get_paths()[0].vertices.T
        np.testing.assert_allclose(
            np.abs(edge - mean * at), 1.959964 * np.sqrt(variance * at**2 + noise), 1e-6
        )


def test_a_binomial_effect_is_a_chance_for_each_level():
    data = {"k": [1, 3, 40, 45], "n": [20, 30, 50, 60], "arm": ["a", "a", "b", "b"]}
    fit = cj.regress("k/n ~ arm", data, "binomial").fit(seed=1)
    logits = np.stack([fit["Intercept"].draws, fit["Intercept"].draws + fit["arm[b]"].draws])
    chances = drawn(fit.plot("effect").axes[0], "median").get_ydata()
    np.testing.assert_allclose(chances, np.median(1 / (1 + np.exp(-logits)), axis=(1, 2)))


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["posterior"], r"$\mu<script>$"),
        (["trace", r"$\mu<script>$"], r"$\mu<script>$"),
        (["forest"], AWKWARD[0]),
        (["shrinkage"], "<b>$e$"),
        (["predictive"], "</title>$_$"),
        (["statistics"], "mean of </title>$_$"),
        (["effect"], "$^<u>$"),
        (["effect", "$^<u>$", "<i>g$</i>$"], f" <i>g$</i>$ = {AWKWARD[0]}"),
    ],
)
def test_labels_stay_text(arguments, expected):
    assert expected in texts(awkward().plot(*arguments))


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"effect", "series", "studies", "survival"}))
def test_ten_thousand_groups_stay_readable_and_are_not_all_restored(kind):
    figure = crowd().plot(kind)
    assert max(figure.get_size_inches()) < 12 and len(texts(figure)) < 100
    assert "Intercept|g" not in crowd().posterior._values


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["forrest"], {}, "Did you mean 'forest'"),
        (["forest", "q"], {}, "no parameter or derived quantity 'q'"),
        ([["p"]], {}, "as text"),
        (["p"], {"p": 95}, "such as 0.95"),
        (["p"], {"colour": "red"}, "no option of a posterior plot"),
        (["trace"], {}, "Nothing was sampled"),
        (["shrinkage"], {}, "no pooled group effects"),
        (["shrinkage", "p"], {}, "not a vector"),
        (["predictive", "tails"], {}, "no response 'tails'"),
        (["effect"], {}, "not one number a row"),
    ],
)
def test_bad_requests_are_explained_and_leave_no_figure(arguments, options, message):
    with pytest.raises(cj.ConjugoError, match=message):
        coin().plot(*arguments, **options)
    assert not pyplot.get_fignums()


def test_a_notebook_is_not_left_a_second_copy(monkeypatch):
    figure = coin().plot()
    assert figure._repr_mimebundle_()["image/png"].startswith(b"\x89PNG")
    assert pyplot.get_fignums() == [figure.number]
    monkeypatch.setattr(matplotlib, "get_backend", lambda: "module://matplotlib_inline.backend_inline")
    figure._repr_mimebundle_()
    assert not pyplot.get_fignums()
