"""The names that every model needs."""

# ruff: noqa: F401
from conjugo.api import Fit, Model
from conjugo.distributions import *  # noqa: F403
from conjugo.errors import ConjugoError
from conjugo.ir import (
    Expr,
    atan,
    broadcast_to,
    cholesky,
    clip,
    concatenate,
    cos,
    cumsum,
    diag,
    digamma,
    dot,
    exp,
    expand_dims,
    expit,
    expm1,
    floor,
    lgamma,
    log,
    log1p,
    log_ndtr,
    logaddexp,
    logit,
    logsumexp,
    matmul,
    max,
    maximum,
    mean,
    min,
    minimum,
    ndtr,
    outer,
    power,
    reshape,
    sign,
    sin,
    softmax,
    softplus,
    solve_triangular,
    sqrt,
    square,
    stack,
    sum,
    take,
    tan,
    tanh,
    transpose,
    where,
)
from conjugo.ir import absolute as abs
from conjugo.reduce import Plan
from conjugo.results import Diagnostics, Marginal
