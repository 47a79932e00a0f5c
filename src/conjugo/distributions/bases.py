"""A Gaussian process as a sum of basis functions with independent normal weights.

Radial kernels use the sines of a box round the inputs (Solin and Sarkka 2020; Riutort-Mayol and others 2023).
The box and the number of sines follow from the prior of the length scale. What the basis then leaves out is
an expression of the unknowns, which is checked on the posterior.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from conjugo import ir
from conjugo.distributions.covariances import Constant, Kernel, Linear, Periodic, Radial
from conjugo.distributions.real import Normal, StudentT
from conjugo.ir import Array, Expr

PriorDraws = Callable[[Expr], Array | None]

# The share of the prior left out at each end, and the share of the variance that may be missed; best first.
_AIMS = ((0.005, 1e-6), (0.005, 1e-4), (0.005, 1e-3), (0.05, 1e-3), (0.25, 1e-3), (0.25, 5e-3))
_EDGE_ERROR = 1e-3  # of the variance, where the box's edge is nearest
_ROOM = 0.25  # of the inputs' range, on each side, for predictions
_MOST_FUNCTIONS = {1: 400, 2: 1200, 3: 1800}  # unless more are asked for, by the number of inputs
MOST_ENTRIES = 100_000_000  # of a basis
_FLOOR = 1e-10  # of a weight's variance, which would otherwise round to 0


class Basis(NamedTuple):
    """Functions by column, and the variance of each one's weight for a kernel with an sd of 1."""

    functions: Expr
    variances: Expr
    exact: bool = False


def _range_of(length: Expr, span: float, share: float, draws: PriorDraws) -> tuple[float, float]:
    """Of a length scale. Without a prior to go by, it is taken from the span of the inputs."""
    found = draws(length)
    if found is None:
        return span / 20, span / 2
    by_draw = found.reshape(len(found), -1)
    return float(np.quantile(by_draw.min(1), share)), float(np.quantile(by_draw.max(1), 1 - share))


def _reach(kernel: Radial) -> float:
    """The distance, in length scales, at which a point's mirror image in the edge no longer matters."""
    distances = ir.constant(np.linspace(0, 10, 101))
    return float(distances.value[(kernel.correlation(distances, distances**2).value < _EDGE_ERROR).argmax()])


def spectral_density(degrees: float, squares: Expr, count: int) -> Expr:
    """The spectral density in `count` dimensions, at squared frequencies in units of the length scales."""
    if degrees == math.inf:
        return (2 * math.pi) ** (count / 2) * ir.exp(-0.5 * squares)
    power = (degrees + count) / 2
    peak = (4 * math.pi / degrees) ** (count / 2) * math.gamma(power) / math.gamma(degrees / 2)
    return peak * ir.exp(-power * ir.log1p(squares / degrees))


def _box(
    kernel: Radial, inputs: list[Expr], asked: int | None, draws: PriorDraws
) -> tuple[Array, Array] | None:
    """The margin and the number of sines for each input."""
    spans = np.array([np.ptp(one.value) or 1.0 for one in inputs])
    spectrum = Normal(0, 1) if kernel.degrees == math.inf else StudentT(kernel.degrees)
    most = min(_MOST_FUNCTIONS[len(inputs)], MOST_ENTRIES / len(inputs[0]))
    for share, missed in _AIMS:
        pairs = zip(kernel.lengthscales(len(inputs)), spans, strict=True)
        shortest, longest = np.array([_range_of(length, span, share, draws) for length, span in pairs]).T
        margins = _ROOM * spans + _reach(kernel) * longest / 2
        highest = -spectrum.quantile(missed / 2 / len(inputs)) / shortest
        counts = np.ceil(highest * (spans + 2 * margins) / math.pi)
        if counts.prod() <= most if asked is None else counts.max() <= asked:
            break
    else:
        if asked is None:
            return None
    return margins, counts if asked is None else np.full(len(inputs), asked)


def _sines(kernel: Radial, inputs: list[Expr], margins: Array, counts: Array) -> Basis:
    orders = np.indices([int(count) for count in counts]).reshape(len(inputs), -1) + 1
    lengths = [one[..., None] if one.shape else one for one in kernel.lengthscales(len(inputs))]
    functions, squares = ir.constant(1), ir.constant(0)
    for x, length, margin, order in zip(inputs, lengths, margins, orders, strict=True):
        low, width = x.value.min() - margin, np.ptp(x.value) + 2 * margin
        frequencies = order * math.pi / width
        functions *= math.sqrt(2 / width) * ir.sin(ir.clip(x - low, 0, width)[:, None] * frequencies)
        squares += ir.square(length) * frequencies**2
    density = spectral_density(kernel.degrees or 0, squares, len(inputs))
    return Basis(functions, functools.reduce(ir.multiply, lengths) * (density + _FLOOR))


def _harmonics(kernel: Periodic, x: Expr, asked: int | None, draws: PriorDraws) -> Basis | None:
    """The kernel's Fourier series, by the midpoint rule, whose error falls as fast as the series does."""
    _, period, length = kernel.settings
    counts = (math.ceil(5 / _range_of(length, 5, share, draws)[0]) + 4 for share, _ in _AIMS)
    count = asked or next((count for count in counts if 2 * count < _MOST_FUNCTIONS[1]), None)
    if count is None or period.shape:
        return None
    orders = np.concatenate([np.arange(count + 1), np.arange(1, count + 1)])
    phases = np.where(np.arange(len(orders)) > count, math.pi / 2, 0)
    angles = (np.arange(4 * count) + 0.5) * math.pi / (4 * count)
    transform = np.cos(np.outer(angles, orders)) * np.where(orders, 2, 1) / len(angles)
    variances = ir.exp((np.cos(angles) - 1) / ir.square(length[..., None])) @ transform
    cycles = (x - float(x.value.mean())) / period
    return Basis(ir.cos(cycles[:, None] * (2 * math.pi * orders) - phases), variances + _FLOOR)


def basis_of(kernel: Kernel, points: Expr, asked: int | None, draws: PriorDraws) -> Basis | None:
    """None if the kernel has no basis, or none of a reasonable size. `asked` is a size for each input."""
    inputs = kernel.inputs(points) if not kernel.parts else []
    if isinstance(kernel, Linear):
        return Basis(
            points[:, list(kernel.columns or range(len(inputs)))], ir.constant(np.ones(len(inputs))), True
        )
    if isinstance(kernel, Constant):
        return Basis(ir.broadcast_like(ir.constant(1), inputs[0])[:, None], ir.constant(np.ones(1)), True)
    if len(points) * (asked or 1) ** len(inputs) > MOST_ENTRIES:
        return None
    if isinstance(kernel, Periodic) and len(inputs) == 1:
        return _harmonics(kernel, inputs[0], asked, draws)
    if isinstance(kernel, Radial) and kernel.degrees and len(inputs) in _MOST_FUNCTIONS:
        box = _box(kernel, inputs, asked, draws)
        return None if box is None else _sines(kernel, inputs, *box)
    return None
