"""Declaring a model, one variable at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.distributions.recorded import entry_of, recorded
from conjugo.distributions.structured import Structured
from conjugo.errors import AbsentRowsError, ConjugoError, unknown_name
from conjugo.ir import Expr
from conjugo.model import checks
from conjugo.model.continuing import unsliced
from conjugo.model.dimensions import Dims, broadcast_dims
from conjugo.model.draft import Draft, Editor
from conjugo.model.partitioned import backend, is_partitioned, settled
from conjugo.model.series import without_gaps
from conjugo.model.sites import Declaration
from conjugo.model.structure import Factor, Observation, Parameter, Structure
from conjugo.tables import as_numbers, factorize, label_key
from conjugo.tables.labels import label_of
from conjugo.tables.matching import match_labels

DimsArgument = str | Sequence[str | int | None] | None


def _is_boolean(values: Any) -> bool:
    if is_partitioned(values):
        return getattr(getattr(values, "dtype", None), "kind", None) == "b"
    return (
        not isinstance(values, Expr)
        and np.size(values) > 0
        and isinstance(np.asarray(values).flat[0], bool | np.bool_)
    )


def _lengths(name: str, shape: Any) -> ir.Shape:
    lengths = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if not all(isinstance(length, Integral) and int(length) >= 0 for length in lengths):
        raise ConjugoError(f"The shape of {name} must be whole numbers, not {shape!r}. Names go in dims=.")
    return tuple(map(int, lengths))


class ModelBuilder(Editor):
    """Each declaration is checked, then added to `structure`."""

    def __init__(self, structure: Structure | None = None) -> None:
        super().__init__(structure or Structure())
        self._flags: set[Expr] = set()  # inputs that came as booleans
        self.listed: dict[str, int] = {}  # how many of a dimension's labels came from `dimension`

    def _check_name(self, name: str, *, shared_with: Any = None) -> None:
        if not isinstance(name, str) or not name.strip() or "\0" in name:
            raise ConjugoError(f"A name must be text, such as 'mu', but got {name!r}. The name comes first.")
        if self._draft.inputs.get(name, shared_with) is not shared_with or self._draft.defines(name):
            raise ConjugoError(f"The model already has something called {name!r}. Choose another name.")

    def _axes(
        self, name: str, dims: DimsArgument, shape: ir.Shape | None, last: ir.Shape = ()
    ) -> tuple[Dims, ir.Shape]:
        """The names and lengths of the axes, from dims and shape, or else from the `last` ones' lengths."""
        entries = [dims] if isinstance(dims, str) else list(dims or [None] * len(shape or ()))
        if shape is not None and len(entries) != len(shape):
            raise ConjugoError(f"{name} has shape {shape} but dims={dims!r}. Name every axis, or put None.")
        lengths = []
        for axis, entry in enumerate(entries):
            if isinstance(entry, str) and entry not in self._draft.dimensions:
                hint = unknown_name("dimension", entry, self._draft.dimensions)
                raise ConjugoError(f"{hint} Declare it before {name}, with m.group or m.dimension.")
            length = len(self._draft.dimensions[entry]) if isinstance(entry, str) else entry
            if length is None and shape is None:
                if len(entries) - axis > len(last):
                    raise ConjugoError(f"Axis {axis} of {name} has no length. Put a number for None in dims.")
                length = last[axis - len(entries)]
            if shape is not None and length not in (None, shape[axis]):
                raise ConjugoError(
                    f"{name} has shape {shape}, but axis {axis} of dims={dims!r} has length {length}."
                )
            lengths.append(length if shape is None else shape[axis])
        return tuple(entry if isinstance(entry, str) else None for entry in entries), _lengths(name, lengths)

    def dimension(self, name: str, labels: Any) -> None:
        """Declare a named axis.

        Args:
            name: The name that `dims=` refers to.
            labels: Its labels, in order. A number n gives 0 to n - 1.
        """
        if name in self._draft.dimensions:
            raise ConjugoError(f"The model already has a dimension called {name!r}.")
        codes, distinct = factorize(name, range(labels) if isinstance(labels, int) else labels)
        if len(distinct) < len(codes):
            repeated = distinct[np.bincount(codes).argmax()]
            raise ConjugoError(
                f"The dimension {name} has the label {repeated!r} twice. For rows, use m.group."
            )
        self._draft.set_labels(name, tuple(distinct[code] for code in codes))
        self.listed[name] = len(codes)

    def _is_in_use(self, dimension: str) -> bool:
        parameters = [parameter.dims for parameter in self._draft.parameters.values()]
        return any(dimension in dims for dims in (*parameters, *self._draft.input_dims.values()))

    def group(self, name: str, labels: Any, *, dimension: str | None = None) -> Expr:
        """Declare an index from one label for each row, and a dimension of those labels.

        Args:
            name: The index's name, which is its column in new rows.
            labels: The group of each row.
            dimension: A dimension to share with other indices. By default it is `name`.

        Returns:
            The index, for use as in `effect[index]`.

        Examples:
            >>> m = cj.Model()
            >>> shop = m.group("shop", ["north", "south", "north"])
            >>> rate = m.param("rate", cj.Gamma(1, rate=1), dims="shop")
            >>> sales = m.observe("sales", cj.Poisson(rate[shop]), [3, 9, 5])
            >>> m.fit()["rate"]["north"].exact
            Gamma(9, rate=3)
        """
        self._check_name(name)
        dimension = dimension or name
        partitioned = is_partitioned(labels)
        codes, distinct = factorize(name, backend().distinct_labels(name, labels) if partitioned else labels)
        known = self._draft.dimensions.get(dimension, ())
        positions = {label: position for position, label in enumerate(known)}
        if unseen := [label for label in distinct if label not in positions]:
            if dimension in self._draft.dimensions and self._is_in_use(dimension):
                raise ConjugoError(
                    f"{name} has the label {unseen[0]!r}, which the dimension {dimension} lacks. "
                    "Declare every group before the variables that use its dimension."
                )
            positions |= {label: position for position, label in enumerate(unseen, len(known))}
        self._draft.set_labels(dimension, tuple(positions))
        index: Expr = (
            backend().declare_column(self.structure, name, labels, dimension)
            if partitioned
            else ir.data(name, np.array([positions[label] for label in distinct], float)[codes], dimension)
        )
        self._draft.add_input(index, (None,) * index.ndim)
        return index

    def _by_label(self, name: str, values: Any, dims: DimsArgument) -> Any:
        """A mapping or a labelled Series put in the order of its dimension."""
        labels = self._draft.dimensions.get(dims, ()) if isinstance(dims, str) else ()
        if not labels or not hasattr(values, "items"):
            return values
        keys = match_labels([label_of(key) for key, _ in values.items()], labels)
        keyed = {str(key): value for key, (_, value) in zip(keys, values.items(), strict=True)}
        absent = [label for label in labels if label_key(label) not in keyed]
        if not absent:
            return [keyed[label_key(label)] for label in labels]
        if isinstance(values, Mapping) or list(keyed) != list(map(str, range(len(labels)))):
            raise ConjugoError(f"{name} has no value for the {dims} {absent[0]!r}. Index it by the labels.")
        return values

    def _input(self, name: str, values: Any, dims: DimsArgument) -> tuple[Expr, Dims]:
        expr = (
            backend().declare_column(self.structure, name, values)
            if is_partitioned(values)
            else ir.data(name, as_numbers(name, self._by_label(name, values, dims)))
        )
        return expr, self._axes(name, dims, expr.shape)[0]

    def data(self, name: str, values: Any, *, dims: DimsArgument = None) -> Expr:
        """Declare a named input, which `predict` and `update` can replace.

        Args:
            name: The input's name, which is its column in new rows.
            values: Numbers, none of them missing. With `dims`, a dict or Series is read by label.
            dims: The dimension of each axis.

        Returns:
            The input, for use in expressions.
        """
        self._check_name(name)
        expr, axes = self._input(name, values, dims)
        self._draft.add_input(expr, axes)
        if not isinstance(values, Mapping) and _is_boolean(values):
            self._flags.add(expr)
        return expr

    def _inherited_dims(self, distribution: Distribution, shape: ir.Shape) -> Dims:
        if distribution.event_ndim:
            given = [(distribution.arguments.get(key), axis) for key, axis in distribution.along.items()]
            names = (self._draft.dims_of(expr)[axis] for expr, axis in given if expr is not None)
            return (*(None,) * (len(shape) - 1), next(filter(None, names), None))
        fitting = [
            expr for expr in distribution.inputs if ir.broadcasts_to(expr.shape, distribution.batch_shape)
        ]
        return broadcast_dims([(expr, self._draft.dims_of(expr)) for expr in fitting], shape)

    def param(
        self,
        name: str,
        prior: Distribution,
        *,
        dims: DimsArgument = None,
        shape: int | Sequence[int] | None = None,
        ordered: bool = False,
    ) -> Expr:
        """Declare an unknown and its prior.

        Args:
            name: Its name in the fit.
            prior: Its distribution, whose parameters may be other unknowns.
            dims: The dimension of each axis, which gives its shape and labels.
            shape: Its full shape, where the axes have no labels.
            ordered: True makes it increase along its last axis.

        Returns:
            The unknown, for use in expressions.

        Examples:
            >>> cj.Model().param("beta", cj.Normal(0, 1), shape=3).shape
            (3,)
        """
        self._check_name(name)
        checks.check_distribution(name, prior)
        checks.check_inputs(name, prior.inputs, self._draft)
        if ir.is_absent(*prior.inputs):
            prior = prior.map(lambda expr, _: settled(self.structure, expr))
        if not isinstance(prior, Structured):
            return self._add_parameter(name, prior, *self._layout(name, prior, dims, shape), ordered)
        if ordered:
            raise ConjugoError(f"{name} cannot be ordered, as its elements have the joint prior {prior!r}.")
        axes, lengths = self._layout(name, prior, dims, shape)
        with self._whole_or_nothing():
            found = self._declared(name, prior, axes, lengths, observed=False)
            if isinstance(found, Expr):
                return self.derive(name, found)
            self._add_parameter(name, found, axes, lengths, ordered)
            if "steps" in found.arguments:
                self.structure = without_gaps(self.structure)
        draft = self._draft
        return draft.derived[name] if name in draft.derived else draft.parameters[name].symbol

    def _layout(
        self, name: str, prior: Distribution, dims: DimsArgument, shape: Any
    ) -> tuple[Dims, ir.Shape]:
        if shape is None and dims is None:
            lengths = prior.batch_shape + prior.event_shape
            return self._inherited_dims(prior, lengths), lengths
        is_sized = not isinstance(prior, Structured) or prior.is_sized
        own = prior.batch_shape + prior.event_shape if is_sized else ()
        return self._axes(name, dims, None if shape is None else _lengths(name, shape), own)

    def _add_parameter(
        self, name: str, prior: Distribution, dims: Dims, shape: ir.Shape, ordered: bool
    ) -> Expr:
        parameter = Parameter.declare(name, prior, shape, dims, ordered=bool(ordered))
        checks.check_parameter(parameter)
        self._draft.add(parameter)
        return parameter.symbol

    @contextmanager
    def _whole_or_nothing(self) -> Iterator[None]:
        """A declaration that fails leaves none of its hidden parts behind."""
        before = self._draft.checkpoint()
        try:
            yield
        except ConjugoError:
            self.structure = before()
            raise

    def _declared(
        self, name: str, family: Structured, dims: Dims, shape: ir.Shape, *, observed: bool
    ) -> Distribution | Expr:
        if family.event_ndim and not shape:
            raise ConjugoError(f"{name} is a single number, but {family!r} is a distribution of vectors.")
        return family.declared(Declaration(self, name, dims, shape, observed=observed))

    def observe(
        self,
        name: str,
        distribution: Distribution,
        values: Any,
        *,
        censored: Any = None,
        upper: Any = None,
        weights: Any = None,
        dims: DimsArgument = None,
    ) -> Expr:
        """Declare a response and its distribution.

        Args:
            name: The response's name.
            distribution: Its distribution given the parameters.
            values: What was seen, with NaN where it is missing.
            censored: For each row, -1, 0 or 1: the true value is at most, exactly or at least the recorded
                one.
            upper: For a row with `censored=1`, the end of the interval that it lies in. Give the others
                `inf`.
            weights: What each row's log likelihood is multiplied by.
            dims: The dimension of each axis.

        Returns:
            The values, as an expression.

        Examples:
            >>> m = cj.Model()
            >>> rate = m.param("rate", cj.Gamma(1, rate=1))
            >>> time = m.observe("time", cj.Exponential(rate=rate), [2, 3, 5], censored=[0, 0, 1])
            >>> m.fit()["rate"].exact
            Gamma(3, rate=11)
        """
        self._check_name(name, shared_with=unsliced(values) if isinstance(values, Expr) else values)
        checks.check_distribution(name, distribution)
        if _is_boolean(censored) or (isinstance(censored, Expr) and censored in self._flags):
            raise ConjugoError(
                f"censored= of {name} takes -1, 0 or 1 per row, not booleans: an event flag means the "
                "opposite. For right-censoring, pass np.where(event_seen, 0, 1)."
            )
        if is_partitioned(weights):
            weights = self.data(f"weights({name})", weights)
        if is_partitioned(censored):
            censored = self.data(f"censored({name})", censored)
        if upper is not None:
            ends = self.data(f"upper({name})", upper) if is_partitioned(upper) else ir.as_expr(upper)
            distribution = recorded(distribution, entry_of(distribution), ends)
        if isinstance(values, Expr):
            value, axes = values, self._axes(name, dims or self._draft.dims_of(values), values.shape)[0]
        else:
            value, axes = self._input(name, values, dims)
        weights, censored = (None if extra is None else ir.as_expr(extra) for extra in (weights, censored))
        checks.check_inputs(name, distribution.inputs, self._draft)
        observation = Observation(name, distribution, value, axes, weights, censored)
        if not isinstance(distribution, Structured):
            return self._add_observation(observation, is_new=value is not values)
        with self._whole_or_nothing():
            found: Any = self._declared(name, distribution, axes, value.shape, observed=True)
            return self._add_observation(replace(observation, distribution=found), is_new=value is not values)

    def _add_observation(self, observation: Observation, *, is_new: bool) -> Expr:
        value, axes = observation.value, observation.dims
        if ir.is_absent(*observation.inputs):
            trial = Draft(self.structure)
            if is_new:
                trial.add_input(value, axes)
            observation = observation.map(lambda expr: settled(trial.structure, expr))
        with suppress(AbsentRowsError):  # each partition's values are checked where they are
            checks.check_observation(observation)
        if is_new:
            self._draft.add_input(value, axes)
        self._draft.add(observation)
        return value

    def _expression(self, name: str, expression: Any) -> Expr:
        self._check_name(name)
        expr = ir.as_expr(expression)
        checks.check_inputs(name, [expr], self._draft)
        return settled(self.structure, expr) if ir.is_absent(expr) else expr

    def derive(self, name: str, expression: Any) -> Expr:
        """Record a quantity computed from others, to be reported with them.

        Args:
            name: Its name in the fit. A name that starts with `_` is left out of summaries.
            expression: A function of parameters and data.

        Returns:
            The expression.
        """
        expr = self._expression(name, expression)
        self._draft.derive(name, expr)
        return expr

    def add_logp(self, name: str, expression: Any, *, normalised: bool = False) -> None:
        """Add a term to the log density.

        Args:
            name: The term's name in the plan and the graph.
            expression: The term. An array is summed.
            normalised: True only if the term keeps every constant. Otherwise the model has no evidence.
        """
        self._draft.add(Factor(name, self._expression(name, expression), normalised))
