"""An expression graph as a list of nodes, each of which refers to earlier ones by position."""

from collections.abc import Iterable, Mapping
from typing import Any

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.ir import Expr, Recurrence
from conjugo.ir.differential import Control, System
from conjugo.ir.expr import Absent
from conjugo.ir.loops import reclose
from conjugo.ir.recurrence import loop_variable
from conjugo.storage.fields import (
    NumberReader,
    NumberWriter,
    Record,
    flag,
    item,
    optional_text,
    require,
    text,
    whole,
)
from conjugo.storage.operations import read_node

_STEP_VARIABLES = ("carries", "items", "captured")
_HIGHEST_DERIVATIVE = 3


class GraphWriter:
    def __init__(self) -> None:
        self.numbers = NumberWriter()
        self.nodes: list[Record] = []
        self._positions: dict[Expr, int] = {}

    def add(self, output: Expr) -> int:
        """The position of an expression. A node that is shared is written once."""
        for expr in ir.walk([output], stop=self._positions.__contains__):
            if expr not in self._positions:
                record = self._record(expr)
                self._positions[expr] = len(self.nodes)
                self.nodes.append(record)
        return self._positions[output]

    def _each(self, outputs: Iterable[Expr]) -> list[int]:
        return [self.add(output) for output in outputs]

    def _record(self, expr: Expr) -> Record:
        attr = expr.attr
        if not expr.operation.storable:
            raise ConjugoError(
                "An expression that holds a sparse factorisation cannot be saved. Give the distribution to "
                "m.param or m.observe, in place of adding its log_probability."
            )
        match expr.op:
            case "constant":
                return {"op": "constant", **self.numbers.add(attr.values)}
            case "data" if isinstance(attr, Absent):
                return {"op": "absent", "name": attr.name, "dimension": attr.dimension, "shape": expr.shape}
            case "data":
                place = self.numbers.add(attr.values)
                return {"op": "data", "name": attr.name, "dimension": attr.dimension, **place}
            case "variable" if attr.name.count("\0") > 1:
                return {"op": "argument", "label": repr(expr), "shape": expr.shape}
            case "variable":
                return {"op": "parameter", "name": attr.name}
            case "scan":
                step: Record = {name: self._each(getattr(attr, name)) for name in _STEP_VARIABLES}
                step["following"] = self._each(attr.following)
                step["outputs"] = self._each(attr.outputs[len(attr.carries) :])
                attr = step | {"length": attr.length, "reverse": attr.reverse}
            case "ode":
                attr = self._system(attr)
        return {"op": expr.op, "args": self._each(expr.args), "attr": attr}

    def _system(self, system: System) -> Record:
        written, *derived = system.lineage
        control = system.control
        return {
            "point": self.add(written.point),
            "rate": self.add(written.rate),
            "switches": system.switches,
            "sensitivities": [one.columns for one in derived],
            "rtol": float(control.rtol),
            "atol": None if control.atol is None else float(control.atol),
            "max_steps": int(control.max_steps),
            "forced": control.forced,
        }


class GraphReader:
    """Builds nodes when they are asked for, by which time the `symbols` that they use must be declared.

    No bound on a variable is read from a file. Those of a parameter follow from its prior, and those of a
    scan's variables from its arguments, so every index is proved in range as it was when first written.
    """

    def __init__(self, nodes: list[Record], numbers: NumberReader) -> None:
        self.numbers = numbers
        self.symbols: dict[str, Expr] = {}
        self._nodes = nodes
        self._built: list[Expr] = []
        self._absent: set[Expr] = set()  # these can never be computed, so they may have any size

    def _at(self, position: Any) -> Expr:
        while len(self._built) <= whole(position, 0, len(self._nodes) - 1):
            expr = self._node(self._nodes[len(self._built)])
            self._built.append(expr)
            if isinstance(expr.attr, Absent) or not self._absent.isdisjoint(expr.args):
                self._absent.add(expr)
            else:
                self.numbers.shape(map(int, expr.shape))
        return self._built[position]

    def expression(self, position: Any, argument: Expr | None = None) -> Expr:
        """An expression of the parameters or, in the body of a function, of its `argument`."""
        expr = self._at(position)
        names = self.symbols.keys() if argument is None else argument.variables
        require(expr.op != "scan" and expr.variables <= names, "an expression of the model's parameters")
        return expr

    def argument(self, position: Any) -> Expr:
        require(item(self._nodes, position)["op"] == "argument", "the argument of a step or function")
        return self._at(position)

    def _earlier(self, positions: Any, *, loops: bool = False) -> tuple[Expr, ...]:
        found = tuple(item(self._built, position) for position in positions)
        require(all((expr.op == "scan") == loops for expr in found), "a scan to be read by its outputs alone")
        return found

    def _node(self, record: Record) -> Expr:
        match op := text(record["op"]):
            case "constant":
                return ir.constant(self.numbers.read(record))
            case "data":
                values = self.numbers.read(record)
                return ir.data(text(record["name"]), values, optional_text(record["dimension"]))
            case "absent":
                shape = tuple(whole(length, 0, 2**53) for length in record["shape"])
                return ir.absent(text(record["name"]), shape, optional_text(record["dimension"]))
            case "argument":
                return loop_variable(text(record["label"]), self.numbers.shape(record["shape"]))
            case "parameter":
                return self.symbols[record["name"]]
            case "scan":
                return reclose(self._step(record["attr"]), *self._earlier(record["args"]))
            case "ode":
                return ir.OPERATIONS[op].build(self._system(record["attr"]), *self._earlier(record["args"]))
        return read_node(op, record["attr"], self._earlier(record["args"], loops=op == "scan_output"))

    def _system(self, record: Mapping[str, Any]) -> System:
        point, rate = self._earlier([record["point"], record["rate"]])
        self.argument(record["point"])
        require(
            rate.variables <= point.variables and not ir.is_absent(rate), "a rate that reads its point alone"
        )
        require(point.ndim == rate.ndim == 1 and rate.size, "a vector of rates")
        switches = whole(record["switches"], 0, point.size - rate.size - 1)
        control = Control(record["rtol"], record["atol"], record["max_steps"], flag(record["forced"]))
        system = System(point, rate, switches, control)
        require(len(record["sensitivities"]) <= _HIGHEST_DERIVATIVE, "derivatives of a low order")
        for stored in record["sensitivities"]:
            columns = tuple(whole(column, 0, system.width - 1) for column in stored)
            require(columns and len(set(columns)) == len(columns), "distinct columns")
            system = system.with_sensitivities(columns)
        return system

    def _step(self, record: Mapping[str, Any]) -> Recurrence:
        carries, items, captured = (self._earlier(record[name]) for name in _STEP_VARIABLES)
        for name in _STEP_VARIABLES:
            for position in record[name]:
                self.argument(position)
        following, outputs = self._earlier(record["following"]), self._earlier(record["outputs"])
        require(len(following) == len(carries), "a next value for each carry")
        length = whole(record["length"], 0, self.numbers.limit)
        outputs = (*carries, *outputs)
        return Recurrence(carries, items, captured, following, outputs, length, flag(record["reverse"]))
