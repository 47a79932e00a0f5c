"""Small native targets with known answers. Each reads its constants from the context."""

from functools import cache
from types import SimpleNamespace

import numba
import numpy as np

POINTER = numba.types.CPointer(numba.float64)


@cache
def compiled(function):
    return numba.cfunc(numba.float64(POINTER, POINTER, POINTER), error_model="numpy")(function)


class Native:
    """The context is the dimension followed by the constants."""

    def __init__(self, function, dimension, *constants):
        self.function, self.dimension = compiled(function), dimension
        self.constants = np.concatenate([[dimension], *constants], axis=None, dtype=float)

    def instance(self):
        constants = self.constants.copy()
        return SimpleNamespace(
            address=self.function.address, context=constants.ctypes.data, constants=constants
        )


def _normal(x, gradient, data):
    size, total = int(data[0]), 0.0
    for row in range(size):
        gradient[row] = 0.0
        for column in range(size):
            gradient[row] -= data[1 + size + row * size + column] * (x[column] - data[1 + column])
        total += 0.5 * gradient[row] * (x[row] - data[1 + row])
    return total


def normal(mean, sd, correlation):
    return Native(_normal, len(mean), mean, np.linalg.inv(correlation) / np.outer(sd, sd))


def _spiked(x, gradient, data):
    size, along, total = int(data[0]), 0.0, 0.0
    for index in range(size):
        along += x[index] / data[2 + index] / size
    for index in range(size):
        standard = x[index] / data[2 + index]
        gradient[index] = -(standard - data[1] * along) / data[2 + index]
        total += 0.5 * gradient[index] * x[index]
    return total


def spiked(scale, variance):
    """x / scale is standard normal, except that it has `variance` along (1, ..., 1)."""
    return Native(_spiked, len(scale), 1 - 1 / variance, scale)


def _student(x, gradient, data):
    total = 0.0
    for index in range(int(data[0])):
        total -= 0.5 * (data[1] + 1) * np.log1p(x[index] ** 2 / data[1])
        gradient[index] = -(data[1] + 1) * x[index] / (data[1] + x[index] ** 2)
    return total


def student(dimension, df):
    return Native(_student, dimension, df)


def _walled(x, gradient, data):
    gradient[0], gradient[1], gradient[2] = -x[0], -1.0, 0.0
    if x[0] < 0 or x[1] < 0:
        return -np.inf
    return -0.5 * x[0] ** 2 - x[1] if 0 < x[2] < 1 else np.nan


def walled():
    """A half-normal, an exponential and a uniform, with no transform."""
    return Native(_walled, 3)


def _regression(x, gradient, data):
    size, rows = int(data[0]) - 1, int(data[1])
    precision, squares = np.exp(-2 * x[size]), 0.0
    for column in range(size):
        gradient[column] = 0.0
    for row in range(rows):
        start = 2 + rows + row * size
        residual = data[2 + row]
        for column in range(size):
            residual -= data[start + column] * x[column]
        squares += residual * residual
        for column in range(size):
            gradient[column] += residual * precision * data[start + column]
    gradient[size] = squares * precision - rows
    return -rows * x[size] - 0.5 * squares * precision


def regression(design, response):
    """Coefficients and log sigma under flat priors."""
    return Native(_regression, design.shape[1] + 1, len(response), response, design)


def _hierarchy(x, gradient, data):
    size, sd, centred, tau = int(data[0]), data[1], data[2], np.exp(x[1])
    total = x[1] - 0.5 * (tau / data[3]) ** 2
    gradient[0], gradient[1] = 0.0, 1 - (tau / data[3]) ** 2
    for index in range(2, size):
        standard = (x[index] - x[0]) / tau if centred else x[index]
        miss = (data[2 + index] - x[0] - tau * standard) / sd
        total -= 0.5 * (standard**2 + miss**2) + centred * x[1]
        if centred:
            gradient[0] += standard / tau
            gradient[1] += standard**2 - 1
            gradient[index] = miss / sd - standard / tau
        else:
            gradient[0] += miss / sd
            gradient[1] += miss / sd * tau * standard
            gradient[index] = miss / sd * tau - standard
    return total


def hierarchy(means, sd, centred=False, prior_sd=5.0):
    """mu (flat), log tau (tau is half-normal), then one effect for each observed mean."""
    return Native(_hierarchy, 2 + len(means), sd, centred, prior_sd, means)


def hierarchy_log_tau(means, sd, prior_sd=5.0):
    """The posterior mean and sd of log tau, by quadrature after integrating out the rest."""
    grid = np.log(prior_sd) + np.linspace(-20, 3, 40001)
    variance = np.exp(2 * grid) + sd**2
    log_weight = grid - 0.5 * np.exp(2 * grid) / prior_sd**2 - 0.5 * (len(means) - 1) * np.log(variance)
    log_weight -= 0.5 * len(means) * np.var(means) / variance
    weight = np.exp(log_weight - log_weight.max())
    mean = np.average(grid, weights=weight)
    return mean, np.sqrt(np.average((grid - mean) ** 2, weights=weight))


def flat(dimension):
    return Native(_normal, dimension, np.zeros(dimension + dimension**2))
