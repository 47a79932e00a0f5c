"""How often fit.check() fails a right model, and catches a wrong one: python scripts/check_rates.py 100"""

import sys
import warnings
from collections import Counter

import numpy as np

import conjugo as cj

ROWS = 200


def table(random):
    """Two predictors, 20 groups with their effects, and standard normal noise."""
    x, z, noise = random.normal(size=(3, ROWS))
    group = random.integers(20, size=ROWS)
    return {"x": x, "z": z, "g": group, "effect": random.normal(size=20)[group], "noise": noise}


def series(noise, correlation):
    return np.convolve(noise, correlation ** np.arange(50))[:ROWS]


def rate(d):
    return np.exp(1 + 0.4 * d["x"])


def chance(logits):
    return 1 / (1 + np.exp(-logits))


LINE = "y ~ x + z"
RIGHT = {
    "normal": (LINE, "normal", lambda d, r: d["x"] + d["noise"]),
    "normal, groups": (f"{LINE} + (1 | g)", "normal", lambda d, r: d["x"] + d["effect"] + d["noise"]),
    "lognormal": (LINE, "lognormal", lambda d, r: np.exp(0.5 * (d["x"] + d["noise"]))),
    "Poisson": (LINE, "poisson", lambda d, r: r.poisson(rate(d))),
    "negative binomial": (LINE, "negative_binomial", lambda d, r: r.poisson(rate(d) * r.gamma(2, 0.5, ROWS))),
    "binary": (LINE, "bernoulli", lambda d, r: r.binomial(1, chance(d["x"]))),
    "rare events": (LINE, "bernoulli", lambda d, r: r.binomial(1, chance(d["x"] - 3))),
}
WRONG = {
    "sd doubles in 2 sd of x": (LINE, "normal", lambda d, r: d["x"] + 2 ** (d["x"] / 2) * d["noise"]),
    "missed curve": (LINE, "normal", lambda d, r: d["x"] + 0.4 * d["x"] ** 2 + d["noise"]),
    "missed curve, binary": (LINE, "bernoulli", lambda d, r: r.binomial(1, chance(d["x"] ** 2 - 1))),
    "overdispersion": (LINE, "poisson", lambda d, r: r.poisson(rate(d) * r.gamma(4, 0.25, ROWS))),
    "15% more zeros": (LINE, "poisson", lambda d, r: r.poisson(rate(d)) * (r.random(ROWS) > 0.15)),
    "autocorrelation 0.35": (LINE, "normal", lambda d, r: d["x"] + series(d["noise"], 0.35)),
    "missing group effect": (LINE, "normal", lambda d, r: d["x"] + 0.6 * d["effect"] + d["noise"]),
}


def failed_checks(case, seed):
    formula, family, response = case
    random = np.random.default_rng([seed, *formula.encode(), *family.encode()])
    data = table(random)
    data["y"] = response(data, random)
    found = cj.regress(formula, data, family=family).fit(seed=seed).check(data, by="g")
    return [row["check"] for row in found.rows() if row["fails"]]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    runs = int(sys.argv[1])
    for cases, count in ((RIGHT, runs), (WRONG, runs // 3)):
        for name, case in cases.items():
            failures = [failed_checks(case, seed) for seed in range(count)]
            commonest = Counter(check for checks in failures for check in checks).most_common(4)
            print(f"{name}: {sum(map(bool, failures))} of {count} fail. {commonest}", flush=True)
