"""The search for modes, through the calls that users make. Each comparison is held to 5 standard errors."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import conjugo as cj
from conjugo import ir
from conjugo.inference.survey.exploring import explore, suited_to_curves
from conjugo.inference.survey.rivals import unreached
from conjugo.numerics.modes import Mode
from conjugo.reduce import make_plan
from conjugo.reduce.geometry import geometry_of
from conjugo.results.findings import Kind
from support.checks import assert_chances, assert_healthy, findings

T = np.arange(90.0)


def geometry(mean, family=lambda mean: cj.Normal(mean, 1), y=T):
    m = cj.Model()
    m.observe("y", family(mean(m.param("a", cj.Normal(0, 1)), m.param("c", cj.Uniform(1, 90)))), y)
    return geometry_of(m.plan().model)


@pytest.mark.parametrize(
    ("mean", "curved", "jumps"),
    [
        (lambda a, c: a + c * T, "", ""),
        (lambda a, c: a * cj.sin(T / c), "c", ""),
        (lambda a, c: a * cj.maximum(T - c, 0), "c", ""),
        (lambda a, c: a * cj.exp(-((T - c) ** 2)), "c", ""),
        (lambda a, c: a / (1 + (T - c) ** 2), "c", ""),
        (lambda a, c: cj.where(c > T, a, 0), "c", "c"),
    ],
)
def test_curves_are_read_from_the_structure(mean, curved, jumps):
    found = geometry(mean)
    assert (found.curve_parameters, found.discontinuous) == (set(curved), set(jumps))
    assert found.regular == (not curved)


def test_a_link_is_no_curve_and_heavy_tails_are_not_regular():
    assert geometry(lambda a, c: cj.exp(a + T / 90 * c), cj.Poisson).regular
    heavy = geometry(lambda a, c: a + c * T, lambda mean: cj.StudentT(3, mean, 1))
    assert not heavy.regular and not heavy.curves


@pytest.mark.parametrize(
    ("family", "others", "y", "regular"),
    [
        ("gamma", "shape", T + 1, True),
        ("beta", "phi", (T + 1) / 91, True),
        ("hurdle_negative_binomial", "hu + shape", T % 7, True),
        ("zero_one_inflated_beta", "zoi + coi + phi", T % 7 / 6, True),
        ("zero_inflated_poisson", "zi", T % 7, False),
    ],
)
def test_a_link_for_each_parameter_makes_no_curve(family, others, y, regular):
    found = geometry_of(cj.regress(f"y ~ x; {others} ~ x", {"y": y, "x": np.sin(T)}, family).structure)
    assert not found.curves and found.regular == regular


def test_a_horseshoe_has_no_curve_to_scan():
    rows = {"y": T, "a": np.sin(T), "b": 3 * np.cos(T), "c": T % 5}
    assert not geometry_of(cj.regress("y ~ .", rows, priors={"coefficients": "Horseshoe()"}).structure).curves


def test_a_product_of_two_chances_is_a_curve():
    assert geometry(lambda a, c: cj.exp(-cj.exp(a * T / 90)) * cj.exp(-c * T), cj.Bernoulli, T % 2).curves


def cycle(period_prior):
    m = cj.Model()
    angle = 2 * np.pi * T / m.param("period", period_prior)
    a, b = m.param("a", cj.Normal(0, 1)), m.param("b", cj.Normal(0, 1))
    return m, a * cj.sin(angle) + b * cj.cos(angle)


def cycle_truth(y, sd=1.0):
    """Periods on (2, 300), the log mass round each with the amplitudes integrated out, and the maximum."""
    edges = 1 / np.linspace(1 / 2, 1 / 300, 40_001)
    periods = (edges[1:] + edges[:-1]) / 2
    angles = 2 * np.pi * T / periods[:, None]
    design = np.stack([np.sin(angles), np.cos(angles)], 1) / sd
    gram, shift = design @ design.swapaxes(1, 2), design @ (y / sd)
    fitted = [
        (np.linalg.solve(gram + k * np.eye(2), shift[..., None])[..., 0] * shift).sum(1) for k in (1, 0)
    ]
    null = stats.norm.logpdf(y, 0, sd).sum()
    logs = null + (fitted[0] - np.linalg.slogdet(gram + np.eye(2))[1]) / 2 + np.log(np.diff(edges) / 298)
    return periods, logs, null + fitted[1].max() / 2


def assert_period(fit, periods, logs, points):
    chances = [special.softmax(logs)[periods < point].sum() for point in points]
    assert min(chances) > 0.01 and max(chances) < 0.99
    assert_chances(fit["period"], points, chances)


def two_cycles():
    noise = np.random.default_rng(3).normal(0, 0.3, len(T))
    return 1.2 * np.sin(2 * np.pi * T / 3.1) + 1.1 * np.cos(2 * np.pi * T / 11) + noise


def test_rival_periods_get_their_masses_from_every_method():
    y = two_cycles()
    m, mean = cycle(cj.Uniform(2, 300))
    m.observe("y", cj.Normal(mean, 1), y)
    periods, logs, maximum = cycle_truth(y)
    fit = m.fit(seed=1)
    assert_healthy(fit)
    assert_period(fit, periods, logs, [3.1, 6, 11])
    evidence = fit.evidence()
    assert abs(float(evidence) - special.logsumexp(logs)) < 5 * evidence.error + 1e-3 < 0.2
    estimate = m.mle()
    assert estimate.ok and estimate.objective == pytest.approx(maximum, abs=1e-3)


def test_a_period_is_searched_beside_a_sampled_count():
    y = 1.2 * np.sin(2 * np.pi * T / 3.1) + np.random.default_rng(4).normal(0, 1, len(T))
    m, mean = cycle(cj.Uniform(2, 300))
    m.observe("y", cj.Normal(mean, 1), y)
    m.observe("seen", cj.Binomial(m.param("n", cj.Poisson(40)), m.param("p", cj.Uniform(0.2, 0.9))), [17, 22])
    fit = m.fit(seed=1)
    assert "n" in fit.plan.sampled
    assert_healthy(fit)
    assert_period(fit, *cycle_truth(y)[:2], [3.095, 3.105])


def test_a_curve_that_reads_a_summed_unknown_is_searched():
    y = 1.5 * np.sin(2 * np.pi * T / 3.1) + np.random.default_rng(5).normal(0, 1, len(T))
    m = cj.Model()
    period, late = m.param("period", cj.Uniform(2, 300)), m.param("late", cj.Bernoulli(0.5))
    m.observe("y", cj.Normal(m.param("a", cj.Normal(0, 1)) * cj.sin(2 * np.pi * (T - late) / period), 1), y)
    periods = 1 / np.linspace(1 / 2, 1 / 300, 40_000)
    waves = np.sin(2 * np.pi * (T - np.arange(2)[:, None, None]) / periods[:, None])
    precision = 1 + (waves**2).sum(2)
    logs = special.logsumexp((waves @ y) ** 2 / precision / 2 - np.log(precision) / 2, 0) + 2 * np.log(
        periods
    )
    fit = m.fit(seed=1)
    assert_healthy(fit)
    assert_period(fit, periods, logs, [3.097, 3.103])


def test_a_prior_too_wide_to_scan_is_not_ok():
    y = two_cycles()
    m = cj.Model()
    angle = T * m.param("frequency", cj.Uniform(0, 2e4))
    m.observe("y", cj.Normal(m.param("a", cj.Normal(0, 1)) * cj.sin(angle), 1), y)
    assert findings(m.fit(seed=1))[Kind.UNFINISHED_SEARCH] == ("frequency",)
    assert not m.mle().ok


def test_the_density_of_a_window_takes_work_in_proportion_to_the_rows():
    def work(rows):
        x, m = np.linspace(0, 100, rows), cj.Model()
        start, effect = m.param("start", cj.Uniform(0, 90)), m.param("effect", cj.Normal(0, 1))
        mean = m.param("baseline", cj.Normal(0, 5)) + cj.where((x > start) & (x < start + 8), effect, 0)
        m.observe("y", cj.Normal(mean, m.param("sd", cj.HalfNormal(1))), np.sin(x))
        plan = suited_to_curves(m.plan(), geometry_of(m.structure))
        assert "start" in plan.reduced.parameters
        return ir.operations([plan.reduced.log_joint])

    assert work(600) < 2.2 * work(300) < 2.2 * 50 * 300


def test_many_light_modes_that_no_draw_reached_count_together():
    """Each of 30 modes has under 1% of the mass."""
    centres, weights = 30.0 * np.arange(31), np.r_[1, np.full(30, 0.008)]
    modes = [
        Mode(np.array([at]), np.log(weight), np.ones(1), None)
        for at, weight in zip(centres, weights, strict=True)
    ]

    def density(points):
        return special.logsumexp(stats.norm.logpdf(points, centres), 1, weights)

    assert unreached(density, modes, np.zeros((5, 1))).all()
    assert not unreached(density, modes, centres[:-1, None]).any()


def test_exchangeable_peaks_take_every_order():
    x, centres = np.linspace(0, 100, 400), (12, 47, 80)
    y = sum(3 * np.exp(-((x - c) ** 2)) for c in centres) + np.random.default_rng(6).normal(0, 0.3, len(x))
    m = cj.Model()
    c, height = m.param("c", cj.Uniform(0, 100), shape=3), m.param("height", cj.HalfNormal(5), shape=3)
    width = m.param("width", cj.LogNormal(0, 0.5), shape=3)
    m.observe("y", cj.Normal((height * cj.exp(-(((x[:, None] - c) / width) ** 2))).sum(1), 0.3), y)
    fit = m.fit(seed=1)
    assert_healthy(fit)
    assert_chances(fit["c"], [30, 60], [1 / 3, 2 / 3])
    assert set(map(tuple, fit["c"].draws.argsort(2).reshape(-1, 3))) == set(itertools.permutations(range(3)))


def signs():
    """Each of five numbers is near 3 or -3, and its prior favours 3 by e to 1."""
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("x", cj.Normal(2 / 3, 2), shape=5) ** 2, 0.3), np.full(5, 9.0))
    return m


def test_every_combination_of_signs_gets_its_mass():
    fit = signs().fit(seed=1)
    assert_healthy(fit)
    assert_chances(fit["x"], [0], [special.expit(-1)])
    assert len(np.unique(fit["x"].draws.reshape(-1, 5) > 0, axis=0)) >= 31


def outlying_group(groups=30):
    """The last group's rows are at 0 and 12, and its prior favours one side."""
    generator = np.random.default_rng(7)
    y = generator.normal(0, 8, (groups, 1)) + generator.normal(0, 0.2, (groups, 4))
    y[-1] = 0, 0, 12, 12
    m = cj.Model()
    mean = m.param("mean", cj.Normal(0, 8), shape=groups)
    m.observe("y", cj.StudentT(3, mean[:, None], 0.2), y)
    m.derive("last", mean[-1])
    return m


def test_one_group_of_many_visits_both_its_modes():
    points = np.linspace(-20, 30, 50_001)
    logs = stats.norm.logpdf(points, 0, 8) + 2 * stats.t.logpdf([[0], [12]], 3, points, 0.2).sum(0)
    fit = outlying_group().fit(seed=1)
    assert_healthy(fit)
    assert_chances(fit["last"], [6], [special.softmax(logs)[points < 6].sum()])


def test_jumps_give_the_same_draws_however_the_chains_are_run(tmp_path):
    m = outlying_group(10)
    draws = m.fit(seed=1)["mean"].draws
    saved = {"checkpoint": tmp_path / "chains"}
    for options in ({"threads": 1}, {"mapper": map}, saved, saved):
        assert np.array_equal(m.fit(seed=1, **options)["mean"].draws, draws), options


def test_components_that_only_their_priors_tell_apart_keep_both_numberings():
    generator = np.random.default_rng(8)
    y = np.r_[generator.normal(-6, 1, 30), generator.normal(6, 1, 30)]
    m = cj.Model()
    means = m.param("first", cj.Normal(-1, 5)), m.param("second", cj.Normal(1, 5))
    m.observe("y", cj.Mixture([0.5, 0.5], [cj.Normal(mean, 1) for mean in means]), y)
    fit = m.fit(seed=1)
    logs = stats.norm.logpdf([y[:30].mean(), y[30:].mean()], [[-1, 1], [1, -1]], np.sqrt(25 + 1 / 30)).sum(1)
    assert_healthy(fit)
    assert_chances(fit["first"], [0], special.softmax(logs)[:1])


def assert_one_parameter(m, name, points, logs):
    """The fit against a grid of log densities, at their quartiles."""
    chances = np.cumsum(special.softmax(logs))
    cuts = np.searchsorted(chances, [0.25, 0.75])
    fit = m.fit(seed=1)
    assert_healthy(fit)
    assert_chances(fit[name], (points[cuts] + points[cuts + 1]) / 2, chances[cuts])


def test_a_cycle_observed_one_row_at_a_time_is_searched():
    generator = np.random.default_rng(9)
    t = generator.uniform(0, 500, 16)
    y = np.sin(1.9 * t) + generator.normal(0, 0.2, len(t))
    m = cj.Model()
    frequency = m.param("frequency", cj.Uniform(0, 3))
    for at in range(len(t)):
        m.observe(f"y{at}", cj.Normal(cj.sin(frequency * t[at]), 0.2), y[at])
    points = np.linspace(0, 3, 200_001)
    logs = stats.norm.logpdf(y, np.sin(np.outer(points, t)), 0.2).sum(1)
    assert_one_parameter(m, "frequency", points, logs)
    assert m.mle().objective == pytest.approx(logs.max(), abs=0.01)


def test_a_cycle_written_as_a_recurrence_is_searched():
    y = np.cos(2.1 * T) + np.random.default_rng(10).normal(0, 1, len(T))
    m = cj.Model()
    cosine = cj.cos(m.param("frequency", cj.Uniform(0, 3)))
    _, wave = cj.scan(lambda x, _: ((2 * cosine * x[0] - x[1], x[0]), x[0]), (1.0, cosine), length=len(T))
    m.observe("y", cj.Normal(wave, 1), y)
    points = np.linspace(0, 3, 30_001)
    logs = stats.norm.logpdf(y, np.cos(np.outer(points, T))).sum(1)
    assert_one_parameter(m, "frequency", points, logs)
    assert m.mle().objective == pytest.approx(logs.max(), abs=0.01)


@pytest.mark.parametrize(
    "peak",
    [
        lambda lib, gap, width: width**2 / (gap**2 + width**2),
        lambda lib, gap, width: lib.maximum(0, 2 * width - lib.abs(gap)) / (2 * width),
        lambda lib, gap, width: lib.exp(width - 100 * gap**2),
    ],
    ids=["Lorentzian", "tent", "log height"],
)
def test_a_narrow_peak_is_found_however_it_is_written(peak):
    x = np.linspace(0, 100, 1000)
    y = 5 * peak(np, x - 61.3, 0.1) + np.random.default_rng(11).normal(0, 1, len(x))
    m = cj.Model()
    gap, width = x - m.param("centre", cj.Uniform(0, 100)), m.param("width", cj.Uniform(0.05, 0.3))
    m.observe("y", cj.Normal(m.param("height", cj.Normal(0, 5)) * peak(cj, gap, width), 1), y)
    assert m.mle().objective >= stats.norm.logpdf(y, 5 * peak(np, x - 61.3, 0.1)).sum()
    assert abs(m.fit(seed=1)["centre"].median() - 61.3) < 0.2


def test_factors_and_loadings_change_sign_together():
    """The likelihood has no preferred sign, so given the rest the prior alone sets the odds of each."""
    generator = np.random.default_rng(12)
    y = generator.random((100, 12)) < special.expit(np.outer(generator.normal(size=100), np.full(12, 1.5)))
    m = cj.Model()
    factor, loading = (
        m.param("factor", cj.Normal(0, 1), shape=100),
        m.param("loading", cj.Normal(0.1, 2), shape=12),
    )
    m.observe("y", cj.Bernoulli(logit=factor[:, None] * loading), y)
    m.derive("total", loading.sum())
    fit = m.fit(seed=1)
    assert_healthy(fit)
    assert_chances(fit["total"], [0], [special.expit(-2 * 0.1 * np.abs(fit["total"].draws) / 4).mean()])


def with_random_phases(m, t, group, period):
    mean, sd = m.param("mean", cj.Normal(0, 2)), m.param("sd", cj.HalfNormal(0.5))
    return 2 * np.pi * t / period + m.param("phase", cj.Normal(mean, sd), shape=group.max() + 1)[group]


def with_random_periods(m, t, group, period):
    sd = m.param("sd", cj.HalfNormal(0.0005))
    return 2 * np.pi * t / m.param("own", cj.Normal(period, sd), shape=group.max() + 1)[group]


@pytest.mark.parametrize("angle", [with_random_phases, with_random_periods])
def test_a_period_is_searched_through_group_effects_on_its_curve(angle):
    """The true period beats any other by some 60 in log likelihood."""
    generator, group = np.random.default_rng(3), np.arange(120) % 6
    t = generator.uniform(-1500, 1500, 120)
    m = cj.Model()
    wave = cj.sin(angle(m, t, group, m.param("period", cj.Uniform(3, 30))))
    y = generator.normal(1.5 * np.sin(2 * np.pi * t / 7.7))
    m.observe("y", cj.Normal(m.param("amplitude", cj.HalfNormal(2)) * wave, 1), y)
    fit = m.fit(seed=1)
    assert_healthy(fit)
    assert abs(fit["period"].mean() - 7.7) < 5 * fit["period"].sd() < 0.02


def test_a_chain_starts_at_a_high_mode_that_laplace_underrates():
    """The true period beats any other by some 100 in log likelihood, but its 300 effects overfit."""
    generator, group = np.random.default_rng(2), np.arange(1200) % 300
    t = generator.uniform(-300, 300, 1200)
    m = cj.Model()
    period, sd = m.param("period", cj.Uniform(3, 30)), m.param("sd", cj.HalfNormal(0.003))
    wave = cj.sin(2 * np.pi * t / m.param("own", cj.Normal(period, sd), shape=300)[group])
    y = generator.poisson(np.exp(1 + 0.3 * np.sin(2 * np.pi * t / 3.43)))
    m.observe("y", cj.Poisson(log_rate=1 + 0.3 * wave), y)
    survey = explore(make_plan(m.structure), 1)
    periods = survey.target.space.constrain(survey.chain_starts(4))["period"]
    assert np.abs(periods - 3.43).min() < 0.01


def test_a_period_is_searched_beside_many_group_effects():
    """The true period beats any other by some 70 in log likelihood."""
    generator, t, group = np.random.default_rng(13), np.arange(400.0), np.arange(400) % 127
    y = generator.poisson(
        np.exp(generator.normal(1, 0.5, 127)[group] + 0.5 * np.sin(2 * np.pi * t / 8.4 + 1))
    )
    m = cj.Model()
    angle = 2 * np.pi * t / m.param("period", cj.Uniform(2.5, 200))
    wave = m.param("a", cj.Normal(0, 2)) * cj.sin(angle) + m.param("b", cj.Normal(0, 2)) * cj.cos(angle)
    effects = m.param("effects", cj.Normal(1, m.param("sd", cj.HalfNormal(1))), shape=127)
    m.observe("y", cj.Poisson(log_rate=wave + effects[group]), y)
    fit = m.fit(seed=1)
    assert_healthy(fit)
    assert abs(fit["period"].mean() - 8.4) < 5 * fit["period"].sd() < 0.1


@pytest.mark.parametrize("as_vector", [True, False])
def test_a_jump_found_for_one_component_serves_them_all(as_vector):
    m = cj.Model()
    weights = m.param("weights", cj.Dirichlet(np.ones(3)))
    if as_vector:
        means = m.param("mu", cj.Normal(0, 10), shape=3, ordered=True)
    else:
        means = [m.param(f"mu{k}", cj.Normal(0, 10)) for k in range(3)]
    m.observe("y", cj.Mixture(weights, [cj.Normal(means[k], 1) for k in range(3)]), [-5.0, -4, 0, 1, 5, 6])
    target = explore(m.plan(), 1).target
    lines, axes = np.flatnonzero(~target.space.of(["weights"])), np.eye(5)

    jumps = target.for_every_component({lines[1]: 2.5 * axes[lines[1:2]]}, np.linspace(-1, 1, 5))
    assert sorted(jumps) == list(lines)
    for line in lines:
        np.testing.assert_allclose(jumps[line], 2.5 * axes[[line]])


LONG = np.arange(200.0)


def peak_at(centre, t=LONG):
    return cj.exp(-0.5 * ((t - centre) / 2) ** 2)


def highest_mode(m, name):
    survey = explore(make_plan(m.structure), 1)
    return survey.target.space.constrain(survey.modes[0].position[None])[name].item()


@pytest.mark.parametrize("added", [False, True])
def test_a_peak_in_the_prior_of_latent_effects_is_searched(added):
    """The peak raises some eight counts from 7 to as much as 55."""
    m = cj.Model()
    prior = cj.Normal(2 * peak_at(m.param("centre", cj.Uniform(0, 200))), 0.2)
    effects = m.param("effects", cj.Flat() if added else prior, shape=200)
    if added:
        m.add_logp("prior", prior.log_probability(effects))
    y = np.random.default_rng(1).poisson(np.exp(2 + 2 * peak_at(163).value))
    m.observe("y", cj.Poisson(log_rate=2 + effects), y)
    assert make_plan(m.structure).latent is None
    assert abs(highest_mode(m, "centre") - 163) < 1


def test_a_decay_in_a_prior_keeps_the_latent_sampler():
    m = cj.Model()
    sds = cj.sqrt(0.1 + cj.exp(-LONG / m.param("length", cj.LogNormal(3, 1))))
    m.observe("y", cj.Poisson(log_rate=m.param("effects", cj.Normal(0, sds), shape=200)), LONG % 5)
    assert make_plan(m.structure).latent is not None


@pytest.mark.parametrize("observed", [False, True])
def test_a_peak_is_searched_along_a_predictor_with_measurement_error(observed):
    """The peak is 12 noise sds high."""
    m = cj.Model()
    true = m.param("true", cj.Normal(100, 100) if observed else cj.Normal(LONG, 0.1), shape=200)
    if observed:
        m.observe("measured", cj.Normal(true, 0.1), LONG)
    mean = m.param("height", cj.Normal(0, 3)) * peak_at(m.param("centre", cj.Uniform(0, 200)), true)
    m.observe("y", cj.Normal(mean, 0.4), np.random.default_rng(5).normal(5 * peak_at(163).value, 0.4))
    assert abs(m.map()["centre"] - 163) < 1


def test_the_period_of_a_turning_direction_is_searched():
    y = np.angle(np.exp(1j * np.random.default_rng(5).normal(2 * np.pi * LONG / 3.37, 0.5)))
    m = cj.Model()
    m.observe("y", cj.VonMises(2 * np.pi * LONG / m.param("period", cj.Uniform(3, 100)), 4), y)
    frequencies = np.linspace(1 / 100, 1 / 3, 20_000)
    best = frequencies[np.cos(y - 2 * np.pi * np.outer(frequencies, LONG)).sum(1).argmax()]
    estimate = m.mle()
    assert estimate.ok and abs(1 / estimate["period"] - best) < 2e-5


def test_the_start_of_a_short_period_of_high_hazard_is_searched():
    """Some 80 events fall in the three days from 163, where others have about three."""
    y = cj.PiecewiseExponential([0.005, 0.2, 0.005], [0, 163, 166]).sample(400, seed=1)
    m = cj.Model()
    start, rates = m.param("start", cj.Uniform(0, 200)), m.param("rates", cj.LogNormal(-4, 2), shape=3)
    family = cj.PiecewiseExponential(rates, cj.stack([0, start, start + 3]))
    m.observe("y", family, np.minimum(y, 220), censored=(y > 220).astype(int))
    assert abs(m.map()["start"] - 163) < 0.5


@pytest.mark.parametrize("as_spike", [False, True])
def test_a_cycle_that_can_be_switched_off_is_searched(as_spike):
    """The true period beats any other by some 50 in log likelihood, with an amplitude far under its prior."""
    generator = np.random.default_rng(0)
    period, m = generator.uniform(3.1, 6), cj.Model()
    wave = cj.sin(2 * np.pi * LONG / m.param("period", cj.Uniform(3, 100)))
    if as_spike:
        amplitude = m.param("amplitude", cj.Mixture([0.5, 0.5], [cj.PointMass(0), cj.HalfNormal(3)]))
    else:
        amplitude = m.param("on", cj.Bernoulli(0.5)) * m.param("amplitude", cj.HalfNormal(3))
    y = generator.poisson(np.exp(2 + 0.4 * np.sin(2 * np.pi * LONG / period)))
    m.observe("y", cj.Poisson(log_rate=m.param("level", cj.Normal(0, 3)) + amplitude * wave), y)
    fit = m.fit(seed=1)
    assert_healthy(fit)
    assert abs(fit["period"].mean() - period) < 5 * fit["period"].sd() < 0.02


@pytest.mark.parametrize("seed", [3, 4, 5])
def test_a_narrow_component_finds_a_small_cluster(seed):
    """The cluster has 40 rows where any other stretch as short has about 5."""
    generator, m = np.random.default_rng(seed), cj.Model()
    centre = generator.uniform(60, 140)
    line = cj.Normal(m.param("centre", cj.Uniform(0, 200)), 0.03)
    background = cj.Normal(m.param("mean", cj.Normal(100, 50)), m.param("sd", cj.HalfNormal(50)))
    y = np.r_[generator.normal(100, 30, 3000), generator.normal(centre, 0.03, 40)]
    m.observe("y", cj.Mixture([0.98, 0.02], [background, line]), y)
    estimate = m.map()
    assert estimate.ok and abs(estimate["centre"] - centre) < 0.03


def test_a_period_is_searched_beside_a_centred_random_walk():
    """The true period beats any other by some 40 in log likelihood. Every free climb ends in the funnel."""
    generator, t, m = np.random.default_rng(5), LONG[:60], cj.Model()
    level = m.param("level", cj.RandomWalk(m.param("drift", cj.HalfNormal(0.3))), shape=60)
    wave = cj.sin(2 * np.pi * t / m.param("period", cj.Uniform(3, 100)))
    y = generator.poisson(np.exp(2 + generator.normal(0, 0.03, 60).cumsum() + np.sin(2 * np.pi * t / 3.37)))
    m.observe("y", cj.Poisson(log_rate=level + m.param("amplitude", cj.Normal(0, 3)) * wave), y)
    assert abs(highest_mode(m, "period") - 3.37) < 0.02


def cycle_with_its_period_integrated(amplitude):
    wave = np.sin(2 * np.pi * LONG / 3.37)
    y, m = np.random.default_rng(5).normal(amplitude * wave, 0.5), cj.Model()
    mean = m.param("a", cj.Normal(0, 3)) * cj.sin(2 * np.pi * LONG / m.param("period", cj.Uniform(3, 100)))
    m.observe("y", cj.Normal(mean, m.param("sd", cj.HalfNormal(2))), y)
    return m.empirical_bayes(hyper=["a", "sd"], starts=1), wave @ y / (wave @ wave)


def test_a_period_that_is_integrated_out_is_searched():
    estimate, least_squares = cycle_with_its_period_integrated(1)
    assert estimate.ok and abs(estimate["a"] - least_squares) < estimate.se["a"]
    assert abs(estimate["period"] - 3.37) < 5 * estimate.se["period"] < 0.01


def test_an_integral_over_one_of_many_periods_is_not_ok():
    assert not cycle_with_its_period_integrated(0)[0].ok
