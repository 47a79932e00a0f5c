"""The flat graph as one LLVM function: double run(const double* inputs, double* outputs, void* table)."""

from collections.abc import Sequence
from functools import partial

from conjugo import native
from conjugo.codegen.builder import Builder, Value
from conjugo.codegen.frame import Frame
from conjugo.codegen.loops import LoopEmitter
from conjugo.codegen.memory import AddressTable, Memory
from conjugo.codegen.operations import as_double, as_position, emit_operation
from conjugo.codegen.recurrences import emit_scan
from conjugo.codegen.schedule import Loop, schedule
from conjugo.ir import Expr


def _emit_step(frame: Frame, step: Expr, inputs: Value) -> None:
    memory = frame.memory
    match step.op:
        case "input":
            held, offset, in_place = step.attr
            source = (memory.held() if held else inputs).offset(memory.size(offset))
            (frame.place if in_place else frame.read)(step, source)
        case "window":
            frame.define(step, frame.buffer(step.args[0]).offset(memory.size(step.attr)).load())
        case "take":
            position = as_position(frame.scalar(step.args[1]), memory.size(step.args[0].size))
            frame.define(step, frame.buffer(step.args[0]).offset(position).load())
        case "concatenate":
            frame.write(frame.buffer(step), step.args)
        case "kernel":
            module, name, numbers, room = step.attr
            frame.place(step, memory.scratch(step.size + room))
            function = memory.address(native.load_library(module).address(name))
            buffers = [frame.buffer(value) for value in (step, *step.args)]
            frame.builder.call(function, [*buffers, *map(memory.size, numbers)], "double")
            frame.filled(step)
        case "bound" | "scan_output":
            pass  # the scan has placed these
        case op:
            frame.define(step, emit_operation(op, [frame.scalar(arg) for arg in step.args], inline=False))


def _emit_graph(frame: Frame, outputs: Sequence[Expr], inputs: Value) -> None:
    steps = schedule(outputs)
    for step in steps:
        if isinstance(step, Loop):
            LoopEmitter(frame, step).emit()
        elif step.op == "scan":
            wanted = [s for s in steps if isinstance(s, Expr) and s.op == "scan_output" and s.args[0] is step]
            emit_scan(frame, step, wanted, partial(_emit_graph, inputs=inputs))
        else:
            _emit_step(frame, step, inputs)


def emit_function(result: Expr, outputs: Sequence[Expr]) -> tuple[str, AddressTable]:
    """The source of a function that returns the scalar `result` and writes the buffers `outputs`."""
    builder = Builder()
    arguments = inputs, target, table = [builder.argument("ptr") for _ in range(3)]
    frame = Frame(builder, Memory(builder, table))
    _emit_graph(frame, [result, *outputs], inputs)
    frame.write(target, list(outputs))
    function = builder.define("run", arguments, as_double(frame.scalar(result)))
    return "\n".join([function, *builder.declarations.values()]), frame.memory.layout
