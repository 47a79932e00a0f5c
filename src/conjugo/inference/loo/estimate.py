"""Leave-one-out in three steps: weight the draws, integrate out rows' own effects, and refit for the rest."""

import math
from dataclasses import dataclass

import numpy as np

from conjugo import ir
from conjugo.distributions.hidden_markov import HiddenMarkov
from conjugo.errors import ConjugoError, check_count, listed
from conjugo.graphs.nodes import printable
from conjugo.inference.draws import FEWEST_DRAWS, Draws, with_draws
from conjugo.inference.loo.importance import Scores, importance_scores, smoothed, sum_error
from conjugo.inference.loo.integrals import integrated
from conjugo.inference.loo.linked import by_element, is_linked
from conjugo.inference.loo.own_effects import own_effects
from conjugo.inference.loo.refits import default_refits, refitted_score
from conjugo.inference.options import Options
from conjugo.inference.refitting import affordable, observed_terms, row_name
from conjugo.inference.rowwise import log_likelihoods
from conjugo.ir import Array
from conjugo.model import Observation, Structure, notebook
from conjugo.numerics import cost
from conjugo.numerics.importance import PARETO_LIMIT
from conjugo.reduce.objective.priors import PriorFactor
from conjugo.results import Posterior
from conjugo.results.convergence import convergence

_LEAST_DRAWS = 100
_ROWS_JUDGED = 32  # for the effective sample size
_DOUBTFUL_SHAPE, _DOUBTFUL_GAP = 0.5, 0.2  # a row's Pareto k, and its part of the effective parameters
_INTEGRALS = 100_000  # draws times rows, unless that leaves under 1,000 draws


@dataclass(frozen=True, eq=False, repr=False)
class Loo:
    """`elpd` estimates the sum over rows of the log density of each given the others, and `se` is its error.

    `p` is the effective number of parameters, and `thinning_error` what scoring rows from fewer draws adds
    to the Monte Carlo error. The arrays have an entry for each row that is not missing, one response after
    another. A row stands for `counts` rows, and `pointwise` sums to `elpd`. `notes` say what was done.
    """

    elpd: float
    se: float
    p: float
    pointwise: Array
    pareto_k: Array
    counts: Array
    problems: list[str]
    notes: list[str]
    thinning_error: float
    integrated: np.ndarray
    refitted: np.ndarray

    def __repr__(self) -> str:
        headline = (
            f"Leave-one-out elpd {self.elpd:.2f} (standard error {self.se:.2f}) over "
            f"{self.counts.sum():,.0f} rows, with {self.p:.1f} effective parameters."
        )
        lines = [headline, *self.notes, *(f"- {problem}" for problem in self.problems)]
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        figures = [f"{self.elpd:.2f}", f"{self.se:.2f}", f"{self.p:.1f}", f"{self.counts.sum():,.0f}"]
        table = [["", "elpd", "standard error", "effective parameters", "rows"], ["leave-one-out", *figures]]
        return notebook.view(table, *self.notes, *(f"- {problem}" for problem in self.problems))


class ScoredResponse:
    """The scores of one response's rows, as they are improved."""

    def __init__(self, posterior: Posterior, term: Observation, thin: bool) -> None:
        self.posterior, self.declared = posterior, term
        self.term = term = by_element(posterior, term)
        self.density = log_likelihoods(term)
        self.positions = np.flatnonzero(term.counts)
        self.counts = term.counts.ravel()[self.positions]
        draws = Draws.of(posterior, self.density.expr.variables)
        self.efficiency = self._efficiency(draws)
        self.scores: Scores = importance_scores(
            self.density, self.positions, self.counts, draws, self.efficiency, thin=thin
        )
        self.integrated, self.refitted = np.zeros((2, len(self.positions)), bool)
        self.effects: list[str] = []

    def _efficiency(self, draws: Draws) -> float:
        """Effective draws per draw, which sets how long a tail is smoothed."""
        if not self.posterior.plan.sampled:
            return 1.0
        logs = self.density.evaluate(self.positions[:: 1 + len(self.positions) // _ROWS_JUDGED], draws)
        sizes = convergence(logs.reshape(self.posterior.sample.chains, -1, logs.shape[1])).ess_bulk
        sizes = sizes[np.isfinite(sizes)]
        return float(np.clip(sizes.mean() / draws.count, 0.1, 1)) if len(sizes) else 1.0

    @property
    def unreliable(self) -> np.ndarray:
        """Fewer draws can bear less of a tail (Vehtari and others 2024)."""
        rows = np.flatnonzero(self.scores.pareto_k > 0)
        limits = np.minimum(PARETO_LIMIT, 1 - 1 / np.log10(self.scores.draws[rows]))
        return rows[self.scores.pareto_k[rows] > limits]

    def integrate(self, thin: bool) -> None:
        """Where a row has several effects of its own, the one that leaves the lightest tail is used."""
        shapes, gaps = self.scores.pareto_k, self.scores.fitted - self.scores.left_out
        if is_linked(self.declared) or (shapes.max() <= _DOUBTFUL_SHAPE and gaps.max() <= _DOUBTFUL_GAP):
            return
        for whole in own_effects(self.posterior.model, self.term, self.density):
            # An estimated k can be far too low, so all but the slightest rows are integrated once.
            wanted = (shapes > _DOUBTFUL_SHAPE) | (~self.integrated & (gaps > _DOUBTFUL_GAP / 20))
            effect = whole.within(self.positions[wanted])
            if not len(rows := self.positions.searchsorted(effect.positions)):
                continue
            most = max(1000, _INTEGRALS // len(rows)) if thin else self.posterior.sample.count
            draws = effect.draws(self.posterior, most)
            efficiency = min(1, self.efficiency * self.posterior.sample.count / draws.count)
            found = smoothed(integrated(effect, self.density, draws), np.ones(len(rows)), efficiency)
            found.fitted = self.scores.fitted[rows]
            better = np.isfinite(found.left_out) & (~self.integrated[rows] | (found.pareto_k < shapes[rows]))
            self.scores[rows[better]], self.integrated[rows[better]] = found[better], True
            if better.any():
                self.effects.append(effect.parameter.name)

    def refit(self, row: int, options: Options) -> None:
        score = refitted_score(self.posterior, options, self.declared, self.density, self.positions[row])
        if score is not None:
            self.scores.left_out[row], self.scores.pareto_k[row], self.refitted[row] = score, 0, True

    def name(self, row: int) -> str:
        return row_name(self.term, self.positions[row])


def _worst_first(responses: list[ScoredResponse]) -> list[tuple[ScoredResponse, int]]:
    rows = [(response, int(row)) for response in responses for row in response.unreliable]
    return sorted(rows, key=lambda pair: -pair[0].scores.pareto_k[pair[1]])


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def _notes(responses: list[ScoredResponse], error: float) -> list[str]:
    notes = []
    if count := sum(int(one.integrated.sum()) for one in responses):
        names = listed(dict.fromkeys(name for one in responses for name in one.effects))
        notes.append(f"For {_rows(count)}, the row's own element of {names} was integrated out.")
    if linked := [one.term.name for one in responses if is_linked(one.declared)]:
        notes.append(f"Each element of {listed(linked)} is predicted from all the others.")
    if names_refitted := [one.name(int(row)) for one in responses for row in np.flatnonzero(one.refitted)]:
        notes.append(f"The model was fitted again without each of {listed(names_refitted)}, counting from 0.")
    return notes + thinning_notes(error)


def thinning_notes(error: float) -> list[str]:
    note = f"Rows of little influence were scored from fewer draws, which adds an error of {error:.2g}."
    return [note] if error else []


def unreliable_rows(count: int, total: int, worst: str, shape: float, remedy: str) -> str:
    return (
        f"For {count:,} of {_rows(total)} the estimate is unreliable, as Pareto k is high. The worst is "
        f"{worst}, counting from 0, at {shape:.2f}. Such a row sways the fit, and elpd is likely too high. "
        f"{remedy}"
    )


def failed_diagnostics(posterior: Posterior) -> list[str]:
    problem = "The fit failed its diagnostics, so its draws may mislead. See fit.diagnostics."
    return [] if posterior.diagnostics.ok else [problem]


def _unreliable(responses: list[ScoredResponse], tried: int) -> list[str]:
    if not (rows := _worst_first(responses)):
        return []
    (worst, row), total = rows[0], sum(len(one.counts) for one in responses)
    needed = len(rows) + sum(int(one.refitted.sum()) for one in responses)
    remedy = (
        f"fit.loo(refits={needed}) refits for each, and fit.kfold() needs 10 refits in all."
        if needed > tried
        else "A refit could not score it either. Compare by fit.evidence(), or use a model that fits the row."
    )
    return [unreliable_rows(len(rows), total, worst.name(row), worst.scores.pareto_k[row], remedy)]


def caveats(model: Structure) -> list[str]:
    """What any cross-validation of this model leaves in, or takes out whole."""
    problems = []
    if whole := [term.name for term in model.observations if type(term.distribution) is HiddenMarkov]:
        problems.append(f"Each sequence of {', '.join(whole)} is left out whole, as one row.")
    if added := [factor.name for factor in model.factors if not isinstance(factor, PriorFactor)]:
        problems.append(
            f"The add_logp terms ({', '.join(added)}) are treated as part of the prior, and never left out. "
            "If one holds data, declare those with m.observe."
        )
    return problems


def _result(posterior: Posterior, responses: list[ScoredResponse], tried: int) -> Loo:
    columns = [
        (
            one.counts,
            one.scores.left_out,
            one.scores.fitted,
            one.scores.pareto_k,
            one.integrated,
            one.refitted,
        )
        for one in responses
    ]
    counts, left_out, fitted, shapes, *methods = map(np.concatenate, zip(*columns, strict=True))
    pointwise, error = counts * left_out, sum(math.sqrt(one.scores.variance) for one in responses)
    elpd = float(pointwise.sum())
    problems = [*failed_diagnostics(posterior), *_unreliable(responses, tried), *caveats(posterior.model)]
    se, parameters = sum_error(pointwise, counts), float(counts @ fitted) - elpd
    return Loo(
        elpd, se, parameters, pointwise, shapes, counts, problems, _notes(responses, error), error, *methods
    )


def _refit(posterior: Posterior, options: Options, responses: list[ScoredResponse], most: int | None) -> int:
    """How many it tried. Unasked, it starts only if it can finish, and stops at two failures."""
    rows, patience = _worst_first(responses), math.inf
    if most is None:
        is_worth_it = rows and posterior.diagnostics.ok and len(rows) <= default_refits(posterior)
        most, patience = len(rows) if is_worth_it else 0, 2
    for tried, (response, row) in enumerate(rows[:most], 1):
        response.refit(row, options)
        patience -= not response.refitted[row]
        if not patience:
            return tried
    return most


def check_draws(posterior: Posterior) -> None:
    if posterior.sample.count < _LEAST_DRAWS:
        raise ConjugoError(
            f"Leave-one-out needs at least {_LEAST_DRAWS} draws, but the fit has {posterior.sample.count}. "
            "Fit again with m.fit(draws=1000)."
        )


def loo(posterior: Posterior, options: Options, refits: int | None = None, *, thin: bool = True) -> Loo:
    """On the rows as the user declared them, whatever the plan made of them."""
    terms = observed_terms(posterior.model, "Leave-one-out")
    if refits is not None:
        check_count("refits", refits, 0)
    check_draws(posterior)
    used = affordable(posterior) if thin else posterior
    if thin and (work := ir.operations(term.pointwise for term in terms if is_linked(term))):
        used = with_draws(used, min(used.sample.count, max(FEWEST_DRAWS, int(cost.MOMENT / work))))
    responses = [ScoredResponse(used, term, thin) for term in terms]
    for response in responses:
        response.integrate(thin)
    return _result(posterior, responses, _refit(posterior, options, responses, refits))
