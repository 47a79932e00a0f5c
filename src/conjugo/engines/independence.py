"""Whether a target is so nearly normal that its normal fit can propose every draw.

The Metropolis-Hastings rule then corrects for the difference, at one evaluation a draw. Such a chain sees
only what its proposals reach, so the fit must match the bulk closely, and the tails must be no heavier.
"""

import numpy as np

from conjugo.engines.chain import Chain
from conjugo.engines.kernels import layout as at
from conjugo.engines.metric import DenseMetric

_PAIRS = 8
_LARGEST_VARIANCE = 0.1  # of log(target / proposal); over 80% of proposals are then accepted
_FAR = 5.0  # standard deviations
_LARGEST_EXCESS = 2.5  # in log density there; a t law needs 45 degrees of freedom to pass


def _misses(
    chain: Chain, centre: np.ndarray, metric: DenseMetric, whitened: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """log(target / normal law) and its whitened gradient at each row."""
    values, gradients = chain.evaluate(centre + whitened @ metric.matrix.T)
    return values + (whitened**2).sum(1) / 2, gradients @ metric.matrix + whitened


def _fitting_centre(chain: Chain, mode: np.ndarray, metric: DenseMetric) -> np.ndarray | None:
    half = chain.generator.standard_normal((_PAIRS, chain.dimension))
    whitened = np.concatenate([half, -half])
    ratios, slopes = _misses(chain, mode, metric, whitened)
    if not np.isfinite(ratios.sum() + slopes.sum()):
        return None
    # Moving the centre by the mean slope removes the linear part of the miss. The variance of the rest is at
    # most half its mean squared slope (Poincare's inequality); the values themselves would show a jump.
    shift = slopes.mean(0)
    ratios, slopes = ratios - whitened @ shift, slopes - shift
    if max(ratios.var(), (slopes**2).sum(1).mean() / 2) > _LARGEST_VARIANCE:
        return None
    # The tails are tried along each coordinate's own margin, and where the bulk fitted worst.
    margins = metric.matrix / np.linalg.norm(metric.matrix, axis=1)[:, None]
    rays = _FAR * np.concatenate([margins, np.linalg.svd(slopes, full_matrices=False)[2][:2]])
    centre = mode + metric.matrix @ shift
    far, _ = _misses(chain, centre, metric, np.concatenate([rays, -rays]))
    return None if (far > ratios.mean() + _LARGEST_EXCESS).any() else centre


def propose_independently(chain: Chain, mode: np.ndarray, metric: DenseMetric) -> bool:
    """Make this normal fit the chain's proposal, if the settings allow that and it is close enough."""
    centre = _fitting_centre(chain, mode, metric) if chain.settings.independent else None
    if centre is None or not chain.move_to(centre):
        return False
    chain.use_metric(metric)
    chain.real[at.CURRENT + at.POSITION + 2 * chain.dimension :][: chain.dimension] = centre
    chain.real[at.START_ENERGY] = -chain.real[at.CURRENT + at.LOG_DENSITY]
    chain.count[at.METHOD] = at.INDEPENDENT
    return True
