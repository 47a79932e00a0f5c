"""The parts of a model. All are immutable, and rewrites make new ones."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, Ordered, Support
from conjugo.errors import unknown_name
from conjugo.ir import Expr
from conjugo.model.dimensions import Dims, element_names, operation_dims
from conjugo.model.likelihood import log_likelihood
from conjugo.model.responses import TRUE, responses_in
from conjugo.tables import Label

Change = Callable[[Expr], Expr]


class _Part:
    def __getstate__(self: Any) -> dict[str, Any]:
        """The fields alone: what is cached may be as large as the rows."""
        return {one.name: getattr(self, one.name) for one in fields(self)}


@dataclass(frozen=True, eq=False)
class Parameter(_Part):
    """An unknown. `top_level` marks one whose prior involves others only to centre it, as an intercept's.

    With `in_factors`, its flat distribution gives only its range, and its prior is in normalised factors.
    """

    symbol: Expr
    distribution: Distribution
    dims: Dims
    ordered: bool = False
    top_level: bool = False
    in_factors: bool = False

    @classmethod
    def declare(
        cls, name: str | None, prior: Distribution, shape: ir.Shape, dims: Dims = (), **options: bool
    ) -> Parameter:
        """A parameter with a new symbol, which carries the bounds of its prior."""
        symbol = ir.variable(name, shape, *prior.support.bounds())
        return cls(symbol, prior, dims or (None,) * len(shape), **options)

    @property
    def name(self) -> str:
        return str(self.symbol.attr.name)

    @property
    def shape(self) -> ir.Shape:
        return self.symbol.shape

    @property
    def support(self) -> Support:
        support: Any = self.distribution.support
        return Ordered(support) if self.ordered else support

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return self.distribution.inputs

    @property
    def normalised(self) -> bool:
        """Whether the prior integrates to 1. Ordering has a known constant only for identical elements."""
        alike = self.distribution.batch_shape[-1:] in ((), (1,))
        return self.distribution.proper and (alike or not self.ordered)

    @cached_property
    def pointwise(self) -> Expr:
        """The log prior of each element."""
        shape = self.shape[: len(self.shape) - self.distribution.event_ndim]
        density = ir.broadcast_to(self.distribution.log_probability(self.symbol, inside=True), shape)
        return (
            density + math.lgamma(shape[-1] + 1) / shape[-1] if self.ordered and self.normalised else density
        )

    def map(self, change: Change) -> Parameter:
        return replace(self, distribution=self.distribution.map(lambda expr, _: change(expr), check=False))


@dataclass(frozen=True, eq=False)
class Observation(_Part):
    """A response. `value` has the full shape, with NaN where it is missing.

    A row counts `weights` times, and is `censored` on the left at -1 and on the right at 1.
    """

    name: str
    distribution: Distribution
    value: Expr
    dims: Dims = ()
    weights: Expr | None = None
    censored: Expr | None = None

    @property
    def shape(self) -> ir.Shape:
        return self.value.shape

    @property
    def inputs(self) -> tuple[Expr, ...]:
        extras = (expr for expr in (self.weights, self.censored) if expr is not None)
        return (*self.distribution.inputs, self.value, *extras)

    @cached_property
    def counts(self) -> ir.Array:
        """How many times each row counts, which is 0 where it is missing. It may be a broadcast view."""
        event_axes = tuple(range(-self.distribution.event_ndim, 0))
        missing = np.isnan(self.value.value).all(axis=event_axes)
        weights = np.float64(1) if self.weights is None else self.weights.value
        return np.where(missing, 0.0, weights) if missing.any() else np.broadcast_to(weights, missing.shape)

    @cached_property
    def pointwise(self) -> Expr:
        """The weighted log likelihood of each row."""
        density = log_likelihood(self.distribution, self.value, self.censored)
        return density if (self.counts == 1).all() else ir.masked_multiply(ir.constant(self.counts), density)

    def map(self, change: Change) -> Observation:
        distribution = self.distribution.map(lambda expr, _: change(expr), check=False)
        weights, censored = (None if expr is None else change(expr) for expr in (self.weights, self.censored))
        return Observation(self.name, distribution, change(self.value), self.dims, weights, censored)


class Outline(NamedTuple):
    """What an added term is summed from. It guides the search for modes, and is not saved.

    `densities` are distributions with their values, which may be data, and `others` are the remaining terms.
    If it `mixes`, some are summed as probabilities, as a mixture's components are.
    """

    densities: tuple[tuple[Distribution, Expr], ...]
    others: tuple[Expr, ...]
    mixes: bool


@dataclass(frozen=True, eq=False)
class Factor:
    """A term added to the log density. Unless it is `normalised`, the model has no evidence."""

    name: str
    pointwise: Expr
    normalised: bool = True
    outline: Outline | None = None

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return (self.pointwise,)

    def map(self, change: Change) -> Factor:
        pointwise = change(self.pointwise)
        return self if pointwise is self.pointwise else replace(self, pointwise=pointwise, outline=None)


Term = Parameter | Observation | Factor


def variables_of(*terms: Term) -> frozenset[str]:
    """The parameters that terms depend on. A prior does not depend on its own."""
    return ir.variables_in(expr for term in terms for expr in term.inputs)


def linked_sets(sets: Iterable[Collection[str]]) -> dict[str, str]:
    """For each name, one that stands for all those linked to it through shared sets (union by size)."""
    leaders, members = dict[str, str](), dict[str, list[str]]()
    for names in sets:
        found = {leaders.setdefault(name, name) for name in names}
        largest = max(found, key=lambda leader: len(members.setdefault(leader, [leader])), default="")
        for leader in found - {largest}:
            leaders |= dict.fromkeys(members[leader], largest)
            members[largest] += members.pop(leader)
    return leaders


def total(terms: Iterable[Term]) -> Expr:
    return ir.add_all(term.pointwise.sum() for term in terms)


class Declarations:
    """What is looked up by name, in a finished `Structure` or in a `Draft` of one."""

    dimensions: Mapping[str, tuple[Label, ...]]
    inputs: Mapping[str, Expr]
    input_dims: Mapping[str, Dims]
    parameters: Mapping[str, Parameter]

    def children(self, name: str) -> list[Term]:
        """The terms, other than its own prior, that depend on a parameter."""
        raise NotImplementedError

    def neighbours(self, name: str) -> frozenset[str]:
        """The Markov blanket: the other parameters that share a term with this one."""
        terms = [self.parameters[name], *self.children(name)]
        return variables_of(*terms).union(term.name for term in terms if isinstance(term, Parameter)) - {name}

    @property
    def checked(self) -> dict[Expr, Dims]:
        """The nodes that have passed a declaration's checks, with their axes. Only a draft keeps them."""
        return {}

    def new_dims(self, expressions: Iterable[Expr]) -> dict[Expr, Dims]:
        """The named axes of these expressions and of their nodes, down to those that are `checked`."""
        found, checked = dict[Expr, Dims](), self.checked
        for expr in ir.walk(expressions, stop=checked.__contains__):
            if expr in checked:
                found[expr] = checked[expr]
            elif expr.args:
                found[expr] = operation_dims(expr, [found[arg] for arg in expr.args])
            elif expr.variables and expr.attr.name in self.parameters:
                found[expr] = self.parameters[expr.attr.name].dims
            else:
                found[expr] = self.input_dims.get(expr.attr.name, (None,) * expr.ndim)
        return found

    def dims_of(self, expr: Expr) -> Dims:
        return self.new_dims([expr])[expr]

    def labels(self, dims: Dims) -> tuple[tuple[Label, ...] | None, ...]:
        return tuple(None if name is None else self.dimensions[name] for name in dims)


@dataclass(frozen=True, eq=False)
class Structure(_Part, Declarations):
    """A whole model. Parameters come after those that their priors depend on."""

    dimensions: Mapping[str, tuple[Label, ...]] = field(default_factory=dict)
    inputs: Mapping[str, Expr] = field(default_factory=dict)
    input_dims: Mapping[str, Dims] = field(default_factory=dict)
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    observations: tuple[Observation, ...] = ()
    factors: tuple[Factor, ...] = ()
    derived: Mapping[str, Expr] = field(default_factory=dict)

    @property
    def terms(self) -> tuple[Term, ...]:
        return (*self.parameters.values(), *self.observations, *self.factors)

    @cached_property
    def responses(self) -> tuple[Observation, ...]:
        """The observations as they are predicted and checked, where each of an mvbind() stands alone."""
        return tuple(one for term in self.observations for one in responses_in(term))

    @property
    def outcomes(self) -> list[Observation]:
        """The responses, less those that are there to fill in a predictor's missing values."""
        return [term for term in self.responses if TRUE.format(term.name) not in self.derived]

    @cached_property
    def log_joint(self) -> Expr:
        """The log density of data and parameters, on the scale they were written, with every constant."""
        return total(self.terms)

    @cached_property
    def quantities(self) -> dict[str, Expr]:
        """The parameters and derived quantities."""
        return {name: parameter.symbol for name, parameter in self.parameters.items()} | dict(self.derived)

    @property
    def surely_proper(self) -> bool:
        """Whether every prior is proper and no term was added, so that the posterior is proper too."""
        return not self.factors and all(one.distribution.proper for one in self.parameters.values())

    @property
    def reported(self) -> list[str]:
        """The quantities that summaries show: all but those whose names start with an underscore."""
        return [name for name in self.quantities if not name.startswith("_")]

    def quantity(self, name: str) -> Expr:
        """A parameter or derived quantity, or one element of a vector, named as in a summary."""
        if name in self.quantities:
            return self.quantities[name]
        vectors = (key for key, one in self.quantities.items() if one.ndim == 1 and f"{key}[" in str(name))
        for key in vectors:
            if name in (elements := self.elements(key)):
                return self.quantities[key][elements.index(name)]
        raise unknown_name("parameter or derived quantity", name, self.quantities)

    def elements(self, name: str) -> list[str]:
        """The name of each element of a quantity."""
        expr = self.quantity(name)
        return element_names(name, expr.shape, self.labels(self.dims_of(expr)))

    def children(self, name: str) -> list[Term]:
        return list(self._children.get(name, ()))

    @cached_property
    def _children(self) -> dict[str, list[Term]]:
        found = defaultdict(list)
        for term in self.terms:
            for name in variables_of(term):
                found[name].append(term)
        return found

    def without(self, terms: Iterable[Term]) -> Structure:
        gone = set(terms)
        return replace(
            self,
            parameters={name: term for name, term in self.parameters.items() if term not in gone},
            observations=tuple(term for term in self.observations if term not in gone),
            factors=tuple(term for term in self.factors if term not in gone),
        )

    def adding(self, *terms: Term) -> Structure:
        """With more terms. A parameter replaces one of the same name, in its place."""
        return replace(
            self,
            parameters={**self.parameters, **{t.name: t for t in terms if isinstance(t, Parameter)}},
            observations=(*self.observations, *(t for t in terms if isinstance(t, Observation))),
            factors=(*self.factors, *(t for t in terms if isinstance(t, Factor))),
        )

    def substitute(self, values: Mapping[str, Any]) -> Structure:
        """With variables or named inputs replaced wherever they are used. No parameter is removed."""
        return self.rewritten(lambda old: ir.substitute(old, values))

    def rewritten(self, rewrite: Callable[[list[Expr]], list[Expr]]) -> Structure:
        """With the terms' inputs and the derived quantities rewritten, in one call."""
        old = [*(expr for term in self.terms for expr in term.inputs), *self.derived.values()]
        new = dict(zip(old, rewrite(old), strict=True))

        def changed(term: Any) -> Any:
            return term if all(new[expr] is expr for expr in term.inputs) else term.map(new.__getitem__)

        return replace(
            self,
            parameters={name: changed(term) for name, term in self.parameters.items()},
            observations=tuple(map(changed, self.observations)),
            factors=tuple(map(changed, self.factors)),
            derived={name: new[expr] for name, expr in self.derived.items()},
        )
