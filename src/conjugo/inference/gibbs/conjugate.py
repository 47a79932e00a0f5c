"""Moves that draw a variable straight from a conditional distribution in the conjugacy table."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.distributions import (
    Beta,
    Dirichlet,
    Distribution,
    Flat,
    Gamma,
    HalfNormal,
    Interval,
    InverseGamma,
    InverseWishart,
    MultivariateNormal,
    Normal,
    Pareto,
    Truncated,
    Wishart,
)
from conjugo.engines.gibbs import Kind
from conjugo.errors import ConjugoError
from conjugo.inference.gibbs.moves import Action, Move, Storage, given, of_noise
from conjugo.ir import Expr
from conjugo.model import Parameter, Structure
from conjugo.reduce.conjugate import full_conditional
from conjugo.reduce.conjugate.powers import GammaPower

_LONGEST_TEXT = 110  # characters
_ON_LOG_SCALE = {Beta: Kind.LOGIT_BETA, Dirichlet: Kind.LOG_DIRICHLET, Pareto: Kind.LOG_PARETO}


def _described(posterior: Distribution) -> str:
    text = repr(posterior)
    return text if len(text) <= _LONGEST_TEXT else f"{posterior.family}(...){given(posterior.variables)}"


def _logarithm(symbol: Expr, kind: Kind, arguments: Sequence[Expr | float], text: str) -> Move:
    """Held as a logarithm, a draw that is too small for a float still tells its hyperparameters the truth."""
    forward, inverse = (ir.expit, ir.logit) if kind == Kind.LOGIT_BETA else (ir.exp, ir.log)
    stored = Storage.mapped(symbol, forward, inverse)
    length = symbol.shape[-1] if kind == Kind.LOG_DIRICHLET else 1
    return Move({symbol.attr.name: stored}, [Action.draw(kind, stored.symbol, arguments, length)], text)


def _gamma(symbol: Expr, posterior: Distribution, text: str) -> Move:
    power = 1.0
    if isinstance(posterior, GammaPower):
        function = posterior.arguments["function"]
        power = function.exponent if callable(function) else {"sqrt": 0.5, "square": 2.0}[function]
        posterior = posterior.arguments["dist"]
        text = f"{symbol!r}**{1 / power:g} is {_described(posterior)}"
    exponent = power if type(posterior) is Gamma else -power
    shape, rate = posterior.terms.values()
    return _logarithm(symbol, Kind.LOG_GAMMA, (shape, -exponent * ir.log(rate), exponent), text)


def _normal(symbol: Expr, posterior: Distribution, text: str) -> Move:
    (mean, scale), noise = posterior.terms.values(), ir.variable(None, symbol.shape)
    if not posterior.event_ndim:
        return of_noise({symbol: mean + scale * noise}, [noise], text, length=1)
    spread = (scale * np.tri(symbol.shape[-1]) * noise[..., None, :]).sum(-1)
    return of_noise({symbol: mean + spread}, [noise], text, length=symbol.shape[-1])


def _wishart(symbol: Expr, posterior: Distribution, text: str) -> Move:
    """Bartlett's triangle has chi variates on its diagonal and normal ones below."""
    df, scale, size = posterior.terms["df"], posterior.terms["scale"], symbol.shape[-1]
    log_chi, noise = ir.variable(None, symbol.shape[:-1]), ir.variable(None, symbol.shape)
    shapes = (df[..., None] - np.arange(size)) / 2
    diagonal = Action.draw(Kind.LOG_GAMMA, log_chi, (shapes, math.log(2) / 2, 0.5))
    triangle = noise * np.tri(size, k=-1) + ir.exp(log_chi)[..., None] * np.eye(size)
    factor = ir.cholesky(scale)
    if type(posterior) is Wishart:
        root = factor @ triangle
    else:
        root = ir.matrix_transpose(ir.solve_triangular(triangle, ir.matrix_transpose(factor)))
    return of_noise({symbol: ir.gram(root)}, [noise], text, [diagonal], size**2)


def _drawn(symbol: Expr, posterior: Distribution) -> Move | None:
    text = _described(posterior)
    if type(posterior) in _ON_LOG_SCALE:
        return _logarithm(symbol, _ON_LOG_SCALE[type(posterior)], list(posterior.terms.values()), text)
    if isinstance(posterior, GammaPower | Gamma | InverseGamma):
        return _gamma(symbol, posterior, text)
    if type(posterior) in (Normal, MultivariateNormal):
        return _normal(symbol, posterior, text)
    return _wishart(symbol, posterior, text) if type(posterior) in (Wishart, InverseWishart) else None


def _without_limits(prior: Distribution) -> Distribution | None:
    """The normal or flat distribution that a prior is proportional to, inside its support."""
    if isinstance(prior, Truncated):
        return _without_limits(prior.arguments["dist"])
    if type(prior) is HalfNormal:
        return Normal(0, prior.terms["sd"])
    if prior.flat:
        return Flat()
    return prior if type(prior) is Normal else None


def _truncated_normal(structure: Structure, parameter: Parameter) -> Move | None:
    """Limits on a normal or flat prior are the same limits on the normal conditional."""
    name, support, prior = parameter.name, parameter.support, _without_limits(parameter.distribution)
    if prior is None or prior is parameter.distribution or not isinstance(support, Interval):
        return None
    unlimited = replace(parameter, symbol=ir.variable(name, parameter.shape), distribution=prior)
    try:
        posterior = full_conditional(structure.substitute({name: unlimited.symbol}).adding(unlimited), name)
    except ConjugoError:  # improper without the limits
        return None
    if isinstance(posterior, str) or type(posterior) is not Normal:
        return None
    action = Action.draw(
        Kind.TRUNCATED_NORMAL, parameter.symbol, (*posterior.terms.values(), *support.limits)
    )
    text = f"{_described(posterior)}, truncated to {support.description}"
    return Move({name: Storage.plain(parameter.symbol)}, [action], text)


def conjugate_move(forms: Sequence[Structure], parameter: Parameter) -> Move | str:
    """The direct draw under the first form of the model that has one, or why the last has none."""
    reason = ""
    for structure in forms:
        posterior = full_conditional(structure, parameter.name)
        move = None if isinstance(posterior, str) else _drawn(parameter.symbol, posterior)
        move = move or _truncated_normal(structure, parameter)
        if move:
            return move
        reason = posterior if isinstance(posterior, str) else f"its conditional is {_described(posterior)}"
    return reason
