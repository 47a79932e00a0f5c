"""A program becomes the model that one would write by hand, and keeps its density where it does not."""

import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from benchmarks.programs import densities
from conjugo.reduce.geometry import geometry_of
from conjugo.stan.program import Reading
from support.checks import assert_moments
from support.stan_programs import log_density

SCHOOLS = {"y": [28, 8, -3, 7, -1, 1, 18, 12], "se": [15, 10, 16, 11, 9, 11, 10, 18]}
SCHOOLS_PROGRAM = """
    data { vector[8] y; vector[8] se; }
    parameters { real mu; real<lower=0> tau; vector[8] z; }
    transformed parameters { vector[8] theta = mu + tau * z; }
    model { mu ~ normal(0, 5); tau ~ cauchy(0, 5); z ~ std_normal(); y ~ normal(theta, se); }
    generated quantities { array[8] real again = normal_rng(theta, se);
      int best = sort_indices_desc(theta)[1]; }"""


def treatment(model):
    plan = model.plan()
    return sorted(plan.integrated), sorted(plan.sampled)


def test_eight_schools_has_the_plan_and_the_evidence_of_the_model_by_hand():
    m = cj.Model()
    mu, tau = m.param("mu", cj.Normal(0, 5)), m.param("tau", cj.HalfCauchy(5))
    m.observe("y", cj.Normal(mu + tau * m.param("z", cj.Normal(0, 1), shape=8), SCHOOLS["se"]), SCHOOLS["y"])
    read = cj.from_stan(SCHOOLS_PROGRAM, SCHOOLS)
    assert treatment(read) == treatment(m) == (["mu", "z"], ["tau"])
    fit = read.fit(seed=1)
    assert list(fit) == ["mu", "tau", "z", "theta", "again", "best"]
    assert fit.evidence().log == pytest.approx(m.fit(seed=1).evidence().log, abs=1e-4)
    assert np.array_equal(fit["best"].draws, fit["theta"].draws.argmax(-1) + 1)


def test_a_fit_saves_loads_reports_and_predicts(tmp_path):
    fit = cj.from_stan(SCHOOLS_PROGRAM, SCHOOLS).fit(seed=1, draws=300)
    fit.save(tmp_path / "fit.nc")
    loaded = cj.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit) and np.array_equal(loaded["again"].draws, fit["again"].draws)
    loaded.report(tmp_path / "fit.html")
    assert "theta" in (tmp_path / "fit.html").read_text("utf-8")
    assert loaded.predict(seed=1)["y"].shape == (8,)
    with pytest.raises(cj.ConjugoError, match="takes no new rows"):
        loaded.update(SCHOOLS)


def test_rows_in_a_loop_have_the_plan_of_a_multilevel_model():
    generator = np.random.default_rng(1)
    data = {
        "g": generator.integers(1, 13, 200),
        "x": generator.normal(size=200),
        "y": generator.normal(size=200),
    }
    model = cj.from_stan(
        """data { array[200] int g; vector[200] x; vector[200] y; }
        parameters { vector[12] a; real b; real mu; real<lower=0> tau; real<lower=0> sigma; }
        model {
          vector[200] mean_of;
          for (j in 1:12) a[j] ~ normal(mu, tau);
          [mu, b] ~ normal(0, 10); tau ~ normal(0, 1); sigma ~ normal(0, 1);
          for (n in 1:200) {
            mean_of[n] = a[g[n]] + b * x[n]; target += normal_lpdf(y[n] | mean_of[n], sigma);
          }
        }""",
        data,
    )
    assert treatment(model) == (["a", "b", "mu"], ["sigma", "tau"]) and not model.structure.factors


STATES = {
    "centred": ("vector[60] x;", "", "x[1] ~ normal(0, 5); for (t in 2:60) x[t] ~ normal(x[t - 1], q);"),
    "sliced": ("vector[60] x;", "", "x[1] ~ normal(0, 5); x[2:60] ~ normal(x[1:59], q);"),
    "summed": (
        "vector[60] z;",
        "vector[60] x = cumulative_sum(append_row(5 * z[1], q * z[2:]));",
        "z ~ std_normal();",
    ),
    "two lags": (
        "vector[60] z;",
        "vector[60] x; x[1:2] = z[1:2]; for (t in 3:60) x[t] = 2 * x[t - 1] - x[t - 2] + q * z[t];",
        "z ~ std_normal();",
    ),
    "in place": (
        "vector[60] z;",
        "vector[60] x = q * z; x[1] /= sqrt(0.19); for (t in 2:60) x[t] += 0.9 * x[t - 1];",
        "z ~ std_normal();",
    ),
    "looped": (
        "vector[60] z;",
        "vector[60] x; x[1] = 5 * z[1]; for (t in 2:60) x[t] = x[t - 1] + q * z[t];",
        "z ~ std_normal();",
    ),
}


@pytest.mark.parametrize("form", STATES)
def test_the_states_of_a_series_are_integrated_out(form):
    declared, transformed, prior = STATES[form]
    text = f"""data {{ vector[60] y; }} parameters {{ real<lower=0> q; real<lower=0> r; {declared} }}
        transformed parameters {{ {transformed} }}
        model {{ q ~ normal(0, 1); r ~ normal(0, 1); {prior} y ~ normal(x, r); }}"""
    model = cj.from_stan(text, {"y": np.random.default_rng(1).normal(size=60).cumsum()})
    assert treatment(model)[1] == ["q", "r"]


def test_a_conjugate_program_is_exact():
    fit = cj.from_stan(
        """data { int N; int y[N]; } parameters { real<lower=0, upper=1> p; }
        model { for (n in 1:N) y[n] ~ bernoulli(p); }  # the older syntax
        generated quantities { real odds; odds <- p / (1 - p); }""",
        {"N": 5, "y": [True, False, False, True, False]},
    ).fit()
    assert fit["p"].exact == cj.Beta(3, 4)


PRIORS = {
    "real x;@": "Flat()",
    "real<lower=0> x;@": "HalfFlat()",
    "real<lower=1, upper=3> x;@": "Uniform(1, 3)",
    "real<lower=0> x;@x ~ student_t(3, 0, 2);": "HalfStudentT(3, 2)",
    "real<lower=0> x;@x ~ normal(1, 2);": "Truncated(Normal(1, 2), low=0)",
    "real<lower=0> x;@x ~ normal(1, 2) T[0, ];": "Truncated(Normal(1, 2), low=0)",
    "real x;@x ~ gamma(2, 3);": "Gamma(2, rate=3)",
    "real<lower=0> x;@real lp = 0; lp += normal_lpdf(x | 0, 2) - normal_lccdf(0 | 0, 2); "
    "target += lp;": "HalfNormal(2)",
    "vector[2] x;@x[2] ~ normal(3, 1); x[1] ~ normal(4, 1);": "Normal([4, 3], 1)",
    "matrix[2, 2] x;@to_vector(x) ~ normal([1, 2, 3, 4], 1);": "Normal([[1, 3], [2, 4]], 1)",
    "array[3] simplex[2] x;@for (k in 1:3) x[k] ~ dirichlet([2, 3]');": "Dirichlet([2, 3])",
    "cholesky_factor_corr[3] x;@x ~ lkj_corr_cholesky(2);": "LKJ(3, 2)",
    "array[2] cholesky_factor_corr[3] x;@x[1] ~ lkj_corr_cholesky(2); "
    "x[2] ~ lkj_corr_cholesky(4);": "LKJ(3, [2, 4])",
    "sum_to_zero_vector[4] x;@x ~ normal(0, 2);": "SumToZeroNormal(2)",
}


@pytest.mark.parametrize("case", PRIORS)
def test_statements_become_priors(case):
    declared, statements = case.split("@")
    structure = cj.from_stan(f"parameters {{ {declared} }} model {{ {statements} }}").structure
    (parameter,) = structure.parameters.values()
    assert repr(parameter.distribution) == PRIORS[case] and not structure.factors


MIXTURES = [
    "target += log_mix(w[1], normal_lpdf(y[n] | mu[1], 1), normal_lpdf(y[n] | mu[2], 1));",
    "target += log_sum_exp(log(w[1]) + normal_lpdf(y[n] | mu[1], 1), "
    "log1m(w[1]) + normal_lpdf(y[n] | mu[2], 1));",
    "vector[2] s = log(w); for (k in 1:2) s[k] += normal_lpdf(y[n] | mu[k], 1); target += log_sum_exp(s);",
    "vector[2] s; for (k in 1:2) s[k] = log(w[k]) + normal_lpdf(y[n] | mu[k], 1); target += log_sum_exp(s);",
]


@pytest.mark.parametrize("statement", MIXTURES)
def test_sums_over_components_become_a_mixture(statement):
    y = np.array([-1.0, 0.3, 2])
    model = cj.from_stan(
        f"""data {{ vector[3] y; }} parameters {{ simplex[2] w; vector[2] mu; }}
        model {{ for (n in 1:3) {{ {statement} }} }}""",
        {"y": y},
    )
    assert [one.distribution.family for one in model.structure.observations] == ["Mixture"]
    expected = np.log(0.3 * stats.norm.pdf(y, -1) + 0.7 * stats.norm.pdf(y, 2)).sum()
    assert log_density(model, w=[0.3, 0.7], mu=[-1, 2]) == pytest.approx(expected)


JOINED = {
    "x[i, 1] = a[i]; x[i, 2] = b[4 - i];": ["s", "_a_b", "c"],
    "x[i, 1] = a[i]; x[i, 2] = b[1];": ["a", "b", "s", "c"],
    "x[i, 1] = a[i]; x[i, 2] = 2 * b[i];": ["a", "b", "s", "c"],
    "x[i, 1] = a[i]; x[i, 2] = i > 1 ? b[i] : 3;": ["a", "b", "s", "c"],
}


@pytest.mark.parametrize("filling", JOINED)
def test_parameters_that_share_a_multivariate_prior_become_one(filling):
    pytest.importorskip("stanli")
    text = f"""parameters {{ vector[3] a; vector[3] b; real<lower=0> s; real c; }}
        transformed parameters {{ array[3] vector[2] x; for (i in 1:3) {{ {filling} }} }}
        model {{ x ~ multi_normal([0, 1]', [[1 + s, 1], [1, 2]]); c ~ normal(b[1], 1); s ~ gamma(2, 1);
          target += log_sum_exp(normal_lpdf(1 | a[2], s), c); }}"""
    reading = Reading(text, {})
    assert list(reading.model.structure.parameters) == JOINED[filling]
    density, gradient, quantities = densities.errors(reading, densities.stanli_values(text, {}))
    assert max(density, gradient, *quantities.values()) < 1e-8


SUMMED = """
    data { vector[40] x; array[40] int y; } parameters { real a; real b; real<lower=0, upper=1> w; }
    model {
      for (n in 1:40) {
        real present = log(w) + poisson_log_lpmf(y[n] | a + %s);
        target += y[n] ? present : log_sum_exp(present, log1m(w));
      }
    }"""


@pytest.mark.parametrize(("effect", "curved"), [("b * x[n]", False), ("(y[n] ? 0 : sin(b * x[n]))", True)])
def test_only_the_arguments_of_densities_within_a_term_are_searched_as_curves(effect, curved):
    model = cj.from_stan(SUMMED % effect, {"x": np.arange(40) / 9, "y": np.arange(40) % 3})
    geometry = geometry_of(model.structure)
    assert geometry.mixture and not geometry.regular and bool(geometry.curves) == curved


def test_a_topic_model_and_a_table_of_sums_keep_their_density():
    pytest.importorskip("stanli")
    text = """data { array[5] int w; }
        parameters { simplex[2] t; array[2] simplex[3] p; vector[3] a; vector[5] b; }
        model {
          matrix[5, 3] m; for (j in 1:3) m[:, j] = a[j] - b;
          for (n in 1:5) {
            vector[2] s; for (k in 1:2) s[k] = log(t[k]) + log(p[k, w[n]]);
            target += log_sum_exp(s); w[n] ~ categorical_logit(m[6 - n]');
          }
        }"""
    data = {"w": [3, 1, 1, 2, 3]}
    assert max(densities.errors(Reading(text, data), densities.stanli_values(text, data))[:2]) < 1e-8


def test_a_bound_does_not_normalise_a_prior_that_has_unknowns():
    """The posterior of mu is then its prior times the chance that x is positive: a skew normal."""
    text = "parameters { real mu; real<lower=0> x; } model { mu ~ normal(0, 1); x ~ normal(mu, 1); }"
    assert_moments(cj.from_stan(text).fit(seed=1)["mu"], stats.skewnorm.mean(1), stats.skewnorm.std(1))


def test_rejections_and_declared_bounds_cut_the_density_and_void_generated_draws():
    model = cj.from_stan(
        """parameters { real a; } transformed parameters { real<upper=2> b = 2 * a; }
        model { if (a < -1) reject("too low: ", a); a ~ normal(0, 1); }
        generated quantities { real<lower=0> c = a; }"""
    )
    assert [np.isfinite(log_density(model, a=a)) for a in (-1.1, -0.9, 0.9, 1.1)] == [
        False,
        True,
        True,
        False,
    ]
    assert np.isnan(
        cj.from_stan("generated quantities { real<lower=0> c = std_normal_rng(); }").fit()["c"].draws
    ).any()


def test_constants_that_stan_would_drop_under_a_condition_are_noted():
    model = cj.from_stan(
        "parameters { real a; } model { if (a > 0) a ~ normal(0, 1); else a ~ cauchy(0, 1); }"
    )
    assert log_density(model, a=-1) == pytest.approx(stats.cauchy.logpdf(1))
    assert "Stan drops them" in model.encoder.notes[0]


EVERY_TYPE = """
    functions {
      real own_lpdf(real x, real rate) { return log(rate) - rate * x; }
      real own_lcdf(real x, real rate) { return log1m_exp(-rate * x); }
      real own_lccdf(real x, real rate) { return -rate * x; }
      void shrink_lp(vector x, real s) { x ~ normal(0, s); }
    }
    data { vector[3] y; array[3] int n; vector[3] w; }
    parameters {
      real<upper=1> high; real<lower=high, upper=2> between; real<lower=0> s; vector<lower=y>[3] above;
      vector<offset=high, multiplier=s>[2] shifted; matrix<lower=0>[2, 3] m; array[2] row_vector[2] rows_of;
      ordered[3] o; positive_ordered[2] p; simplex[3] x; unit_vector[3] u; sum_to_zero_vector[3] z;
      corr_matrix[4] R; cov_matrix[2] S; cholesky_factor_corr[3] L; cholesky_factor_corr[3] free_L;
      cholesky_factor_cov[2] C; vector[0] none; vector[3] twice; real first; real second;
    }
    transformed parameters { cov_matrix[4] scaled = quad_form_diag(R, rep_vector(s, 4)); }
    model {
      high ~ normal(0, 1); between ~ normal(s, 1); s ~ own(2) T[0.001, 50]; above ~ normal(high, s);
      shrink_lp(shifted, s); to_vector(m) ~ exponential(s); rows_of ~ multi_normal(p, S);
      o ~ normal(y, s); p ~ gamma(2, s); x ~ beta(2, 3); u[1] ~ normal(1, 2); z ~ normal(0, s);
      R ~ lkj_corr(s + 1); S ~ inv_wishart(4, identity_matrix(2)); L ~ lkj_corr_cholesky(2);
      free_L[3, 2] ~ normal(0, 1); C ~ wishart_cholesky(3, identity_matrix(2)); none ~ normal(0, 1);
      twice ~ normal(0, 1); twice ~ cauchy(1, 2); first ~ normal(second, 1); second ~ normal(first, 2);
      for (i in 1:3) {
        target += w[i] * poisson_lpmf(n[i] | s) - 0.5 * normal_lpdf(y[i] | high, 1);
        n[i] ~ poisson(m[1, i]) T[1, 9];
        if (high > 0) target += cauchy_lpdf(y[i] | u[i], 1);
        1 ~ bernoulli(x[1]);
      }
    }"""


def test_every_constrained_type_and_every_near_miss_keeps_stans_density():
    pytest.importorskip("stanli")
    data = {"y": [0.3, -1, 2], "n": [1, 4, 2], "w": [0.5, 0, 2]}
    density, gradient, quantities = densities.errors(
        Reading(EVERY_TYPE, data), densities.stanli_values(EVERY_TYPE, data)
    )
    assert max(density, gradient, *quantities.values()) < 1e-8


def test_the_other_constrained_types():
    fit = cj.from_stan(
        """parameters { column_stochastic_matrix[3, 2] c; row_stochastic_matrix[3, 2] r;
          sum_to_zero_matrix[2, 3] z; cholesky_factor_cov[3, 2] L; }
        model { to_vector(z) ~ std_normal(); L[1, 1] ~ gamma(5, 1); L[2, 2] ~ gamma(5, 1);
          L[2, 1] ~ normal(0, 1); L[3] ~ normal(0, 1); }"""
    ).fit(seed=1)
    assert np.allclose(fit["c"].draws.sum(2), 1) and np.allclose(fit["r"].draws.sum(3), 1)
    assert np.allclose(fit["z"].draws.sum(2), 0) and np.allclose(fit["z"].draws.sum(3), 0)
    assert_moments(fit["z"], 0, np.sqrt(1 / 2 * 2 / 3))
    assert_moments(fit["L"][1, 1], 5, 5**0.5)
