"""Changing a model term by term. Each new `Structure` copies every term, which a loop cannot afford."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from conjugo.ir import Expr
from conjugo.model.dimensions import Dims
from conjugo.model.structure import (
    Declarations,
    Factor,
    Observation,
    Parameter,
    Structure,
    Term,
    variables_of,
)
from conjugo.tables import Label

Place = tuple[int, int]  # sorts as `Structure.terms` does: by the kind of term, then by its arrival


class Draft(Declarations):
    """A mutable copy of a structure, in which a change takes time in proportion to its own size."""

    def __init__(self, structure: Structure) -> None:
        self.dimensions: dict[str, tuple[Label, ...]] = dict(structure.dimensions)
        self.inputs: dict[str, Expr] = dict(structure.inputs)
        self.input_dims: dict[str, Dims] = dict(structure.input_dims)
        self.derived = dict(structure.derived)
        self.parameters: dict[str, Parameter] = {}
        self._terms: dict[Place, Term] = {}
        self._places: dict[Term, list[Place]] = defaultdict(list)  # a term may be there twice
        self._readers: dict[str, set[Place]] = defaultdict(set)
        self._names = Counter[str]()
        self._checked: dict[Expr, Dims] = {}
        self._arrivals = itertools.count()
        self.add(*structure.terms)
        self._structure: Structure | None = structure

    @property
    def structure(self) -> Structure:
        """The model as it stands, which later changes leave alone."""
        if self._structure is None:
            terms = self._terms.values()
            self._structure = Structure(
                dict(self.dimensions),
                dict(self.inputs),
                dict(self.input_dims),
                dict(self.parameters),
                tuple(term for term in terms if isinstance(term, Observation)),
                tuple(term for term in terms if isinstance(term, Factor)),
                dict(self.derived),
            )
        return self._structure

    @property
    def checked(self) -> dict[Expr, Dims]:
        return self._checked

    def checkpoint(self) -> Callable[[], Structure]:
        """A function that gives the model as it stands now, provided that it has only been added to."""
        parts: list[dict[Any, Any]] = [self.dimensions, self.inputs, self.derived, self._terms]
        starts = [(part, len(part)) for part in parts]

        def restore() -> Structure:
            dimensions, inputs, derived, terms = (dict(list(part.items())[:count]) for part, count in starts)
            dims = {name: self.input_dims[name] for name in inputs}
            return Structure(dimensions, inputs, dims, derived=derived).adding(*terms.values())

        return restore

    def defines(self, name: str) -> bool:
        """Whether a term or a derived quantity has this name."""
        return name in self.derived or self._names[name] > 0

    def children(self, name: str) -> list[Term]:
        return [self._terms[place] for place in sorted(self._readers[name])]

    def in_order(self, terms: Iterable[Term]) -> list[Term]:
        """These terms, in the model's order and as often as it has them."""
        places = {place for term in terms for place in self._places[term]}
        return [self._terms[place] for place in sorted(places)]

    def set_labels(self, dimension: str, labels: tuple[Label, ...]) -> None:
        if self.dimensions.get(dimension, labels) != labels:
            self._checked.clear()
        self.dimensions[dimension], self._structure = labels, None

    def add_input(self, expr: Expr, dims: Dims) -> None:
        self.inputs[expr.attr.name], self.input_dims[expr.attr.name], self._structure = expr, dims, None

    def derive(self, name: str, expr: Expr) -> None:
        self.derived[name], self._structure = expr, None

    def add(self, *terms: Term) -> None:
        """As `Structure.adding`."""
        for term in terms:
            kind = 0 if isinstance(term, Parameter) else 1 if isinstance(term, Observation) else 2
            place = kind, next(self._arrivals)
            if isinstance(term, Parameter):
                if term.name in self.parameters:
                    (place,) = self._forget(self.parameters[term.name])
                self.parameters[term.name] = term
            self._terms[place], self._structure = term, None
            self._places[term].append(place)
            self._names[term.name] += 1
            for name in variables_of(term):
                self._readers[name].add(place)

    def remove(self, terms: Iterable[Term]) -> None:
        """As `Structure.without`."""
        for term in terms:
            if self._forget(term) and isinstance(term, Parameter):
                del self.parameters[term.name]

    def _forget(self, term: Term) -> list[Place]:
        places = self._places.pop(term, [])
        for place in places:
            del self._terms[place]
            self._names[term.name] -= 1
            self._checked.clear()
            self._structure = None
            for name in variables_of(term):
                self._readers[name].remove(place)
        return places


class Editor:
    """The owner of a `structure`, which it either replaces whole or changes through a draft."""

    def __init__(self, structure: Structure) -> None:
        self.structure = structure

    @property
    def structure(self) -> Structure:
        """The declarations so far, as immutable data."""
        return self._draft.structure if "_draft" in vars(self) else self._undrafted

    @structure.setter
    def structure(self, structure: Structure) -> None:
        self._undrafted = structure
        vars(self).pop("_draft", None)

    @cached_property
    def _draft(self) -> Draft:
        return Draft(self._undrafted)

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts its own draft."""
        state = vars(self) | {"_undrafted": self.structure}
        state.pop("_draft", None)
        return state
