"""Whether draws can be trusted and, if not, what is wrong and what to try, in plain words."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from conjugo.results.convergence import Convergence, convergence

RHAT_LIMIT = 1.01
ESS_LIMIT = 400.0
DRIFT = "drift to enormous values"
_FEW_COLUMNS, _MANY_COLUMNS = 100, 1000  # the allowance for chance is phased in between these
_HEALTHY_ESS = 1000.0  # of four chains or fewer; in proportion for more
_FALSE_ALARMS = 0.01
_LARGE = 1e12  # suspicious in a column that has not converged
_ENORMOUS = 1e150  # suspicious in any column: its square is about to overflow
_LOW_BFMI = 0.3
_MOST_SCALARS, _MOST_TOGETHER = 12, 4  # searched for components that were declared one by one
_APART = 1.1  # an R-hat that a longer run is unlikely to mend
_MOST_COMPONENTS = 50  # sorting a longer axis would hide a stuck element among the others


@dataclass(frozen=True)
class Diagnostics:
    """The verdict on a fit. `problems` is empty exactly when it is `ok`."""

    ok: bool
    max_rhat: float
    min_ess: float
    divergences: int
    problems: list[str] = field(default_factory=list)

    @classmethod
    def exact(cls) -> "Diagnostics":
        """For an answer that is exact, or is drawn independently."""
        return cls(ok=True, max_rhat=1.0, min_ess=math.inf, divergences=0)

    def __str__(self) -> str:
        if self.min_ess == math.inf:
            headline = "Diagnostics ok: no Markov chain was needed." if self.ok else "Diagnostics failed."
            return "\n".join([headline, *(f"- {problem}" for problem in self.problems)])
        figures = [f"largest R-hat {self.max_rhat:.3f}"] if not math.isnan(self.max_rhat) else []
        figures += [f"smallest ESS {self.min_ess:,.0f}"] if not math.isnan(self.min_ess) else []
        figures.append(_counted(self.divergences, "divergence"))
        headline = f"Diagnostics {'ok' if self.ok else 'failed'}: {', '.join(figures)}."
        return "\n".join([headline, *(f"- {problem}" for problem in self.problems)])


def diagnose(
    names: Sequence[str],
    draws: np.ndarray,
    measures: Convergence,
    *,
    stats: Mapping[str, np.ndarray],
    max_depth: int | None,
    complete: bool,
    discrete: np.ndarray | None = None,
    extra: Sequence[str] = (),
    relabelled: Sequence[str] = (),
) -> Diagnostics:
    """Judge draws shaped (chain, draw, column), whose columns have names such as `alpha[AITKIN]`.

    `stats` may hold `diverging`, `energy` and `tree_depth`, shaped (chain, draw). `discrete` flags columns
    that may rightly be constant, `extra` lists further problems, and `relabelled` is from `label_switching`.
    """
    ess = np.fmin(measures.ess_bulk, measures.ess_tail)
    divergences = int(np.count_nonzero(stats.get("diverging", 0)))
    problems = [_divergence_problem(names, draws, stats["diverging"])] if divergences else []
    if draws.shape[1] < 4 or not len(draws):
        problems.append(
            "There are too few draws to check convergence. Ask for more, as in m.fit(draws=1000)."
        )
    else:
        disagree, scarce = _beyond_limits(names, len(draws), measures.rhat, ess)
        problems += _value_problems(names, draws, discrete, disagree | scarce)
        problems += [_label_problem(relabelled)] if relabelled else []
        if relabelled:
            switched = np.array([_variable(name) in relabelled for name in names], dtype=bool)
            unexplained = ~switched & ~_follow_labels(draws, switched, disagree & ~switched)
            disagree, scarce = disagree & unexplained, scarce & unexplained
        problems += _mixing_problems(names, draws.shape[1], measures.rhat, ess, disagree, scarce)
        problems += _explanations(stats, max_depth) if problems else []
    if not complete:
        problems.insert(
            0, "Sampling stopped early, so the draws are incomplete. Fit again and let it finish."
        )
    problems += extra
    max_rhat, min_ess = np.fmax.reduce(measures.rhat, initial=np.nan), np.fmin.reduce(ess, initial=np.nan)
    if not problems and np.isnan(min_ess):
        if not len(names):
            return Diagnostics.exact()
        problems.append(
            f"The draws of {_worst(names, np.isnan(ess))} never move, and nothing else is sampled. The data "
            "may allow only these values, or the chains may be unable to reach others one change at a time. "
            "If other values are possible, write the model so that single values can change."
        )
    return Diagnostics(not problems, float(max_rhat), float(min_ess), divergences, problems)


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


def label_switching(variables: Mapping[str, np.ndarray]) -> list[str]:
    """The variables, shaped (chain, draw, ...), whose chains agree only once each draw is sorted."""
    found = {name for name, draws in variables.items() if _is_relabelled(np.asarray(draws))}
    found |= _swapped_scalars({name: draws for name, draws in variables.items() if np.ndim(draws) == 2})
    return [name for name in variables if name in found]


def _swapped_scalars(scalars: Mapping[str, np.ndarray]) -> set[str]:
    """Those that are relabelled when a few are taken together as a vector, as mu1 and mu2 may be."""
    suspects = [name for name, draws in scalars.items() if convergence(draws[..., None]).rhat[0] > _APART]
    found: set[str] = set()
    for size in range(2, _MOST_TOGETHER + 1):
        for group in itertools.combinations(suspects[:_MOST_SCALARS], size):
            if found.isdisjoint(group) and _is_relabelled(np.stack([scalars[name] for name in group], -1)):
                found.update(group)
    return found


def _follow_labels(draws: np.ndarray, switched: np.ndarray, suspects: np.ndarray) -> np.ndarray:
    """Which suspect columns, such as mixture weights, agree among chains that number the components alike."""
    following, labels = suspects.copy(), draws[:, :, switched]
    if not suspects.any() or not switched.any():
        return np.zeros_like(suspects)
    groups: list[list[int]] = []
    for chain in range(len(draws)):
        for group in [*groups, []]:
            if not (convergence(labels[[*group, chain]]).rhat > _APART).any():
                groups += [] if group else [group]
                group.append(chain)
                break
    for group in groups:
        following[suspects] &= ~(convergence(draws[group][:, :, suspects]).rhat > _APART)
    return following


def _is_relabelled(draws: np.ndarray) -> bool:
    def rhats(values: np.ndarray) -> np.ndarray:
        return convergence(values.reshape(*values.shape[:2], -1)).rhat

    axes = [axis for axis in range(2, draws.ndim) if 2 <= draws.shape[axis] <= _MOST_COMPONENTS]
    if not axes or not draws.size:
        return False
    before = rhats(draws)
    if np.count_nonzero(before > _APART) < 2:  # a swap moves at least two elements
        return False
    # Sorting also helps slow exchangeable elements a little, so it must remove nearly all the disagreement.
    agreed = 1 + min(0.05, (np.nanmax(before) - 1) / 10)
    return any(not (rhats(np.sort(draws, axis=axis)) > agreed).any() for axis in axes)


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


def _value_problems(
    names: Sequence[str], draws: np.ndarray, discrete: np.ndarray | None, unconverged: np.ndarray
) -> list[str]:
    lowest, highest = draws.min(axis=(0, 1)).astype(float), draws.max(axis=(0, 1)).astype(float)
    magnitude = np.maximum(-lowest, highest)
    finite = np.isfinite(magnitude)
    frozen = finite & (lowest == highest)
    if discrete is not None:
        frozen &= ~np.asarray(discrete, dtype=bool)
    drifting = finite & (magnitude > np.where(unconverged, _LARGE, _ENORMOUS))
    problems = []
    if not finite.all():
        problems.append(
            f"Some draws of {_worst(names, ~finite)} are NaN or infinite. Look for an overflow, a division "
            "by zero or the log of a negative number, and use tighter priors."
        )
    if drifting.any():
        problems.append(
            f"The draws of {_worst(names, drifting, magnitude, 'up to {:.0e}')} {DRIFT}, so "
            "the posterior may be improper. Give proper, tighter priors to whatever the data do not pin down."
        )
    if frozen.any():
        problems.append(
            f"The draws of {_worst(names, frozen)} never move, so they say nothing about uncertainty. Look "
            "for a scale that collapses to zero or a jump in the density, or try m.fit(target_accept=0.95)."
        )
    return problems


def _label_problem(relabelled: Sequence[str]) -> str:
    return (
        f"The chains find the same components of {', '.join(relabelled)} but number them differently (label "
        "switching), so summaries of single components mean nothing. Declare what tells the components "
        "apart, such as their means, as one vector with ordered=True."
    )


def _mixing_problems(
    names: Sequence[str],
    length: int,
    rhat: np.ndarray,
    ess: np.ndarray,
    disagree: np.ndarray,
    scarce: np.ndarray,
) -> list[str]:
    problems = []
    far_apart = bool((rhat[disagree] > _APART).any())
    if disagree.any():
        remedy = (
            "The posterior may have several modes, or the data may not identify these: try tighter priors, "
            "or remove redundant parameters."
            if far_apart
            else f"Run longer, as in m.fit(draws={4 * length})."
        )
        worst = _worst(names, disagree, rhat, "R-hat {:.3f}")
        problems.append(f"The chains disagree about {worst}; R-hat should be at most {RHAT_LIMIT}. {remedy}")
    if scarce.any():
        factor = min(10, math.ceil(2 * ESS_LIMIT / ess[scarce].min()))
        remedy = "Make the chains agree first, then run longer" if far_apart else "Run longer"
        problems.append(
            f"There are too few effective draws of {_worst(names, scarce, -ess, 'ESS {:.0f}')}; reliable "
            f"intervals need {ESS_LIMIT:.0f}. {remedy}, as in m.fit(draws={factor * length})."
        )
    return problems


def _divergence_problem(names: Sequence[str], draws: np.ndarray, diverging: np.ndarray) -> str:
    diverging = np.asarray(diverging, dtype=bool)
    place = _divergence_place(names, draws, diverging)
    return (
        f"{diverging.sum():,} of {_counted(diverging.size, 'draw')} diverged{place}, so part of the "
        "posterior may have been missed. Try m.fit(target_accept=0.95); if divergences remain, non-centre "
        "group effects or use tighter priors on scales."
    )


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


def _explanations(stats: Mapping[str, np.ndarray], max_depth: int | None) -> list[str]:
    """Signs that explain poor draws, though alone they do not make the draws wrong."""
    found = []
    if "energy" in stats:
        with np.errstate(all="ignore"):
            energy = stats["energy"]
            bfmi = np.fmin.reduce((np.diff(energy, axis=1) ** 2).mean(axis=1) / energy.var(axis=1))
        if bfmi < _LOW_BFMI:
            found.append(
                f"The sampler moves slowly between energy levels (E-BFMI {bfmi:.2f}, below {_LOW_BFMI}), a "
                "sign of a funnel or heavy tails. Non-centre group effects or use tighter priors on scales."
            )
    if max_depth is not None and "tree_depth" in stats:
        saturated = float(np.mean(stats["tree_depth"] >= max_depth))
        if saturated >= 0.05:
            found.append(
                f"{saturated:.0%} of draws reached the maximum tree depth of {max_depth}, a sign of strongly "
                "correlated or weakly identified parameters. Centre the predictors or use tighter priors."
            )
    return found
