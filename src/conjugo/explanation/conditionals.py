"""The full conditionals that a Gibbs sampler draws from."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from conjugo import ir
from conjugo.errors import listed
from conjugo.explanation import formula as f
from conjugo.explanation.document import Equation, Item, Section
from conjugo.explanation.reading import names
from conjugo.explanation.regression import Regression, matrices
from conjugo.explanation.sums import bayes_rule
from conjugo.explanation.updates import NOT_DERIVED, derive
from conjugo.explanation.workings import Context, Workings
from conjugo.inference.gibbs.scheme import GibbsPlan
from conjugo.model import Factor, Parameter, Structure
from conjugo.reduce.conjugate import matching
from conjugo.reduce.conjugate.rows import Rows
from conjugo.reduce.gaussian.design import is_normal


def _children(model: Structure, unknowns: Sequence[str]) -> list[Rows] | None:
    terms = dict.fromkeys(term for name in unknowns for term in model.children(name))
    if any(isinstance(term, Factor) or ir.is_absent(*term.inputs) for term in terms):
        return None
    return [Rows.of(term) for term in terms if not isinstance(term, Factor) and term.name not in unknowns]


def _proportional(model: Structure, unknowns: Sequence[str], rule: str) -> Iterator[Item]:
    subject = f.listing(names(unknowns))
    parents = ir.variables_in(one for name in unknowns for one in model.parameters[name].inputs)
    children = [term.name for name in unknowns for term in model.children(name) if term.name not in unknowns]
    others = sorted(frozenset().union(*map(model.neighbours, unknowns)) - {*unknowns, *children})
    product = f.density(subject, names(sorted(parents - set(unknowns))))
    if children:
        product *= f.density(f.listing(names(children)), [subject, *names(others)])
    yield Equation(f.density(subject, names([*children, *others])), [product], "propto")
    yield f"Its step: {rule}."


def _continuous(plan: GibbsPlan, unknowns: list[str], text: str, context: Context) -> list[Item]:
    model = plan.reduced
    parameters: list[Parameter] = [model.parameters[name] for name in unknowns]
    children = _children(model, unknowns)
    if children and not text.startswith("slice"):
        with suppress(*NOT_DERIVED):
            if len(parameters) == 1 and not parameters[0].ordered:
                found = derive(matching.update(parameters[0], children, model)[0], children, context)
                return [*found.statement(), *found.posterior()]
        is_linear = "linear-Gaussian" in text and all(
            is_normal(term) for term in model.observations if term.distribution.variables & set(unknowns)
        )
        if is_linear:
            block = Regression(parameters, children, context, matrices(parameters, children, {}))
            others = frozenset().union(*map(model.neighbours, unknowns)) - {
                *unknowns,
                *(one.name for one in children),
            }
            return [*block.statement(context), *block.posterior(names(sorted(others)))]
    return list(_proportional(model, unknowns, text))


def conditionals(plan: GibbsPlan, context: Context) -> Iterator[Section]:
    yield Section(
        "Gibbs sampling", ["Each sweep draws every unknown in turn, given the newest values of the others."]
    )
    for move in plan.scheme.moves:
        unknowns = list(move.stored)
        yield Section(
            f"{listed(unknowns, 4)}: the full conditional", _continuous(plan, unknowns, move.text, context)
        )
    for name in plan.scheme.enumerated:
        children = [term.name for term in plan.reduced.children(name)]
        others = names(sorted(plan.reduced.neighbours(name) - set(children)))
        rule, _ = bayes_rule(name, names(children), others, Workings(context))
        yield Section(f"{name}: the full conditional", [rule, f"Its step: {plan.rules[name]}."])
