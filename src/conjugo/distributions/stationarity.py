"""The coefficients of stationary autoregressions, and their partial correlations."""

import math

import numpy as np

from conjugo import ir
from conjugo.distributions.conditions import columns
from conjugo.distributions.supports import Support
from conjugo.ir import Bounds, Expr, Shape


def predictors(coefficients: Expr) -> list[tuple[list[Expr], Expr]]:
    """The best predictor from 0, 1, 2 and more values, with its precision as a share of the shocks'.

    This is the Durbin-Levinson recursion run backwards. Each last coefficient is a partial correlation.
    """
    is_scalar = coefficients.op == "expand_dims" and coefficients.attr == coefficients.ndim - 1
    found = [([coefficients.args[0]] if is_scalar else columns(coefficients), ir.constant(1))]
    while found[-1][0]:
        (*others, last), share = found[-1]
        left = (1 - last) * (1 + last)
        shorter = [(one + last * other) / left for one, other in zip(others, others[::-1], strict=True)]
        found.append((shorter, share * left))
    return found[::-1]


def _partial_correlations(coefficients: Expr) -> list[Expr]:
    return [weights[-1] for weights, _ in predictors(coefficients)[1:]]


def from_partial_correlations(partial: Expr) -> Expr:
    """The coefficients, by the Durbin-Levinson recursion."""
    weights = list[Expr]()
    for last in columns(partial):
        weights = [*(a - last * b for a, b in zip(weights, weights[::-1], strict=True)), last]
    return ir.stack(weights, -1)


def autocorrelations(coefficients: Expr, lags: np.ndarray) -> Expr:
    """Of one series: the first by the Yule-Walker equations, the rest by powers of the companion matrix."""
    order, first = coefficients.shape[-1], [ir.constant(1)]
    for weights, _ in predictors(coefficients)[1:]:
        first.append(ir.add_all(one * earlier for one, earlier in zip(weights, first[::-1], strict=True)))
    if lags.max() <= order:
        return ir.stack(first)[lags]
    power = ir.concatenate([np.eye(order)[1:], coefficients[None, ::-1]])
    states = ir.broadcast_to(ir.stack(first[:-1]), (len(lags), order))
    for bit in range(int(lags.max()).bit_length()):
        states = ir.stack([states, states @ power.T])[(lags >> bit) & 1, np.arange(len(lags))]
        power = power @ power
    return states[:, 0]


def stationarity_tests(coefficients: Expr) -> list[Expr]:
    return [test for one in _partial_correlations(coefficients) for test in (one > -1, one < 1)]


class Stationary(Support):
    """Coefficients whose partial correlations are tanh of the coordinates (Jones 1987)."""

    event_ndim = 1
    description = "the coefficients of a stationary series"

    def __init__(self, order: int) -> None:
        self.order = order

    def bounds(self) -> Bounds:
        largest = math.comb(self.order, self.order // 2)
        return Bounds(-largest, largest)

    def _event_tests(self, x: Expr) -> list[Expr]:
        return stationarity_tests(x)

    def constrain(self, free: Expr, shape: Shape) -> tuple[Expr, Expr]:
        slope = ir.constant(0)
        for lag, one in enumerate(columns(free), 1):
            log_below, log_above = (math.log(2) - ir.softplus(sign * one) for sign in (2, -2))  # of 1 -+ last
            slope += ((1 + lag // 2) * log_below + (1 + (lag - 1) // 2) * log_above).sum()
        return from_partial_correlations(ir.tanh(free)), slope

    def unconstrain(self, value: Expr) -> Expr:
        partial = ir.stack(_partial_correlations(value), -1)
        return 0.5 * (ir.log1p(partial) - ir.log1p(-partial))
