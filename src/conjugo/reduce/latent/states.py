"""Taking the states of a running sum or a linear scan as the unknowns, in place of its shocks.

Every state depends on all the earlier shocks, but a shock depends only on two neighbouring states.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from conjugo import ir
from conjugo.ir import Expr, loops
from conjugo.ir.recurrence import scan_output
from conjugo.reduce.gaussian.linear import Linearisation, entries
from conjugo.reduce.latent.predictors import affine_nodes, is_active

_SHORT = 12  # steps, which are cheaper as a dense matrix


@dataclass(frozen=True, eq=False)
class Change:
    """`replacements` put the variable `new` in place of `old`, in it and in the nodes that it drove."""

    old: Expr
    new: Expr
    replacements: dict[Expr, Expr]
    log_jacobian: Expr


@dataclass(frozen=True, eq=False)
class _Shocks:
    """The elements of `symbol` at `columns`, each of which enters one state times its `coefficient`."""

    symbol: Expr
    columns: np.ndarray
    coefficient: Expr

    def masked(self, source: Expr) -> Expr:
        others = np.ones(source.size)
        others[self.columns] = 0
        return source * others.reshape(source.shape) if others.any() else ir.zeros(source.shape)

    def solved(self, new: Expr, gap: Expr) -> Expr:
        """The symbol, where the shocks must make up `gap`, and its other elements are those of `new`."""
        places, chosen = np.zeros(new.size, int), np.zeros(new.size)
        places[self.columns], chosen[self.columns] = np.arange(len(self.columns)), 1
        shocks = (gap.reshape(-1) / self.coefficient)[places] * chosen
        return self.masked(new) + shocks.reshape(new.shape)

    def are_read_by(self, expr: Expr) -> bool:
        found = _entries_in(expr, self.symbol)
        return found is None or any(np.isin(part[1], self.columns).any() for part, _ in found)

    @property
    def log_jacobian(self) -> Expr:
        return -ir.broadcast_to(ir.log(abs(self.coefficient)), self.columns.shape).sum()


def _entries_in(expr: Expr, symbol: Expr) -> list[tuple[tuple[np.ndarray, ...], Expr]] | None:
    """The entries and the multiplier of each term of an expression's form in one variable."""
    if not is_active(symbol.variables, expr):
        return []
    if expr not in affine_nodes([expr], symbol.variables)[1]:
        return None
    terms = [term for term in Linearisation(symbol.variables).form(expr) if term.leaf is symbol]
    found = [(entries(term, expr.shape), term.multiplier) for term in terms]
    return [(part, multiplier) for part, multiplier in found if len(part[0])]


def _shocks_of(steps: Expr, symbols: Sequence[Expr], skipped: int = 0) -> tuple[_Shocks, int] | None:
    """Shocks that drive all the steps after the first few, and how many those few are."""
    width = steps.size // len(steps)
    for symbol in symbols:
        if len(found := _entries_in(steps, symbol) or []) != 1:
            continue
        (elements, columns, values, ids), multiplier = found[0]
        order, (first, ragged) = np.argsort(elements), divmod(steps.size - len(elements), width)
        covers = np.array_equal(elements[order], np.arange(steps.size - len(elements), steps.size))
        if covers and not ragged and first <= skipped and len(np.unique(columns)) == len(columns):
            factor = multiplier.reshape(()) if multiplier.size == 1 else multiplier.reshape(-1)[ids[order]]
            return _Shocks(symbol, columns[order], factor * ir.constant(values[order])), first
    return None


def _of_cumsum(node: Expr, symbols: Sequence[Expr]) -> Change | None:
    axis, reverse = node.attr
    order = [axis, *(other for other in range(node.ndim) if other != axis)]
    steps = ir.transpose(node.args[0], order)[:: -1 if reverse else None]
    if len(steps) <= _SHORT or (found := _shocks_of(steps, symbols, _SHORT)) is None:
        return None
    shocks, first = found
    new = ir.variable(None, shocks.symbol.shape)
    (rest,) = ir.replace([steps], {shocks.symbol: shocks.masked(new)})
    later = new.reshape(-1)[shocks.columns].reshape(-1, *steps.shape[1:])
    states = ir.concatenate([ir.cumsum(rest[:first], 0), later]) if first else later
    before = states[first - 1 : -1] if first else ir.concatenate([ir.zeros(later[:1].shape), later[:-1]])
    whole = ir.transpose(states[:: -1 if reverse else None], np.argsort(order).tolist())
    replacements = {node: whole, shocks.symbol: shocks.solved(new, later - before - rest[first:])}
    return Change(shocks.symbol, new, replacements, shocks.log_jacobian)


class _Scan:
    """A scan whose carries are taken out one at a time, each once its values at every step are known."""

    def __init__(self, loop: Expr, symbols: Sequence[Expr]) -> None:
        self.step, self.symbols = loop.attr, symbols
        self.args = dict(zip(self.step.variables, loop.args, strict=True))
        self.following = dict(zip(self.step.carries, self.step.following, strict=True))
        self.states: dict[Expr, Expr] = {}  # of a carry, after each step
        # What is not known yet is a placeholder.
        self.histories = {one: ir.variable(None, (self.step.length, *one.shape)) for one in self.step.carries}
        self.shocks: dict[Expr, tuple[_Shocks, Expr]] = {}

    def lifted(self, expr: Expr) -> Expr | None:
        sequences = {item: self.args[item] for item in self.step.items} | self.histories
        captured = {one: self.args[one] for one in self.step.captured}
        return loops.at_every_step(ir.replace([expr], captured)[0], sequences, self.step.length)

    def _history(self, carry: Expr) -> Expr:
        first = ir.broadcast_to(self.args[carry], carry.shape)
        return ir.concatenate([first[None], self.states[carry][:-1]])

    def drive(self, carry: Expr) -> bool:
        """Make a carry's states unknowns, if it has shocks of its own."""
        steps = self.lifted(self.following[carry])
        if steps is None or (found := _shocks_of(steps, self.symbols)) is None:
            return False
        self.shocks[carry] = found[0], steps
        return True

    def resolve(self) -> dict[Expr, Expr] | None:
        """Each placeholder's value, where the carries with no shocks only copy others."""
        known: dict[Expr, Expr] = {}
        for _ in self.step.carries:
            known |= {self.histories[carry]: self._history(carry) for carry in self.states}
            waiting = ir.variables_in(one for one in self.histories.values() if one not in known)
            for carry in (one for one in self.step.carries if one not in self.states):
                steps = self.lifted(self.following[carry])
                if steps is not None and not is_active(waiting, steps):
                    self.states[carry] = ir.replace([steps], known)[0]
        if len(self.states) < len(self.step.carries):
            return None
        return {self.histories[carry]: self._history(carry) for carry in self.step.carries}


def _of_scan(loop: Expr, symbols: Sequence[Expr]) -> list[Change] | None:
    step, scan = loop.attr, _Scan(loop, symbols)
    in_carries = partial(is_active, ir.variables_in(step.carries))
    if step.reverse or not step.length or not all(ir.is_affine(one, in_carries) for one in step.following):
        return None
    driven = [carry for carry in step.carries if scan.drive(carry)]
    new = {scan.shocks[one][0].symbol: ir.variable(None, scan.shocks[one][0].symbol.shape) for one in driven}
    for carry in driven:
        shocks, steps = scan.shocks[carry]
        scan.states[carry] = new[shocks.symbol].reshape(-1)[shocks.columns].reshape(steps.shape)
        others = [scan.lifted(scan.following[one]) for one in step.carries if one is not carry]
        if any(one is None or shocks.are_read_by(one) for one in [*others, *step.split(loop.args)[0]]):
            return None
    outputs = [scan.lifted(output) for output in step.outputs]
    if not driven or any(one is None for one in outputs) or (histories := scan.resolve()) is None:
        return None
    return _scan_changes(loop, scan, new, histories, [one for one in outputs if one is not None])


def _scan_changes(
    loop: Expr, scan: _Scan, new: dict[Expr, Expr], histories: dict[Expr, Expr], outputs: list[Expr]
) -> list[Change]:
    masked = dict(new)
    for shocks, _ in scan.shocks.values():
        masked[shocks.symbol] = shocks.masked(masked[shocks.symbol])
    histories = dict(zip(histories, ir.replace(list(histories.values()), masked), strict=True))
    states = dict(zip(scan.states, ir.replace(list(scan.states.values()), masked), strict=True))
    values, log_jacobians = dict(new), dict.fromkeys(new, ir.constant(0))
    for carry, (shocks, steps) in scan.shocks.items():
        (rest,) = ir.replace([steps], histories | masked)
        values[shocks.symbol] = shocks.solved(values[shocks.symbol], states[carry] - rest)
        log_jacobians[shocks.symbol] += shocks.log_jacobian
    # An output that is a new state is taken as such, and not rebuilt from its shock.
    direct = {steps: states[carry] for carry, (_, steps) in scan.shocks.items()}
    results = [states[carry][-1] for carry in scan.step.carries] + ir.replace(
        outputs, histories | values | direct
    )
    nodes = {scan_output(loop, at): result for at, result in enumerate(results)}
    return [Change(old, new[old], nodes | values, log_jacobians[old]) for old in new]


def state_changes(roots: Sequence[Expr], symbols: Sequence[Expr]) -> list[Change]:
    """For the first recurrence that some of these variables drive."""
    recurrences = (node for node in ir.walk(roots, stop=ir.is_fixed) if node.op in ("cumsum", "scan"))
    for node in recurrences:
        drivers = [symbol for symbol in symbols if symbol.size > 1 and symbol.variables <= node.variables]
        if drivers and node.op == "cumsum" and (change := _of_cumsum(node, drivers)):
            return [change]
        if drivers and node.op == "scan" and (changes := _of_scan(node, drivers)):
            return changes
    return []
