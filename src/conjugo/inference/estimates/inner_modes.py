"""The modes of a curve's parameters, such as a period, where those are integrated out and not maximised.

The inner climb is local. So it starts at the heaviest mode of the posterior, and the integral stands only if
it ends there and no other mode has weight.
"""

import numpy as np

from conjugo import ir
from conjugo.errors import listed
from conjugo.inference.estimates.irregularities import as_reported
from conjugo.inference.estimates.nested import NestedLaplace
from conjugo.inference.survey.exploring import explore
from conjugo.ir import Array
from conjugo.model import Space, Structure
from conjugo.numerics.modes import Mode, of_weight
from conjugo.reduce import make_plan
from conjugo.reduce.geometry import geometry_of, has_position

_RIVAL = 5.0  # in log mass
_APART = 5.0  # standard deviations


def _position(space: Space, values: dict[str, Array]) -> Array:
    """Coordinates for those of the `values` that the space has, and zero for its other parameters."""
    return space.with_values(np.zeros(space.dimension), values)


class InnerModes:
    """`names` are the integrated unknowns that place a curve, other than group effects."""

    def __init__(self, whole: Structure, nested: NestedLaplace, seed: int) -> None:
        placing = ir.variables_in(filter(has_position, geometry_of(whole).curves))
        inner = [one for one in whole.parameters.values() if one.name in placing & nested.space.values.keys()]
        self.names = [one.name for one in inner if not one.distribution.variables]
        self._whole, self._nested, self._modes = whole, nested, list[Mode]()
        if self.names:
            survey = explore(make_plan(whole, keep=self.names, latent=False), seed)
            self._space = survey.target.space
            self._modes = [] if survey.search.unfinished else of_weight(survey.search.modes, _RIVAL)
        if self._modes:
            values = self._space.constrain(self._modes[0].position[None])
            nested.start_at(
                _position(nested.space.plain or nested.space, values), _position(nested.outer, values)
            )

    def _is_at(self, mode: Mode, values: dict[str, Array]) -> bool:
        own = self._space.of(set(self.names) - set(self._space.phases))
        sd = mode.scale if mode.normal is None else mode.normal.sd
        position = _position(self._space, self._space.constrain(mode.position[None]) | values)
        return bool((np.abs(position - mode.position) < _APART * sd)[own].all())

    def problems(self, position: Array) -> list[str]:
        if not self.names:
            return []
        found = {name: self._nested.conditional(self._whole.quantity(name), position) for name in self.names}
        values = {name: np.asarray(one[0])[None] for name, one in found.items() if one}
        if values and self._modes and all(self._is_at(mode, values) for mode in self._modes):
            return []
        names = listed(as_reported(self._whole, self.names))
        return [
            f"The integral covers one mode of {names}, and may miss others. Add it to hyper, or use fit()."
        ]
