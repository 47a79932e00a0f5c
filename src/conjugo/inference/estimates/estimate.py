"""A point estimate, as users meet it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from conjugo import ir
from conjugo.distributions import Normal
from conjugo.distributions.supports import Union
from conjugo.errors import ConjugoError, listed
from conjugo.inference.estimates.delta_method import DeltaMethod
from conjugo.inference.estimates.irregularities import Irregularities, as_reported
from conjugo.inference.estimates.rewriting import hold
from conjugo.inference.estimates.support import element_limits, wald_interval
from conjugo.inference.options import Options
from conjugo.ir import Array, Expr
from conjugo.model import Structure, notebook
from conjugo.reduce import make_plan
from conjugo.reduce.discrete.elimination import is_discrete
from conjugo.reduce.discrete.steps import most_probable
from conjugo.results import Marginal, Posterior
from conjugo.results.findings import Finding, Kind
from conjugo.results.marginal import Labels
from conjugo.results.posterior import POINT_ESTIMATE
from conjugo.results.summary import format_number, text_lines

if TYPE_CHECKING:
    import pandas

COLUMNS = ("estimate", "se", "2.5%", "97.5%")
_ROWS_SHOWN, _FIRST_FEW = 20, 5


def abridged(lines: Iterable[list[str]], count: int, name: str) -> list[list[str]]:
    """A table's lines for the `count` elements of a name: all of them, or the first few."""
    if count <= _ROWS_SHOWN:
        return list(lines)
    return [*islice(lines, _FIRST_FEW), [f"({count - _FIRST_FEW:,} more elements of {name})"]]


class Labelled(np.ndarray):
    """An array from which text picks by label. Numbers are positions, as in any array."""

    source: Marginal | None = None

    def __getitem__(self, key: Any) -> Any:
        parts = key if type(key) is tuple else [key]
        if self.source is not None and any(isinstance(part, str) for part in parts):
            picked = self.source[key]
            return labelled(picked.name, picked.draws[0, 0], picked.labels)
        return np.asarray(self)[key]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce__(self) -> Any:
        if self.source is None:
            return np.asarray(self).__reduce__()
        return labelled, (self.source.name, np.asarray(self), self.source.labels)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def labelled(name: str, values: Any, labels: Labels) -> Any:
    """A float, or a fresh array that knows its labels."""
    if not (plain := np.array(values, dtype=float)).ndim:
        return float(plain)
    if not any(labels):
        return plain
    array = plain.view(Labelled)
    array.source = Marginal(name, plain.shape, lambda: plain[None, None], labels=labels)
    return array


@dataclass(frozen=True, eq=False)
class Level:
    """What was maximised, and how the other unknowns come back."""

    title: str
    height: str  # what the objective is the logarithm of
    posterior: Callable[[Options], Posterior]
    marginal: str | None = None  # exact, laplace or quadrature
    account: Sequence[str] = ()
    problems: Sequence[str] = ()
    fixed: Sequence[str] = ()
    left_out: Sequence[str] = ()
    inner: Callable[[Expr], tuple[Array, Array] | None] | None = None
    collapsed: Callable[[str, Array], Any] | None = None

    def inner_mode(self, expr: Expr) -> tuple[Array, Array] | None:
        return self.inner(expr) if self.inner else None

    def has_collapsed(self, name: str, sd: Array) -> Any:
        return self.collapsed(name, sd) if self.collapsed else False


class _Errors(Mapping[str, Any]):
    def __init__(self, estimate: "Estimate") -> None:
        self._estimate = estimate

    def __getitem__(self, name: str) -> Any:
        return self._estimate._shaped(name, self._estimate._se(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._estimate)

    def __len__(self) -> int:
        return len(self._estimate.model.reported)

    def __repr__(self) -> str:
        return repr(dict(self))


Found = TypeVar("Found", bound="Estimate")


def highest(estimates: Iterable[Found]) -> Found:
    return max(estimates, key=lambda estimate: np.nan_to_num(estimate.objective, nan=-np.inf))


class Estimate:
    """`est[name]` and `est.se[name]`, for parameters and derived quantities, on the scale they were written.

    For a name that was integrated out they describe its posterior given the maximised values. Discrete
    unknowns are at their most probable values.
    """

    def __init__(self, model: Structure, delta: DeltaMethod, level: Level, seed: int = 0) -> None:
        self.model, self.delta, self.level, self.options = model, delta, level, Options(seed)
        self.objective, self.marginal = float(delta.maximum.value), level.marginal
        self.maximised = as_reported(model, delta.space.values.keys())
        self.integrated = as_reported(model, model.parameters.keys() - delta.space.values.keys())
        self.fixed, self.left_out = list(level.fixed), [name for name in level.left_out if name[0] != "_"]
        direct = [name for name, expr in model.quantities.items() if expr.variables and self._is_direct(expr)]
        unusual = Irregularities(model, delta, direct, level.height)
        self.boundary, self.unidentified = unusual.boundary, unusual.unidentified
        self.problems = [*unusual.problems, *level.problems]
        self.notes = [*delta.maximum.notes, *unusual.notes]
        self.se: Mapping[str, Any] = _Errors(self)
        self.order: Sequence[str] = ()  # names to report first
        self.present: Callable[[Posterior, Options], Any] | None = None
        self.explainer: Callable[[Estimate], Any] = repr

    @property
    def ok(self) -> bool:
        """Whether this is an ordinary maximum: finite, interior and unique nearby."""
        return not self.problems

    @cached_property
    def _posterior(self) -> Posterior:
        found = self.level.posterior(self.options)
        notes = (*found.sample.notes, POINT_ESTIMATE)
        findings = (*found.sample.findings, *(Finding(Kind.OTHER, text) for text in self.problems))
        return Posterior(
            found.plan, replace(found.sample, notes=notes, findings=findings, from_point_estimate=True)
        )

    @cached_property
    def posterior(self) -> Any:
        """A fit: of the rest given the maximised values, or for a joint mode the normal approximation."""
        if self.unidentified:
            raise ConjugoError(
                f"The data do not determine {listed(self.unidentified)}, so this estimate has no posterior. "
                "Remove or fix a redundant parameter, or use fit()."
            )
        return self.present(self._posterior, self.options) if self.present else self._posterior

    def explain(self) -> Any:
        """What was maximised and, for EM, its E and M steps: in symbols, and in numbers at the estimate."""
        return self.explainer(self)

    def _is_direct(self, expr: Expr) -> bool:
        return expr.variables <= self.delta.space.values.keys()

    def _expression(self, name: str) -> Expr:
        if any(name == one or str(name).startswith(f"{one}[") for one in self.left_out):
            raise ConjugoError(
                f"{name} has no {self.level.title.lower()} estimate: with the priors dropped, the "
                "likelihood does not determine it. Use empirical_bayes() to estimate hyperparameters."
            )
        return self.model.quantity(name)

    def _shaped(self, name: str, values: Any) -> Any:
        return labelled(name, values, self.model.labels(self.model.dims_of(self.model.quantity(name))))

    def __getitem__(self, name: str) -> Any:
        expr = self._expression(name)
        if self._is_direct(expr):
            return self._shaped(name, self.delta.value(expr))
        if is_discrete(self.model, expr):
            return self._shaped(name, ir.evaluate([expr], self._most_probable)[0])
        value, sd = self._moments(name)
        vanishing = self.level.has_collapsed(name, sd) & (np.abs(value) < 1e-2 * sd)
        return self._shaped(name, self._out_of_gaps(expr, np.where(vanishing, 0, value)))

    def _out_of_gaps(self, expr: Expr, mean: Array) -> Array:
        """The median in place of a mean that a mixture prior does not allow."""
        support = self.model.parameters[expr.attr.name].support if expr.op == "variable" else None
        if not isinstance(support, Union):
            return mean
        draws = self._posterior.values(expr.variables)[expr.attr.name]
        median = np.quantile(draws, 0.5, axis=0, method="inverted_cdf")
        return np.where(support.fixed().contains(ir.constant(mean)).value, mean, median)

    @cached_property
    def _most_probable(self) -> dict[str, Array]:
        """The discrete unknowns given the maximised values: jointly, unless the rest has to be sampled."""
        plan = make_plan(hold(self.model, self.delta.point), thorough=True)
        state = {} if plan.reduced.parameters else most_probable(plan)
        for name, parameter in self.model.parameters.items():
            if parameter.distribution.discrete and name not in state:
                state[name] = np.asarray(self._posterior.marginal(name).mode(), dtype=float)
        return state

    def _moments(self, name: str) -> tuple[Array, Array]:
        if inner := self.level.inner_mode(self.model.quantity(name)):
            return inner
        marginal = self._posterior.marginal(name)
        return np.asarray(marginal.mean()), np.asarray(marginal.sd())

    def _se(self, name: str) -> Array:
        expr = self._expression(name)
        if self._is_direct(expr):
            return self.delta.measure(expr).se if expr.variables else np.zeros(expr.shape)
        sd = self._moments(name)[1]
        return np.where(self.level.has_collapsed(name, sd), np.nan, sd)

    def interval(self, name: str, p: float = 0.95) -> tuple[Any, Any]:
        """An interval from the standard error or, for an exactly integrated name, from its posterior.

        Args:
            name: A parameter or derived quantity.
            p: The probability that it holds.
        """
        if not 0 < p < 1:
            raise ConjugoError(f"An interval of {name} needs a probability such as 0.95, not {p!r}.")
        expr, se = self._expression(name), self._se(name)
        if self._is_direct(expr) or self.level.inner_mode(expr):
            known = {} if self._is_direct(expr) else self.delta.point
            limits = element_limits(self.model.parameters, expr, known)
            ends = wald_interval(np.asarray(self[name]), se, *limits, Normal(0, 1).quantile((1 + p) / 2))
        else:
            ends = self._posterior.marginal(name).interval(p)
        low, high = (self._shaped(name, np.where(np.isnan(se), np.nan, end)) for end in ends)
        return low, high

    def __iter__(self) -> Iterator[str]:
        reported = self.model.reported
        return iter(dict.fromkeys([*(name for name in self.order if name in reported), *reported]))

    def keys(self) -> list[str]:
        return list(self)

    def __contains__(self, name: object) -> bool:
        return name in self.model.quantities

    def rows(self, name: str) -> tuple[list[str], Array]:
        """The name of each element, and a row of `COLUMNS` for each."""
        parts = self[name], self._se(name), *self.interval(name)
        return self.model.elements(name), np.column_stack([np.ravel(part) for part in parts])

    def summary(self, names: str | Sequence[str] | None = None) -> "pandas.DataFrame":
        """A row for each element of the named variables, or of all of them.

        Args:
            names: A name, or several. By default, all.
        """
        import pandas

        chosen = [names] if isinstance(names, str) else self if names is None else names
        parts = [self.rows(name) for name in chosen]
        values = np.vstack([np.empty((0, len(COLUMNS))), *(part[1] for part in parts)])
        return pandas.DataFrame(values, index=[row for part in parts for row in part[0]], columns=COLUMNS)

    def _cells(self, name: str) -> list[list[str]]:
        expr = self.model.quantity(name)
        if expr.size > _ROWS_SHOWN and not self._is_direct(expr):
            return [[f"({expr.size:,} elements of {name})"]]
        pairs = zip(*self.rows(name), strict=True)
        if expr.variables:
            lines = ([label, *(format_number(value, row[1] / 10) for value in row)] for label, row in pairs)
        else:
            lines = ([label, f"{row[0]:.6g}", "fixed", "", ""] for label, row in pairs)
        return abridged(lines, expr.size, name)

    def _parts(self) -> list[str | list[list[str]]]:
        table = [["", *COLUMNS], *(line for name in self for line in self._cells(name))]
        groups = {"Maximised": self.maximised, "Integrated out": self.integrated, "Fixed": self.fixed}
        groups["Left out, as only priors involve them"] = self.left_out
        lines = [f"{self.level.title}: log {self.level.height} {self.objective:.10g}."]
        lines += [f"{word}: {listed(names, 12)}." for word, names in groups.items() if names]
        lines += [*self.level.account, *self.notes]
        if self.problems:
            lines += ["Not an ordinary maximum:", *(f"- {problem}" for problem in self.problems)]
        return [table, "", *lines]

    def __repr__(self) -> str:
        return "\n".join(text_lines(self._parts()))

    def _repr_html_(self) -> str:
        return notebook.view(*self._parts())
