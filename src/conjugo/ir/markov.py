"""Summing over the paths of a hidden Markov chain.

Everything here takes the logarithms of the initial probabilities (..., state), the transition matrix
(..., from, to) and the emission densities (..., time, state). Leading axes broadcast.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import arrays
from conjugo.ir.expr import Array, Expr, Shape, node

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
        if len({initial.shape[-1], *transition.shape[-2:], emission.shape[-1]}) == 1:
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


def likelihood_by_scan(initial: Expr, transition: Expr, emission: Expr) -> Expr:
    """The slow twin of `markov_likelihood`, which can be differentiated any number of times."""
    from conjugo.ir.scan import scan

    def step(predicted: Expr, row: Expr) -> tuple[Expr, Expr]:
        mass = arrays.logsumexp(predicted + row, -1, keepdims=True)
        return arrays.logsumexp((predicted + row - mass)[..., None] + transition, -2), mass[..., 0]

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
