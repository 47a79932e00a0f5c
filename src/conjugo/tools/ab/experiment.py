"""The comparison of an experiment's arms, as numbers and as text."""

import math
import os
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError, unknown_name
from conjugo.model import notebook
from conjugo.progress import showing
from conjugo.results.summary import format_number, text_lines
from conjugo.tables import Label, label_key, read_table
from conjugo.tools.ab.arms import TYPED, Arms, check_kind, table_arms, typed_arms
from conjugo.tools.ab.integrals import Contrast, compare_arms, quantiles
from conjugo.tools.ab.posteriors import ArmPosterior
from conjugo.tools.grouping import GroupedTable
from conjugo.tools.listing import Listing, check_level, format_chance

_CONTROLS = ("control", "ctrl", "baseline", "placebo", "original")
_AGAINST = (
    "p_beats_control",
    "difference",
    "difference_low",
    "difference_high",
    "lift",
    "lift_low",
    "lift_high",
)


def _control(labels: tuple[Label, ...], name: Any) -> int:
    keys = [label_key(label) for label in labels]
    if name is None:
        return next((at for at, key in enumerate(keys) if key.casefold() in _CONTROLS), 0)
    if label_key(name) not in keys:
        raise unknown_name("arm", name, labels)
    return keys.index(label_key(name))


def _against(
    arm: ArmPosterior, control: ArmPosterior, ends: list[float], lower_is_better: bool
) -> list[float]:
    """The entries of `_AGAINST`. A ratio may have no mean, so the lift is a median."""
    if arm is control:
        return [math.nan] * len(_AGAINST)
    contrast = Contrast(arm, control)
    lifts = [contrast.lift(level) for level in (0.5, *ends)]
    return [
        compare_arms([arm, control], lower_is_better)[0][0],
        arm.distribution.mean() - control.distribution.mean(),
        *map(contrast.difference, ends),
        *([math.nan] * 3 if np.isnan(lifts).any() else lifts),
    ]


class Experiment(Listing):
    """A row for each arm. `p_best`, `expected_loss`, `lift` and `posterior` map each arm to its own."""

    def __init__(
        self, arms: Arms, by: str, control: Any, lower_is_better: bool, level: float, notes: tuple[str, ...]
    ) -> None:
        base, ends = _control(arms.labels, control), [(1 - level) / 2, (1 + level) / 2]
        posteriors = arms.posteriors
        chances, losses = compare_arms(posteriors, lower_is_better)
        own = np.array([[arm.distribution.mean(), *quantiles(arm, ends)] for arm in posteriors])
        against = np.array([_against(arm, posteriors[base], ends, lower_is_better) for arm in posteriors])
        columns = {
            **arms.columns,
            **dict(zip(("mean", "low", "high"), own.T, strict=True)),
            "p_best": chances,
            "expected_loss": losses,
            **dict(zip(_AGAINST, against.T, strict=True)),
        }
        super().__init__(by, arms.labels, columns)
        self.kind, self.model, self.control = arms.kind, arms.model, arms.labels[base]
        self.level, self.lower_is_better, self.notes = level, lower_is_better, notes
        self.best = self.labels[losses.argmin()]
        self.posterior = dict(zip(self.labels, (arm.distribution for arm in posteriors), strict=True))
        self.p_best, self.expected_loss, self.lift = (
            dict(zip(self.labels, columns[name].tolist(), strict=True))
            for name in ("p_best", "expected_loss", "lift")
        )
        self._data_columns = list(arms.columns)
        if np.isnan(columns["lift"]).all():
            self.notes += ("The control's mean may not be positive, so there is no relative lift.",)

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "model": self.model,
            "control": str(self.control),
            "best": str(self.best),
            "lower_is_better": self.lower_is_better,
            "level": self.level,
            "arms": {str(label): self[label] for label in self.labels},
            "notes": list(self.notes),
        }

    def _arm_cells(self, label: Label) -> list[str]:
        row = self[label]
        scale = (row["high"] - row["low"]) / 2
        data = [
            f"{row[name]:.{5 if name in ('dispersion', 'sample_sd') else 15}g}" for name in self._data_columns
        ]
        mean, low, high = (format_number(row[name], scale) for name in ("mean", "low", "high"))
        loss = "0" if row["expected_loss"] < 1e-9 * scale else f"{row['expected_loss']:.3g}"
        return [str(label), *data, mean, f"{low} to {high}", format_chance(row["p_best"]), loss]

    def _lift_cells(self, label: Label) -> list[str]:
        row = self[label]
        scale = (row["difference_high"] - row["difference_low"]) / 2
        gap, low, high = (format_number(row[name], scale) for name in _AGAINST[1:4])
        lifts = [
            format_number(100 * row[name], 100 * (row["lift_high"] - row["lift_low"]))
            for name in _AGAINST[4:]
        ]
        relative = [f"{lifts[0]}%", f"{lifts[1]}% to {lifts[2]}%"] if lifts[0] else ["", ""]
        return [str(label), format_chance(row["p_beats_control"]), gap, f"{low} to {high}", *relative]

    def _parts(self) -> list[str | list[list[str]]]:
        interval, best = f"{100 * self.level:.6g}% interval", self[self.best]
        quantity = "mean" if self.kind == "continuous" else "rate"
        arms = [[self.by, *self._data_columns, quantity, interval, "P(best)", "expected loss"]]
        arms += [self._arm_cells(label) for label in self.labels]
        lifts = [[f"against {self.control}", "P(better)", "difference", interval, "lift", interval]]
        lifts += [self._lift_cells(label) for label in self.labels if label != self.control]
        return [
            f"Model: {self.model}. {'Lower' if self.lower_is_better else 'Higher'} is better.",
            "",
            arms,
            "",
            lifts,
            "",
            f"Shipping {self.best} has the least expected loss. The chance that it is best is "
            f"{format_chance(best['p_best'])}.",
        ]

    def lines(self) -> list[str]:
        """The model, the arms, their lifts and the arm to ship."""
        return text_lines(self._parts())

    def __repr__(self) -> str:
        return "\n".join([*self.lines(), *self.notes])

    def _repr_html_(self) -> str:
        return notebook.view(*self._parts(), *self.notes)


@showing("Comparing the arms")
def ab(
    *data: Any,
    by: str | None = None,
    outcome: str | None = None,
    events: str | None = None,
    trials: str | None = None,
    exposure: str | None = None,
    mean: str | None = None,
    sd: str | None = None,
    n: str | None = None,
    kind: str | None = None,
    control: Any = None,
    lower_is_better: bool = False,
    prior: Any = None,
    level: float = 0.95,
) -> Experiment:
    """Each arm's chance of being best, its lift against the control, and the expected loss of shipping it.

    Args:
        *data: Arms, such as `"30/200", "B=45/200"` or `{"A": (30, 200), "B": (45, 200)}`; or one table.
        by: The table's column of arms.
        outcome: The column of outcomes, where each row is a unit.
        events: The column of successes or events, where rows are totals.
        trials: The column of trials that go with `events`.
        exposure: The column of time, or other exposure, over which events were counted.
        mean: The column of means, where rows summarise a continuous outcome.
        sd: The column of standard deviations that go with `mean`.
        n: The column of sample sizes that go with `mean`.
        kind: "binary", "count" or "continuous". By default it follows the values.
        control: The arm that the others are compared with.
        lower_is_better: True for outcomes such as crashes or waiting times.
        prior: The prior of each arm's rate.
        level: The probability of each interval.

    Returns:
        The experiment, with a row for each arm.

    Examples:
        >>> test = cj.ab({"old": (30, 200), "new": (45, 200)})
        >>> test.best, round(test.p_best["new"], 3)
        ('new', 0.972)
    """
    check_level(level)
    check_kind(kind)
    if outcome is not None and events is not None:
        raise ConjugoError("outcome and events are two names for the same column. Give one of them.")
    columns = {"events": events if outcome is None else outcome, "trials": trials, "exposure": exposure}
    columns |= {"mean": mean, "sd": sd, "n": n}
    named = any(name is not None for name in columns.values())
    path = len(data) == 1 and isinstance(data[0], str | os.PathLike) and not TYPED.fullmatch(str(data[0]))
    if by is None and not (named or path or any(hasattr(item, "columns") for item in data)):
        return Experiment(typed_arms(data, kind, prior), "arm", control, lower_is_better, level, ())
    if by is None or not named or len(data) != 1:
        raise ConjugoError(
            "Give arms, as in 30/200 45/200; or one table, naming its column of arms with by and its "
            "result with outcome."
        )
    groups = GroupedTable(read_table(data[0]), by, **columns)
    try:
        arms = table_arms(groups, kind, prior)
    except ConjugoError as error:  # a mistyped label or a dropped row may be why an arm is too small
        raise ConjugoError(" ".join([str(error), *groups.notes])) from None
    return Experiment(arms, groups.name, control, lower_is_better, level, tuple(groups.notes))
