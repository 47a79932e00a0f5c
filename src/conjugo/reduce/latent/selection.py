"""Which unknowns are latent, and the model's terms as functions of linear predictors in them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from conjugo import ir
from conjugo.distributions import Interval, MultivariateNormal
from conjugo.distributions.vectors import inverse_from_factor
from conjugo.ir import Expr
from conjugo.model import Factor, Observation, Parameter, Structure
from conjugo.model.structure import Term
from conjugo.reduce.gaussian.linear import normalised
from conjugo.reduce.latent.predictors import (
    Names,
    Rows,
    affine_nodes,
    is_active,
    limited_by,
    rows_of_density,
    smaller_factors,
    unguarded,
)
from conjugo.reduce.latent.states import Change, state_changes

Analyses = dict[tuple[Expr, Names], Rows | None]  # of a density in some variables, which the rules share

_FEW = 6  # numbers in a response's second argument, which are then hyperparameters


@dataclass(frozen=True, eq=False)
class Part:
    """A term with its log density, and the `arguments` of that in which unknowns may not multiply.

    A multivariate normal one also has its `gap` from the mean and its `precision`.
    """

    term: Term
    density: Expr
    arguments: tuple[Expr, ...]
    gap: Expr | None = None
    precision: Expr | None = None

    @classmethod
    def of(cls, term: Term) -> "Part":
        if isinstance(term, Factor):
            return cls(term, term.pointwise, ())
        value = term.symbol if isinstance(term, Parameter) else term.value
        arguments = tuple(term.distribution.inputs) if isinstance(term, Observation) else ()
        whole = isinstance(term, Parameter) or not np.isnan(value.value).any()
        if not (isinstance(term.distribution, MultivariateNormal) and whole):
            return cls(term, term.pointwise, arguments)
        mean, factor = term.distribution.terms.values()
        precision = term.distribution.arguments.get("precision", inverse_from_factor(factor))
        if isinstance(term, Observation) and term.weights is not None:
            precision = precision * ir.constant(term.counts[..., None, None])
        return cls(term, term.pointwise, (mean,), value - mean, precision)

    @property
    def expressions(self) -> list[Expr]:
        return [
            self.density,
            *self.arguments,
            *(one for one in (self.gap, self.precision) if one is not None),
        ]

    def rewritten(self, new: Mapping[Expr, Expr]) -> "Part":
        gap, precision = (None if one is None else new[one] for one in (self.gap, self.precision))
        return Part(self.term, new[self.density], tuple(new[one] for one in self.arguments), gap, precision)


@dataclass(frozen=True, eq=False)
class Terms:
    """A model's terms, in `symbols` of which the parameters named in `values` are functions."""

    parts: tuple[Part, ...]
    symbols: dict[str, Expr]
    values: dict[str, Expr]
    log_jacobian: Expr
    known: Analyses
    history: tuple[Mapping[Expr, Expr], ...] = ()  # of replacements

    @classmethod
    def of(cls, terms: Iterable[Term], parameters: Collection[Parameter], known: Analyses) -> "Terms":
        symbols = {one.name: one.symbol for one in parameters}
        return cls(tuple(map(Part.of, terms)), symbols, dict(symbols), ir.constant(0), known)

    @property
    def names(self) -> Names:
        return ir.variables_in(self.symbols.values())

    @property
    def densities(self) -> list[Expr]:
        return [part.density for part in self.parts]

    def replaced(self, replacements: Mapping[Expr, Expr]) -> "Terms":
        old = [*(one for part in self.parts for one in part.expressions), *self.values.values()]
        new = dict(zip(old, ir.replace(old, replacements), strict=True))
        values = {name: new[value] for name, value in self.values.items()}
        parts = tuple(part.rewritten(new) for part in self.parts)
        return replace(self, parts=parts, values=values, history=(*self.history, replacements))

    def express(self, expr: Expr) -> Expr:
        """An expression of the parameters, in the symbols."""
        for replacements in self.history:
            (expr,) = ir.replace([expr], replacements)
        return expr

    def changed(self, changes: Collection[Change]) -> "Terms":
        replacements = {old: new for change in changes for old, new in change.replacements.items()}
        new = {change.old: change.new for change in changes}
        return replace(
            self.replaced(replacements),
            symbols={name: new.get(symbol, symbol) for name, symbol in self.symbols.items()},
            log_jacobian=self.log_jacobian + ir.add_all(change.log_jacobian for change in changes),
        )

    def in_states(self, drivers: Collection[str]) -> "Terms":
        terms = self
        while changes := state_changes(terms.densities, [terms.symbols[name] for name in drivers]):
            terms = terms.changed(changes)
        return terms


def zero_sum_sets(parameter: Parameter) -> np.ndarray | None:
    return getattr(parameter.support, "components", None)


def is_unbounded(parameter: Parameter) -> bool:
    support = parameter.support
    return isinstance(support, Interval) and support.low is support.high is None and not support.integer


def is_boxed(parameter: Parameter) -> bool:
    """Whether it is uniform between fixed limits of either sign, or is a long such vector.

    Such a prior stands in for a flat one. One on a short vector of positive numbers is for scales.
    """
    support, symbol = parameter.support, parameter.symbol
    if not isinstance(support, Interval) or support.isolated or parameter.distribution.variables:
        return False
    level = not is_active(symbol.variables, normalised(parameter.pointwise))
    wide = symbol.attr.low < 0 < symbol.attr.high and symbol.attr.high - symbol.attr.low > 2
    return level and (wide or symbol.size > 10 * _FEW)


class _Objection(Exception):
    def __init__(self, names: Iterable[str]) -> None:
        self.names = frozenset(names)


def _rows_of(part: Part, sizes: Mapping[str, int]) -> Rows | None:
    """None for a multivariate normal term. It raises the variables that the term rules out, if any."""
    names = frozenset(sizes)
    density, conditions = unguarded(part.density)
    arguments = [normalised(one) for one in part.arguments if is_active(names, one)]
    if ruled_out := names & limited_by(conditions):
        raise _Objection(ruled_out)
    if part.gap is not None and part.precision is not None:
        gap = normalised(part.gap)
        ruled_out = names & part.precision.variables or smaller_factors([gap], sizes)
        if ruled_out or gap not in affine_nodes([gap], names)[1]:
            raise _Objection(ruled_out or names & gap.variables)
        return None
    if ruled_out := smaller_factors(arguments or [density], sizes):
        raise _Objection(ruled_out)
    read = sorted(
        (names & one.variables for one in arguments), key=lambda one: -sum(map(sizes.__getitem__, one))
    )
    if few := [one - read[0] for one in read[1:] if 0 < sum(sizes[name] for name in one - read[0]) <= _FEW]:
        raise _Objection(few[0])
    if (rows := rows_of_density(density, names)) is None:
        raise _Objection([min(sorted(names & density.variables), key=sizes.__getitem__)])
    return rows


def analysed(terms: Terms) -> dict[Part, Rows | None]:
    """Each term that reads the symbols. It raises `_Objection` unless all are functions of predictors."""
    sizes, found = {symbol.attr.name: symbol.size for symbol in terms.symbols.values()}, {}
    for part in terms.parts:
        key = part.density, frozenset(sizes.keys() & part.density.variables)
        if key not in terms.known and is_active(key[1], normalised(part.density)):
            terms.known[key] = _rows_of(part, sizes)
        if key in terms.known:
            found[part] = terms.known[key]
    return found


def _given_up(terms: Terms, *, exact: bool) -> tuple[Names, dict[Part, Rows | None]]:
    try:
        found = analysed(terms)
    except _Objection as objection:
        return objection.names, {}
    rough = [part for part, rows in found.items() if rows and not rows.quadratic]
    # The prior of a parameter that stays cannot read one that is integrated out.
    rough += [
        part for part in found if isinstance(part.term, Parameter) and part.term.name not in terms.values
    ]
    return terms.names & ir.variables_in(part.density for part in rough if exact), found


def select(
    structure: Structure, candidates: Collection[Parameter], known: Analyses, *, exact: bool
) -> tuple[Terms, dict[Part, Rows | None]] | None:
    """The most of the candidates that can be latent together. With `exact`, every term is quadratic."""
    while candidates:
        names = frozenset(one.name for one in candidates)
        own = set(candidates)
        read = [term for term in structure.terms if term in own or is_active(names, term.pointwise)]
        terms = Terms.of(read, candidates, known).in_states(
            [one.name for one in candidates if is_unbounded(one)]
        )
        given_up, found = _given_up(terms, exact=exact)
        if not given_up:
            return terms, found
        candidates = [one for one in candidates if not is_active(given_up, terms.symbols[one.name])]
    return None
