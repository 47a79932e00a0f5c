"""Bayes' rule over a finite set of hypotheses."""

import copy
import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from conjugo.distributions import Distribution
from conjugo.distributions.base import exponential
from conjugo.errors import ConjugoError, unknown_name
from conjugo.ir import Array
from conjugo.model import notebook
from conjugo.tables import as_numbers

_MOST_PRINTED = 40


def _logarithms(what: str, names: list[Any], values: list[Any], already: bool = False) -> Array:
    numbers = as_numbers(what, values)
    if numbers.shape != (len(names),):
        raise ConjugoError(f"Give one {what} for each hypothesis, but these have shape {numbers.shape}.")
    valid = (numbers < math.inf) & (already | (numbers >= 0))
    if not valid.all():
        expected = "below infinity" if already else "a finite number of at least 0"
        at = int(valid.argmin())
        raise ConjugoError(f"The {what} of {names[at]!r} is {numbers[at]:g}, but must be {expected}.")
    with np.errstate(divide="ignore"):
        return numbers if already else np.log(numbers)


def _log_densities(distributions: list[Any], observed: Any) -> list[float]:
    if observed is None or not all(isinstance(distribution, Distribution) for distribution in distributions):
        raise ConjugoError(
            "Give either a likelihood for each hypothesis, or a distribution for each with the value "
            "observed, as in update({'fair': cj.Bernoulli(0.5), 'bent': cj.Bernoulli(0.9)}, observed=1)."
        )
    if len({distribution.discrete for distribution in distributions}) > 1:
        raise ConjugoError(
            "A probability cannot be weighed against a density. Use only discrete "
            "distributions, or only continuous ones."
        )
    values = as_numbers("observed", observed)
    return [float(np.nansum(distribution.logpdf(values))) for distribution in distributions]


class Hypotheses(Mapping[Any, float]):
    """An immutable mapping from each hypothesis to its probability.

    Args:
        priors: A mapping from hypothesis to weight. The weights are scaled to sum to 1. A list gives equal
            ones.

    Examples:
        >>> after = cj.Hypotheses({"ill": 0.01, "well": 0.99}).update({"ill": 0.9, "well": 0.05})
        >>> round(after["ill"], 3)
        0.154
    """

    def __init__(self, priors: Any) -> None:
        if isinstance(priors, str) or not hasattr(priors, "__iter__"):
            raise ConjugoError(
                f"Hypotheses takes a mapping such as {{'ill': 0.01, 'well': 0.99}}, not {priors!r}."
            )
        pairs = list(priors.items()) if hasattr(priors, "items") else [(name, 1) for name in priors]
        names = [name for name, _ in pairs]
        if not all(isinstance(name, Hashable) for name in names) or len(set(names)) < len(names):
            raise ConjugoError("Each hypothesis needs its own name: a string, a number or a tuple of these.")
        self._index = {name: position for position, name in enumerate(names)}
        logs = _logarithms("prior weight", names, [weight for _, weight in pairs])
        if not (logs > -math.inf).any():
            raise ConjugoError("At least one hypothesis needs a prior weight above 0.")
        self._log_prior = self._logs = logs - np.logaddexp.reduce(logs)
        self._log_likelihood, self._log_evidence = np.zeros(len(names)), 0.0

    def update(self, likelihoods: Any, observed: Any = None, *, log: bool = False) -> Self:
        """The hypotheses after one more piece of evidence.

        Args:
            likelihoods: A mapping, or a function of the hypothesis, that gives the probability of the
                evidence or else a distribution.
            observed: With distributions, one value or several independent ones.
            log: True if the probabilities are given as logarithms.

        Returns:
            New hypotheses. These ones are not changed.
        """
        names, values = list(self), self._for_each(likelihoods)
        if observed is not None or any(isinstance(value, Distribution) for value in values):
            values, log = _log_densities(values, observed), True
        logs = _logarithms("log likelihood" if log else "likelihood", names, values, already=log)
        peak = (self._logs + logs).max()
        if peak == -math.inf:
            raise ConjugoError(
                "This evidence is impossible: it has probability 0 under every hypothesis that remains. "
                "Check it, or add a hypothesis that allows it."
            )
        relative = self._logs + (logs - peak)
        total, updated = np.logaddexp.reduce(relative), copy.copy(self)
        updated._logs, updated._log_likelihood = relative - total, self._log_likelihood + logs
        updated._log_evidence = self._log_evidence + float(peak + total)
        return updated

    def _for_each(self, likelihoods: Any) -> list[Any]:
        if callable(likelihoods):
            return [likelihoods(name) for name in self]
        if not hasattr(likelihoods, "items"):
            raise ConjugoError(
                "The likelihoods must be a mapping from hypothesis to likelihood, or a function."
            )
        given = {self._position(name): value for name, value in likelihoods.items()}
        if absent := [name for name, position in self._index.items() if position not in given]:
            raise ConjugoError(f"There is no likelihood for {absent[0]!r}. Give one for every hypothesis.")
        return [given[position] for position in range(len(self))]

    def _position(self, name: Any) -> int:
        if name not in self._index:
            raise unknown_name("hypothesis", name, self._index)
        return self._index[name]

    def __getitem__(self, name: Any) -> float:
        return math.exp(self.log_probability(name))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._index)

    def log_probability(self, name: Any) -> float:
        """The log probability of a hypothesis, which is finite even where the probability underflows.

        Args:
            name: The hypothesis.
        """
        return float(self._logs[self._position(name)])

    @property
    def log_evidence(self) -> float:
        """The log probability of all the evidence so far, averaged over the prior."""
        return self._log_evidence

    @property
    def evidence(self) -> float:
        """The probability of all the evidence so far, averaged over the prior."""
        return exponential(self._log_evidence)

    @property
    def most_probable(self) -> Any:
        """The hypothesis with the largest probability."""
        return list(self)[self._logs.argmax()]

    def odds(self, name: Any, against: Any = None) -> float:
        """The odds of a hypothesis.

        Args:
            name: The hypothesis.
            against: Another one. By default, all the others together.
        """
        others = (
            np.delete(self._logs, self._position(name))
            if against is None
            else [self.log_probability(against)]
        )
        return exponential(self.log_probability(name) - float(np.logaddexp.reduce(others)))

    def bayes_factor(self, name: Any, against: Any) -> float:
        """How many times likelier all the evidence so far is under one hypothesis than under another.

        Args:
            name: The hypothesis in the numerator.
            against: The one in the denominator.
        """
        one, other = (float(self._log_likelihood[self._position(key)]) for key in (name, against))
        return exponential(one - other)

    def _parts(self) -> tuple[list[tuple[str, str, str]], list[str]]:
        """The table, and the lines below it."""
        names, shown = list(self), np.sort(np.argsort(-self._logs, kind="stable")[:_MOST_PRINTED])
        rows = [("hypothesis", "prior", "posterior")] + [
            (str(names[at]), f"{math.exp(self._log_prior[at]):.4g}", f"{math.exp(self._logs[at]):.4g}")
            for at in shown
        ]
        more = [f"and {len(self) - len(shown):,} less probable"] if len(shown) < len(self) else []
        return rows, [*more, f"log evidence {self._log_evidence:.6g}"]

    def __repr__(self) -> str:
        rows, rest = self._parts()
        width = max(len(row[0]) for row in rows)
        lines = [f"{name:<{width}}  {prior:>10}  {posterior:>10}" for name, prior, posterior in rows]
        return "\n".join([*lines, *rest])

    def _repr_html_(self) -> str:
        rows, rest = self._parts()
        return notebook.view(rows, *rest)
