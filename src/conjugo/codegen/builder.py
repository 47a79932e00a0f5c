"""Writing LLVM IR as text, with Python operators on scalar and vector values.

Text is several times quicker to produce than llvmlite's object model, and this is part of every fit's wait.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

_SUFFIXES = {"double": "f64", "i64": "i64", "i32": "i32", "i1": "i1"}


def type_name(kind: str, width: int) -> str:
    return kind if width == 1 else f"<{width} x {kind}>"


def _arithmetic(real: str, whole: str, *, flip: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        left, right = (self.like(other), self) if flip else (self, self.like(other))
        name = real if self.kind == "double" else whole
        return self.builder.assign(f"{name} {left}, {right.name}", self.kind, self.width)

    return apply


def _comparison(real: str, whole: str) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        name = f"fcmp {real}" if self.kind == "double" else f"icmp {whole}"
        return self.builder.assign(f"{name} {self}, {self.like(other).name}", "i1", self.width)

    return apply


class Value:
    """A register or literal: `width` lanes of `kind` (double, i64, i32, i1 or ptr)."""

    __slots__ = ("builder", "kind", "name", "width")

    def __init__(self, builder: Builder, name: str, kind: str, width: int) -> None:
        self.builder, self.name, self.kind, self.width = builder, name, kind, width

    @property
    def type(self) -> str:
        return type_name(self.kind, self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Operand) -> Value:
        """`other`, with a Python number made a literal of this value's type."""
        return other if isinstance(other, Value) else self.builder.literal(other, self.kind, self.width)

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _arithmetic("fsub", "sub", flip=True)
    __truediv__ = _arithmetic("fdiv", "sdiv")
    __rtruediv__ = _arithmetic("fdiv", "sdiv", flip=True)
    __and__ = _arithmetic("and", "and")
    __or__ = _arithmetic("or", "or")
    __xor__ = _arithmetic("xor", "xor")
    __lshift__ = _arithmetic("shl", "shl")
    __rshift__ = _arithmetic("lshr", "lshr")
    # As in NumPy, only "differs" holds for a NaN.
    __lt__ = _comparison("olt", "slt")
    __le__ = _comparison("ole", "sle")
    __gt__ = _comparison("ogt", "sgt")
    __ge__ = _comparison("oge", "sge")
    equals = _comparison("oeq", "eq")
    differs = _comparison("une", "ne")

    def __neg__(self) -> Value:
        return self.builder.assign(f"fneg {self}", self.kind, self.width)

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.intrinsic("fabs")

    def intrinsic(self, name: str, *others: Operand) -> Value:
        """An LLVM intrinsic whose arguments and result share this type, such as sqrt, floor or smin."""
        suffix = ("" if self.width == 1 else f"v{self.width}") + _SUFFIXES[self.kind]
        arguments = [self, *map(self.like, others)]
        return self.builder.call(f"llvm.{name}.{suffix}", arguments, self.kind, self.width)

    def multiply_add(self, factor: Operand, addend: Operand) -> Value:
        """self * factor + addend, fused where the processor can."""
        return self.intrinsic("fmuladd", factor, addend)

    def convert(self, instruction: str, kind: str) -> Value:
        """A cast such as bitcast, sitofp, uitofp, sext or trunc."""
        return self.builder.assign(f"{instruction} {self} to {type_name(kind, self.width)}", kind, self.width)

    def select(self, chosen: Operand, otherwise: Operand) -> Value:
        """Lane by lane, `chosen` where this mask is set. Two Python numbers give doubles."""
        typed = [value for value in (chosen, otherwise) if isinstance(value, Value)]
        model = typed[0] if typed else self.builder.literal(0, "double", self.width)
        text = f"select {self}, {model.like(chosen)}, {model.like(otherwise)}"
        return self.builder.assign(text, model.kind, model.width)

    def lane(self, position: int) -> Value:
        if self.width == 1:
            return self
        return self.builder.assign(f"extractelement {self}, i32 {position}", self.kind, 1)

    def splat(self, width: int) -> Value:
        """This scalar in every lane."""
        if width == self.width:
            return self
        vector = type_name(self.kind, width)
        first = self.builder.assign(f"insertelement {vector} poison, {self}, i32 0", self.kind, width)
        text = f"shufflevector {first}, {vector} poison, <{width} x i32> zeroinitializer"
        return self.builder.assign(text, self.kind, width)

    def shuffle(self, lanes: Sequence[int]) -> Value:
        if len(lanes) == 1:
            return self.lane(lanes[0])
        picks = ", ".join(f"i32 {lane}" for lane in lanes)
        text = f"shufflevector {self}, {self.type} poison, <{len(lanes)} x i32> <{picks}>"
        return self.builder.assign(text, self.kind, len(lanes))

    def total(self) -> Value:
        """The sum of the lanes, in a fixed order."""
        value = self
        while value.width > 1:
            half = value.width // 2
            value = value.shuffle(range(half)) + value.shuffle(range(half, 2 * half))
        return value

    def any(self) -> Value:
        """Whether any lane of this mask is set."""
        if self.width == 1:
            return self
        return self.builder.call(f"llvm.vector.reduce.or.v{self.width}i1", [self], "i1")

    def offset(self, elements: Value | int, kind: str = "double") -> Value:
        """This pointer moved on by a number of elements."""
        step = elements if isinstance(elements, Value) else self.builder.literal(elements, "i64")
        return self.builder.assign(f"getelementptr {kind}, {self}, {step}", "ptr", step.width)

    def load(self, kind: str = "double", width: int = 1) -> Value:
        return self.builder.assign(f"load {type_name(kind, width)}, {self}, align 4", kind, width)

    def store(self, value: Value) -> None:
        self.builder.write(f"store {value}, {self}, align 4")


Operand = Value | float


class Builder:
    """One LLVM function under construction."""

    def __init__(self) -> None:
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._sections = [self._lines]
        self._count = 0
        self.declarations: dict[str, str] = {}

    def _fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def write(self, line: str) -> None:
        self._lines.append(line)

    def mark(self) -> list[str]:
        """This place in the function, to which `at` can add later."""
        place: list[str] = []
        self._lines = []
        self._sections += [place, self._lines]
        return place

    @contextmanager
    def at(self, place: list[str]) -> Iterator[None]:
        current, self._lines = self._lines, place
        yield
        self._lines = current

    def assign(self, text: str, kind: str, width: int = 1) -> Value:
        name = "%" + self._fresh()
        self._lines.append(f"{name} = {text}")
        return Value(self, name, kind, width)

    def argument(self, kind: str, width: int = 1) -> Value:
        return Value(self, "%" + self._fresh(), kind, width)

    def literal(self, number: float, kind: str = "double", width: int = 1) -> Value:
        text = "0x" + struct.pack(">d", number).hex() if kind == "double" else str(int(number))
        if width > 1:  # LLVM has a shorter form only from version 18
            text = "<" + ", ".join([f"{kind} {text}"] * width) + ">"
        return Value(self, text, kind, width)

    def lanes(self, width: int) -> Value:
        """The lane numbers 0, 1, 2 and so on."""
        return Value(self, "<" + ", ".join(f"i64 {lane}" for lane in range(width)) + ">", "i64", width)

    def pack(self, scalars: Sequence[Value]) -> Value:
        if len(scalars) == 1:
            return scalars[0]
        vector = Value(self, "poison", scalars[0].kind, len(scalars))
        for lane, scalar in enumerate(scalars):
            vector = self.assign(f"insertelement {vector}, {scalar}, i32 {lane}", vector.kind, vector.width)
        return vector

    def variable(self, initial: Value) -> Value:
        """A pointer to a stack slot, which LLVM promotes to a register."""
        slot = Value(self, "%" + self._fresh(), "ptr", 1)
        self._slots.append(f"{slot.name} = alloca {initial.type}")
        slot.store(initial)
        return slot

    def call(self, function: str | Value, arguments: Sequence[Value], kind: str, width: int = 1) -> Value:
        """Call a function by name or through a pointer. `kind` may be void."""
        result = type_name(kind, width)
        if isinstance(function, str):
            types = ", ".join(argument.type for argument in arguments)
            self.declarations[function] = f"declare {result} @{function}({types})"
        target = f"@{function}" if isinstance(function, str) else function.name
        text = f"call {result} {target}({', '.join(map(str, arguments))})"
        if kind != "void":
            return self.assign(text, kind, width)
        self.write(text)
        return Value(self, "", kind, width)

    @contextmanager
    def loop(self, stop: Value, step: int = 1) -> Iterator[Value]:
        """Repeat the body for 0, step, 2 step and so on below `stop`, and at least once."""
        label = self._fresh()
        slot = self.variable(self.literal(0, "i64"))
        self.write(f"br label %{label}\n{label}:")
        position = slot.load("i64")
        yield position
        following = position + step
        slot.store(following)
        self.write(f"br {following < stop}, label %{label}, label %{label}.end\n{label}.end:")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Run the body only if a scalar condition holds. Results leave it through a `variable`."""
        label = self._fresh()
        self.write(f"br {condition}, label %{label}, label %{label}.end\n{label}:")
        yield
        self.write(f"br label %{label}.end\n{label}.end:")

    def define(self, name: str, arguments: Sequence[Value], result: Value) -> str:
        """The finished function. A module also needs the lines in `declarations`."""
        head = f"define {result.type} @{name}({', '.join(map(str, arguments))}) nounwind {{"
        body = (line for section in self._sections for line in section)
        return "\n".join([head, *self._slots, *body, f"ret {result}", "}"])
