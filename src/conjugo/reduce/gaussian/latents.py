"""Normal variables written in standard normal ones, and the effects that these have on the rows.

In these coordinates a centred and a non-centred model are the same, and a group sd of zero is no special
case.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from conjugo import ir
from conjugo.distributions import algebra
from conjugo.ir import Array, Expr
from conjugo.model import Parameter
from conjugo.reduce.gaussian.covariances import as_component
from conjugo.reduce.gaussian.linear import ONE, Linearisation, entries
from conjugo.reduce.scales import degree


class Latents:
    """A standard normal latent for each element of some parameters. A flat one is its own latent."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.parameters = list(parameters)
        self.symbols = [ir.variable(None, parameter.shape) for parameter in parameters]
        self.names = frozenset(symbol.attr.name for symbol in self.symbols)
        self.flat = {
            z
            for z, parameter in zip(self.symbols, parameters, strict=True)
            if not parameter.distribution.proper
        }
        stops = np.cumsum([symbol.size for symbol in self.symbols])
        self.spans = {z: np.arange(stop - z.size, stop) for z, stop in zip(self.symbols, stops, strict=True)}
        self.size = int(stops[-1])
        self.values: dict[str, Expr] = {}
        self.validity = ir.constant(0)  # minus infinity where a scale is negative, as the priors have it
        for parameter, symbol in zip(parameters, self.symbols, strict=True):
            self.values[parameter.name] = symbol if symbol in self.flat else self._value(parameter, symbol)

    def _value(self, parameter: Parameter, symbol: Expr) -> Expr:
        mean, scale = parameter.distribution.terms.values()
        (mean,) = ir.substitute([mean], self.values)
        sizes = ir.diagonal(scale) if parameter.distribution.event_ndim else scale
        if sizes.variables and scale.op != "cholesky" and ir.bounds(sizes).low < 0:
            self.validity += ir.where(sizes >= 0, 0, -math.inf).sum()
        if scale.op == "cholesky" and scale.variables and (split := as_component(scale)):  # factorised once
            return mean + split[0] * algebra.rescaled(symbol, ir.constant(split[1]), 1)
        return mean + algebra.rescaled(symbol, scale, parameter.distribution.event_ndim)

    def standardised(self) -> tuple[dict[Expr, Expr], Expr]:
        """Each latent in terms of the parameters, and the log Jacobian of that map."""
        values, log_jacobian = {}, ir.constant(0)
        for parameter, symbol in zip(self.parameters, self.symbols, strict=True):
            values[symbol] = parameter.symbol
            if symbol not in self.flat:
                mean, scale = parameter.distribution.terms.values()
                joint = parameter.distribution.event_ndim
                values[symbol] = algebra.standardised(parameter.symbol - mean, scale, joint)
                sizes = ir.diagonal(scale) if joint else scale
                log_jacobian -= ir.broadcast_to(ir.log(sizes), parameter.shape).sum()
        return values, log_jacobian

    def owner(self, number: int) -> tuple[Parameter, int]:
        """The parameter, and the position in it, of a numbered latent."""
        return next(
            (parameter, number - span[0])
            for parameter, span in zip(self.parameters, self.spans.values(), strict=True)
            if number <= span[-1]
        )

    def scale_degree(self, expr: Expr, name: str) -> set[float | None]:
        """The powers of the scalar `name` that multiply the proper latents in an expression.

        None is among them unless the rest of the expression is free of that scalar.
        """
        found: set[float | None] = set()
        for term in Linearisation(self.names).form(expr):
            power = degree(term.multiplier.sum() * term.leaf, name)
            if term.leaf in self.spans and term.leaf not in self.flat:
                found.add(power)
            elif power != 0 or (term.leaf not in self.spans and term.leaf.variables & self.names):
                found.add(None)
        return found


@dataclass(frozen=True, eq=False)
class Loadings:
    """A sparse matrix: effect[k] gains values[k] * multipliers[ids[k]] * latent[k]."""

    effect: np.ndarray
    latent: np.ndarray
    values: Array
    ids: np.ndarray
    multipliers: Mapping[int, Expr]  # flat, by the id of the first element
    sources: Mapping[Expr, set[Expr]]  # the latent variables in each leaf

    @classmethod
    def of(cls, starts: Mapping[Expr, int], used: np.ndarray, latents: Latents) -> "Loadings":
        linearisation, firsts, size = Linearisation(latents.names), {ONE: 0}, 1
        parts = [(np.empty(0, int), np.empty(0, int), np.empty(0), np.empty(0, int))]
        sources: dict[Expr, set[Expr]] = {}
        for leaf, start in starts.items():
            for term in (term for term in linearisation.form(leaf) if term.leaf in latents.spans):
                if term.multiplier not in firsts:
                    firsts[term.multiplier], size = size, size + term.multiplier.size
                elements, columns, values, ids = entries(term, leaf.shape)
                kept = used[elements + start]
                effect, latent = elements[kept] + start, latents.spans[term.leaf][columns[kept]]
                parts.append((effect, latent, values[kept], ids[kept] + firsts[term.multiplier]))
                sources.setdefault(leaf, set()).add(term.leaf)
        effect, latent, values, ids = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        return cls(effect, latent, values, ids, {first: expr for expr, first in firsts.items()}, sources)

    def multiplier(self, ids: np.ndarray) -> Expr:
        """The multipliers with these ids; a scalar if they are all the same one."""
        firsts = np.array(list(self.multipliers))
        owners = np.unique(firsts[np.searchsorted(firsts, ids, side="right") - 1])
        if len(owners) != 1:
            return ir.concatenate([expr.reshape(-1) for expr in self.multipliers.values()])[ids]
        source, places = self.multipliers[owners[0]], ids - owners[0]
        if source.size == 1:
            return source.reshape(())
        return source.reshape(-1)[int(places[0]) if (places == places[0]).all() else places]
