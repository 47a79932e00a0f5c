"""Random expression graphs, each with the value that plain NumPy gives it."""

import numpy as np
from scipy import special

from conjugo import ir

LENGTHS = [1, 2, 3, 7, 8, 9, 17, 33, 211]
UNARY = [
    (lambda x: ir.exp(ir.tanh(x)), lambda x: np.exp(np.tanh(x))),
    (lambda x: ir.log(1 + x * x), lambda x: np.log(1 + x * x)),
    (lambda x: ir.log1p(ir.expit(x)), lambda x: np.log1p(special.expit(x))),
    (lambda x: ir.sqrt(2 + ir.sin(x)), lambda x: np.sqrt(2 + np.sin(x))),
    (lambda x: ir.lgamma(1.5 + ir.cos(x)), lambda x: special.gammaln(1.5 + np.cos(x))),
    (lambda x: ir.digamma(2 + ir.atan(x)), lambda x: special.digamma(2 + np.arctan(x))),
    (lambda x: ir.expm1(-ir.ndtr(x)), lambda x: np.expm1(-special.ndtr(x))),
    (ir.log_ndtr, special.log_ndtr),
    (ir.softplus, lambda x: np.logaddexp(0, x)),
    (lambda x: ir.log(ir.expit(-x)), lambda x: special.log_expit(-x)),
    (lambda x: -abs(x - 0.123), lambda x: -abs(x - 0.123)),
]
BINARY = [
    (lambda a, b: a + b,) * 2,
    (lambda a, b: a - 2 * b,) * 2,
    (lambda a, b: a * b,) * 2,
    (lambda a, b: a / (1 + b**2),) * 2,
    (lambda a, b: (1 + a * a) ** np.tanh(b),) * 2,
    (lambda a, b: np.maximum(a, b + 0.0321),) * 2,
    (lambda a, b: np.where(a > 0.0456, a, b) + (b <= 0.0789),) * 2,
    (ir.logaddexp, np.logaddexp),
]


class RandomGraph:
    """`pool` holds (expression, NumPy value) pairs, grown by random operations."""

    def __init__(self, seed, steps=12):
        self.random = np.random.default_rng(seed)
        self.rows, self.columns = (
            int(n) for n in (self.random.choice(LENGTHS), self.random.choice([1, 2, 3, 11, 35]))
        )
        shapes = [(), (self.rows,), (self.columns,), (self.rows, self.columns)]
        self.variables = [ir.variable(f"v{number}", shape) for number, shape in enumerate(shapes)]
        self.values = {symbol.attr.name: self.random.normal(size=symbol.shape) for symbol in self.variables}
        self.pool = list(zip(self.variables, self.values.values(), strict=True))
        self.pool += [self.fixed(shape) for shape in shapes[1:3]]
        moves = [
            self.unary,
            self.binary,
            self.binary,
            self.binary,
            self.index,
            self.reduce,
            self.join,
            self.product,
        ]
        for _ in range(steps):
            self.pool.append(self.pick(moves)(*self.pick(self.pool)))
        parts = [
            (expr * weights, value * numbers)
            for expr, value in self.pool[-5:]
            for weights, numbers in [self.fixed(expr.shape)]
        ]
        self.total = sum(expr.sum() for expr, _ in parts)
        self.expected = sum(np.sum(value) for _, value in parts)

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def fixed(self, shape):
        values = self.random.normal(size=shape)
        return ir.constant(values), values

    def unary(self, expr, value):
        build, compute = self.pick(UNARY)
        return build(expr), compute(value)

    def binary(self, expr, value):
        other, numbers = self.pick(
            [pair for pair in self.pool if ir.broadcasts_to(pair[0].shape, expr.shape)]
        )
        build, compute = self.pick(BINARY)
        if self.random.random() < 0.5:
            return build(other, expr), compute(numbers, value)
        return build(expr, other), compute(value, numbers)

    def index(self, expr, value):
        if not expr.size or not expr.shape:
            return expr[None], np.asarray(value)[None]
        first, last = (self.random.integers(expr.shape[axis], size=self.rows) for axis in (0, -1))
        keys = [first, (..., last), -1, slice(1, None), slice(None, None, -2), (..., 0), [-1, 0], (..., None)]
        key = self.pick(
            keys
            + [
                (first, ..., last),
                (first, 0),
                (slice(None), None, last % expr.shape[1] if expr.ndim > 1 else 0),
            ]
            * (expr.ndim > 1 and expr.size < 500)
        )
        return expr[key], value[key]

    def reduce(self, expr, value):
        if not expr.shape or not expr.size:
            return expr.sum(), np.sum(value)
        axis = int(self.random.integers(expr.ndim))
        build, compute = self.pick(
            [
                (ir.sum, np.sum),
                (ir.mean, np.mean),
                (ir.cumsum, np.cumsum),
                (ir.logsumexp, special.logsumexp),
                (ir.max, np.max),
            ]
        )
        return build(expr, axis), compute(value, axis)

    def join(self, expr, value):
        other, numbers = self.pick([pair for pair in self.pool if pair[0].shape == expr.shape])
        function = self.pick([np.stack, np.concatenate][: 1 + bool(expr.shape)])
        axis = self.pick([0, -1])
        return function([expr, other], axis).T, function([value, numbers], axis).T

    def product(self, expr, value):
        if not expr.shape or not 0 < expr.shape[-1] < 300:
            return -expr, -value
        size = expr.shape[-1]
        if expr.ndim == 2 and size < 40 and self.random.random() < 0.5:
            factor = ir.cholesky(ir.tanh(expr).T @ ir.tanh(expr) + np.eye(size))
            numbers = np.linalg.cholesky(np.tanh(value).T @ np.tanh(value) + np.eye(size))
            flip = bool(self.random.integers(2))
            solved = ir.solve_triangular(factor, expr.T, transpose=flip)
            return solved, np.linalg.solve(numbers.T if flip else numbers, value.T)
        matrix, numbers = self.fixed((size, self.pick([self.rows, self.columns])))
        if expr.ndim == 1 and self.random.random() < 0.5:
            return matrix.T @ expr / size, numbers.T @ value / size
        return expr @ matrix / size, value @ numbers / size
