"""Where climbs and chains start: at values that the priors or the data suggest."""

import itertools
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.distributions.hidden_markov import HiddenMarkov
from conjugo.inference.survey.typical import typical_points
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Space, Structure
from conjugo.model.space import with_element
from conjugo.numerics.density import Density
from conjugo.reduce.geometry import all_observations, distributions_within, is_mixture

_MOST_ROWS = 2000  # of the data, when spreading guesses over it
_MOST_NOISES, _MOST_COMPONENTS = 2, 4
_LOCATIONS = ("loc", "mean", "rate")
_FAR_BELOW, _MOST_SHRINKINGS = 100.0, 20


def _sources(expr: Expr) -> list[Expr]:
    """The variables that an expression only picks from."""
    if expr.operation.rearranges or expr.op == "cholesky":
        return _sources(expr.args[0])
    if expr.op in ("where", "concatenate"):
        return [source for arg in expr.args[expr.op == "where" :] for source in _sources(arg)]
    return [expr] if expr.op == "variable" else []


def _emitters(term: Observation) -> Iterator[tuple[Distribution, Array]]:
    """Each distribution that a response may have come from, with that response's rows."""
    whole = term.distribution
    if isinstance(whole, HiddenMarkov):
        choices = list(whole.emitters(term.value))
    else:
        choices = [(part, term.value.value) for part in distributions_within(whole)]
    for part, values in choices:
        if values.size and any(map(_sources, part.terms.values())):
            rows = values.reshape(-1, *part.event_shape)
            rows = rows[np.isfinite(rows).reshape(len(rows), -1).all(1)]
            yield from [(part, rows)] if len(rows) else []


def _spread_rows(rows: Array, count: int, generator: np.random.Generator) -> Array:
    """Rows that tend to lie far apart, as in k-means++ (Arthur and Vassilvitskii 2007)."""
    if count > _MOST_ROWS / 20:
        return generator.choice(rows, count)
    scaled = (rows / (rows.std(0) + 1e-100)).reshape(len(rows), -1)
    chosen, distances = [], np.full(len(rows), 1e100)
    for _ in range(count):
        chosen.append(generator.choice(len(rows), p=distances / distances.sum()))
        distances = np.minimum(distances, ((scaled - scaled[chosen[-1]]) ** 2).sum(1) + 1e-12)
    return rows[chosen]


def _guess(role: str, symbol: Expr, rows: Array, generator: np.random.Generator | None) -> Array | None:
    """A typical value; with a generator, scattered and narrower, as for the components of a mixture."""
    low, high, rows = rows.min(), rows.max(), rows[:: 1 + len(rows) // _MOST_ROWS]
    width, share = rows.std(0) + (rows.std(0) == 0), 1 if generator is None else generator.uniform(0.1, 0.6)
    if role in _LOCATIONS and symbol.shape[symbol.ndim - rows.ndim + 1 :] == rows.shape[1:]:
        if generator is None:
            return np.asarray(rows.mean(0))
        picked = _spread_rows(rows, symbol.size // rows[0].size, generator)
        return np.asarray(picked + 0.02 * width * generator.random(picked.shape)).reshape(
            symbol.shape
        )  # off ties
    if role == "chol" and symbol.attr.high > 1:
        return np.diag((share * width) ** 2)
    known = {"scale": share * width, "high": high + width, "low": low - width, "minimum": low / 2}
    return known.get(role) if rows.ndim == 1 else None


class Starts:
    """Points in a `space`, whose parameters have their priors and their rows in `model`."""

    def __init__(self, model: Structure, space: Space, generator: np.random.Generator) -> None:
        self.model, self.space, self.generator = model, space, generator
        self._typical = typical_points(model, space, generator)
        self.centre = self._typical.centre

    @cached_property
    def _roles(self) -> list[tuple[str, Expr, Array]]:
        """Each parameter that is an argument of a response's distribution, with its role and the rows."""
        terms = (term for term in all_observations(self.model) if not ir.is_absent(term.value))
        return [
            (role, symbol, rows)
            for term in terms
            for part, rows in _emitters(term)
            for role, expr in part.terms.items()
            for symbol in _sources(expr)
            if symbol.attr.name in self.space.values and (part.discrete or "rate" not in part.terms)
        ]

    @cached_property
    def noise_coordinates(self) -> list[int]:
        """Those of the responses' scales, where some location is free to trade off against them."""
        if not self._typical.unbounded.any():
            return []
        terms = [term.distribution.terms for term in self.model.observations]
        noisy = {
            name
            for one in terms
            for role in ("scale", "sigma")
            if role in one
            for name in one[role].variables
        }
        scalars = {name for name in noisy if self.model.parameters[name].symbol.size == 1}
        return np.flatnonzero(self.space.of(scalars) & ~self._typical.unbounded)[:_MOST_NOISES].tolist()

    def from_data(self, position: Array, *, scatter: bool = False) -> Array:
        """`position`, with the parameters that the rows suggest values for at those."""
        values, guessed = self.space.constrain(position[None]), set()
        for role, symbol, rows in self._roles:
            guess = _guess(role, symbol, rows, self.generator if scatter else None)
            if guess is not None and ir.broadcasts_to(np.shape(guess), symbol.shape):
                values[symbol.attr.name] = np.broadcast_to(guess, (1, *symbol.shape))
                guessed.add(symbol.attr.name)
        values |= {one.name: np.sort(values[one.name]) for one in self.space.parameters if one.ordered}
        with np.errstate(all="ignore"):
            moved = self.space.unconstrain(values, 1)[0]
        return np.where(np.isfinite(moved) & self.space.of(guessed), moved, position)

    def along_rows(self, position: Array, count: int) -> Iterator[Array]:
        """Lines of points, on each of which one location of a component takes `count` of the rows' values."""
        values = self.space.constrain(position[None])
        places = {one: rows for role, one, rows in self._roles if role in _LOCATIONS and rows.ndim == 1}
        for symbol, rows in places.items():
            name = symbol.attr.name
            knots = np.unique(np.quantile(rows, (np.arange(count) + 0.5) / count, method="nearest"))
            for element in range(symbol.size if symbol.size <= _MOST_COMPONENTS else 0):
                line = with_element(values, name, element, knots)
                with np.errstate(all="ignore"):
                    points = np.where(
                        self.space.of({name}), self.space.unconstrain(line, len(knots)), position
                    )
                yield points[np.isfinite(points).all(1)]

    def scattered(self) -> Iterator[Array]:
        """Points without end: on the data, near the priors' centre, and far out in the priors."""
        kinds = ("data", "data", "far", "near") if is_mixture(self.model) else ("near", "far", "far", "data")
        far = itertools.chain.from_iterable(self._typical.far(12, self.generator) for _ in itertools.count())
        for kind in itertools.cycle(kinds):
            near = self._typical.near(1, self.generator)[0]
            if kind == "data":
                yield self.from_data(self.centre + (near - self.centre) / 4, scatter=True)
            else:
                yield near if kind == "near" else next(far)

    def typical(self, count: int, density: Density | None = None) -> Array:
        """Starts for chains, drawn in towards the centre while the `density` is vastly lower than there."""
        points = self._typical.near(count, self.generator)
        if density is None or (height := density.values(self.centre[None])[0]) == -np.inf:
            return points
        for _ in range(_MOST_SHRINKINGS):
            if not (low := density.values(points) <= height - _FAR_BELOW * (10 + abs(height))).any():
                break
            points[low] += 0.8 * (self.centre - points[low])
        return points

    def around_prior(self, count: int) -> Array:
        """Rows that step out from the priors' medians. A coordinate whose prior has no draws is NaN."""
        draws = self._typical.draws
        low, middle, high = np.sort(draws, axis=0)[np.arange(1, 4) * len(draws) // 4]
        return np.asarray(middle + np.sinh(np.linspace(-2.3, 2.3, count))[:, None] * (high - low))
