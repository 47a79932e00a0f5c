"""Moves that draw a variable straight from a conditional law in the conjugacy table."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, Flat, Interval, Normal, Truncated
from conjugo.engines.gibbs import Kind
from conjugo.errors import ConjugoError
from conjugo.inference.gibbs.moves import Action, Move, Storage, given, of_noise
from conjugo.ir import Expr
from conjugo.model import Parameter, Structure
from conjugo.reduce.conjugate import full_conditional
from conjugo.reduce.conjugate.powers import GammaPower

_LONGEST_LAW = 110  # characters
_FLAT = ("Flat", "HalfFlat", "FlatRange", "Uniform")


def _described(law: Distribution) -> str:
    return text if len(text := repr(law)) <= _LONGEST_LAW else f"{law.family}(...){given(law.variables)}"


def _logarithm(symbol: Expr, kind: Kind, arguments: Sequence[Expr | float], text: str) -> Move:
    """Held as a logarithm, a draw that is too small for a float still tells its hyperparameters the truth."""
    forward, inverse = (ir.expit, ir.logit) if kind == Kind.LOGIT_BETA else (ir.exp, ir.log)
    stored = Storage.mapped(symbol, forward, inverse)
    length = symbol.shape[-1] if kind == Kind.LOG_DIRICHLET else 1
    return Move({symbol.attr.name: stored}, [Action.draw(kind, stored.symbol, arguments, length)], text)


def _gamma(symbol: Expr, law: Distribution, text: str) -> Move:
    power = 1.0
    if isinstance(law, GammaPower):
        function = law.arguments["function"]
        power = function.exponent if callable(function) else {"sqrt": 0.5, "square": 2.0}[function]
        law = law.arguments["dist"]
        text = f"{symbol!r}**{1 / power:g} is {_described(law)}"
    exponent = power if law.family == "Gamma" else -power
    shape, rate = law.terms.values()
    return _logarithm(symbol, Kind.LOG_GAMMA, (shape, -exponent * ir.log(rate), exponent), text)


def _normal(symbol: Expr, law: Distribution, text: str) -> Move:
    (mean, scale), noise = law.terms.values(), ir.variable(None, symbol.shape)
    if not law.event_ndim:
        return of_noise({symbol: mean + scale * noise}, [noise], text, length=1)
    spread = (scale * np.tri(symbol.shape[-1]) * noise[..., None, :]).sum(-1)
    return of_noise({symbol: mean + spread}, [noise], text, length=symbol.shape[-1])


def _wishart(symbol: Expr, law: Distribution, text: str) -> Move:
    """Bartlett's triangle has chi variates on its diagonal and normal ones below."""
    df, scale, size = law.terms["df"], law.terms["scale"], symbol.shape[-1]
    log_chi, noise = ir.variable(None, symbol.shape[:-1]), ir.variable(None, symbol.shape)
    shapes = (df[..., None] - np.arange(size)) / 2
    diagonal = Action.draw(Kind.LOG_GAMMA, log_chi, (shapes, math.log(2) / 2, 0.5))
    triangle = noise * np.tri(size, k=-1) + ir.exp(log_chi)[..., None] * np.eye(size)
    factor = ir.cholesky(scale)
    if law.family == "Wishart":
        root = factor @ triangle
    else:
        root = ir.matrix_transpose(ir.solve_triangular(triangle, ir.matrix_transpose(factor)))
    return of_noise({symbol: ir.gram(root)}, [noise], text, [diagonal], size**2)


def _drawn(symbol: Expr, law: Distribution) -> Move | None:
    text = _described(law)
    kinds = {"Beta": Kind.LOGIT_BETA, "Dirichlet": Kind.LOG_DIRICHLET, "Pareto": Kind.LOG_PARETO}
    if law.family in kinds:
        return _logarithm(symbol, kinds[law.family], list(law.terms.values()), text)
    if isinstance(law, GammaPower) or law.family in ("Gamma", "InverseGamma", "ScaledInverseChi2"):
        return _gamma(symbol, law, text)
    if law.family in ("Normal", "MultivariateNormal"):
        return _normal(symbol, law, text)
    return _wishart(symbol, law, text) if law.family in ("Wishart", "InverseWishart") else None


def _without_limits(prior: Distribution) -> Distribution | None:
    """The normal or flat law that a prior is proportional to, inside its support."""
    if isinstance(prior, Truncated):
        return _without_limits(prior.arguments["dist"])
    if prior.family == "HalfNormal":
        return Normal(0, prior.terms["sd"])
    return prior if prior.family == "Normal" else Flat() if prior.family in _FLAT else None


def _truncated_normal(structure: Structure, parameter: Parameter) -> Move | None:
    """Limits on a normal or flat prior are the same limits on the normal conditional."""
    name, support, prior = parameter.name, parameter.support, _without_limits(parameter.distribution)
    if prior is None or prior is parameter.distribution or not isinstance(support, Interval):
        return None
    unlimited = replace(parameter, symbol=ir.variable(name, parameter.shape), distribution=prior)
    try:
        law = full_conditional(structure.substitute({name: unlimited.symbol}).adding(unlimited), name)
    except ConjugoError:  # improper without the limits
        return None
    if isinstance(law, str) or law.family != "Normal":
        return None
    action = Action.draw(Kind.TRUNCATED_NORMAL, parameter.symbol, (*law.terms.values(), *support.limits))
    text = f"{_described(law)}, truncated to {support.description}"
    return Move({name: Storage.plain(parameter.symbol)}, [action], text)


def conjugate_move(spellings: Sequence[Structure], parameter: Parameter) -> Move | str:
    """The direct draw under the first spelling of the model that has one, or why the last has none."""
    reason = ""
    for structure in spellings:
        law = full_conditional(structure, parameter.name)
        move = None if isinstance(law, str) else _drawn(parameter.symbol, law)
        if move := move or _truncated_normal(structure, parameter):
            return move
        reason = law if isinstance(law, str) else f"its conditional is {_described(law)}"
    return reason
