"""Simulated data and a model of each kind, at any number of rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

import conjugo as cj

GROUP_SIZE = 50


@dataclass(frozen=True)
class Subject:
    """`later` holds a tenth as many new rows, and `plots` the kinds of plot that suit only this model."""

    build: Callable[[], cj.Model]
    rows: pd.DataFrame
    later: pd.DataFrame
    plots: tuple[str, ...] = ()
    formula: str = ""


def _split(columns: dict[str, np.ndarray], count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    frame = pd.DataFrame(columns)
    return frame[:count], frame[count:].reset_index(drop=True)


def _regression(formula, columns, count, plots=(), family="normal") -> Subject:
    rows, later = _split(columns, count)
    return Subject(lambda: cj.regress(formula, rows, family), rows, later, plots, formula)


def _predictors(count: int) -> tuple[np.random.Generator, np.ndarray]:
    random = np.random.default_rng(count)
    return random, random.uniform(0, 4, count + count // 10)


def _grouped(count: int) -> tuple[np.random.Generator, dict[str, np.ndarray], np.ndarray]:
    random, x = _predictors(count)
    group, arm = random.integers(count // GROUP_SIZE, size=len(x)), random.choice(["a", "b", "c"], len(x))
    mean = 0.5 * x - 1 + 0.3 * (arm == "b") + random.normal(0, 0.7, count // GROUP_SIZE)[group]
    return random, {"x": x, "arm": arm, "g": group}, mean


def normal_mixed(count: int) -> Subject:
    random, columns, mean = _grouped(count)
    return _regression("y ~ x + arm + (1 | g)", columns | {"y": random.normal(mean)}, count, ("shrinkage",))


def binary_mixed(count: int) -> Subject:
    random, columns, mean = _grouped(count)
    columns["y"] = random.binomial(1, expit(mean))
    return _regression("y ~ x + arm + (1 | g)", columns, count, ("shrinkage", "calibration"), "bernoulli")


def smooth(count: int) -> Subject:
    random, x = _predictors(count)
    return _regression("y ~ s(x)", {"x": x, "y": random.normal(np.sin(2 * x), 0.5)}, count)


def series(count: int) -> Subject:
    """Each row has an unknown of its own, so it has a tenth of the others' rows."""
    count //= 10
    random, x = _predictors(count)
    y = random.normal(0.5 * x + random.normal(0, 0.2, len(x)).cumsum(), 0.5)
    columns = {"x": x, "t": np.arange(len(x)), "y": y}
    return _regression("y ~ x + rw(t)", columns, count, ("series", "autocorrelation"))


def survival(count: int) -> Subject:
    random, x = _predictors(count)
    lasted, watched = np.exp(0.3 * x) * random.weibull(1.5, len(x)), random.uniform(1, 6, len(x))
    columns = {"x": x, "y": np.minimum(lasted, watched), "seen": lasted < watched}
    return _regression("y | event(seen) ~ x", columns, count, ("survival",), "weibull")


def hand_written(count: int) -> Subject:
    random, x = _predictors(count)
    rows, later = _split({"x": x, "y": 3 * x / (0.8 + x) + 0.4 * random.standard_t(5, len(x))}, count)

    def build() -> cj.Model:
        m = cj.Model()
        dose = m.data("x", rows["x"])
        top, half = m.param("top", cj.Normal(0, 10)), m.param("half", cj.LogNormal(0, 1))
        m.observe("y", cj.StudentT(5, top * dose / (half + dose), m.param("sd", cj.HalfNormal(2))), rows["y"])
        return m

    return Subject(build, rows, later)


MODELS = {one.__name__: one for one in (normal_mixed, binary_mixed, smooth, series, survival, hand_written)}
