"""Integrating out coefficients that outnumber the rows, by the rows' own covariance.

An evaluation is then at most linear in the number of coefficients. They are restored as in Bhattacharya,
Chakraborty and Mallick (2016), after those with flat priors are drawn by generalised least squares.
"""

import numpy as np

from conjugo import ir
from conjugo.distributions import Normal
from conjugo.distributions.algebra import HALF_LOG_TWO_PI
from conjugo.ir import Expr
from conjugo.model import Observation, Parameter
from conjugo.reduce.discrete.vectorising import over_states
from conjugo.reduce.gaussian.design import is_normal, scale_of
from conjugo.reduce.gaussian.latents import Latents
from conjugo.reduce.gaussian.selection import GaussianBlock
from conjugo.reduce.noise import NoiseStep

_MOST_ROWS = 500


class UndeterminedError(Exception):
    """The rows may not determine the coefficients that have flat priors."""


def is_wide(block: GaussianBlock) -> bool:
    if len(block.observations) != 1:
        return False
    (response,), size = block.observations, sum(one.symbol.size for one in block.parameters)
    plain = type(response.distribution) is Normal and is_normal(response) and (response.counts == 1).all()
    return bool(plain and response.value.size < min(size, _MOST_ROWS))


def has_local_scales(block: GaussianBlock) -> bool:
    """Whether one vector outnumbers the rows, with an unknown scale for each element."""
    longest = max(block.parameters, key=lambda one: one.symbol.size)
    rows = sum(one.value.size for one in block.observations)
    if not longest.distribution.proper or longest.symbol.size <= rows:
        return False
    scales = (one for one in ir.leaves([scale_of(longest)]).values() if one.variables)
    return any(one.size == longest.symbol.size for one in scales)


def _gram(columns: Expr) -> Expr:
    """columns @ columns.T. A common scale is taken out, so that data are multiplied only once."""
    if columns.op == "multiply":
        scale, rest = sorted(columns.args, key=lambda one: one.size)
        if scale.size == 1 < rest.size:
            return scale.reshape(()) ** 2 * _gram(rest)
    return columns @ columns.T


def _independent(columns: Expr) -> Expr:
    if columns.variables or np.linalg.matrix_rank(columns.value) < columns.shape[1]:
        raise UndeterminedError
    return columns


class WideStep(NoiseStep):
    """`mean` is the response's, in the `latents`. Flat ones must have fixed, independent columns."""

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
        flat = {one: columns.pop(one) for one in latents.symbols if one in latents.flat}
        factor = ir.cholesky(ir.add_all(map(_gram, columns.values())) + ir.diag(sd**2))
        gap = ir.solve_triangular(factor, response.value.reshape(-1) - origin)
        log_root = ir.where(sd > 0, ir.log(ir.diagonal(factor)), np.inf).sum()
        noise = ir.variable(None, (latents.size + rows,))
        parts = {symbol: noise[span] for symbol, span in latents.spans.items()}
        misfit = gap
        if flat:
            design = ir.solve_triangular(factor, _independent(ir.concatenate([*flat.values()], 1)))
            root = ir.cholesky(design.T @ design)
            explained = ir.solve_triangular(root, gap @ design)
            spread = ir.concatenate([parts[one] for one in flat])
            drawn = ir.solve_triangular(root, explained + spread, transpose=True)
            ends = np.cumsum([one.size for one in flat])
            parts |= {one: drawn[end - one.size : end] for one, end in zip(flat, ends, strict=True)}
            misfit = gap - design @ drawn
            gap -= design @ ir.solve_triangular(root, explained, transpose=True)
            log_root += ir.log(ir.diagonal(root)).sum() - drawn.size * HALF_LOG_TWO_PI
        self.log_marginal = latents.validity - (gap**2).sum() / 2 - log_root - rows * HALF_LOG_TWO_PI
        simulated = ir.add_all(own @ parts[one] for one, own in columns.items()) + sd * noise[latents.size :]
        pull = ir.solve_triangular(factor, misfit - ir.solve_triangular(factor, simulated), transpose=True)
        parts |= {one: parts[one] + pull @ own for one, own in columns.items()}
        values = ir.replace([*latents.values.values()], {z: one.reshape(z.shape) for z, one in parts.items()})
        super().__init__(dict(zip(latents.values, values, strict=True)), noise)

    @property
    def log_density(self) -> Expr:
        terms: list[Parameter | Observation] = [*self.block.parameters, *self.block.observations]
        return ir.add_all(term.pointwise.sum() for term in terms) - self.log_marginal
