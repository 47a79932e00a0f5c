"""K-fold cross-validation: each part of the data is predicted by a fit to the other parts."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from conjugo.errors import ConjugoError, check_count, listed
from conjugo.graphs.nodes import printable
from conjugo.inference.columns import Column, chosen_columns
from conjugo.inference.draws import Draws
from conjugo.inference.loo.estimate import caveats
from conjugo.inference.loo.importance import importance_scores, slight_scores, sum_error
from conjugo.inference.options import Options
from conjugo.inference.refitting import affordable, observed_terms, refit, row_name
from conjugo.inference.rowwise import log_likelihoods
from conjugo.ir import Array
from conjugo.model import Observation, Structure, notebook
from conjugo.model.encoding import Encoder
from conjugo.progress import showing
from conjugo.results import Posterior

_FEWEST_EFFECTIVE = 5  # draws that carry a row's predictive density
_MOST_COPIES = 10**9  # that NumPy draws without replacement


@dataclass(frozen=True, eq=False, repr=False)
class KFold:
    """`elpd`, `se`, `p`, `pointwise` and `counts` are as for leave-one-out.

    `folds` has the fold of each row, or the first of those among which its copies went, and `groups` its
    group if whole groups were held out.
    """

    elpd: float
    se: float
    p: float
    pointwise: Array
    counts: Array
    folds: np.ndarray
    groups: np.ndarray | None
    method: str
    problems: list[str]

    def __repr__(self) -> str:
        headline = (
            f"elpd {self.elpd:.2f} (standard error {self.se:.2f}) over {self.counts.sum():,.0f} rows, "
            f"by {self.method}."
        )
        return "\n".join(map(printable, [headline, *(f"- {problem}" for problem in self.problems)]))

    def _repr_html_(self) -> str:
        figures = [f"{self.elpd:.2f}", f"{self.se:.2f}", f"{self.counts.sum():,.0f}"]
        table = [["", "elpd", "standard error", "rows"], [self.method, *figures]]
        return notebook.view(table, *(f"- {problem}" for problem in self.problems))


class _Share(NamedTuple):
    """The rows that a fold takes, and the weight that it takes of each."""

    rows: np.ndarray
    amounts: Array


def _grouping(model: Structure, encoder: Encoder, terms: list[Observation], by: Any, data: Any) -> Column:
    """For the rows that are present, one response after another. Equal labels are one group in all."""
    codes, labels = [], list[Any]()
    for term in terms:
        columns = chosen_columns(model, encoder, term, by, data, "by")
        if len(columns) != 1:
            raise ConjugoError("by= takes one column. For combinations, add a column that joins them.")
        column = columns[0][np.flatnonzero(term.counts)].as_groups()
        codes.append(column.values + len(labels))
        labels += column.labels or ()
    joined = Column(column.name, np.concatenate(codes), tuple(labels)).as_groups()
    return Column(column.name, np.unique(joined.values, return_inverse=True)[1])


def _group_folds(groups: np.ndarray, counts: Array, k: int, seed: int) -> np.ndarray:
    """The largest groups go first, each to the fold that has fewest rows."""
    sizes, totals = np.bincount(groups, counts), np.zeros(k)
    folds, shuffled = np.empty(len(sizes), np.intp), np.random.default_rng(seed).permutation(len(sizes))
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        folds[group] = totals.argmin()
        totals[folds[group]] += sizes[group]
    return np.asarray(folds[groups])


def _whole_shares(counts: Array, folds: np.ndarray, k: int) -> list[_Share]:
    return [_Share(rows := np.flatnonzero(folds == fold), counts[rows]) for fold in range(k)]


def _row_shares(counts: Array, k: int, seed: int) -> list[_Share]:
    """As if each copy of a row stood alone. An even split would make every fold a likeness of the others."""
    random, copies = np.random.default_rng(seed), np.ceil(counts).astype(np.int64)
    if (copies == 1).all():
        return _whole_shares(counts, np.argsort(random.permutation(len(counts))) % k, k)
    left, shares = copies.copy(), []
    for parts in range(k, 0, -1):
        if (total := int(left.sum())) < _MOST_COPIES:
            taken = random.multivariate_hypergeometric(left, math.ceil(total / parts))
        else:
            taken = random.binomial(left, 1 / parts)
        left -= taken
        shares.append(_Share(rows := np.flatnonzero(taken), counts[rows] * (taken[rows] / copies[rows])))
    return shares


def _mean_likelihoods(_: slice, logs: Array) -> Array:
    top = logs.max(0)
    logs -= np.where(np.isfinite(top), top, 0)
    ratios = np.exp(logs, out=logs)
    total = ratios.sum(0)
    return np.stack([top + np.log(total / len(logs)), total**2 / np.einsum("ij,ij->j", ratios, ratios)])


def _predictive(posterior: Posterior, term: Observation, positions: np.ndarray, counts: Array) -> Array:
    """The log of each row's mean likelihood, and the effective number of draws in that mean.

    As in leave-one-out, few draws score those of many rows whose likelihood hardly varies.
    """
    density = log_likelihoods(term)
    draws, cells = Draws.of(posterior, density.expr.variables), density.cells(positions)
    positions, found, rest = positions[cells.examples], np.empty((2, cells.count)), np.arange(cells.count)
    if slight := slight_scores(density, positions, cells.sum(counts), np.zeros(cells.count), draws):
        found[:], rest = (slight[0].fitted, slight[0].draws), slight[1]
    if len(rest):
        found[:, rest] = np.hstack(density.in_blocks(positions[rest], draws, _mean_likelihoods))
    return found[:, cells.codes]


def _fitted(posterior: Posterior, term: Observation) -> float:
    """The log predictive density of the rows, given all of them."""
    density, positions = log_likelihoods(term), np.flatnonzero(term.counts)
    draws, counts = Draws.of(posterior, density.expr.variables), term.counts.ravel()[positions]
    return float(counts @ importance_scores(density, positions, counts, draws, 1, thin=True).fitted)


class _Fold(NamedTuple):
    """The places of its `rows` among them all, their scores, and the names of any that are `noisy`."""

    rows: np.ndarray
    scores: Array
    noisy: list[str]
    ok: bool


def _scored_fold(
    posterior: Posterior,
    options: Options,
    terms: list[Observation],
    held_out: Callable[[int], Array],
    fold: int,
) -> _Fold:
    """It depends on nothing but its arguments, so any process may run it."""
    present, weights = [np.flatnonzero(term.counts) for term in terms], held_out(fold)
    stops = np.cumsum([len(positions) for positions in present])
    parts = list(zip(terms, present, np.split(weights, stops[:-1]), strict=True))
    taken = {term: np.bincount(at, part, term.counts.size).astype(float) for term, at, part in parts}
    try:
        without = refit(posterior, options, taken, fold)
    except ConjugoError as error:
        raise ConjugoError(f"The model cannot be fitted without fold {fold}. {error}") from None
    used, scores, noisy = affordable(without), [np.empty(0)], list[str]()
    for term, positions, part in parts:
        if len(rows := np.flatnonzero(part)):
            logs, sizes = _predictive(used, term, positions[rows], part[rows])
            scores.append(part[rows] * logs)
            noisy += [row_name(term, at) for at in positions[rows][~(sizes >= _FEWEST_EFFECTIVE)]]
    return _Fold(np.flatnonzero(weights), np.concatenate(scores), noisy, without.diagnostics.ok)


def _held_out(by_term: list[list[_Share]], sizes: list[int], fold: int) -> Array:
    """How much of each row a fold takes."""
    parts = zip(by_term, sizes, strict=True)
    return np.concatenate([np.bincount(*shares[fold], size) for shares, size in parts])


def _totals(folds: Iterable[_Fold], count: int) -> tuple[Array, list[str]]:
    """Each row's total over the folds, and the problems."""
    pointwise, failed, noisy = np.zeros(count), list[str](), list[str]()
    for number, fold in enumerate(folds):
        pointwise[fold.rows] += fold.scores
        failed += [] if fold.ok else [str(number)]
        noisy += fold.noisy
    problems = [f"The refit failed its diagnostics without fold {listed(failed)}."] if failed else []
    if noisy:
        problems.append(
            f"Few draws predict {listed(dict.fromkeys(noisy))}, counting from 0, so elpd is likely too low. "
            "Fit with more draws."
        )
    return pointwise, problems


def kfold(
    posterior: Posterior,
    options: Options,
    encoder: Encoder,
    k: int,
    by: Any,
    data: Any,
    seed: int,
    mapper: Callable[..., Iterable[_Fold]] = map,
) -> KFold:
    """The folds depend on the rows and the seed alone, so that fits to the same data share them."""
    check_count("k", k, 2)
    check_count("seed", seed, 0)
    terms = observed_terms(posterior.model, "Cross-validation")
    sizes = [term.counts[term.counts > 0] for term in terms]
    counts, groups, method = np.concatenate(sizes), None, ""
    if by is not None:
        column = _grouping(posterior.model, encoder, terms, by, data)
        groups, method = column.values, f", with each {column.name} held out whole"
    units = max(math.ceil(np.ceil(own).sum()) for own in sizes) if groups is None else int(groups.max()) + 1
    if (k := min(k, units)) < 2:
        advice = "two rows. A series or process is one, so use fit.loo()" if by is None else "two groups"
        raise ConjugoError(f"K-fold cross-validation needs at least {advice}.")
    if groups is None:
        held_out = partial(_held_out, [_row_shares(own, k, seed) for own in sizes], list(map(len, sizes)))
    else:
        shares = _whole_shares(counts, _group_folds(groups, counts, k, seed), k)
        held_out = partial(_held_out, [shares], [len(counts)])
    folds = np.empty(len(counts), np.intp)
    for fold in reversed(range(k)):
        folds[held_out(fold) > 0] = fold
    options = options if mapper is map else replace(options, mapper=None)  # a fold's chains stay with it
    with showing("Cross-validating", k) as task:
        scored = mapper(partial(_scored_fold, posterior, options, terms, held_out), range(k))
        pointwise, problems = _totals(task.counting(scored), len(counts))
    elpd, se, used = float(pointwise.sum()), sum_error(pointwise, counts, groups), affordable(posterior)
    parameters = sum(_fitted(used, term) for term in terms) - elpd
    method, problems = f"{k}-fold cross-validation{method}", problems + caveats(used.model)
    return KFold(elpd, se, parameters, pointwise, counts, folds, groups, method, problems)
