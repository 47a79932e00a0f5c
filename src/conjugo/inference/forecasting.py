"""Draws that go on from the fitted rows: of series, processes, and responses that read their own past."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions import Distribution, Interval
from conjugo.distributions.domains import REAL_VECTOR
from conjugo.errors import ConjugoError
from conjugo.inference.simulation import draw
from conjugo.ir import Array, Expr, Shape
from conjugo.model import Observation, Parameter
from conjugo.model.alignment import AxisUse
from conjugo.model.continuing import unsliced
from conjugo.model.growth import Growth
from conjugo.model.sites import approximations, weights_name
from conjugo.model.space import first_draw
from conjugo.model.structure import variables_of
from conjugo.results import Posterior
from conjugo.results.basis_error import CHECKED_DRAWS, MOST_MISSED, some_draws

Draws = Mapping[str, Array]
SomeDraws = Callable[[frozenset[str], int], Draws]  # the first few of these variables, at their new sizes


class Forecast(Distribution):
    """The elements at `picks` of a `process`, given those that are `known` and not NaN."""

    event_ndim = 1
    domains: ClassVar = {"known": REAL_VECTOR, "picks": REAL_VECTOR}
    support = Interval(event_ndim=1)

    @classmethod
    def of(cls, term: Observation, growth: Growth, axis: int) -> "Forecast":
        known = np.full(growth.whole.shape(term.value), np.nan)
        known[tuple(map(slice, term.shape))] = term.value.value
        picks = growth.from_end(axis) + known.shape[-1]
        return cls.unchecked(process=growth.whole.distribution(term.distribution), known=known, picks=picks)

    @property
    def event_shape(self) -> Shape:
        return self.terms["picks"].shape

    @property
    def _nested(self) -> tuple[Distribution, ...]:
        return (self.arguments["process"],)

    def _draw(self, generator: Generator | None, size: Shape, known: Array, picks: Array) -> Any:
        known = np.broadcast_to(known, (*size[:-1], known.shape[-1]))
        return self.arguments["process"].complete(known, generator)[..., picks.astype(int)]

    def _mean(self, known: Array, picks: Array) -> Any:
        return self._draw(None, self.batch_shape + self.event_shape, known, picks)

    def __repr__(self) -> str:
        return repr(self.arguments["process"])


def continued(parameter: Parameter, fitted: Array, values: Draws, generator: Generator) -> Array:
    """Draws of a process at its new length, given its `fitted` draws. A new member of its batch is free."""
    count, old_series = len(fitted), tuple(map(slice, fitted.shape[:-1]))
    numeric: Any = parameter.distribution.at_draws(values, count, parameter.shape)
    known = np.full((*fitted.shape[:-1], parameter.shape[-1]), np.nan)
    known[..., : fitted.shape[-1]] = fitted
    if known.shape[1:] == parameter.shape:
        return numeric.complete(known, generator)
    drawn = numeric.draw(generator, (count, *parameter.shape))
    drawn[old_series] = numeric[old_series].complete(known, generator)
    return drawn


class Paths:
    """The responses that are read at earlier rows, each simulated one new row after another."""

    def __init__(self, growth: Growth) -> None:
        self._growth, self._steps = growth, list[tuple[Observation, int, int, Distribution]]()
        self.names = {term.name: symbol.attr.name for term, symbol in growth.paths.items()}
        for table in growth.rows.continued:
            own = [term for term in growth.paths if growth.alignment.rows(term) == table]
            for row in range(-growth.added[table], 0) if own else ():
                one_row = growth.tail(table, np.array([row]))
                self._steps += [(term, table, row, one_row.distribution(term.distribution)) for term in own]
        self.given = frozenset().union(*(step[-1].variables for step in self._steps)) - {*self.names.values()}

    def _at(self, term: Observation, table: int, rows: Any) -> tuple[Any, ...]:
        return (*(slice(None),) * (1 + self._growth.alignment.of(term.value).index(table)), rows)

    def simulate(self, values: Draws, count: int, generator: Generator) -> dict[str, Array]:
        paths = {}
        for term, symbol in self._growth.paths.items():
            old = unsliced(term.value).value
            padded = np.pad(
                old, [(0, new - length) for new, length in zip(symbol.shape, old.shape, strict=True)], "edge"
            )
            paths[symbol.attr.name] = np.repeat(padded[None], count, axis=0)
        known, used = {**values, **paths}, []
        for term, table, row, distribution in self._steps:
            path, place = paths[self.names[term.name]], self._at(term, table, [row])
            used.append(_at_first_draw(distribution.inputs, known))
            path[place] = draw(term.name, distribution, path[place].shape[1:], known, count, generator)
        for (term, *_, distribution), before in zip(self._steps, used, strict=True):
            _check_unchanged(term, before, _at_first_draw(distribution.inputs, known))
        return paths

    def new_rows(self, name: str, path: Array) -> Array:
        term = next(term for term in self._growth.paths if term.name == name)
        table = self._growth.alignment.rows(term)
        assert table is not None
        return path[self._at(term, table, self._growth.from_end(table))]


def _at_first_draw(outputs: Sequence[Expr], draws: Draws) -> list[Array]:
    return [value.copy() for value in ir.evaluate(outputs, first_draw(draws))]


def _check_unchanged(term: Observation, before: list[Array], after: list[Array]) -> None:
    for old, new in zip(before, after, strict=True):
        if not np.allclose(new[tuple(map(slice, old.shape))], old, rtol=1e-9, atol=1e-12, equal_nan=True):
            raise ConjugoError(
                f"{term.name} cannot be forecast, since its distribution at one row reads that row's own "
                "value, or later rows. Fit a model that has them all from the start, with NaN for a response "
                "to predict."
            )


def check_looks_back(growth: Growth, posterior: Posterior, some: SomeDraws) -> None:
    """Refuse a model in which new rows change the old ones, by comparing one draw without and with them."""
    if not any(AxisUse.SEQUENCE in uses for uses in growth.rows.continued.values()):
        return
    for term in growth.rows.responses:
        old = term.distribution.inputs
        whole = [growth.whole(expr) for expr in old]
        before = _at_first_draw(old, posterior.values(term.distribution.variables))
        _check_unchanged(term, before, _at_first_draw(whole, some(ir.variables_in(whole), 1)))


def check_within_bases(growth: Growth, posterior: Posterior, some: SomeDraws) -> None:
    """Refuse new inputs at which basis functions miss more of a process than they did at the old ones."""
    rows, count = growth.rows, min(posterior.sample.count, CHECKED_DRAWS)
    for name, (share, _) in approximations(rows.structure).items():
        axis = rows.alignment.of(share)[-1]
        if axis not in growth.axes or weights_name(name) not in variables_of(*rows.responses):
            continue
        new = growth.part(axis if axis in rows.tables else None)(share)
        shares = ir.evaluate_draws([new], some(new.variables, count), count)[0].mean(0)
        missed = shares.reshape(-1, new.shape[-1]).max(0)
        if (outside := missed > MOST_MISSED + some_draws(posterior, share).mean(0).max()).any():
            raise ConjugoError(
                f"The basis functions of {name} do not reach as far as the new input {outside.argmax()} "
                "(counting from 0). Fit a model that has the new rows, with NaN for the response, or declare "
                "it with basis=False."
            )
