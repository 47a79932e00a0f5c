"""The state of a function being emitted: the register or buffer that holds each flat value."""

from conjugo.codegen.builder import Builder, Value
from conjugo.codegen.memory import Memory
from conjugo.codegen.operations import as_double
from conjugo.ir import Expr


class Frame:
    def __init__(self, builder: Builder, memory: Memory) -> None:
        self.builder, self.memory = builder, memory
        self._scalars: dict[Expr, Value] = {}
        self._buffers: dict[Expr, Value] = {}

    def define(self, value: Expr, register: Value) -> None:
        self._scalars[value] = register

    def place(self, value: Expr, pointer: Value) -> None:
        """Note that the value already lies in padded memory."""
        self._buffers[value] = pointer

    def scalar(self, value: Expr) -> Value:
        return self._scalars[value] if value.literal is None else self.memory.number(value.literal)

    def buffer(self, value: Expr) -> Value:
        """The value's place in memory, which is set aside on first use."""
        if value not in self._buffers:
            if value.op == "constant":
                self._buffers[value] = self.memory.array(value.value.reshape(-1))
            else:
                self._buffers[value] = self.memory.scratch(value.size)
                if value in self._scalars:
                    self._buffers[value].store(as_double(self._scalars[value]))
        return self._buffers[value]

    def filled(self, value: Expr) -> None:
        """Note that the value's buffer has been written."""
        if not value.shape:
            self.define(value, self.buffer(value).load())

    def _bytes(self, count: int) -> Value:
        return self.builder.literal(8 * count, "i64") if count <= 32 else self.memory.size(8 * count)

    def zeroed(self, pointer: Value, count: int) -> Value:
        zero, volatile = self.builder.literal(0, "i8"), self.builder.literal(0, "i1")
        self.builder.call("llvm.memset.p0.i64", [pointer, zero, self._bytes(count), volatile], "void")
        return pointer

    def _copy(self, target: Value, source: Value, count: int) -> None:
        volatile = self.builder.literal(0, "i1")
        self.builder.call("llvm.memcpy.p0.p0.i64", [target, source, self._bytes(count), volatile], "void")

    def read(self, value: Expr, source: Value) -> None:
        """Take the value from memory that has no padding."""
        if value.shape:
            self._copy(self.buffer(value), source, value.size)
        else:
            self.define(value, source.load())

    def write(self, target: Value, parts: list[Expr] | tuple[Expr, ...]) -> None:
        """Put scalars and buffers one after another."""
        for part in parts:
            if part.shape:
                self._copy(target, self.buffer(part), part.size)
            else:
                target.store(as_double(self.scalar(part)))
            target = target.offset(self.memory.size(part.size))
