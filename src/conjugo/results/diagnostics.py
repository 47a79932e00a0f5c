"""Whether draws can be trusted and, if not, what is wrong and what to try, in plain words."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conjugo.model import notebook
from conjugo.results.convergence import APART, Convergence
from conjugo.results.findings import Finding, Kind
from conjugo.results.label_switching import follow_labels

RHAT_LIMIT = 1.01
ESS_LIMIT = 400.0
_FEW_COLUMNS, _MANY_COLUMNS = 100, 1000  # the allowance for chance is phased in between these
_HEALTHY_ESS = 1000.0  # of four chains or fewer; in proportion for more
_FALSE_ALARMS = 0.01
_LARGE = 1e12  # suspicious in a column that has not converged
_ENORMOUS = 1e150  # suspicious in any column: its square is about to overflow
_LOW_BFMI = 0.3
_OUTLYING = 30.0  # interquartile ranges of the log density, which has exponential tails at worst

_INCOMPLETE = "Sampling stopped early, so the draws are incomplete. Fit again and let it finish."
_TOO_FEW = "There are too few draws to check convergence. Ask for more, as in m.fit(draws=1000)."


@dataclass(frozen=True)
class Context:
    """What advice must allow for, so that it neither repeats a repair nor blames what cannot be."""

    refined: bool = False  # whether unstable steps were split already
    spacing: int = 1  # iterations for each draw
    proper: bool = False  # whether every prior is, and there are no added terms


@dataclass(frozen=True)
class Diagnostics:
    """The verdict on a fit's draws.

    Attributes:
        ok: Whether every check passed.
        max_rhat: The largest R-hat. It is 1 for an exact answer.
        min_ess: The smallest bulk or tail effective sample size. It is infinite for an exact answer.
        divergences: The number of draws, after warm-up, whose trajectory diverged.
        problems: Sentences that name the worst variables and a next step. It is empty exactly when `ok`.
        findings: The same as data. Each has a `kind`, the `variables` concerned and its `text`.
    """

    ok: bool
    max_rhat: float
    min_ess: float
    divergences: int
    problems: list[str] = field(default_factory=list)
    findings: tuple[Finding, ...] = field(default=(), compare=False, repr=False)

    @classmethod
    def of(
        cls,
        findings: Sequence[Finding],
        max_rhat: float = 1.0,
        min_ess: float = math.inf,
        divergences: int = 0,
    ) -> "Diagnostics":
        return cls(
            not findings, max_rhat, min_ess, divergences, [one.text for one in findings], tuple(findings)
        )

    @classmethod
    def exact(cls) -> "Diagnostics":
        """For an answer that is exact, or is drawn independently."""
        return cls.of(())

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "findings"}

    def __str__(self) -> str:
        if self.min_ess == math.inf:
            headline = "Diagnostics ok: no Markov chain was needed." if self.ok else "Diagnostics failed."
            return "\n".join([headline, *(f"- {problem}" for problem in self.problems)])
        figures = [f"largest R-hat {self.max_rhat:.3f}"] if not math.isnan(self.max_rhat) else []
        figures += [f"smallest ESS {self.min_ess:,.0f}"] if not math.isnan(self.min_ess) else []
        figures.append(_counted(self.divergences, "divergence"))
        headline = f"Diagnostics {'ok' if self.ok else 'failed'}: {', '.join(figures)}."
        return "\n".join([headline, *(f"- {problem}" for problem in self.problems)])

    def _repr_html_(self) -> str:
        return notebook.view(*str(self).split("\n"))


def diagnose(
    names: Sequence[str],
    draws: np.ndarray,
    measures: Convergence,
    *,
    stats: Mapping[str, np.ndarray],
    max_depth: int | None,
    complete: bool,
    discrete: np.ndarray | None = None,
    extra: Sequence[Finding] = (),
    relabelled: Sequence[str] = (),
    context: Context = Context(),
) -> Diagnostics:
    """Judge draws shaped (chain, draw, column), whose columns have names such as `alpha[AITKIN]`.

    `stats` may hold `lp`, `diverging`, `energy` and `tree_depth`, shaped (chain, draw). `discrete` flags
    columns that may rightly be constant, `extra` has further findings, and `relabelled` is from
    `label_switching`.
    """
    ess = np.fmin(measures.ess_bulk, measures.ess_tail)
    divergences = int(np.count_nonzero(stats.get("diverging", 0)))
    found = [] if complete else [Finding(Kind.INCOMPLETE, _INCOMPLETE)]
    if divergences:
        found.append(_divergences(names, draws, stats["diverging"], context))
    if draws.shape[1] < 4 or not len(draws):
        found.append(Finding(Kind.TOO_FEW_DRAWS, _TOO_FEW))
    else:
        disagree, scarce = _beyond_limits(names, len(draws), measures.rhat, ess)
        found += _bad_values(names, draws, discrete, disagree | scarce, context)
        if relabelled:
            found.append(_switched_labels(relabelled))
            switched = np.array([_variable(name) in relabelled for name in names], dtype=bool)
            unexplained = ~switched & ~follow_labels(draws, switched, disagree & ~switched)
            disagree, scarce = disagree & unexplained, scarce & unexplained
        found += _poor_mixing(names, draws.shape[1] * context.spacing, measures.rhat, ess, disagree, scarce)
        found += _transient(stats)
        found += _explanations(stats, max_depth) if found else []
    found += extra
    max_rhat, min_ess = np.fmax.reduce(measures.rhat, initial=np.nan), np.fmin.reduce(ess, initial=np.nan)
    if not found and np.isnan(min_ess):
        if not len(names):
            return Diagnostics.exact()
        text = (
            f"The draws of {_worst(names, np.isnan(ess))} never move, and nothing else is sampled. The data "
            "may allow only these values, or the chains may be unable to reach others one change at a time. "
            "If other values are possible, write the model so that single values can change."
        )
        found.append(Finding(Kind.STUCK, text, _variables(names, np.isnan(ess))))
    return Diagnostics.of(found, float(max_rhat), float(min_ess), divergences)


def limits(columns: int, chains: int) -> tuple[float, float]:
    """The largest R-hat and smallest ESS accepted from the worst of so many columns.

    With m half chains and a true ESS of E, R-hat^2 is about 1 + c m / E, where c is chi-square(m - 1) over
    m - 1. Its limit takes c at the Bonferroni quantile for healthy columns. The log of an estimated ESS is
    about normal with variance 10 / E (Madras and Sokal, for a window of 2.5 autocorrelation times), and its
    limit falls by as much as the worst of these columns lies below the worst of a few. Each column has two
    R-hats and two ESS.
    """
    if columns <= _FEW_COLUMNS:
        return RHAT_LIMIT, ESS_LIMIT
    from scipy.special import chdtri, ndtri

    halves, healthy = 2 * chains, _HEALTHY_ESS * max(1.0, chains / 4)
    chance = float(chdtri(halves - 1, _FALSE_ALARMS / (2 * columns))) / (halves - 1)
    share = min(1.0, math.log(columns / _FEW_COLUMNS) / math.log(_MANY_COLUMNS / _FEW_COLUMNS))
    shortfall = ndtri(_FALSE_ALARMS / (2 * columns)) - ndtri(_FALSE_ALARMS / (2 * _FEW_COLUMNS))
    return (
        RHAT_LIMIT + share * max(0.0, math.sqrt(1 + chance * halves / healthy) - RHAT_LIMIT),
        ESS_LIMIT * math.exp(shortfall * math.sqrt(10 / ESS_LIMIT)),
    )


def _variable(name: str) -> str:
    return name.partition("[")[0]


def _beyond_limits(
    names: Sequence[str], chains: int, rhat: np.ndarray, ess: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which columns have too high an R-hat, and which too low an ESS.

    Variables share the false alarms equally, so a scale is not excused by the thousands of effects under it.
    """
    disagree, scarce = rhat > RHAT_LIMIT, ess < ESS_LIMIT
    suspects = np.flatnonzero(disagree | scarce).tolist()
    if not suspects:
        return disagree, scarce
    sizes = Counter(map(_variable, names))
    by_size = {size: limits(min(len(names), size * len(sizes)), chains) for size in set(sizes.values())}
    rhat_limit, ess_limit = np.array([by_size[sizes[_variable(names[column])]] for column in suspects]).T
    disagree[suspects], scarce[suspects] = rhat[suspects] > rhat_limit, ess[suspects] < ess_limit
    return disagree, scarce


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _worst(
    names: Sequence[str], flagged: np.ndarray, badness: np.ndarray | None = None, figure: str = ""
) -> str:
    """Up to three flagged names, from different variables where possible. `figure` formats |badness|."""
    columns = np.flatnonzero(flagged)
    if badness is not None:
        columns = columns[np.argsort(-badness[columns], kind="stable")]
    leaders: dict[str, int] = {}
    for column in columns.tolist():
        leaders.setdefault(_variable(names[column]), column)
        if len(leaders) == 3:
            break
    shown = list(dict.fromkeys([*leaders.values(), *columns[:3]]))[:3]
    parts = [
        names[column] if badness is None else f"{names[column]} ({figure.format(abs(badness[column]))})"
        for column in shown
    ]
    parts += [f"{len(columns) - 3:,} more"] if len(columns) > 3 else []
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _variables(names: Sequence[str], flagged: np.ndarray) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_variable(names[column]) for column in np.flatnonzero(flagged).tolist()))


def _bad_values(
    names: Sequence[str],
    draws: np.ndarray,
    discrete: np.ndarray | None,
    unconverged: np.ndarray,
    context: Context,
) -> Iterator[Finding]:
    lowest, highest = draws.min(axis=(0, 1)).astype(float), draws.max(axis=(0, 1)).astype(float)
    magnitude = np.maximum(-lowest, highest)
    finite = np.isfinite(magnitude)
    stuck = finite & (lowest == highest)
    if discrete is not None:
        stuck &= ~np.asarray(discrete, dtype=bool)
    drifting = finite & (magnitude > np.where(unconverged & (not context.proper), _LARGE, _ENORMOUS))
    if not finite.all():
        text = (
            f"Some draws of {_worst(names, ~finite)} are NaN or infinite. Look for an overflow, a division "
            "by zero or the log of a negative number, and use tighter priors."
        )
        yield Finding(Kind.NOT_FINITE, text, _variables(names, ~finite))
    if drifting.any():
        cause = "which very heavy tails allow" if context.proper else "so the posterior may be improper"
        text = (
            f"The draws of {_worst(names, drifting, magnitude, 'up to {:.0e}')} drift to enormous values, "
            f"{cause}. Give tighter priors to whatever the data do not pin down."
        )
        yield Finding(Kind.NOT_FINITE if context.proper else Kind.IMPROPER, text, _variables(names, drifting))
    if stuck.any():
        text = (
            f"The draws of {_worst(names, stuck)} never move, so they say nothing about uncertainty. Look "
            "for a scale that collapses to zero or a jump in the density."
        )
        yield Finding(Kind.STUCK, text, _variables(names, stuck))


def _switched_labels(relabelled: Sequence[str]) -> Finding:
    text = (
        f"The chains find the same components of {', '.join(relabelled)} but number them differently (label "
        "switching), so summaries of single components mean nothing. Declare what tells the components "
        "apart, such as their means, as one vector with ordered=True."
    )
    return Finding(Kind.LABEL_SWITCHING, text, tuple(relabelled))


def _poor_mixing(
    names: Sequence[str],
    length: int,
    rhat: np.ndarray,
    ess: np.ndarray,
    disagree: np.ndarray,
    scarce: np.ndarray,
) -> Iterator[Finding]:
    """`length` is how long each chain has run, so that the advice is to go beyond it."""
    far_apart = bool((rhat[disagree] > APART).any())
    if disagree.any():
        advice = f"Run longer, as in m.fit(draws={4 * length})."
        if far_apart:
            advice = (
                "The posterior may have several modes, or the data may not identify these: try tighter "
                "priors, or remove redundant parameters."
            )
        worst = _worst(names, disagree, rhat, "R-hat {:.3f}")
        text = f"The chains disagree about {worst}; R-hat should be at most {RHAT_LIMIT}. {advice}"
        yield Finding(
            Kind.SEPARATE_CHAINS if far_apart else Kind.HIGH_RHAT, text, _variables(names, disagree)
        )
    if scarce.any():
        factor = min(10, math.ceil(2 * ESS_LIMIT / ess[scarce].min()))
        advice = "Make the chains agree first, then run longer" if far_apart else "Run longer"
        text = (
            f"There are too few effective draws of {_worst(names, scarce, -ess, 'ESS {:.0f}')}; reliable "
            f"intervals need {ESS_LIMIT:.0f}. {advice}, as in m.fit(draws={factor * length})."
        )
        yield Finding(Kind.LOW_ESS, text, _variables(names, scarce))


def _transient(stats: Mapping[str, np.ndarray]) -> Iterator[Finding]:
    """A few draws from before a chain arrived hardly move R-hat, which uses ranks, but they ruin an sd."""
    if "lp" in stats and np.isfinite(stats["lp"]).all():
        low, high = np.quantile(stats["lp"], [0.25, 0.75])
        if (late := stats["lp"][:, 0] < low - _OUTLYING * max(high - low, 1.0)).any():
            text = (
                f"{late.sum()} of the chains had not reached the others when the draws began. Warm up for "
                "longer, as in m.fit(warmup=2000)."
            )
            yield Finding(Kind.TRANSIENT, text)


def _divergences(names: Sequence[str], draws: np.ndarray, diverging: np.ndarray, context: Context) -> Finding:
    diverging = np.asarray(diverging, dtype=bool)
    advice = "Try m.fit(target_accept=0.95)"
    if context.refined:
        advice = "Much smaller steps did not help. Remove any jump or hard limit from the density"
    place = _divergence_place(names, draws, diverging)
    text = (
        f"{diverging.sum():,} of {_counted(diverging.size, 'draw')} diverged{place}, so part of the "
        f"posterior may have been missed. {advice}, or use tighter priors on scales."
    )
    return Finding(Kind.DIVERGENCES, text)


def _divergence_place(names: Sequence[str], draws: np.ndarray, diverging: np.ndarray) -> str:
    """Where divergences gather: the column whose ranks at the divergent draws are furthest from uniform."""
    sizes = Counter(map(_variable, names))
    # The culprits are nearly always scales, which are the small variables.
    columns = sorted(range(len(names)), key=lambda column: sizes[_variable(names[column])])[:50]
    shifts = np.zeros(len(columns))
    for position, column in enumerate(columns):
        ascending, at = np.sort(draws[:, :, column], axis=None), draws[:, :, column][diverging]
        ranks = np.searchsorted(ascending, at, "left") + np.searchsorted(ascending, at, "right")
        shifts[position] = ranks.mean() / (2 * ascending.size) - 0.5
    if not columns or np.abs(shifts).max() < max(0.2, 3 / math.sqrt(12 * diverging.sum())):
        return ""
    worst = int(np.abs(shifts).argmax())
    return f", mostly where {names[columns[worst]]} is {'low' if shifts[worst] < 0 else 'high'}"


def _explanations(stats: Mapping[str, np.ndarray], max_depth: int | None) -> list[Finding]:
    """Signs that explain poor draws, though alone they do not make the draws wrong."""
    found = []
    if "energy" in stats:
        with np.errstate(all="ignore"):
            energy = stats["energy"]
            bfmi = np.fmin.reduce((np.diff(energy, axis=1) ** 2).mean(axis=1) / energy.var(axis=1))
        if bfmi < _LOW_BFMI:
            found.append(
                f"The sampler moves slowly between energy levels (E-BFMI {bfmi:.2f}, below {_LOW_BFMI}), a "
                "sign of a funnel or heavy tails. Use tighter priors on scales."
            )
    if max_depth is not None and "tree_depth" in stats:
        saturated = float(np.mean(stats["tree_depth"] >= max_depth))
        if saturated >= 0.05:
            found.append(
                f"{saturated:.0%} of draws reached the maximum tree depth of {max_depth}, a sign of strongly "
                "correlated or weakly identified parameters. Centre the predictors or use tighter priors."
            )
    return [Finding(Kind.EXPLANATION, text) for text in found]
