"""Empirical Bayes and MAP-II, which maximise over some parameters and integrate out the rest."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError, unknown_name
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.inference.estimates.estimate import Estimate, Level
from conjugo.inference.estimates.hierarchy import default_hyper, variables_of
from conjugo.inference.estimates.joint import prepared, summing_plan
from conjugo.inference.estimates.nested import Laplace, Quadrature
from conjugo.inference.estimates.reading import Reading
from conjugo.inference.estimates.rewriting import hold, without_priors
from conjugo.inference.estimates.search import Mode, Objective, find_mode
from conjugo.inference.options import Options, check_count
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.reduce import Plan
from conjugo.reduce.discrete.elimination import is_whole
from conjugo.reduce.plan import Substitution
from conjugo.results import Posterior

METHODS = ("laplace", "quadrature")
_MOST_NODES = 100


def _chosen(structure: Structure, model: Structure, hyper: str | Iterable[str] | None) -> list[str]:
    """The parameters to maximise. A derived name, such as a formula's correlation, stands for its sources."""
    if hyper is None:
        return [name for name in default_hyper(structure) if name in model.parameters]
    if not isinstance(hyper, Iterable):
        raise ConjugoError(f"hyper takes names, such as ['tau', 'sigma'], not {hyper!r}.")
    names = {
        source
        for name in ([hyper] if isinstance(hyper, str) else hyper)
        for source in model.quantity(name).variables
    }
    if whole := [name for name in names if is_whole(model.parameters[name])]:
        raise ConjugoError(
            f"{whole[0]} is discrete, so it is summed out, not maximised. To hold it, use fixed=."
        )
    return [name for name in model.parameters if name in names]


def _check_limits(model: Structure, names: list[str]) -> None:
    for name in names:
        support = model.parameters[name].support
        if sources := sorted(support.unconstrain(model.parameters[name].symbol).variables - set(names)):
            raise ConjugoError(
                f"The range of {name} depends on {sources[0]}, so hyper must name both or neither."
            )


class _Given:
    """The integrated unknowns, given the maximised ones."""

    def __init__(self, plan: Plan, reading: Reading, nested: Laplace | None) -> None:
        self.plan, self.reading, self.nested = plan, reading, nested

    def _model_at(self, position: Array) -> Structure:
        values = self.reading.space.constrain(position[None])
        return hold(self.plan.model, {name: rows[0] for name, rows in values.items()})

    def posterior(self, options: Options) -> Posterior:
        from conjugo.inference.fitting import fit_plan
        from conjugo.reduce import make_plan

        return fit_plan(make_plan(self._model_at(self.reading.summit.position), thorough=True), options)

    @cached_property
    def _reading(self) -> Reading | None:
        if self.nested is None:
            return None
        position, space = self.reading.summit.position, self.nested.space
        if (summit := self.nested.summit(position)) is None:
            return None
        return Reading(space, Mode(summit, np.zeros(space.dimension, bool)), given=self.reading.point)

    def conditional_mode(self, expr: Expr) -> tuple[Array, Array] | None:
        """The value and sd at the inner mode, of an expression whose unknowns were approximated there."""
        for step in self.plan.steps:
            (expr,) = ir.substitute([expr], step.values if isinstance(step, Substitution) else {})
        if not expr.variables <= self.plan.reduced.parameters.keys() or self._reading is None:
            return None
        measured = self._reading.measure(expr)
        return measured.value, measured.se

    @cached_property
    def _behind(self) -> Posterior:
        """The posterior a step back from the limit."""
        from conjugo.inference.fitting import fit_plan
        from conjugo.reduce import make_plan

        summit = self.reading.summit
        model = self._model_at(summit.position - summit.escape * (6 / np.abs(summit.escape).max()))
        return fit_plan(make_plan(model, thorough=True), Options(0, draws=200, chains=1, progress=False))

    def collapsed(self, name: str, sd: Array) -> np.ndarray:
        """Which elements have a spread that is still shrinking on the way to the limit."""
        if not self.reading.summit.escape.any():
            return np.zeros(np.shape(sd), bool)
        return np.asarray(sd < 0.4 * self._behind.marginal(name).sd())


def _nested(plan: Plan, space: Coordinates, method: str, nodes: int | None) -> Laplace | None:
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    if nodes is not None:
        check_count("nodes", nodes)
        if method != "quadrature" or nodes > _MOST_NODES:
            raise ConjugoError(f'nodes= goes with method="quadrature", and can be at most {_MOST_NODES}.')
    if plan.reduced.parameters.keys() <= space.values.keys():
        return None
    return Laplace(plan.reduced, space) if method == "laplace" else Quadrature(plan.reduced, space, nodes)


def _account(nested: Laplace | None) -> str:
    if isinstance(nested, Quadrature):
        return f"The integral over {nested.names} is by adaptive Gauss-Hermite quadrature with {nested.nodes} nodes."
    return (
        "The marginal is exact."
        if nested is None
        else f"The integral over {nested.names} is by Laplace's method."
    )


def marginal_mode(
    structure: Structure,
    hyper: str | Iterable[str] | None = None,
    *,
    priors: bool,
    fixed: Mapping[str, Any] | None = None,
    method: str = "laplace",
    nodes: int | None = None,
    starts: int | None = None,
    seed: int = 0,
) -> Estimate:
    """See `Model.empirical_bayes` and, with `priors`, `Model.map2`."""
    whole, held = prepared(structure, fixed)
    names = _chosen(structure, whole, hyper)
    _check_limits(whole, names)
    if not (priors or variables_of([*whole.observations, *whole.factors]) or whole.observations):
        raise ConjugoError("The model has no likelihood to maximise. Add a response with m.observe.")
    plan = summing_plan(whole if priors else without_priors(whole, names), names)
    space = Coordinates(plan.reduced.parameters[name] for name in names)
    nested = _nested(plan, space, method, nodes)
    objective = (
        Objective(space, function=nested) if nested else Objective(space, space.density(plan.reduced.terms))
    )
    reading = Reading(
        space, find_mode(whole, objective, count=starts, seed=seed, joint=names == list(whole.parameters))
    )
    given = _Given(plan, reading, nested)
    level = Level(
        "MAP-II" if priors else "Empirical Bayes",
        "marginal likelihood" + " times hyperprior" * priors,
        given.posterior,
        method if nested else "exact",
        [_account(nested)],
        fixed=held,
        inner=given.conditional_mode,
        collapsed=given.collapsed,
    )
    return Estimate(whole, reading, level, seed)
