"""Integrating out coefficients that outnumber the rows and have local scales, by the rows' own covariance.

An evaluation is then linear in the number of coefficients. They are restored as in Bhattacharya, Chakraborty
and Mallick (2016).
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


def is_wide(block: GaussianBlock) -> bool:
    if len(block.observations) != 1 or not all(one.distribution.proper for one in block.parameters):
        return False
    (response,), longest = block.observations, max(block.parameters, key=lambda one: one.symbol.size)
    plain = type(response.distribution) is Normal and is_normal(response) and (response.counts == 1).all()
    scales = (one for one in ir.leaves([scale_of(longest)]).values() if one.variables)
    local = any(one.size == longest.symbol.size for one in scales)
    return bool(plain and local and response.value.size < min(longest.symbol.size, _MOST_ROWS))


class WideStep(NoiseStep):
    """`mean` is the response's, in the `latents`."""

    def __init__(self, block: GaussianBlock, latents: Latents, mean: Expr) -> None:
        (response,), self.block = block.observations, block
        mean, sd = (ir.broadcast_to(one, response.shape).reshape(-1) for one in (mean, scale_of(response)))
        rows, weights = mean.size, ir.variable(None, mean.shape)
        slopes = ir.gradient((weights * mean).sum(), latents.symbols)
        origin, *slopes = ir.replace([mean, *slopes], {one: ir.zeros(one.shape) for one in latents.symbols})
        design = ir.concatenate([over_states(one.reshape(-1), weights, np.eye(rows)) for one in slopes], 1)
        factor, gap = ir.cholesky(design @ design.T + ir.diag(sd**2)), response.value.reshape(-1) - origin
        square = (ir.solve_triangular(factor, gap) ** 2).sum()
        log_root = ir.where(sd > 0, ir.log(ir.diagonal(factor)), np.inf).sum()
        self.log_marginal = latents.validity - square / 2 - log_root - rows * HALF_LOG_TWO_PI
        noise = ir.variable(None, (latents.size + rows,))
        prior, errors = noise[: latents.size], noise[latents.size :]
        misfit = ir.solve_triangular(factor, gap - design @ prior - sd * errors)
        drawn = prior + ir.solve_triangular(factor, misfit, transpose=True) @ design
        parts = {symbol: drawn[span].reshape(symbol.shape) for symbol, span in latents.spans.items()}
        super().__init__(
            dict(zip(latents.values, ir.replace(list(latents.values.values()), parts), strict=True)), noise
        )

    @property
    def log_density(self) -> Expr:
        terms: list[Parameter | Observation] = [*self.block.parameters, *self.block.observations]
        return ir.add_all(term.pointwise.sum() for term in terms) - self.log_marginal
