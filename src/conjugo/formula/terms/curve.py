"""The right side of a nonlinear formula: arithmetic on columns and on parameters that have predictors."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from conjugo import ir
from conjugo.errors import ConjugoError, unknown_name
from conjugo.formula.expansion import distinct_variables
from conjugo.formula.syntax import COMPARISONS, Node, plain_arguments
from conjugo.formula.terms.base import Term
from conjugo.formula.unsupported import check_supported
from conjugo.ir import Array, Expr
from conjugo.tables import Table

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.predictor import Predictor

_OPERATORS: dict[str, Callable[..., Expr]] = {
    "()": lambda x: x,
    "*": operator.mul,
    "/": operator.truediv,
    "^": ir.power,
    "<": ir.less,
    "<=": ir.less_equal,
    ">": lambda x, y: ir.less(y, x),
    ">=": lambda x, y: ir.less_equal(y, x),
    "&": ir.logical_and,
}
_FUNCTIONS: dict[str, tuple[int, Callable[..., Expr]]] = {
    **{name: (1, getattr(ir, name)) for name in ("exp", "expm1", "log", "log1p", "sqrt", "abs", "logit")},
    **{name: (1, getattr(ir, name)) for name in ("sin", "cos", "tan", "tanh", "atan")},
    **dict.fromkeys(("inv_logit", "plogis"), (1, ir.expit)),
    **dict.fromkeys(("Phi", "pnorm"), (1, ir.ndtr)),
    **dict.fromkeys(("pmin", "fmin"), (2, ir.minimum)),
    **dict.fromkeys(("pmax", "fmax"), (2, ir.maximum)),
    "I": (1, lambda x: x),
    "log2": (1, lambda x: ir.log(x) / math.log(2)),
    "log10": (1, lambda x: ir.log(x) / math.log(10)),
    "pow": (2, ir.power),
    "step": (1, lambda x: ir.less_equal(0, x)),
    "ifelse": (3, ir.where),
}
_ONLY_HERE = ("plogis", "Phi", "pnorm", "fmin", "fmax", "pow", "step")


def _is_group_term(node: Node) -> bool:
    """A bar that does not follow a condition, as an "or" would."""
    return node.is_bar and node.parts[0].bare.kind not in (*COMPARISONS, "&", "|", "!", "%in%")


class Curve(Term):
    """Each largest part that reads only columns is one input, computed as any variable is."""

    in_partitions = True

    def __init__(self, predictor: "Predictor", node: Node, parameters: list[str]) -> None:
        super().__init__(predictor, node.text)
        self.node, self.parameters = node, parameters
        if predictor.response.family.baseline or predictor.response.family.means:
            raise ConjugoError(f"The {predictor.response.family.name} family takes no nonlinear formula.")
        if not parameters:
            raise ConjugoError(
                "With nonlinear=True each parameter needs a part of its own, as in "
                "'y ~ a * exp(-b * x); a + b ~ 1'."
            )
        self.numbers = distinct_variables(self._covariates(node))
        if set(predictor.response.node.columns) & {name for one in self.numbers for name in one.columns}:
            raise ConjugoError(
                f"{predictor.response.name} is on both sides of the formula. Remove it on the right."
            )

    def _is_covariate(self, node: Node) -> bool:
        inner = any(part.calls(*_ONLY_HERE) or _is_group_term(part) for part in node.walk())
        return bool(node.columns) and not inner and set(node.names).isdisjoint(self.parameters)

    def _covariates(self, node: Node) -> Iterator[Node]:
        """It checks the rest of the arithmetic on the way."""
        if self._is_covariate(node):
            yield node.bare
            return
        if node.kind == "call" and node.value not in _FUNCTIONS:
            check_supported("function", node.value)
            raise ConjugoError(
                f"{node.value}() cannot be applied to a parameter. These can: {', '.join(_FUNCTIONS)}."
            )
        if node.kind == "call":
            plain_arguments(node, _FUNCTIONS[node.value][0])
        elif node.kind not in ("name", "number", "sum", *_OPERATORS):
            raise ConjugoError(
                f"{node.text} is not arithmetic. Interactions and group terms go in a parameter's part, "
                "as in 'y ~ a * exp(-b * x); a ~ 1 + (1 | g); b ~ 1'."
            )
        for part in node.parts:
            yield from self._covariates(part)

    def check_names(self, table: Table) -> None:
        for name in (name for node in self.numbers for name in node.columns if name not in table):
            raise ConjugoError(
                f"{unknown_name('column', name, table.columns)} For a parameter, add the part '{name} ~ 1'."
            )

    def input_name(self, node: Node) -> str:
        return self.predictor.input_name(f"covariate({node.bare.text})")

    def encode(self, table: Table) -> dict[str, Array]:
        return {self.input_name(node): self.predictor.variables.numbers(node, table) for node in self.numbers}

    def expression(self, parameters: Mapping[str, Expr], data: Callable[[str], Expr]) -> Expr:
        """`data` gives an input by its name."""

        def built(node: Node) -> Expr:
            if self._is_covariate(node):
                return data(self.input_name(node))
            if node.kind in ("name", "number"):
                return parameters[node.value] if node.kind == "name" else ir.constant(node.value)
            parts = [built(part) for part in node.parts]
            if node.kind == "sum":
                signed = (
                    part if sign == "+" else -part for sign, part in zip(node.value, parts, strict=True)
                )
                return sum(signed, ir.constant(0))
            return (_FUNCTIONS[node.value][1] if node.kind == "call" else _OPERATORS[node.kind])(*parts)

        return built(self.node)

    @property
    def predictors(self) -> list["Predictor"]:
        """Those of its parameters."""
        formula, response = self.predictor.formula, self.predictor.response
        return [formula.predictors[response.name, name] for name in self.parameters]

    def declare(self, builder: "Builder") -> Expr:
        return self.expression(
            {one.parameter: builder.predictor(one) for one in self.predictors}, builder.data
        )
