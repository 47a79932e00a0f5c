"""Replacing `Jeffreys()` and `Reference()` by the priors that they stand for."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conjugo import ir
from conjugo.distributions import Dirichlet, Distribution, Flat, HalfFlat, Simplex, Support, Uniform
from conjugo.distributions.objective import FlatRange, Jeffreys, ObjectivePrior, PowerLaw, Reference
from conjugo.errors import ConjugoError, listed
from conjugo.ir import Expr
from conjugo.model import Factor, Observation, Parameter, Structure
from conjugo.model.draft import Draft
from conjugo.reduce.objective.information import InformationBlock, data_as_constants, information
from conjugo.reduce.objective.recognition import SCALES, Point, PriorProbe, at, is_separable, recognise
from conjugo.reduce.objective.roles import role_support, unwrapped
from conjugo.reduce.plan import Reduction

_BY_HAND = "Give it a prior by name, such as cj.Flat(), cj.PowerLaw(-1) or cj.Beta(0.5, 0.5)."
_STEPS = frozenset({"less", "less_equal", "floor", "maximum", "minimum"})


@dataclass(frozen=True, eq=False)
class PriorFactor(Factor):
    """A term that belongs to the prior, so that maximum likelihood leaves it out."""


def _refusal(parameter: Parameter, reason: str, remedy: str = _BY_HAND) -> ConjugoError:
    return ConjugoError(
        f"{parameter.name} cannot have the prior {parameter.distribution!r}: {reason}. {remedy}"
    )


def _scaled_effects(parameter: Parameter, child: Observation, structure: Structure) -> str | None:
    """The standardised effects of which this is the scale, in a hierarchy that is written non-centred."""
    for node in ir.walk(child.distribution.inputs):
        for scale, effects in (node.args, node.args[::-1]) if node.op == "multiply" else ():
            source = unwrapped(effects)
            if scale.variables == {parameter.name} and source.op == "variable" and source.size > 1:
                prior = structure.parameters[source.attr.name].distribution
                if "loc" in prior.terms:
                    return str(source.attr.name)
    return None


def _check_child(parameter: Parameter, child: Observation) -> None:
    dist, name = child.distribution, parameter.name
    if dist.information is None:
        raise _refusal(parameter, f"the Fisher information of {child.name}'s {dist.family} is not available")
    for term in dist.information_omits:
        if name in dist.terms[term].variables:
            words = {"chol": "covariance", "r": "dispersion"}.get(term, term)
            raise _refusal(parameter, f"the Fisher information of a {dist.family}'s {words} is not available")
    if dist.event_ndim and np.isnan(child.value.value[child.counts > 0]).any():
        raise _refusal(parameter, f"some rows of {child.name} are only partly observed")
    series = set(ir.leaves([child.value]).values())
    lags = [node for node in ir.walk(e for e in dist.inputs if e.variables) if node.op in ("slice", "take")]
    if isinstance(parameter.distribution, Jeffreys) and any(node.args[0] in series for node in lags):
        raise _refusal(parameter, f"{child.name} depends on its own rows, so the information is not a sum")


def _children(parameter: Parameter, structure: Structure) -> list[Observation]:
    """The responses that inform a parameter. Any other use of it is refused."""
    observations, proper = [], "Give it a proper prior, such as cj.HalfNormal(1) or cj.Normal(0, 10)."
    for child in structure.children(parameter.name):
        if isinstance(child, Factor):
            raise _refusal(parameter, f"the added term {child.name} has no known Fisher information")
        below = child.name if isinstance(child, Parameter) else _scaled_effects(parameter, child, structure)
        if below or not isinstance(child, Observation):
            raise _refusal(
                parameter,
                f"it is a hyperparameter of {below}, where such priors often leave the posterior improper",
                proper,
            )
        _check_child(parameter, child)
        observations.append(child)
    if not observations:
        raise _refusal(parameter, "no response depends on it", "Use it in m.observe. Or: " + proper.lower())
    return observations


def _regular_point(blocks: Sequence[InformationBlock], probe: PriorProbe) -> tuple[Point, list[np.ndarray]]:
    """A point where the information is far from singular, and the groups of each block that have any."""
    names = frozenset().union(
        *(part.variables for block in blocks for part in (block.pivots, *block.symbols))
    )
    for scale in SCALES * 2:
        point, informed = probe.point(names, scale), []
        for block in blocks:
            diagonal, pivots = at(block.diagonal, point), at(block.pivots, point)
            used = (diagonal != 0).any(-1) if block.by_group else np.array(True)
            regular = (pivots > 1e-9 * diagonal) & (pivots > 1e-200) & (diagonal < 1e200)
            if not (used.any() and regular[used].all()):
                break
            informed.append(used)
        else:
            return point, informed
    raise ConjugoError(
        f"The Fisher information of {', '.join(map(repr, block.symbols))} is singular, so there is no "
        "Jeffreys prior: the rows cannot tell all the values apart. Remove a redundant predictor or an "
        "empty group, fix one category's logit at 0, or use proper priors."
    )


def _log_root(block: InformationBlock, informed: np.ndarray, probe: PriorProbe) -> Expr:
    pivots = block.pivots if informed.all() else block.pivots[informed]
    total = ir.log(pivots).sum()
    if any(isinstance(probe.supports[symbol.attr.name], Simplex) for symbol in block.symbols):
        if not block.by_group or len(block.symbols) > 1:
            raise ConjugoError(
                f"The probabilities in {', '.join(map(repr, block.symbols))} are mixed with other unknowns, "
                "so their Jeffreys prior is not available. Give them a Dirichlet prior."
            )
        # On the plane where they sum to 1, a diagonal form D has determinant det(D) * sum(1 / D).
        total += ir.log((1 / pivots).reshape(-1, block.symbols[0].shape[-1]).sum(-1)).sum()
    return 0.5 * total


def _flat_on(support: Support, shape: ir.Shape) -> Distribution:
    low, high, _ = support.bounds()
    if isinstance(support, Simplex):
        return Dirichlet(np.ones(shape[-1]))
    if math.isfinite(high - low):
        return Uniform(low, high)
    if high < math.inf:
        return FlatRange(high=high)
    return Flat() if low == -math.inf else FlatRange(low=low) if low else HalfFlat()


def _derive(
    group: Sequence[Parameter], observations: Sequence[Observation], probe: PriorProbe
) -> tuple[dict[str, Distribution], Expr]:
    """The priors that are standard families, and the log density of the other parameters."""
    blocks = information(observations, [parameter.symbol for parameter in group])
    base, masks = _regular_point(blocks, probe)
    roots = [_log_root(block, mask, probe) for block, mask in zip(blocks, masks, strict=True)]
    informed = {
        symbol.attr.name: np.broadcast_to(mask, symbol.size)
        for block, mask in zip(blocks, masks, strict=True)
        for symbol in block.symbols
    }
    inputs = ir.walk(expr for observation in observations for expr in observation.distribution.inputs)
    kinked = frozenset().union(*(node.variables for node in inputs if node.op in _STEPS))

    reading = defaultdict(list)
    for root in roots:
        for name in root.variables:
            reading[name].append(root)
    standard = {}
    for parameter in group:
        name = parameter.name
        own = ir.add_all(reading[name])
        derived = None if name in kinked else recognise(own, name, informed[name], base, probe)
        if not informed[name].all() and not (derived is not None and derived.proper):
            empty = int(informed[name].argmin())
            raise _refusal(
                parameter,
                f"its element {empty} (counting from 0) has no observed rows, so its "
                "posterior would be improper",
                "Drop that group, or use a proper prior.",
            )
        if derived is not None:
            standard[name] = derived
    rest = frozenset(informed) - standard.keys()
    density = ir.add_all(root for root in roots if root.variables & rest)
    if not is_separable(density, rest, base, probe):
        others = ", ".join(sorted(density.variables - informed.keys()))
        raise _refusal(
            next(parameter for parameter in group if parameter.name in rest),
            f"the shape of its Fisher information changes with {others}",
            "Give cj.Jeffreys() to all of these, for one joint prior, or give each a prior by name.",
        )
    fixed = {name: ir.constant(base[name]) for name in density.variables - rest}
    return standard, data_as_constants(*ir.substitute([density], fixed))[0]


def _check_censoring(
    parameter: Parameter, children: Sequence[Observation], derived: Distribution | None
) -> None:
    """The information depends on limits that uncensored rows do not record. A role does not."""
    by_role = isinstance(parameter.distribution, Reference) and derived in (Flat(), PowerLaw(-1))
    for child in children:
        if child.censored is not None and child.censored.value.any() and not by_role:
            raise _refusal(parameter, f"{child.name} is censored, which changes its Fisher information")


def _rule(
    parameter: Parameter, group: Sequence[Parameter], derived: Distribution | None, support: Support
) -> str:
    partners = listed((other.name for other in group if other is not parameter), 8)
    title = f"{parameter.distribution.family} prior" + (f", joint with {partners}" if partners else "")
    if isinstance(derived, PowerLaw):
        return f"{title}: {derived!r}, proportional to {parameter.name}^{derived.exponent:g}"
    if derived is not None:
        return f"{title}: {derived!r}"
    low, high, _ = support.bounds()
    return f"{title}: sqrt(det(Fisher information)) on ({low:g}, {high:g})"


def with_prior_rules(rules: Mapping[str, str], earlier: Mapping[str, str]) -> dict[str, str]:
    """A plan's rules, led by those of an earlier plan that say how the model's priors were derived."""
    titles = tuple(f"{kind.__name__} prior{mark}" for kind in (Jeffreys, Reference) for mark in ":,")
    merged = dict(rules)
    for name, text in earlier.items():
        derived = [part for part in text.split("; ") if part.startswith(titles)]
        if derived and not rules.get(name, "").startswith(titles):
            merged[name] = "; ".join(filter(None, [derived[0], rules.get(name)]))
    return merged


def resolve_priors(work: Reduction) -> None:
    """Each becomes a standard family where it is one, and otherwise a flat prior and a `PriorFactor`."""
    structure = work.structure
    wanted = [term for term in structure.parameters.values() if isinstance(term.distribution, ObjectivePrior)]
    if not wanted:
        return
    children = {parameter: _children(parameter, structure) for parameter in wanted}
    supports = {name: parameter.distribution.support for name, parameter in structure.parameters.items()}
    supports |= {parameter.name: role_support(parameter, children[parameter]) for parameter in wanted}
    probe = PriorProbe((parameter.symbol for parameter in structure.parameters.values()), supports)
    joint = [parameter for parameter in wanted if isinstance(parameter.distribution, Jeffreys)]
    alone = [[parameter] for parameter in wanted if not isinstance(parameter.distribution, Jeffreys)]
    draft, symbols, rules = Draft(structure), {}, {}
    for group in filter(None, [joint, *alone]):
        observations = list(dict.fromkeys(child for parameter in group for child in children[parameter]))
        standard, density = _derive(group, observations, probe)
        for parameter in group:
            name, derived = parameter.name, standard.get(parameter.name)
            _check_censoring(parameter, children[parameter], derived)
            prior = _flat_on(supports[name], parameter.shape) if derived is None else derived
            symbols[name] = ir.variable(name, parameter.shape, *prior.support.bounds())
            draft.add(replace(parameter, symbol=symbols[name], distribution=prior))
            rules[name] = _rule(parameter, group, derived, supports[name])
        if density.variables:
            label = f"{group[0].distribution.family} prior of {', '.join(sorted(density.variables))}"
            guarded = ir.where(density < math.inf, density, -math.inf)  # NaN where the matrix is singular
            draft.add(PriorFactor(label, guarded, normalised=False))
    work.apply(draft.structure.substitute(symbols), (), rules)
