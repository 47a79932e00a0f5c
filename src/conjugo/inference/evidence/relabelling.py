"""The evidence of a mixture whose components can be numbered in K! ways, of which a chain may see only one.

One quantity of each component serves as a key. The evidence is the integral over the points whose keys are
in one order, times the posterior mean there of the density summed over all numberings, over its own.
"""

import math
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from conjugo import ir
from conjugo.inference.evidence.bridge import mean_error
from conjugo.inference.survey.symmetry import (
    Slots,
    Values,
    best_key,
    exchangeable,
    likelihood_of,
    orders_of,
    renumbered,
)
from conjugo.ir import Expr
from conjugo.model import Structure
from conjugo.model.structure import total

_MOST_UNEQUAL = 6  # components whose priors differ, for which every numbering is evaluated


@dataclass(frozen=True, eq=False)
class Region:
    """The points whose keys have one `order`, with draws of them from `chains` chains.

    `log_factor` takes the integral over the region to that over all points, with the standard error `error`.
    """

    slots: Slots
    column: int
    order: np.ndarray
    values: Values
    chains: int
    log_factor: float
    error: float = 0.0

    def contains(self, values: Values) -> np.ndarray:
        return (orders_of(self.slots, self.column, values) == self.order).all(axis=1)


def _with_equal_priors(slots: list[Slots], values: Values, chains: int) -> Region | None:
    """Every numbering has the same mass, so each draw can be moved into the region."""
    if (key := best_key(slots, values)) is None:
        return None
    orders = orders_of(*key, values)
    count = orders.shape[1]
    return Region(*key, np.arange(count), renumbered(slots, values, orders), chains, math.lgamma(count + 1))


def _with_unequal_priors(slots: list[Slots], values: Values, chains: int, prior: Expr) -> Region | None:
    """Only the likelihood is symmetric. None if the chains cross between numberings by themselves."""
    if (key := best_key(slots, values)) is None:
        return None
    flat = orders_of(*key, values)
    orders = flat.reshape(chains, -1, flat.shape[1])
    if flat.shape[1] > _MOST_UNEQUAL or (orders != orders[:, :1]).any():
        return None
    order = orders[ir.evaluate_draws([prior], values, len(flat))[0].reshape(chains, -1).mean(1).argmax(), 0]
    inside = (flat == order).all(axis=1)
    kept, size = {name: draws[inside] for name, draws in values.items()}, int(inside.sum())
    logs = [
        ir.evaluate_draws([prior], renumbered(slots, kept, np.array([one])), size)[0]
        for one in permutations(range(len(order)))
    ]
    ratios = np.logaddexp.reduce(logs) - logs[0]
    shares = np.exp(ratios - ratios.max()).reshape(-1, orders.shape[1])
    log_factor = math.log(shares.mean()) + ratios.max()
    return Region(*key, order, kept, len(shares), log_factor, mean_error(shares) / shares.mean())


def one_numbering(model: Structure, reduced: Structure, values: Values, chains: int) -> Region | None:
    """A region in which the components have one numbering, if renumbering them is a symmetry."""
    for _, slots in exchangeable(model, reduced, reduced.log_joint):
        return _with_equal_priors(slots, values, chains)
    for _, slots in exchangeable(model, reduced, likelihood_of(reduced)):
        return _with_unequal_priors(slots, values, chains, total(reduced.parameters.values()))
    return None
