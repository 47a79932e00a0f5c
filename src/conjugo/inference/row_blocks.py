"""A costly log density in blocks of rows, which spare cores evaluate beside a chain's own thread.

The blocks depend on the model alone, and are used on one core too, so that a seed's draws are the same on any
number of cores.
"""

import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.codegen import Instance, Program, compile_density
from conjugo.engines.threads import available_cores
from conjugo.inference.discrete import Unknowns
from conjugo.inference.options import Options
from conjugo.inference.rowwise import Rowwise
from conjugo.ir import Expr
from conjugo.model import Parameter
from conjugo.numerics import cost
from conjugo.numerics.targets import PythonInstance, PythonTarget, Target
from conjugo.reduce.discrete.elimination import checked_density

_FEWEST_ROWS = 64  # of a term in each block


class BlockedTarget:
    """The blocks are added in order, so the sum is the same to the last bit whichever thread found each."""

    def __init__(self, blocks: Sequence[Program], chains: int = 1, threads: int = 1) -> None:
        self.blocks, self.dimension = blocks, blocks[0].dimension
        spare = max(0, threads - chains)
        self._helpers = min(math.ceil(spare / chains), len(blocks) - 1)  # for one evaluation
        self._pool = ThreadPoolExecutor(max(1, spare))  # which starts threads only when it is given work

    def __reduce__(self) -> tuple[Any, ...]:
        """The cores of a cluster's worker are for its other tasks."""
        return BlockedTarget, (self.blocks,)

    def _evaluate(self, instances: list[Instance], position: np.ndarray) -> tuple[float, np.ndarray]:
        waiting = deque(enumerate(instances))
        values, gradients = np.empty(len(instances)), np.empty((len(instances), self.dimension))

        def work() -> None:
            with suppress(IndexError):
                while True:
                    at, instance = waiting.popleft()
                    values[at], gradients[at] = instance(position)

        helpers = [self._pool.submit(work) for _ in range(self._helpers)]
        try:
            work()
        finally:
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        with np.errstate(all="ignore"):
            return float(values.sum()), gradients.sum(axis=0)

    def instance(self) -> PythonInstance:
        instances = [block.instance() for block in self.blocks]
        return PythonTarget.of(
            lambda position: self._evaluate(instances, position), self.dimension
        ).instance()


def _densities(unknowns: Unknowns, count: int) -> list[Expr]:
    """They add up to the log density. The first has the terms that are not cut."""
    space, blocks = unknowns.space, [ir.constant(0)] * count
    for term in unknowns.structure.terms:
        density = checked_density(term)
        if isinstance(term, Parameter) or not density.ndim or len(density) < count * _FEWEST_ROWS:
            blocks[0] += density.sum()
            continue
        rowwise = Rowwise([density])
        for at, rows in enumerate(np.array_split(np.arange(len(density)), count)):
            blocks[at] += rowwise.at(rows)[0].sum()
    return [space.log_density(blocks[0]), *space.express(*blocks[1:])]


def row_blocks(unknowns: Unknowns, work: float) -> list[Program]:
    """None at all if the gradient's `work` is slight, or each block would repeat much of it."""
    count, free = cost.row_blocks(work), unknowns.space.free
    while count > 1:
        densities = _densities(unknowns, count)
        each = [ir.operations([density]) + unknowns.space.dimension for density in densities]
        if cost.blocks_pay(each, ir.operations([unknowns.log_density])):
            return [compile_density(density, free) for density in densities]
        count //= 4
    return []


def chain_target(unknowns: Unknowns, program: Program, options: Options) -> Target:
    """The `program`, or the same density in blocks."""
    if not (blocks := row_blocks(unknowns, program.work)):
        return program
    return BlockedTarget(blocks, options.chains, options.threads or available_cores())
