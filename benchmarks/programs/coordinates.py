"""Stan's unconstrained coordinates, from its reference manual, so that gradients can be compared."""

import math

import numpy as np

from conjugo import ir
from conjugo.distributions import CorrelationMatrix, Interval, Ordered
from conjugo.stan.program import KEY


def _sum_to_zero(free):
    """By the Helmert basis."""
    counts = np.arange(1, free.shape[-1] + 1)
    scaled, zero = free / np.sqrt(counts * (counts + 1)), ir.zeros((*free.shape[:-1], 1))
    return ir.concatenate([ir.cumsum(scaled, -1, reverse=True), zero], -1) - ir.concatenate(
        [zero, scaled * counts], -1
    )


def _simplex(take, shape):
    logits = _sum_to_zero(take((*shape[:-1], shape[-1] - 1)))
    logs = logits - ir.logsumexp(logits, -1, keepdims=True)
    return ir.exp(logs), logs.sum()


def _covariance(take, shape):
    size = shape[-1]
    places = np.zeros((size, size), int)
    places[np.tril_indices(size)] = np.arange(size * (size + 1) // 2)
    square = take((*shape[:-2], size * (size + 1) // 2))[..., places]
    factor = square * np.tri(size, k=-1) + ir.exp(square) * np.eye(size)
    return ir.gram(factor), (ir.diagonal(square) * np.arange(size + 1, 1, -1)).sum()


def _correlation(take, shape, *, by_columns):
    size = shape[-1]
    free = take((*shape[:-2], size * (size - 1) // 2))
    if by_columns:
        places = np.zeros((size, size), int)
        places[np.triu_indices(size, 1)] = np.arange(free.shape[-1])
        free = free[..., places.T[np.tril_indices(size, -1)]]
    return CorrelationMatrix().constrain(free, shape)


def _bounded(take, shape, declared):
    is_matrix = declared.kind == "matrix"
    free = ir.matrix_transpose(take((*shape[:-2], *shape[:-3:-1]))) if is_matrix else take(shape)
    if declared.offset is not None or declared.multiplier is not None:
        scale = ir.constant(1) if declared.multiplier is None else declared.multiplier
        centre = 0 if declared.offset is None else declared.offset
        return centre + scale * free, ir.broadcast_to(ir.log(scale), shape).sum()
    interval = Interval(declared.low, declared.high)
    return interval.constrain(-free if interval.low is None and interval.high is not None else free, shape)


def _constrained(take, shape, declared):
    """The model's parameter, and the log Jacobian."""
    match declared.kind:
        case "real" | "vector" | "row_vector" | "matrix":
            return _bounded(take, shape, declared)
        case "ordered" | "positive_ordered":
            return Ordered(declared.parameters[0].distribution.support).constrain(take(shape), shape)
        case "simplex" | "column_stochastic_matrix":
            return _simplex(take, shape)
        case "unit_vector":
            return take(shape), 0
        case "sum_to_zero_vector":
            return _sum_to_zero(take((*shape[:-1], shape[-1] - 1))), 0
        case "corr_matrix" | "cholesky_factor_corr":
            return _correlation(take, shape, by_columns=declared.kind == "corr_matrix")
        case "cov_matrix" | "cholesky_factor_cov" if len(declared.parameters) == 1:
            return _covariance(take, shape)
    raise NotImplementedError(f"the coordinates of this {declared.kind} are not known here")


def in_stan_coordinates(reading, dimension):
    """A vector of coordinates, the log density in them, and the model's parameters."""
    position, used, values, log_jacobian = ir.variable(None, (dimension,)), 0, {KEY: ir.constant(0)}, 0

    def take(shape):
        nonlocal used
        used += math.prod(shape)
        return position[used - math.prod(shape) : used].reshape(shape)

    for declared in reading.parameters.values():
        for parameter in declared.parameters[:1]:
            value, change = _constrained(take, parameter.shape, declared)
            value, change = ir.substitute([value, ir.as_expr(change)], values)
            values[parameter.name], log_jacobian = value, log_jacobian + change
    values |= dict(zip(reading.joined, ir.substitute(list(reading.joined.values()), values), strict=True))
    if used != dimension:
        raise ValueError(f"Stan has {dimension} coordinates, and the model has {used}")
    return position, ir.substitute([reading.model.structure.log_joint], values)[0] + log_jacobian, values
