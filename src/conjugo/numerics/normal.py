"""The normal distribution that matches a density at a mode, and how well it does."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conjugo.numerics.density import Density

_PAIRS = 8
_LARGEST_CURVATURE = 1e150  # the eigensolver overflows beyond it
_LARGEST_VARIANCE = 0.1  # of log(target / proposal); over 80% of proposals are then accepted
_FAR = 5.0  # standard deviations
_LARGEST_EXCESS = 2.5  # in log density there; a Student t needs 45 degrees of freedom to pass


@dataclass(frozen=True, eq=False)
class NormalFit:
    """`centre + root @ z` for standard normal z. Inverting `root` would lose badly scaled directions."""

    centre: np.ndarray
    root: np.ndarray
    inverse: np.ndarray

    @classmethod
    def diagonal(cls, centre: np.ndarray, sd: np.ndarray) -> "NormalFit":
        return cls(centre, np.diag(sd), np.diag(1 / sd))

    @classmethod
    def of(cls, centre: np.ndarray, root: np.ndarray) -> "NormalFit":
        sd = np.linalg.norm(root, axis=1)
        return cls(centre, root, np.linalg.inv(root / sd[:, None]) / sd)

    @property
    def sd(self) -> np.ndarray:
        return np.asarray(np.linalg.norm(self.root, axis=1))

    @cached_property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.root / self.sd[:, None])[1] + np.log(self.sd).sum())

    def place(self, whitened: np.ndarray) -> np.ndarray:
        return np.asarray(self.centre + whitened @ self.root.T)

    def whiten(self, points: np.ndarray) -> np.ndarray:
        return np.asarray((points - self.centre) @ self.inverse.T)

    def stretched(self, axes: np.ndarray, lengths: np.ndarray) -> "NormalFit":
        """After stretching whitened space along the orthonormal columns of `axes`."""
        return NormalFit(
            self.centre, self.root @ (axes * lengths) @ axes.T, (axes / lengths) @ axes.T @ self.inverse
        )


@dataclass(frozen=True, eq=False)
class Restriction:
    """A density in the coordinates flagged `free`, with the others as in `base`."""

    density: Density
    base: np.ndarray
    free: np.ndarray

    def evaluate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        whole = np.tile(self.base, (len(positions), 1))
        whole[:, self.free] = positions
        values, gradients = self.density.evaluate(whole)
        return values, gradients[:, self.free]


def fit_normal(
    density: Density | Restriction,
    mode: np.ndarray,
    scale: np.ndarray,
    step: float = 0.1,
    tolerance: float = 100.0,
) -> NormalFit | None:
    """From differences of the gradient near a mode, or None if the density is not concave there.

    They span `step` sds along the axes found so far, so each pass resolves what rounding hid from the last.
    Passes end once the curvatures are within a factor `tolerance` of one another and of the last pass's.
    """
    fit = NormalFit.diagonal(mode, scale)
    offsets = step * np.vstack([-np.eye(len(mode)), np.eye(len(mode)), np.zeros(len(mode))])
    for _ in range(5):
        values, gradients = density.evaluate(fit.place(offsets))
        forces = gradients @ fit.root
        if not np.isfinite(values.sum() + forces.sum()):
            return None
        hessian = forces[: len(mode)] - forces[len(mode) : -1]
        hessian = (hessian + hessian.T) / (4 * step)
        if not np.abs(hessian).max() < _LARGEST_CURVATURE:
            return None
        curvatures, axes = np.linalg.eigh(hessian)
        if curvatures[-1] <= 0:
            return None
        resolved = np.maximum(np.abs(curvatures), 1e-8 * curvatures[-1])
        newton = axes @ (forces[-1] @ axes / resolved)
        if density.evaluate(fit.place(newton[None]))[0][0] > values[-1]:
            fit = replace(fit, centre=fit.place(newton))
        fit = fit.stretched(axes, resolved**-0.5)
        if max(curvatures[-1], 1) < tolerance * min(curvatures[0], 1) and newton @ forces[-1] < 1:
            return fit
    return None


@dataclass(frozen=True, eq=False)
class Probe:
    """The log importance ratio of a density to a normal fit, and its slope, at `whitened` points."""

    whitened: np.ndarray
    ratios: np.ndarray
    slopes: np.ndarray

    @classmethod
    def at(cls, density: Density, fit: NormalFit, whitened: np.ndarray) -> "Probe":
        values, gradients = density.evaluate(fit.place(whitened))
        return cls(whitened, values + (whitened**2).sum(1) / 2, gradients @ fit.root + whitened)

    @property
    def misfit(self) -> float:
        """The Fisher divergence for each dimension: 0 for a normal density, and about 1 for a poor fit."""
        return float(np.mean(self.slopes**2)) if np.isfinite(self.ratios).all() else np.inf


def probe(density: Density, fit: NormalFit, generator: np.random.Generator) -> Probe:
    """At antithetic draws from the fit."""
    half = generator.standard_normal((_PAIRS, len(fit.centre)))
    return Probe.at(density, fit, np.vstack([half, -half]))


def as_proposal(density: Density, fit: NormalFit, found: Probe) -> NormalFit | None:
    """The fit, moved to the density's mean, if it is close enough to propose independent draws.

    Such a chain sees only what its proposals reach, so the density's tails must be no heavier.
    """
    if not found.misfit < np.inf:
        return None
    # Moving the centre by the mean slope removes the linear part of the ratio. The variance of the rest is at
    # most half its mean squared slope (Poincare's inequality); the values themselves would show a jump.
    shift = found.slopes.mean(0)
    ratios, slopes = found.ratios - found.whitened @ shift, found.slopes - shift
    if max(ratios.var(), (slopes**2).sum(1).mean() / 2) > _LARGEST_VARIANCE:
        return None
    # The tails are tried along each coordinate's own margin, and where the bulk fitted worst.
    rays = _FAR * np.vstack([fit.root / fit.sd[:, None], np.linalg.svd(slopes, full_matrices=False)[2][:2]])
    moved = replace(fit, centre=fit.place(shift))
    far = Probe.at(density, moved, np.vstack([rays, -rays]))
    return None if (far.ratios > ratios.mean() + _LARGEST_EXCESS).any() else moved
