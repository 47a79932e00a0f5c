"""Running a BUGS program's two blocks, and making a model of what they leave."""

from collections.abc import Sequence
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
from conjugo.programs.tree import Block, Place, ProgramError

_READINGS = {False: "(1:n)-1, as in JAGS", True: "1:(n-1), as in WinBUGS"}


def from_bugs(program: PathArgument, data: Any = None, *, seed: int = 0) -> Model:
    """The model of a program in the BUGS language of JAGS, WinBUGS or NIMBLE.

    Args:
        program: The program's path, or its text.
        data: A dict, or the path of an R dump, a BUGS list or a JSON file. NaN and NA are missing values.
        seed: For random draws in a data block.

    Returns:
        An ordinary model.
    """
    check_count("seed", seed, 0, 2**53)
    parsed, given = parse_program(program), ProgramData(data)
    return (
        _read_unclear(program, parsed.unclear[0], given, seed)
        if parsed.unclear
        else _read(parsed, given, seed)
    )


def _read_unclear(program: PathArgument, place: Place, data: ProgramData, seed: int) -> Model:
    """A range such as 1:n-1 has the one meaning that is not an error, or else that of the data's dialect."""
    models, errors = [], []
    for as_winbugs in (True, False):
        note = f"{place}: a range such as 1:n-1 is read as {_READINGS[as_winbugs]}."
        try:
            models.append(_read(parse_program(program, as_winbugs=as_winbugs), data, seed, note))
        except ConjugoError as error:
            errors.append(error)
        if models and data.is_bugs_list:
            break
    if len(models) > 1:
        problem = f"One such as 1:n-1 may mean {' or '.join(_READINGS.values())}. Add brackets to say which."
        raise ProgramError(place, "in a range", problem)
    if not models:
        raise errors[0]
    return models[0]


def _read(program: Program, data: ProgramData, seed: int, *notes: str) -> Model:
    with np.errstate(all="ignore"), located(Block(program.start, ())):
        return _model(program, data, _run_data_block(program, data, seed), notes)


def _run_data_block(program: Program, data: ProgramData, seed: int) -> dict[str, np.ndarray]:
    layout = Layout(program.data, program.declared, data, {})
    Graph(layout, program.data, partial(simulate, layout, np.random.default_rng(seed))).compute()
    return {name: layout.arrays[name].value.value for name in layout.relations if name in layout.arrays}


def _model(program: Program, data: ProgramData, known: dict[str, np.ndarray], notes: Sequence[str]) -> Model:
    layout = Layout(program.model, program.declared, data, known)
    stochastic = Stochastic(layout)
    Graph(layout, program.model, stochastic).compute()
    parts = stochastic.parts()
    if not stochastic.declared:
        raise ConjugoError("Every stochastic node is observed, so the program has no unknowns.")
    values = {name: layout.arrays[name].value for name in layout.relations if name in layout.arrays}
    values = {name: stochastic.rewritten(value) for name, value in values.items() if value.variables}
    derived = {name: value for name, value in values.items() if name not in stochastic.declared}
    recovery = Recovery(stochastic.declared, normalised=True)
    model = Model(recovery.structure(parts, derived))
    ordered = [name for name, one in stochastic.declared.items() if one.ordered]
    notes = [*notes, *(f"{name} is read only through sort, so its draws are in order." for name in ordered)]
    order = sorted(values, key=lambda name: values[name].size)
    model.encoder = ProgramEncoder("BUGS", order, recovery.priors(model.structure), notes)
    return model
