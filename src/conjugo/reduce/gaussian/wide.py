"""Integrating out coefficients that outnumber the rows, by the rows' own covariance.

An evaluation is then at most linear in the number of coefficients. They are restored as in Bhattacharya,
Chakraborty and Mallick (2016), after a few with known priors are drawn by generalised least squares.
"""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from conjugo import ir
from conjugo.distributions import Normal
from conjugo.distributions.algebra import HALF_LOG_TWO_PI
from conjugo.ir import Expr
from conjugo.model import Observation, Parameter
from conjugo.reduce.discrete.vectorising import over_states
from conjugo.reduce.gaussian.covariances import Rotated, Triangular, as_component
from conjugo.reduce.gaussian.design import is_normal, scale_of
from conjugo.reduce.gaussian.latents import Latents
from conjugo.reduce.gaussian.selection import GaussianBlock
from conjugo.reduce.noise import NoiseStep

_MOST_FACTORISED, _MOST_ROTATED = 500, 4000  # rows
_LARGEST_DESIGN = 100_000_000


class UnsuitableError(Exception):
    """The rows are too many, or may not determine the coefficients that have flat priors."""


def is_wide(block: GaussianBlock) -> bool:
    if len(block.observations) != 1:
        return False
    (response,), size = block.observations, sum(one.symbol.size for one in block.parameters)
    plain = type(response.distribution) is Normal and is_normal(response) and (response.counts == 1).all()
    rows = response.value.size
    return bool(plain and rows < size and rows <= _MOST_ROTATED and rows * size <= _LARGEST_DESIGN)


def has_local_scales(block: GaussianBlock) -> bool:
    """Whether one vector outnumbers the rows, with an unknown scale for each element."""
    longest = max(block.parameters, key=lambda one: one.symbol.size)
    rows = sum(one.value.size for one in block.observations)
    if not longest.distribution.proper or min(longest.symbol.size, _MOST_FACTORISED) <= rows:
        return False
    scales = (one for one in ir.leaves([scale_of(longest)]).values() if one.variables)
    return any(one.size == longest.symbol.size for one in scales)


class _Columns:
    """A latent's columns of the design. A common scale is kept apart, so that data are multiplied once."""

    def __init__(self, columns: Expr) -> None:
        split = as_component(columns)
        self.scale, self.matrix = (split[0], ir.constant(split[1])) if split else (ir.constant(1), columns)

    @property
    def gram(self) -> tuple[Expr, Expr]:
        return self.scale**2, ir.fold(self.matrix @ self.matrix.T)


def _root(columns: Iterable[_Columns], sd: Expr) -> Triangular | Rotated:
    """Of the covariance that these columns and the noise give the rows."""
    if not (grams := [one.gram for one in columns]):
        raise UnsuitableError
    if (noise := as_component(sd)) and not any(matrix.variables for _, matrix in grams):
        known = [(scalar, matrix.value) for scalar, matrix in grams]
        if rotated := Rotated.of([*known, (noise[0] ** 2, np.diag(noise[1] ** 2))]):
            return rotated
    if sd.size > _MOST_FACTORISED:
        raise UnsuitableError
    return Triangular(ir.cholesky(ir.add_all(scalar * matrix for scalar, matrix in grams) + ir.diag(sd**2)))


def _border(columns: Mapping[Expr, Expr], flat: Collection[Expr]) -> dict[Expr, Expr]:
    """The columns that stay out of the covariance: those of flat latents, and a few others that are known."""
    if flat:
        own = ir.concatenate([columns[one] for one in columns if one in flat], 1)
        if own.variables or np.linalg.matrix_rank(own.value) < own.shape[1]:
            raise UnsuitableError
    return {
        z: one for z, one in columns.items() if z in flat or (not one.variables and 4 * z.size < len(one))
    }


class WideStep(NoiseStep):
    """`mean` is the response's, in the `latents`."""

    def __init__(self, block: GaussianBlock, latents: Latents, mean: Expr) -> None:
        (response,), self.block = block.observations, block
        mean, sd = (ir.broadcast_to(one, response.shape).reshape(-1) for one in (mean, scale_of(response)))
        rows, weights = mean.size, ir.variable(None, mean.shape)
        slopes = ir.gradient((weights * mean).sum(), latents.symbols)
        origin, *slopes = ir.replace([mean, *slopes], {one: ir.zeros(one.shape) for one in latents.symbols})
        columns = {
            symbol: over_states(slope.reshape(-1), weights, np.eye(rows))
            for symbol, slope in zip(latents.symbols, slopes, strict=True)
        }
        border = _border(columns, latents.flat)
        others = {symbol: _Columns(one) for symbol, one in columns.items() if symbol not in border}
        root, noise = _root(others.values(), sd), ir.variable(None, (latents.size + rows,))
        parts = {symbol: noise[span] for symbol, span in latents.spans.items()}
        gap = misfit = root.solve(response.value.reshape(-1) - origin)
        density = latents.validity + ir.where(sd > 0, 0, -np.inf).sum() - root.log_determinant
        if border:
            design = root.solve(ir.concatenate([*border.values()], 1))
            proper = np.concatenate([np.full(one.size, float(one not in latents.flat)) for one in border])
            own = Triangular(ir.cholesky(design.T @ design + np.diag(proper)))
            centre = own.solve(own.solve(gap @ design), transpose=True)
            drawn = centre + own.solve(ir.concatenate([parts[one] for one in border]), transpose=True)
            ends = np.cumsum([one.size for one in border])
            parts |= {one: drawn[end - one.size : end] for one, end in zip(border, ends, strict=True)}
            gap, misfit = gap - design @ centre, gap - design @ drawn
            density -= (proper * centre**2).sum() / 2 + own.log_determinant
            density += (1 - proper).sum() * HALF_LOG_TWO_PI
        self.log_marginal = density - (gap**2).sum() / 2 - rows * HALF_LOG_TWO_PI
        simulated = ir.add_all(one.scale * (one.matrix @ parts[z]) for z, one in others.items())
        pull = root.solve(misfit - root.solve(simulated + sd * noise[latents.size :]), transpose=True)
        parts |= {z: parts[z] + one.scale * (pull @ one.matrix) for z, one in others.items()}
        values = ir.replace([*latents.values.values()], {z: one.reshape(z.shape) for z, one in parts.items()})
        super().__init__(dict(zip(latents.values, values, strict=True)), noise)

    @property
    def log_density(self) -> Expr:
        terms: list[Parameter | Observation] = [*self.block.parameters, *self.block.observations]
        return ir.add_all(term.pointwise.sum() for term in terms) - self.log_marginal
