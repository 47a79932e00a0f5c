"""A move redraws some variables. It says how they are stored, and what native code must do."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from conjugo import ir
from conjugo.distributions import Support
from conjugo.engines.gibbs import Kind
from conjugo.errors import listed
from conjugo.ir import Expr

_NO_JACOBIAN = ir.constant(0)


@dataclass(frozen=True, eq=False)
class Storage:
    """The chain holds `symbol`. The variable is `value`, and `inverse` leads from the variable back."""

    symbol: Expr
    value: Expr
    inverse: Expr
    log_jacobian: Expr = _NO_JACOBIAN  # needed only where a slice moves the symbol

    @classmethod
    def plain(cls, variable: Expr) -> "Storage":
        return cls(variable, variable, variable)

    @classmethod
    def mapped(
        cls, variable: Expr, forward: Callable[[Expr], Expr], inverse: Callable[[Expr], Expr]
    ) -> "Storage":
        symbol = ir.variable(None, variable.shape)
        return cls(symbol, forward(symbol), inverse(variable))

    @classmethod
    def free(cls, variable: Expr, support: Support) -> "Storage":
        symbol = ir.variable(None, support.free_shape(variable.shape))
        value, log_jacobian = support.constrain(symbol, variable.shape)
        return cls(symbol, value, support.unconstrain(variable), log_jacobian)


@dataclass(frozen=True, eq=False)
class Action:
    """Fills `targets`, in independent runs of `length`, from the `arguments` that its kind lists."""

    kind: Kind
    targets: Sequence[Expr]
    arguments: Sequence[Expr] = ()
    length: int = 1

    @classmethod
    def draw(cls, kind: Kind, target: Expr, arguments: Iterable[Expr | float], length: int = 1) -> "Action":
        return cls(kind, [target], [ir.broadcast_to(one, target.shape) for one in arguments], length)

    @classmethod
    def assign(cls, values: Mapping[Expr, Expr], length: int | None = None) -> "Action":
        arguments = [ir.broadcast_to(value, target.shape) for target, value in values.items()]
        return cls(Kind.COPY, list(values), arguments, length or sum(target.size for target in values))


@dataclass(frozen=True, eq=False)
class Move:
    """Targets of `actions` that are not in `stored` are scratch, and are filled before they are read."""

    stored: Mapping[str, Storage]
    actions: Sequence[Action]
    text: str


def of_noise(
    values: Mapping[Expr, Expr],
    noises: Sequence[Expr],
    text: str,
    before: Sequence[Action] = (),
    length: int | None = None,
) -> Move:
    """Variables that are expressions of standard normal `noises`, and of what the actions `before` draw."""
    stored = {symbol.attr.name: Storage.plain(symbol) for symbol in values}
    return Move(stored, [*before, Action(Kind.NOISE, noises), Action.assign(values, length)], text)


def given(names: Iterable[str]) -> str:
    text = listed(sorted(names), 6)
    return f" given {text}" if text else ""
