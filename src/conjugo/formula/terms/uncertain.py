"""mi(x) and me(x, sx): a predictor whose true value is unknown in some rows or in all.

Each row has a latent value, whose prior is its distribution given what was recorded of it. That is the same
joint model as one in which the record is drawn given the truth, and it also serves for new rows.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo import ir
from conjugo.distributions import Bernoulli, Distribution, Normal
from conjugo.errors import ConjugoError
from conjugo.formula.design import Column, fill_columns
from conjugo.formula.expansion import distinct_variables, term_name
from conjugo.formula.families.base import WIDTH, scale_prior
from conjugo.formula.response import Response
from conjugo.formula.syntax import Node, branch, named_arguments, plain_arguments
from conjugo.formula.terms.base import Term
from conjugo.formula.variables import STAND_IN, rows_text
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.model.encoding import UncertainInputs
from conjugo.model.responses import LATENT, MEASURED, TRUE
from conjugo.tables import Table

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.predictor import Predictor


def _arguments(call: Node) -> tuple[Node, Node | None]:
    """The variable, and its standard errors if the call has them."""
    if call.calls("mi"):
        if (variable := plain_arguments(call, 1)[0]).kind != "name":
            raise ConjugoError(f"{call.text} takes the name of a column. Add {variable.text} to the table.")
        return variable, None
    found = named_arguments(call, ["x", "sdx"], [])
    if len(found["x"].columns) != 1:
        raise ConjugoError(f"{call.text} needs a variable that is made from one column.")
    return found["x"], found["sdx"]


class Source:
    """One such predictor, whichever terms use it. `owner` is the first predictor that does."""

    def __init__(self, call: Node, owner: "Predictor") -> None:
        self.call, self.owner, (self.variable, self._errors) = call, owner, _arguments(call)
        self.stand_in, self.name = Uncertain.as_variable(call), self.variable.label
        self.column = self.variable.columns[0]

    def input_name(self, role: str) -> str:
        return f"_{role}({self.name})"

    @cached_property
    def response(self) -> Response | None:
        """The one that models it, which me() does without."""
        responses = self.owner.formula.responses
        return next((one for one in responses if one.node.text == self.variable.text), None)

    @property
    def errors(self) -> Node | None:
        return self.response.additions.get("mi") if self.response else self._errors

    @property
    def inputs(self) -> UncertainInputs:
        return UncertainInputs(self.input_name("unknown"), self.input_name("stand_in"), self.call.calls("mi"))

    # What can be asked for

    def _reads(self, response: Response, column: str) -> bool:
        terms = (term for predictor in self.owner.formula.of(response) for term in predictor.terms)
        return any(column in node.columns for term in terms for node in (*term.variables, *term.numbers))

    def check(self) -> None:
        response, text, name = self.response, self.call.text, self.variable.text
        if self.call.calls("me") and response:
            raise ConjugoError(
                f"{name} has a formula, so write mi({name}) and {name} | mi(sd) in place of {text}."
            )
        if self.call.calls("mi") and not response:
            products = (one for one in self.owner.fixed.products if one)
            others = [term_name(one) for one in products if all(node.kind != STAND_IN for node in one)]
            raise ConjugoError(
                f"{text} needs a model for the missing values. Add a part such as "
                f"'{name} | mi() ~ {' + '.join(others) or 1}'."
            )
        if response and not response.additions.keys() <= {"mi", "lb", "ub"}:
            raise ConjugoError(f"For {text}, the formula of {name} can have no options but mi() and trunc().")
        if response and (response.family.has_categories or self._reads(response, self.column)):
            raise ConjugoError(f"For {text}, {name} must be a number, and not on both sides of its formula.")
        terms = [term for one in self.owner.formula.of(response) for term in one.terms] if response else []
        if linked := [term.text for term in terms if getattr(term, "of_residuals", False)]:
            raise ConjugoError(f"For {text}, the formula of {name} cannot have {linked[0]}. Use rw() or s().")
        if response and any(self._reads(response, own) for own in self.owner.response.node.columns):
            raise ConjugoError(
                f"{self.owner.response.name} and {name} each predict the other. Remove the first from the "
                f"formula of {name}: it informs the missing values already."
            )

    # Rows

    @cached_property
    def _others(self) -> list[Column]:
        """The exact columns beside me(), on which the true value may depend."""
        columns = self.owner.fixed.all_columns if self.response is None else []
        return [
            column
            for column in columns
            if column.term and not any(n.kind == STAND_IN or self.column in n.columns for n in column.term)
        ]

    def _standard_errors(self, table: Table, seen: np.ndarray) -> Array:
        """Rows that come without them are exact."""
        node = self.errors
        if node is None or not all(name in table for name in node.columns):
            return np.zeros(len(table))
        errors = np.where(seen, self.owner.variables.numbers(node, table), 0)
        if (wrong := ~(errors >= 0)).any():
            raise ConjugoError(
                f"{node.label} is {errors[wrong.argmax()]:g} on {rows_text(table, wrong)}, but a standard "
                f"error of {self.name} must be at least 0. Correct the value or remove the row."
            )
        return errors

    def encode(self, table: Table) -> dict[str, Array]:
        variables = self.owner.variables
        values, seen = variables.numbers(self.stand_in, table), ~table.missing(self.column)
        errors = self._standard_errors(table, seen)
        unknown = 1.0 * (~seen | (errors > 0))
        found = {"unknown": unknown, "stand_in": unknown * values, "value": values}
        if self.errors is not None:
            found["precision"] = np.divide(1, errors**2, out=np.zeros(len(table)), where=errors > 0)
        if self.response is None:
            found |= {"sdx": errors, "others": fill_columns(self._others, variables, table)}
        inputs = {self.input_name(role): one for role, one in found.items()}
        return inputs if self.response else inputs | {MEASURED.format(self.name): values}

    # The model

    def _population(self, builder: "Builder", earlier: list["Source"]) -> Distribution:
        """Of me(): a regression on the other predictors, as to ignore them would bias each coefficient."""
        values, others = (builder.inputs[self.input_name(role)] for role in ("value", "others"))
        if not (spread := float(values.std())):
            raise ConjugoError(f"{self.name} is the same in every row used. Remove {self.call.text}.")
        mean = builder.scalar([f"meanme_{self.name}"], Normal(values.mean(), WIDTH * spread))
        sd = builder.scalar([f"sdme_{self.name}"], scale_prior(spread))
        if others.size:
            widths = WIDTH * spread / np.where(others.std(axis=0) > 0, others.std(axis=0), 1)
            slopes = builder.model.param(f"_slopes({self.call.text})", Normal(0, widths))
            mean += builder.data(self.input_name("others")) @ slopes - others.mean(axis=0) @ slopes
        for other in earlier:
            recorded = builder.inputs[other.input_name("value")]
            prior = Normal(0, WIDTH * spread / (recorded.std() or 1))
            slope = builder.model.param(f"_slope({self.call.text}, {other.name})", prior)
            mean += slope * (other.true(builder) - recorded.mean())
        measured, errors = MEASURED.format(self.name), builder.data(self.input_name("sdx"))
        builder.model.observe(measured, with_errors(Normal(mean, sd), errors), builder.data(measured))
        return Normal(mean, sd)

    def _prior(self, builder: "Builder", earlier: list["Source"]) -> Distribution:
        response = self.response
        prior = (
            builder.population(self.owner.formula.of(response)[0])
            if response
            else self._population(builder, earlier)
        )
        if prior.has_atoms and not isinstance(prior, Bernoulli):
            raise ConjugoError(f"{self.call.text} needs a continuous family for {self.name}, or bernoulli.")
        if self.errors is None or type(prior) is not Normal:
            return prior
        (mean, sd), recorded = prior.terms.values(), builder.data(self.input_name("value"))
        gain = 1 + ir.square(sd) * builder.data(self.input_name("precision"))
        return Normal(recorded + (mean - recorded) / gain, sd / ir.sqrt(gain))

    def _earlier(self) -> list["Source"]:
        """The other uncertain predictors that a true value of me() is regressed on."""
        sources = next(term for term in self.owner.terms if isinstance(term, Uncertain)).sources
        return [
            other
            for at, other in enumerate(sources)
            if (not self._reads(other.response, self.column) if other.response else at < sources.index(self))
        ]

    def gap(self, builder: "Builder") -> Expr:
        """The true value less the one in the fixed columns."""
        if self not in builder.shared:
            builder.shared[self] = None
            prior = self._prior(builder, [] if self.response else self._earlier())
            unknown, stand_in = (builder.data(self.input_name(role)) for role in ("unknown", "stand_in"))
            latent = builder.model.param(LATENT.format(self.name), prior, shape=unknown.shape)
            builder.shared[self] = unknown * latent - stand_in
            builder.model.derive(TRUE.format(self.name), self.true(builder))
        if builder.shared[self] is None:
            raise ConjugoError(
                f"The model of {self.name} depends on {self.name} itself, through another part."
            )
        return ir.as_expr(builder.shared[self])

    def true(self, builder: "Builder") -> Expr:
        return self.gap(builder) + builder.data(self.input_name("value"))


def with_errors(normal: Distribution, errors: Expr) -> Distribution:
    """Of a normal value as it is recorded."""
    mean, sd = normal.terms.values()
    return Normal(mean, ir.sqrt(ir.square(sd) + ir.square(errors)))


class Uncertain(Term):
    """The fixed columns hold the recorded or a typical value. This adds what the true one changes."""

    varies_by_group = True  # an effect of the true value may be larger than that of the recorded one
    calls: list[Node]

    @classmethod
    def as_variable(cls, node: Node) -> Node:
        return branch(STAND_IN, node.text, None, _arguments(node)[0])

    @classmethod
    def read(cls, predictor: "Predictor", nodes: list[Node]) -> list[Term]:
        term = cls(predictor, nodes[0].text)
        term.calls = distinct_variables(nodes)
        return [term]

    @cached_property
    def _first(self) -> "Uncertain":
        return next(term for term in self.predictor.formula.terms if isinstance(term, Uncertain))

    @cached_property
    def _all_sources(self) -> dict[str, Source]:
        """Those of the whole formula, by column."""
        found: dict[str, Source] = {}
        for term in (term for term in self.predictor.formula.terms if isinstance(term, Uncertain)):
            for source in (Source(call, term.predictor) for call in term.calls):
                if (first := found.setdefault(source.column, source)).call.text != source.call.text:
                    raise ConjugoError(
                        f"{first.call.text} and {source.call.text} disagree. Use one throughout."
                    )
        return found

    @property
    def sources(self) -> list[Source]:
        return [self._first._all_sources[_arguments(call)[0].columns[0]] for call in self.calls]

    @cached_property
    def may_lack(self) -> list[str]:  # type: ignore[override]
        """Not a column that is also used as it stands."""
        formula = self.predictor.formula
        nodes = [*formula.variables, *formula.numbers, *formula.groupings]
        plain = {name for node in nodes if node.kind != STAND_IN for name in node.columns}
        return [one.column for one in self.sources if one.call.calls("mi") and one.column not in plain]

    def _require_errors(self, table: Table) -> None:
        for node in (source.errors for source in self.sources if source.errors is not None):
            for name in node.columns:
                table.find(name)

    def learn(self, table: Table, objects: Mapping[str, Any]) -> None:
        self._require_errors(table)
        for source in self.sources:
            source.check()
        if "weights" in self.predictor.response.additions:
            raise ConjugoError(f"With {self.text} each row has its own true value, so it takes no weights().")
        for term in self.predictor.fixed.wide:
            if any(node.kind == STAND_IN for node in term.coding.term):
                raise ConjugoError(f"{term.name} has too many levels for a predictor that is uncertain.")

    def extend(self, model: Structure, table: Table) -> Structure:
        self._require_errors(table)
        fixed = self.predictor.fixed
        if fixed.dropped and fixed.undetermined(table):
            raise ConjugoError(
                f"The new rows fill an empty cell beside {self.text}. Fit all the rows together."
            )
        return model

    def _columns(self) -> Iterator[tuple[str, Column, list[Source]]]:
        """Each fixed column that has uncertain variables: its name, the rest of it, and those."""
        fixed, sources = self.predictor.fixed, {one.call.text: one for one in self.sources}
        for column in (*fixed.columns, *fixed.shrunk):
            if own := [sources[node.text] for node in column.term if node.kind == STAND_IN]:
                if any(node.kind == "codes" for node in column.term):
                    raise ConjugoError(f"{column.name} cannot be monotonic and uncertain at once.")
                rest = [
                    pair for pair in zip(column.term, column.pieces, strict=True) if pair[0].kind != STAND_IN
                ]
                term, pieces = tuple(node for node, _ in rest), tuple(piece for _, piece in rest)
                yield fixed.name_of(column), replace(column, term=term, pieces=pieces), own

    def encode(self, table: Table) -> dict[str, Array]:
        owned = (source for source in self.sources if source.owner is self.predictor)
        inputs = {name: values for source in owned for name, values in source.encode(table).items()}
        for name, rest, _ in self._columns():
            if rest.term:
                inputs[f"_by({name})"] = fill_columns([rest], self.predictor.variables, table)[:, 0]
        return inputs

    def declare(self, builder: "Builder") -> Expr:
        total = ir.constant(0)
        for name, rest, (first, *others) in self._columns():
            gap, recorded = first.gap(builder), builder.data(first.input_name("value"))
            for other in others:
                gap = gap * other.true(builder) + recorded * other.gap(builder)
                recorded = recorded * builder.data(other.input_name("value"))
            by = builder.data(f"_by({name})") if rest.term else 1
            total += builder.model.structure.quantities[name] * (gap * by)
        return total
