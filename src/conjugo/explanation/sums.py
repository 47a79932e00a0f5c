"""Bayes' rule for a discrete unknown that was summed out."""

from collections.abc import Iterator, Sequence

import numpy as np

from conjugo import ir
from conjugo.errors import listed
from conjugo.explanation import formula as f
from conjugo.explanation.document import Equation, Item, Section, Table
from conjugo.explanation.formula import Formula
from conjugo.explanation.reading import data_of, names, read_distribution
from conjugo.explanation.workings import Context, Workings
from conjugo.ir.text import describe_numbers
from conjugo.reduce import Plan
from conjugo.reduce.discrete.chains import SummedChains
from conjugo.reduce.discrete.positions import as_written
from conjugo.reduce.discrete.steps import SummedOut

_MOST_VALUES = 12


def bayes_rule(
    name: str, seen: Sequence[Formula], others: Sequence[Formula], work: Workings
) -> tuple[Equation, Formula]:
    """The conditional distribution of a discrete unknown, and its denominator."""
    k, data = work.name("j" if name == "k" else "k"), f.listing(seen or [f.named("data")])
    state = f.written("equal", f.named(name), k)
    joint = f.density(state, others) * f.density(data, [state, *others])
    evidence = f.written("sum", joint, k)
    return Equation(f.density(state, [data, *others]), [joint / evidence]), evidence


def _table(step: SummedOut, plan: Plan) -> Iterator[Item]:
    """The most probable values. The likelihood is that of all the data, with every other unknown removed."""
    name = step.names[0]
    parameter = plan.model.parameters.get(name)
    if parameter is None or parameter.shape or parameter.distribution.variables or step.given:
        return
    values, logs = step.symbol.attr.low + np.arange(len(step.table)), step.table.value[:, 0]
    shown = np.sort(np.argsort(-logs, kind="stable")[:_MOST_VALUES])
    posterior = logs - ir.logsumexp(step.table).value
    priors = parameter.distribution.logpdf(values[shown])
    columns = {name: values[shown], "prior": np.exp(priors)}
    if not plan.reduced.parameters and all(one.normalised for one in plan.model.parameters.values()):
        with np.errstate(invalid="ignore"):
            likelihood = posterior[shown] + plan.reduced.log_joint.value - priors
        if np.nanmax(likelihood) > -20:
            columns |= {"likelihood": np.exp(likelihood), "product": np.exp(likelihood + priors)}
        else:
            columns["log likelihood"] = likelihood
    columns = {f"{key} " if at == 0 else key: column for at, (key, column) in enumerate(columns.items())}
    columns["posterior"] = np.exp(posterior[shown])
    if len(shown) < len(values):
        yield f"The {len(shown)} most probable of its {len(values):,} values:"
    cells = (
        ["" if np.isnan(one) else describe_numbers(one) for one in row]
        for row in np.transpose([*columns.values()])
    )
    yield Table([[key.strip() for key in columns], *cells])


def summed_out(step: SummedOut, plan: Plan, context: Context) -> Section:
    name, model = as_written(step.names[0]), plan.model
    seen, others = data_of(model), names(map(as_written, sorted(step.given)))
    rule, evidence = bayes_rule(name, seen, others, Workings(context))
    items: list[Item] = []
    if step.names[0] in model.parameters:
        items.append(Equation(f.named(name), [read_distribution(model.parameters[name].distribution)], "~"))
    how = plan.rules.get(step.names[0], "summed over its values").split("; ")[-1]
    items += [f"It is {how}. Bayes' rule gives:", rule, *_table(step, plan)]
    if step.table.shape[1] > 1:
        items.append("That holds for each block of its elements, with the rows that read that block.")
    else:
        items += [
            "The denominator is the marginal likelihood:",
            Equation(f.density(f.listing(seen), others), [evidence]),
        ]
    return Section(f"{name}: summed out", items)


def summed_chains(step: SummedChains, context: Context) -> Section:
    work = Workings(context)
    j, k, now = work.name("j"), work.name("k"), work.name("t")
    forward = work.name("alpha").text
    before, after = (f.written("call", *args, text=forward) for args in ((now - 1, j), (now, k)))
    move = f.density(k, [j]) * f.density(f.written("call", now, text="rows"), [k])
    items: list[Item] = [
        "Each element depends on the one before it, so the forward recursion sums over all paths. With j the "
        "value at step t - 1 and k that at step t:",
        Equation(after, [f.written("sum", before * move, j)]),
        "The likelihood is the sum of the last of these over k. A path is then drawn backwards.",
    ]
    return Section(f"{listed([as_written(name) for name in step.names], 4)}: summed out", items)
