"""What a model's structure says about the shape of its density.

A *curve* is a node in which rows of data and unknowns meet inside a nonlinear function, as in sin(w * t),
maximum(x - c, 0) or t < start. Its parameters can have many modes, as narrow as the rows allow.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, Mixture, PointMass, Simplex
from conjugo.distributions.domains import EXTENDED, LOG_RATE, REAL
from conjugo.distributions.halves import Half
from conjugo.distributions.hidden_markov import HiddenMarkov
from conjugo.distributions.horseshoe import has_local_scales
from conjugo.ir import Expr
from conjugo.ir.operation import Linear
from conjugo.model import Observation, Parameter, Structure
from conjugo.model.serial import as_single_rows, serial_responses
from conjugo.reduce.discrete.elimination import is_whole
from conjugo.reduce.epochs import Epochs, find_epochs

_Argument = tuple[Expr, bool]  # of a distribution or an added term, and whether it may be any real number

_OSCILLATING = ("sin", "cos")
_LOSSES = ("square", "absolute", "power")
_RESHAPING = ("reshape", "expand_dims", "broadcast_to", "broadcast_like")
_FEWEST_MEASURED = 10  # a shorter vector with a centre for each element holds coefficients
_FEWEST_ROWS = 3  # of a curve that is written one row at a time


@dataclass(frozen=True, eq=False)
class Geometry:
    """A `regular` model has linear predictors, links and light tails, and so one mode given its scales."""

    model: Structure
    regular: bool
    mixture: bool
    curves: tuple[Expr, ...]
    discontinuous: frozenset[str]  # the parameters at which a curve jumps
    narrow_parameters: frozenset[str]  # or oscillates, whose modes no climb from afar is likely to find

    @property
    def waves(self) -> list[Expr]:
        return [one for one in self.curves if one.op in _OSCILLATING]

    @cached_property
    def epochs(self) -> Epochs:
        return find_epochs(self.model, self.waves)

    @property
    def curve_parameters(self) -> frozenset[str]:
        return frozenset().union(*(curve.variables for curve in self.curves))


def distributions_within(distribution: Distribution) -> Iterator[Distribution]:
    yield distribution
    for value in distribution.arguments.values():
        for part in value if isinstance(value, tuple) else [value]:
            yield from distributions_within(part) if isinstance(part, Distribution) else ()


def all_observations(model: Structure) -> list[Observation]:
    """The model's own, and the densities of data within its added terms."""
    densities = (pair for term in model.factors if term.outline for pair in term.outline.densities)
    inner = [Observation("", distribution, value) for distribution, value in densities if not value.variables]
    return [*model.observations, *inner]


def _is_hurdle(term: Observation) -> bool:
    """Whether each value shows its component, so that the likelihood is a product of two plain ones."""
    mixture = term.distribution
    if not isinstance(mixture, Mixture) or has_rival_components(mixture) or term.censored is not None:
        return False
    points = [one for one in mixture.arguments["components"] if isinstance(one, PointMass)]
    top = max((one.support.bounds().high for one in points), default=np.inf)
    rests = (one for one in mixture.arguments["components"] if not isinstance(one, PointMass))
    return not any(one.has_atoms and one.support.bounds().low <= top for one in rests)


def _without_hurdles(distributions: Iterable[Distribution], model: Structure) -> list[Distribution]:
    hurdles = {id(term.distribution) for term in model.observations if _is_hurdle(term)}
    return [one for one in distributions if id(one) not in hurdles]


def weights_summed_by_hand(model: Structure) -> list[Parameter]:
    """The simplexes that weight other unknowns in a sum, of which an added term takes the logarithm."""
    simplexes = {name for name, one in model.parameters.items() if isinstance(one.support, Simplex)}
    nodes = ir.walk([term.pointwise for term in model.factors if simplexes], stop=ir.is_fixed)
    logged = ir.walk([node.args[0] for node in nodes if node.op == "log"], stop=ir.is_fixed)
    sums = [node for node in logged if node.op in ("matmul", "sum")]
    sums += [node for node in nodes if node.op == "logsumexp"]
    read = ir.variables_in(node for node in sums if len(node.variables) > 1)
    return [model.parameters[name] for name in sorted(simplexes & read)]


def is_mixture(model: Structure) -> bool:
    if any(term.outline and term.outline.mixes for term in model.factors) or weights_summed_by_hand(model):
        return True
    parts = (part for term in model.observations for part in distributions_within(term.distribution))
    return any(isinstance(part, Mixture | HiddenMarkov) for part in _without_hurdles(parts, model)) or any(
        map(is_whole, model.parameters.values())
    )


def has_rival_components(distribution: Distribution) -> bool:
    """Point masses beside one other component, as in zero inflation, can never swap places with it."""
    if not isinstance(distribution, Mixture):
        return isinstance(distribution, HiddenMarkov)
    return sum(not isinstance(one, PointMass) for one in distribution.arguments["components"]) > 1


def has_components(model: Structure) -> bool:
    """Whether it is a mixture of more than zero inflation."""
    parts = (part for term in model.observations for part in distributions_within(term.distribution))
    return any(map(has_rival_components, parts)) or any(map(is_whole, model.parameters.values()))


def _splits_conflicts(distribution: Distribution) -> bool:
    """Whether terms that disagree give two modes, and not one between them. Scales are scanned anyway."""
    heavy_tailed = distribution.heavy_tailed and not isinstance(distribution, Half)
    return heavy_tailed or isinstance(distribution, Mixture)


def _is_increasing(node: Expr) -> bool:
    return getattr(node.operation, "increasing_from", None) is not None and not _jumps(node)


def _jumps(node: Expr) -> bool:
    return node.operation.compares or node.op == "floor"


def _is_product(node: Expr) -> bool:
    return node.operation.linear is Linear.EACH or node.op == "divide"


def is_signed_product(node: Expr) -> bool:
    """Whether this multiplies unknowns that can each be negative."""
    return _is_product(node) and all(arg.variables and ir.bounds(arg).low < 0 for arg in node.args)


def _is_regular(node: Expr) -> bool:
    if _is_product(node):
        return not is_signed_product(node)
    if node.op == "where":
        return not node.args[0].variables
    return (
        node.operation.linear is not Linear.NONE
        or _is_increasing(node)
        or node.op in ("variable", "cholesky")
    )


def _unguarded(node: Expr) -> tuple[Expr, ...]:
    """A node's arguments, less a condition that only keeps the density to its support."""
    if node.op == "where" and any(arg.literal == -np.inf for arg in node.args[1:]):
        return node.args[1:]
    return node.args


class _Rows:
    """One pass over the nodes, which finds the curves.

    `means` are the nodes within a distribution's real argument, where no function is a link or a loss.
    Fixed arrays of `least` elements or more count as rows.
    """

    def __init__(self, nodes: list[Expr], means: set[Expr], least: int) -> None:
        self._means, self._least = means, least
        self.varying: set[Expr] = set()  # those in which rows of data have met an unknown
        self.inside: dict[Expr, frozenset[str]] = {}  # for a node built on curves, their parameters
        self.predictors: set[Expr] = set()  # sums of curves and other terms, which links and losses then take
        self.curves: dict[Expr, Expr] = {}  # each with the part whose shape matters
        for node in nodes:
            self._visit(node)

    def _visit(self, node: Expr) -> None:
        args = _unguarded(node)
        has_rows = any(ir.is_fixed(arg) and arg.size >= self._least for arg in args)
        meets = has_rows and (node.operation.elementwise or node.op == "matmul")
        if not meets and self.varying.isdisjoint(args):
            return
        self.varying.add(node)
        curved = [arg for arg in args if arg in self.inside]
        inside = frozenset().union(*(self.inside[arg] for arg in curved))
        on_predictor = not self.predictors.isdisjoint(args)
        shape = self._nonlinear_part(node)
        if shape is not None and not (on_predictor and self._is_link_or_loss(node)):
            self.curves[node], inside = shape, inside | shape.variables
        elif (
            len(curved) > 1 and node.variables == inside and not on_predictor
        ):  # such as a window's two edges
            self.curves[node] = node
        elif on_predictor or (curved and self._adds_other_term(node)):
            self.predictors.add(node)
        if inside:
            self.inside[node] = inside

    def _is_link_or_loss(self, node: Expr) -> bool:
        return node not in self._means and (_is_increasing(node) or node.op in _LOSSES)

    def _nonlinear_part(self, node: Expr) -> Expr | None:
        if node.op == "divide":
            return 1 / node.args[1] if node.args[1] in self.varying else None
        return node if node.operation.elementwise and node.operation.linear is Linear.NONE else None

    def _adds_other_term(self, node: Expr) -> bool:
        others = (arg for arg in node.args if arg not in self.inside)
        return node.op in ("add", "subtract") and any(arg.variables or arg.size > 1 for arg in others)

    def is_link(self, expr: Expr) -> bool:
        """Whether this is a monotone function of one linear predictor."""
        if expr not in self.inside:
            return True
        moving = [arg for arg in expr.args if arg in self.varying]
        shifts = expr.op in ("add", "subtract") and any(
            arg.variables for arg in expr.args if arg not in self.varying
        )
        monotone = _is_increasing(expr) or expr.operation.linear is not Linear.NONE
        return len(moving) == 1 and monotone and not shifts and self.is_link(moving[0])


def _reached(roots: list[Expr]) -> set[Expr]:
    found, waiting = set[Expr](), list(roots)
    while waiting:
        if (node := waiting.pop()) not in found and node.variables:
            found.add(node)
            waiting += _unguarded(node)
    return found


def _curves(arguments: list[_Argument], means: set[Expr], least: int) -> tuple[list[Expr], dict[Expr, Expr]]:
    """Every nonlinear node that meets rows, and the shapes of those that are to be scanned."""
    nodes = ir.walk([one for one, _ in arguments], stop=ir.is_fixed)
    rows = _Rows([node for node in nodes if node.variables], means, least)
    # A link keeps a parameter in its range. The same function as a normal mean is a curve.
    reached = _reached([one for one, real in arguments if real or not rows.is_link(one)])
    found = [node for node in rows.curves if node in reached]
    nested = _reached([arg for node in found for arg in node.args if arg not in rows.predictors])
    return found, {node: rows.curves[node] for node in found if node not in nested or node.op in _OSCILLATING}


def _single_rows(arguments: list[_Argument], means: set[Expr]) -> tuple[list[Expr], list[Expr]]:
    """The same for rows that are written one at a time, whose like nodes are stacked into one curve."""
    found, shapes = _curves([(one, real) for one, real in arguments if one.size == 1], means, 1)
    alike = defaultdict[tuple[str, frozenset[str]], list[Expr]](list)
    for node, shape in shapes.items():
        if shape.size == 1:
            alike[node.op, shape.variables].append(shape.reshape(()))
    curves = [ir.stack(rows) for rows in alike.values() if len(rows) >= _FEWEST_ROWS]
    read = frozenset().union(*(curve.variables for curve in curves))
    return [node for node in found if node.variables <= read], curves


def _is_trajectory(node: Expr, model: Structure) -> bool:
    """Whether a recurrence runs on its parameters alone. One that reads the responses corrects its errors."""
    if node.op != "scan_output" or node.size < _FEWEST_ROWS:
        return False
    (loop,) = node.args
    sequences = loop.attr.split(loop.args)[1]
    if not all(ir.is_fixed(one) and not ir.is_absent(one) for one in sequences):
        return False
    responses = [term.value.value for term in model.observations if not ir.is_absent(term.value)]
    data = [one.value for one in sequences if np.ptp(one.value.astype(float))]
    return not any(np.isin(one, response).mean() > 0.5 for one in data for response in responses)


def _unstacked(expr: Expr) -> list[Expr]:
    """The arrays that were put side by side in this one, as the weights of a mixture are."""
    if expr.op == "concatenate":
        return [part for arg in expr.args for part in _unstacked(arg)]
    return _unstacked(expr.args[0]) if expr.op in _RESHAPING else [expr]


def _arguments(distribution: Distribution) -> list[_Argument]:
    """Bounded arguments that share a factor, as in Beta(c * p, c * (1 - p)), only respell those factors."""
    real, bounded = list[Expr](), list[Expr]()
    for role, one in distribution.arguments.items():
        if isinstance(one, Expr) and distribution.domains[role] in (REAL, EXTENDED, LOG_RATE):
            real.append(one)
        elif isinstance(one, Expr):
            bounded += _unstacked(one)
    factors = {one: one.args if one.op in ("multiply", "divide") else (one,) for one in bounded}
    uses = Counter(factor for own in factors.values() for factor in set(own) if factor.variables)
    links = (own if any(uses[factor] > 1 for factor in own) else [one] for one, own in factors.items())
    return [*((one, True) for one in real), *((link, False) for own in links for link in own)]


def _is_local(curve: Expr, model: Structure) -> bool:
    """Whether it only bends the local scales of a prior, as a horseshoe's slab does. No rows share those."""
    names = [name for name in curve.variables if has_local_scales(name)]
    return any(model.parameters[name].shape == curve.shape for name in names if name in model.parameters)


def has_position(curve: Expr) -> bool:
    """Whether unknowns set where a curve peaks, turns or jumps, and not only how fast it decays."""

    def places(node: Expr) -> bool:
        if _jumps(node) or node.op in _OSCILLATING:
            return True
        shifts = node.op in ("add", "subtract") and node.args[0].variables != node.args[1].variables
        low, high, _ = ir.bounds(node)
        return (shifts or (node.op == "log" and _is_product(node.args[0]))) and low < 0 < high

    nodes = ir.walk([curve], stop=ir.is_fixed)
    return curve.op != "log" and any(places(one) for one in nodes if one.variables and one.size > 1)


def _measurements(model: Structure) -> dict[str, Expr]:
    """For each vector of true values, the data that measure it: its prior's centre, or a response."""
    pairs = [(one.distribution, one.value) for one in all_observations(model)]
    pairs += [(one.distribution, one.symbol) for one in model.parameters.values()]
    found = {}
    for distribution, value in pairs:
        centre = distribution.terms.get("loc", value)
        true, data = (value, centre) if value.variables else (centre, value)
        alike = true.op == "variable" and true.shape == data.shape and true.size >= _FEWEST_MEASURED
        if alike and ir.is_fixed(data) and not (true.attr.integer or ir.is_absent(data)):
            seen = data.value[np.isfinite(data.value)]
            if seen.size and np.ptp(seen):
                filled = np.where(np.isfinite(data.value), data.value, seen.mean())
                found[true.attr.name] = ir.constant(filled)
    return found


def _measured_curves(
    model: Structure, arguments: list[_Argument], known: frozenset[str]
) -> tuple[list[Expr], dict[Expr, Expr]]:
    """Curves along a predictor that is measured with error, with the measurements in its place."""
    if not (measured := _measurements(model)):
        return [], {}
    exprs = ir.substitute([one for one, _ in arguments], measured)
    arguments = [(expr, real) for expr, (_, real) in zip(exprs, arguments, strict=True)]
    found, shapes = _curves(arguments, _reached([one for one, real in arguments if real]), 2)
    shapes = {node: one for node, one in shapes.items() if one.variables - known and has_position(one)}
    reached = _reached(list(shapes))
    return [node for node in found if node in reached], shapes


def geometry_of(model: Structure) -> Geometry:
    if serial_responses(model):  # the earlier residuals in a row's mean make no curve
        return replace(geometry_of(as_single_rows(model)), regular=False)
    outlines = [factor.outline for factor in model.factors if factor.outline]
    densities = [pair for outline in outlines for pair in outline.densities]
    whole = [(one.distribution, one.symbol) for one in model.parameters.values()]
    whole += [*((one.distribution, one.value) for one in model.observations), *densities]
    parts = [part for distribution, _ in whole for part in distributions_within(distribution)]
    arguments = [argument for part in parts for argument in _arguments(part)]
    arguments += [
        (curve, True) for one, x in whole for part in distributions_within(one) for curve in part.curves(x)
    ]
    arguments += [(value, True) for _, value in densities if value.variables]
    means = _reached([one for one, real in arguments if real])
    others = [(one, False) for outline in outlines for one in outline.others]
    others += [(factor.pointwise, True) for factor in model.factors if not factor.outline]
    arguments += others
    nodes = [node for node in ir.walk([one for one, _ in arguments], stop=ir.is_fixed) if node.variables]
    found, shapes = _curves(arguments, means, 2)
    singles, stacked = _single_rows(arguments, means)
    found += singles
    if not all(map(_is_regular, nodes)):
        more, theirs = _measured_curves(model, arguments, ir.variables_in(found))
        found, shapes = found + more, shapes | theirs
    trajectories = [node for node in nodes if node in means and _is_trajectory(node, model)]
    trajectories += [node for node in nodes if node.op == "ode"]
    unusual = others or any(map(_splits_conflicts, _without_hurdles(parts, model)))
    mixture = is_mixture(model)
    return Geometry(
        model,
        regular=not (unusual or mixture or found) and all(map(_is_regular, nodes)),
        mixture=mixture,
        curves=(*(one for one in shapes.values() if not _is_local(one, model)), *stacked, *trajectories),
        discontinuous=frozenset().union(*(node.variables for node in found if _jumps(node))),
        narrow_parameters=frozenset().union(
            *(node.variables for node in found if _jumps(node) or node.op in _OSCILLATING)
        ),
    )
