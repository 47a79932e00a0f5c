"""A driver for E and M steps that the user writes."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, is_dataclass
from numbers import Real
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.inference.options import check_count
from conjugo.ir import Array
from conjugo.model import notebook
from conjugo.tables import as_numbers

_ROUNDING = 16 * float(np.finfo(float).eps)
_SLACK = 1e-11  # of the objective, for rounding in a long sum


@dataclass(frozen=True, eq=False)
class EMResult:
    """`estimate` is from the last M step. `trace` has the objective at the start and after each step."""

    estimate: Any
    trace: Array
    iterations: int
    converged: bool

    @property
    def objective(self) -> float | None:
        return float(self.trace[-1]) if len(self.trace) else None

    def __getitem__(self, key: Any) -> Any:
        return self.estimate[key]

    def __repr__(self) -> str:
        ending = "converged after" if self.converged else "had not converged after"
        height = "" if self.objective is None else f", with the objective at {self.objective:.10g}"
        return f"EM {ending} {self.iterations:,} steps{height}: {self.estimate!r}"

    def _repr_html_(self) -> str:
        return notebook.view(*str(self).split("\n"))


def _flat(parameters: Any) -> Array:
    """A copy of all the numbers, so that an M step may change its arrays in place."""
    if is_dataclass(parameters) and not isinstance(parameters, type):
        parameters = astuple(parameters)
    if isinstance(parameters, Mapping):
        parameters = [parameters[key] for key in sorted(parameters, key=str)]
    if isinstance(parameters, list | tuple):
        return np.concatenate([np.empty(0), *map(_flat, parameters)])
    return as_numbers("the parameters", parameters).ravel()


def _checked(parameters: Any, size: int, iteration: int) -> Array:
    numbers = _flat(parameters)
    if len(numbers) != size or not np.isfinite(numbers).all():
        noun = "number" if size == 1 else "numbers"
        raise ConjugoError(
            f"At step {iteration}, m_step returned {str(parameters)[:200]}, but it must return {size} finite "
            f"{noun}, arranged like the start. Has a component collapsed or emptied?"
        )
    return numbers


def _extend(trace: list[float], value: Any) -> None:
    numbers = as_numbers("the objective", value)
    if numbers.size != 1 or not numbers.item() < math.inf:
        raise ConjugoError(
            f"After {len(trace)} steps the objective is {str(value)[:200]}, but it must be one finite "
            "number. Sum it over the rows, and check that no component has collapsed."
        )
    if trace and numbers.item() < trace[-1] - _SLACK * (1 + abs(trace[-1])):
        raise ConjugoError(
            f"The objective fell at step {len(trace)}, from {trace[-1]:.12g} to {numbers.item():.12g}, which "
            "cannot happen in EM. Check the two steps, and that the objective is the log likelihood of the "
            "observed data, plus the log prior if the M step uses one."
        )
    trace.append(numbers.item())


def _settled(last: Array, before: Array, sizes: Array, tolerance: float) -> bool:
    """Whether each parameter's remaining moves, summed as a geometric series (Aitken), are small enough."""
    with np.errstate(all="ignore"):
        remaining = np.where(last < before, last / (1 - last / before), math.inf)
    return bool(((remaining <= tolerance * sizes) | (last <= _ROUNDING * sizes)).all())


def em(
    e_step: Callable[[Any], Any],
    m_step: Callable[[Any], Any],
    start: Any,
    objective: Callable[[Any], float] | None = None,
    *,
    tolerance: float = 1e-9,
    max_iterations: int = 100_000,
) -> EMResult:
    """Repeat `parameters = m_step(e_step(parameters))` until they settle.

    Args:
        e_step: A function from the parameters to whatever the M step needs.
        m_step: A function from that to new parameters.
        start: The first parameters: a number or an array, or a tuple, dict or dataclass of those.
        objective: The log of what is maximised, as a function of the parameters. If it ever falls, that is an
            error.
        tolerance: The movement still to come at which to stop, relative to each parameter's size.
        max_iterations: The most steps to take.

    Returns:
        The estimate and the trace of the objective.

    Examples:
        >>> result = cj.em(lambda t: 125 * t / (2 + t), lambda part: (part + 34) / (part + 72), 0.5)
        >>> round(result.estimate, 4)
        0.6268
    """
    check_count("max_iterations", max_iterations)
    if not (callable(e_step) and callable(m_step) and (objective is None or callable(objective))):
        raise ConjugoError("em takes the functions e_step and m_step, then the start, then any objective.")
    if not (isinstance(tolerance, Real) and tolerance >= 0):
        raise ConjugoError(f"tolerance must be a small number, such as 1e-9, not {tolerance!r}.")
    parameters, point, trace = start, _flat(start), list[float]()
    if not len(point) or not np.isfinite(point).all():
        raise ConjugoError(f"The start must hold finite numbers, but it is {str(start)[:200]}.")
    if objective is not None:
        _extend(trace, objective(parameters))
    before, farthest = np.zeros((2, len(point)))
    for iteration in range(1, max_iterations + 1):
        parameters = m_step(e_step(parameters))
        moved = _checked(parameters, len(point), iteration)
        if objective is not None:
            _extend(trace, objective(parameters))
        # A parameter that tends to 0 has no size of its own, so it keeps a little of what it had.
        last, farthest = np.abs(moved - point), np.maximum(farthest, np.abs(moved))
        sizes = np.maximum(np.abs(moved), 1e-3 * farthest)
        if _settled(last, before, sizes, tolerance):
            return EMResult(parameters, np.array(trace), iteration, converged=True)
        point, before = moved, last
    warnings.warn(f"EM had not converged after {max_iterations:,} steps. Raise max_iterations.", stacklevel=2)
    return EMResult(parameters, np.array(trace), max_iterations, converged=False)
