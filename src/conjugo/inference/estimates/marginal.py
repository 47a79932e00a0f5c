"""Empirical Bayes and MAP-II, which maximise over some parameters and integrate out the rest."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError, unknown_name
from conjugo.inference.estimates.approximation import Approximation, Nested
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.inference.estimates.delta_method import DeltaMethod
from conjugo.inference.estimates.estimate import Estimate, Level, highest
from conjugo.inference.estimates.group_quadrature import MOST_EFFECTS, MOST_HERMITE_NODES
from conjugo.inference.estimates.hierarchy import default_hyper
from conjugo.inference.estimates.inner_modes import InnerModes
from conjugo.inference.estimates.irregularities import as_reported
from conjugo.inference.estimates.joint import prepared, require_likelihood, summing_plan
from conjugo.inference.estimates.nested import NestedLaplace
from conjugo.inference.estimates.rewriting import hold, without_priors
from conjugo.inference.estimates.search import Maximum, Objective, find_maximum
from conjugo.inference.estimates.singular import Covariances
from conjugo.inference.estimates.support import without_gaps
from conjugo.inference.fitting import fit_plan
from conjugo.inference.latent.laplace import SparseLaplace
from conjugo.inference.options import Options, check_count
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.native import one_blas_thread
from conjugo.numerics.optimiser import Function
from conjugo.reduce import Plan, make_plan
from conjugo.reduce.discrete.elimination import is_whole
from conjugo.reduce.epochs import Epochs
from conjugo.reduce.geometry import geometry_of, is_mixture
from conjugo.reduce.latent.rule import nested_system
from conjugo.reduce.plan import Substitution
from conjugo.results import Posterior

METHODS = ("auto", "laplace", "quadrature")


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
        name = as_reported(model, whole)[0]
        raise ConjugoError(f"{name} is discrete, so it is summed out, not maximised. To hold it, use fixed=.")
    return [name for name in model.parameters if name in names]


def _check_limits(model: Structure, names: list[str]) -> None:
    for name in names:
        support = model.parameters[name].support
        if sources := sorted(support.unconstrain(model.parameters[name].symbol).variables - set(names)):
            raise ConjugoError(
                f"The range of {name} depends on {sources[0]}, so hyper must name both or neither."
            )


class _Given:
    """The integrated unknowns, given a `position` of the maximised ones."""

    def __init__(self, plan: Plan, space: Coordinates, position: Array, nested: Nested | None) -> None:
        self.plan, self.position, self.nested = plan, position, nested
        self.values = space.at(position)

    def posterior(self, options: Options) -> Posterior:
        return fit_plan(make_plan(hold(self.plan.model, self.values), thorough=True), options)

    def conditional_mode(self, expr: Expr) -> tuple[Array, Array] | None:
        """The value and sd at the inner mode, of an expression whose unknowns were approximated there."""
        for step in self.plan.steps:
            (expr,) = ir.substitute([expr], step.values if isinstance(step, Substitution) else {})
        if self.nested is None or not expr.variables <= self.plan.reduced.parameters.keys():
            return None
        return self.nested.conditional(expr, self.position)

    @cached_property
    def _rough(self) -> Posterior:
        return self.posterior(Options(0, draws=200, chains=1, progress=False))

    def is_wider(self, name: str, sd: Array) -> np.ndarray:
        """Which elements have a much larger sd here than the one given."""
        inner = self.conditional_mode(self.plan.model.quantity(name))
        return np.asarray(sd < 0.4 * (inner[1] if inner else self._rough.marginal(name).sd()))


def _check_method(method: str, nodes: int | None) -> None:
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    if nodes is not None:
        check_count("nodes", nodes)
        if method != "quadrature" or nodes > MOST_HERMITE_NODES:
            raise ConjugoError(
                f'nodes= goes with method="quadrature", and can be at most {MOST_HERMITE_NODES}.'
            )


def _nested(reduced: Structure, space: Coordinates, epochs: Epochs) -> tuple[Nested, Function | None]:
    """The integral, and a quicker form of its Laplace approximation if the first is one for quadrature."""
    if (system := nested_system(reduced, space.values)) is None:
        return NestedLaplace(reduced, space, epochs), None
    sparse = SparseLaplace(reduced, space, system)
    return (sparse, None) if system.largest_group > MOST_EFFECTS else (NestedLaplace(reduced, space), sparse)


def _maximised(
    whole: Structure,
    plan: Plan,
    names: list[str],
    method: str,
    nodes: int | None,
    starts: int | None,
    seed: int,
) -> tuple[DeltaMethod, Nested | None, Approximation | None]:
    """The maximum, the integral that the plan left to do, and how that was approximated."""
    epochs = geometry_of(plan.model).epochs
    space = epochs.centred(Coordinates(plan.reduced.parameters[name] for name in names))

    def objective(function: Function | None) -> Objective:
        found = Objective(space, None if function else space.density(plan.reduced.terms), function)
        found.remembers = isinstance(function, SparseLaplace)
        if is_mixture(whole):  # elsewhere the effects that were integrated out may make up the rank
            found.covariances = Covariances(plan.model, space)
        return found

    def search(function: Function | None) -> Maximum:
        joint = names == list(whole.parameters)
        return find_maximum(whole, objective(function), count=starts, seed=seed, joint=joint)

    def climb(function: Function, start: Array) -> Maximum:
        return objective(function).climb(start)

    if plan.reduced.parameters.keys() <= set(names):
        return DeltaMethod(space, search(None)), None, None
    nested, quick = _nested(plan.reduced, space, epochs)
    if nested.exact:
        return DeltaMethod(space, search(quick or nested)), nested, None
    with np.errstate(all="ignore"):
        inner = InnerModes(whole, nested, seed) if isinstance(nested, NestedLaplace) else None
        approximation = Approximation(nested, method, nodes, search, climb, seed, quick)
        approximation.other_problems = inner.problems(approximation.maximum.position) if inner else []
    # One of several modes does not describe an effect, which is then read from its posterior.
    return (
        DeltaMethod(space, approximation.maximum),
        None if approximation.several_modes else nested,
        approximation,
    )


def marginal_mode(
    structure: Structure,
    hyper: str | Iterable[str] | None = None,
    *,
    priors: bool,
    fixed: Mapping[str, Any] | None = None,
    method: str = "auto",
    nodes: int | None = None,
    starts: int | None = None,
    seed: int = 0,
    title: str | None = None,
) -> Estimate:
    """See `Model.empirical_bayes` and, with `priors`, `Model.map2`."""
    _check_method(method, nodes)
    whole, held = prepared(structure, fixed)
    names = _chosen(structure, whole, hyper)
    if cases := without_gaps(structure, names):
        options: dict[str, Any] = {
            "method": method,
            "nodes": nodes,
            "starts": starts,
            "seed": seed,
            "title": title,
        }
        return highest(marginal_mode(case, names, priors=priors, fixed=fixed, **options) for case in cases)
    _check_limits(whole, names)
    if not priors:
        require_likelihood(whole)
    plan = summing_plan(whole if priors else without_priors(whole, names), names)
    with one_blas_thread():
        delta, nested, approximation = _maximised(whole, plan, names, method, nodes, starts, seed)
    space, position, ray = delta.space, delta.maximum.position, delta.maximum.ray
    given = _Given(plan, space, position, nested)
    # A spread that was much wider a step back from a limit is on its way to zero.
    behind = _Given(plan, space, position - 6 * ray / np.abs(ray).max(), nested) if ray.any() else None
    level = Level(
        title or ("MAP-II" if priors else "Empirical Bayes"),
        "marginal likelihood times hyperprior" if priors else "marginal likelihood",
        given.posterior,
        approximation.name if approximation else "exact",
        [approximation.account if approximation else "The marginal is exact."],
        approximation.problems if approximation else [],
        fixed=held,
        inner=given.conditional_mode,
        collapsed=behind.is_wider if behind else None,
    )
    return Estimate(whole, delta, level, seed)
