"""The priors that a user gives: read from text without running it, and found by name."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from conjugo import distributions
from conjugo.distributions import Distribution
from conjugo.distributions.base import FAMILIES
from conjugo.distributions.horseshoe import R2D2, Horseshoe, Shrinkage
from conjugo.distributions.objective import Jeffreys, Reference
from conjugo.errors import ConjugoError, unknown_name

_ARITHMETIC: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_LONGEST = 2000
_EXAMPLE = "Write a distribution with numbers, such as Normal(0, 1)."
_PRIORS: dict[str, Any] = {name: family for name, family in FAMILIES.items() if hasattr(distributions, name)}
del _PRIORS["Transformed"]
_PRIORS |= {"Jeffreys": Jeffreys, "Reference": Reference, "Horseshoe": Horseshoe, "R2D2": R2D2}
_FAMILIES = {name.lower(): name for name in _PRIORS}


def _tree(text: str) -> ast.expr | None:
    try:
        return ast.parse(text.strip(), mode="eval").body if len(text) <= _LONGEST else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _value(node: ast.expr, size: int) -> Any:
    match node:
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.Name(id="inf"):
            return math.inf
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item, size) for item in items]
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _ARITHMETIC:
            return _ARITHMETIC[type(sign)](float(_value(operand, size)))
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _ARITHMETIC:
            return _ARITHMETIC[type(sign)](float(_value(left, size)), float(_value(right, size)))
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(value=ast.Name(id="cj"), attr=name)):
            return _distribution(name, node, size)
    raise ConjugoError(f"{ast.unparse(node)} is not a number or a distribution. {_EXAMPLE}")


def _distribution(spelling: str, call: ast.Call, size: int) -> Distribution:
    if (name := _FAMILIES.get(spelling.replace("_", "").lower())) is None:
        raise unknown_name("distribution", spelling, _FAMILIES.values())
    arguments = [_value(argument, size) for argument in call.args]
    keywords = {str(keyword.arg): _value(keyword.value, size) for keyword in call.keywords}
    if name == "LKJ" and len(arguments) + len(keywords) == 1:
        if "eta" not in keywords:
            raise ConjugoError("A lone number could be LKJ's size or its shape. Write LKJ(eta=2).")
        arguments = [size]
    if spelling == "horseshoe" and arguments:
        raise ConjugoError(
            "brms's first number is df, and ours a fixed scale. Write horseshoe(), or give scale=."
        )
    built: Distribution = _PRIORS[name](*arguments, **keywords)
    return built


def read_prior(name: str, prior: Any, size: int = 2) -> Distribution:
    """A distribution, or one from text such as "Normal(0, 1)". `size` completes "LKJ(eta=2)"."""
    found = prior
    if isinstance(prior, str) and (tree := _tree(prior)) is not None:
        try:
            found = _value(tree, size)
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            reason = str(error).replace(".__init__", "").rstrip(".?")
            ending = "?" if str(error).endswith("?") else "."
            raise ConjugoError(f"The prior {prior!r} for {name} cannot be used: {reason}{ending}") from None
    if not isinstance(found, Distribution) or found.variables:
        raise ConjugoError(f"The prior for {name} is {prior!r}. {_EXAMPLE}")
    return found


def split_prior(text: str) -> tuple[str, str]:
    """The two sides of "x=Normal(0, sd=1)" or "x ~ Normal(0, 1)". The name may hold either sign too."""
    splits = [(text[:at].strip(), text[at + 1 :]) for at, mark in enumerate(text[:_LONGEST]) if mark in "=~"]
    if not splits or not splits[-1][0]:
        raise ConjugoError(f"The prior {text!r} needs a name. Write it as 'x=Normal(0, 1)'.")
    return next((split for split in splits if isinstance(_tree(split[1]), ast.Call)), splits[0])


def _squeezed(name: str) -> str:
    return "".join(name.split())


class Priors:
    """Priors by name. It remembers the names asked for, so that one which matches nothing is an error."""

    def __init__(self, given: Mapping[str, Any] | None) -> None:
        if given is not None and not (isinstance(given, Mapping) and all(isinstance(k, str) for k in given)):
            raise ConjugoError(
                f"priors must map names to distributions, as in {{'x': cj.Normal(0, 1)}}, not {given!r}."
            )
        self._given = dict(given or {})
        self._by_squeezed = {_squeezed(key): key for key in self._given}
        self._known: dict[str, None] = {}
        self._matched: set[str] = set()
        self._read: dict[tuple[str, int], Distribution] = {}

    def keys(self, *names: str) -> list[str]:
        """The user's keys that mean one of these names. Spacing counts only where it tells two apart."""
        self._known |= dict.fromkeys(names)
        found = [name if name in self._given else self._by_squeezed.get(_squeezed(name)) for name in names]
        self._matched.update(filter(None, found))
        return list(filter(None, found))

    def find(self, *names: str, size: int = 2) -> Distribution | None:
        """The prior under the first of these names that has one."""
        keys = self.keys(*names)
        if keys and (keys[0], size) not in self._read:
            self._read[keys[0], size] = read_prior(keys[0], self._given[keys[0]], size)
        return self._read[keys[0], size] if keys else None

    def is_proper(self, *names: str) -> bool:
        prior = self.find(*names)
        return prior is not None and prior.proper

    @property
    def has_shrinkage(self) -> bool:
        return any(isinstance(read_prior(key, prior), Shrinkage) for key, prior in self._given.items())

    def check_all_used(self) -> None:
        for key in self._given:
            if key not in self._matched:
                raise ConjugoError(f"{unknown_name('parameter', key, self._known)} Correct the prior's name.")
