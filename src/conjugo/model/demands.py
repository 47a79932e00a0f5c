"""What a model's graph needs of new rows and labels, and what it cannot take."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.model.alignment import Alignment, AxisUse, expressions
from conjugo.model.continuing import unsliced
from conjugo.model.series import is_steps
from conjugo.model.structure import Observation, Parameter, Structure, Term


@dataclass
class Extension:
    """What is new along one axis. A group's codes here count its unseen labels after the known ones."""

    count: int
    values: dict[str, Array] = field(default_factory=dict)  # the inputs along it, `count` long
    codes: np.ndarray | None = None  # the label of each position, if the axis is a dimension
    is_table: bool = True


class Demands:
    """Updating needs every input; predicting needs only those of the responses' distributions."""

    def __init__(self, structure: Structure, *, updating: bool) -> None:
        self.updating = updating
        self.tables: list[int] = []  # the row axes that get new rows
        self.responses: list[Observation] = []
        self.extensions: dict[int, Extension] = {}
        # In a prediction: the tables whose new rows go on from the old, with how; and the responses whose
        # own draws stand in for them where they are read.
        self.continued: dict[int, set[AxisUse]] = {}
        self.simulated: list[Observation] = []
        self._adopt(structure)

    def _adopt(self, structure: Structure) -> None:
        self.structure, self.alignment = structure, Alignment(structure)

    def ancestors(self, outputs: Iterable[Expr], axes: Container[int] | None = None) -> list[Expr]:
        """The outputs, and the priors of the parameters under them: all, or those that lie on `axes`."""
        outputs = list(outputs)
        names = set().union(*(expr.variables for expr in outputs))
        for name, parameter in reversed(list(self.structure.parameters.items())):
            if name in names and (axes is None or self.alignment.lies_on(parameter.symbol, axes)):
                outputs += parameter.inputs
                names |= parameter.distribution.variables
        return outputs

    def needed(self, axes: Container[int]) -> list[Expr]:
        """The nodes that must be rebuilt if these axes get new positions."""
        if self.updating:
            return self.alignment.walk(expressions(self.structure), axes)
        inputs = (expr for term in self.responses for expr in term.distribution.inputs)
        return self.alignment.walk(self.ancestors(inputs, axes), axes)

    def _inputs_on(self, axis: int) -> list[Expr]:
        """Those that the user supplies."""
        inputs = self.structure.inputs.values()
        return [expr for expr in inputs if axis in self.alignment.of(expr) and not is_steps(expr)]

    def _ordered_uses(self, table: int) -> set[AxisUse]:
        """The ways in which a prediction for new rows of a table depends on its old rows."""
        terms = [term for term in self.structure.observations if self.alignment.rows(term) == table]
        outputs = self.ancestors((expr for term in terms for expr in term.distribution.inputs), [table])
        nodes = set(self.alignment.walk(outputs, [table]))
        if self.updating or ir.is_absent(*nodes):
            return set()
        priors = [one for one in self.structure.parameters.values() if one.symbol in nodes]
        variables: list[Parameter | Observation] = [*terms, *priors]
        owners = [*nodes, *(one for one in variables if one.distribution.continues)]
        uses = {use for owner in owners for _, use in self.alignment.links(owner, [table])}
        return uses & {AxisUse.SEQUENCE, AxisUse.PROCESS}

    def _readers(self, term: Observation, table: int) -> list[int]:
        """The positions of the responses that read this one. There are none if a prior reads it too."""
        source, walk = unsliced(term.value), self.alignment.walk
        priors = [e for parameter in self.structure.parameters.values() for e in parameter.inputs]
        if term.distribution.continues or source in set(walk(priors, [table])):
            return []
        reads = (source in set(walk(other.distribution.inputs, [table])) for other in self.responses)
        return [position for position, found in enumerate(reads) if found]

    def _needs_nothing(self, table: int) -> bool:
        terms = [term for term in self.structure.observations if self.alignment.rows(term) == table]
        outputs = self.ancestors((expr for term in terms for expr in term.distribution.inputs), [table])
        own = {unsliced(term.value) for term in terms} | set(filter(is_steps, self.structure.inputs.values()))
        return not any(
            expr.op in ("data", "constant") and expr not in own and table in self.alignment.of(expr)
            for expr in self.alignment.walk(outputs, [table])
        )

    def _has_fixed_length(self, axis: int, tables: Container[int]) -> bool:
        """Whether the responses on these tables need it as it is, as they do the elements of a state."""
        terms = [term for term in self.structure.observations if self.alignment.rows(term) in tables]
        nodes = ir.walk(expr for term in terms for expr in term.distribution.inputs)
        return any(use is AxisUse.JOINT for node in nodes for _, use in self.alignment.links(node, [axis]))

    def _order(self) -> dict[int, set[int]]:
        """For each axis that may get something new, the axes whose groups index it."""
        sources: dict[int, set[int]] = {axis: set() for axis in self.tables}
        pending = list(self.tables)
        while pending:
            axis = pending.pop()
            for expr in self._inputs_on(axis):
                if expr.attr.dimension is not None:
                    target = self.alignment.of_dimension(expr.attr.dimension)
                    if target not in sources:
                        pending.append(target)
                    sources.setdefault(target, set()).add(axis)
        return sources

    def _sorted(self, order: dict[int, set[int]]) -> list[int]:
        try:
            return list(TopologicalSorter(order).static_order())
        except CycleError as error:
            name = self.alignment.dimensions(error.args[1][0])[0]
            raise ConjugoError(
                f"The model uses {name} both as its rows and as a group, so new rows cannot be placed. "
                f"Index every variable that has dims={name!r} by the group."
            ) from None

    def subject(self, axis: int) -> str:
        extension = self.extensions.get(axis)
        if axis in self.tables or extension is None or extension.is_table:
            names = [term.name for term in self.structure.observations if self.alignment.rows(term) == axis]
            return f"the rows of {names[0]}" if names else "the rows"
        return next(
            (f"the labels of {name}" for name in self.alignment.dimensions(axis)), "the steps of a series"
        )

    def refusal(self, owner: Expr | Term, axis: int, link: AxisUse) -> ConjugoError:
        culprit = repr(owner) if isinstance(owner, Expr) else f"the distribution of {owner.name}"
        remedy = "Fit a model that has them all from the start, with NaN for a response to predict."
        if not self.updating and link in (AxisUse.PICK, AxisUse.POOL, AxisUse.SEQUENCE, AxisUse.PROCESS):
            remedy = "To go on from the old ones, update with NaN for the response, then call predict()."
        return ConjugoError(
            f"Nothing can be added to {self.subject(axis)} here, since {culprit} {link.value}. {remedy}"
        )

    def check_links(self, owners: Iterable[Expr | Term], axes: Container[int]) -> None:
        for owner in owners:
            for axis, link in self.alignment.links(owner, axes):
                if not self._can_grow(owner, axis, link):
                    raise self.refusal(owner, axis, link)

    def _can_grow(self, owner: Expr | Term, axis: int, link: AxisUse) -> bool:
        if self.updating or link in (AxisUse.JOINT, AxisUse.CODES):
            return link not in (AxisUse.JOINT, AxisUse.CODES)
        keeps_old = axis in self.continued or axis not in self.tables
        if link is AxisUse.PROCESS:
            return keeps_old and isinstance(owner, Parameter | Observation) and owner.distribution.continues
        return (link is AxisUse.PICK and keeps_old) or (link is AxisUse.SEQUENCE and axis in self.continued)

    def check_constants(self, nodes: Iterable[Expr], axis: int) -> None:
        for expr in nodes:
            if expr.op == "constant" and axis in self.alignment.of(expr):
                names = self.alignment.dimensions(axis)
                dims = f", dims={names[0]!r}" if names and axis not in self.tables else ""
                raise ConjugoError(
                    f"The model has a plain array, {expr!r}, with a value for each of {self.subject(axis)}, "
                    f"so it has none for new ones. Declare it with m.data(name, values{dims}), fit again, "
                    "and supply it by that name."
                )

    def _required(self, axis: int) -> set[Expr]:
        """The inputs along an axis that need new values, once it is known that it can have any."""
        axes = {axis, *self.tables, *self.extensions}
        nodes = self.needed(axes)
        symbols = set(nodes)
        priors = [p for p in self.structure.parameters.values() if p.symbol in symbols]
        if self.updating:
            terms: list[Term] = list(self.structure.terms)
            linked = self.alignment.walk([expr for term in terms for expr in term.inputs], axes)
        else:
            terms = [*self.responses, *(p for p in priors if self.alignment.lies_on(p.symbol, axes))]
            linked = nodes
        self.check_links([*linked, *terms], [axis])
        self.check_constants(nodes, axis)
        required = symbols.intersection(self._inputs_on(axis))
        for expr in required:
            if sum(own in axes for own in self.alignment.of(expr)) > 1:
                raise self.refusal(expr, axis, AxisUse.JOINT)
        return required

    def _can_be_drawn(self, expr: Expr, responses: set[Expr]) -> bool:
        """Whether this is a response that only later ones use, so that its prediction can stand in."""
        users = (
            term
            for term in self.responses
            if term.value is expr or expr in set(ir.walk(self.ancestors(term.distribution.inputs)))
        )
        first = next(users)
        return expr in responses and expr not in set(ir.walk(self.ancestors(first.distribution.inputs)))
