"""Stan's declared types: what each asks of a value, and the parameters that stand for it."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from conjugo import distributions as families
from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.distributions.conditions import TOLERANCE, is_covariance, proved, throughout
from conjugo.distributions.domains import first_failure
from conjugo.distributions.finite import Anywhere
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.model import Parameter, checks
from conjugo.programs import moves
from conjugo.programs.densities import Densities
from conjugo.programs.recovery import flat_between
from conjugo.programs.tree import Expression
from conjugo.programs.types import Type
from conjugo.stan.matrices import scaled_both_ways


class Constraint(NamedTuple):
    """An offset and a multiplier choose the coordinates of Stan's sampler, and leave the model as it is."""

    kind: str
    lower: Expression | None = None
    upper: Expression | None = None
    offset: Expression | None = None
    multiplier: Expression | None = None


class Declared:
    """The parameters behind one declaration. Where their density is constant, so is the variable's."""

    def __init__(self, name: str, shape: ir.Shape, densities: Densities) -> None:
        self.name, self.shape, self.densities = name, shape, densities
        self.parameters: list[Parameter] = []
        self.log_jacobian = ir.constant(0)

    def add(self, prior: Distribution, shape: ir.Shape | None = None, *, ordered: bool = False) -> Expr:
        """With a `shape` it is a hidden parameter, from which the variable is computed."""
        name = self.name if shape is None else "_" * (1 + len(self.parameters)) + self.name
        self.parameters.append(
            Parameter.declare(name, prior, self.shape if shape is None else shape, ordered=ordered)
        )
        checks.check_parameter(self.parameters[-1])
        return self.parameters[-1].symbol

    def between(self, low: Expr | None, high: Expr | None) -> Expr:
        return self.add(flat_between(low, high))


def _diagonal(matrix: Expr) -> Expr:
    """The same node for the same matrix, which `ir.diagonal` does not give."""
    size = matrix.shape[-1]
    return matrix.reshape((*matrix.shape[:-2], size * size))[..., :: size + 1]


def from_factor(factor: Expr, densities: Densities, *, correlation: bool) -> tuple[Expr, Expr]:
    """L L' for Cholesky factors L, and the log Jacobian of that map (Muirhead, 1982, theorem 2.1.9)."""
    size = factor.shape[-1]
    source, positions = moves.origin(factor)
    if source.op == "cholesky" and moves.are_whole_rows(positions, source.shape, 2):
        logs = densities.keep_apart(ir.log(_diagonal(source)))
        logs = moves.take(logs, positions[..., 0] // size)
        matrix = moves.take(source.args[0], positions)
    else:
        matrix, logs = ir.gram(factor), ir.log(_diagonal(factor))
    powers = np.arange(size, 0, -1) - correlation
    return matrix, (logs * powers).sum(-1) + (0 if correlation else size * math.log(2))


def _covariance(size: int) -> Distribution:
    return Anywhere(families.CovarianceMatrix(), (size, size))


def _cholesky_factor(declared: Declared, *, correlation: bool) -> Expr:
    *batch, rows, size = declared.shape
    if rows < size:
        raise ConjugoError(
            f"A Cholesky factor needs at least as many rows as columns, but is {rows} by {size}."
        )
    if correlation and size == 1:
        return ir.constant(np.ones(declared.shape))
    factor = ir.cholesky(
        declared.add(families.LKJ(size) if correlation else _covariance(size), (*batch, size, size))
    )
    declared.log_jacobian = -from_factor(factor, declared.densities, correlation=correlation)[1]
    if rows == size:
        return factor
    return ir.concatenate([factor, declared.add(families.Flat(), (*batch, rows - size, size))], -2)


def _simplex(declared: Declared) -> Expr:
    if declared.shape[-1] == 1:
        return ir.constant(np.ones(declared.shape))
    symbol = declared.add(families.Dirichlet(np.ones(declared.shape[-1])))
    declared.densities.simplexes.add(symbol)
    return symbol


def _column_simplexes(declared: Declared) -> Expr:
    *batch, rows, columns = declared.shape
    return ir.matrix_transpose(declared.add(families.Dirichlet(np.ones(rows)), (*batch, columns, rows)))


def _unit_vector(declared: Declared) -> Expr:
    """The direction of a standard normal vector is uniform."""
    free = declared.add(families.Normal(0, 1), declared.shape)
    return free / ir.sqrt(ir.square(free).sum(-1, keepdims=True))


def _zero_sum(length: int) -> families.ZeroSum:
    return families.ZeroSum(np.zeros(length))


def _zero_sum_vector(declared: Declared) -> Expr:
    if declared.shape[-1] == 1:
        return ir.constant(np.zeros(declared.shape))
    return declared.add(Anywhere(_zero_sum(declared.shape[-1]), declared.shape[-1:]))


def _zero_sum_matrix(declared: Declared) -> Expr:
    *batch, rows, columns = declared.shape
    if 1 in (rows, columns):
        return ir.constant(np.zeros(declared.shape))
    free = declared.add(families.Flat(), (*batch, rows - 1, columns - 1))
    by_row = _zero_sum(columns).constrain(free, (*batch, rows - 1, columns))[0]
    return ir.matrix_transpose(
        _zero_sum(rows).constrain(ir.matrix_transpose(by_row), (*batch, columns, rows))[0]
    )


def _correlation(declared: Declared) -> Expr:
    size = declared.shape[-1]
    return declared.add(families.LKJ(size)) if size > 1 else ir.constant(np.ones(declared.shape))


def _is_increasing(x: Expr) -> Expr:
    return throughout(x[..., :-1] < x[..., 1:], 1)


def _has_total(x: Expr, total: float) -> Expr:
    return abs(x.sum(-1) - total) <= TOLERANCE


def _is_simplex(x: Expr) -> Expr:
    return throughout(x >= 0, 1) * _has_total(x, 1)


def _is_factor(x: Expr) -> Expr:
    above = ir.constant(1 - np.tri(x.shape[-2], x.shape[-1]))
    return throughout(ir.equal(x * above, 0), 2) * throughout(ir.diagonal(x[..., : x.shape[-1], :]) > 0, 1)


class Kind(NamedTuple):
    """`test` is 1 for each vector or matrix that is `description`."""

    element: str
    sizes: tuple[int, ...]
    declare: Callable[[Declared], Expr] | None = None
    test: Callable[[Expr], Expr] | None = None
    description: str = ""


KINDS = {
    "int": Kind("int", (0,)),
    "real": Kind("real", (0,)),
    "vector": Kind("vector", (1,)),
    "row_vector": Kind("row_vector", (1,)),
    "matrix": Kind("matrix", (2,)),
    "simplex": Kind("vector", (1,), _simplex, _is_simplex, "numbers of at least 0 that sum to 1"),
    "unit_vector": Kind("vector", (1,), _unit_vector, lambda x: _has_total(x * x, 1), "of length 1"),
    "ordered": Kind(
        "vector",
        (1,),
        lambda declared: declared.add(families.Flat(), ordered=True),
        _is_increasing,
        "increasing",
    ),
    "positive_ordered": Kind(
        "vector",
        (1,),
        lambda declared: declared.add(families.HalfFlat(), ordered=True),
        lambda x: _is_increasing(x) * (x[..., 0] >= 0),
        "positive and increasing",
    ),
    "sum_to_zero_vector": Kind("vector", (1,), _zero_sum_vector, lambda x: _has_total(x, 0), "of sum 0"),
    "sum_to_zero_matrix": Kind(
        "matrix",
        (2,),
        _zero_sum_matrix,
        lambda x: throughout(_has_total(x, 0), 1) * throughout(_has_total(ir.matrix_transpose(x), 0), 1),
        "of sum 0 in each row and column",
    ),
    "row_stochastic_matrix": Kind(
        "matrix", (2,), _simplex, lambda x: throughout(_is_simplex(x), 1), "a simplex in each row"
    ),
    "column_stochastic_matrix": Kind(
        "matrix",
        (2,),
        _column_simplexes,
        lambda x: throughout(_is_simplex(ir.matrix_transpose(x)), 1),
        "a simplex in each column",
    ),
    "cov_matrix": Kind(
        "matrix",
        (1,),
        lambda declared: declared.add(_covariance(declared.shape[-1])),
        is_covariance,
        "symmetric and positive definite",
    ),
    "corr_matrix": Kind(
        "matrix",
        (1,),
        _correlation,
        families.CorrelationMatrix().contains,
        "symmetric and positive definite, with 1 on the diagonal",
    ),
    "cholesky_factor_cov": Kind(
        "matrix",
        (1, 2),
        lambda declared: _cholesky_factor(declared, correlation=False),
        _is_factor,
        "lower triangular with a positive diagonal",
    ),
    "cholesky_factor_corr": Kind(
        "matrix",
        (1,),
        lambda declared: _cholesky_factor(declared, correlation=True),
        lambda x: _is_factor(x) * throughout(_has_total(x * x, 1), 1),
        "lower triangular with a positive diagonal, and rows of length 1",
    ),
}


def element_name(name: str, position: tuple[int, ...]) -> str:
    """As the program counts, from 1."""
    return f"{name}[{', '.join(str(at + 1) for at in position)}]" if position else name


def check_numbers(name: str, numbers: np.ndarray, kind: str, low: Expr | None, high: Expr | None) -> None:
    for limit, word, holds in ((low, "least", np.greater_equal), (high, "most", np.less_equal)):
        valid = np.asarray(limit is None or holds(numbers, limit.value))
        if limit is not None and not valid.all():
            at = first_failure(valid)
            bound = np.broadcast_to(limit.value, numbers.shape)[at]
            raise ConjugoError(
                f"{element_name(name, at)} is {numbers[at]:.15g}, but must be at {word} {bound:.15g}."
            )
    test = KINDS[kind].test
    if test is not None and numbers.size and not (valid := test(ir.constant(numbers)).value != 0).all():
        at = first_failure(valid)
        found = ir.describe_numbers(numbers[at])
        raise ConjugoError(f"{element_name(name, at)} is {found}, but must be {KINDS[kind].description}.")


def _is_known_as(source: Expr, kind: str, kinds: dict[Expr, str]) -> bool:
    if kinds.get(source) == kind or (kind, kinds.get(source)) in _IMPLIED:
        return True
    if kind == "simplex" and source.op == "exp" and source.args[0].op == "subtract":
        return source is ir.softmax(source.args[0].args[0])
    if kind == "cov_matrix" and source.op == "multiply" and source.args[1].op == "multiply":
        matrix, scales = source.args[0], source.args[1].args[0]
        if scales.op == "expand_dims" and source is scaled_both_ways(matrix, scales.args[0]):
            return ir.bounds(scales).low >= 0 and _is_so_by_construction(matrix, kind, kinds)
    if kind == "cov_matrix":
        return source.op == "matmul" and source.attr == "gram"
    return kind == "cholesky_factor_cov" and source.op == "cholesky"


def _is_so_by_construction(value: Expr, kind: str, kinds: dict[Expr, str]) -> bool:
    """Whether each vector or matrix is a whole one of something that is known to be of this kind."""
    axes = Type(KINDS[kind].element).rank
    rows = moves.positions_in(value.shape).reshape(-1, *value.shape[-axes:])
    return all(
        _is_known_as(source, kind, kinds) and moves.are_whole_rows(positions, source.shape, axes)
        for source, positions, _ in moves.origins(value, rows)
    )


_IMPLIED = {
    ("cov_matrix", "corr_matrix"),
    ("ordered", "positive_ordered"),
    ("cholesky_factor_cov", "cholesky_factor_corr"),
}


def open_conditions(
    value: Expr, kind: str, low: Expr | None, high: Expr | None, kinds: dict[Expr, str]
) -> Iterator[Expr]:
    """What the declaration asks that is not sure to hold. `kinds` has the types of the parameters."""
    limits = [*([] if low is None else [low <= value]), *([] if high is None else [value <= high])]
    yield from (condition for condition in limits if not proved(condition))
    test = KINDS[kind].test
    if test is not None and not _is_so_by_construction(value, kind, kinds):
        yield test(value)
