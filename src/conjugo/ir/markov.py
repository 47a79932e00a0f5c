"""Summing over the paths of a hidden Markov chain.

Everything here takes the logarithms of the initial probabilities (..., state), the transition matrix
(..., from, to) and the emission densities (..., time, state). Leading axes broadcast.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import arrays, flat
from conjugo.ir.derivatives import gradient, pull_back
from conjugo.ir.elementwise import masked_multiply
from conjugo.ir.evaluation import with_rank
from conjugo.ir.expr import Array, Expr, Shape, node, variable
from conjugo.ir.operation import Lowering, Operation
from conjugo.ir.reductions import logsumexp
from conjugo.ir.rewriting import replace
from conjugo.ir.scan import scan

KERNELS = "conjugo.ir.kernels.markov"
# In the kernel's order. The last two are the gradients of the first, in the transition and the emission.
OPERATIONS = ("markov_likelihood", "markov_counts", "markov_states")


class Layout(NamedTuple):
    batch: Shape
    length: int
    size: int

    @classmethod
    def of(cls, initial: Any, transition: Any, emission: Any) -> "Layout":
        batches = initial.shape[:-1], transition.shape[:-2], emission.shape[:-2]
        sizes = {initial.shape[-1], *transition.shape[-2:], emission.shape[-1]}
        if min(transition.ndim, emission.ndim) >= 2 and len(sizes) == 1 and 0 not in sizes:
            try:
                return cls(np.broadcast_shapes(*batches), *emission.shape[-2:])
            except ValueError:
                pass
        raise ConjugoError(
            f"The shapes of a hidden Markov chain do not fit: initial {initial.shape}, transition "
            f"{transition.shape} and emission {emission.shape}."
        )

    @property
    def numbers(self) -> tuple[int, int, int]:
        return math.prod(self.batch), self.length, self.size

    @property
    def arguments(self) -> list[Shape]:
        return [(*self.batch, *rows, self.size) for rows in ((), (self.size,), (self.length,))]

    @property
    def results(self) -> list[Shape]:
        return [self.batch, *self.arguments[1:]]

    @property
    def starts(self) -> list[int]:
        """Where each result begins in the kernel's output, then its work space, and where that ends."""
        work = (self.length + 1 + self.size) * self.size
        return np.cumsum([0, *map(math.prod, self.results), work]).tolist()


def operation(op: str, initial: Expr, transition: Expr, emission: Expr) -> Expr:
    shape = Layout.of(initial, transition, emission).results[OPERATIONS.index(op)]
    return node(op, [initial, transition, emission], None, shape)


def _value(expr: Expr, *logs: Array) -> Array:
    rank = len(Layout.of(*expr.args).batch)
    aligned = (with_rank(values, rank + axes) for values, axes in zip(logs, (1, 2, 2), strict=True))
    return forward_backward(*aligned)[OPERATIONS.index(expr.op)]


def _lower(lowering: Lowering, expr: Expr) -> Expr:
    layout = Layout.of(*expr.args)
    buffers = [lowering.buffer(arg, shape) for arg, shape in zip(expr.args, layout.arguments, strict=True)]
    packed = flat.kernel(KERNELS, "forward_backward", buffers, layout.numbers, layout.starts[-1])
    return flat.window(packed, layout.starts[OPERATIONS.index(expr.op)], expr.size)


def _likelihood_derivative(result: Expr, position: int, adjoint: Expr) -> Expr:
    expected = operation("markov_counts" if position == 1 else "markov_states", *result.args)
    part = masked_multiply(adjoint[..., None, None] if adjoint.shape else adjoint, expected)
    return part if position else part[..., :1, :].sum(-2)


def _expectation_derivative(result: Expr, position: int, adjoint: Expr) -> Expr:
    """These are first derivatives of the likelihood, so theirs are its second."""
    logs = [variable(None, shape) for shape in Layout.of(*result.args).arguments]
    slopes = gradient(likelihood_by_scan(*logs), [logs[OPERATIONS.index(result.op)]])
    second = pull_back([(slopes[0], adjoint)], [logs[position]])
    whole = {log: arrays.broadcast_to(arg, log.shape) for log, arg in zip(logs, result.args, strict=True)}
    return replace(second, whole)[0]


def _record(op: str, derivative: Callable[[Expr, int, Expr], Expr]) -> Operation:
    return Operation(
        op,
        build=lambda _, *logs: operation(op, *logs),
        value=_value,
        lower=_lower,
        derivative=derivative,
        masks=True,
    )


LIKELIHOOD = _record("markov_likelihood", _likelihood_derivative)
COUNTS = _record("markov_counts", _expectation_derivative)
STATES = _record("markov_states", _expectation_derivative)


def likelihood_by_scan(initial: Expr, transition: Expr, emission: Expr) -> Expr:
    """The slow twin of `markov_likelihood`, which can be differentiated any number of times."""

    def step(predicted: Expr, row: Expr) -> tuple[Expr, Expr]:
        mass = logsumexp(predicted + row, -1, keepdims=True)
        return logsumexp((predicted + row - mass)[..., None] + transition, -2), mass[..., 0]

    first = arrays.broadcast_to(initial, Layout.of(initial, transition, emission).arguments[0])
    return scan(step, first, arrays.transpose(emission, [-2, *range(emission.ndim - 2), -1]))[1].sum(0)


def _call(name: str, buffers: list[Array], logs: tuple[Array, ...]) -> None:
    from conjugo.native import load_library

    layout = Layout.of(*logs)
    whole = (
        np.ascontiguousarray(np.broadcast_to(values, shape), np.float64)
        for values, shape in zip(logs, layout.arguments, strict=True)
    )
    load_library(KERNELS).call(name, *buffers, *whole, *layout.numbers)


def forward_backward(*logs: Array) -> list[Array]:
    """The log likelihood, the expected transition counts and the smoothed state probabilities."""
    layout = Layout.of(*logs)
    out = np.empty(layout.starts[-1])
    _call("forward_backward", [out], logs)
    return [
        part.reshape(shape)
        for part, shape in zip(np.split(out, layout.starts[1:]), layout.results, strict=False)
    ]


def paths(*logs: Array, generator: np.random.Generator | None = None) -> Array:
    """A draw of each path, or with no generator the most probable one. NaN if none can occur."""
    layout = Layout.of(*logs)
    shape = (*layout.batch, layout.length)
    found = np.empty(shape) if generator is None else generator.random(shape)
    work = np.empty((2 * layout.length + 1) * layout.size)
    _call("best_paths" if generator is None else "sample_paths", [found, work], logs)
    return found
