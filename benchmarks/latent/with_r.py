"""Formulas beside R's point estimates, and volatility beside stochvol. R and its packages are optional."""

import os

import numpy as np

import conjugo as cj
from benchmarks.meters import timed_fit
from benchmarks.rscript import r_table, rscript
from benchmarks.workloads.latent import returns
from conjugo.results.convergence import convergence

# The package and data set, the formula, conjugo's family, and R's call.
FORMULAS = {
    "VerbAgg": (
        "lme4",
        "r2 ~ Anger + Gender + btype + situ + (1|id) + (1|item)",
        "bernoulli",
        "glmer(f, d, binomial)",
    ),
    "grouseticks": (
        "lme4",
        "TICKS ~ factor(YEAR) + scale(HEIGHT) + (1|BROOD) + (1|INDEX) + (1|LOCATION)",
        "poisson",
        "glmer(f, d, poisson)",
    ),
    "InstEval": ("lme4", "y ~ service + (1|s) + (1|d) + (1|dept)", "normal", "lmer(f, d, REML = FALSE)"),
    "Owls": (
        "glmmTMB",
        "SiblingNegotiation ~ FoodTreatment * SexParent + offset(log(BroodSize)) + (1|Nest)",
        "zero_inflated_negative_binomial",
        "glmmTMB(f, d, nbinom2, ziformula = ~1)",
    ),
    "Salamanders": (
        "glmmTMB",
        "count ~ spp + mined + (1|site)",
        "zero_inflated_negative_binomial",
        "glmmTMB(f, d, nbinom2, ziformula = ~1)",
    ),
}


def beside_point_estimate(name, seed):
    """R's seconds and log likelihood, those of `empirical_bayes`, and seconds per 1,000 effective draws."""
    package, formula, family, call = FORMULAS[name]
    setup = f"library({package}); d <- {name}; f <- {formula};"
    if (table := r_table(package, name)) is None:
        return None
    # The second fit is timed, as the first loads code.
    runs = "1" if name == "InstEval" else "1:2"
    seconds, likelihood = rscript(
        f"{setup} for (i in {runs}) t <- system.time(m <- {call}); cat(t[1] + t[2], logLik(m))"
    ).split()
    estimate, own = timed_fit(lambda: cj.regress(formula, table, family=family).empirical_bayes())
    verdict, sampling = timed_fit(
        lambda: cj.regress(formula, table, family=family).fit(seed=seed).diagnostics
    )
    cost = f"{1000 * sampling / verdict.min_ess:.2g}{'' if verdict.ok else ' (not ok)'}"
    return (
        f"{float(seconds):.2g}",
        f"{float(likelihood):.2f}",
        f"{own:.2g}",
        f"{estimate.objective:.2f}",
        cost,
    )


def stochvol(seed):
    """Seconds per 1,000 effective draws of its slowest parameter. STOCHVOL may name another Rscript."""
    code = f"""library(stochvol); set.seed({seed}); y <- scan("stdin", quiet = TRUE)
        t <- system.time(s <- svsample(y, draws = 20000, burnin = 1000, keeptime = "last", quiet = TRUE))
        cat(t[1] + t[2], t(as.matrix(s$para)[, c("mu", "phi", "sigma")]))"""
    if (text := rscript(code, " ".join(map(str, returns())), os.environ.get("STOCHVOL", "Rscript"))) is None:
        return None
    seconds, *draws = map(float, text.split())
    return 1000 * seconds / convergence(np.reshape(draws, (1, -1, 3))).ess_bulk.min()
