"""Running a BUGS program's two blocks, and making a model of what they leave."""

from functools import partial
from typing import Any

import numpy as np

from conjugo.api import Model
from conjugo.bugs.graph import Graph
from conjugo.bugs.layout import Layout
from conjugo.bugs.stochastic import Stochastic, simulate
from conjugo.bugs.syntax import Program, parse_program
from conjugo.errors import ConjugoError, check_count
from conjugo.files import PathArgument
from conjugo.programs.data import ProgramData
from conjugo.programs.encoder import ProgramEncoder
from conjugo.programs.interpreter import located
from conjugo.programs.recovery import Recovery
from conjugo.programs.tree import Block


def from_bugs(program: PathArgument, data: Any = None, *, seed: int = 0) -> Model:
    """The model of a program in the BUGS language of JAGS or WinBUGS.

    Args:
        program: Its path or its text.
        data: A dict, or the path of a JSON file, an R dump or a BUGS list.
        seed: Seeds random draws in a data block.

    Returns:
        An ordinary model.
    """
    check_count("seed", seed, 0, 2**53)
    parsed, given = parse_program(program), ProgramData(data)
    with np.errstate(all="ignore"), located(Block(parsed.start, ())):
        return _model(parsed, given, _run_data_block(parsed, given, seed))


def _run_data_block(program: Program, data: ProgramData, seed: int) -> dict[str, np.ndarray]:
    layout = Layout(program.data, program.declared, data, {})
    Graph(layout, program.data, partial(simulate, layout, np.random.default_rng(seed))).compute()
    return {name: layout.arrays[name].value.value for name in layout.relations if name in layout.arrays}


def _model(program: Program, data: ProgramData, known: dict[str, np.ndarray]) -> Model:
    layout = Layout(program.model, program.declared, data, known)
    stochastic = Stochastic(layout)
    Graph(layout, program.model, stochastic).compute()
    parts = stochastic.parts()
    if not stochastic.declared:
        raise ConjugoError("Every stochastic node is observed, so the program has no unknowns.")
    arrays = [layout.arrays[name] for name in layout.relations if name in layout.arrays]
    quantities = {one.name: one.value for one in arrays if ((one.owners >= 0) & ~one.given).any()}
    derived = {name: value for name, value in quantities.items() if name not in stochastic.declared}
    recovery = Recovery(stochastic.declared)
    model = Model(recovery.structure(parts, derived))
    order = sorted(quantities, key=lambda name: quantities[name].size)
    model.encoder = ProgramEncoder("BUGS", order, recovery.priors(model.structure))
    return model
