"""The distributions of GeoBUGS. A map is each area's number of neighbours, and a list of them all."""

from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, MultivariateNormal
from conjugo.distributions.adjacency import read_graph
from conjugo.distributions.areas import ICAR
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.programs import limits

_MOST_DENSE = 2000  # areas or points


def _matrix(neighbours: Expr, weights: Expr, counts: Expr) -> Any:
    """The weights, as a sparse matrix."""
    from scipy.sparse import coo_array

    if any(one.variables or one.ndim != 1 for one in (neighbours, weights, counts)):
        raise ConjugoError(
            "Its neighbours, their weights and their numbers must be data that no loop changes."
        )
    numbers, size = counts.value, counts.size
    counted = (numbers >= 0).all() and not (numbers % 1).any() and numbers.sum() == neighbours.size
    linked = np.flatnonzero(numbers) + 1
    if not counted or weights.shape != neighbours.shape or not np.isin(neighbours.value, linked).all():
        raise ConjugoError("adj and weights need sum(num) elements each, and adj areas that have neighbours.")
    owners = np.repeat(np.arange(size), numbers.astype(np.intp))
    return coo_array((weights.value, (owners, neighbours.value.astype(np.intp) - 1)), (size, size)).tocsr()


def intrinsic(neighbours: Expr, weights: Expr, counts: Expr, sd: Expr) -> Distribution:
    """car.normal, over the areas that have neighbours. Their effects sum to zero."""
    from scipy.sparse.csgraph import connected_components

    whole, linked = _matrix(neighbours, weights, counts), np.flatnonzero(counts.value)
    graph, size = whole[linked][:, linked], len(linked)
    if (graph.data <= 0).any() or connected_components(graph, directed=False)[0] != 1:
        raise ConjugoError("Apart from islands, the map must be connected, and its weights positive.")
    first, second, own = read_graph(graph).arranged(range(size), "adj", size).edges(range(size))
    return ICAR.from_arguments(
        {"sd": sd, "scaled": 0, "first": first, "second": second, "weights": own, "areas": size}
    )


def _check_dense(size: int) -> None:
    if size > _MOST_DENSE:
        raise ConjugoError(f"It has {size:,} places, and the limit is {_MOST_DENSE:,}.")


def _links(weights: Expr, neighbours: Expr, counts: Expr, variances: Expr) -> Array:
    """inverse(M) C, which must be symmetric."""
    _check_dense(counts.size)
    if variances.variables or variances.shape != counts.shape or not (variances.value > 0).all():
        raise ConjugoError("M must be positive data, with an element for each area.")
    links = _matrix(neighbours, weights, counts).toarray() / variances.value[:, None]
    if not np.allclose(links, links.T, rtol=1e-3, atol=0):
        raise ConjugoError("C[i, j] / M[i] must equal C[j, i] / M[j].")
    return np.asarray(links + links.T) / 2


def _over_matrix(number: Expr) -> Expr:
    return number[..., None, None] if number.shape else number


def proper(
    mean: Expr, weights: Expr, neighbours: Expr, counts: Expr, variances: Expr, tau: Expr, gamma: Expr
) -> Distribution:
    """car.proper, whose precision is tau inverse(M) (I - gamma C)."""
    links = _links(weights, neighbours, counts, variances)
    unit = np.diag(1 / variances.value) - _over_matrix(gamma) * links
    return MultivariateNormal(mean, precision=_over_matrix(tau) * unit)


def bound(end: int, weights: Expr, neighbours: Expr, counts: Expr, variances: Expr) -> Expr:
    """The least (0) or the greatest (-1) gamma for which car.proper has a density."""
    links, roots = _links(weights, neighbours, counts, variances), np.sqrt(variances.value)
    return ir.constant(1 / np.linalg.eigvalsh(roots[:, None] * links * roots)[end])


def powered_exponential(mean: Expr, x: Expr, y: Expr, tau: Expr, decay: Expr, power: Expr) -> Distribution:
    """spatial.exp, whose correlation at a distance d is exp(-(decay d)^power)."""
    if x.variables or y.variables or not x.shape == y.shape == mean.shape[-1:]:
        raise ConjugoError("Its x and y must be data that no loop changes, each as long as its mean.")
    _check_dense(x.size)
    limits.check_size((max(one.size for one in (tau, decay, power)), x.size, x.size))
    distances = np.hypot(*(np.subtract.outer(one.value, one.value) for one in (x, y)))
    exponents = (_over_matrix(decay) * np.where(distances > 0, distances, 1)) ** _over_matrix(power)
    return MultivariateNormal(mean, ir.exp(-ir.where(distances > 0, exponents, 0)) / _over_matrix(tau))
