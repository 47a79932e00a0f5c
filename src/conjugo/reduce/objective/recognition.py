"""Recognising a derived log density as a standard family, by checking the identity at scattered points."""

import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from conjugo import ir
from conjugo.distributions import Beta, Dirichlet, Distribution, Flat, HalfFlat, Interval, Simplex, Support
from conjugo.distributions.objective import PowerLaw
from conjugo.ir import Array, Expr

# A function can look like a power over one stretch, so the points span any unit that data come in.
SCALES = [10.0**power for power in sorted(range(-12, 13), key=abs)]
_FEWEST_CHECKS = 6

Point = dict[str, Array]


class PriorProbe:
    """Random values of a model's parameters, the same on every run."""

    def __init__(self, symbols: Iterable[Expr], supports: Mapping[str, Support]) -> None:
        self.shapes = {symbol.attr.name: symbol.shape for symbol in symbols}
        self.supports = supports
        self.generator = np.random.default_rng(0)

    def value(self, name: str, scale: float) -> Array:
        shape, support = self.shapes[name], self.supports[name].fixed()
        low, high, integer = support.bounds()
        if integer:
            low = max(low, min(high, 0) - 20)
            return np.floor(self.generator.uniform(low, min(high, low + 1000) + 1, shape))
        sizes = self.generator.uniform(1, 2.5, support.free_shape(shape))
        signs = self.generator.choice([-1.0, 1.0], sizes.shape)
        if not isinstance(support, Interval):
            free = signs * sizes * self.generator.uniform(0, 2 if isinstance(support, Simplex) else 0.5)
        elif math.isinf(low) and math.isinf(high):
            free = signs * sizes * scale
        else:  # next to a limit other than 0, the distance to it has few digits
            free = np.log(sizes * scale) / (1 if {low, high} <= {0, math.inf, -math.inf} else 2.5)
        return support.constrain(ir.constant(free), shape)[0].value

    def point(self, names: Iterable[str], scale: float = 1.0) -> Point:
        return {name: self.value(name, scale) for name in sorted(names)}

    def moves(self, moved: Iterable[str], base: Point) -> Iterator[tuple[Point, Point]]:
        """Pairs of points that differ only in `moved`: around the base, then with all else at every scale."""
        moved = sorted(moved)
        for scale in SCALES:
            yield base, base | self.point(moved, scale)
        for scale in SCALES if len(base) > len(moved) else ():
            elsewhere = self.point(base, scale)
            yield elsewhere | {name: base[name] for name in moved}, elsewhere


def at(expr: Expr, point: Point) -> Array:
    with np.errstate(all="ignore"):
        return ir.evaluate([expr], point)[0]


def _differences(density: Expr, pairs: Iterable[tuple[Point, Point]]) -> Iterator[tuple[Point, float, float]]:
    """The point moved to, the change in the log density and its rounding, wherever that is finite."""
    last, start = None, math.nan
    for before, after in pairs:
        last, start = before, start if before is last else float(at(density, before))
        end = float(at(density, after))
        if math.isfinite(end - start):
            yield after, end - start, 1e-8 + 1e-11 * (abs(start) + abs(end))


def is_separable(density: Expr, names: frozenset[str], base: Point, probe: PriorProbe) -> bool:
    """Whether the density is a function of these parameters plus a function of the others."""
    if density.variables <= names or density.variables.isdisjoint(names):
        return True
    base = {name: base[name] for name in density.variables}
    checks = 0
    for point, change, rounding in _differences(density, probe.moves(names & density.variables, base)):
        alone = at(density, base | {name: point[name] for name in names & density.variables}) - at(
            density, base
        )
        if abs(alone - change) > rounding and math.isfinite(alone):
            return False
        checks += math.isfinite(alone) and any(point[name] is not base[name] for name in base.keys() - names)
    return checks >= _FEWEST_CHECKS


def _logarithms(support: Support, x: Array, informed: np.ndarray) -> Array:
    """The sums whose multiples are the log densities of the standard families on this support."""
    x, limits = np.ravel(x)[informed], support.bounds()[:2]
    if isinstance(support, Simplex) or limits == (0, math.inf):
        return np.array([np.log(x).sum()])
    return np.array([np.log(x).sum(), np.log1p(-x).sum()] if limits == (0, 1) else [])


def _family(support: Support, shape: ir.Shape, powers: list[float]) -> Distribution | None:
    if isinstance(support, Simplex):
        return Dirichlet(np.full(shape[-1], powers[0] + 1)) if powers[0] > -1 else None
    if len(powers) == 2:
        return Beta(powers[0] + 1, powers[1] + 1) if min(powers) >= -1 else None
    if powers:
        return PowerLaw(powers[0]) if powers[0] else HalfFlat()
    return Flat() if support.bounds()[:2] == (-math.inf, math.inf) else None


def recognise(
    density: Expr, name: str, informed: np.ndarray, base: Point, probe: PriorProbe
) -> Distribution | None:
    """The standard family that the density is in one parameter, whatever the values of the others."""
    support, origin = probe.supports[name], _logarithms(probe.supports[name], base[name], informed)
    if name not in density.variables:
        return _family(support, probe.shapes[name], [0.0] * len(origin))
    base = {other: base[other] for other in density.variables}
    rows: list[list[float]] = []
    for point, change, rounding in _differences(density, probe.moves([name], base)):
        rows.append([change, rounding, *(_logarithms(support, point[name], informed) - origin)])
        table = np.array(rows)
        powers = np.linalg.lstsq(table[:, 2:], table[:, 0])[0]
        if (np.abs(table[:, 2:] @ powers - table[:, 0]) > table[:, 1].max()).any():
            return None
    if len(rows) < _FEWEST_CHECKS:
        return None
    return _family(support, probe.shapes[name], (powers.round(9) + 0.0).tolist())
