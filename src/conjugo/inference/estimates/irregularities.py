"""What is unusual about a maximum, in plain words."""

import math
from collections.abc import Collection, Sequence
from itertools import compress

import numpy as np

from conjugo import ir
from conjugo.errors import listed
from conjugo.inference.estimates.delta_method import DeltaMethod
from conjugo.inference.estimates.hierarchy import governing
from conjugo.model import Structure
from conjugo.reduce.geometry import is_mixture


def as_reported(model: Structure, names: Collection[str]) -> list[str]:
    """Parameters in the model's order, with the derived quantities that stand for any that are hidden."""
    hidden = {name for name in names if name.startswith("_")}
    sources = {name: model.quantity(name).variables for name in model.reported}
    derived = [name for name, used in sources.items() if used & hidden and used <= set(names)]
    covered = {source for name in derived for source in sources[name]} & hidden
    return [name for name in model.parameters if name in names and name not in covered] + derived


class Irregularities:
    """The names at a limit or not identified, and a sentence on each kind of trouble."""

    def __init__(self, model: Structure, delta: DeltaMethod, names: Sequence[str], height: str) -> None:
        self.model, self.delta, self.height = model, delta, height
        usual = delta.maximum.regular and not delta.maximum.sharp.any()
        self._found = {} if usual else {name: delta.measure(model.quantity(name)) for name in names}
        self.boundary = self._shown([name for name, one in self._found.items() if one.at_limit.any()])
        self.boundary = self.boundary or as_reported(model, delta.maximum.singular)
        self.unidentified = self._shown([name for name, one in self._found.items() if one.unidentified.any()])

    @staticmethod
    def _shown(names: list[str]) -> list[str]:
        return [name for name in names if not name.startswith("_")] or names

    def _limits(self) -> str:
        limits: list[str] = []
        for name in self.boundary:
            found, elements = self._found[name], self.model.elements(name)
            limits += [
                f"{elements[at]} = {found.value.flat[at]:.6g}" for at in np.flatnonzero(found.at_limit)
            ]
        return listed(limits)

    def _unbounded(self) -> str:
        if self.delta.maximum.singular:
            return (
                f"The {self.height} is unbounded: it grows without end as {listed(self.boundary)} becomes "
                "singular. A component has collapsed onto rows that lie on one line or plane. Drop a "
                "redundant column, use fewer components, or take the posterior mode with an InverseWishart "
                "prior."
            )
        start = f"The {self.height} is unbounded: it grows without end towards {self._limits()}."
        if hyper := self._hyper():
            return (
                f"{start} The joint mode of a hierarchy collapses onto complete pooling, whatever the data "
                f"say. Hold {listed(hyper)} with fixed=, or use map2() or empirical_bayes()."
            )
        if is_mixture(self.model):
            return (
                f"{start} A mixture component has collapsed onto a few rows. Use fewer components, a shared "
                "scale, or map() with a prior such as InverseGamma that keeps the scale from zero."
            )
        return f"{start} Either the rows are fitted exactly, or a prior has a spike there. Use fit() instead."

    def _hyper(self) -> list[str]:
        sources = {source for name in self.boundary for source in self.model.quantity(name).variables}
        return [name for name in governing(self.model) if name in sources]

    def _at_limit(self) -> str:
        start = f"The maximum is on an edge or at infinity, with no standard error: {self._limits()}."
        if self.delta.maximum.constrained:
            return f"{start} The rows themselves set that limit."
        coefficients = [
            one for name, one in self._found.items() if self.model.quantity(name).op == "variable"
        ]
        endless = any((one.value == -math.inf).any() for one in coefficients) or any(
            name in self.model.parameters and self.model.parameters[name].symbol.attr.low == -math.inf
            for name in self.boundary
        )
        if self._hyper() and all(ir.bounds(self.model.quantity(name)).low == -1 for name in self.boundary):
            return (
                f"{start} The fit is singular: the groups are too few to measure that correlation. Use fit()."
            )
        if self._hyper():
            return (
                f"{start} The rows show no more variation between groups than chance, or too little to "
                "measure, so the limit is complete pooling in that respect. Intervals at that point are "
                "far too narrow; fit() allows for the uncertainty."
            )
        if endless and any(term.distribution.categorical for term in self.model.observations):
            return (
                f"{start} This is separation: the predictors or groups tell some outcomes apart perfectly. "
                "A proper prior gives finite values, with map() or fit()."
            )
        return f"{start} fit() gives an interval."

    def _ridge(self) -> str:
        names = listed(
            element
            for name in self.unidentified
            for element in compress(self.model.elements(name), self._found[name].unidentified.flat)
        )
        return (
            f"Not identified: {names}. The {self.height} stays the same along some direction, so the values "
            "shown are one maximum of many. Remove or fix a redundant parameter, or use proper priors."
        )

    @property
    def problems(self) -> list[str]:
        if not (names := self.delta.maximum.unfinished):
            return self._of_maximum()
        return [
            *self._of_maximum(),
            f"The search over {listed(as_reported(self.model, names))} ended unfinished, so there may be a "
            "higher maximum. Narrow the priors, which guide the search, or try more starts=.",
        ]

    def _of_maximum(self) -> list[str]:
        maximum = self.delta.maximum
        if not maximum.converged:
            return [
                f"The search stopped without finding a smooth maximum of the {self.height}, which may have "
                "jumps, corners or no maximum. The values are only where it stopped. Try more starts=, or "
                "fit()."
            ]
        if maximum.value == math.inf:
            return [self._unbounded()]
        found = [self._at_limit()] if self.boundary else []
        if self.unidentified:
            found.append(self._ridge())
        if found and (collapsed := self.delta.maximum.collapsed):
            found.append(
                f"From other starts {listed(collapsed)} collapsed onto a few rows, where the {self.height} "
                "is unbounded. A mixture with no better maximum than these has too many components."
            )
        return found

    @property
    def notes(self) -> list[str]:
        maximum = self.delta.maximum
        if maximum.regular and np.isnan(maximum.spread.shared).any():
            return [
                "There are no standard errors, as too many parameters are linked to invert their curvature."
            ]
        corner = [name for name, one in self._found.items() if (np.isnan(one.se) & ~one.at_limit).any()]
        if not corner or not self.delta.maximum.sharp.any():
            return []
        return [
            "The maximum is at a corner, where curvature gives no standard error for some of "
            f"{listed(corner)}."
        ]
