"""The names that a derivation introduces, and its equations with the numbers put in."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from conjugo import ir
from conjugo.explanation import formula as f
from conjugo.explanation.document import Equation
from conjugo.explanation.formula import Formula
from conjugo.explanation.reading import MOST_NUMBERS
from conjugo.ir import Array, Expr, Shape
from conjugo.model import Structure

UNSHOWN = "<values>"  # of an array that is defined in words alone
_DISPLAYED = ("distribution", "keyword", "list")


class NoDerivationError(Exception):
    """The formulas at hand do not cover a step, or do not give its answer."""


@dataclass
class Context:
    """What the derivations of one explanation share.

    Unknowns in `held` are put in as numbers. `point` gives a value of any others, for checks alone.
    """

    model: Structure
    point: Callable[[Iterable[str]], Mapping[str, Array]]
    held: Mapping[str, Array] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)
    weights: str = "each row's weight"
    prior: str = "from the prior"
    aliases: dict[Expr, Formula] = field(default_factory=dict)  # for variables that have no name

    def __post_init__(self) -> None:
        model = self.model
        self.taken |= {*model.parameters, *model.inputs, *model.derived, *(one.name for one in model.terms)}

    def agree(self, pairs: Iterable[tuple[Formula, Expr]]) -> bool:
        """Whether each formula has the value of its expression."""
        for formula, expected in pairs:
            if formula.expr is None:
                return False
            both = [formula.expr, expected]
            with np.errstate(all="ignore"):
                mine, theirs = ir.evaluate(both, self.point(ir.variables_in(both)))
            size = np.abs(theirs).max(initial=0)
            if not (ir.broadcasts_to(mine.shape, theirs.shape) or ir.broadcasts_to(theirs.shape, mine.shape)):
                return False
            if not np.allclose(mine, theirs, rtol=1e-6, atol=1e-9 * size + 1e-13):
                return False
        return True


class Workings:
    """One derivation. If it is of an array of `shape`, the numbers are those of its first element."""

    def __init__(self, context: Context, shape: Shape = (), reserved: Iterable[str] = ()) -> None:
        self.context, self.shape = context, shape
        self._taken = {*context.taken, *reserved}
        self._meanings: dict[str, tuple[Formula, str]] = {}

    def name(
        self, wanted: str, value: Formula | None = None, meaning: str | None = None, rank: int = 0
    ) -> Formula:
        """A symbol that nothing else has. With a `meaning`, it is defined before its first use."""
        stem, primes = wanted.rstrip("'"), "'" * wanted.count("'")
        numbered = (f"{stem.rstrip('0')}{at}{primes}" for at in itertools.count(1))
        text = next(one for one in itertools.chain([wanted], numbered) if one not in self._taken)
        self._taken.add(text)
        found = f.symbol(text, value, rank)
        if meaning is not None:
            self._meanings[text] = found, meaning
        return found

    def redefined(self, name: Formula) -> Formula:
        self._meanings[name.text] = name, self._meanings[name.text][1]
        return name

    def value(self, formula: Formula) -> Array | None:
        expr, held = formula.expr, self.context.held
        if expr is None or formula.per_row or not expr.variables <= held.keys():
            return None
        event = expr.shape[expr.ndim - formula.rank :]
        if np.prod(event) > MOST_NUMBERS or not ir.broadcasts_to(expr.shape, self.shape + event):
            return None
        with np.errstate(all="ignore"):
            (values,) = ir.evaluate([expr], held)
        return np.broadcast_to(values, self.shape + event)[(0,) * len(self.shape) + (...,)]

    def _number(self, formula: Formula) -> Formula | None:
        value = None if formula.op in _DISPLAYED else self.value(formula)
        return None if value is None else f.number(value, formula.rank)

    def substituted(self, formula: Formula) -> Formula:
        """With numbers for its names and its sums over rows."""

        def change(part: Formula) -> Formula | None:
            is_pi = part.op == "symbol" and part.text == "pi"
            if part.op in ("symbol", "name", "sum") or any(arg.per_row for arg in part.args):
                return part if is_pi else self._number(part)
            return None

        return f.rewritten(formula, change)

    def computed(self, formula: Formula) -> Formula:
        """With all the arithmetic done that can be."""
        return f.rewritten(formula, self._number)

    def equation(self, left: Formula, *sides: Formula, relation: str = "=", note: str = "") -> Equation:
        """The last side is followed by the same with numbers, and by its value."""
        last = sides[-1]
        has_arrays = any(part.rank == 2 for part in last.parts())
        numbers = [] if has_arrays else [self.substituted(last)]
        result = self.computed(last)
        if any(part.op in ("name", "sum") for part in result.parts()):
            numbers = []  # unknowns are left, so one more side says enough
        return Equation(left, [*sides, *numbers, result], relation, note)

    def definition(self, name: Formula, note: str = "") -> Equation:
        left, (right,) = replace(name, args=()), name.args
        if right.op == "name" and right.expr is not None and ir.is_fixed(right.expr):
            right = self.computed(right)
        if right.text == UNSHOWN:
            return Equation(left, [], note=note)
        return self.equation(left, right, note=note)

    def shown(self, prior: Formula) -> None:
        """A line such as Beta(a, b) = Beta(2, 5) has defined those of its arguments that are numbers."""
        for arg in (arg.args[0] if arg.op == "keyword" else arg for arg in prior.args):
            if arg.op == "symbol" and self.value(arg) is not None:
                self._meanings.pop(arg.text, None)

    def where(self, formulas: Sequence[Formula]) -> list[Equation]:
        """The definitions of those of their symbols that have not been given yet."""
        found = []
        for part in itertools.chain.from_iterable(one.parts() for one in formulas):
            if part.op == "symbol" and part.text in self._meanings:
                name, meaning = self._meanings.pop(part.text)
                found += self.where(name.args)
                found.append(
                    self.definition(name, meaning) if name.args else Equation(name, [], note=meaning)
                )
        return found


def expanded(formula: Formula) -> Formula:
    """With each primed symbol's definition in its place."""
    return f.rewritten(
        formula, lambda part: part.args[0] if part.op == "symbol" and "'" in part.text else None
    )
