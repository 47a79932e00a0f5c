"""Comparing fits to the same data, by their evidence and by cross-validation."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from conjugo.api.fit import Fit
from conjugo.api.scores import KFold, Loo
from conjugo.errors import ConjugoError, unknown_name
from conjugo.graphs.nodes import printable
from conjugo.inference.averaging import average
from conjugo.inference.evidence import Evidence
from conjugo.inference.loo import sum_error
from conjugo.inference.loo.linked import element_rows
from conjugo.inference.loo.partitions import PartitionedScores
from conjugo.inference.options import entropy_of
from conjugo.inference.responses import Pairing, pair
from conjugo.ir import Array
from conjugo.model import Observation, Structure, notebook
from conjugo.model.partitioned import absent_inputs
from conjugo.model.responses import is_measurement
from conjugo.progress import showing
from conjugo.results.prediction import Prediction
from conjugo.results.summary import text_lines

if TYPE_CHECKING:
    import pandas


Result = TypeVar("Result", Evidence, Loo)
Prior = Mapping[str, float] | Sequence[float] | None

_FORMATS = {
    "log_evidence": ".3f",
    "error": ".2g",
    "method": "",
    "bayes_factor": ".4g",
    "prior": ".3g",
    "probability": ".4g",
    "elpd": ".2f",
    "se": ".2f",
    "p_loo": ".1f",
    "elpd_diff": ".2f",
    "se_diff": ".2f",
}


def _check_fits(fits: Any) -> None:
    if not isinstance(fits, Mapping) or not fits:
        raise ConjugoError(
            "compare needs fits by name, as in cj.compare({'small': fit, 'large': other_fit})."
        )
    for name, fit in fits.items():
        if not isinstance(fit, Fit | KFold):
            raise ConjugoError(
                f"{name!r} is of type {type(fit).__name__}, not a fit. Pass the result of m.fit()."
            )


def _folded(fits: Mapping[str, Fit | KFold]) -> dict[str, KFold]:
    """The results of k-fold cross-validation, if those were given in place of fits."""
    found = {name: one for name, one in fits.items() if isinstance(one, KFold)}
    if found and len(found) < len(fits):
        raise ConjugoError("Pass the fits themselves, or the result of fit.kfold() for every one of them.")
    return found


def _prior_weights(names: list[str], prior: Any) -> Array:
    if prior is None:
        prior = [1] * len(names)
    if hasattr(prior, "items"):
        for name, _ in prior.items():
            if name not in names:
                raise unknown_name("model called", name, names)
        prior = [prior.get(name) for name in names]
    if not isinstance(prior, Sequence | np.ndarray) or np.ndim(prior) != 1 or len(prior) != len(names):
        raise ConjugoError(f"prior needs one weight for each of the {len(names)} models, but is {prior!r}.")
    for name, weight in zip(names, prior, strict=True):
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise ConjugoError(
                f"The prior weight of {name!r} must be a number of at least 0, not {weight!r}."
            )
    weights = np.array(prior, dtype=float)
    if not weights.any():
        raise ConjugoError("The prior weights are all 0. Give at least one model a positive weight.")
    return weights / weights.sum()


def _evidence(measured: Iterable[list[Observation]], fit: Fit) -> Evidence:
    """`measured` has the observations of each model's me() predictors, whose probability is part of it."""
    own = {term.name for term in fit.posterior.model.observations if is_measurement(term.name)}
    if own and any({term.name for term in terms} != own for terms in measured):
        raise ConjugoError(
            "Its evidence includes the probability of its me() predictors, which another model lacks. "
            "Compare these by elpd."
        )
    return fit.evidence()


def _partitioned_scores(fits: Mapping[str, Fit]) -> PartitionedScores | None:
    if not any(absent_inputs(fit.posterior.model) for fit in fits.values()):
        return None
    posteriors = {name: fit.posterior for name, fit in fits.items()}
    return PartitionedScores(posteriors, {name: fit.encoder for name, fit in fits.items()})


class Comparison:
    """`evidence`, `loo` and `kfold` hold the results that there are. `problems` says what to beware of."""

    def __init__(self, given: Mapping[str, Fit | KFold], prior: Prior = None) -> None:
        _check_fits(given)
        self.kfold = _folded(given)
        fits = {name: one.fit if isinstance(one, KFold) else one for name, one in given.items()}
        self._fits, self.names = dict(fits), list(fits)
        self.prior = dict(zip(self.names, _prior_weights(self.names, prior).tolist(), strict=True))
        first, models = self.names[0], {name: fit.posterior.model for name, fit in fits.items()}
        measured = {
            name: [term for term in model.observations if is_measurement(term.name)]
            for name, model in models.items()
        }
        models = {name: model.without(measured[name]) for name, model in models.items()}
        self._partitioned = _partitioned_scores(fits)
        self._pairings = self._pair(models)
        self._check_folds()
        self.problems = [f"{n}, k-fold: {text}" for n, one in self.kfold.items() for text in one.problems]
        self.evidence, self._refusals = self._gather(
            "evidence", lambda name: _evidence(measured.values(), fits[name])
        )
        self.loo = {} if self.kfold else self._gather("leave-one-out", self._loo)[0]
        self._scores: dict[str, Loo | KFold] = {**self.loo, **self.kfold}
        pairings = self._pairings.values()
        if not all(pairing.same_rows for pairing in pairings):
            self.problems.append(
                "The models leave out different units as a row, so their elpd cannot be compared."
            )
        elif any(pairing.order is None for pairing in pairings):
            self.problems.append(
                "The models split the data into different responses, so their rows cannot be paired and a "
                "difference in elpd has no standard error."
            )
        if any(model.factors for model in models.values()) and not models[first].observations:
            self.problems.append("Data in add_logp terms cannot be checked to be the same in every model.")

    def _pair(self, models: Mapping[str, Structure]) -> dict[str, Pairing]:
        if self._partitioned:
            return {name: self._partitioned.pairing(name) for name in models}
        first, fits = self.names[0], self._fits
        if not self.kfold:
            models = {name: element_rows(model) for name, model in models.items()}
        return {
            name: pair((first, name), (models[first], models[name]), (fits[first].encoder, fit.encoder))
            for name, fit in fits.items()
        }

    def _loo(self, name: str) -> Loo:
        return Loo(**vars(self._partitioned.loo(name))) if self._partitioned else self._fits[name].loo()

    def _check_folds(self) -> None:
        for name, other in self.kfold.items():
            folds, order = self.kfold[self.names[0]].folds, self._pairings[name].order
            if order is not None and not np.array_equal(folds, other.folds[order]):
                raise ConjugoError(
                    f"{self.names[0]!r} and {name!r} were cross-validated on different folds. Call kfold "
                    "with the same k, by and seed for both."
                )

    def _gather(
        self, title: str, method: Callable[[str], Result]
    ) -> tuple[dict[str, Result], dict[str, str]]:
        results, refusals = {}, {}
        for name in self.names:
            try:
                results[name] = method(name)
            except ConjugoError as error:
                refusals[name] = str(error)
                self.problems.append(f"{name}: {error}")
            else:
                self.problems += [f"{name}, {title}: {problem}" for problem in results[name].problems]
        return results, refusals

    def _log_evidence(self, name: str) -> float:
        if name not in self._fits:
            raise unknown_name("model called", name, self.names)
        if name in self._refusals:
            raise ConjugoError(f"This needs the evidence of {name!r}. {self._refusals[name]}")
        if not math.isfinite(self.evidence[name].error):
            reasons = " ".join(self.evidence[name].problems)
            raise ConjugoError(f"This needs the evidence of {name!r}, which may be far out. {reasons}")
        return self.evidence[name].log

    def log_bayes_factor(self, first: str, second: str) -> float:
        """The logarithm of `bayes_factor`, which serves where that would overflow.

        Args:
            first: The model in the numerator.
            second: The one in the denominator.
        """
        return self._log_evidence(first) - self._log_evidence(second)

    def bayes_factor(self, first: str, second: str) -> float:
        """How many times more probable the data are under `first`. Prior weights play no part.

        Args:
            first: The model in the numerator.
            second: The one in the denominator.
        """
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_bayes_factor(first, second)))

    @property
    def probabilities(self) -> dict[str, float]:
        """The posterior probability of each model, given that one of them is true."""
        logs = np.array(
            [math.log(p) + self._log_evidence(n) if p else -np.inf for n, p in self.prior.items()]
        )
        weights = np.exp(logs - logs.max())
        return dict(zip(self.names, (weights / weights.sum()).tolist(), strict=True))

    def _loo_difference(self, name: str, best: str) -> tuple[float, float]:
        if not all(pairing.same_rows for pairing in self._pairings.values()):
            return math.nan, math.nan
        own, other = self._scores[name], self._scores[best]
        ours, theirs = self._pairings[name].order, self._pairings[best].order
        if name == best or ours is None or theirs is None:
            return own.elpd - other.elpd, 0.0 if name == best else math.nan
        if self._partitioned:
            return own.elpd - other.elpd, self._partitioned.difference_error(name, best)
        with np.errstate(invalid="ignore"):
            differences = own.pointwise[ours] - other.pointwise[theirs]
        groups = own.groups[ours] if isinstance(own, KFold) and own.groups is not None else None
        return own.elpd - other.elpd, sum_error(differences, own.counts[ours], groups)

    def rows(self) -> dict[str, dict[str, Any]]:
        """The table, as the columns of each model. What is not available is NaN."""
        rows: dict[str, dict[str, Any]] = {
            name: dict.fromkeys(_FORMATS, math.nan) | {"method": "", "prior": p}
            for name, p in self.prior.items()
        }
        usable = [name for name, found in self.evidence.items() if math.isfinite(found.error)]
        for name, found in self.evidence.items():
            rows[name] |= {"log_evidence": found.log, "error": found.error, "method": found.method}
        for name in usable:
            rows[name]["bayes_factor"] = self.bayes_factor(name, max(usable, key=self._log_evidence))
        if all(name in usable for name, weight in self.prior.items() if weight):
            for name, probability in self.probabilities.items():
                rows[name]["probability"] = probability
        for name, loo in self._scores.items():
            best = max(self._scores, key=lambda one: self._scores[one].elpd)
            difference, error = self._loo_difference(name, best)
            rows[name] |= {
                "elpd": loo.elpd,
                "se": loo.se,
                "p_loo": loo.p,
                "elpd_diff": difference,
                "se_diff": error,
            }
        return rows

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each model. `bayes_factor` and `elpd_diff` are against the best model by each measure."""
        import pandas

        return pandas.DataFrame.from_dict(self.rows(), orient="index")

    def predict(self, new: Any = None, seed: int | None = None) -> Prediction:
        """The posterior predictive averaged over the models, under the first model's names.

        Args:
            new: As in `Fit.predict`.
            seed: Makes the draws repeatable.
        """
        weights = {name: weight for name, weight in self.probabilities.items() if weight}
        if recoded := [name for name in weights if not self._pairings[name].same_scale]:
            raise ConjugoError(
                f"{self.names[0]!r} and {recoded[0]!r} write the categories of the response as different "
                "numbers, so their predictions cannot be averaged. Write the response alike in both."
            )
        entropy = entropy_of(seed)
        seeds = np.random.default_rng(entropy).integers(2**53, size=len(weights)).tolist()
        predictions = [self._fits[name].predict(new, own) for name, own in zip(weights, seeds, strict=True)]
        names = [self._pairings[name].names for name in weights]
        return average(predictions, names, np.array(list(weights.values())), entropy)

    def _parts(self) -> list[str | list[list[str]]]:
        lines = [["", *_FORMATS]] + [
            [
                str(name),
                *(format(row[key], how) if row[key] == row[key] else "" for key, how in _FORMATS.items()),
            ]
            for name, row in self.rows().items()
        ]
        notes = [f"{name}, leave-one-out: {note}" for name, one in self.loo.items() for note in one.notes]
        notes += dict.fromkeys(f"elpd is by {one.method}." for one in self.kfold.values())
        notes += [f"- {problem}" for problem in self.problems]
        return [lines, *map(printable, notes)]

    def __repr__(self) -> str:
        return "\n".join(text_lines(self._parts()))

    def _repr_html_(self) -> str:
        return notebook.view(*self._parts())

    def plot(self) -> Any:
        """A Matplotlib figure of each model's elpd against the best, with its standard error."""
        from conjugo.plots.kinds import figure_of
        from conjugo.plots.scores import differences

        return figure_of(differences(self.rows()))


@showing("Comparing")
def compare(fits: Mapping[str, Fit | KFold], prior: Prior = None) -> Comparison:
    """Evidence and leave-one-out, side by side, for fits to the same responses.

    Args:
        fits: Fits by name. The results of `fit.kfold()` may stand in their place, and their elpd is then
            used.
        prior: The models' prior weights, by name or in order. They are equal by default.

    Returns:
        The comparison, which prints as a table.

    Examples:
        >>> def fitted(prior):
        ...     m = cj.Model()
        ...     m.observe("y", cj.Bernoulli(m.param("p", prior)), [1] * 9 + [0])
        ...     return m.fit(seed=1)
        >>> fits = {"any": fitted(cj.Beta(1, 1)), "fair": fitted(cj.Beta(50, 50))}
        >>> print(f"{cj.compare(fits).bayes_factor('any', 'fair'):.1f}")
        7.3
    """
    return Comparison(fits, prior)
