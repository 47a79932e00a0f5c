"""NUTS, HMC, Metropolis and Gibbs over functions written in Python, with no model.

`start` is a number, an array or a dict of them, and the functions are handed values in the same form. A bare
one is reported as `x`. It may also be a function of a NumPy generator, which gives each chain its own start.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from conjugo import engines, ir
from conjugo.api.fit import Fit
from conjugo.distributions import Distribution, Flat
from conjugo.engines.walkers import PythonWalker
from conjugo.errors import ConjugoError, unknown_name
from conjugo.inference.named import NamedLayout, numbers, one_number
from conjugo.inference.options import Options, entropy_of
from conjugo.inference.proposals import generators, metropolis_hastings, walk_in_python
from conjugo.inference.runs import engine_settings, sample_of
from conjugo.ir import Array
from conjugo.model import Parameter, Structure
from conjugo.model.encoding import Encoder
from conjugo.reduce import Plan
from conjugo.results import Posterior, Sample

Function = Callable[..., Any]
_SETTINGS = ("progress", "warmup", "steps", "target_accept", "max_depth")


def _needs_model(what: str) -> Function:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise ConjugoError(
            f"{what} needs a model, and this fit came from Python functions. Write the model with cj.Model, "
            "and name the sampler in m.fit(sampler=...)."
        )

    return refuse


class PlainFit(Fit):
    """Draws with their summaries and diagnostics, but no model behind them."""

    predict, update = _needs_model("predict"), _needs_model("update")
    evidence, loo, states = _needs_model("evidence"), _needs_model("loo"), _needs_model("states")
    kfold, r2, check = _needs_model("kfold"), _needs_model("r2"), _needs_model("check")
    graph = property(_needs_model("graph"))

    def to_arviz(self, *, log_likelihood: bool | None = None) -> Any:
        return (
            _needs_model("A log likelihood")() if log_likelihood else super().to_arviz(log_likelihood=False)
        )


def _as_fit(sample: Sample, options: Options) -> Fit:
    parameters = {}
    for name, draws in sample.values.items():
        # Elements of a discrete variable may rightly stay put, but one that never moves at all is suspect.
        whole = bool((draws == np.floor(draws)).all() and (draws != draws[0]).any())
        symbol = ir.variable(name, draws.shape[1:], integer=whole)
        parameters[name] = Parameter(symbol, Flat(), (None,) * symbol.ndim)
    structure = Structure(parameters=parameters)
    plan = Plan(structure, structure, structure, rules=dict.fromkeys(parameters, "given by Python functions"))
    return PlainFit(Posterior(plan, sample), options, Encoder())


def _options(sampler: str, draws: int, chains: int, seed: int | None, settings: dict[str, Any]) -> Options:
    for name in settings.keys() - _SETTINGS:
        raise unknown_name("setting", name, _SETTINGS)
    return Options(entropy_of(seed), draws, chains, sampler, **settings)


def _starts(start: Any, options: Options) -> tuple[NamedLayout, Array]:
    generator = np.random.default_rng([options.seed, 0, 1])
    given = [start(generator) if callable(start) else start for _ in range(options.chains)]
    bare = not isinstance(given[0], Mapping)
    first = {"x": given[0]} if bare else given[0]
    layout = NamedLayout(
        {name: numbers(value, f"The start of {name}").shape for name, value in first.items()}, bare
    )
    if not layout.size or not all(isinstance(name, str) and name for name in first):
        raise ConjugoError(f"start must be a number, an array or a dict of named ones, not {given[0]!r}.")
    points = np.array([layout.pack(one, "The start") for one in given])
    for name, values in layout.columns(points[None]).items():
        if not np.isfinite(values).all():
            raise ConjugoError(f"The start of {name} is not finite. Give a value that the posterior allows.")
    return layout, points


def _check_function(name: str, function: Any) -> None:
    if not callable(function):
        raise ConjugoError(f"{name} must be a function, but it is {function!r}.")


def _target(log_density: Function, gradient: Function | None, layout: NamedLayout) -> engines.PythonTarget:
    _check_function("log_density", log_density)

    def value(point: Array) -> float:
        return one_number(log_density(layout.unpack(point)), "log density")

    if gradient is None:
        return engines.PythonTarget(value, dimension=layout.size)
    _check_function("gradient", gradient)
    return engines.PythonTarget(
        value,
        lambda point: layout.pack(gradient(layout.unpack(point)), "The gradient"),
        dimension=layout.size,
    )


def _check_starts(target: engines.PythonTarget, layout: NamedLayout, starts: Array, slopes: bool) -> None:
    for point in np.unique(starts, axis=0):
        value, place = target.value_at(point), f"at the start, {layout.unpack(point)}"
        if not np.isfinite(value):
            raise ConjugoError(f"The log density is {value} {place}. Start where it is finite.")
        if slopes and not np.isfinite(target.gradient_at(point, value)).all():
            raise ConjugoError(f"The gradient is not finite {place}. Start away from any edge.")


def _sample(log_density: Function, gradient: Function | None, start: Any, options: Options) -> Fit:
    layout, starts = _starts(start, options)
    target = _target(log_density, gradient, layout)
    with np.errstate(all="ignore"):
        _check_starts(target, layout, starts, options.sampler != "metropolis")
        if options.proposal is not None:
            return _as_fit(metropolis_hastings(target.log_density, layout, starts, options), options)
        try:
            run = engines.sample(target, starts=starts, **engine_settings(options))
        except engines.StartError:
            raise ConjugoError(
                "The log density is not finite next to the start. Start away from any edge or, for whole "
                "numbers, give cj.metropolis a proposal."
            ) from None
    return _as_fit(sample_of(run, layout.columns(run.positions), options), options)


def nuts(
    log_density: Function,
    start: Any,
    gradient: Function | None = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    **settings: Any,
) -> Fit:
    """The No-U-Turn sampler, on a log density written in Python.

    Args:
        log_density: A function that returns the log density, up to a constant, of values in the form of
            `start`.
        start: A number, an array or a dict of them; or a function of a random generator that returns one. A
            start with no name is reported as `x`.
        gradient: A function that returns the gradient. Without it, central differences are taken.
        draws: Draws in each chain.
        chains: The number of Markov chains.
        seed: Makes the draws repeatable.
        **settings: Settings of the sampler, such as `warmup`, as in `Model.fit`.

    Returns:
        A fit with summaries and diagnostics, but no model.

    Examples:
        >>> round(cj.nuts(lambda x: -((x - 3) ** 2) / 2, 0, draws=300, seed=1)["x"].mean())
        3
    """
    return _sample(log_density, gradient, start, _options("nuts", draws, chains, seed, settings))


def hmc(
    log_density: Function,
    start: Any,
    gradient: Function | None = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    **settings: Any,
) -> Fit:
    """Hamiltonian Monte Carlo with a fixed number of leapfrog steps, on a log density written in Python.

    Args:
        log_density: A function that returns the log density, up to a constant, of values in the form of
            `start`.
        start: A number, an array or a dict of them; or a function of a random generator that returns one. A
            start with no name is reported as `x`.
        gradient: A function that returns the gradient. Without it, central differences are taken.
        draws: Draws in each chain.
        chains: The number of Markov chains.
        seed: Makes the draws repeatable.
        **settings: As in `Model.fit`. Warm-up picks the number of leapfrog `steps` if it is not set.

    Returns:
        A fit with summaries and diagnostics, but no model.
    """
    return _sample(log_density, gradient, start, _options("hmc", draws, chains, seed, settings))


def metropolis(
    log_density: Function,
    start: Any,
    proposal: Any = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    **settings: Any,
) -> Fit:
    """The Metropolis-Hastings algorithm, on a log density written in Python.

    Args:
        log_density: A function that returns the log density, up to a constant, of values in the form of
            `start`.
        start: A number, an array or a dict of them; or a function of a random generator that returns one. A
            start with no name is reported as `x`.
        proposal: As in `Model.fit`. By default, an adaptive random walk.
        draws: Draws in each chain.
        chains: The number of Markov chains.
        seed: Makes the draws repeatable.
        **settings: Settings of the sampler, such as `warmup`, as in `Model.fit`.

    Returns:
        A fit with summaries and diagnostics, but no model.

    Examples:
        >>> round(cj.metropolis(lambda x: -((x - 3) ** 2) / 2, 0, seed=1)["x"].mean())
        3
    """
    options = replace(_options("metropolis", draws, chains, seed, settings), proposal=proposal)
    return _sample(log_density, None, start, options)


def _gibbs_walker(
    conditionals: Mapping[str, Function], layout: NamedLayout, point: Array, generator: np.random.Generator
) -> PythonWalker:
    def move() -> Array:
        for name, conditional in conditionals.items():
            value = conditional(layout.split(point), generator)
            if isinstance(value, Distribution):
                value = value.draw(generator, layout.shapes[name])
            drawn = layout.checked(name, value, "The conditional")
            if not np.isfinite(drawn).all():
                raise ConjugoError(f"The conditional of {name} gave {value} at {layout.split(point)}.")
            point[layout.spans[name]] = drawn
        return point

    return PythonWalker(move, layout.size)


def gibbs(
    conditionals: Mapping[str, Function],
    start: Any,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    **settings: Any,
) -> Fit:
    """Gibbs sampling from full conditionals written in Python.

    Args:
        conditionals: For each name, in the order of a sweep, a function `(values, generator)` that returns a
            draw or a distribution.
        start: The first value of each name.
        draws: Draws in each chain.
        chains: The number of Markov chains.
        seed: Makes the draws repeatable.
        **settings: Settings of the sampler, such as `warmup`, as in `Model.fit`.

    Returns:
        A fit with summaries and diagnostics, but no model.

    Examples:
        >>> conditionals = {
        ...     "x": lambda now, generator: generator.normal(1 + now["y"] / 2),
        ...     "y": lambda now, generator: generator.normal(1 + now["x"] / 2),
        ... }
        >>> round(cj.gibbs(conditionals, {"x": 0, "y": 0}, seed=1)["x"].mean())
        2
    """
    options = _options("gibbs", draws, chains, seed, settings)
    layout, starts = _starts(start, options)
    if not isinstance(conditionals, Mapping) or conditionals.keys() != layout.shapes.keys():
        raise ConjugoError(
            f"conditionals must be a dict with a function for each name in start: {', '.join(layout.shapes)}."
        )
    for name, conditional in conditionals.items():
        _check_function(f"The conditional of {name}", conditional)
    pairs = zip(starts, generators(options), strict=True)
    rows, complete = walk_in_python([_gibbs_walker(conditionals, layout, *pair) for pair in pairs], options)
    sample = Sample(len(rows), rows.shape[1], options.seed, "gibbs", layout.columns(rows), complete=complete)
    return _as_fit(sample, options)
