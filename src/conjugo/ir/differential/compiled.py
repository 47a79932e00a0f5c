"""A system as the solver takes it: its derivative and Jacobian in machine code, and its settings."""

import numpy as np

from conjugo import backends
from conjugo.ir.arrays import concatenate
from conjugo.ir.differential.scalars import unrolled
from conjugo.ir.differential.system import System
from conjugo.ir.elementwise import equal
from conjugo.ir.evaluation import operations
from conjugo.ir.expr import Expr, constant, is_fixed, walk
from conjugo.ir.kernels.ode import layout as at

_LONGEST_FORCED_STEP = 0.01
_MOST_IMPLICIT_COST = 100  # a large Jacobian is usually banded, and its factorisation skips the zeros


class _Function:
    def __init__(self, output: Expr, point: Expr) -> None:
        inputs, outputs = unrolled(output, point)
        self._program = backends.loaders["compiler"]().Program(inputs, constant(0), outputs)
        layout = self._program.layout
        in_scratch = np.zeros(len(layout.entries), np.int64)
        in_scratch[layout.scratch_entries] = 1
        head = [self._program.code.address("run"), len(layout.entries), layout.scratch_size]
        self.table = np.array([*head, *layout.entries, *in_scratch], np.int64)
        self.room = len(layout.entries) + layout.scratch_size


def _branches(expr: Expr) -> Expr | None:
    """Whole numbers that change where a node jumps or has a corner."""
    match expr.op:
        case "absolute":
            return expr.args[0] < 0
        case "maximum" | "minimum":
            return expr.args[0] < expr.args[1]
        case "max":
            return equal(expr.args[0], expr.args[0].max(expr.attr, keepdims=True))
    return expr if expr.operation.compares or expr.op == "floor" else None


def _linearisation(system: System) -> Expr:
    """The Jacobian, then a number that differs between the smooth pieces of the rate, or 0 if it has one."""
    piece, generator = constant(0), np.random.default_rng(0)
    for expr in walk([system.rate], stop=is_fixed):
        if expr.variables and (branches := _branches(expr)) is not None:
            piece += ((branches + 0.5) * generator.uniform(1, 2, branches.shape)).sum()
    return concatenate([system.jacobian.reshape(-1), piece])


def stage_work(system: System) -> int:
    """The operations in one stage of an explicit step."""
    written = system.written
    return 50 + (system.size // written.size) * (2 * operations([written.rate]) // 3 + 8 * written.size)


def _implicit_cost(system: System) -> float:
    """A step has 22 or 49 evaluations to an explicit one's 6, with 27 solutions and 6 factorisations."""
    block = system.written.size
    algebra = 27 * system.size * (2 * block + 10) + 2 * block**3
    return min(_MOST_IMPLICIT_COST, ((49 if system.base else 22) + algebra / stage_work(system)) / 6)


def _settings(system: System) -> np.ndarray:
    control, head = system.control, np.zeros(at.SETTINGS)
    head[[at.SIZE, at.BLOCK, at.WIDTH]] = system.size, system.written.size, system.width
    head[[at.SWITCHES, at.JUMP_SIZE]] = system.switches, system.base.size if system.base else 0
    head[[at.RTOL, at.ATOL]] = control.rtol, -1 if control.atol is None else control.atol
    head[at.MAX_STEPS], head[at.IMPLICIT_COST] = control.max_steps, _implicit_cost(system)
    head[at.LONGEST_STEP] = _LONGEST_FORCED_STEP if control.forced else 1
    columns = np.full(system.size // system.written.size, -1)
    for first_order in system.lineage[1:2]:
        columns[1 : 1 + len(first_order.columns)] = first_order.columns
    return np.concatenate([head, system.jumps, system.seeds, columns])


class Compiled:
    """`addresses` are the solver's arguments, and `room` its work space beyond one number for each row."""

    def __init__(self, system: System) -> None:
        written = system.written
        self._rate = _Function(system.rate, system.point)
        self._jacobian = written.kept("jacobian", lambda: _Function(_linearisation(written), written.point))
        self._settings = _settings(system)
        self.addresses = [one.ctypes.data for one in (self._settings, self._rate.table, self._jacobian.table)]
        vectors = at.VECTORS * system.size + system.point.size
        matrices = (2 * written.size + 1) * written.size + 1
        self.room = self._rate.room + self._jacobian.room + at.PROGRESS + system.switches + vectors + matrices

    @classmethod
    def of(cls, system: System) -> "Compiled":
        return system.kept("compiled", lambda: cls(system))
