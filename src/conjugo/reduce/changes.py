"""A change of variable that makes a prior conjugate, as exp does for a flat prior on the logarithm of a rate.

The same step keeps a `Flat` rate or probability to the values that the likelihood allows. A change stands
only if the new variable is then integrated out, so it never alters what a sampler sees.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.distributions import (
    Beta,
    BetaPrime,
    Distribution,
    Flat,
    HalfFlat,
    Logistic,
    Lomax,
    Transformed,
    Truncated,
    Uniform,
)
from conjugo.distributions.conditions import columns
from conjugo.distributions.objective import FlatRange, PowerLaw
from conjugo.distributions.transformed import Power, Ratio
from conjugo.ir import Expr
from conjugo.model import Factor, Observation, Parameter, Structure
from conjugo.model.draft import Draft
from conjugo.model.structure import Term, variables_of
from conjugo.reduce.conjugate.links import ZERO, NotConjugateError, trace
from conjugo.reduce.conjugate.probabilities import BetaKernel
from conjugo.reduce.conjugate.scales import GammaKernel, ParetoKernel
from conjugo.reduce.conjugate.sums import Groups
from conjugo.reduce.monotone import Chain, Stage, chains
from conjugo.reduce.plan import Plan, Reduction, Substitution
from conjugo.reduce.scales import split_product

# The priors whose density, on some other scale, is that of a kernel.
_PRIORS = (Flat, HalfFlat, FlatRange, Uniform, PowerLaw, Logistic, BetaPrime, Lomax, Transformed, Truncated)
_FAMILIES = {*BetaKernel.children, *GammaKernel.children, *ParetoKernel.children}
_LINKS = {"logit", "cloglog", "log_rate", "dispersion"}
_LOCATIONS = {"mean", "mu", "loc"}


def _may_change(prior: Distribution) -> bool:
    if type(prior) is Beta:
        return all(term.literal == 1 for term in prior.terms.values())
    return type(prior) in _PRIORS


def _without_link(distribution: Distribution) -> Distribution:
    """Bernoulli(logit=x) as Bernoulli(expit(x)), and so on."""
    if _LINKS.isdisjoint(distribution.arguments) or distribution.terms.keys() - distribution.domains.keys():
        return distribution
    return distribution.from_arguments(distribution.terms, check=False)


def _holding(distribution: Distribution, name: str) -> dict[str, Expr]:
    return {key: value for key, value in distribution.arguments.items() if name in value.variables}


def _combined(expr: Expr) -> set[str]:
    """The variables that some entry reads together with another."""
    found: set[str] = set()

    def joins(node: Expr) -> bool:
        selects = node.op in ("where", "concatenate") or node.operation.rearranges
        return not selects and sum(bool(arg.variables) for arg in node.args) > 1

    for node in ir.walk([expr], stop=lambda node: len(node.variables) < 2 or joins(node)):
        if len(node.variables) > 1 and joins(node):
            found |= node.variables
    return found


def _ruled_out(term: Observation, model: Structure) -> frozenset[str]:
    """The variables that no change would make exact, given this response."""
    names, distribution = variables_of(term), term.distribution
    priors = [model.parameters[name].distribution for name in names]
    if type(distribution) not in _FAMILIES or not all(_may_change(one) or one.variables for one in priors):
        return names
    arguments = distribution.arguments.items()
    means = () if "dispersion" in distribution.arguments else _LOCATIONS
    return frozenset().union(
        *(expr.variables if key in means else _combined(expr) for key, expr in arguments)
    )


def _candidates(work: Reduction) -> list[str]:
    """Most models have none, which is found in one pass."""
    model = work.structure
    free = [one for one in model.parameters.values() if not (one.distribution.variables or one.ordered)]
    names = [one.name for one in free if _may_change(one.distribution) and one.name not in work.keep]
    ruled_out = set().union(*(_ruled_out(term, model) for term in model.observations)) if names else ()
    return [name for name in names if name not in ruled_out]


def _is_whole_variable(chain: Chain, symbol: Expr) -> bool:
    """Whether a chain starts from the variable, however that is rearranged."""
    source = chain.source
    while source.operation.rearranges:
        source = source.args[0]
    return source is symbol


def _function_read(symbol: Expr, children: Sequence[Observation]) -> Chain | None:
    """The function of a variable to take as the new one, or None if it needs no change."""
    name, start = symbol.attr.name, Chain.start(symbol)
    arguments = [expr for term in children for expr in _holding(term.distribution, name).values()]
    nodes = ir.walk(arguments, stop=lambda node: name not in node.variables)
    if start.low >= 0 and all(node.operation.rearranges for node in nodes if node.args and node.variables):
        return None
    own = {node: chain for node, chain in chains(*arguments).items() if _is_whole_variable(chain, symbol)}
    outermost = [*arguments, *(arg for node in nodes if node not in own for arg in node.args)]
    distinct = {own[node].stages for node in outermost if node in own}
    read = start.then(*distinct.pop()) if len(distinct) == 1 else None
    read = read or start
    if type(children[0].distribution) in BetaKernel.children:
        is_plain = not read.stages or read.is_complement
    else:
        exponents = [node.args[0] for node in nodes if node.op == "exp" and name in node.variables]
        if exponents and "exp" not in read.stages:
            return start.then("exp") if all(_is_offset(one, own) for one in exponents) else None
        stages = list(read.stages)
        while stages and _is_scaling(stages[-1]):
            stages.pop()
        read = start.then(*stages) or start
        is_plain = not stages
    if is_plain:
        return start if start.low < 0 else None
    return read


def _is_offset(expr: Expr, own: Container[Expr]) -> bool:
    """Whether it only adds data to the variable's `own` chains, as the logarithm of an exposure does."""
    nodes = ir.walk([expr], stop=lambda node: node in own or ir.is_fixed(node))
    others = (node for node in nodes if node.variables and node not in own)
    return all(
        node.op in ("add", "subtract", "negative", "where", "variable") or node.operation.rearranges
        for node in others
    )


def _is_scaling(stage: Stage) -> bool:
    """Whether it is a multiple of a power, which the table follows by itself."""
    if isinstance(stage, Ratio):
        return not (stage.b or stage.c) or not (stage.a or stage.d)
    return isinstance(stage, Power)


def _of_same_sign(expr: Expr) -> Iterator[Expr]:
    """An expression, and what it is a root or a reciprocal of."""
    yield expr
    data, rest = split_product(expr)
    is_reciprocal = rest.op == "divide" and rest.args[0].literal == 1
    if (rest.op == "sqrt" or is_reciprocal) and (data.value > 0).all():
        yield from _of_same_sign(rest.args[-1])


def _signed_parts(term: Observation, name: str) -> Iterator[Expr]:
    """Expressions that leave a row no density where they are negative."""
    distribution = term.distribution
    for key, expr in _holding(distribution, name).items():
        is_width = key == "high" and type(distribution) is Uniform
        if is_width:
            expr = expr - distribution.terms["low"]
        elif all(distribution.domains[key].elements(-1.0)):
            continue
        if not distribution.domains[key].event_ndim:
            yield from _of_same_sign(expr)
        elif expr.op == "concatenate":
            yield from columns(expr)


def _must_be_positive(symbol: Expr, children: Sequence[Observation]) -> bool:
    """Whether each element, if it were negative, would make some row impossible."""
    limited = np.zeros(symbol.shape, bool)
    for term in children:
        for expr in _signed_parts(term, symbol.attr.name):
            try:
                link = trace(expr, symbol)
            except NotConjugateError:
                continue
            if link.fixed:
                binding = ir.constant(term.counts) * link.used * (link.scale > 0) * (link.shift <= ZERO)
                limited |= Groups(link.index, ir.fold(binding), term.counts.shape, link.batch).touched
    return bool(limited.all())


class Change(Substitution):
    """A variable that is a monotone function of the `new` one, which is `chain` of it."""

    def __init__(self, symbol: Expr, chain: Chain, new: Expr) -> None:
        self.symbol, self.chain, self.new = symbol, chain, new
        super().__init__(
            {symbol.attr.name: chain.undone(new)}, ir.broadcast_to(chain.log_slope(new), new.shape).sum()
        )

    def rewrite(self, expr: Expr) -> Expr:
        """The expression in the new variable, which is read directly wherever that is possible."""
        if self.names[0] not in expr.variables:
            return expr
        direct = {self.symbol: self.values[self.names[0]]}
        for node, chain in chains(expr).items():
            if chain.stages == self.chain.stages and _is_whole_variable(chain, self.symbol):
                direct[node] = ir.replace([chain.source], {self.symbol: self.new})[0]
        return ir.replace([expr], direct)[0]

    def rewrite_distribution(self, distribution: Distribution) -> Distribution:
        if self.names[0] not in distribution.variables:
            return distribution
        return _without_link(distribution).map(lambda expr, _: self.rewrite(expr), check=False)

    def rewrite_term(self, term: Term) -> Term:
        if self.names[0] not in variables_of(term):
            return term
        if isinstance(term, Factor):
            return term.map(self.rewrite)
        return replace(term, distribution=self.rewrite_distribution(term.distribution))

    def closed_form(self, expr: Expr, plan: Plan) -> Distribution | None:
        return plan.closed_form(self.rewrite(expr))

    def predictive(self, distribution: Distribution, plan: Plan) -> Distribution | None:
        return plan.predictive(self.rewrite_distribution(distribution))


def _change(parameter: Parameter, model: Draft) -> tuple[Change, Parameter] | None:
    prior, symbol = parameter.distribution, parameter.symbol
    responses = [term for term in model.children(parameter.name) if isinstance(term, Observation)]
    children = [replace(term, distribution=_without_link(term.distribution)) for term in responses]
    if not children or prior.has_atoms or (chain := _function_read(symbol, children)) is None:
        return None
    if any(len(np.unique(limit.value)) > 1 for limit in prior.support.limits):  # type: ignore[attr-defined]
        return None
    name = _name(symbol, chain, model)
    if chain.low < 0:
        signed = Change(symbol, chain, ir.variable(name, symbol.shape))
        rows = [
            replace(term, distribution=signed.rewrite_distribution(term.distribution)) for term in children
        ]
        if chain.high <= 0 or not _must_be_positive(signed.new, rows):
            return None
    flat = FlatRange(low=max(chain.low, 0), high=chain.high if chain.high < np.inf else None)
    new = Parameter.declare(name, flat, symbol.shape, parameter.dims)
    return Change(symbol, chain, new.symbol), new


def _name(symbol: Expr, chain: Chain, model: Draft) -> str:
    name = repr(chain.applied(symbol)) if chain.stages else f"bounded {symbol!r}"
    while model.defines(name):
        name += "'"
    return name


def _apply(work: Reduction, parameter: Parameter, change: Change, new: Parameter) -> None:
    density = parameter.distribution.log_density(change.values[parameter.name]) + change.chain.log_slope(
        new.symbol
    )
    prior = [Factor(f"prior of {parameter.name}", ir.broadcast_to(density, parameter.shape))]
    children = work.draft.children(parameter.name)
    work.exchange([parameter, *children], [new, *map(change.rewrite_term, children), *prior], [change], {})


def change_variables(work: Reduction, integrations: Sequence[Callable[[Reduction], None]]) -> None:
    trial, changed = work, {}
    for name in _candidates(work):
        parameter = trial.draft.parameters[name]
        if (found := _change(parameter, trial.draft)) is not None:
            trial = work.branch() if trial is work else trial
            _apply(trial, parameter, *found)
            changed[name] = found[1].name
    if not changed:
        return
    for integrate in integrations:
        integrate(trial)
    if trial.latent is None and trial.structure.parameters.keys().isdisjoint(changed.values()):
        for name, new in changed.items():
            rule = f"written in {new}, {trial.rules.pop(new)}"
            trial.rules[name] = "; ".join(filter(None, [trial.rules.get(name), rule]))
            trial.reasons.pop(name, None)
        work.adopt(trial)
