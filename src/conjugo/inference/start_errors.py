"""Saying why a model has no point at which to start."""

from collections.abc import Mapping

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError, listed
from conjugo.model import Factor, Observation, Structure
from conjugo.model.checks import first_place
from conjugo.model.space import first_draw
from conjugo.model.structure import Term
from conjugo.reduce import Plan
from conjugo.reduce.latent.rule import LatentStep
from conjugo.results import Posterior, Sample


def _advice(term: Term, position: tuple[int, ...], values: Mapping[str, ir.Array]) -> str:
    if isinstance(term, Factor):
        return "Check that the term is finite wherever the priors allow the parameters to be."
    found = []
    if isinstance(term, Observation):
        found.append(f"the value is {ir.describe_numbers(term.value.value[position])}")
    for name, argument in term.distribution.arguments.items():
        if isinstance(argument, ir.Expr) and ir.broadcasts_to(argument.shape, term.pointwise.shape):
            number = np.broadcast_to(ir.evaluate([argument], values)[0], term.pointwise.shape)[position]
            found.append(f"{name} is {number:.6g}")
    return (
        f"There {', '.join(found) or 'nothing stands out'}. Check that {term.distribution!r} allows this, "
        "and give each parameter a prior that keeps it in range, such as HalfNormal for a scale."
    )


def start_error(structure: Structure, values: Mapping[str, ir.Array]) -> ConjugoError:
    """The error that names the first variable and row whose density, or else gradient, is not finite."""
    terms = [term for term in structure.terms if all(expr.variables <= values.keys() for expr in term.inputs)]
    terms = [term for term in terms if not ir.is_absent(*term.inputs)]
    for term in (term for term in terms if term.pointwise.variables <= values.keys()):
        (density,) = ir.evaluate([term.pointwise], values)
        if not np.isfinite(density).all():
            position, place = first_place(~np.isfinite(density))
            return ConjugoError(
                f"No starting point was found: the log density of {term.name} is {density[position]}{place}. "
                + _advice(term, position, values)
            )
    for name in values.keys() & structure.parameters.keys():
        for term in (term for term in terms if term.pointwise.variables <= values.keys()):
            (slope,) = ir.evaluate(ir.gradient(term.pointwise, [structure.parameters[name].symbol]), values)
            if not np.isfinite(slope).all():
                return ConjugoError(
                    f"No starting point was found: the density of {term.name} has no finite derivative in "
                    f"{name}{first_place(~np.isfinite(slope))[1]}. Look for a root or a logarithm of zero."
                )
    return ConjugoError(
        "No starting point with a finite density was found. Check the data's scale and the priors."
    )


def _undetermined(plan: Plan, point: Mapping[str, ir.Array]) -> list[str]:
    """The flat variables of a sparse factor that failed though every term is finite, and so is singular."""
    steps = [one for one in plan.steps if isinstance(one, LatentStep)]
    failed = [
        one for step in steps for one in step.solved.system.parameters if np.isnan(point[one.name]).any()
    ]
    flat = [one.name for one in failed if not one.distribution.proper]
    zeros = {one.name: np.zeros(one.shape) for one in failed}
    return flat if flat and np.isfinite(ir.evaluate([plan.model.log_joint], {**point, **zeros})[0]) else []


def failed_start(plan: Plan, values: Mapping[str, ir.Array]) -> ConjugoError:
    """The same, from one draw of a plan's reduced parameters, in terms of the model that the user wrote."""
    posterior = Posterior(plan, Sample(1, 1, 0, values=values))
    with np.errstate(all="ignore"):
        restored = posterior.values(plan.model.parameters)
    point = first_draw(restored)
    if flat := _undetermined(plan, point):
        return ConjugoError(
            f"The posterior is improper: the data do not determine all of {listed(flat, 5)} under flat "
            "priors, as when a predictor is a combination of others, or an intercept stands beside a free "
            "level. Use proper priors, or remove a term."
        )
    return start_error(plan.model, point)


def impossible_data(names: list[str], cause: ConjugoError) -> ConjugoError:
    return ConjugoError(
        f"The data have probability zero at every value of {', '.join(names)} that was tried. Check that "
        f"the priors allow values that could give these data. {cause}"
    )
