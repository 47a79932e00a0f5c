"""The reference posteriors of posteriordb, as conjugo models."""

import json
import re

import numpy as np

import conjugo as cj
from support.checks import assert_moments


def linear(response, predictors, beta=None, sigma=None):
    def build(d):
        m = cj.Model()
        design = np.column_stack(np.broadcast_arrays(*predictors(d)))
        coefficients = m.param("beta", beta or cj.Flat(), shape=design.shape[1])
        m.observe(
            "r", cj.Normal(design @ coefficients, m.param("sigma", sigma or cj.HalfFlat())), response(d)
        )
        return m

    return build


def autoregression(d):
    m, order, y = cj.Model(), int(d.K), d.y
    alpha, beta = m.param("alpha", cj.Normal(0, 10)), m.param("beta", cj.Normal(0, 10), shape=order)
    mean = alpha + sum(beta[k] * y[order - k - 1 : -k - 1] for k in range(order))
    m.observe("y", cj.Normal(mean, m.param("sigma", cj.HalfCauchy(2.5))), y[order:])
    return m


def diamonds(d):
    m, centred = cj.Model(), d.X[:, 1:] - d.X[:, 1:].mean(axis=0)
    mean = m.param("Intercept", cj.StudentT(3, 8, 10)) + centred @ m.param("b", cj.Normal(0, 1), shape=24)
    m.observe("Y", cj.Normal(mean, m.param("sigma", cj.HalfStudentT(3, 10))), d.Y)
    return m


def schools(d):
    m = cj.Model()
    mu, tau = m.param("mu", cj.Normal(0, 5)), m.param("tau", cj.HalfCauchy(5))
    m.observe(
        "y", cj.Normal(m.derive("theta", mu + tau * m.param("z", cj.Normal(0, 1), shape=8)), d.sigma), d.y
    )
    return m


def gaussian_process(d):
    m = cj.Model()
    rho, alpha = m.param("rho", cj.Gamma(25, rate=4)), m.param("alpha", cj.HalfNormal(2))
    kernel = alpha**2 * cj.exp(-((d.x[:, None] - d.x) ** 2) / (2 * rho**2))
    covariance = kernel + m.param("sigma", cj.HalfNormal(1)) * np.eye(len(d.x))
    m.observe("y", cj.MultivariateNormal(np.zeros(len(d.x)), cov=covariance), d.y)
    return m


def motorcycle(d):
    m = cj.Model()

    def smooth(suffix, basis, frequencies):
        sd = m.param(f"sdgp{suffix}_1", cj.HalfStudentT(3, 36))
        length = m.param(f"lscale{suffix}_1", cj.InverseGamma(1.124909, scale=0.0177))
        weights = (
            sd * cj.sqrt(np.sqrt(2 * np.pi) * length) * cj.exp(-(length**2) * frequencies[:, 0] ** 2 / 4)
        )
        return basis @ (weights * m.param(f"zgp{suffix}_1", cj.Normal(0, 1), shape=len(frequencies)))

    mean = m.param("Intercept", cj.StudentT(3, -13, 36)) + smooth("", d.Xgp_1, d.slambda_1)
    log_sd = m.param("Intercept_sigma", cj.StudentT(3, 0, 10)) + smooth(
        "_sigma", d.Xgp_sigma_1, d.slambda_sigma_1
    )
    m.observe("Y", cj.Normal(mean, cj.exp(log_sd)), d.Y)
    return m


def scores(predictors, sigma=None):
    return linear(lambda d: d.kid_score, predictors, sigma=sigma)


def log_earnings(predictors):
    return linear(lambda d: np.log(d.earn), predictors)


def with_product(one, other):
    return [1, one, other, one * other]


def bush(d):
    return [d.diam1, d.diam2, d.canopy_height, d.total_height, d.density]


def voters(d):
    ages = [d.age_discrete == age for age in (2, 3, 4)]
    return [1, d.real_ideo, d.race_adj, *ages, d.educ1, d.gender, d.income]


MODELS = {
    "arK-arK": autoregression,
    "diamonds-diamonds": diamonds,
    "earnings-earn_height": linear(lambda d: d.earn, lambda d: [1, d.height]),
    "earnings-logearn_height": log_earnings(lambda d: [1, d.height]),
    "earnings-logearn_height_male": log_earnings(lambda d: [1, d.height, d.male]),
    "earnings-logearn_interaction": log_earnings(lambda d: with_product(d.height, d.male)),
    "eight_schools-eight_schools_noncentered": schools,
    "gp_pois_regr-gp_regr": gaussian_process,
    "kidiq-kidscore_interaction": scores(lambda d: with_product(d.mom_hs, d.mom_iq), cj.HalfCauchy(2.5)),
    "kidiq-kidscore_momhs": scores(lambda d: [1, d.mom_hs], cj.HalfCauchy(2.5)),
    "kidiq-kidscore_momiq": scores(lambda d: [1, d.mom_iq], cj.HalfCauchy(2.5)),
    "kidiq_with_mom_work-kidscore_interaction_c": scores(
        lambda d: with_product(d.mom_hs - d.mom_hs.mean(), d.mom_iq - d.mom_iq.mean())
    ),
    "kidiq_with_mom_work-kidscore_mom_work": scores(
        lambda d: [1, *(d.mom_work == kind for kind in (2, 3, 4))]
    ),
    "mcycle_gp-accel_gp": motorcycle,
    "mesquite-logmesquite": linear(lambda d: np.log(d.weight), lambda d: [1, *np.log(bush(d)), d.group]),
    "mesquite-logmesquite_logvolume": linear(
        lambda d: np.log(d.weight), lambda d: [1, np.log(d.diam1 * d.diam2 * d.canopy_height)]
    ),
    "mesquite-mesquite": linear(lambda d: d.weight, lambda d: [1, *bush(d), d.group]),
    **{f"nes{year}-nes": linear(lambda d: d.partyid7, voters) for year in (1972, 1980, 1992, 2000)},
    "sblrc-blr": linear(lambda d: d.y, lambda d: d.X.T, cj.Normal(0, 10), cj.HalfNormal(10)),
}


class Fields:
    def __init__(self, folder):
        for name, values in json.loads((folder / "data.json").read_text()).items():
            setattr(self, name, np.array(values, dtype=float))


def assert_matches_reference(fit, folder):
    for row, reference in json.loads((folder / "reference.json").read_text())["parameters"].items():
        name, position = re.fullmatch(r"(\w+)(?:\[(\d+)\])?", row).groups()
        marginal = fit[name].at(int(position) - 1) if position else fit[name]
        if exact := reference.get("exact"):
            assert_moments(marginal, exact["mean"], exact["sd"], 1e-4 * exact["sd"], 1e-4 * exact["sd"])
            continue
        # The reference's error in an sd: sd * sqrt((kurtosis - 1) / (4 n)), with n its effective draws.
        kurtosis = np.mean(((marginal.draws - marginal.mean()) / marginal.sd()) ** 4)
        sd_error = reference["mcse_mean"] * np.sqrt((kurtosis - 1) / 4)
        assert_moments(marginal, reference["mean"], reference["sd"], reference["mcse_mean"], sd_error)
