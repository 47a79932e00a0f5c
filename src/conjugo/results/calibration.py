"""The verdict of simulation-based calibration: whether the ranks of true values are uniform."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from conjugo.errors import unknown_name
from conjugo.ir import Array
from conjugo.model import notebook

LOG_LIKELIHOOD = "log likelihood"
FALSE_ALARMS = 0.01
RANKS = 100
_CUTS = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98])
_MOST_ERRORS = 0.1  # leaving out data sets keeps ranks uniform, but the check then says little
_MOST_PANELS, _MOST_LISTED = 12, 8
_SHIFTED = "is estimated too high", "is estimated too low"
_SPREAD = "has too wide a posterior", "has too narrow a posterior"


def uniformity(levels: Array) -> tuple[Array, np.ndarray]:
    """A p-value for each column being uniform on (0, 1), and words for how it is not.

    The normal scores' mean and spread have exact tests, as has the count below each of several cuts. Each of
    these three tests is two-sided and gets a third of the false alarms.
    """
    from scipy.special import bdtr, chdtr, ndtr, ndtri

    count, scores = len(levels), ndtri(levels)
    below = (levels[..., None] < _CUTS).sum(0)
    shift, spread = ndtr(scores.mean(0) * math.sqrt(count)), chdtr(count - 1, count * scores.var(0))
    cuts = np.minimum(bdtr(below, count, _CUTS), bdtr(count - below, count, 1 - _CUTS)).min(-1)
    tails = np.stack([shift, 1 - shift, spread, 1 - spread, len(_CUTS) * cuts])
    words = np.array([*_SHIFTED, *_SPREAD, "has a posterior of the wrong shape"])
    return np.minimum(6 * tails.min(0), 1), words[tails.argmin(0)]


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """`levels` has, for each variable, ranks on a scale from 0 to 1, shaped (simulation, ...)."""

    levels: Mapping[str, Array]
    elements: Mapping[str, Sequence[str]]
    flagged: int  # fits whose diagnostics failed; their ranks count like the others
    errors: Sequence[str]  # of simulations that could not be fitted
    seed: int

    @property
    def simulations(self) -> int:
        return len(self.levels[LOG_LIKELIHOOD])

    @property
    def ranks(self) -> dict[str, np.ndarray]:
        """Each true value's rank in its posterior, from 0 to 99, shaped (simulation, ...)."""
        return {name: (levels * RANKS).astype(np.int64) for name, levels in self.levels.items()}

    @cached_property
    def _worst(self) -> dict[str, tuple[float, int, str]]:
        """For each variable: its p-value with allowance for its size, its worst element, and the flaw."""
        found = {}
        for name, levels in self.levels.items():
            if levels.size:
                chances, words = uniformity(levels.reshape(len(levels), -1))
                at = int(chances.argmin())
                found[name] = min(float(chances[at]) * len(chances), 1.0), at, str(words[at])
        return dict(sorted(found.items(), key=lambda item: item[1][0]))

    @property
    def p_value(self) -> float:
        """At most this share of runs would look as bad if every fit were right (Bonferroni)."""
        return min(1.0, len(self._worst) * min(chance for chance, _, _ in self._worst.values()))

    @property
    def problems(self) -> list[str]:
        problems = [
            f"{self.elements[name][at]} {words} (p = {chance * len(self._worst):.1g})."
            for name, (chance, at, words) in self._worst.items()
            if chance * len(self._worst) < FALSE_ALARMS
        ]
        if len(self.errors) > _MOST_ERRORS * (self.simulations + len(self.errors)):
            problems.append("Too many simulations could not be fitted. Use priors that give plausible data.")
        return problems

    @property
    def ok(self) -> bool:
        return not self.problems

    def __repr__(self) -> str:
        uniform = "consistent with uniform" if self.p_value >= FALSE_ALARMS else "not uniform"
        lines = [
            f"Calibration {'ok' if self.ok else 'failed'}: ranks in {self.simulations} simulations are "
            f"{uniform} (p = {self.p_value:.2g}, limit {FALSE_ALARMS}, seed {self.seed}).",
            *(f"- {problem}" for problem in self.problems[:_MOST_LISTED]),
        ]
        if self.flagged:
            lines.append(f"{self.flagged} of the fits failed their diagnostics.")
        if self.errors:
            lines.append(f"{len(self.errors)} more could not be fitted. The first error: {self.errors[0]}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return notebook.view(*str(self).split("\n"))

    def plot(self, *names: str) -> Any:
        """A Matplotlib figure of rank histograms: each variable's worst element, the worst variables first.

        The band holds 99% of the bars of uniform ranks.
        """
        from matplotlib import pyplot
        from scipy.stats import binom

        from conjugo.results.figure import NotebookFigure

        for name in set(names) - self._worst.keys():
            raise unknown_name("parameter", name, self._worst)
        shown = list(names or self._worst)[: None if names else _MOST_PANELS]
        bins, columns = min(max(self.simulations // 20, 4), 20), min(len(shown), 3)
        rows = math.ceil(len(shown) / columns)
        figure = pyplot.figure(
            figsize=(3.2 * columns, 2.2 * rows), layout="constrained", FigureClass=NotebookFigure
        )
        for place, name in enumerate(shown, 1):
            axes, at = figure.add_subplot(rows, columns, place), self._worst[name][1]
            axes.axhspan(*binom.interval(0.99, self.simulations, 1 / bins), color="0.9", zorder=0)
            levels = self.levels[name].reshape(self.simulations, -1)[:, at]
            axes.hist(RANKS * levels, bins, range=(0, RANKS), rwidth=0.9)
            axes.set_title(self.elements[name][at], parse_math=False)
            axes.set(xlabel="rank of the true value", ylabel="simulations")
        return figure
