"""Immutable array expressions, their derivatives, and a NumPy evaluator."""

from conjugo.ir import markov, variates
from conjugo.ir.arrays import (
    broadcast_arrays,
    broadcast_like,
    broadcast_to,
    broadcasts_to,
    concatenate,
    expand_dims,
    reshape,
    stack,
    transpose,
    zeros,
)
from conjugo.ir.bounds import Bounds, bounds
from conjugo.ir.derivatives import gradient, is_twice_differentiable, pull_back, summed_to
from conjugo.ir.differential import ode
from conjugo.ir.elementwise import (
    Elementwise,
    absolute,
    add,
    apply,
    atan,
    clip,
    cos,
    divide,
    elementwise_operation,
    equal,
    exp,
    expit,
    expm1,
    floor,
    floor_divide,
    less,
    less_equal,
    log,
    log1mexp,
    log1p,
    log_ndtr,
    logaddexp,
    logical_and,
    logical_not,
    logical_or,
    logit,
    masked_multiply,
    maximum,
    mills,
    minimum,
    multiply,
    ndtr,
    negative,
    not_equal,
    power,
    remainder,
    sign,
    sin,
    softplus,
    sqrt,
    square,
    stop_gradient,
    subtract,
    tan,
    tanh,
    where,
    xlogy,
)
from conjugo.ir.evaluation import apply_operation, evaluate, evaluate_draws, fold, operations
from conjugo.ir.expr import (
    OPERATIONS,
    Array,
    Expr,
    Shape,
    absent,
    as_expr,
    broadcast_shapes,
    constant,
    data,
    is_absent,
    is_fixed,
    node,
    remembered,
    variable,
    walk,
)
from conjugo.ir.gamma import (
    digamma,
    digamma_difference,
    lgamma,
    log_beta_lower,
    log_gamma_lower,
    log_gamma_upper,
    log_rising,
    stirling_error,
    trigamma,
)
from conjugo.ir.indexing import flat_positions, gather, index, scatter_add, take
from conjugo.ir.linear_algebra import (
    cholesky,
    diag,
    diagonal,
    dot,
    gram,
    matmul,
    matrix_transpose,
    outer,
    solve_triangular,
)
from conjugo.ir.linearity import is_affine, linear_positions, slope
from conjugo.ir.matrix_functions import eigh, expm, inv, kron, slogdet, solve
from conjugo.ir.numpy_protocol import call_for_numpy
from conjugo.ir.operation import Linear, Operation
from conjugo.ir.recurrence import Recurrence, check_not_leaked
from conjugo.ir.reductions import add_all, cumsum, logsumexp, max, mean, min, softmax, sum
from conjugo.ir.rewriting import hoisted, leaves, rebuild, replace, substitute, transform, variables_in
from conjugo.ir.sparse_cholesky import SparseCholesky, holds_sparse_factor
from conjugo.ir.sparse_matrix import SparseMatrix, is_sparse
from conjugo.ir.sparse_products import RowProducts, symmetric_product
from conjugo.ir.sparsity import Sparsity, TooMuchFill
from conjugo.ir.text import describe, describe_numbers

abs = absolute
