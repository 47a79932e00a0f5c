"""The posterior of one variable: exact where it has a closed form, and from draws otherwise."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from numbers import Integral
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.distributions.finite import Finite
from conjugo.errors import ConjugoError, UnknownNameError, unknown_name
from conjugo.model import notebook
from conjugo.results import density
from conjugo.results.arithmetic import LOGICAL, Call
from conjugo.results.arithmetic import Labels as Labels
from conjugo.results.quantiles import quantiles
from conjugo.results.summary import format_table, summarise, table_cells
from conjugo.tables import label_key
from conjugo.tables.matching import match_label

if TYPE_CHECKING:
    import pandas


def _plain(values: Any) -> Any:
    return values.item() if isinstance(values, np.ndarray | np.generic) and not values.ndim else values


def _is_listed(key: Any) -> bool:
    return isinstance(key, list | range) or (hasattr(key, "__array__") and np.ndim(key) == 1)


def _rebinding(self: Marginal, other: Any) -> Any:
    return NotImplemented


class Marginal(NDArrayOperatorsMixin):
    """The posterior of one variable, as `fit[name]` returns it.

    Summaries are numbers for a scalar, and otherwise arrays of the variable's shape. They have no Monte Carlo
    error where `exact` is a distribution. `marginal[label]` picks an element, row or slice, and a list of
    labels picks several. Operators and NumPy's functions work within each draw, on the marginals of one fit.

    Examples:
        >>> m = cj.Model()
        >>> p = m.param("p", cj.Beta(1, 1), shape=2)
        >>> y = m.observe("y", cj.Binomial(100, p), [30, 60])
        >>> p = m.fit(seed=1)["p"]
        >>> print(p.mean().round(3), round((p[1] > p[0]).mean(), 2))
        [0.304 0.598] 1.0
    """

    __hash__ = object.__hash__
    __pandas_priority__ = 5000  # so that `series * marginal` comes here
    # A marginal never changes, so `a += b` makes a new one.
    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = __iand__ = __ior__ = _rebinding

    def __init__(
        self,
        name: str,
        shape: ir.Shape,
        draws: Callable[[], np.ndarray],
        *,
        exact: Callable[[], Distribution | None] = lambda: None,
        labels: Labels | None = None,
        bounds: ir.Bounds | None = None,
        discrete: bool = False,
        origin: Hashable = None,
    ) -> None:
        self.name, self.shape = name, shape
        self.origin = origin or uuid4()  # shared by the marginals whose draws are joint
        self._is_computed = False
        self.labels: Labels = labels or (None,) * len(shape)
        self.bounds = bounds or ir.Bounds()
        self.discrete = discrete or self.bounds.integer  # whether it takes only separate values
        self._make_draws, self._find_exact = draws, exact
        self._part_of: tuple[Marginal, tuple[int | slice, ...]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """The draws and the closed form travel, without the fit that they came from."""
        state: dict[str, Any] = {
            "labels": self.labels,
            "bounds": self.bounds,
            "exact": self.exact,
            "_part_of": self._part_of,
        }
        state |= {"discrete": self.discrete, "origin": self.origin, "_is_computed": self._is_computed}
        return Marginal, (self.name, self.shape, partial(np.asarray, self.draws)), state

    @cached_property
    def draws(self) -> np.ndarray:
        """Shaped (chain, draw, ...). Those of a removed variable are made when first asked for."""
        draws = self._make_draws()
        whole = self.bounds.integer and (np.abs(draws) < 2.0**63).all()
        draws = draws.astype(np.int64) if whole else draws.view()
        draws.flags.writeable = False
        return draws

    @cached_property
    def exact(self) -> Distribution | None:
        """The distribution itself, if it has a closed form."""
        return self._find_exact()

    @cached_property
    def elementwise(self) -> Distribution | None:
        """The exact distribution of each element, with this shape as its batch shape."""
        each = self.exact.marginals() if self.exact is not None and self.exact.event_ndim else self.exact
        if each is None or each.batch_shape == self.shape:
            return each
        return each.map(
            lambda expr, event: ir.broadcast_to(expr, self.shape + expr.shape[expr.ndim - event :]),
            check=False,
        )

    def _pooled(self) -> np.ndarray:
        return self.draws.reshape(-1, *self.shape)

    def each_draw(self) -> Iterator[np.ndarray]:
        """The draws one at a time, chain after chain."""
        pooled = self._pooled()
        return (pooled[at, ...] for at in range(len(pooled)))

    def _is_streamed(self) -> bool:
        """Whether the draws are too many to keep unasked."""
        return False

    def _joint_moment(self, method: str) -> np.ndarray | None:
        """A covariance matrix has exact moments, though its elements' distributions have no closed form."""
        if self.exact is not None:
            return np.array(np.broadcast_to(getattr(self.exact, method)(), self.shape))
        if self._part_of is None or (whole := self._part_of[0]._joint_moment(method)) is None:
            return None
        return np.asarray(whole[self._part_of[1]])

    def _summary(self, method: str, from_draws: Callable[[np.ndarray], Any]) -> Any:
        if self.elementwise is not None:
            return getattr(self.elementwise, method)()
        if method != "mode" and (moment := self._joint_moment(method)) is not None:
            return _plain(moment)
        with np.errstate(invalid="ignore", over="ignore"):
            return _plain(from_draws(self._pooled()))

    def mean(self) -> Any:
        """The mean of each element."""
        return self._summary("mean", lambda draws: draws.mean(axis=0))

    def sd(self) -> Any:
        """The standard deviation of each element."""
        return self._summary("sd", lambda draws: draws.std(axis=0, ddof=int(len(draws) > 1)))

    def var(self) -> Any:
        """The variance of each element."""
        return self.sd() ** 2

    def median(self) -> Any:
        """The median of each element."""
        return self.quantile(0.5)

    def _density_options(self) -> dict[str, Any]:
        return {"low": self.bounds.low, "high": self.bounds.high, "discrete": self.bounds.integer}

    def mode(self) -> Any:
        """The mode of each element's own marginal."""
        return self._summary("mode", lambda draws: np.apply_along_axis(self._mode_of, 0, draws))

    def _mode_of(self, draws: np.ndarray) -> float:
        listed = self._frequencies(draws)
        return density.mode(draws, **self._density_options()) if listed is None else float(listed.mode())

    def _frequencies(self, draws: np.ndarray) -> Finite | None:
        """Separate values that are not whole numbers have no neighbours to smooth over, so are counted."""
        if self.bounds.integer or not self.discrete or not np.isfinite(draws).all():
            return None
        values, counts = np.unique(draws, return_counts=True)
        return Finite(values, counts / counts.sum())

    def quantile(self, q: Any) -> Any:
        """The quantiles of each element.

        Args:
            q: A probability, or several. The first axis of the result then runs over them.
        """
        levels = np.asarray(q, dtype=float)
        if not ((levels >= 0) & (levels <= 1)).all():
            raise ConjugoError(f"A quantile of {self.name} needs a probability from 0 to 1, not {q!r}.")
        if self.elementwise is not None:
            return self.elementwise.quantile(levels.reshape(levels.shape + (1,) * len(self.shape)))
        return _plain(self._quantiles_of_draws(levels))

    def _quantiles_of_draws(self, levels: np.ndarray) -> np.ndarray:
        return quantiles(self._pooled(), levels, discrete=self.discrete)

    def _by_parts(self, work: Callable[[Marginal], np.ndarray]) -> np.ndarray:
        """A summary with a last axis of elements. A marginal too large to hold gives it a part at a time."""
        return work(self)

    def interval(self, p: float = 0.95) -> tuple[Any, Any]:
        """The central interval, as (low, high).

        Args:
            p: The probability that it holds.
        """
        if not 0 < p <= 1:
            raise ConjugoError(f"An interval of {self.name} needs a probability such as 0.95, not {p!r}.")
        low, high = self.quantile([(1 - p) / 2, (1 + p) / 2])
        return _plain(low), _plain(high)

    def cdf(self, x: Any) -> Any:
        """The probability of a value of at most `x`.

        Args:
            x: A number, or an array that broadcasts against the elements.
        """
        if self.elementwise is not None:
            return self.elementwise.cdf(x)
        return (self <= x).mean()

    def summary(self) -> pandas.DataFrame:
        """A row for each element, as in `fit.summary()`."""
        return summarise([self]).to_frame()

    def hpd(self, p: float = 0.95) -> list[Any]:
        """The highest-density region as (low, high) pieces; for an array, such a list for each element.

        Args:
            p: The probability that it holds.
        """
        if self.shape:
            return [element.hpd(p) for element in self]
        if self.elementwise is not None:
            return self.elementwise.hpd(p)
        if (listed := self._frequencies(self._pooled())) is not None:
            return listed.hpd(p)
        return density.hpd(self._pooled(), p, **self._density_options())

    def ranks(self) -> Marginal:
        """The marginal of each element's rank along the last axis, from 1 for the smallest. Ties share."""
        if not self.shape:
            raise ConjugoError(
                f"{self.name} is a scalar, so it has no ranks. Ranks compare an array's elements."
            )

        def draws() -> np.ndarray:
            from scipy.stats import rankdata

            return np.asarray(rankdata(self.draws, axis=-1))

        return Marginal(
            f"rank({self.name})",
            self.shape,
            draws,
            labels=self.labels,
            bounds=ir.Bounds(1, self.shape[-1]),
            origin=self.origin,
        )

    @cached_property
    def _label_positions(self) -> list[dict[str, int]]:
        return [{label_key(label): at for at, label in enumerate(labels or ())} for labels in self.labels]

    def _position(self, axis: int, key: Any) -> int | slice:
        if isinstance(key, slice):
            return key
        labels, length = self.labels[axis], self.shape[axis]
        if labels is not None:
            positions = self._label_positions[axis]
            spelling = label_key(key if label_key(key) in positions else match_label(key, labels))
            if spelling in positions:
                return positions[spelling]
        # A number is a position only where it cannot be mistaken for a label.
        if isinstance(key, Integral) and all(isinstance(label, str) for label in labels or ()):
            if -length <= int(key) < length:
                return int(key) % length
            raise UnknownNameError(
                f"{self.name} has {length} elements along axis {axis}, so none is at {key}."
            )
        raise unknown_name(f"element of {self.name} labelled", key, labels or range(length))

    def __getitem__(self, key: Any) -> Marginal:
        """Pick by label, or by position along an axis that has no numeric labels. A list picks several."""
        keys = list(key) if isinstance(key, tuple) else [key]
        for at in [at for at, part in enumerate(keys) if part is Ellipsis][:1]:
            keys[at : at + 1] = [slice(None)] * (len(self.shape) + 1 - len(keys))
        if len(keys) > len(self.shape):
            raise UnknownNameError(f"{self.name} has shape {self.shape}, so it cannot be indexed by {key!r}.")
        source = self
        for axis, part in enumerate(keys):
            if isinstance(part, Marginal):
                raise ConjugoError(f"{part.name} is uncertain, so it cannot be an index. Use np.where.")
            if _is_listed(part):
                source, keys[axis] = source._taken(axis, self._positions(axis, part)), slice(None)
        if source is not self and all(part == slice(None) for part in keys):
            return source
        return source.at(*(source._position(axis, part) for axis, part in enumerate(keys)))

    def _positions(self, axis: int, keys: Any) -> list[Any]:
        """Of a list of labels or positions, or of a mask."""
        if np.asarray(keys).dtype == bool and len(keys) == self.shape[axis]:
            return list(np.flatnonzero(keys))
        return [self._position(axis, key) for key in keys]

    def _taken(self, axis: int, positions: list[int]) -> Marginal:
        own = self.labels[axis]
        labels = own and tuple(own[at] for at in positions)
        part = np.take(self, np.array(positions, dtype=int), axis)  # type: ignore[call-overload]
        part.name, part.labels = self.name, (*self.labels[:axis], labels, *self.labels[axis + 1 :])
        part.bounds, part.discrete, part._is_computed = self.bounds, self.discrete, self._is_computed
        return part

    def at(self, *positions: int | slice) -> Marginal:
        """Pick by position, whatever the labels are.

        Args:
            *positions: A position or slice for each axis, counted from 0.
        """
        picks = positions + (slice(None),) * (len(self.shape) - len(positions))
        pairs = list(zip(picks, self.labels, strict=True))
        keys = [":" if isinstance(at, slice) else str(labels[at] if labels else at) for at, labels in pairs]
        part = Marginal(
            f"{self.name}[{','.join(keys)}]",
            np.broadcast_to(0, self.shape)[picks].shape,
            partial(self._draws_at, picks),
            exact=lambda: self._exact_at(positions),
            labels=tuple(labels and labels[at] for at, labels in pairs if isinstance(at, slice)),
            bounds=self.bounds,
            discrete=self.discrete,
            origin=self.origin,
        )
        part._part_of, part._is_computed = (self, picks), self._is_computed
        return part

    def _draws_at(self, picks: tuple[int | slice, ...]) -> np.ndarray:
        return self.draws[(slice(None), slice(None), *picks)]

    def _exact_at(self, positions: tuple[int | slice, ...]) -> Distribution | None:
        joint = self.exact
        if joint is not None and joint.event_ndim and len(positions) <= len(joint.batch_shape):
            return joint[positions]
        return None if self.elementwise is None else self.elementwise[positions]

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self.name} is a scalar, so it has no length")
        return self.shape[0]

    def __array_ufunc__(self, function: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if any(arg is None for arg in args):
            return NotImplemented if function not in (np.equal, np.not_equal) else function is np.not_equal
        function = LOGICAL.get(function, function)
        return _computed(function if method == "__call__" else getattr(function, method), args, options)

    def __array_function__(self, function: Any, _: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
        if function in (np.shape, np.ndim, np.size):
            return function(np.broadcast_to(0, self.shape), *args[1:], **options)
        return _computed(function, args, options)

    def _result_of(self, call: Call, shape: ir.Shape, **options: Any) -> Marginal:
        return Marginal(call.name, shape, partial(np.asarray, call.at_all(shape)), **options)

    def __bool__(self) -> bool:
        if self._is_computed:
            raise ConjugoError(
                f"{self.name} differs from draw to draw, so it is neither true nor false. Its .mean() is a "
                "probability. Join conditions with & and |, as in (a > 0) & (a < 1)."
            )
        return True

    def __iter__(self) -> Iterator[Marginal]:
        return (self.at(position) for position in range(len(self)))

    def __repr__(self) -> str:
        if self.exact is not None:
            return f"{self.name} ~ {self.exact!r}"
        if self.shape:
            return f"{self.name}: a marginal of shape {self.shape}\n{format_table(table_cells([self]))}"
        if self._is_computed and self.bounds == (0, 1, True):
            return f"{self.name}: probability {self.mean():.4g}"
        low, high = self.interval()
        return (
            f"{self.name}: mean {self.mean():.4g}, sd {self.sd():.4g}, 95% interval ({low:.4g}, {high:.4g})"
        )

    def _repr_html_(self) -> str:
        return notebook.view("" if self.exact is None else repr(self), table_cells([self]))


def _computed(function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Marginal:
    """The marginal of a NumPy function's result."""
    call = Call(function, args, options, Marginal)
    call.check()
    operands, first = call.marginals, call.at_first()
    whole = first.dtype.kind in "biu"
    result = max(operands, key=lambda one: one._is_streamed())._result_of(
        call,
        first.shape,
        labels=call.labels(first.shape),
        bounds=ir.Bounds(0, 1, True) if first.dtype == bool else ir.Bounds(integer=whole),
        discrete=all(one.discrete for one in operands),
        origin=operands[0].origin,
    )
    result._is_computed = True
    return result
