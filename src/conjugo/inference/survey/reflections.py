"""Modes that mirror the draws, as when factors and their loadings all change sign together."""

from collections.abc import Collection, Iterator

import numpy as np

from conjugo import ir
from conjugo.engines.jumps import REFLECT, jumped
from conjugo.ir import Array, Expr
from conjugo.model import Factor, Space, Structure
from conjugo.numerics.lattice import LogDensity
from conjugo.reduce.geometry import is_signed_product

_FIRST_KEY = -2  # reflections count down from here, as lines count up from 0
_MOST_REFLECTIONS, _WITNESSES = 20, 32
_LEAST_SHARE = 0.005


def _sign_groups(model: Structure) -> Iterator[frozenset[str]]:
    """The unbounded parameters in each product, then those with their unbounded parents, and in them all."""
    unbounded = {name for name, one in model.parameters.items() if np.isinf(ir.bounds(one.symbol)[:2]).all()}
    inputs = [
        one
        for term in model.terms
        for one in (term.inputs if isinstance(term, Factor) else term.distribution.terms.values())
        if isinstance(one, Expr)
    ]
    products = [
        node.variables & unbounded for node in ir.walk(inputs, stop=ir.is_fixed) if is_signed_product(node)
    ]
    for names in [*products, frozenset().union(*products)]:
        yield names
        yield names.union(*(model.parameters[name].distribution.variables for name in names)) & unbounded


def reflection_jumps(
    model: Structure, space: Space, density: LogDensity, draws: Array, known: Collection[int]
) -> dict[int, Array]:
    """Reflections not yet `known` that lead to mass which some chain never entered."""
    groups = list(filter(None, dict.fromkeys(_sign_groups(model))))[-_MOST_REFLECTIONS:]
    points, found = draws[:, :: 1 + draws.shape[1] * len(draws) // _WITNESSES].reshape(-1, draws.shape[2]), {}
    for at, names in enumerate(groups):
        mirrored = space.of(names)
        sides = draws @ (mirrored * draws[0, -1]) > 0
        if _FIRST_KEY - at in known or (sides.any(1) & ~sides.all(1)).all():
            continue
        step = np.where(mirrored, REFLECT, 0.0)
        with np.errstate(all="ignore"):
            odds = np.exp(np.minimum(density(jumped(points, step)) - density(points), 0))
        if np.mean(odds) > _LEAST_SHARE:
            found[_FIRST_KEY - at] = step[None]
    return found
