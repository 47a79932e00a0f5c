"""Random variates. Each is NaN where its parameters are invalid."""

import math
from typing import Any

from conjugo.native.export import kernel
from conjugo.numerics.kernels.random import normal, uniform


@kernel
def log_gamma(random: Any, shape: float) -> float:
    """The log of a Gamma(shape, 1) variate (Marsaglia and Tsang 2000), which no small shape can underflow."""
    if not 0.0 < shape < math.inf:
        return math.nan
    boost = 0.0
    if shape < 1.0:
        boost = math.log(uniform(random)) / shape
        shape += 1.0
    centre = shape - 1.0 / 3.0
    slope = 1.0 / math.sqrt(9.0 * centre)
    while True:
        noise = normal(random)
        step, square, level = slope * noise, noise * noise, uniform(random)
        if step <= -1.0:
            continue
        if level < 1.0 - 0.0331 * square * square or math.log(level) < 0.5 * square + centre * (
            3.0 * math.log1p(step) - step * (3.0 + step * (3.0 + step))
        ):
            return boost + math.log(centre * (1.0 + step) * (1.0 + step) * (1.0 + step))


@kernel
def _excess(random: Any, start: float, width: float) -> float:
    """How far a standard normal lies past `start` >= 0, given that this is at most `width` (Robert 1995)."""
    rate = 0.5 * (start + math.sqrt(start * start + 4.0)) if start < 1e100 else start
    while True:
        if width * rate < 1.0:
            excess = width * uniform(random)
            penalty = excess * (start + 0.5 * excess)
        else:
            excess = -math.log(uniform(random)) / rate
            penalty = 0.5 * (excess - 1.0 / rate) * (excess - 1.0 / rate)
        level = uniform(random)
        if excess <= width and (level < 1.0 - penalty or level < math.exp(-penalty)):
            return excess


@kernel
def truncated_normal(random: Any, mean: float, sd: float, low: float, high: float) -> float:
    """A tail is measured from its limit, so that no digits are lost however far away the mean is."""
    start, end, width = (low - mean) / sd, (high - mean) / sd, (high - low) / sd
    if not (0.0 < sd < math.inf and width > 0.0 and start < math.inf and end > -math.inf):
        return math.nan
    if start >= 0.0:
        return min(low + sd * _excess(random, start, width), high)
    if end <= 0.0:
        return max(high - sd * _excess(random, -end, width), low)
    while True:
        if width > 2.5:
            noise = normal(random)
            if start <= noise <= end:
                return min(max(mean + sd * noise, low), high)
        else:
            share = uniform(random)
            noise = start + width * share
            if math.log(uniform(random)) < -0.5 * noise * noise:
                return min(low + (high - low) * share, high)


@kernel
def log_dirichlet(random: Any, values: Any, size: int) -> None:
    """Replace concentrations with the logs of a probability vector."""
    peak, total = -math.inf, 0.0
    for index in range(size):
        values[index] = log_gamma(random, values[index])
        peak = max(peak, values[index])
    for index in range(size):
        total += math.exp(values[index] - peak)
    for index in range(size):
        values[index] = (values[index] - peak) - math.log(total)
