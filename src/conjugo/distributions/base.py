"""What every distribution has: arguments, a density as an expression, and draws."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from conjugo import backends, ir
from conjugo.distributions.argument_names import explaining_misuse
from conjugo.distributions.conditions import guarded
from conjugo.distributions.domains import Domain
from conjugo.distributions.supports import Support
from conjugo.errors import AbsentRowsError, ConjugoError
from conjugo.ir import Array, Expr, Shape

if TYPE_CHECKING:
    from conjugo.distributions.sufficient import Pooling

FAMILIES: dict[str, type[Distribution]] = {}  # by stored name: all that a saved fit can refer to
# From a family's arguments, the improper prior that they stand for, or None. `improper.py` fills it.
IMPROPER_LIMITS: dict[type[Distribution], Callable[..., Distribution | None]] = {}


class Distribution:
    """An immutable probability distribution whose parameters are numbers or model expressions.

    With numbers, it answers questions directly. Array parameters make a batch, which can be indexed.

    To write a family, list the `domains` of its arguments and fill in the hooks. A hook is handed the `terms`
    in order: as expressions if it builds an expression, and as arrays if it computes numbers.

    Examples:
        >>> rate = cj.Beta(8, 4)
        >>> print(f"{rate.mean():.3f} {rate.cdf(0.5):.3f}")
        0.667 0.113
    """

    event_ndim: int = 0
    domains: ClassVar[Mapping[str, Domain]] = {}

    # Traits, which the rest of the package reads in place of lists of families.
    heavy_tailed: ClassVar[bool] = False  # as Student's t, so that a conflict can split the posterior
    flat: ClassVar[bool] = False  # the density is constant on the support
    categorical: ClassVar[bool] = False  # it counts outcomes of a few kinds, which predictors can separate
    has_trials: ClassVar[bool] = False  # one count, out of the term n
    has_total: ClassVar[bool] = False  # a vector whose elements have a given sum
    is_series: ClassVar[bool] = False  # its elements are in order of time
    has_hazard_ratios: ClassVar[bool] = False  # a report gives its effects on that scale
    reports_r2: ClassVar[bool] = True  # unless that would mean little, or take a quadrature for each row
    # The arguments with a value for each element of a vector, and on which axis. With these it can grow.
    along: ClassVar[Mapping[str, int]] = {}
    continues: ClassVar[bool] = False  # it can then draw the new elements given the earlier ones

    # These hold for one density only, so a subclass does not inherit them.
    stored_as: ClassVar[str | None] = None  # with the arguments' names, a part of the file format
    pooling: ClassVar[Pooling | None] = None  # how rows merge by their sufficient statistics
    information: ClassVar[Any] = None  # a hook that gives the entries of one row's Fisher information
    information_omits: ClassVar[tuple[str, ...]] = ()  # the terms that those entries take as known
    mean_expression: ClassVar[Any] = None  # a hook that gives the mean from terms that may be unknown
    # Either hook gives the mean after truncation. One is handed the truncated distribution. The other gives
    # the distribution with a density proportional to x times this one's, and the map from x to its scale.
    truncated_mean: ClassVar[Any] = None
    size_biased: ClassVar[Any] = None

    arguments: Mapping[str, Any]
    batch_shape: Shape

    def __init_subclass__(cls, stored_as: str | None = None) -> None:
        cls.stored_as = stored_as
        if "__init__" in vars(cls):
            cls.__init__ = explaining_misuse(cls.__init__)  # type: ignore[method-assign]
        for name in ("pooling", "information", "mean_expression", "truncated_mean", "size_biased"):
            setattr(cls, name, vars(cls).get(name))
        if stored_as is not None:
            holder = FAMILIES.get(stored_as, cls)
            if (holder.__module__, holder.__qualname__) != (cls.__module__, cls.__qualname__):
                raise ConjugoError(
                    f"{holder.__module__} already stores a family as {stored_as!r}. Choose another."
                )
            FAMILIES[stored_as] = cls

    def __new__(cls, /, *args: Any, **named: Any) -> Self:
        limit: Any = None
        if cls in IMPROPER_LIMITS:
            with suppress(TypeError):  # another form, or a call that `__init__` will explain
                limit = IMPROPER_LIMITS[cls](*args, **named)
        return super().__new__(cls) if limit is None else limit

    def __init__(self, **arguments: Any) -> None:
        given = {name: self._convert(name, value) for name, value in arguments.items()}
        self._assemble(given, check=True)

    def _convert(self, name: str, value: Any) -> Any:
        if name not in self.domains:
            return value
        if isinstance(value, Expr | int | float):
            return ir.as_expr(value)
        if value is None or isinstance(value, Distribution):
            remedy = "Give it a value." if value is None else "Declare it with m.param and pass the result."
            raise ConjugoError(
                f"{self.family}'s {name} must be numbers or a model expression, but is {value!r}. {remedy}"
            )
        try:
            return ir.as_expr(value)
        except ConjugoError as error:
            remedy = " A variable's name goes in m.param(name, prior)." if isinstance(value, str) else ""
            raise ConjugoError(f"{self.family}'s {name} cannot be read: {error}{remedy}") from None

    def _assemble(self, arguments: dict[str, Any], *, check: bool) -> None:
        vars(self)["arguments"] = MappingProxyType(arguments)
        shapes = {}
        for name, value in arguments.items():
            if isinstance(value, Expr):
                domain = self.domains[name]
                if domain.event_ndim:
                    domain.check_shape(self.family, name, value)
                shapes[name] = value.shape[: value.ndim - domain.event_ndim]
            elif isinstance(value, Distribution):
                shapes[name] = value.batch_shape
            elif isinstance(value, tuple):
                shapes |= {
                    f"{name}[{at}]": part.batch_shape
                    for at, part in enumerate(value)
                    if isinstance(part, Distribution)
                }
        vars(self)["batch_shape"] = self._common_shape(shapes)
        self._check_structure()
        if check:
            with suppress(AbsentRowsError):  # such rows are checked where they are
                self._check_values()

    def _common_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        distinct = set(shapes.values()) - {()}
        try:
            return np.broadcast_shapes(*distinct) if len(distinct) > 1 else next(iter(distinct), ())
        except ValueError:
            found = " and ".join(f"{name} has shape {shape}" for name, shape in shapes.items() if shape)
            raise ConjugoError(
                f"The shapes in {self.family} do not fit: {found}. Give them the same length, or index a "
                "group's values by the group, as in alpha[county]."
            ) from None

    def _check_structure(self) -> None:
        """Refuse arguments whose kinds or event shapes do not go together."""

    def _check_values(self) -> None:
        for name, value in self.arguments.items():
            if isinstance(value, Expr) and not value.variables:
                self.domains[name].check(self.family, name, value)

    def _one_form(self, *forms: dict[str, Any], unnamed: tuple[Any, ...] = ()) -> dict[str, Any]:
        """The one set of keyword arguments that was filled in."""
        used = [one for one in forms if any(value is not None for value in one.values())]
        if not unnamed and len(used) == 1 and all(value is not None for value in used[0].values()):
            return used[0]
        choices = " or ".join(" with ".join(f"{name}=" for name in one) for one in forms)
        if unnamed:
            raise ConjugoError(
                f"{self.family} needs {unnamed[0]!r} passed by name, as conventions differ: use {choices}."
            )
        given = " and ".join(name for one in used for name, value in one.items() if value is not None)
        raise ConjugoError(f"{self.family} takes {choices}, but got {given or 'none of these'}. Choose one.")

    # Structure

    @property
    def family(self) -> str:
        return type(self).__name__

    @property
    def discrete(self) -> bool:
        """Whether all probability sits on separate points."""
        return False

    @property
    def has_atoms(self) -> bool:
        """Whether some single value has positive probability."""
        return self.discrete

    def _at_atom(self, x: Expr) -> Expr:
        return self.support.contains(x) if self.discrete else ir.constant(0)

    @property
    def proper(self) -> bool:
        """Whether the density integrates to 1."""
        return True

    def for_simulation(self) -> Self:
        """What a simulation draws from, which is proper if only a series' start was not."""
        return self

    def existence(self) -> list[Expr]:
        """Tests of the parameters that restrict their priors, as stationarity does."""
        return []

    def curves(self, x: Expr) -> list[Expr]:
        """Nonlinear functions of data and unknowns in the density at `x`, which may give several modes."""
        return []

    @property
    def event_shape(self) -> Shape:
        return ()

    @property
    def support(self) -> Support:
        raise NotImplementedError

    def _canonical(self, *args: Any, **arguments: Any) -> dict[str, Expr]:
        return {name: value for name, value in arguments.items() if isinstance(value, Expr)}

    def _other_forms(self, *terms: Any, **kwargs: Any) -> dict[str, Expr]:
        return {}

    @cached_property
    def terms(self) -> Mapping[str, Expr]:
        """The canonical parameters, whatever the parameterisation."""
        return MappingProxyType(self._canonical(**self.arguments))

    @property
    def parameters(self) -> dict[str, Any]:
        """Every parameter under each of its names: numbers where they are known, else expressions."""
        named = {**self._other_forms(*self.terms.values()), **self.terms, **self.arguments}
        return {name: _as_plain(value) for name, value in named.items()}

    @property
    def _nested(self) -> tuple[Distribution, ...]:
        return ()

    @cached_property
    def inputs(self) -> tuple[Expr, ...]:
        """Every expression among the arguments, nested ones included."""
        own = [value for value in self.arguments.values() if isinstance(value, Expr)]
        return (*own, *(expr for part in self._nested for expr in part.inputs))

    @cached_property
    def variables(self) -> frozenset[str]:
        return ir.variables_in(self.inputs)

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any], check: bool = True) -> Self:
        """The distribution whose `arguments` are these."""
        built = object.__new__(cls)
        built._assemble({name: built._convert(name, value) for name, value in arguments.items()}, check=check)
        return built

    @classmethod
    def unchecked(cls, **arguments: Any) -> Self:
        return cls.from_arguments(arguments, check=False)

    def map(self, function: Callable[[Expr, int], Expr], check: bool = True) -> Self:
        """The same parameterisation, with `function(argument, its event axes)` for each argument."""
        mapped = {name: self._mapped(function, check, name, value) for name, value in self.arguments.items()}
        return self.from_arguments(mapped, check)

    def _mapped(self, function: Callable[[Expr, int], Expr], check: bool, name: str, value: Any) -> Any:
        if isinstance(value, Expr):
            return function(value, self.domains[name].event_ndim)
        if isinstance(value, tuple):
            return tuple(self._mapped(function, check, name, part) for part in value)
        return value.map(function, check) if isinstance(value, Distribution) else value

    def _stretched(self, batch_shape: Shape) -> Self:
        """A fresh distribution given a wider batch, its arguments left compact."""
        vars(self)["batch_shape"] = np.broadcast_shapes(self.batch_shape, batch_shape)
        return self

    def at_draws(self, draws: Mapping[str, Any], count: int, shape: Shape) -> Self:
        """The numeric distribution, unchecked, at each of `count` draws of its variables."""
        batch = tuple(shape[: len(shape) - self.event_ndim])
        unknown = list(dict.fromkeys(expr for expr in self.inputs if expr.variables))
        values = dict(zip(unknown, ir.evaluate_draws(unknown, draws, count), strict=True))

        def evaluated(expr: Expr, event_ndim: int) -> Expr:
            if not expr.variables:
                return expr
            spare = (1,) * (len(batch) + event_ndim - expr.ndim)
            return ir.constant(values[expr].reshape(count, *spare, *expr.shape))

        return self.map(evaluated, check=False)._stretched((count, *batch))

    def __getitem__(self, key: Any) -> Self:
        """The distributions at `key` along the batch axes."""
        key = key if isinstance(key, tuple) else (key,)
        if not self.batch_shape and any(item is not None and item is not Ellipsis for item in key):
            raise ConjugoError(f"{self!r} is a single distribution, so it cannot be indexed.")
        shape = ir.zeros(self.batch_shape)[key].shape

        def picked(expr: Expr, event_ndim: int) -> Expr:
            if expr.ndim == event_ndim:
                return expr
            whole = ir.broadcast_to(expr, self.batch_shape + expr.shape[expr.ndim - event_ndim :])
            part = whole[key + (slice(None),) * event_ndim]
            return ir.fold(part) if expr.op == "constant" else part

        return self.map(picked, check=False)._stretched(shape)

    def _where(self, mask: Any) -> Self:
        """The members where a mask holds, in a row. The mask's shape is the batch's, or stretches it."""
        if not self.batch_shape:
            return self
        return self.map(lambda expr, _: expr, check=False)._stretched(mask.shape)[mask]

    def __iter__(self) -> Iterator[Self]:
        if not self.batch_shape:
            raise TypeError(f"{self!r} is a single distribution, not a sequence")
        return (self[at] for at in range(self.batch_shape[0]))

    # Densities as expressions

    def _log_density(self, *args: Any, **kwargs: Any) -> Expr:
        raise NotImplementedError

    def _conditions(self) -> list[Expr]:
        """The tests that the parameters need, per batch element."""
        own = [(name, value) for name, value in self.arguments.items() if isinstance(value, Expr)]
        tests = [
            test for name, value in own if value.variables for test in self.domains[name].conditions(value)
        ]
        return tests + [test for part in self._nested for test in part._conditions()]

    def _batch_with(self, shape: Shape) -> Shape:
        """The batch shape of a result at values of this shape."""
        split = len(shape) - self.event_ndim
        if split < 0 or shape[split:] != self.event_shape:
            raise ConjugoError(
                f"A value of {self!r} has shape {self.event_shape}, but these have shape {shape}. "
                "Put the elements of each value on the last axes."
            )
        return self._common_shape({"the value": shape[:split], "the batch": self.batch_shape})

    def _spread(self, result: Expr, x: Expr) -> Expr:
        shape = self._batch_with(x.shape)
        if result.shape != shape and not self.event_ndim:
            result = ir.broadcast_like(result, x)
        return ir.broadcast_to(result, shape)

    def log_density(self, x: Any) -> Expr:
        """The log density or mass, constants included, for valid parameters and x in the support."""
        x = ir.as_expr(x)
        self._batch_with(x.shape)
        return self._spread(self._log_density(x, *self.terms.values()), x)

    def log_probability(self, x: Any, *, inside: bool = False) -> Expr:
        """The log density as an expression: -inf for invalid parameters and outside the support.

        Args:
            x: A value or an expression.
            inside: True if `x` is known to be in the support, which skips that test.
        """
        x = ir.as_expr(x)
        density = self.log_density(x)
        return guarded(density, self._conditions() + ([] if inside else self.support.conditions(x)))

    def log_cdf(self, x: Any) -> Expr:
        """log P(X <= x), as an expression."""
        raise self._no_cdf()

    def log_survival(self, x: Any) -> Expr:
        """log P(X > x), as an expression."""
        raise self._no_cdf()

    def _no_cdf(self) -> ConjugoError:
        return ConjugoError(
            f"{self!r} has no distribution function that a model can use, so it cannot be censored or "
            "truncated. Choose another family, or write the term with m.add_logp."
        )

    def location_term(self) -> Expr | None:
        """The centre of a symmetric family, which only shifts it."""
        return None

    def closed_mean(self) -> Expr | None:
        """The mean, if it has a closed form. A symmetric family gives its centre, even if it has no mean."""
        if self.mean_expression is None:
            return self.location_term()
        return ir.as_expr(self.mean_expression(*self.terms.values()))

    # Numbers

    @cached_property
    def _numbers(self) -> tuple[Array, ...]:
        if self.variables:
            raise ConjugoError(
                f"{self!r} has no numeric value: it depends on {', '.join(sorted(self.variables))}. "
                "Give it numbers, or fit the model and use the fit."
            )
        return tuple(term.value for term in self.terms.values())

    def _compute(self, hook: Callable[..., Any], *values: Any, shape: Shape | None = None) -> Any:
        """A numeric hook's result at its full shape; a Python float if that is empty."""
        if not self.proper:
            raise ConjugoError(
                f"{self!r} is improper: it has no draws, moments or quantiles. Use a proper distribution."
            )
        with np.errstate(all="ignore"):
            result = hook(*values, *self._numbers)
        return finished(result, self.batch_shape + self.event_shape if shape is None else shape)

    def _logpdf(self, x: Any, *numbers: Any, **kwargs: Any) -> Any:
        """The log density inside the support. Families override it where the expression loses digits."""
        return self._log_density(ir.constant(x), *self.terms.values()).value

    def logpdf(self, x: Any) -> Any:
        """The log density, or the log mass of a discrete family; -inf outside the support.

        Args:
            x: A value, or an array that broadcasts against the batch.
        """
        numbers, point = self._numbers, ir.as_expr(x)
        shape, values = self._batch_with(point.shape), point.value
        with np.errstate(all="ignore"):
            result = np.where(self.support.contains(point).value, self._logpdf(values, *numbers), -math.inf)
        missing = np.isnan(values).any(tuple(range(-self.event_ndim, 0)))
        return finished(np.where(missing, np.nan, result), shape)

    def pdf(self, x: Any) -> Any:
        """The density, or the mass of a discrete family.

        Args:
            x: A value, or an array that broadcasts against the batch.
        """
        return exponential(self.logpdf(x))

    def _unknown(self, *args: Any, **kwargs: Any) -> Any:
        raise ConjugoError(f"{self!r} has no closed form for this summary. Estimate it from sample().")

    _mean = _var = _mode = _draw = _unknown

    def mean(self) -> Any:
        """The mean: inf if it diverges, NaN if it is undefined."""
        return self._compute(self._mean)

    def var(self) -> Any:
        """The variance of each element: inf if it diverges, NaN if it is undefined."""
        return self._compute(self._var)

    def sd(self) -> Any:
        """The standard deviation of each element."""
        return self.var() ** 0.5

    def mode(self) -> Any:
        """The point of highest density. Of several, the lowest; of a flat stretch, its middle."""
        return self._compute(self._mode)

    def marginals(self) -> Any:
        """The distribution of each element, with event axes as batch axes; None if it has no closed form."""
        return None

    def quantile(self, q: Any) -> Any:
        """The quantiles of each element.

        Args:
            q: A probability, or an array that broadcasts against the batch.
        """
        return self._elements().quantile(q)

    def hpd(self, p: float = 0.95) -> list[Any]:
        """The highest-density region of each element.

        Args:
            p: The probability that it holds.
        """
        return self._elements().hpd(p)

    def interval(self, p: float = 0.95) -> tuple[Any, Any]:
        """The equal-tailed interval of each element.

        Args:
            p: The probability that it holds.
        """
        return self._elements().interval(p)

    def median(self) -> Any:
        """The median of each element."""
        return self.quantile(0.5)

    def _elements(self) -> Distribution:
        return self.marginals() or self._unknown()

    def draw(self, generator: np.random.Generator, shape: Shape) -> Array:
        """Draws as floats, at a full shape that ends with the event axes."""
        shape = tuple(shape)
        if self._batch_with(shape) + self.event_shape != shape:
            raise ConjugoError(
                f"{self!r} has batch shape {self.batch_shape}, too large for draws of {shape}."
            )
        try:
            return np.asarray(self._compute(self._draw, generator, shape, shape=shape))
        except ValueError:
            self.map(lambda expr, _: expr)  # if it was built unchecked, name the parameter at fault
            raise

    def sample(self, size: int | Shape | None = None, seed: Any = None) -> Any:
        """Random draws, shaped size + batch + event. Counts come as integers.

        Args:
            size: The number, or shape, of draws. By default there is one.
            seed: Makes the draws repeatable.
        """
        lengths = () if size is None else tuple(np.atleast_1d(size).tolist())
        if not all(isinstance(length, int) and length >= 0 for length in lengths):
            raise ConjugoError(f"The size of a sample must be whole numbers of at least 0, but is {size!r}.")
        draws: Any = self.draw(np.random.default_rng(seed), lengths + self.batch_shape + self.event_shape)
        if self.support.bounds().integer and (np.abs(draws) < 2.0**63).all():
            draws = draws.astype(np.int64)
        return draws if draws.ndim else draws.item()

    def plot(self, *others: Distribution, p: float = 0.95) -> Any:
        """A Matplotlib figure of the density or the masses, with a panel for each element.

        Args:
            *others: More distributions, which are then drawn with this one on the same axes.
            p: The probability of the highest-density region that is shaded, if it is drawn alone.
        """
        return backends.loaders["plots"]().plot_distributions([self, *others], p)

    # Being a value

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and not hasattr(type(self), name) and "arguments" in vars(self):
            for named in (self.arguments, self.terms, self._other_forms(*self.terms.values())):
                if name in named:
                    return _as_plain(named[name])
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any = None) -> None:
        raise AttributeError(f"A distribution cannot be changed. Build another {self.family} instead.")

    __delattr__ = __setattr__

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        terms = (
            id(term) if term.variables else (term.shape, (term.value + 0.0).tobytes())
            for term in self.terms.values()
        )
        others = (value for value in self.arguments.values() if not isinstance(value, Expr))
        return type(self), self.batch_shape, *terms, *others

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, Distribution) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_arguments, (dict(self.arguments), False), {"batch_shape": self.batch_shape}

    def _printed_by_name(self) -> Any:
        return type(self).__init__.__kwdefaults__ or ()

    def __repr__(self) -> str:
        parts = []
        for name, value in self.arguments.items():
            text = repr(list(value) if type(value) is tuple else value)
            parts.append(f"{name}={text}" if name in self._printed_by_name() else text)
        return f"{self.family}({', '.join(parts)})"


def _as_plain(value: Any) -> Any:
    if not isinstance(value, Expr) or value.variables:
        return value
    return value.value if value.shape else float(value.value)


def finished(result: Any, shape: Shape) -> Any:
    """A result that the caller owns, at its full shape; a Python float if that is empty."""
    if not shape:
        return float(result)
    array = np.asarray(result, dtype=np.float64)
    return array if array.shape == shape and array.flags.writeable else np.broadcast_to(array, shape).copy()


def exponential(logs: Any) -> Any:
    with np.errstate(all="ignore"):
        return finished(np.exp(logs), np.shape(logs))
