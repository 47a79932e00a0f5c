"""Priors over the areas of a map, under which neighbours are alike."""

from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions.adjacency import Adjacency, read_graph
from conjugo.distributions.algebra import HALF_LOG_TWO_PI, log
from conjugo.distributions.base import Distribution
from conjugo.distributions.conditions import columns
from conjugo.distributions.domains import FRACTION, POSITIVE, POSITIVE_VECTOR, REAL_VECTOR, Domain
from conjugo.distributions.markov_fields import ListedField, positions, sparsity_of
from conjugo.distributions.real import Normal
from conjugo.distributions.structured import Expansion, Site, Structured, by_draw, noise
from conjugo.distributions.zero_sum import ZeroSum
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr, Shape
from conjugo.tables.labels import sort_key

_MOST_EIGENVALUES = 1000  # up to this many areas, they are found once and spare a factorisation at each step
_CORRELATION = Domain(
    "between -1 and 1, both excluded", "For 1, use cj.ICAR.", lambda value: (value > -1, value < 1)
)


class Laplacian:
    """D - W for weighted edges, where an island has 1 in D."""

    def __init__(self, first: np.ndarray, second: np.ndarray, weights: Array, size: int) -> None:
        self.first, self.second, self.weights, self.size = first, second, weights, size
        degrees = np.bincount(first, weights, size) + np.bincount(second, weights, size)
        self.islands = np.flatnonzero(degrees == 0)
        self.degrees = np.where(degrees > 0, degrees, 1.0)
        self.places = np.concatenate([np.arange(size), first]), np.concatenate([np.arange(size), second])

    @cached_property
    def support(self) -> ZeroSum:
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        links = coo_array((self.weights, (self.first, self.second)), (self.size, self.size))
        parts = connected_components(links, directed=False)[1]
        parts[self.islands] = -1
        return ZeroSum(np.unique(parts, return_inverse=True)[1] - bool(len(self.islands)))

    @cached_property
    def roots(self) -> np.ndarray:
        """One area of each connected part."""
        parts, firsts = np.unique(self.support.components, return_index=True)
        return firsts[parts >= 0]

    @cached_property
    def grounded(self) -> ir.SparseCholesky:
        """With each root tied to zero, which makes the matrix regular and leaves differences as they were."""
        diagonal = self.degrees.copy()
        diagonal[self.roots] *= 2
        return ir.SparseCholesky(
            sparsity_of(*self.places, self.size), np.concatenate([diagonal, -self.weights])
        )

    @cached_property
    def log_root(self) -> float:
        """Half the log of the product of the positive eigenvalues, by Kirchhoff's matrix-tree theorem."""
        ties = self.degrees[self.roots] * self.support.shares[self.roots]
        return float(self.grounded.log_root) - 0.5 * float(np.log(ties).sum())

    @cached_property
    def variances(self) -> Array:
        """The diagonal of the generalised inverse."""
        shares = self.support.shares
        with_mean = self.grounded.solve(shares)
        return (self.grounded.variances - 2 * with_mean + self.support.totals(with_mean) * shares).value

    @cached_property
    def scaled(self) -> "Laplacian":
        """With variances whose geometric mean is 1 in each part (Freni-Sterrantino and others 2018)."""
        logs = (self.support.totals(ir.constant(np.log(self.variances))) * self.support.shares).value
        return Laplacian(self.first, self.second, self.weights * np.exp(logs[self.first]), self.size)

    @cached_property
    def eigenvalues(self) -> Array:
        """Of inverse(D) W."""
        matrix = np.zeros((self.size, self.size))
        entries = self.weights / np.sqrt(self.degrees[self.first] * self.degrees[self.second])
        np.add.at(matrix, (self.first, self.second), entries)
        return np.clip(np.linalg.eigvalsh(matrix + matrix.T), -1, 1)

    def form(self, x: Expr) -> Expr:
        """x' (D - W) x, as a sum of squares."""
        squares = ir.square(x[..., self.first] - x[..., self.second])
        total = (squares if (self.weights == 1).all() else self.weights * squares).sum(-1)
        return total + ir.square(x[..., self.islands]).sum(-1) if len(self.islands) else total


@lru_cache(8)
def _laplacian(first: bytes, second: bytes, weights: bytes, size: int) -> Laplacian:
    """Remembered, since every rewrite of a model builds its distributions again."""
    return Laplacian(
        np.frombuffer(first, np.int64), np.frombuffer(second, np.int64), np.frombuffer(weights), size
    )


def _edges(graph: Adjacency, labels: Any) -> dict[str, Any]:
    first, second, weights = graph.edges(labels)
    return {"first": first, "second": second, "weights": weights, "areas": graph.size}


class OnMap(Structured):
    """A family with a graph. Its declaration puts the areas in the order of the variable's labels.

    The graph is checked when it is first used, so that a fault in a matrix is reported by the area's label.
    """

    domains: ClassVar = {
        "sd": POSITIVE,
        "rho": _CORRELATION,
        "mix": FRACTION,
        "first": REAL_VECTOR,
        "second": REAL_VECTOR,
        "weights": POSITIVE_VECTOR,
    }

    def __init__(self, graph: Any, **arguments: Any) -> None:
        super().__init__(**arguments, graph=read_graph(graph))

    @property
    def event_shape(self) -> Shape:
        return (self.arguments["graph"].size if "graph" in self.arguments else self.arguments["areas"],)

    def _on(self, site: Site) -> Self:
        if (graph := self.arguments.get("graph")) is None:
            return self
        if site.labels is not None:
            labels: Any = site.labels
            graph = graph.arranged(labels, f"the dimension {site.dimension}", site.listed)
        else:
            labels = range(site.shape[-1])
            if graph.labels is not None and not set(graph.labels) <= set(labels):
                odd = next(label for label in graph.labels if label not in labels)
                raise ConjugoError(
                    f"The graph has the area {odd!r}, but the areas of {site.name} are counted from 0 to "
                    f"{len(labels) - 1}. To match them by label, declare a dimension and pass dims=."
                )
            graph = graph.arranged(labels, site.name, len(labels))
        return self.with_arguments(graph=None, **_edges(graph, labels))

    def declared(self, site: Site) -> Distribution:
        return self._on(site)

    @cached_property
    def _laplacian(self) -> Laplacian:
        size = self.event_shape[0]
        if (graph := self.arguments.get("graph")) is not None:
            labels = sorted(graph.labels, key=sort_key) if graph.labels else range(size)
            first, second, weights = graph.arranged(labels, "it", 0).edges(labels)
        else:
            first, second = (positions(self.family, self.terms[name], size) for name in ("first", "second"))
            weights = self.terms["weights"].value
        ends = (one.astype(np.int64).tobytes() for one in (first, second))
        found = _laplacian(*ends, weights.tobytes(), size)
        return found.scaled if self.arguments.get("scaled") else found

    def _mean(self, *_: Array) -> Any:
        return 0.0

    def __repr__(self) -> str:
        given = [repr(self.arguments[name]) for name in ("rho", "mix", "sd") if name in self.arguments]
        scaled = ", scaled=True" if self.arguments.get("scaled") else ""
        return f"{self.family}(<{self.event_shape[0]:,} areas>, {', '.join(given)}{scaled})"


class ICAR(OnMap, stored_as="ICAR"):
    """Besag's intrinsic autoregression: an area is normal about its neighbours' mean.

    Each connected part sums to zero, and an island is Normal(0, sd).

    Args:
        graph: The areas' neighbours: a matrix, a dict of lists, a NetworkX graph or pairs of labels.
        sd: An area's standard deviation given its neighbours, times the root of their number.
        scaled: True makes `sd` the typical sd of an area in each part, whatever the graph.
    """

    def __init__(self, graph: Any, sd: Any, *, scaled: bool = False) -> None:
        super().__init__(graph, sd=sd, scaled=int(bool(scaled)))

    @property
    def support(self) -> ZeroSum:
        return self._laplacian.support

    def _log_density(self, x: Expr, sd: Expr, *_: Expr) -> Expr:
        graph = self._laplacian
        rank = graph.size - len(graph.roots)
        return -0.5 * graph.form(x) / ir.square(sd) - rank * (log(sd) + HALF_LOG_TWO_PI) + graph.log_root

    def _var(self, sd: Array, *_: Array) -> Array:
        return np.multiply.outer(sd**2, self._laplacian.variances)

    def _draw(self, generator: Generator, size: Shape, sd: Array, *_: Array) -> Array:
        return sd[..., None] * _unit_field(self._laplacian, generator, size)


def _unit_field(graph: Laplacian, generator: Generator, size: Shape) -> Array:
    free = ir.constant(noise(generator, size))
    return by_draw(lambda one: graph.support.centred(graph.grounded.colour(one)), size, (free, 1))


class CAR(OnMap, ListedField, stored_as="CAR"):
    """The proper autoregression, with precision (D - rho W) / sd^2. An island is Normal(0, sd).

    Args:
        graph: The areas' neighbours: a matrix, a dict of lists, a NetworkX graph or pairs of labels.
        rho: The dependence on neighbours, between -1 and 1.
        sd: An area's standard deviation given its neighbours, times the root of their number.
    """

    def __init__(self, graph: Any, rho: Any, sd: Any) -> None:
        super().__init__(graph, rho=rho, sd=sd)

    @property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        return self._laplacian.places

    @property
    def _coefficients(self) -> Expr:
        return ir.stack([self.terms["rho"], self.terms["sd"]], -1)

    def _entries(self, coefficients: Expr) -> Expr:
        graph, (rho, sd) = self._laplacian, (one[..., None] for one in columns(coefficients))
        diagonal = np.concatenate([graph.degrees, np.zeros_like(graph.weights)])
        return (diagonal - rho * np.concatenate([np.zeros(graph.size), graph.weights])) / ir.square(sd)

    def _log_density(self, x: Expr, rho: Expr, sd: Expr, *_: Expr) -> Expr:
        graph = self._laplacian
        if graph.size <= _MOST_EIGENVALUES:
            logs = ir.log1p(-rho[..., None] * graph.eigenvalues).sum(-1)
            log_root = 0.5 * (logs + np.log(graph.degrees).sum())
        else:
            log_root = self._log_root(ir.stack([rho, 1], -1))
        form = rho * graph.form(x) + (1 - rho) * (graph.degrees * ir.square(x)).sum(-1)
        return ir.fold(log_root) - 0.5 * form / ir.square(sd) - graph.size * (log(sd) + HALF_LOG_TWO_PI)


class BYM2(OnMap, Expansion):
    """A scaled `ICAR` field plus independent effects (Riebler, Sorbye, Simpson and Rue 2016).

    For a variable `u`, the field alone is `_spatial(u)`.

    Args:
        graph: The areas' neighbours: a matrix, a dict of lists, a NetworkX graph or pairs of labels.
        mix: The field's share of the variance, from 0 to 1.
        sd: The typical standard deviation of an area's whole effect.
    """

    def __init__(self, graph: Any, mix: Any, sd: Any) -> None:
        super().__init__(graph, mix=mix, sd=sd)

    def declared(self, site: Site) -> Distribution:
        arguments = dict(self._on(site).arguments)
        mix, sd = arguments.pop("mix"), arguments.pop("sd")
        spatial = site.hidden(
            "spatial", ICAR.from_arguments({"sd": sd * ir.sqrt(mix), "scaled": 1} | arguments)
        )
        rest = sd * ir.sqrt(1 - mix)
        return Normal(spatial, rest[..., None] if rest.shape else rest)

    def _var(self, mix: Array, sd: Array, *_: Array) -> Array:
        return sd[..., None] ** 2 * (1 + mix[..., None] * (self._laplacian.scaled.variances - 1))

    def _draw(self, generator: Generator, size: Shape, mix: Array, sd: Array, *_: Array) -> Array:
        field, mix = _unit_field(self._laplacian.scaled, generator, size), mix[..., None]
        return sd[..., None] * (np.sqrt(mix) * field + np.sqrt(1 - mix) * noise(generator, size))
