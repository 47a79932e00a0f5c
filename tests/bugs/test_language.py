"""What programs mean, against densities and posteriors that are worked out here by other means."""

import itertools
import random
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, special, stats

import conjugo as cj
from benchmarks.programs import bugs_folder
from conjugo import ir
from conjugo.programs.data import parse_data
from support.plans import assert_identity
from support.stan_programs import log_density, node_count, quantity

NA = np.nan
STYLES = bugs_folder.examples_in(Path(bugs_folder.__file__).with_name("styles"))


def marginal(model, **values):
    """The log density of what the plan leaves."""
    return float(ir.evaluate([model.plan().reduced.log_joint], values)[0])


def assert_mean(fit, name, expected):
    """It fails by chance once in 100,000 times."""
    draws = fit[name].draws
    assert fit.diagnostics.ok
    assert abs(draws.mean() - expected) < 4.5 * draws.std() / np.sqrt(draws.size / 8)


def test_statements_stand_in_any_order_and_links_on_the_left():
    lines = [
        "for (i in 1:n) { y[i] ~ dbin(p[i], 5) }",
        "for (i in 1:n) { logit(p[i]) <- a + b * z[i] }",
        "for (i in 1:n) { z[i] <- x[i] - mean(x[]) }",
        "n <- length(x)",
        "log(b) <- c; probit(q) <- a; cloglog(r) <- a",
        "a ~ dnorm(c, 4)",
        "c ~ dnorm(0, 1)",
    ]
    x, y = np.array([1, 2, 6]), [1, 2, 4]
    expected = stats.binom(5, special.expit(0.3 + np.exp(-1) * (x - 3))).logpmf(y).sum()
    expected += stats.norm(-1, 0.5).logpdf(0.3) + stats.norm.logpdf(-1)
    for seed in range(4):
        random.Random(seed).shuffle(lines)
        model = cj.from_bugs("model {" + "\n".join(lines) + "}", {"x": x, "y": y})
        assert log_density(model, a=0.3, c=-1.0) == pytest.approx(expected)
    assert quantity(model, "q", a=0.3) == pytest.approx(stats.norm.cdf(0.3))
    assert quantity(model, "r", a=0.3) == pytest.approx(1 - np.exp(-np.exp(0.3)))


def test_a_data_block_computes_and_draws():
    program = """data { for (i in 1:400) { y[i] ~ dnorm(3, 4) } centre <- mean(y) }
        model { for (i in 1:400) { y[i] ~ dnorm(centre + m, 4) } m ~ dflat() }"""
    first, again, other = (cj.from_bugs(program, seed=seed).structure.inputs["y"].value for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).all()
    assert stats.kstest(first, stats.norm(3, 0.5).cdf).pvalue > 1e-5
    assert cj.from_bugs(program).fit()["m"].mean() == pytest.approx(0, abs=1e-12)


def test_a_response_may_be_computed_from_data_as_in_winbugs():
    program = "model { for (i in 1:2) { z[i] <- log(y[i]); z[i] ~ dnorm(m, 1) } m ~ dflat() }"
    assert cj.from_bugs(program, {"y": [1, 4]}).fit()["m"].mean() == pytest.approx(np.log(2))


def test_eight_schools_has_the_plan_of_a_written_model():
    program = """model {
        for (j in 1:J) { y[j] ~ dnorm(theta[j], pow(s[j], -2)); theta[j] ~ dnorm(mu, 1 / tau^2) }
        mu ~ dnorm(0, 0.04); tau ~ dt(0, 0.04, 1) T(0, ) }"""
    plan = cj.from_bugs(program, {"J": 3, "y": [28, 8, -3], "s": [15, 10, 16]}).plan()
    assert plan.sampled == ["tau"] and set(plan.integrated) == {"mu", "theta"}


CENSORED = [
    "beyond[i] ~ dinterval(t[i], limit[i]); t[i] ~ dexp(rate)",
    "t[i] ~ dexp(rate) I(limit[i] * beyond[i], )",
    "t[i] ~ dexp(rate) C(limit[i] * beyond[i], )",
]


@pytest.mark.parametrize("rows", CENSORED)
def test_censored_times_have_the_conjugate_posterior(rows):
    data = {"t": [1, NA, 2, NA], "limit": [5, 3, 5, 4], "beyond": [0, 1, 0, 1]}
    fit = cj.from_bugs(f"model {{ for (i in 1:4) {{ {rows} }} rate ~ dgamma(2, 1) }}", data).fit(seed=1)
    assert fit["rate"].mean() == pytest.approx(4 / 11) and "rate" in fit.plan.exact
    times = fit["t"].draws
    assert (times[..., 0] == 1).all() and (times[..., 3] > 4).all()
    assert stats.kstest(((times[..., 1] - 3) * fit["rate"].draws).ravel(), "expon").pvalue > 1e-5


def test_truncation_divides_by_the_mass_and_censoring_does_not():
    def density(limits, prior="m"):
        return log_density(
            cj.from_bugs(f"model {{ x ~ dnorm({prior}, 1) {limits}\n m ~ dflat() }}"), x=1.5, m=0.5
        )

    assert density("T(1, )") == pytest.approx(stats.norm.logpdf(1) - stats.norm.logsf(0.5))
    assert density("I(1, )") == pytest.approx(stats.norm.logpdf(1))
    assert density("I(m, )", "0.5") == pytest.approx(stats.norm.logpdf(1))
    assert density("I(1, )", "0.5") == pytest.approx(density("T(1, )"))  # a prior, which is normalised


def test_intervals_and_rounding():
    program = "model { for (i in 1:3) { k[i] ~ dinterval(x[i], cut); x[i] ~ dnorm(m, 1) } m ~ dflat() }"
    model = cj.from_bugs(program, {"k": [0, 1, 2], "cut": [-1, 2]})
    chances = np.diff(stats.norm(0.3).cdf([-np.inf, -1, 2, np.inf]))
    assert marginal(model, m=0.3) == pytest.approx(np.log(chances).sum())
    model = cj.from_bugs("model { y ~ dround(x, 1); x ~ dnorm(m, 1); m ~ dflat() }", {"y": 1.2})
    assert marginal(model, m=0.3) == pytest.approx(np.log(np.diff(stats.norm(0.3).cdf([1.15, 1.25]))[0]))
    program = "model { k ~ dinterval(x, cut); x ~ dpois(m); m ~ dlnorm(0, 1) }"
    for k, chance in enumerate(np.diff(stats.poisson(2).cdf([-1, 1, 3, np.inf]))):
        model = cj.from_bugs(program, {"k": k, "cut": [1, 3]})
        assert marginal(model, m=2.0) == pytest.approx(np.log(chance * stats.lognorm(1).pdf(2)))


@pytest.mark.parametrize(
    "body",
    [
        "a ~ dnorm(0, 1) I(, b); b ~ dnorm(0, 1) I(a, )",
        "a ~ dflat() T(, b); b ~ dflat() T(a, ); y ~ dnorm(a, 1); z ~ dnorm(b, 1)",
        "a ~ dnorm(0, 1); b ~ dnorm(0, 1); one ~ dconstraint(a < b)",
    ],
)
def test_an_order_is_a_constraint(body):
    model = cj.from_bugs(f"model {{ {body} }}", {"one": 1, "y": 0, "z": 0})
    assert log_density(model, a=-0.5, b=1.0) == pytest.approx(stats.norm.logpdf([-0.5, 1]).sum())
    assert log_density(model, a=1.5, b=1.0) == -np.inf


def test_sorted_draws_from_one_prior_are_an_ordered_parameter():
    program = "model { for (k in 1:3) { u[k] ~ dunif(0, 1) } v <- sort(u); y ~ dbin(%s, 1) }"
    model = cj.from_bugs(program % "v[1]", {"y": 1})
    assert model.structure.parameters["u"].ordered and "in order" in model.encoder.notes[0]
    assert log_density(model, u=np.array([0.2, 0.3, 0.9])) == pytest.approx(np.log(6 * 0.2))
    assert not cj.from_bugs(program % "v[1] * u[1]", {"y": 1}).structure.parameters["u"].ordered


@pytest.mark.parametrize(
    ("link", "last", "family"),
    [
        ("logit", "1 - Q[i, 2]", cj.OrderedLogistic),
        ("probit", "1 - Q[i, 2]", cj.OrderedProbit),
        ("logit", "2 - Q[i, 2]", cj.Categorical),
        ("logit", "1 - Q[i, 1]", cj.Categorical),
    ],
)
@pytest.mark.parametrize("from_above", [False, True])
def test_differences_of_links_are_an_ordinal_response(link, last, family, from_above):
    order = [3, 2, 1] if from_above else [1, 2, 3]
    program = f"""model {{ for (i in 1:4) {{ y[i] ~ dcat(p[i, ]); p[i, {order[0]}] <- Q[i, 1]
        p[i, 2] <- Q[i, 2] - Q[i, 1]; p[i, {order[2]}] <- {last}
        for (k in 1:2) {{ {link}(Q[i, k]) <- c[k] - b * x[i] + 0.5 }} }}
        for (k in 1:2) {{ c[k] ~ dflat() }} b ~ dflat() }}"""
    x, y, c = np.array([1, -1, 0.5, 2]), np.array([1, 3, 2, 3]), np.array([-1, 0.7])
    model = cj.from_bugs(program, {"x": x, "y": y})
    low, high = (special.expit if link == "logit" else special.ndtr)(c[:, None] - 0.4 * x + 0.5)
    weights = np.array([low, high - low, int(last[0]) - [low, high][int(last[-2]) - 1]])[np.array(order) - 1]
    assert type(model.structure.observations[0].distribution) is family
    assert log_density(model, b=0.4, c=c) == pytest.approx(
        np.log(weights / weights.sum(0))[y - 1, range(4)].sum()
    )
    assert not log_density(model, b=0.4, c=c[::-1]) > -np.inf


def test_a_response_counts_though_its_density_is_that_of_the_prior():
    for body in ["x ~ dnorm(0, 1); y ~ dnorm(x, 1)", "x ~ dnorm(0, 1); y ~ dnorm(-x, 1)"]:
        model = cj.from_bugs(f"model {{ {body} }}", {"y": 0})
        assert log_density(model, x=0.7) == pytest.approx(2 * stats.norm.logpdf(0.7))


def test_an_observed_sum():
    fit = cj.from_bugs("model { a ~ dpois(2); b ~ dpois(6); y ~ dsum(a, b) }", {"y": 12}).fit(seed=1)
    assert (fit["a"].draws + fit["b"].draws == 12).all()
    assert_mean(fit, "a", 3)
    program = "model { for (i in 1:2) { a[i] ~ dnorm(0, 1); b[i] ~ dexp(2); y[i] ~ dsum(a[i], b[i]) } }"
    model = cj.from_bugs(program, {"y": [1, 2]})
    expected = stats.norm.logpdf([0.5, 1]).sum() + stats.expon(scale=0.5).logpdf([0.5, 1]).sum()
    assert log_density(model, a=np.array([0.5, 1])) == pytest.approx(expected)
    assert log_density(model, a=np.array([1.5, 1])) == -np.inf


@pytest.mark.parametrize(
    "trick",
    ["zeros[i] ~ dpois(10000 - ll[i])", "ones[i] ~ dbern(exp(ll[i]) / 100)", "zeros[i] ~ dloglik(ll[i])"],
)
def test_the_zeros_and_ones_tricks(trick):
    program = f"model {{ for (i in 1:3) {{ {trick}; ll[i] <- -pow(y[i] - m, 2) / 2 }} m ~ dnorm(0, 1) }}"
    model = cj.from_bugs(program, {"y": [1, 2, 3], "zeros": [0] * 3, "ones": [1] * 3})
    change = log_density(model, m=1.0) - log_density(model, m=-0.5)
    assert change == pytest.approx(np.diff(stats.norm(1.5, 0.5).logpdf([-0.5, 1]))[0])


def test_missing_responses_and_predictors():
    program = "model { for (i in 1:3) { y[i] ~ dpois(m * k[i]); k[i] ~ dcat(c(1, 3)) } m ~ dgamma(2, 1) }"
    model = cj.from_bugs(program, {"y": [2, 5, None], "k": [1, None, 2]})

    def joint(m):
        unseen = stats.poisson([m, 2 * m]).pmf(5) @ [0.25, 0.75]
        return stats.gamma(2).pdf(m) * stats.poisson(m).pmf(2) * 0.25 * unseen * 0.75

    fit, mass = model.fit(seed=1), integrate.quad(joint, 0, 40)[0]
    assert fit.evidence().log == pytest.approx(np.log(mass), abs=1e-4)
    assert set(fit["k"].draws[..., 1].ravel()) == {1, 2} and (fit["k"].draws[..., 2] == 2).all()


def test_a_multivariate_normal_may_be_partly_missing():
    data = {"x": [1, NA], "P": [[2, 0.6], [0.6, 1]], "m": [0, 3]}
    model = cj.from_bugs("model { x[1:2] ~ dmnorm(m[], P[, ]); second <- x[2] }", data)
    assert_mean(model.fit(seed=1), "second", 3 - 0.6)


def test_a_series_has_an_evidence():
    program = """model { x[1] ~ dnorm(0, 1); for (t in 2:6) { x[t] ~ dnorm(x[t - 1], 4) }
        for (t in 1:6) { y[t] ~ dnorm(x[t], tau) } tau ~ dgamma(3, 1) }"""
    y, steps = [0.1, 0.9, 0.4, 1.5, 1.1, 2], np.arange(6)

    def joint(tau):
        cov = 1 + np.minimum.outer(steps, steps) / 4 + np.eye(6) / tau
        return stats.multivariate_normal(cov=cov).pdf(y) * stats.gamma(3).pdf(tau)

    found = cj.from_bugs(program, {"y": y}).fit(seed=1).evidence()
    assert abs(found.log - np.log(integrate.quad(joint, 0, 60)[0])) < 1e-4 + 4.5 * found.error


def test_logical_nodes_may_recur_in_either_direction():
    program = """model { a ~ dnorm(0, 1); up[1] <- a; down[5] <- a
        for (t in 1:4) { up[t + 1] <- sin(up[t]) + down[t]; down[t] <- cos(down[t + 1]) } }"""
    up, down = [0.3], [0.3]
    for _ in range(4):
        down.insert(0, np.cos(down[0]))
    for t in range(4):
        up.append(np.sin(up[t]) + down[t])
    assert quantity(cj.from_bugs(program), "up", a=0.3) == pytest.approx(up)


def test_a_map_with_an_island():
    data = {"adj": [2, 1, 4, 2], "w": [1, 1, 2, 2], "num": [1, 2, 0, 1]}
    model = cj.from_bugs("model { s[1:4] ~ car.normal(adj[], w[], num[], tau); tau ~ dhalfflat() }", data)
    (name,) = set(model.structure.parameters) - {"tau"}
    values = {name: np.array([0.5, 0.25, -0.75])}
    assert quantity(model, "s", **values) == pytest.approx([0.5, 0.25, 0, -0.75])
    change = log_density(model, tau=3.0, **values) - log_density(model, tau=1.0, **values)
    assert change == pytest.approx(np.log(3) - (0.25**2 + 2))
    data = {"adj": [2, 1, 3, 2], "w": [1, 1, 2, 2], "num": [1, 2, 1]}
    nimble = cj.from_bugs(
        "{ s[1:3] ~ dcar_normal(adj, w, num, tau, zero_mean = 1); tau ~ dhalfflat() }", data
    )
    assert log_density(nimble, tau=3.0, s=values[name]) == pytest.approx(
        log_density(model, tau=3.0, **values)
    )


def test_ranges_without_brackets(tmp_path):
    def sums(index, data=None):
        program = f"model {{ a ~ dnorm(0, 1); for (k in 2:3) {{ s[k - 1] <- a + sum(v[{index}]) }} }}"
        model = cj.from_bugs(program, data or {"v": [1, 10, 100]})
        return quantity(model, "s", a=0.0).tolist(), "".join(model.encoder.notes)[-8:]

    assert sums("1:k-1") == ([1, 11], "WinBUGS.")
    assert sums("-k+4:5") == ([110, 11], "in JAGS.")
    assert sums("(2:k)-1") == ([1, 11], "")
    with pytest.raises(cj.ConjugoError, match=r"line 1.* Add brackets"):
        sums("2:k-1")
    (tmp_path / "data.txt").write_text("list(v = c(1, 10, 100))")
    assert sums("2:k-1", tmp_path / "data.txt") == ([0, 10], "WinBUGS.")


def test_a_response_may_be_read_by_its_own_parents_as_in_winbugs():
    model = cj.from_bugs("model { y ~ dbin(p, n); n <- y + x; p ~ dunif(0, 1) }", {"y": 2, "x": 5})
    assert model.fit()["p"].mean() == pytest.approx(3 / 9)


def test_a_proper_map():
    data = {"adj": [2, 1, 3, 2], "C": [1, 0.5, 0.5, 1], "num": [1, 2, 1], "M": [1, 0.5, 1], "m": [0, 1, 2]}
    program = """model { s[1:3] ~ car.proper(m[], C[], adj[], num[], M[], 4, gamma)
        gamma ~ dunif(min.bound(C[], adj[], num[], M[]), max.bound(C[], adj[], num[], M[])) }"""
    links, s = np.array([[0, 1, 0], [0.5, 0, 0.5], [0, 1, 0]]), np.array([0.3, 0.2, 2])
    cov = np.linalg.inv(np.eye(3) - 0.6 * links) @ np.diag(data["M"]) / 4
    expected = stats.multivariate_normal(data["m"], cov).logpdf(s) - np.log(2)
    assert log_density(cj.from_bugs(program, data), s=s, gamma=0.6) == pytest.approx(expected)


def test_a_branch_on_data():
    program = "{ if (wide) { a ~ dnorm(0, sd = 9) } else a ~ dnorm(absent, sd = 1) }"
    assert log_density(cj.from_bugs(program, {"wide": 2}), a=1.0) == pytest.approx(stats.norm(0, 9).logpdf(1))
    assert log_density(cj.from_bugs(program, {"wide": 0, "absent": 1}), a=1.0) == stats.norm.logpdf(0)


def test_arrays_fill_by_columns_from_r_and_by_rows_from_bugs():
    texts = [
        "x <- structure(c(1, 4, 2, 5, NA, 6), .Dim = c(2L, 3L))\nn <- 2",
        "list(n = 2, x = structure(.Data = c(1, 2, NA, 4, 5, 6), .Dim = c(2, 3)))",
        "list(n = 2)\n\nx[,1] x[, 2]\tx[,3] # a table\n1 2 NA\n\n4 5 6 # its last row\nEND\n",
    ]
    for text in texts:
        found = parse_data(text, "data")
        assert found["n"] == 2 and np.array_equal(found["x"], [[1, 2, NA], [4, 5, 6]], equal_nan=True)


def test_hidden_states_are_summed_along_their_chains():
    program = """model { for (i in 1:3) { z[i, 1] ~ dcat(c(1, 2, 1))
        for (t in 2:last[i]) { z[i, t] ~ dcat(move[z[i, t - 1], ]) }
        for (t in 1:last[i]) { y[i, t] ~ dpois(m * z[i, t]) } } m ~ dhalfflat() }"""
    move, last = np.array([[0.5, 0.5, 0], [0.1, 0.6, 0.3], [0, 0, 1]]), [6, 2, 3]
    y = np.array([[1, 3, 2, 7, 5, 6], [4, 0, NA, NA, NA, NA], [2, 2, 5, NA, NA, NA]])
    model = cj.from_bugs(program, {"move": move, "last": last, "y": y})
    assert "3 chains" in str(model.plan())
    assert_identity(model.plan())
    total, shares = 0.0, []
    for row, length in zip(y, last, strict=True):
        paths = np.array(list(itertools.product(range(3), repeat=length)))
        weights = np.array([0.25, 0.5, 0.25])[paths[:, 0]] * move[paths[:, :-1], paths[:, 1:]].prod(1)
        weights *= stats.poisson(1.5 * (paths + 1)).pmf(row[:length]).prod(1)
        total += np.log(weights.sum())
        shares.append(weights / weights.sum())
    assert marginal(model, m=1.5) == pytest.approx(total)
    symbol, density = model.structure.parameters["m"].symbol, model.plan().reduced.log_joint
    (slope,) = ir.evaluate(ir.gradient(density, [symbol]), {"m": 1.5})
    assert slope == pytest.approx((marginal(model, m=1.5001) - marginal(model, m=1.4999)) / 2e-4, rel=1e-6)
    drawn = model.plan().steps[-1].draw({"m": np.full(4000, 1.5)}, 4000, np.random.default_rng(1))
    (states,) = ir.evaluate_draws([model.structure.derived["z"]], drawn, 4000)
    counts = np.bincount(((states[:, 2, :3] - 1) @ [9, 3, 1]).astype(int), minlength=27)
    assert stats.binom(4000, shares[2]).pmf(counts).min() > 1e-9  # by chance, under once in a million


def test_states_that_read_two_before_them_are_not_a_chain():
    program = """model { z[1] ~ dbern(p); z[2] ~ dbern(p); p ~ dunif(0, 1)
        for (t in 3:30) { z[t] ~ dbern((p + z[t - 1] + z[t - 2]) / 3); y[t] ~ dnorm(z[t], 1) } }"""
    assert "forward" not in str(cj.from_bugs(program, {"y": np.arange(30) % 2}).plan())


def test_replicates_do_not_change_the_rest_of_a_plan():
    program = """model { for (i in 1:600) { y[i] ~ dpois(exp(a[g[i]])); %s }
        for (j in 1:200) { a[j] ~ dnorm(m, tau) } m ~ dnorm(0, 1); tau ~ dexp(1) }"""
    data = {"y": np.arange(600) % 7, "g": np.arange(600) % 200 + 1}
    plain, both = (
        cj.from_bugs(program % line, data).plan() for line in ("", "again[i] ~ dpois(exp(a[g[i]]))")
    )
    assert both.explain("a") == plain.explain("a") and "again" in both.integrated


def test_the_graph_does_not_grow_with_the_rows():
    program = """model { e[1] <- 0; x[1] ~ dnorm(0, 1)
        for (i in 2:N) { y[i] ~ dnorm(m[i], tau); m[i] <- a[g[i]] + x[i] + b * e[i - 1]; e[i] <- y[i] - m[i]
          x[i] ~ dnorm(x[i - 1], 1); for (k in 1:n[i]) { c[i, k] ~ dpois(exp(a[k])) } }
        for (j in 1:3) { a[j] ~ dnorm(0, 1) } b ~ dunif(-1, 1); tau ~ dexp(1) }"""

    def size(rows):
        y, g = np.where(np.arange(rows) % 5 == 2, NA, np.sin(np.arange(rows))), np.arange(rows) % 3 + 1
        data = {"N": rows, "y": y, "g": g, "n": g, "c": np.arange(3 * rows).reshape(rows, 3) % 4}
        return node_count(cj.from_bugs(program, data))

    assert size(30) == size(900)


@pytest.mark.parametrize("example", STYLES, ids=lambda example: example.program.stem)
def test_programs_in_many_styles_have_a_plan(example):
    model = cj.from_bugs(example.program, example.data_file)
    plan = model.plan()
    assert model.structure.observations and plan.reduced.parameters
    if plan.steps and not any(one.distribution.discrete for one in plan.reduced.parameters.values()):
        assert_identity(plan)


@pytest.mark.parametrize("size", ["3 * z", "r * z", "ifelse(z, r, 0)"])
def test_a_negative_binomial_of_size_zero_is_zero(size):
    fit = cj.from_bugs(
        f"model {{ z ~ dbern(0.5); r ~ dunif(2.999, 3.001); y ~ dnegbin(0.5, {size}) }}", {"y": 0}
    ).fit(seed=1)
    assert_mean(fit, "z", 0.5**3 / (1 + 0.5**3))


def test_a_summary_that_a_loop_repeats_is_computed_once():
    """For each row by itself, these would need 3.2 billion numbers."""
    generator = np.random.default_rng(0)
    x, g = generator.normal(size=(40_000, 2)), generator.integers(2, size=40_000)
    program = """model {
      a ~ dnorm(0, 1)
      for (i in 1:N) {
        for (j in 1:2) { z[i, j] <- a * (x[i, j] - mean(x[, j])) / sd(x[, j]); w[i, j] <- exp(a * x[i, j]) }
        share[i] <- w[i, g[i]] / sum(w[1:n[g[i]], g[i]])
      }
    }"""
    model = cj.from_bugs(program, {"N": len(x), "x": x, "g": g + 1, "n": [30_000, 35_000]})
    assert np.allclose(quantity(model, "z", a=0.5), 0.5 * stats.zscore(x, ddof=1))
    w = np.exp(0.5 * x)
    totals = np.array([w[:30_000, 0].sum(), w[:35_000, 1].sum()])
    assert np.allclose(quantity(model, "share", a=0.5), w[np.arange(len(x)), g] / totals[g], atol=0)


def test_a_cycle_through_a_repeated_sum_is_found():
    program = "model { x[1] ~ dnorm(0, 1); for (i in c(3, 2)) { x[i] ~ dnorm(sum(x[1:2]), 1) } }"
    with pytest.raises(cj.ConjugoError, match=r"x\[2\] depends on itself"):
        cj.from_bugs(program)


def test_sum_is_a_distribution_as_dsum_is():
    fit = cj.from_bugs("model { a ~ dnorm(0, 1); b ~ dnorm(0, 1 / 3); y ~ sum(a, b) }", {"y": 2}).fit(seed=1)
    assert_mean(fit, "a", 0.5)


def test_a_change_point_whose_modes_trap_a_gibbs_sampler():
    """The intercept is at the change, so it must move with it."""
    x = np.linspace(-1, 1, 15)
    y = 0.5 - 0.4 * x - 0.6 * np.maximum(x, 0) + np.random.default_rng(0).normal(0, 0.04, 15)
    program = """model {
      k ~ dcat(p); a ~ dnorm(0, 1); b[1] ~ dnorm(0, 1); b[2] ~ dnorm(0, 1)
      for (i in 1:15) { y[i] ~ dnorm(a + b[1 + step(i - k - 0.5)] * (x[i] - x[k]), 625) }
    }"""
    designs = [np.c_[np.ones(15), np.minimum(x - at, 0), np.maximum(x - at, 0)] for at in x]
    logs = [stats.multivariate_normal(cov=one @ one.T + np.eye(15) / 625).logpdf(y) for one in designs]
    fit = cj.from_bugs(program, {"x": x, "y": y, "p": np.ones(15)}).fit(seed=1)
    assert_mean(fit, "k", special.softmax(logs) @ np.arange(1, 16))


@pytest.mark.parametrize("form", ["model {};", "code <- nimbleCode({})", "model = function() {}"])
def test_what_stands_around_the_braces(form):
    model = cj.from_bugs(form.format("{ a ~ dnorm(0, 4) }"))
    assert log_density(model, a=1.0) == pytest.approx(stats.norm(0, 0.5).logpdf(1))
