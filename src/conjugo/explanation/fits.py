"""The explanation of a fit: its plan's steps in order, what they left, the predictive and the evidence."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from conjugo.errors import ConjugoError, listed
from conjugo.explanation import formula as f
from conjugo.explanation.conditionals import conditionals
from conjugo.explanation.document import Equation, Explanation, Item, Section
from conjugo.explanation.formula import Formula
from conjugo.explanation.integrals import Integrals
from conjugo.explanation.reading import data_of, expression, is_short, names, read_distribution
from conjugo.explanation.sums import summed_chains, summed_out
from conjugo.explanation.updates import NOT_DERIVED
from conjugo.explanation.workings import Context, Workings
from conjugo.inference.evidence.requirements import check_normalised
from conjugo.inference.gibbs.scheme import GibbsPlan
from conjugo.ir import Array
from conjugo.reduce.changes import Change
from conjugo.reduce.conjugate.pieces import Piecewise
from conjugo.reduce.conjugate.step import Conjugate
from conjugo.reduce.discrete.chains import SummedChains
from conjugo.reduce.discrete.elimination import is_whole
from conjugo.reduce.discrete.steps import SummedOut
from conjugo.reduce.gaussian.steps import NormalStep
from conjugo.reduce.gaussian.wide import WideStep
from conjugo.reduce.latent.rule import LatentStep
from conjugo.reduce.plan import Conditional, Plan, Step, Substitution
from conjugo.reduce.quadrature import QuadratureStep
from conjugo.results import Posterior
from conjugo.results.posterior import POINT_ESTIMATE
from conjugo.results.text import account

_MOST_SECTIONS, _MOST_LINES = 12, 10
_LONGEST_NAMES = 14  # characters


def _sentence(text: str) -> str:
    return f"{text.rstrip('.')}."


def _seen(plan: Plan) -> Formula:
    return f.listing(data_of(plan.model))


def _together(unknowns: Sequence[str], work: Workings, items: list[Item], letter: str = "phi") -> Formula:
    """Their names or, if those are long, one letter, whose definition is added to `items`."""
    shown = names(unknowns)
    if shown and sum(len(one.text) + 2 for one in shown) <= _LONGEST_NAMES:
        return f.listing(shown)
    items.append(Equation(whole := work.name(letter), [f.written("list", *shown)]))
    return whole


def _over(body: Formula, theta: Formula, unknowns: Sequence[str], plan: Plan) -> Formula:
    is_discrete = all(is_whole(plan.model.parameters[name]) for name in unknowns)
    return f.written("sum" if is_discrete else "integral", body, theta)


def _summaries(plan: Plan) -> Section:
    rules = [f"{name}: {_sentence(text)}" for name, status, text in plan.rows() if status == "observed"]
    same = ["The likelihood is the same at every value of the unknowns, so nothing is lost."]
    is_summarised = bool(rules) and plan.compact is not plan.model
    return Section("The rows", rules[:_MOST_LINES] + (same if is_summarised else []))


def _in_words(step: Step, plan: Plan) -> Section:
    """A step that has no derivation here, as the plan describes it."""
    known = [name for name in step.names if name in plan.model.parameters or name in plan.rules]
    items: list[Item] = [
        f"{name}: {_sentence(plan.rules[name])}" for name in known[:_MOST_LINES] if name in plan.rules
    ]
    if isinstance(step, Conditional) and known:
        left = f.given(f.named(known[0]), [_seen(plan), *names(sorted(step.given))])
        items.append(Equation(left, [read_distribution(step.distribution)], "~"))
    elif isinstance(step, Substitution):
        values = [(name, step.values[name]) for name in known[:_MOST_LINES]]
        readable = [(name, value) for name, value in values if is_short(value) and "..." not in repr(value)]
        items += [Equation(f.named(name), [expression(value)]) for name, value in readable]
    return Section(f"{listed(known, 4)}: {'removed' if step.removes else 'rewritten'}", items)


def _changed(step: Change, plan: Plan) -> Section:
    name, new = step.names[0], step.new.attr.name
    if name not in plan.model.parameters:
        return _in_words(step, plan)
    prior = Equation(f.named(name), [read_distribution(plan.model.parameters[name].distribution)], "~")
    why = (
        f"The rows read {name} only through {new}. The prior of that includes the Jacobian."
        if step.chain.stages
        else f"The likelihood is defined for only some values of {name}. Kept to those, it is called {new}."
    )
    return Section(f"{name}: a change of variable", [prior, why])


def _by_quadrature(step: QuadratureStep, plan: Plan, context: Context) -> Section:
    name, seen, items = step.names[0], _seen(plan), list[Item]()
    if name in plan.model.parameters:
        items.append(
            Equation(f.named(name), [read_distribution(plan.model.parameters[name].distribution)], "~")
        )
    effect, others = f.named(name), _together(sorted(step.given), Workings(context), items)
    integral = f.written("integral", f.density(seen, [effect, others]) * f.density(effect, [others]), effect)
    items += [
        "Given the other unknowns, each group's rows depend on one element of it alone. For each group:",
        Equation(f.density(seen, [others]), [integral]),
        "That has no closed form. The trapezoid rule takes it, once for each distinct group.",
    ]
    return Section(f"{name}: integrated numerically", items)


def _section(step: Step, integrals: Integrals) -> Section:
    with suppress(*NOT_DERIVED):
        match step:
            case Conjugate():
                return integrals.conjugate(step)
            case Piecewise():
                return integrals.piecewise(step)
            case Change():
                return _changed(step, integrals.plan)
            case NormalStep():
                return integrals.gaussian(step.solution)
            case LatentStep():
                return integrals.sparse(step)
            case WideStep():
                return integrals.wide(step)
            case QuadratureStep():
                return _by_quadrature(step, integrals.plan, integrals.context)
            case SummedChains():
                return summed_chains(step, integrals.context)
            case SummedOut():
                return summed_out(step, integrals.plan, integrals.context)
    return _in_words(step, integrals.plan)


def _steps(plan: Plan) -> list[Step]:
    """A linear-Gaussian block may come back in two steps, and is explained once."""
    return list(
        {step.solution if isinstance(step, NormalStep) else step: step for step in plan.steps}.values()
    )


def _closed_forms(plan: Plan, solved: set[str]) -> Section:
    lines: list[Item] = []
    for name in [name for name in plan.exact if name not in solved][:_MOST_LINES]:
        exact = plan.closed_form(plan.model.parameters[name].symbol)
        if exact is not None and not isinstance(plan.step_of(name), SummedOut):
            lines.append(Equation(f.given(f.named(name), [_seen(plan)]), [read_distribution(exact)], "~"))
    return Section("The posterior of each unknown alone", lines)


def _latent(plan: Plan, work: Workings) -> Iterator[Item]:
    assert plan.latent is not None
    system = plan.latent.system
    x, mode, curvature = work.name("x"), work.name("m"), work.name("Q")
    others = names(name for name in plan.reduced.parameters if name not in system.values)
    yield Equation(x, [f.written("list", *names(system.values))], note=f"{system.size:,} numbers")
    yield "These are latent Gaussian. Near their mode m, where the sparse curvature is Q:"
    near = f.distribution("MultivariateNormal", mode, precision=curvature)
    yield Equation(f.density(x, [_seen(plan), *others]), [near], "approx")


def _left(posterior: Posterior, context: Context) -> Section:
    plan, sample = posterior.plan, posterior.sample
    if not (left := plan.sampled):
        return Section("")
    items: list[Item] = []
    subject, seen = _together(left, Workings(context), items), _seen(plan)
    product = f.density(subject) * f.density(seen, [subject])
    items.append(Equation(f.density(subject, [seen]), [product], "propto"))
    reasons = [(name, plan.reasons[name]) for name in left[:_MOST_LINES] if name in plan.reasons]
    for reason in dict.fromkeys(reason for _, reason in reasons):
        items.append(f"{', '.join(name for name, own in reasons if own == reason)}: {_sentence(reason)}")
    if plan.latent is not None:
        items += _latent(plan, Workings(context))
        if sample.method == "latent":
            items.append("That normal only shapes the proposals, which the exact density accepts or rejects.")
    items += [line for line in account(posterior)[1:] if not line.startswith(" ")]
    if plan.integrated:
        items.append(f"Each draw is completed from the conditionals of {listed(plan.integrated, 6)}.")
    return Section("What is left to sample", items)


def _predictive(posterior: Posterior, predicted: set[str], context: Context) -> Section:
    plan, work = posterior.plan, Workings(context)
    terms = [
        term for term in plan.model.responses if term.name not in predicted and term.distribution.variables
    ]
    items: list[Item] = []
    for term in list({term.name: term for term in terms}.values())[:3]:
        read, row = sorted(term.distribution.variables), f.new(term.name)
        theta = _together(read, work, items, "theta")
        average = _over(f.density(row, [theta]) * f.density(theta, [_seen(plan)]), theta, read, plan)
        items.append(Equation(f.density(row, [_seen(plan)]), [average]))
    how = "fit.predict() takes this integral in closed form where there is one, and otherwise over the draws."
    return Section("The predictive", [*items, how] if items else [])


def _evidence(posterior: Posterior, pieces: list[float], context: Context) -> Section:
    plan, title, items = posterior.plan, "The evidence", list[Item]()
    if posterior.sample.from_point_estimate or not (plan.model.parameters and plan.model.observations):
        return Section(title, items)
    try:
        check_normalised(plan.model)
    except ConjugoError as error:
        return Section(title, [str(error)])
    seen = _seen(plan)
    if left := plan.sampled:
        theta = _together(left, Workings(context), items)
        integral = _over(f.density(theta) * f.density(seen, [theta]), theta, left, plan)
        items += [
            Equation(f.density(seen), [integral]),
            "fit.evidence() takes this integral numerically.",
        ]
    elif not plan.reduced.parameters:
        total = float(plan.reduced.log_joint.value)
        sides = [f.number(total)]
        if len(pieces) > 1 and math.isclose(math.fsum(pieces), total, rel_tol=1e-7, abs_tol=1e-9):
            terms = f.number(pieces[0])
            for piece in pieces[1:]:
                terms = f.written("add", terms, f.number(piece))
            sides.insert(0, terms)
        items += [
            "No unknown is left, so the evidence is exact.",
            Equation(f.log(f.density(seen)), sides),
        ]
    return Section(title, items)


def _limited(sections: Iterable[Section], count: int) -> list[Section]:
    more = [f"{count - _MOST_SECTIONS:,} more steps are not shown. fit.plan lists every variable."]
    return [
        *islice(sections, _MOST_SECTIONS),
        Section("The other steps", more if count > _MOST_SECTIONS else []),
    ]


def explain_fit(posterior: Posterior) -> Explanation:
    plan, model = posterior.plan, posterior.model

    def point(wanted: Iterable[str]) -> dict[str, Array]:
        return {name: draws[0] for name, draws in posterior.values(wanted).items()}

    context = Context(model, point)
    if not model.parameters:
        return Explanation([Section("Nothing to derive", ["The model has no unknowns."])])
    if not (model.observations or model.factors or plan.steps):
        how = [line for line in account(posterior)[1:] if not line.startswith(" ")]
        return Explanation(
            [Section("Nothing to derive", ["These draws come with no data to update by.", *how])]
        )
    integrals, steps = Integrals(plan, context), _steps(plan)
    sections = [Section("A point estimate", [POINT_ESTIMATE] if posterior.sample.from_point_estimate else [])]
    sections += [_summaries(plan), *_limited((_section(step, integrals) for step in steps), len(steps))]
    if isinstance(plan, GibbsPlan):
        count = 1 + len(plan.scheme.moves) + len(plan.scheme.enumerated)
        sections += _limited(conditionals(plan, context), count)
    sections += [
        _closed_forms(plan, integrals.solved),
        _left(posterior, context),
        _predictive(posterior, integrals.predicted, context),
        _evidence(posterior, integrals.pieces, context),
    ]
    return Explanation(sections)
