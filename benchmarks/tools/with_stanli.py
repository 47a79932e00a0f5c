"""The workloads in Stan, vectorised, with its GLM functions and non-centred where that helps."""

import re
import warnings

import numpy as np
import stanli

from benchmarks.meters import timed
from benchmarks.tools import Result
from benchmarks.workloads.classic import ELECTION_FACTORS


def _each_factor(text):
    return "\n".join(text.replace("@", name) for name in ELECTION_FACTORS)


LOGISTIC = """
    data { int N; int K; matrix[N, K] X; array[N] int y; }
    parameters { vector[K] beta; }
    model { beta ~ normal(0, 2.5); y ~ bernoulli_logit_glm(X, 0, beta); }"""
MODELS = {
    "trivial": "parameters { real x; } model { x ~ normal(0, 1); }",
    "schools": """
        data { vector[8] y; vector[8] se; }
        parameters { real mu; real<lower=0> tau; vector[8] z; }
        transformed parameters { vector[8] theta = mu + tau * z; }
        model { mu ~ normal(0, 5); tau ~ cauchy(0, 5); z ~ std_normal(); y ~ normal(theta, se); }""",
    "rats": """
        data { int N; array[N] int y; array[N] int n; }
        parameters { real<lower=0, upper=1> m; real<lower=1> k; vector<lower=0, upper=1>[N] theta; }
        model { k ~ pareto(1, 1.5); theta ~ beta(m * k, (1 - m) * k); y ~ binomial(n, theta); }""",
    "radon": """
        data { int N; int J_county; array[N] int county; vector[N] storey; vector[N] y; }
        parameters { real mu; real beta; real<lower=0> tau; real<lower=0> sigma; vector[J_county] alpha; }
        model {
            mu ~ normal(0, 10); beta ~ normal(0, 10); tau ~ normal(0, 1); sigma ~ normal(0, 1);
            alpha ~ normal(mu, tau); y ~ normal(alpha[county] + beta * storey, sigma);
        }""",
    "kidiq": """
        data { int N; int K; matrix[N, K] X; vector[N] y; }
        parameters { vector[K] beta; real<lower=0> sigma; }
        model { beta ~ normal(0, 1000); sigma ~ cauchy(0, 2.5); y ~ normal_id_glm(X, 0, beta, sigma); }""",
    "wells": LOGISTIC,
    "logit100k": LOGISTIC,
    "mixture": """
        data { int N; vector[N] y; }
        parameters { ordered[2] mu; vector<lower=0>[2] sigma; real<lower=0, upper=1> theta; }
        model {
            mu ~ normal(0, 2); sigma ~ normal(0, 2); theta ~ beta(5, 5);
            for (i in 1:N)
                target += log_mix(theta, normal_lpdf(y[i] | mu[1], sigma[1]),
                                  normal_lpdf(y[i] | mu[2],
                sigma[2])); }""",
    "poisgamma": """
        data { int N; array[N] int y; vector[N] t; }
        parameters { real<lower=0> a; real<lower=0> b; vector<lower=0>[N] lam; }
        model { a ~ exponential(1); b ~ exponential(1); lam ~ gamma(a, b); y ~ poisson(lam .* t); }""",
    "election": f"""
        data {{ int N; matrix[N, 5] X; array[N] int y; array[N] int n;
            {_each_factor("int J_@; array[N] int @;")} }}
        parameters {{ vector[5] beta; {_each_factor("real<lower=0, upper=100> sd_@; vector[J_@] z_@;")} }}
        transformed parameters {{ {_each_factor("vector[J_@] u_@ = sd_@ * z_@;")} }}
        model {{
            beta ~ normal(0, 100); {_each_factor("z_@ ~ std_normal();")}
            y ~ binomial_logit(n, X * beta {_each_factor("+ u_@[@]")});
        }}""",
    "garch": """
        data { int N; vector[N] y; }
        parameters {
            real mu; real<lower=0> alpha0; real<lower=0, upper=1> alpha1; real<lower=0, upper=1 - alpha1>
            beta1; }
        model {
            vector[N] v; v[1] = 0.25;
            for (i in 2:N) v[i] = alpha0 + alpha1 * square(y[i - 1] - mu) + beta1 * v[i - 1];
            y ~ normal(mu, sqrt(v));
        }""",
    "hmm": """
        data { int N; vector[N] y; }
        parameters { array[2] simplex[2] theta; ordered[2] mu; }
        model {
            vector[N] first = -0.5 * square(y - mu[1]); vector[N] second = -0.5 * square(y - mu[2]);
            array[2] vector[2] moves = log(theta); real a = first[1]; real b = second[1];
            for (i in 2:N) {
                real next = log_sum_exp(a + moves[1, 1], b + moves[2, 1]) + first[i];
                b = log_sum_exp(a + moves[1, 2], b + moves[2, 2]) + second[i]; a = next;
            }
            mu ~ normal([3, 10]', 1); target += log_sum_exp(a, b);
        }""",
    "gp": """
        data { int N; array[N] real x; vector[N] y; }
        parameters { real<lower=0> rho; real<lower=0> alpha; real<lower=0> sigma; }
        model {
            rho ~ gamma(25, 4); alpha ~ normal(0, 2); sigma ~ normal(0, 1);
            y ~ multi_normal_cholesky(
                rep_vector(0, N), cholesky_decompose(add_diag(gp_exp_quad_cov(x, alpha, rho), sigma)));
        }""",
}
_RENAMED = {"floor": "storey", "sd": "se"}  # Stan has functions of these names


def _stan_data(data):
    fields = {_RENAMED.get(name, name): values for name, values in data.items()}
    for name in data.keys() & {"county", *ELECTION_FACTORS}:
        fields |= {name: data[name] + 1, f"J_{name}": int(data[name].max()) + 1}
    return fields | {"N": len(data.get("y", ())), "K": np.shape(data.get("X", [[]]))[1]}


def run(problem, chains, draws, seed, fast_math=False):
    if (program := problem.program or MODELS.get(problem.name)) is None:
        return None
    data = problem.data if problem.program else _stan_data(problem.data)
    with warnings.catch_warnings(action="ignore"):
        model, setup = timed(lambda: stanli.Model(stan_code=program, data=data, fast_math=fast_math))
        fit, seconds = timed(
            lambda: model.sample(chains=chains, seed=seed, warmup=draws, samples=draws, refresh=0)
        )
    declared = re.search(r"(?<!transformed )parameters\s*\{(.*?)\}", program, re.DOTALL)[1]
    values = {name: fit.draws(name) for name in fit.variables if re.search(rf"\b{name}\s*[;,]", declared)}
    return Result(values, seconds, setup, int(fit["divergent__"].sum()))
