"""Roots, integrals, first passages and hidden states, against closed forms and SciPy."""

import itertools

import numpy as np
import pytest
from scipy import integrate, special, stats

import conjugo as cj
from conjugo import ir
from support.checks import assert_moments

FUNCTIONS = """
    vector pair(vector x, real a) { return [x[1] * exp(x[1]) - a, atan(x[2] - x[1])]'; }
    vector old(vector x, vector theta, array[] real r, array[] int i) { return x .^ 2 - theta; }
    real bell(real x, real xc, array[] real t, array[] real r, array[] int i) {
      return exp(x) * exp(normal_lpdf(x | t[1], r[1]));
    }
    real spike(real x, real xc, array[] real t, array[] real r, array[] int i) {
      if (x > 0.5) return x ^ (t[1] - 1) / sqrt(xc);
      return x ^ (t[1] - 1) / sqrt(1 - x);
    }"""
INFINITY = "positive_infinity()"
CASES = {
    "solve_newton(pair, [1, 9]', a * n)[2]": lambda a, n: special.lambertw(a * n).real,
    "solve_powell_tol(pair, [0, 0]', 1e-8, 1e-6, 99, a)[1]": lambda a, n: special.lambertw(a).real,
    "algebra_solver(old, [-5]', [a + n]', {0.0}, {0}, 1e-8, 1e-6, 99)[1]": lambda a, n: -np.sqrt(a + n),
    "algebra_solver(old, [1]', [-a]', {0.0}, {0})[1]": lambda a, n: np.nan,
    f"integrate_1d(bell, -{INFINITY}, {INFINITY}, {{a}}, {{n}}, {{0}})": lambda a, n: np.exp(a + n * n / 2),
    f"integrate_1d(bell, a, {INFINITY}, {{0}}, {{1}}, {{0}})": lambda a, n: np.exp(0.5) * special.ndtr(1 - a),
    f"integrate_1d(bell, n > 1 ? 0 : -{INFINITY}, 3, {{a}}, {{1}}, {{0}}, 1e-8)": lambda a, n: (
        np.exp(a + 0.5) * (special.ndtr(2 - a) - (n > 1) * special.ndtr(-1 - a))
    ),
    "integrate_1d(spike, 0, 1, {a / n}, {0.0}, {0})": lambda a, n: special.beta(a / n, 0.5),
    "integrate_1d(spike, 0, 1, {0 * a}, {0.0}, {0})": lambda a, n: np.nan,
    "integrate_1d(bell, -9, 9, {a}, {0.02}, {0})": lambda a, n: np.nan,
}


@pytest.mark.parametrize("call", CASES, ids=range(len(CASES)))
def test_values_and_slopes_are_those_of_the_closed_form(call):
    model = cj.from_stan(
        f"""functions {{ {FUNCTIONS} }} parameters {{ real a; }}
        transformed parameters {{ vector[2] found; for (n in 1:2) found[n] = {call}; }}"""
    )
    found, a = model.structure.derived["found"], model.structure.parameters["a"].symbol
    values, slope = ir.evaluate([found, *ir.gradient(found, [a])], {"a": 0.8})
    below, expected, above = ([CASES[call](0.8 + h, n) for n in (1, 2)] for h in (-1e-5, 0, 1e-5))
    assert values == pytest.approx(expected, rel=1e-9, nan_ok=True) and "converge" in model.encoder.notes[0]
    assert np.isnan(expected[0]) or slope == pytest.approx((sum(above) - sum(below)) / 2e-5, rel=1e-6)


def test_a_fit_through_a_root_and_an_integral():
    """The root is a's square root, and the integral is exp(b + 1/2)."""
    model = cj.from_stan(
        f"""functions {{ {FUNCTIONS} }} parameters {{ real<lower=0> a; real<lower=-4, upper=3> b; }}
        model {{
          target += -log(a) - 0.5 * square(log(algebra_solver(old, [1]', [a]', {{0.0}}, {{0}})[1]) / 0.1);
          target += -0.5 * square(log(integrate_1d(bell, -20, 20, {{b}}, {{1.0}}, {{0}})) / 0.3);
        }}"""
    )
    fit = model.fit(seed=1, draws=500)
    assert_moments(fit["a"], stats.lognorm.mean(0.2), stats.lognorm.std(0.2))
    assert_moments(fit["b"], -0.5, 0.3)


def test_first_passages_have_the_chance_and_the_mean_time_of_a_drifting_walk():
    separation, bias, drift, times = 1.3, 0.3, 0.7, np.exp(np.linspace(-9, 3, 2001))
    model = cj.from_stan(
        """data { vector[2001] t; } generated quantities {
          matrix[2, 2001] logs;
          for (n in 1:2001) {
            logs[1, n] = wiener_lpdf(t[n] + 0.2 | 1.3, 0.2, 0.3, 0.7);
            logs[2, n] = wiener_lpdf({t[n] + 0.2, t[n] + 0.2} | 1.3, 0.2, [0.7, 0.7]', -0.7) / 2;
          }
        }""",
        {"t": times},
    )
    density = np.exp(model.structure.derived["logs"].value)
    chance = np.expm1(-2 * drift * separation * bias) / np.expm1(-2 * drift * separation)
    assert integrate.trapezoid(density * times, np.log(times)) == pytest.approx(
        [chance, 1 - chance], rel=1e-9
    )
    mean = integrate.trapezoid(density.sum(0) * times**2, np.log(times))
    assert mean == pytest.approx(separation * (chance - bias) / drift, rel=1e-9)  # Wald's identity


def test_hidden_paths_are_drawn_by_their_probabilities():
    """The false-alarm rate is 1 in 10,000."""
    data = {"e": np.log([[0.5, 0.1, 0.4], [0.2, 0.6, 0.3]]), "move": np.array([[0.8, 0.2], [0.4, 0.6]])}
    fit = cj.from_stan(
        """data { matrix[2, 3] e; matrix[2, 2] move; }
        generated quantities { array[3] int z = hmm_latent_rng(e, move, [0.3, 0.7]'); }""",
        data,
    ).fit(seed=1)
    paths = np.array(list(itertools.product(range(2), repeat=3)))
    chances = np.array([0.3, 0.7])[paths[:, 0]] * np.exp(data["e"][paths, np.arange(3)].sum(1))
    chances *= data["move"][paths[:, :-1], paths[:, 1:]].prod(1)
    counts = np.bincount((fit["z"].draws.reshape(-1, 3).astype(int) - 1) @ [4, 2, 1], minlength=8)
    assert stats.chisquare(counts, counts.sum() * chances / chances.sum()).pvalue > 1e-4
