"""The posterior of each arm's rate or mean, from counts that were typed or from a table."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conjugo.distributions import Beta, Gamma
from conjugo.errors import ConjugoError, unknown_name
from conjugo.formula.priors import read_prior
from conjugo.ir import Array
from conjugo.tables import Label, as_numbers, label_key
from conjugo.tables.labels import as_label
from conjugo.tools.ab.posteriors import ArmPosterior, Mean, Proportion, Rate
from conjugo.tools.grouping import GroupedTable

KINDS = ("binary", "count", "continuous")
_MOST_ARMS = 1000
_NUMBER = r"\s*([-+]?(?:[1-9]\d{0,2}(?:[,_]\d{3})+|\d+)(?:\.\d*)?(?:[eE][-+]?\d+)?)\s*"
TYPED = re.compile(rf"(?:(.*)=)?{_NUMBER}/{_NUMBER}", re.DOTALL)
_DOTTED_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")
_FEW_EVENTS = 20  # rows with events; fewer cannot show an arm's own dispersion
_LEAST_SHAPE = 0.1  # of a prior; below it, mass lies nearer 0 than a float can


@dataclass(frozen=True, eq=False)
class Arms:
    """`columns` describe the data, and `model` says in words what was assumed."""

    labels: tuple[Label, ...]
    kind: str
    posteriors: list[ArmPosterior]
    columns: dict[str, np.ndarray]
    model: str


def check_arms(labels: Sequence[Label]) -> None:
    if not 2 <= len(labels) <= _MOST_ARMS:
        raise ConjugoError(
            f"A test needs from 2 to {_MOST_ARMS:,} arms, but this has {len(labels):,}. "
            + ("Give each arm, as in 30/200 45/200." if len(labels) < 2 else "For many groups, use rates.")
        )


def _require(labels: Sequence[Label], valid: np.ndarray, complaint: str) -> None:
    if not valid.all():
        raise ConjugoError(f"The arm {labels[int(valid.argmin())]!r} {complaint}")


def _prior(prior: Any, family: type, example: str) -> tuple[float, float]:
    given = read_prior("each arm", prior)
    if type(given) is not family or given.batch_shape or given.variables:
        raise ConjugoError(f"The prior for this outcome must be like {example}, but it is {given!r}.")
    first, second = (float(term.value) for term in given.terms.values())
    if min(first, second if family is Beta else first) < _LEAST_SHAPE:
        raise ConjugoError(f"{given!r} is all but improper. Use shapes of at least {_LEAST_SHAPE}.")
    return first, second


def binary(labels: tuple[Label, ...], events: Array, trials: Array, prior: Any) -> Arms:
    a, b = (1.0, 1.0) if prior is None else _prior(prior, Beta, "Beta(2, 40)")
    _require(labels, (trials > 0) | (prior is not None), "has no trials. Leave it out, or give a prior.")
    posteriors: list[ArmPosterior] = [
        Proportion(a + y, b + (n - y)) for y, n in zip(events, trials, strict=True)
    ]
    columns = {"events": events.astype(np.int64), "trials": trials.astype(np.int64)}
    return Arms(
        labels, "binary", posteriors, columns, f"binomial, with the prior {Beta(a, b)!r} on each rate"
    )


def counts(
    labels: tuple[Label, ...], events: Array, exposure: Array, dispersion: Array | None, prior: Any
) -> Arms:
    """A quasi-Poisson likelihood: events and exposure count for less by the factor `dispersion`."""
    shape, rate = (0.5, 0.0) if prior is None else _prior(prior, Gamma, "Gamma(2, rate=10)")
    _require(labels, exposure + rate > 1e-100, "has no exposure, so its posterior is improper. Leave it out.")
    scale = np.ones(len(labels)) if dispersion is None else dispersion
    posteriors: list[ArmPosterior] = [
        Rate(shape + y, rate + e) for y, e in zip(events / scale, exposure / scale, strict=True)
    ]
    columns = {"events": events.astype(np.int64), "exposure": exposure, "dispersion": scale}
    model = "Poisson" if dispersion is None else "quasi-Poisson, with each arm's own dispersion"
    named = "Jeffreys' prior" if prior is None else f"the prior {Gamma(shape, rate=rate)!r}"
    return Arms(labels, "count", posteriors, columns, f"{model}, and {named} on each rate")


def continuous(labels: tuple[Label, ...], n: Array, mean: Array, sd: Array, prior: Any) -> Arms:
    if prior is not None:
        raise ConjugoError("A continuous outcome takes no prior here. To give one, use a regression.")
    _require(
        labels, n >= 3, "has fewer than 3 values, so its posterior is improper or has no mean. Add data."
    )
    _require(
        labels,
        sd > np.maximum(1e-14 * np.abs(mean), 1e-100),
        "has the same value throughout, so the posterior of its variance is improper. Check the outcome.",
    )
    errors = sd / np.sqrt(n)
    origin = mean[errors.argmin()]
    posteriors: list[ArmPosterior] = [
        Mean(size - 1, centre, error, origin) for size, centre, error in zip(n, mean, errors, strict=True)
    ]
    model = "normal, with each arm's own variance, and the reference prior 1/sd"
    return Arms(labels, "continuous", posteriors, {"n": n.astype(np.int64), "sample_sd": sd}, model)


def _letters(position: int) -> str:
    """A to Z, then AA and so on."""
    return (_letters(position // 26 - 1) if position >= 26 else "") + chr(ord("A") + position % 26)


def _typed_arm(label: Any, arm: Any) -> tuple[Label, Array]:
    if isinstance(arm, str):
        found = TYPED.fullmatch(arm)
        if not found:
            raise ConjugoError(f"{arm[:60]!r} is not an arm. Write events/trials, as in 30/200 or A=30/200.")
        for number in filter(_DOTTED_THOUSANDS.fullmatch, found.groups()[1:]):
            raise ConjugoError(
                f"{number} in {arm[:60]!r} could be {number[:-4]} or {number.replace('.', '')}. "
                "Write it without the point."
            )
        label = (found[1] or "").strip() or label
        arm = [float(number.replace(",", "")) for number in found.groups()[1:]]
    pair = as_numbers(f"arm {label}", arm)
    if pair.shape != (2,):
        raise ConjugoError(
            f"The arm {label!r} must be (events, trials), such as (30, 200). For a table, name its columns "
            "with by and outcome."
        )
    return as_label(label_key(label)), pair


def typed_arms(given: Sequence[Any], kind: str | None, prior: Any) -> Arms:
    """Arms such as "30/200", "A=30/200" and (30, 200), or one mapping from names to those."""
    named: Iterable[tuple[Any, Any]] = ((_letters(at), arm) for at, arm in enumerate(given))
    if len(given) == 1 and isinstance(given[0], Mapping):
        named = given[0].items()
    arms = [_typed_arm(label, arm) for label, arm in named]
    labels = tuple(label for label, _ in arms)
    check_arms(labels)
    _require(labels, np.array([labels.count(x) == 1 for x in labels]), "is given twice. Name each arm once.")
    events, sizes = np.array([pair for _, pair in arms]).T
    with np.errstate(invalid="ignore"):
        whole = [(values >= 0) & (values <= 1e15) & (values % 1 == 0) for values in (events, sizes)]
    _require(labels, whole[0], "needs a whole number of events, from 0 to 1e15.")
    if kind == "continuous":
        raise ConjugoError("A continuous outcome needs a table, of units or of each arm's mean, sd and n.")
    if kind == "count":
        _require(labels, (sizes > 0) & (sizes < 1e100), "needs a finite exposure above 0.")
        return counts(labels, events, sizes, None, prior)
    hint = 'For events over an exposure, set the kind to "count".'
    _require(labels, whole[1], f"needs a whole number of trials, from 0 to 1e15. {hint}")
    _require(labels, events <= sizes, f"has more events than trials. Write events/trials. {hint}")
    return binary(labels, events, sizes, prior)


def _dispersion(groups: GroupedTable, events: Array, exposure: Array) -> Array | None:
    """The sandwich variance of each arm's total over its Poisson variance, and at least 1.

    Dividing by n - 3 gives the posterior mean of a normal variance, which allows for its being estimated.
    With 2 or 3 rows that mean is infinite, and the sample variance is taken four times over instead.
    """
    rows, totals = groups.total(exposure > 0), groups.total(events)
    rates = totals / np.maximum(groups.total(exposure), 1e-300)
    divisor = np.maximum(rows - 3, np.maximum(rows - 1, 1) / 4)
    squares = groups.total((events - rates[groups.codes] * exposure) ** 2) * rows / divisor
    known = (rows > 1) & (totals > 0)
    if not known.any():
        return None
    pooled = max(squares[known].sum() / totals[known].sum(), 1)
    least = np.where(groups.total(events > 0) < _FEW_EVENTS, pooled, 1)
    return np.maximum(squares / np.maximum(totals, 1), least)


def _pooled(groups: GroupedTable, n: Array, mean: Array, sd: Array) -> tuple[Array, Array, Array]:
    """Each arm's size, mean and sd from those of its rows."""
    sizes = groups.total(n)
    centres = groups.total(n * mean) / np.maximum(sizes, 1)
    centres += groups.total(n * (mean - centres[groups.codes])) / np.maximum(sizes, 1)  # undoes the rounding
    squares = groups.total(np.maximum(n - 1, 0) * sd**2 + n * (mean - centres[groups.codes]) ** 2)
    return sizes, centres, np.sqrt(squares / np.maximum(sizes - 1, 1))


def _kind_of(groups: GroupedTable) -> str:
    """Whole numbers that vary less than a Poisson's, as ratings do, are measurements and not counts."""
    if "trials" in groups.names or "exposure" in groups.names:
        return "binary" if "trials" in groups.names else "count"
    values = groups.numbers("events")
    if np.isin(values, (0, 1)).all():
        return "binary"
    if (values < 0).any() or (values % 1).any() or values.max() > 1e15:
        return "continuous"
    n, mean, sd = _pooled(groups, np.ones(len(values)), values, np.zeros(len(values)))
    degrees = np.maximum(n - 1, 0)
    if not degrees.any():
        raise ConjugoError("Each arm has one row, so name the column of its trials, or of its exposure, too.")
    return "count" if degrees @ sd**2 >= 0.9 * degrees @ mean else "continuous"


def check_kind(kind: str | None) -> None:
    if kind is not None and kind not in KINDS:
        raise unknown_name("kind of outcome", kind, KINDS)


def table_arms(groups: GroupedTable, kind: str | None, prior: Any) -> Arms:
    labels = groups.labels
    check_arms(labels)
    roles = set(groups.names)
    possible = {
        "binary": ({"events"}, {"events", "trials"}),
        "count": ({"events"}, {"events", "exposure"}),
        "continuous": ({"events"}, {"mean", "sd", "n"}),
    }
    if not any(roles in choices for name, choices in possible.items() if kind in (None, name)):
        raise ConjugoError(
            f"These columns do not describe {f'a {kind}' if kind else 'an'} outcome. Name the outcome alone; "
            "or events with trials (binary) or with exposure (count); or mean, sd and n (continuous)."
        )
    if "mean" in roles:
        rows = groups.counts("n"), groups.numbers("mean"), groups.amounts("sd")
        return continuous(labels, *_pooled(groups, *rows), prior)
    kind = kind or _kind_of(groups)
    if kind == "binary":
        events, trials = groups.events_in_trials()
        return binary(labels, groups.total(events), groups.total(trials), prior)
    if kind == "count":
        events, exposure = groups.events_in_exposure()
        dispersion = _dispersion(groups, events, exposure)
        return counts(labels, groups.total(events), groups.total(exposure), dispersion, prior)
    values = groups.numbers("events")
    return continuous(labels, *_pooled(groups, np.ones(len(values)), values, np.zeros(len(values))), prior)
