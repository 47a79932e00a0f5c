"""Matching a variable and its children against the table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, Truncated
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.model import Factor, Parameter, Structure
from conjugo.model.structure import Declarations
from conjugo.reduce.conjugate.links import ONE, ZERO, Link, NotConjugateError, everywhere, removed, trace
from conjugo.reduce.conjugate.means import NormalKernel
from conjugo.reduce.conjugate.multivariate import VectorMeanKernel, WishartKernel
from conjugo.reduce.conjugate.probabilities import BetaKernel, DirichletKernel
from conjugo.reduce.conjugate.rows import Remnant, Rows
from conjugo.reduce.conjugate.scales import GammaKernel, ParetoKernel
from conjugo.reduce.conjugate.sums import Groups
from conjugo.reduce.conjugate.table import Child, ImproperError, Kernel, Match

KERNELS: tuple[type[Kernel], ...] = (
    BetaKernel,
    DirichletKernel,
    GammaKernel,
    ParetoKernel,
    NormalKernel,
    VectorMeanKernel,
    WishartKernel,
)


def _used(link: Link, kernel: type[Kernel]) -> Link:
    """Rows that multiply the variable by 0 and add something else do not read it."""
    harmless = link.shift is ZERO or (kernel.is_location and ir.is_fixed(link.shift))
    if harmless or link.scale.variables or link.scale.value.all():
        return link
    return replace(link, used=ir.fold(link.used * (link.scale != 0)))


def _check_censoring(rows: Rows, child: Child, live: np.ndarray) -> None:
    if rows.censored is None or everywhere(rows.censored.value == 0, live):
        return
    if child.survival is None or not everywhere(rows.censored.value >= 0, live):
        raise NotConjugateError(
            f"{rows.label} is censored, and only exponential, Weibull and geometric times censored "
            "on the right stay conjugate"
        )


def match(kernel: type[Kernel], symbol: Expr, rows: Rows) -> Match:
    """How these rows read the variable. Raises NotConjugateError if the kernel has no entry for that."""
    name, distribution = symbol.attr.name, rows.distribution
    if isinstance(distribution, Truncated):
        raise NotConjugateError(f"{rows.name} is truncated, which is not conjugate; it is without the limits")
    if (child := kernel.children.get(type(distribution))) is None:
        families = [family.__name__ for family in kernel.children if not issubclass(family, Remnant)]
        raise NotConjugateError(
            f"its prior is not conjugate to {rows.label}, only to {', '.join(families)} rows"
        )
    terms = kernel.terms_of(distribution)
    roles = [key for key, term in terms.items() if name in term.variables]
    if roles != [child.role]:
        raise NotConjugateError(
            f"it is in the {' and the '.join(roles)} of {rows.label}, but its prior is conjugate only to "
            f"a variable that is in the {child.role} alone"
        )
    if rows.partly_missing:
        raise NotConjugateError(f"some rows of {rows.name} are partly missing; whole rows are conjugate")
    try:
        link = _used(trace(terms[child.role], symbol, kernel.event_ndim), kernel)
    except NotConjugateError as error:
        remedy = "to make it conjugate, give that term a prior of its own"
        raise NotConjugateError(f"in the {child.role} of {rows.label}, {error}; {remedy}") from None
    groups = Groups(link.index, ir.fold(rows.weights * link.used), rows.shape, link.batch)
    _check_censoring(rows, child, groups.live)
    found = Match(rows, child, terms, link, groups)
    kernel.check(found)
    return found


def leftover(kernel: type[Kernel], symbol: Expr, found: Match) -> Rows | None:
    """The rows that do not read the variable, written without it."""
    rows, stand_in = found.rows, kernel.stand_in(symbol)
    if found.link.used is ONE:
        return None
    rest = replace(rows, weights=ir.fold(rows.weights * (1 - found.link.used)))
    if rest.empty:
        return None
    freed = rows.distribution.map(lambda expr, _: removed(expr, symbol, stand_in), check=False)
    return replace(rest, distribution=freed)


def kernels_of(parameter: Parameter) -> list[tuple[type[Kernel], tuple[Expr, ...]]]:
    """The kernels that a variable's prior has, each with its parameters."""
    prior = parameter.distribution
    found = [
        (kernel, kernel.priors[type(prior)](prior.terms))
        for kernel in KERNELS
        if type(prior) in kernel.priors and len(parameter.shape) >= kernel.event_ndim
    ]
    return [(kernel, values) for kernel, values in found if values is not None]


def _other_prior(parameter: Parameter, children: Sequence[Rows]) -> NotConjugateError:
    """The refusal of a prior that is not in the table, with the priors that these children would accept."""
    problem = f"its {parameter.distribution.family} prior is not conjugate to {children[0].label}"
    for kernel in KERNELS:
        if len(parameter.shape) < kernel.event_ndim:
            continue
        try:
            matches = [match(kernel, parameter.symbol, rows) for rows in children]
        except NotConjugateError:
            continue
        return NotConjugateError(f"{problem}; {kernel.suggestion(matches[0])} would be")
    return NotConjugateError(f"{problem}, nor is any other as it enters there")


def improper(parameter: Parameter, structure: Declarations, wrong: np.ndarray, problem: str) -> ConjugoError:
    position = np.unravel_index(wrong.argmax(), wrong.shape)
    labels = structure.labels(parameter.dims)
    key = ",".join(
        str(at if names is None else names[at]) for at, names in zip(position, labels, strict=False)
    )
    count = int(wrong.sum())
    more = f" (and of {count - 1:,} more)" if count > 1 else ""
    return ConjugoError(
        f"The posterior of {parameter.name}{f'[{key}]' if key else ''}{more} is improper: its prior "
        f"{parameter.distribution!r} is, and {problem}. Give it a proper prior, or more data."
    )


def update(
    parameter: Parameter, children: Sequence[Rows], structure: Declarations
) -> tuple[Kernel, list[Match]]:
    """The conjugate update of a variable by all of its children."""
    if not (candidates := kernels_of(parameter)):
        raise _other_prior(parameter, children)
    family = type(children[0].distribution)
    kernel, prior = next((pair for pair in candidates if family in pair[0].children), candidates[0])
    try:
        matches = [match(kernel, parameter.symbol, rows) for rows in children]
        return kernel(parameter, prior, matches), matches
    except ImproperError as error:
        raise improper(parameter, structure, error.wrong, str(error)) from None


def check_unconstrained(parameter: Parameter) -> None:
    if parameter.ordered:
        raise NotConjugateError("ordered=True ties its elements together; without it they may be conjugate")


def in_factor(factor: Factor) -> NotConjugateError:
    return NotConjugateError(
        f"it is in the term {factor.name}, whose form is unknown; write that as a prior or with m.observe"
    )


def full_conditional(structure: Structure, name: str) -> Distribution | str:
    """A variable's distribution given all the others, with independent elements; or why it has none.

    The parameters are expressions of the other unknowns. The batch shape broadcasts to the variable's.
    """
    parameter, children = structure.parameters[name], []
    try:
        check_unconstrained(parameter)
        for term in structure.children(name):
            if isinstance(term, Factor):
                raise in_factor(term)
            children.append(Rows.of(term))
        if children:
            return update(parameter, children, structure)[0].posterior
    except NotConjugateError as error:
        return str(error)
    if not parameter.distribution.proper:
        raise improper(parameter, structure, np.asarray(True), "no row informs it")
    return parameter.distribution
