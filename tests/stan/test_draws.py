"""Random draws, against SciPy. Each comparison has a false-alarm rate of 1e-6."""

import numpy as np
import pytest
from scipy import special, stats

import conjugo as cj
from conjugo import ir
from conjugo.ir import variates

COUNT = 4000
SCALARS = {
    "normal_rng(1, 2)": stats.norm(1, 2),
    "std_normal_rng()": stats.norm(),
    "student_t_rng(3, 1, 2)": stats.t(3, 1, 2),
    "cauchy_rng(1, 2)": stats.cauchy(1, 2),
    "double_exponential_rng(1, 2)": stats.laplace(1, 2),
    "logistic_rng(1, 2)": stats.logistic(1, 2),
    "gumbel_rng(1, 2)": stats.gumbel_r(1, 2),
    "skew_normal_rng(1, 2, -3)": stats.skewnorm(-3, 1, 2),
    "exp_mod_normal_rng(1, 2, 0.25)": stats.exponnorm(2, 1, 2),
    "skew_double_exponential_rng(1, 2, 0.2)": stats.laplace_asymmetric(0.5, 1, 2.5),
    "uniform_rng(1, 3)": stats.uniform(1, 2),
    "beta_rng(0.5, 3)": stats.beta(0.5, 3),
    "beta_proportion_rng(0.25, 8)": stats.beta(2, 6),
    "lognormal_rng(1, 2)": stats.lognorm(2, scale=np.e),
    "exponential_rng(4)": stats.expon(scale=0.25),
    "gamma_rng(0.3, 4)": stats.gamma(0.3, scale=0.25),
    "inv_gamma_rng(3, 4)": stats.invgamma(3, scale=4),
    "chi_square_rng(3)": stats.chi2(3),
    "inv_chi_square_rng(3)": stats.invgamma(1.5, scale=0.5),
    "scaled_inv_chi_square_rng(3, 2)": stats.invgamma(1.5, scale=6),
    "weibull_rng(3, 2)": stats.weibull_min(3, scale=2),
    "rayleigh_rng(2)": stats.rayleigh(scale=2),
    "frechet_rng(3, 2)": stats.invweibull(3, scale=2),
    "loglogistic_rng(2, 3)": stats.fisk(3, scale=2),
    "pareto_rng(2, 3)": stats.pareto(3, scale=2),
    "pareto_type_2_rng(1, 2, 3)": stats.lomax(3, 1, 2),
    "bernoulli_rng(0.3)": stats.bernoulli(0.3),
    "bernoulli_logit_rng(1)": stats.bernoulli(special.expit(1)),
    "binomial_rng(40, 0.9)": stats.binom(40, 0.9),
    "beta_binomial_rng(9, 2, 3)": stats.betabinom(9, 2, 3),
    "discrete_range_rng(-1, 3)": stats.randint(-1, 4),
    "poisson_rng(0.4)": stats.poisson(0.4),
    "poisson_log_rng(6)": stats.poisson(np.exp(6)),
    "neg_binomial_rng(3, 0.5)": stats.nbinom(3, 1 / 3),
    "neg_binomial_2_rng(6, 3)": stats.nbinom(3, 1 / 3),
    "neg_binomial_2_log_rng(log(6), 3)": stats.nbinom(3, 1 / 3),
    "beta_neg_binomial_rng(3, 4, 2)": stats.betanbinom(3, 4, 2),
    "categorical_rng([0.25, 0.5, 0.25]')": stats.binom(2, 0.5, loc=1),
    "categorical_logit_rng([0, log(2), 0]')": stats.binom(2, 0.5, loc=1),
    "ordered_logistic_rng(1, [1 - log(3), 1 + log(3)]')": stats.binom(2, 0.5, loc=1),
    "ordered_probit_rng(1, [0]')": stats.bernoulli(special.ndtr(1), loc=1),
    "normal_rng([0, 5], 2)[2]": stats.norm(5, 2),
    "multinomial_rng([0.2, 0.3, 0.5]', 9)[2]": stats.binom(9, 0.3),
    "dirichlet_multinomial_rng([1, 2, 3]', 9)[3]": stats.betabinom(9, 3, 3),
    "dirichlet_rng([1, 2, 3]')[2]": stats.beta(2, 4),
    "sum(multi_normal_rng([1, 2]', S))": stats.norm(3, 7**0.5),
    "sum(multi_normal_cholesky_rng({[0, 0]', [1, 2]'}, cholesky_decompose(S))[2])": stats.norm(3, 7**0.5),
    "sum(multi_normal_prec_rng([1, 2]', inverse(S)))": stats.norm(3, 7**0.5),
    "sum(multi_student_t_rng(3, [1, 2]', S))": stats.t(3, 3, 7**0.5),
    "sum(wishart_rng(4, S))": stats.chi2(4, scale=7),
    "inv_wishart_rng(5, S)[2, 2]": stats.invgamma(2, scale=1.5),
    "lkj_corr_rng(3, 2)[2, 3]": stats.beta(2.5, 2.5, -1, 2),
    "lkj_corr_cholesky_rng(3, 2)[2, 1]": stats.beta(2.5, 2.5, -1, 2),
}


@pytest.fixture(scope="module")
def drawn():
    """Half come from separate fits' draws, and half from the iterations of a loop."""
    lines = "".join(f"x[{at}, i] = {call};" for at, call in enumerate(SCALARS, 1))
    fit = cj.from_stan(
        f"""transformed data {{ matrix[2, 2] S = [[2, 1], [1, 3]]; }}
        generated quantities {{ matrix[{len(SCALARS)}, 2] x; for (i in 1:2) {{ {lines} }} }}"""
    ).fit(draws=COUNT // 2, chains=1, seed=1)
    return dict(zip(SCALARS, np.moveaxis(fit["x"].draws[0], 1, 0), strict=True))


@pytest.mark.parametrize("call", SCALARS)
def test_draws_have_their_distribution(drawn, call):
    draws = np.sort(drawn[call].ravel())
    gap = np.abs(np.searchsorted(draws, draws, side="right") / COUNT - SCALARS[call].cdf(draws)).max()
    assert gap < np.sqrt(np.log(2 / 1e-6) / (2 * COUNT))  # the Dvoretzky-Kiefer-Wolfowitz bound


def test_draws_are_independent_across_calls_and_iterations(drawn):
    columns = np.column_stack([drawn["normal_rng(1, 2)"], drawn["std_normal_rng()"]])
    assert np.abs(np.corrcoef(columns.T) - np.eye(4)).max() < 5.3 / np.sqrt(COUNT / 2)


def test_counts_are_exact_quantiles():
    chances = np.random.default_rng(3).uniform(size=(200, 1))
    rates, trials = np.array([0, 1e-3, 2.5, 80, 3e6]), np.array([0, 1, 12, 900, 10**6])
    assert np.array_equal(variates.poisson(chances, rates).value, stats.poisson.ppf(chances, rates))
    for p in (1e-4, 0.3, 1):
        assert np.array_equal(
            variates.binomial(chances, trials, p).value, stats.binom.ppf(chances, trials, p)
        )


def test_quantities_that_share_a_draw_agree_however_they_are_asked_for():
    model = cj.from_stan(
        """parameters { real mu; } model { mu ~ normal(0, 1); }
        generated quantities {
          array[300] int z; vector[40] walk; int total;
          for (n in 1:300) z[n] = bernoulli_logit_rng(mu);
          total = sum(z); walk[1] = total;
          for (t in 2:40) walk[t] = normal_rng(walk[t - 1], 1);
        }"""
    )
    fit = model.fit(seed=1)
    assert fit["total"].draws.dtype == np.int64
    assert np.array_equal(fit["total"].draws, fit["z"].draws.sum(-1))
    assert np.array_equal(fit["walk"].draws[..., 0], fit["total"].draws)
    assert np.diff(fit["walk"].draws).std() == pytest.approx(1, abs=5 / np.sqrt(2 * 39 * 4000))
    assert sum(node.op == "scan" for node in ir.walk([model.structure.derived["walk"]])) == 1


def test_a_loop_may_draw_until_it_succeeds():
    model = cj.from_stan(
        """functions { real above_rng(real least) {
          while (1) { real x = std_normal_rng(); if (x > least) return x; } return 0;
        } }
        generated quantities {
          vector[2] x; int waited = 0;
          for (i in 1:2) x[i] = above_rng(i - 2);
          while (uniform_rng(0, 1) > 0.3) waited += 1;
        }"""
    )
    fit = model.fit(seed=1)
    assert stats.kstest(fit["x"].draws[..., 1].ravel(), stats.halfnorm.cdf).pvalue > 1e-6
    assert fit["waited"].mean() == pytest.approx(7 / 3, abs=5 * np.sqrt(0.7 / 0.09 / 4000))
    assert "at most 100 times" in repr(fit)
    endless = cj.from_stan("generated quantities { real x = 0; while (x < 9) x = std_normal_rng(); }")
    assert np.isnan(endless.fit(draws=10)["x"].draws).all()


def test_transformed_data_draw_from_the_seed():
    text = """transformed data { real x = -1; while (x < 1) x = normal_rng(0, 1); }
        generated quantities { real y = x; }"""
    first, again, other = (cj.from_stan(text, seed=seed).structure.derived["y"].value for seed in (1, 1, 2))
    assert first == again != other and min(first, other) >= 1
