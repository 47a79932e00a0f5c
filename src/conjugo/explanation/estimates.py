"""The explanation of a point estimate: what was maximised and, for EM, its two steps."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from conjugo import ir
from conjugo.distributions import Bernoulli, Binomial, Flat, Mixture
from conjugo.distributions.hidden_markov import HiddenMarkov
from conjugo.errors import listed
from conjugo.explanation import formula as f
from conjugo.explanation.document import Equation, Explanation, Item, Section
from conjugo.explanation.integrals import normal_kernel
from conjugo.explanation.reading import expression, names, read_distribution
from conjugo.explanation.regression import Regression, matrices
from conjugo.explanation.sums import bayes_rule
from conjugo.explanation.updates import NOT_DERIVED, derive
from conjugo.explanation.workings import Context, Workings
from conjugo.inference.em.closed_forms import conjugate_update
from conjugo.inference.em.completion import Completion, is_flat
from conjugo.inference.em.estimation import EMEstimate
from conjugo.inference.estimates.estimate import Estimate
from conjugo.model import Parameter
from conjugo.reduce.conjugate.rows import Rows
from conjugo.reduce.conjugate.table import Kernel
from conjugo.reduce.discrete.elimination import is_whole
from conjugo.reduce.discrete.positions import as_written

_MOST_SECTIONS = 8


def _objective(estimate: Estimate) -> Section:
    model, level = estimate.model, estimate.level
    theta, seen = (
        f.listing(names(estimate.maximised) or [f.named("...")]),
        names(term.name for term in model.responses),
    )
    data = f.listing(seen or [f.named("data")])
    likelihood = f.density(data, [theta])
    items: list[Item] = []
    if removed := names(estimate.integrated):
        inner = f.listing(removed)
        is_sum = all(
            is_whole(model.parameters[name]) for name in estimate.integrated if name in model.parameters
        )
        joint = f.density(data, [inner, theta]) * f.density(inner, [theta])
        integral = f.written("sum" if is_sum else "integral", joint, inner)
        items += ["The other unknowns are integrated or summed out:", Equation(likelihood, [integral])]
    has_prior = (
        not all(is_flat(one) for one in estimate.delta.space.parameters) and "likelihood" not in level.height
    )
    objective = f.log(likelihood) + f.log(f.density(theta)) if has_prior else f.log(likelihood)
    items += [
        f"The estimate maximises the log {level.height}. At the maximum:",
        Equation(objective, [f.number(estimate.objective)]),
    ]
    items += [
        *([] if isinstance(estimate, EMEstimate) and estimate.hidden else level.account),
        *estimate.problems,
    ]
    return Section(level.title, items)


def _filled_in(rows: Rows, work: Workings) -> Iterator[Item]:
    distribution, y = rows.distribution, f.named(rows.name, per_row=True)
    if isinstance(distribution, Mixture):
        k = work.name("k")
        state = f.written("equal", replace(work.name("z"), per_row=True), k)
        joint = f.density(state) * f.density(y, [state])
        yield Equation(y, [read_distribution(distribution)], "~")
        yield "Each row's component z is hidden. Its weight in component k is:"
        yield Equation(f.density(state, [y]), [joint / f.written("sum", joint, k)])
    elif isinstance(distribution, HiddenMarkov):
        yield (
            f"The forward and backward recursions give the chance of each state of {rows.name} at each"
            " time, and the expected count of each transition. These weight the rows."
        )
    elif rows.censored is not None and rows.censored.value.any():
        yield (
            f"Each censored value of {rows.name} becomes one or more values z, with weights that add up to "
            "its own. Sums over them are expectations beyond its limit. Other rows keep their value."
        )
    elif isinstance(distribution, Bernoulli | Binomial):
        z, m = (replace(work.name(letter), per_row=True) for letter in "zm")
        height = f.written("call", m, text="phi")
        yield f"Each trial of {rows.name} is 1 when a hidden normal z, with mean m and sd 1, is above 0."
        yield Equation(m, [expression(distribution.terms["p"].args[0])])
        means = {
            1: m + height / f.written("call", m, text="Phi"),
            0: m - height / f.written("call", -m, text="Phi"),
        }
        for value, mean in means.items():
            yield Equation(
                f.written("call", f.given(z, [f.written("equal", y, f.number(value))]), text="E"), [mean]
            )
    else:
        yield (
            f"Each missing part of {rows.name} is replaced by its conditional mean, and adds its "
            "conditional covariance to the scatter."
        )


def _e_step(estimate: EMEstimate, completion: Completion, context: Context) -> Section:
    work, model = Workings(context), estimate.model
    data = f.listing(names(term.name for term in model.responses) or [f.named("data")])
    complete = f.log(
        f.density(f.written("commas", data, f.named("hidden")), [f.listing(names(estimate.maximised))])
    )
    items: list[Item] = [
        f"Q is an expectation over {listed(list(map(as_written, estimate.hidden)))}, given the data and "
        "the current estimates.",
        Equation(work.name("Q"), [f.written("call", complete, text="E")]),
    ]
    for name in [name for name in estimate.hidden if name in model.parameters][:_MOST_SECTIONS]:
        others = names(sorted(model.neighbours(name)))
        items += [
            f"The rows are repeated for each value of {as_written(name)}, and weighted by its probability:",
            bayes_rule(as_written(name), [data], others, Workings(context))[0],
        ]
    for rows in completion.split[:_MOST_SECTIONS]:
        items += _filled_in(rows, Workings(context))
    return Section("The E step", items)


def _mode(kernel: Kernel, context: Context) -> list[Item]:
    found = derive(kernel, kernel.rows, context)
    update, work = found.update, found.work
    assert update.mode is not None
    steps = update.steps or update.parameters
    items: list[Item] = [*found.scope(), *found.likelihoods(), *work.where([one.args[0] for one in steps])]
    items += map(work.definition, steps)
    return [*items, work.equation(f.named(kernel.parameter.name), update.mode)]


def _least_squares(parameters: list[Parameter], completion: Completion, context: Context) -> list[Item]:
    parameters = [replace(one, distribution=Flat()) if is_flat(one) else one for one in parameters]
    own = {one.name for one in parameters}
    children = [
        rows for rows in completion.rows if rows.distribution.variables & own and rows.name not in own
    ]
    with suppress(*NOT_DERIVED):
        if len(parameters) == 1:
            return _mode(normal_kernel(parameters[0], children), context)
    block = Regression(parameters, children, context, matrices(parameters, children, context.held))
    return [*block.statement(context), *block.solution(), Equation(block.subject, [block.m1])]


def _are_apart(members: list[str], completion: Completion) -> bool:
    return all(len(rows.variables & set(members)) <= 1 for rows in completion.rows)


def _first_element(parameter: Parameter, completion: Completion) -> tuple[Parameter, Completion] | None:
    """Where each set of rows reads one element of a vector, as components do: the first, with its rows."""
    symbol, prior = parameter.symbol, parameter.distribution
    if symbol.ndim != 1 or not is_flat(parameter) or prior.event_ndim:
        return None
    first = ir.variable(f"{parameter.name}[0]", (), symbol.attr.low, symbol.attr.high)
    found = [
        replace(
            rows,
            distribution=rows.distribution.map(lambda e, _: ir.replace([e], {symbol[0]: first})[0], False),
        )
        for rows in completion.rows
    ]
    own = [rows for rows in found if first.attr.name in rows.variables]
    if not own or prior.batch_shape or any(parameter.name in rows.variables for rows in own):
        return None
    return replace(parameter, symbol=first, dims=(), ordered=False), replace(completion, rows=own)


def _maximum(method: str, block: list[Parameter], completion: Completion, context: Context) -> list[Item]:
    if method == "numerical ascent":
        return []
    if len(block) == 1 and (one := _first_element(block[0], completion)):
        held = {**context.held, one[0].name: context.held[block[0].name][0]}
        items = _maximum(method, [one[0]], one[1], replace(context, held=held, point=lambda _: held))
        return items and [*items, "The other elements move in the same way."]
    if method == "least squares":
        return _least_squares(block, completion, context)
    kernel = conjugate_update(completion, block[0])
    return [] if kernel is None else _mode(kernel, context)


def _m_steps(estimate: EMEstimate, completion: Completion, context: Context) -> Iterator[Section]:
    parameters = estimate.model.parameters
    yield Section(
        "The M step",
        [
            "Each block of parameters moves to the maximum of Q, given the others. The numbers are "
            "those at the estimate, which the step leaves where it is."
        ],
    )
    for method, members in estimate.methods.items():
        blocks = [[parameters[name] for name in members]]
        if method == "a conjugate formula" or (method == "least squares" and _are_apart(members, completion)):
            blocks = [[one] for one in blocks[0]]
        for block in blocks[:_MOST_SECTIONS]:
            items: list[Item] = [f"Q is raised by {method}."]
            own = replace(context, prior="no prior, or a flat one") if all(map(is_flat, block)) else context
            with suppress(*NOT_DERIVED):
                items = _maximum(method, block, completion, own) or items
            yield Section(f"{listed([as_written(one.name) for one in block], 4)}: {method}", items)


def explain_estimate(estimate: Estimate) -> Explanation:
    sections = [_objective(estimate)]
    if isinstance(estimate, EMEstimate) and (completion := estimate.completion) is not None:
        held = dict(estimate.delta.point)
        expected = ir.evaluate(list(completion.expectations.values()), held)
        held |= {one.attr.name: value for one, value in zip(completion.expectations, expected, strict=True)}
        context = Context(estimate.model, lambda _: held, held, weights="each row's weight, from the E step")
        # A censored row's points are not its mean: their squares include its variance.
        censored = {rows.name for rows in completion.split if rows.censored is not None}
        context.aliases = {
            rows.value: f.named("z" if rows.name in censored else "E(z)")
            for rows in completion.rows
            if rows.value in completion.expectations
        }
        chains = {
            rows.name for rows in completion.split if isinstance(rows.distribution, Mixture | HiddenMarkov)
        }
        for rows in completion.rows:
            if (
                rows.name in chains
                and rows.value.op == "constant"
                and rows.weights in completion.expectations
            ):
                context.aliases[rows.value] = f.named("z")
        weighted = [
            replace(rows, weights=ir.fold(ir.substitute([rows.weights], held)[0])) for rows in completion.rows
        ]
        completion = replace(completion, rows=weighted)
        sections += [_e_step(estimate, completion, context), *_m_steps(estimate, completion, context)]
    return Explanation(sections)
