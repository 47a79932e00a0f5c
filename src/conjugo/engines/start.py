"""Where a chain begins: a finite point, a climb from it, and a normal approximation if one fits."""

from collections.abc import Iterator

import numpy as np

from conjugo.engines.chain import Chain
from conjugo.engines.independence import propose_independently
from conjugo.engines.kernels import layout as at
from conjugo.engines.metric import DenseMetric, Metric, dense, diagonal
from conjugo.engines.targets import StartError

ALWAYS_DENSE = 32  # up to here a dense step costs little more than a diagonal one
LARGEST_DENSE = 400  # up to here the Hessian's gradients and eigenvectors cost less than a warm-up
NEARLY_NORMAL = 0.1  # mean squared miss of a whitened gradient, where each has variance 1
_RETRY_WIDTHS = (2.0, 0.5, 0.01, 10.0, 1e-4, 100.0, 1e-8, 1e4, 1e6, 1e9)


def _candidates(chain: Chain, guess: np.ndarray) -> Iterator[np.ndarray]:
    yield np.zeros(chain.dimension)
    for _ in range(5):
        for width in _RETRY_WIDTHS:
            offset = chain.generator.uniform(-width, width, chain.dimension)
            yield from (guess + offset, offset, np.abs(offset), np.sort(offset))


def find_starts(chains: list[Chain], guesses: np.ndarray | None) -> None:
    """Put each chain at a point with a finite density and gradient; one that finds none borrows one."""
    if guesses is None:
        guesses = np.array([chain.generator.uniform(-2, 2, chain.dimension) for chain in chains])
    found = [
        chain.move_to(guess) or any(map(chain.move_to, _candidates(chain, guess)))
        for chain, guess in zip(chains, guesses, strict=True)
    ]
    lenders = [chain for chain, placed in zip(chains, found, strict=True) if placed]
    for chain, guess, placed in zip(chains, guesses, found, strict=True):
        if not (placed or any(chain.move_to(lender.position) for lender in lenders)):
            raise StartError(guess)


def approach(chain: Chain) -> bool:
    """Move the chain near its typical set and give it a first metric. True if the target is nearly normal."""
    size = chain.dimension
    # Only the Hessian needs the mode itself; a larger target needs just the level of its typical set.
    memory, stall = (min(2 * size, 60), 1e-3) if size <= LARGEST_DENSE else (10, 0.02 * size)
    work = np.zeros((at.CLIMB_ROWS + 2 * memory) * size + memory)
    rows = work[: at.CLIMB_ROWS * size].reshape(-1, size)
    rows[[at.CLIMB_POSITION, at.BEST_POSITION]] = chain.position
    rows[[at.CLIMB_SCALE, at.BEST_SCALE]] = 1.0
    chain.call("climb", work, chain.random, memory, 1, stall)
    first_scale = rows[at.BEST_SCALE].copy()
    rise = chain.call("climb", work, chain.random, memory, 1000, stall)
    simple = dense if size <= ALWAYS_DENSE else diagonal
    if rise > size + 10:  # the climb fell into a spike, and even its best point may be on the way down
        chain.use_metric(simple(first_scale))
        return False
    chain.move_to(rows[at.BEST_POSITION])
    chain.use_metric(simple(rows[at.BEST_SCALE].copy()))
    if size > LARGEST_DENSE or not (fitted := _fit_normal(chain, *rows[[at.CLIMB_POSITION, at.CLIMB_SCALE]])):
        return False
    mode, metric = fitted
    whitened = chain.generator.standard_normal((8, size))
    whitened = np.concatenate([whitened, -whitened])
    points = mode + whitened @ metric.matrix.T
    values, gradients = chain.evaluate(points)
    misfit = np.mean((gradients @ metric.matrix + whitened) ** 2) if np.isfinite(values).all() else np.inf
    if misfit < NEARLY_NORMAL and propose_independently(chain, mode, metric):
        return True
    if misfit < 5 * NEARLY_NORMAL:
        chain.move_to(points[0])
        chain.use_metric(_cheapest(metric))
    elif size <= ALWAYS_DENSE and misfit < 1e3:
        chain.move_to(mode)
        chain.use_metric(metric)
    return bool(misfit < NEARLY_NORMAL)


def _fit_normal(chain: Chain, mode: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, DenseMetric] | None:
    """The mode and the map that whitens the Hessian there, or None if the density is not concave.

    Differences are taken along the axes found so far, so each pass resolves what rounding hid from the last.
    """
    metric, step = dense(scale), 0.1
    for _ in range(5):
        offsets = step * metric.matrix.T
        values, gradients = chain.evaluate(np.concatenate([mode - offsets, mode + offsets, mode[None]]))
        forces = gradients @ metric.matrix
        if not np.isfinite(values.sum() + forces.sum()):
            return None
        hessian = forces[: len(mode)] - forces[len(mode) : -1]
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / (4 * step))
        if curvatures[-1] <= 0:
            return None
        resolved = np.maximum(np.abs(curvatures), 1e-8 * curvatures[-1])
        newton = axes @ (forces[-1] @ axes / resolved)
        closer = mode + metric.matrix @ newton
        if chain.evaluate(closer[None])[0][0] > values[-1]:
            mode = closer
        metric = metric.stretched(axes, resolved**-0.5)
        if curvatures[0] > 1e-2 * curvatures[-1] and newton @ forces[-1] < 1:
            return mode, metric
    return None


def _cheapest(metric: DenseMetric) -> Metric:
    """A diagonal in place of a large dense metric that has no correlation worth removing."""
    if len(metric.matrix) <= ALWAYS_DENSE:
        return metric
    scale = np.linalg.norm(metric.matrix, axis=1)
    lengths = np.linalg.svd(metric.matrix / scale[:, None], compute_uv=False)
    # A diagonal needs about this ratio more steps; a dense step costs about dimension / 25 diagonal ones.
    return diagonal(scale) if lengths[0] / lengths[-1] < 2 + len(scale) / 25 else metric
