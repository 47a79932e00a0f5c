"""EM from every start. Newton's method on the observed data then checks the best end, and measures it."""

import math
from dataclasses import replace

import numpy as np

from conjugo.inference.em.completion import Completion
from conjugo.inference.em.iteration import EMRun, EMSettings
from conjugo.inference.em.steps import EMStep
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.inference.estimates.search import Maximum, Objective
from conjugo.inference.estimates.singular import Covariances
from conjugo.ir import Array
from conjugo.model import Structure
from conjugo.numerics.density import Density
from conjugo.reduce import Plan
from conjugo.reduce.geometry import Geometry

_COLLAPSE = 25.0  # a logarithm that has gone this far, and still gains, is not coming back
_SPIKE_SLOPE = 0.4  # one row that is fitted exactly gives 0.5; a probability nearing 0 gives nothing
_SAME_HEIGHT = 1e-4


class EMObjective(Objective):
    """`first`, if it is set, replaces the first start."""

    covariances: Covariances

    def __init__(self, plan: Plan, work: Completion, settings: EMSettings) -> None:
        space = Coordinates(plan.reduced.parameters.values())
        super().__init__(space, space.density(plan.reduced.terms))
        self.step, self._settings = EMStep(space, work), settings
        self.first: Array | None = None
        self.covariances = Covariances(plan.model, space)
        self._runs: list[EMRun] = []

    def searchable(self, model: Structure, geometry: Geometry) -> Density | None:
        """EM's own steps do the climbing, except over curves, whose narrow peaks no start would find."""
        return super().searchable(model, geometry) if geometry.curves and self.first is None else None

    def climb(self, start: Array) -> Maximum:
        start = start if self._runs or self.first is None else self.first

        def collapsing(position: Array) -> bool:
            far = self.space.logs & (np.abs(position - start) > _COLLAPSE)
            rising = far.any() and (np.abs(self.function(position)[1][far]) > _SPIKE_SLOPE).any()
            return bool(rising or self.covariances.singular(position))

        run = EMRun(self.step, lambda position: self.function(position)[0], start)
        run.iterate(self._settings, collapsing)
        self._runs.append(run)
        return Maximum.unexamined(run.position, run.trace[-1], converged=True)

    def _examined(self, run: EMRun) -> Maximum:
        names = self.covariances.singular(run.position)
        return Maximum.spike(run.position, names) if names else super().climb(run.position)

    def best(self) -> tuple[Maximum, list[float]]:
        """The highest finite maximum, or failing that a spike, with the trace that led to it."""
        runs = sorted(self._runs, key=lambda run: (run.collapsed, -run.trace[-1]))
        found = []
        for run in runs:
            maximum = self._examined(run)
            run.collapsed = maximum.value == math.inf
            found.append((maximum, run))
            following = runs[len(found) : len(found) + 1]
            if maximum.converged and (not run.collapsed or all(one.collapsed for one in following)):
                break
        maximum, run = max(found, key=lambda pair: (pair[0].converged, not pair[1].collapsed))
        return replace(maximum, notes=self._notes(run)), run.trace

    def _notes(self, best: EMRun) -> list[str]:
        if len(self._runs) < 2 or best.collapsed:
            return []
        gaps = np.array([best.trace[-1] - run.trace[-1] for run in self._runs if not run.collapsed])
        lower = gaps[gaps > _SAME_HEIGHT]
        reached = (np.abs(gaps) <= _SAME_HEIGHT).sum()
        text = f"The best of {len(self._runs)} starts, reached by {reached} of them."
        text += f" The next ended {lower.min():.3g} lower." if len(lower) else ""
        if collapsed := len(self._runs) - len(gaps):
            text += f" In {collapsed} a component collapsed into an endless spike; they were set aside."
        return [text]
