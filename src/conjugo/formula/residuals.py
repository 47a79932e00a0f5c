"""Correlated residuals of several normal or Student responses, which brms calls rescor."""

import itertools
from typing import TYPE_CHECKING

from conjugo import ir
from conjugo.distributions import LKJ, Distribution, MultivariateNormal, MultivariateStudentT
from conjugo.errors import ConjugoError
from conjugo.formula.response import Response
from conjugo.formula.syntax import RESCOR, Node, branch, plain_arguments
from conjugo.formula.terms import Term
from conjugo.formula.variables import literal
from conjugo.ir import Expr

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.specification import Formula

_MOST_CORRELATED = 30
Parts = list[tuple[Node, Node]]


def _without_setting(right: Node) -> Node:
    if right.kind != "sum" or not any(node.calls(RESCOR) for node in right.parts):
        return right
    kept = [
        (sign, node) for sign, node in zip(right.value, right.parts, strict=True) if not node.calls(RESCOR)
    ]
    text = " ".join(f"{sign} {node.text}" for sign, node in kept).removeprefix("+ ")
    return branch("sum", text, [sign for sign, _ in kept], *(node for _, node in kept))


def read_rescor(parts: Parts) -> tuple[Parts, bool | None]:
    """The parts without set_rescor(), which is a part of its own or is added to one, and what it says."""
    calls = [node for _, right in parts for node in right.walk() if node.calls(RESCOR)]
    settings = [literal(plain_arguments(call, 1)[0]) for call in calls]
    others = [(left, _without_setting(right)) for left, right in parts if not left.calls(RESCOR)]
    is_stray = any(node.calls(RESCOR) for _, right in others for node in right.walk())
    if is_stray or not others or settings not in ([], [True], [False]):
        raise ConjugoError(f"Write {RESCOR} once, as in 'mvbind(y1, y2) ~ x; {RESCOR}(FALSE)'.")
    return others, bool(settings[0]) if settings else None


def _obstacle(formula: "Formula") -> str | None:
    """Why the residuals cannot be correlated."""
    responses = formula.responses
    if {one.family.name for one in responses} not in ({"normal"}, {"student"}):
        return "they are not all normal or all Student"
    if len(responses) > _MOST_CORRELATED:
        return f"there are over {_MOST_CORRELATED} of them"
    if len({one.input_name("weights") for one in responses}) > 1:
        return "their weights differ"
    for one in responses:
        if not one.additions.keys() <= {"weights", "se"}:
            return f"{one.name} is censored, truncated or measured with error"
        if (one.name, "nu") in formula.predictors:
            return f"{one.name} has a formula for nu"
        if not set(one.node.columns).isdisjoint(formula.sources):
            return f"{one.name} is also a predictor"
    adjusting = (term for term in formula.terms if type(term).adjust is not Term.adjust)
    return next((f"of {term.text}" for term in adjusting), None)


def has_rescor(formula: "Formula", asked: bool | None) -> bool:
    """As in brms, they are correlated by default wherever they can be."""
    obstacle = _obstacle(formula) if len(formula.responses) > 1 else "there is only one"
    if asked and obstacle:
        raise ConjugoError(
            f"The responses cannot have correlated residuals, because {obstacle}. Remove {RESCOR}()."
        )
    return asked is not False and not obstacle


def rescor_notes(formula: "Formula") -> list[str]:
    if formula.rescor:
        return []
    obstacle = _obstacle(formula)
    return [f"The responses have independent residuals{f', because {obstacle}' if obstacle else ''}."]


def declare_correlations(builder: "Builder", responses: list[Response]) -> Expr:
    """Their matrix. Each is reported as in rescor(y1,y2)."""
    size = len(responses)
    places = itertools.combinations(range(size), 2)
    pairs = {f"rescor({responses[i].name},{responses[j].name})": (i, j) for i, j in places}
    priors = builder.priors
    given = {priors.find(key, size=size) for key in priors.keys(*pairs, "rescor")}
    prior = next(iter(given), LKJ(size, 1))
    if len(given) > 1 or not isinstance(prior, LKJ) or prior.event_shape != (size, size):
        raise ConjugoError(
            f"rescor is a {size} x {size} correlation matrix, which takes one prior such as LKJ({size}, 2)."
        )
    matrix = builder.model.param("_rescor", prior)
    for name, place in pairs.items():
        builder.model.derive(name, matrix[place])
        builder.described[name] = repr(prior)
    return matrix


def joined(distributions: list[Distribution], correlations: Expr) -> Distribution:
    """The multivariate family that has these normal or Student marginals."""
    *shared, locations, scales = zip(*(one.terms.values() for one in distributions), strict=True)
    location, scale = (ir.stack(parts, axis=-1) for parts in (locations, scales))
    factor = scale[..., None] * ir.cholesky(correlations)
    if shared:
        return MultivariateStudentT(shared[0][0], location, ir.gram(factor))
    return MultivariateNormal(location, chol=factor)
