"""Shrunken rates, as numbers and as text."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from conjugo.api import Fit
from conjugo.distributions import Distribution
from conjugo.model import notebook
from conjugo.results.summary import format_number, text_lines
from conjugo.tools.listing import Listing, format_chance
from conjugo.tools.rates.totals import Totals

_ROWS_SHOWN, _FROM_EACH_END = 100, 10


class Rates(Listing):
    """A row for each group. `mean` and `spread` are the population's marginals, from the `fit`."""

    def __init__(
        self,
        totals: Totals,
        columns: Mapping[str, np.ndarray],
        fit: Fit,
        priors: Mapping[str, Distribution],
        level: float,
        threshold: float | None,
        notes: tuple[str, ...],
    ) -> None:
        super().__init__(totals.by, totals.labels, columns)
        self.totals, self.fit, self.priors = totals, fit, dict(priors)
        self.level, self.threshold, self.notes = level, threshold, notes
        self.mean, self.spread = fit["mean"], fit["spread"]

    @property
    def family(self) -> str:
        return "beta-binomial" if self.totals.binomial else "gamma-Poisson"

    @property
    def population(self) -> dict[str, dict[str, float]]:
        """The median and the interval of the population's mean and spread."""
        levels = [0.5, (1 - self.level) / 2, (1 + self.level) / 2]
        return {
            name: dict(zip(("median", "low", "high"), self.fit[name].quantile(levels).tolist(), strict=True))
            for name in self.priors
        }

    def to_dict(self) -> dict[str, Any]:
        return {
            "model": self.family,
            "by": self.by,
            "level": self.level,
            "threshold": self.threshold,
            "priors": {name: repr(prior) for name, prior in self.priors.items()},
            "population": self.population,
            "groups": {str(label): self[label] for label in self.labels},
            "seed": self.fit.options.seed,
            "notes": list(self.notes),
        }

    def _cells(self, at: int, scale: float) -> list[str]:
        row = self[self.labels[at]]
        scale = min(scale, 10 * row["sd"])
        return [
            str(self.labels[at]),
            *(f"{row[name]:.12g}" for name in ("events", self.totals.size_name)),
            *(format_number(row[name], scale) for name in ("raw", "rate", "low", "high")),
            str(row["rank"]),
            f"{row['rank_low']} to {row['rank_high']}",
            format_chance(row["p_above"]) if "p_above" in row else "",
        ]

    def _table(self) -> list[list[str]]:
        order, hidden = np.argsort(self.columns["rate"], kind="stable"), len(self) - 2 * _FROM_EACH_END
        shown = order if len(self) <= _ROWS_SHOWN else np.r_[order[:_FROM_EACH_END], order[-_FROM_EACH_END:]]
        scale = float(np.median(self.columns["sd"][shown]))
        rows = [self._cells(at, scale) for at in shown]
        if len(shown) < len(self):
            rows.insert(_FROM_EACH_END, [f"({hidden:,} more groups)"])
        ends = [f"{50 * (1 + sign * self.level):.6g}%" for sign in (-1, 1)]
        header = [self.by, "events", self.totals.size_name, "raw", "rate", *ends, "rank", "rank interval"]
        return [[*header, f"P(rate > {self.threshold or 0:g})"], *rows]

    def _parts(self) -> list[str | list[list[str]]]:
        meanings = {
            "mean": "the average rate of a group",
            "spread": "about the sd of groups' log odds"
            if self.totals.binomial
            else "sd / mean of groups' rates",
        }
        population = []
        for name, ends in self.population.items():
            median, low, high = (
                format_number(x, min(ends["high"] - ends["low"], ends["median"])) for x in ends.values()
            )
            population.append(f"  {name:<6} {median} ({low} to {high}), {meanings[name]}")
        return [
            f"Model: {self.family} hierarchy, by full Bayes, seed {self.fit.options.seed}.",
            "Priors:",
            *(f"  {name:<6} ~ {prior!r}" for name, prior in self.priors.items()),
            f"Population (median and {100 * self.level:.6g}% interval):",
            *population,
            "",
            self._table(),
            "",
            "Rank 1 is the lowest rate.",
            *str(self.fit.diagnostics).split("\n"),
        ]

    def lines(self) -> list[str]:
        """The model, the population and the table, from the lowest rate to the highest."""
        return text_lines(self._parts())

    def __repr__(self) -> str:
        return "\n".join([*self.lines(), *self.notes])

    def _repr_html_(self) -> str:
        return notebook.view(*self._parts(), *self.notes)
