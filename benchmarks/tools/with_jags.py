"""The workloads in JAGS with its glm module: a process for each chain, two at a time."""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.meters import timed
from benchmarks.tools import Result
from benchmarks.workloads.classic import ELECTION_FACTORS


def _each_factor(text):
    return " ".join(text.replace("@", name) for name in ELECTION_FACTORS)


def _gamma_poisson(rate_prior):
    rows = "for (i in 1:N) { lam[i] ~ dgamma(a, b) y[i] ~ dpois(lam[i] * t[i]) }"
    return "a b lam", f"a ~ dexp(1) b ~ {rate_prior} {rows}"


# The variables to record, and the model.
MODELS = {
    "trivial": ("x", "x ~ dnorm(0, 1)"),
    "schools": (
        "mu tau theta",
        """mu ~ dnorm(0, 0.04) tau ~ dt(0, 0.04, 1) T(0,)
        for (j in 1:N) { z[j] ~ dnorm(0, 1) theta[j] <- mu + tau * z[j]
            y[j] ~ dnorm(theta[j], pow(sd[j], -2)) }""",
    ),
    "rats": (
        "m k theta",
        """m ~ dunif(0, 1) k ~ dpar(1.5, 1)
        for (i in 1:N) { theta[i] ~ dbeta(m * k, (1 - m) * k) y[i] ~ dbin(theta[i], n[i]) }""",
    ),
    "radon": (
        "mu beta tau sigma alpha",
        """mu ~ dnorm(0, 0.01) beta ~ dnorm(0, 0.01) tau ~ dnorm(0, 1) T(0,) sigma ~ dnorm(0, 1) T(0,)
        for (j in 1:max(county)) { alpha[j] ~ dnorm(mu, pow(tau, -2)) }
        for (i in 1:N) { y[i] ~ dnorm(alpha[county[i]] + beta * floor[i], pow(sigma, -2)) }""",
    ),
    "kidiq": (
        "beta sigma",
        """for (k in 1:4) { beta[k] ~ dnorm(0, 1e-6) } sigma ~ dt(0, 0.16, 1) T(0,)
        for (i in 1:N) { y[i] ~ dnorm(inprod(X[i,], beta), pow(sigma, -2)) }""",
    ),
    "wells": (
        "beta",
        "for (k in 1:4) { beta[k] ~ dnorm(0, 0.16) } for (i in 1:N) "
        "{ logit(p[i]) <- inprod(X[i,], beta) y[i] ~ dbern(p[i]) }",
    ),
    "mixture": (
        "mu sigma theta",
        """theta ~ dbeta(5, 5)
        for (k in 1:2) { mu[k] ~ dnorm(0, 0.25) sigma[k] ~ dnorm(0, 0.25) T(0,) }
        for (i in 1:N) { z[i] ~ dbern(1 - theta) y[i] ~ dnorm(mu[z[i] + 1], pow(sigma[z[i] + 1], -2)) }""",
    ),
    "poisgamma": _gamma_poisson("dexp(1)"),
    "pumps": _gamma_poisson("dgamma(0.1, 1)"),
    "election": (
        "beta " + _each_factor("sd_@ u_@"),
        f"""for (k in 1:5) {{ beta[k] ~ dnorm(0, 1e-4) }}
        {_each_factor("sd_@ ~ dunif(0, 100) for (j in 1:max(@)) { u_@[j] ~ dnorm(0, pow(sd_@, -2)) }")}
        for (i in 1:N) {{
            logit(p[i]) <- inprod(X[i,], beta) {_each_factor("+ u_@[@[i]]")}
            y[i] ~ dbin(p[i], n[i])
        }}""",
    ),
}


def _starts(name, data):
    """Left to itself, JAGS puts every row of the mixture in one component, and the labels then switch."""
    if name == "mixture":
        return {"mu": np.array([-2, 2]), "z": (data["y"] > 0).astype(int)}
    return {f"sd_{factor}": 1 for factor in ELECTION_FACTORS} if name == "election" else {}


def _dump(fields):
    def text(value):
        numbers = f"c({','.join(map(str, np.ravel(value, order='F').tolist()))})"
        return f"structure({numbers}, .Dim=c{np.shape(value)})" if np.ndim(value) > 1 else numbers

    return "".join(f'"{name}" <- {text(value)}\n' for name, value in fields.items())


def _chain(folder, name, data, draws, seed):
    starts = _dump(_starts(name, data) | {".RNG.seed": seed}) + '".RNG.name" <- "base::Mersenne-Twister"\n'
    (folder / f"{seed}.starts").write_text(starts)
    commands = [
        "load glm",
        'model in "model"',
        'data in "data"',
        "compile",
        f'parameters in "{seed}.starts"',
        "initialize",
    ]
    commands += [f"update {draws}", *(f"monitor {variable}" for variable in MODELS[name][0].split())]
    (folder / f"{seed}.script").write_text(
        "\n".join([*commands, f"update {draws}", f'coda *, stem("out{seed}")', "exit", ""])
    )
    subprocess.run(["jags", f"{seed}.script"], cwd=folder, check=True, capture_output=True)
    rows = np.loadtxt(folder / f"out{seed}chain1.txt", usecols=1).reshape(-1, draws)
    owners = np.array(re.findall(r"^\w+", (folder / f"out{seed}index.txt").read_text(), re.MULTILINE))
    return {variable: rows[owners == variable].T.squeeze() for variable in MODELS[name][0].split()}


def run(problem, chains, draws, seed):
    name, data = problem.name, problem.data
    if name not in MODELS:
        return None
    fields = {key: values + (key in ("county", *ELECTION_FACTORS)) for key, values in data.items()}
    with tempfile.TemporaryDirectory() as path:
        folder = Path(path)
        (folder / "model").write_text(f"model {{ {MODELS[name][1]} }}")
        (folder / "data").write_text(_dump(fields | {"N": len(data.get("y", ()))}))
        runs, seconds = timed(
            lambda: [_chain(folder, name, data, draws, 10 * seed + at) for at in range(chains)]
        )
    return Result({variable: np.stack([one[variable] for one in runs]) for variable in runs[0]}, seconds)
