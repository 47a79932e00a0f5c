"""Maximising an approximate marginal likelihood, with the approximation's error measured and reduced.

An error is judged by how far it moves the estimates, in standard errors. Independent groups are checked by a
finer quadrature rule, and linked ones by sampling.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.inference.estimates.group_quadrature import MOST_EFFECTS, MOST_HERMITE_NODES
from conjugo.inference.estimates.nested import NestedLaplace
from conjugo.inference.estimates.sampled_error import InnerChain
from conjugo.inference.estimates.search import Maximum
from conjugo.inference.latent.laplace import NoiseChain, SparseLaplace
from conjugo.ir import Array
from conjugo.numerics import cost
from conjugo.numerics.optimiser import Function

Nested = NestedLaplace | SparseLaplace
Search = Callable[[Function], Maximum]
Climb = Callable[[Function, Array], Maximum]

MATERIAL = 0.2  # standard errors; a 95% interval then covers 94.5%
_NEGLIGIBLE, _SETTLED = 0.02, 0.002  # for keeping the Laplace approximation, and a quadrature rule
_NOISE = 0.025  # wanted of a sampled error
_LEAST_BATCHES, _MOST_BATCHES = 6, 200
_PROBE, _TRUSTED = 0.5, 3.0  # standard errors: for a correction's curvature, and the furthest it extends
_MOST_CORRECTIONS = 4
_FIRST_NODES = {1: 25, 2: 11, 3: 7}  # of method="quadrature", by the number of effects in a group
_NODES_FOR_MODES = 567
_MOST_POINTS = 10_000  # of a rule
_MOST_NODES = {1: 189, 2: 25, 3: 11}  # in a search, unless there are several modes
_FIRST_LOOK = 128  # evaluations


@dataclass(frozen=True)
class Error:
    """The `shift` of the estimates in standard errors, along the worst contrast, and that of the `value`."""

    shift: float
    value: float = 0.0
    noise: float = 0.0

    def below(self, limit: float) -> bool:
        return self.shift + 2 * self.noise <= limit and abs(self.value) <= 5 * limit


class _RivalModeError(Exception):
    """Ends a search, as the Laplace approximation has a spike wherever two inner modes merge."""


class _Corrected:
    """The Laplace approximation plus a quadratic, in standard errors from the optimum where it was fitted."""

    def __init__(self, nested: Nested, maximum: Maximum, slope: Array, bend: Array, value: float) -> None:
        self.nested, self.centre = nested, maximum.position
        self.slope, self.bend, self.value = slope, bend, value
        sd = np.where(maximum.spread.sd > 0, maximum.spread.sd, 1)
        self._whitening = np.linalg.pinv(maximum.spread.shared / sd).T / sd

    def whitened(self, position: Array) -> Array:
        return np.asarray(self._whitening @ (position - self.centre))

    def __call__(self, position: Array) -> tuple[float, Array]:
        value, gradient = self.nested(position)
        step = self.whitened(position).clip(-_TRUSTED, _TRUSTED)
        pull = (self.slope + self.bend @ step) * (np.abs(step) < _TRUSTED)
        value += self.value + step @ (self.slope + self.bend @ step / 2)
        return value, gradient + pull @ self._whitening


class Approximation:
    """The `maximum` of `nested` by a method, with the `error` that is left and whether it was `corrected`.

    `quick` is the same Laplace approximation, if that has a quicker form.
    """

    def __init__(
        self,
        nested: Nested,
        method: str,
        nodes: int | None,
        search: Search,
        climb: Climb,
        seed: int,
        quick: Function | None = None,
    ) -> None:
        self.nested, self._search, self._climb, self._seed = nested, search, climb, seed
        self.other_problems: list[str] = []
        self._adapts = method != "laplace" and nodes is None
        independent = isinstance(nested, NestedLaplace) and nested.groups.independent
        self._spans_modes = independent and self._grouped.groups.axes == 1
        self.error, self.corrected, self.several_modes, self._unsettled = Error(0.0), False, False, False
        if method == "quadrature":
            if not independent:
                raise ConjugoError(
                    f"Quadrature needs one grouping factor with at most {MOST_EFFECTS} effects in each "
                    f'group, but the groups of {nested.names} are linked or larger. Use method="auto".'
                )
            self._grouped.use_nodes(nodes or _FIRST_NODES[self._grouped.groups.axes])
        self.maximum = search(quick) if quick is not None and nested.nodes == 1 else self._first_search()
        if math.isfinite(self.maximum.value):
            (self._refine if independent else self._check_by_sampling)()

    @property
    def _grouped(self) -> NestedLaplace:
        """The integral, where it is over independent groups."""
        assert isinstance(self.nested, NestedLaplace)
        return self.nested

    def _first_search(self) -> Maximum:
        if not (self._adapts and self._spans_modes and self._affordable(_NODES_FOR_MODES)):
            return self._search(self.nested)
        counts, best = itertools.count(1), (-math.inf, np.empty(0))

        def watched(position: Array) -> tuple[float, Array]:
            nonlocal best
            value, gradient = self.nested(position)
            best = (value, position.copy()) if value > best[0] else best
            count = next(counts)
            due = count >= _FIRST_LOOK and count.bit_count() == 1 and best[0] > -math.inf
            if due and self._grouped.has_rival_mode(best[1]):
                raise _RivalModeError
            return value, gradient

        try:
            return self._search(watched)
        except _RivalModeError:
            self._grouped.use_nodes(_NODES_FOR_MODES)
            return self._search(self.nested)

    def _move_to(self, found: Maximum) -> None:
        """A climb from the first maximum keeps what its search learnt."""
        old = self.maximum
        self.maximum = replace(found, notes=old.notes, collapsed=old.collapsed, unfinished=old.unfinished)

    # Independent groups

    def _affordable(self, nodes: int) -> bool:
        points = nodes**self._grouped.groups.axes
        return points <= _MOST_POINTS and points * self._grouped.curvature.rows <= cost.QUADRATURE_ROWS

    def _finer(self) -> int:
        """About three times as many points, and enough to resolve distant modes if there are any."""
        nodes, axes = self.nested.nodes, self._grouped.groups.axes
        least = _NODES_FOR_MODES if self.several_modes and self._spans_modes else 7 if axes == 1 else 5
        return max(least, int(nodes * 3 ** (1 / axes)) | 1)

    def _compared(self, nodes: int) -> Error:
        maximum = self.maximum
        value, gradient = self._grouped.integrate(maximum.position, nodes)
        own_value, own_gradient = self.nested(maximum.position)
        shift = np.nan_to_num(maximum.spread.shared) @ (gradient - own_gradient)
        return Error(float(np.linalg.norm(shift)), value - own_value)

    def _refine(self) -> None:
        """Raise the nodes until more would not move the answer."""
        nested = self._grouped
        while True:
            maximum = self.maximum
            self.several_modes = nested.has_rival_mode(maximum.position)
            finer = self._finer()
            if nested.nodes > 1 and not self._affordable(finer):
                self.error = self._compared(nested.nodes * 2 // 3)  # which overstates it
                return
            if nested.nodes == 1 and not self._affordable(finer):
                finer, self._spans_modes = 5, False
            self.error = self._compared(finer)
            if nested.nodes == 1:
                settled = self.error.below(_NEGLIGIBLE) and maximum.converged
            else:
                settled = self.error.below(_SETTLED)
            if settled or not self._adapts:
                return
            if finer > _MOST_NODES[nested.groups.axes] and not (self.several_modes and self._spans_modes):
                self._unsettled = not self.error.below(_NEGLIGIBLE)
                return
            nested.use_nodes(finer)
            if maximum.regular and self.error.shift < 1:
                self._move_to(self._climb(nested, maximum.position))
            else:
                self.maximum = self._search(nested)

    # Linked groups

    def _chain(self, position: Array) -> InnerChain | NoiseChain | None:
        if isinstance(self.nested, SparseLaplace):
            return self.nested.chain(position, self._seed)
        found = self.nested.mode(position)
        return InnerChain(self.nested, *found, self._seed) if found else None

    def _sampled(self, position: Array, axes: Array, enough: float = 0.0) -> tuple[Array, Error]:
        """The gradient's error along some axes. Sampling stops early if it is clearly below `enough`."""
        chain, batches = self._chain(position), []
        mean, error = np.zeros(len(axes)), Error(math.inf, noise=math.inf)
        for batch in itertools.islice(chain.gradient_errors() if chain else (), _MOST_BATCHES):
            batches.append(axes @ batch)
            if len(batches) >= _LEAST_BATCHES:
                mean, noise = np.mean(batches, 0), math.sqrt(np.var(batches, 0, ddof=1).sum() / len(batches))
                error = Error(math.sqrt(max(mean @ mean - noise**2, 0)), noise=noise)
                if noise < max(_NOISE, 0.05 * error.shift) or error.shift + 4 * noise < enough:
                    break
        return mean, error

    def _check_by_sampling(self) -> None:
        maximum = self.maximum
        self.several_modes = isinstance(self.nested, NestedLaplace) and self.nested.has_rival_mode(
            maximum.position
        )
        if self.several_modes or not maximum.converged:
            return
        slope, self.error = self._sampled(maximum.position, maximum.spread.shared, MATERIAL)
        if self._adapts and not self.error.below(MATERIAL):
            self._correct(maximum, (slope, self.error))

    def _correction(
        self, maximum: Maximum, known: tuple[Array, Error] | None
    ) -> tuple[_Corrected, Error] | None:
        position, axes = maximum.position, maximum.spread.shared
        slope, error = known or self._sampled(position, axes)
        if (chain := self._chain(position)) is None or not error.shift < 2 * _TRUSTED:
            return None
        if known and error.shift < _PROBE:  # so small an error changes little over the step that mends it
            return _Corrected(
                self.nested, maximum, slope, np.zeros((len(axes),) * 2), chain.value_error()
            ), error
        sides = [[self._sampled(position + side * axis, axes) for axis in axes] for side in (_PROBE, -_PROBE)]
        if not all(math.isfinite(one.noise) for side in sides for _, one in side):
            return None
        above, below = (np.array([gradient for gradient, _ in side]) for side in sides)
        bend = (above - below + (above - below).T) / (4 * _PROBE)
        return _Corrected(self.nested, maximum, slope, bend, chain.value_error()), error

    def _correct(self, maximum: Maximum, known: tuple[Array, Error] | None) -> None:
        """Keep a corrected maximum only if it lies among the points at which its correction was measured."""
        for _ in range(_MOST_CORRECTIONS):
            if (found := self._correction(maximum, known)) is None:
                return
            (corrected, error), known = found, None
            before, maximum = maximum, self._climb(corrected, maximum.position)
            if not maximum.converged or len(maximum.spread.shared) != len(before.spread.shared):
                return
            if np.linalg.norm(corrected.whitened(maximum.position)) < _PROBE:
                self._move_to(maximum)
                self.error, self.corrected = Error(error.noise), True
                return

    # In words

    @property
    def name(self) -> str:
        return "quadrature" if self.nested.nodes > 1 else "corrected laplace" if self.corrected else "laplace"

    @property
    def _misses_modes(self) -> bool:
        return self.several_modes and not (self._spans_modes and self.nested.nodes > MOST_HERMITE_NODES)

    @property
    def account(self) -> str:
        method = "the Laplace approximation" + (", corrected by sampling" if self.corrected else "")
        if self.nested.nodes > 1:
            method = f"adaptive quadrature with {self.nested.nodes} nodes"
        text = f"The integral over {self.nested.names} is by {method}."
        if self.problems or not self.maximum.converged:
            return text
        size = f"about {self.error.shift:.2f}" if self.error.shift >= 0.01 else "less than 0.01"
        return f"{text} Its error moves the estimates by {size} standard errors."

    @property
    def problems(self) -> list[str]:
        names, improvable = self.nested.names, not self._adapts
        if self._misses_modes:
            improvable &= self._spans_modes
            fault = f"{names} has more than one mode, and the integral covers only one of them."
        elif self._unsettled:
            fault = (
                f"The integral over {names} does not settle as nodes are added. The group sd may be "
                "infinite, as when all the rows of each group have the same outcome."
            )
        elif not self.error.shift + self.error.noise <= MATERIAL:
            fault = (
                f"The integral over {names} is too rough: its error moves the estimates by about "
                f"{self.error.shift:.2g} standard errors. The rows say too little about each group."
            )
        else:
            return self.other_problems
        return [f'{fault} Use method="auto" or fit().' if improvable else f"{fault} Use fit()."]
