"""Default fits of formulas, beside rstanarm where it has the model: python -m benchmarks.formulas [NAME ...]

Times are processor seconds, from the data frame to the diagnostics. Each tool has its own default priors.
rstanarm runs one chain, and has no compiling to do.
"""

import statistics
import sys
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np

import conjugo as cj
from benchmarks.meters import timed_fit
from benchmarks.rscript import r_table, rscript
from benchmarks.tables import figure, print_header, print_row
from conjugo.results.convergence import convergence


class Case(NamedTuple):
    data: str
    formula: str
    family: str = "normal"
    rstanarm: str = ""  # its call, in which f is the formula and d the data
    nonlinear: bool = False


_CURVE = (
    "Dose * exp(lKe + lKa - lCl) * (exp(-exp(lKe) * Time) - exp(-exp(lKa) * Time)) / (exp(lKa) - exp(lKe))"
)
_LUNG = "Surv(time, status == 2) ~ age + sex + ph.ecog"
CASES = {
    "kidiq": Case("rstanarm::kidiq", "kid_score ~ mom_hs * mom_iq", "normal", "stan_glm(f, gaussian, d"),
    "wells": Case(
        "rstanarm::wells", "switch ~ dist + arsenic + educ", "bernoulli", "stan_glm(f, binomial, d"
    ),
    "roaches": Case(
        "rstanarm::roaches",
        "y ~ roach1 + treatment + senior + offset(log(exposure2))",
        "negative_binomial",
        "stan_glm(f, neg_binomial_2, d",
    ),
    "sleep": Case("lme4::sleepstudy", "Reaction ~ Days + (Days | Subject)", "normal", "stan_lmer(f, d"),
    "chicks": Case(
        "datasets::ChickWeight", "weight ~ Time * factor(Diet) + (Time | Chick)", "normal", "stan_lmer(f, d"
    ),
    "cattle": Case(
        "lme4::cbpp",
        "cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)",
        "binomial",
        "stan_glmer(f, d, binomial",
    ),
    "aggression": Case(
        "lme4::VerbAgg",
        "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)",
        "bernoulli",
        "stan_glmer(f, d, binomial",
    ),
    "ticks": Case(
        "lme4::grouseticks",
        "TICKS ~ factor(YEAR) + cHEIGHT + (1 | BROOD) + (1 | INDEX) + (1 | LOCATION)",
        "poisson",
        "stan_glmer(f, d, poisson",
    ),
    "helmet": Case("MASS::mcycle", "accel ~ s(times, k = 20)", "normal", "stan_gamm4(f, data = d"),
    "helmet's sd": Case("MASS::mcycle", "accel ~ s(times, k = 20); sigma ~ s(times)"),
    "salamanders": Case("glmmTMB::Salamanders", "count ~ spp + mined + (1 | site); zi ~ mined", "zinb"),
    "owls": Case(
        "glmmTMB::Owls",
        "SiblingNegotiation ~ FoodTreatment * SexParent + offset(log(BroodSize)) + (1 | Nest)",
        "zinb",
    ),
    "ovary": Case(
        "nlme::Ovary", "follicles ~ sin(2 * pi * Time) + cos(2 * pi * Time) + (1 | Mare) + ar(Time, Mare)"
    ),
    "theophylline": Case(
        "datasets::Theoph", f"conc ~ {_CURVE}; lKe ~ 1; lKa + lCl ~ 1 + (1 | Subject)", nonlinear=True
    ),
    "lung, Weibull": Case("survival::lung", _LUNG, "weibull"),
    "lung, Cox": Case("survival::lung", _LUNG, "cox"),
    "kidney": Case("survival::kidney", "Surv(time, status) ~ age + sex + (1 | id)", "cox"),
    "exercise": Case("MASS::survey", "Exer ~ Age + Pulse", "categorical"),
}


def _rstanarm(case, seed):
    """Seconds per 1,000 effective draws of its slowest parameter."""
    text = rscript(f"""library(rstanarm); d <- {case.data}; f <- {case.formula}
        t <- system.time(m <- {case.rstanarm}, chains = 1, refresh = 0, seed = {seed}))
        cat(t[1] + t[2], t(as.matrix(m)))""")
    if text is None:
        return None
    seconds, *draws = map(float, text.split())
    return 1000 * seconds / np.nanmin(convergence(np.reshape(draws, (1, 1000, -1))).ess_bulk)


def _verdict(case, table, seed):
    return cj.regress(case.formula, table, case.family, nonlinear=case.nonlinear).fit(seed=seed).diagnostics


def main(names, seed=1):
    warnings.simplefilter("ignore")
    print_header("Data", "Family", "Seconds", "ok", "Per 1,000", "rstanarm", "Lead")
    leads = []
    for name in names or CASES:
        case = CASES[name]
        if (table := r_table(*case.data.split("::"))) is None:
            continue
        verdict, seconds = timed_fit(partial(_verdict, case, table, seed))
        ours, theirs = 1000 * seconds / verdict.min_ess, case.rstanarm and _rstanarm(case, seed)
        leads += [theirs / ours] if theirs else []
        peer = [figure(theirs), f"{figure(leads[-1])}x"] if theirs else ["", ""]
        print_row(name, case.family, figure(seconds), "yes" if verdict.ok else "no", figure(ours), *peer)
    if leads:
        print(f"\nThe geometric mean lead is {statistics.geometric_mean(leads):.0f}x.")


if __name__ == "__main__":
    main(sys.argv[1:])
