"""Running a Stan program's blocks in order, and making a model of what they leave."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from conjugo import distributions as families
from conjugo import ir
from conjugo.api import Model
from conjugo.distributions.domains import first_failure
from conjugo.errors import ConjugoError, check_count, unknown_name
from conjugo.files import PathArgument
from conjugo.ir import Expr
from conjugo.model import Parameter
from conjugo.programs import moves
from conjugo.programs.data import ProgramData
from conjugo.programs.encoder import ProgramEncoder
from conjugo.programs.interpreter import Interpreter, located
from conjugo.programs.recovery import Recovery
from conjugo.programs.recurrences import settle
from conjugo.programs.tree import Block, Declare, Name
from conjugo.programs.types import REAL
from conjugo.programs.values import Value, an, number, size_text
from conjugo.programs.variables import Variable
from conjugo.stan import constraints
from conjugo.stan.constraints import KINDS, Declared
from conjugo.stan.language import STAN
from conjugo.stan.source import Source
from conjugo.stan.syntax import parse_program

KEY = "_random"  # the parameter from which the generated quantities' draws are computed


class StanParameter(NamedTuple):
    """`value` is the program's variable, in terms of the model's `parameters`."""

    kind: str
    low: Expr | None
    high: Expr | None
    offset: Expr | None
    multiplier: Expr | None
    value: Expr
    parameters: Sequence[Parameter]


def from_stan(program: PathArgument, data: Any = None, *, seed: int = 0) -> Model:
    """The model of a Stan program.

    Args:
        program: Its path or its text.
        data: A dict, or the path of a JSON or R dump file.
        seed: Seeds random draws in transformed data.

    Returns:
        An ordinary model.

    Examples:
        >>> program = "parameters { real<lower=0> r; } model { r ~ gamma(2, 1); 7 ~ poisson(r); }"
        >>> cj.from_stan(program).fit()["r"].exact
        Gamma(9, rate=2)
    """
    return Reading(program, data, seed).model


class Reading:
    def __init__(self, program: PathArgument, data: Any, seed: int = 0) -> None:
        check_count("seed", seed, 0, 2**53)
        source = Source(program)
        functions, self._blocks = parse_program(source)
        self._run = Interpreter(STAN, functions)
        self._run.key = number(seed)
        self.parameters: dict[str, StanParameter] = {}
        self._quantities: dict[str, Expr] = {}
        with np.errstate(all="ignore"):
            self._read_data(ProgramData(data))
            self._transform_data()
            self._declare_parameters()
            self._transform_parameters()
            if statements := self._blocks.get("model"):
                self._run.run([Block(statements[0].place, statements)])
            self.model = self._recover(source)

    def _declarations(self, block: str) -> list[Declare]:
        return [one for one in self._blocks.get(block, ()) if isinstance(one, Declare)]

    def _value(self, declaration: Declare) -> Expr:
        return moves.as_expr(self._run.evaluate(Name(declaration.place, declaration.name)).data)

    def _limits(self, declaration: Declare, shape: ir.Shape) -> list[Expr | None]:
        """The lower and upper bounds, the offset and the multiplier."""
        limits: list[Expr | None] = []
        for node in declaration.constraint[1:]:
            value = None if node is None else self._run.evaluate(node)
            if value is not None and value.shape != shape[len(shape) - len(value.shape) :]:
                raise ConjugoError(
                    f"A bound is {an(value.type)} of size {size_text(value.shape)}, which does not fit."
                )
            limits.append(None if value is None else moves.as_expr(value.data))
        return limits

    def _finish_block(self, block: str, role: str) -> None:
        for declaration in self._declarations(block):
            self._run.frame[declaration.name].fixed = role

    def _run_block(self, block: str) -> None:
        self._run.run(self._blocks.get(block, ()))

    def _check_known(self, declaration: Declare) -> None:
        if any(declaration.constraint[1:]) or KINDS[declaration.constraint.kind].test:
            numbers = self._value(declaration).value
            limits = self._limits(declaration, numbers.shape)
            constraints.check_numbers(declaration.name, numbers, declaration.constraint.kind, *limits[:2])

    def _read_data(self, data: ProgramData) -> None:
        for declaration in self._declarations("data"):
            with located(declaration):
                variable = self._run.declared(declaration)
                variable.replace(Value(_numbers(data, variable), declaration.type))
                self._run.frame.declare(variable)
                self._check_known(declaration)
        self._finish_block("data", "data")

    def _transform_data(self) -> None:
        self._run_block("transformed data")
        for declaration in self._declarations("transformed data"):
            with located(declaration):
                self._check_known(declaration)
        self._finish_block("transformed data", "transformed data")

    def _declare_parameters(self) -> None:
        for declaration in self._declarations("parameters"):
            with located(declaration):
                self._declare_parameter(declaration)
        self._finish_block("parameters", "a parameter")

    def _declare_parameter(self, declaration: Declare) -> None:
        if declaration.type.integer:
            raise ConjugoError("A parameter cannot be an int. Sum over its values in the model block.")
        variable, kind = self._run.declared(declaration), declaration.constraint.kind
        if variable.size:
            declared = Declared(variable.name, variable.shape, self._run.densities)
            low, high, offset, multiplier = self._limits(declaration, variable.shape)
            declare = KINDS[kind].declare
            value = declared.between(low, high) if declare is None else declare(declared)
            variable.replace(Value(value if value.variables else value.value, declaration.type))
            if declared.log_jacobian.variables:
                self._run.add_term(declaration.place, Value(declared.log_jacobian, REAL))
            self.parameters[variable.name] = StanParameter(
                kind, low, high, offset, multiplier, value, declared.parameters
            )
            self._quantities[variable.name] = value
        self._run.frame.declare(variable)

    def _conditions(self, declaration: Declare, value: Expr) -> list[Expr]:
        kinds = {one.value: one.kind for one in self.parameters.values()}
        kinds |= {
            one.value.args[0]: "corr_matrix"
            for one in self.parameters.values()
            if _is_correlation_factor(one)
        }
        low, high, *_ = self._limits(declaration, value.shape)
        if ir.is_fixed(value) and not any(limit.variables for limit in (low, high) if limit is not None):
            constraints.check_numbers(declaration.name, value.value, declaration.constraint.kind, low, high)
            return []
        return list(constraints.open_conditions(value, declaration.constraint.kind, low, high, kinds))

    def _transform_parameters(self) -> None:
        self._run_block("transformed parameters")
        for declaration in self._declarations("transformed parameters"):
            with located(declaration):
                if declaration.type.integer:
                    raise ConjugoError(
                        "A transformed parameter cannot be an int. Declare it in an inner block."
                    )
                value = self._value(declaration)
                if value.size:
                    self._quantities[declaration.name] = value
                    for condition in self._conditions(declaration, value):
                        self._run.add_term(declaration.place, Value(ir.where(condition, 0, -math.inf), REAL))
        self._finish_block("transformed parameters", "a transformed parameter")

    def _generate(self, key: Parameter) -> None:
        """A draw in which the program rejects, or breaks a declaration, is NaN, as in CmdStan."""
        self._run.key, self._run.terms = Value(key.symbol, REAL), []
        self._run_block("generated quantities")
        rejections = ir.add_all(moves.as_expr(settle(term.data)).sum() for term in self._run.terms)
        for declaration in self._declarations("generated quantities"):
            with located(declaration):
                value = self._value(declaration)
                if not value.size:
                    continue
                for condition in [*self._conditions(declaration, value), ir.equal(rejections, 0)]:
                    if condition.variables:
                        spread = condition[(..., *[None] * (value.ndim - condition.ndim))]
                        value = ir.where(spread, value, math.nan)
                whole = declaration.type.integer and value.variables
                self._quantities[declaration.name] = ir.floor(value) if whole else value

    def _recover(self, source: Source) -> Model:
        with located(Block(source.place(1, 1), ())):
            parts = self._run.densities.parts(self._run.terms)
            key = Parameter.declare(KEY, families.Normal(0, 1), ())
            self._generate(key)
            declared = {one.name: one for own in self.parameters.values() for one in own.parameters}
            derived = {name: value for name, value in self._quantities.items() if name not in declared}
            if KEY in ir.variables_in(derived.values()):
                declared[KEY] = key
            if not self._quantities:
                raise ConjugoError("The program has no parameters and generates nothing.")
            recovery = Recovery(declared)
            model = Model(recovery.structure(parts, derived))
        self.joined = recovery.joined
        priors = {name: prior for name, prior in recovery.priors(model.structure).items() if name != KEY}
        model.encoder = ProgramEncoder("Stan", list(self._quantities), priors, list(self._run.notes))
        return model


def _is_correlation_factor(parameter: StanParameter) -> bool:
    return parameter.kind == "cholesky_factor_corr" and bool(parameter.parameters)


def _numbers(data: ProgramData, variable: Variable) -> np.ndarray:
    name, shape = variable.name, variable.shape
    if name not in data.names:
        if not variable.size:
            return np.zeros(shape)
        raise unknown_name(f"variable in {data.source} called", name, data.names)
    numbers = data[name]
    # R has no single numbers, and JSON cannot say how wide a matrix without rows is.
    if numbers.size == variable.size <= 1:
        numbers = numbers.reshape(shape)
    if numbers.shape != shape:
        found = size_text(numbers.shape)
        raise ConjugoError(
            f"{name} is declared with size {size_text(shape)}, but has {found} in {data.source}."
        )
    whole = (numbers % 1 == 0) & (np.abs(numbers) <= 2**31) if variable.type.integer else np.True_
    if not whole.all():
        at = first_failure(whole)
        raise ConjugoError(f"{constraints.element_name(name, at)} is {numbers[at]:.15g}, but must be an int.")
    return numbers
