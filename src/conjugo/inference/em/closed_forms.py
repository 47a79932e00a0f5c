"""Which parameters maximise Q in closed form: by least squares, or as the mode of a conjugate update."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.distributions import (
    Beta,
    CovarianceMatrix,
    Dirichlet,
    Distribution,
    Exponential,
    Interval,
    InverseWishart,
    MultivariateNormal,
    Normal,
    Ordered,
    Simplex,
    Wishart,
)
from conjugo.inference.em.completion import Completion, is_flat
from conjugo.ir import Expr
from conjugo.model import Parameter
from conjugo.reduce.conjugate.links import ONE, ZERO, NotConjugateError
from conjugo.reduce.conjugate.matching import kernels_of, match
from conjugo.reduce.conjugate.multivariate import WishartKernel
from conjugo.reduce.conjugate.probabilities import BetaKernel, DirichletKernel
from conjugo.reduce.conjugate.rows import Rows
from conjugo.reduce.conjugate.scales import GammaKernel
from conjugo.reduce.conjugate.table import Kernel

_LEAST_SHARE = 1e-14  # a probability of 0 has no coordinate
_RIDGE = 1e-13  # nor has a singular matrix

PriorKernel = tuple[type[Kernel], tuple[Expr, ...], Distribution]


def _is_quadratic(rows: Rows, names: set[str]) -> bool:
    distribution = rows.distribution
    if type(distribution) not in (Normal, MultivariateNormal) or rows.censored is not None:
        return False
    mean, scale = distribution.terms.values()

    def active(expr: Expr) -> bool:
        return not names.isdisjoint(expr.variables)

    return not active(scale) and ir.is_affine(mean, active)


def least_squares(work: Completion, parameters: Sequence[Parameter], most: int) -> list[Parameter]:
    """Parameters, with at most `most` elements in all, in which Q is jointly quadratic."""
    chosen: list[Parameter] = []
    for parameter in parameters:
        names = {one.name for one in (*chosen, parameter)}
        if (
            isinstance(parameter.support, Interval | Ordered)
            and sum(one.symbol.size for one in (*chosen, parameter)) <= most
            and not any(parameter.name in term.variables for term in work.terms)
            and all(_is_quadratic(rows, names) for rows in work.rows if parameter.name in rows.variables)
        ):
            chosen.append(parameter)
    return chosen


def _flat_kernels(parameter: Parameter) -> Iterator[PriorKernel]:
    """The kernels that a constant prior has, each with a proper distribution to stand in for it."""
    support, size = parameter.distribution.support, (1, *parameter.shape)[-1]
    if isinstance(support, Simplex):
        yield DirichletKernel, (ir.constant(np.ones(size)),), Dirichlet(np.ones(size))
    elif isinstance(support, CovarianceMatrix):
        nothing = ir.zeros((size, size))
        yield WishartKernel, (ir.constant(-size - 1), nothing), InverseWishart(size, np.eye(size))
        yield WishartKernel, (ir.constant(size + 1), nothing), Wishart(size, np.eye(size))
    elif isinstance(support, Interval):
        yield BetaKernel, (ONE, ONE), Beta(1, 1)
        yield GammaKernel, (ZERO,), Exponential(rate=1)


def _prior_kernels(parameter: Parameter) -> Iterator[PriorKernel]:
    if is_flat(parameter):
        yield from _flat_kernels(parameter)
        return
    proper = parameter.distribution if parameter.distribution.proper else Exponential(rate=1)
    for kernel, prior in kernels_of(parameter):
        if kernel in (BetaKernel, DirichletKernel, GammaKernel, WishartKernel):
            yield kernel, prior, proper


def _shares(counts: Expr) -> Expr:
    """A count below 0 means a spike at the edge, and gives NaN."""
    least = _LEAST_SHARE * counts.sum(-1, keepdims=True) + 1e-300
    kept = ir.where(counts < 0, math.nan, ir.maximum(counts, least))
    return kept / kept.sum(-1, keepdims=True)


def _mode(kernel: Kernel) -> Expr:
    terms = kernel.posterior.terms
    if isinstance(kernel, GammaKernel):  # the density of x is u^(shape - 1 / power) exp(-rate u), u = x^power
        shape, rate = kernel.gamma
        return (ir.maximum(shape - 1 / kernel.power, 0) / rate) ** (1 / kernel.power)
    if isinstance(kernel, WishartKernel):
        df, scale = terms["df"][..., None, None], terms["scale"]
        scale *= 1 + _RIDGE * np.eye(scale.shape[-1])
        inverse = isinstance(kernel.posterior, InverseWishart)
        return scale / (df + scale.shape[-1] + 1) if inverse else (df - scale.shape[-1] - 1) * scale
    if isinstance(kernel, BetaKernel):
        return _shares(ir.stack(ir.broadcast_arrays(terms["a"], terms["b"]), -1) - 1)[..., 0]
    return _shares(terms["alpha"] - 1)


def conjugate_update(work: Completion, parameter: Parameter) -> Kernel | None:
    """Q in one parameter given the others, as an update in the conjugacy table, if that has it."""
    symbol = parameter.symbol
    children = [rows for rows in work.rows if parameter.name in rows.distribution.variables]
    if not children or any(parameter.name in term.variables for term in work.terms):
        return None
    for kernel, prior, distribution in _prior_kernels(parameter):
        try:
            matches = [match(kernel, symbol, rows) for rows in children]
            return kernel(replace(parameter, distribution=distribution), prior, matches)
        except NotConjugateError:
            continue
    return None


def conjugate_mode(work: Completion, parameter: Parameter) -> Expr | None:
    """The maximum of Q in one parameter given the others, if it has a conjugate update."""
    update = conjugate_update(work, parameter)
    return None if update is None else ir.broadcast_to(_mode(update), parameter.shape)
