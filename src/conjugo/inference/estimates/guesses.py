"""Where climbs start, and whether one is enough."""

import itertools
from collections.abc import Iterator

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.inference.discrete import prior_draw
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.reduce.discrete.elimination import is_whole
from conjugo.reduce.gaussian.linear import linear_arguments

_MIXED = ("Mixture", "HiddenMarkov")
_HEAVY_TAILED = ("StudentT", "Cauchy", "MultivariateStudentT", "HalfCauchy", "HalfStudentT")
_LINKS = ("exp", "expit", "ndtr")
_ARITHMETIC = ("add", "subtract", "multiply", "divide", "power", "matmul")
_PRODUCTS = ("multiply", "matmul", "cholesky")
_MOST_ROWS = 2000


def laws_within(law: Distribution) -> Iterator[Distribution]:
    yield law
    for value in law.arguments.values():
        for part in value if isinstance(value, tuple) else [value]:
            yield from laws_within(part) if isinstance(part, Distribution) else ()


def is_mixture(model: Structure) -> bool:
    families = {law.family for term in model.observations for law in laws_within(term.distribution)}
    return not families.isdisjoint(_MIXED) or any(map(is_whole, model.parameters.values()))


def _is_linear(expr: Expr) -> bool:
    def active(part: Expr) -> bool:
        return bool(part.variables)

    nodes = ir.walk([expr], stop=ir.is_fixed)
    return all(linear_arguments(node, active) is not None for node in nodes if node.args and node.variables)


def _is_curve(expr: Expr) -> bool:
    """Whether predictors and unknowns meet inside a nonlinear function, as in sin(w * x) or a kernel."""
    meetings: set[Expr] = set()
    for node in (node for node in ir.walk([expr], stop=ir.is_fixed) if node.args and node.variables):
        predictors = node.op in _ARITHMETIC and any(ir.is_fixed(arg) and arg.size > 1 for arg in node.args)
        if not predictors and meetings.isdisjoint(node.args):
            continue
        meetings.add(node)
        if node.op not in _PRODUCTS and linear_arguments(node, lambda part: bool(part.variables)) is None:
            return True
    return False


def may_have_several_modes(model: Structure, *, joint: bool) -> bool:
    """False for generalised linear models. Unless the mode is `joint`, unknowns may multiply each other."""
    laws = [law for term in model.observations for law in laws_within(term.distribution)]
    if is_mixture(model) or any(law.family in _HEAVY_TAILED for law in laws):
        return True
    priors = [
        law
        for term in model.parameters.values()
        if term.symbol.attr.low < 0
        for law in laws_within(term.distribution)
    ]
    means = [
        expr.args[0] if expr.op in _LINKS and name != "loc" else expr
        for law in laws
        for name, expr in law.terms.items()
        if name not in ("scale", "chol")
    ]
    covariances = [law.terms["chol"] for law in (*laws, *priors) if "chol" in law.terms]
    if any(map(_is_curve, (*means, *covariances))):
        return True
    unusual = any(law.family in (*_MIXED, *_HEAVY_TAILED) for law in priors) or bool(model.factors)
    return joint and (unusual or not all(map(_is_linear, means)))


def _sources(expr: Expr) -> list[Expr]:
    """The variables that an expression only picks from."""
    if expr.op in ir.REARRANGEMENTS or expr.op == "cholesky":
        return _sources(expr.args[0])
    if expr.op in ("where", "concatenate"):
        return [source for arg in expr.args[expr.op == "where" :] for source in _sources(arg)]
    return [expr] if expr.op == "variable" else []


def _guess(role: str, symbol: Expr, rows: Array, generator: np.random.Generator | None) -> Array | None:
    """Typical values; with a generator, scattered and narrower, as for the components of a mixture."""
    width, share = rows.std(0) + (rows.std(0) == 0), 1 if generator is None else generator.uniform(0.1, 0.6)
    if role in ("loc", "mean", "rate") and symbol.shape[symbol.ndim - rows.ndim + 1 :] == rows.shape[1:]:
        if generator is None:
            return np.asarray(rows.mean(0))
        picked = rows[generator.integers(len(rows), size=symbol.size // rows[0].size)]
        return np.asarray(picked + 0.05 * width * generator.random(picked.shape)).reshape(symbol.shape)
    if role == "chol" and symbol.attr.high > 1:
        return np.diag((share * width) ** 2)
    low, high = rows.min(), rows.max()
    known = {"scale": share * width, "high": high + width, "low": low - width, "minimum": low / 2}
    return known.get(role) if rows.ndim == 1 else None


def _from_data(model: Structure, generator: np.random.Generator | None) -> dict[str, Array]:
    guesses = {}
    for term in (term for term in model.observations if not ir.is_absent(term.value)):
        for law in laws_within(term.distribution):
            roles = [(role, symbol) for role, expr in law.terms.items() for symbol in _sources(expr)]
            if (
                not roles
                or law.family in (*_MIXED, "LogNormal")
                or ("rate" in law.terms and not law.discrete)
            ):
                continue
            rows = term.value.value.reshape(-1, *law.event_shape)
            rows = rows[
                :: 1 if "high" in law.terms or "minimum" in law.terms else 1 + len(rows) // _MOST_ROWS
            ]
            rows = rows[np.isfinite(rows).reshape(len(rows), -1).all(1)] if rows.size else rows
            for role, symbol in roles if rows.size else ():
                if (guess := _guess(role, symbol, rows, generator)) is not None:
                    guesses[symbol.attr.name] = guess
    return guesses


def _position(space: Coordinates, position: Array, guesses: dict[str, Array | None]) -> Array:
    values, guessed = space.constrain(position[None]), []
    for parameter in space.parameters:
        guess = guesses.get(parameter.name)
        if guess is not None and ir.broadcasts_to(np.shape(guess), parameter.shape):
            guess = np.broadcast_to(guess, parameter.shape)
            values[parameter.name] = (np.sort(guess) if parameter.ordered else guess)[None]
            guessed.append(parameter.name)
    moved = space.unconstrain(values, 1)[0]
    return np.where(np.isfinite(moved) & space.of(guessed), moved, position)


def starts(model: Structure, space: Coordinates, seed: int) -> Iterator[Array]:
    """A sensible point first. Then points scattered over the data, the priors and the coordinates."""
    generator, size = np.random.default_rng(seed), space.dimension
    yield _position(space, np.zeros(size), dict(_from_data(model, None)))
    kinds = ("data", "data", "prior", "data", "wide") if is_mixture(model) else ("data", "prior", "wide")
    for kind in itertools.cycle(kinds):
        position = generator.normal(size=size) * (0.5 if kind == "data" else generator.choice([1, 2, 5]))
        guesses: dict[str, Array | None] = dict(_from_data(model, generator)) if kind == "data" else {}
        if kind == "prior":
            values = space.constrain(position[None])
            own = [model.parameters[name] for name in space.values if name in model.parameters]
            guesses = {
                one.name: prior_draw(one, values, generator)
                for one in own
                if one.distribution.variables <= values.keys()
            }
        yield _position(space, position, guesses)
