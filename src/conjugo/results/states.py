"""What a fit says of the states that were summed out of a HiddenMarkov or Mixture response."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from conjugo import ir
from conjugo.distributions import Mixture
from conjugo.distributions.hidden_markov import HiddenMarkov
from conjugo.errors import ConjugoError, unknown_name
from conjugo.ir import Array, Expr, markov
from conjugo.model import Observation, notebook
from conjugo.model.likelihood import log_likelihood
from conjugo.results.marginal import Marginal
from conjugo.results.posterior import Posterior

_CHUNK_ELEMENTS = 1 << 20
_STREAM = 11  # a fit or prediction with the same seed must not share its random numbers
_ROWS_SHOWN = 10
_CANDIDATES = 16  # how many draws put their best path forward


class States:
    """The hidden states behind a response, counted from 0, with the parameters' uncertainty included.

    `probabilities` has the states on its last axis, `paths` holds one joint draw for each draw of the
    parameters, `most_probable` is a single assignment, and `imputed` fills in the missing steps.
    """

    def __init__(
        self, posterior: Posterior, observation: Observation, logs: list[Expr], seed: int | None
    ) -> None:
        self.name, self._posterior, self._logs, self._seed = observation.name, posterior, logs, seed
        self._observation, self._layout = observation, markov.Layout.of(*logs)
        chained = isinstance(observation.distribution, HiddenMarkov)
        self.shape = self._layout.batch + (self._layout.length,) * chained
        self.count = self._layout.size
        self._labels = posterior.model.labels(observation.dims[: len(self.shape)])

    def _chunks(self) -> Iterator[list[Array]]:
        """The log factors at their full shapes, a few draws at a time."""
        shapes, total = self._layout.arguments, self._posterior.sample.count
        logs = [ir.broadcast_to(log, shape) for log, shape in zip(self._logs, shapes, strict=True)]
        values = self._posterior.values(ir.variables_in(logs))
        step = max(1, _CHUNK_ELEMENTS // sum(log.size for log in logs))
        for start in range(0, total, step):
            rows = {name: draws[start : start + step] for name, draws in values.items()}
            yield ir.evaluate_draws(logs, rows, min(step, total - start))

    @cached_property
    def probabilities(self) -> Array:
        """The probability of each state given all the data: smoothed at each draw, then averaged."""
        total = sum(markov.forward_backward(*logs)[2].sum(0) for logs in self._chunks())
        return np.reshape(total, (*self.shape, self.count)) / self._posterior.sample.count

    def _generator(self, stream: int) -> np.random.Generator:
        seed = self._posterior.sample.entropy if self._seed is None else self._seed
        return np.random.default_rng([seed, _STREAM, stream])

    def _draw_paths(self) -> Array:
        sample, generator = self._posterior.sample, self._generator(0)
        paths = np.concatenate([markov.paths(*logs, generator=generator) for logs in self._chunks()])
        return paths.reshape(sample.chains, sample.length, *self.shape)

    @cached_property
    def paths(self) -> Marginal:
        """Draws of the states, shaped (chain, draw, ...), each joint with that draw of the parameters."""
        bounds = ir.Bounds(0, self.count - 1, True)
        return Marginal(
            f"state({self.name})",
            self.shape,
            self._draw_paths,
            labels=self._labels,
            bounds=bounds,
            origin=self._posterior.origin,
        )

    @cached_property
    def imputed(self) -> Marginal:
        """The sequence with each missing step drawn given `paths`. Those at its end are a forecast."""
        posterior, observation = self._posterior, self._observation
        distribution, shape, count = observation.distribution, observation.shape, posterior.sample.count
        if not isinstance(distribution, HiddenMarkov):
            raise ConjugoError(f"The rows of {self.name} are independent: fit.predict() covers missing ones.")

        def draws() -> Array:
            numeric = distribution.at_draws(posterior.values(distribution.variables), count, shape)
            drawn = numeric.emit(
                self._generator(1), self.paths.draws.reshape(count, *self.shape), (count, *shape)
            )
            seen = observation.value.value
            return np.where(np.isnan(seen), drawn, seen).reshape(posterior.sample.chains, -1, *shape)

        labels = posterior.model.labels(observation.dims)
        bounds = distribution.support.bounds()
        return Marginal(self.name, shape, draws, labels=labels, bounds=bounds, origin=posterior.origin)

    def _candidates(self) -> np.ndarray:
        """The Viterbi paths under the mean log factors and under some of the draws."""
        count, start, paths = self._posterior.sample.count, 0, []
        stride, totals = -(-count // _CANDIDATES), [np.zeros(shape) for shape in self._layout.arguments]
        for logs in self._chunks():
            paths.append(markov.paths(*(log[-start % stride :: stride] for log in logs)))
            totals = [total + log.sum(0) for total, log in zip(totals, logs, strict=True)]
            start += len(logs[0])
        return np.nan_to_num(np.concatenate([markov.paths(*totals)[None], *paths])).astype(np.intp)

    @cached_property
    def most_probable(self) -> np.ndarray:
        """The most probable component of each row, or the most probable whole path of each sequence.

        A path's probability is averaged over the draws, which no recursion can maximise. So this is the best,
        by that average, of the Viterbi paths of 16 draws and of the mean log probabilities.
        """
        if self._layout.length <= 1:
            return np.asarray(self.probabilities.argmax(-1))
        candidates = self._candidates().reshape(-1, *self._layout.numbers[:2])
        scores = np.full(candidates.shape[:2], -np.inf)
        for logs in self._chunks():
            evidence = markov.forward_backward(*logs)[0].reshape(len(logs[0]), -1)
            for score, path in zip(scores, candidates, strict=True):
                np.logaddexp(score, np.logaddexp.reduce(self._log_joint(logs, path) - evidence), out=score)
        return np.asarray(candidates[scores.argmax(0), np.arange(scores.shape[1])].reshape(self.shape))

    def _log_joint(self, logs: list[Array], paths: np.ndarray) -> Array:
        """Of the data and paths[sequence, time], as (draw, sequence)."""
        initial, transition, emission = (log.reshape(len(log), len(paths), -1) for log in logs)
        rows, steps = np.arange(len(paths))[:, None], np.arange(paths.shape[1])
        moves = transition[:, rows, paths[:, :-1] * self.count + paths[:, 1:]]
        emitted = emission[:, rows, steps * self.count + paths]
        return np.asarray(initial[:, rows[:, 0], paths[:, 0]] + moves.sum(-1) + emitted.sum(-1))

    def __repr__(self) -> str:
        return f"<States of {self.name}: {self.count} states, shape {self.shape}>"

    def _repr_html_(self) -> str:
        chances = self.probabilities.reshape(-1, self.count)
        header = ["row", *(f"P(state {state})" for state in range(self.count))]
        rows = [[str(at), *(f"{one:.3f}" for one in row)] for at, row in enumerate(chances[:_ROWS_SHOWN])]
        more = [[f"({len(chances) - len(rows):,} more rows)"]] if len(chances) > len(rows) else []
        return notebook.view(f"The states of {self.name}, of shape {self.shape}.", [header, *rows, *more])


def _mixture_factors(observation: Observation, mixture: Mixture) -> list[Expr]:
    """Each row as a chain of one step."""
    value, censored, parts = observation.value, observation.censored, mixture.arguments["components"]
    absent = ir.constant(np.isnan(value.value).all(tuple(range(-mixture.event_ndim, 0))))
    logs = []
    for part in parts:
        log = log_likelihood(part, value, censored)
        if mixture.has_atoms and not part.discrete:  # a density has no share in a value that has its own mass
            seen = 1 if censored is None else ir.equal(censored, 0)
            log = ir.where(seen * ir.not_equal(mixture._at_atom(value), part._at_atom(value)), -np.inf, log)
        logs.append(ir.where(absent, 0, log))
    stay = ir.constant(np.full((len(parts), len(parts)), -np.log(len(parts))))
    return [ir.log(mixture.terms["weights"]), stay, ir.stack(logs, -1)[..., None, :]]


def hidden_states(posterior: Posterior, name: str, seed: int | None = None) -> States:
    observations = {observation.name: observation for observation in posterior.model.observations}
    if name not in observations:
        raise unknown_name("response", name, observations)
    observation = observations[name]
    distribution = observation.distribution
    if isinstance(distribution, HiddenMarkov):
        return States(posterior, observation, distribution.log_factors(observation.value), seed)
    if isinstance(distribution, Mixture):
        return States(posterior, observation, _mixture_factors(observation, distribution), seed)
    raise ConjugoError(
        f"{name} is observed from {distribution!r}, which has no hidden states. Those of a HiddenMarkov or a "
        "Mixture response can be asked for; a discrete parameter is in the fit under its own name."
    )
