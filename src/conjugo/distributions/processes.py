"""Gaussian processes."""

import functools
import math
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions.base import Distribution
from conjugo.distributions.bases import Basis, basis_of
from conjugo.distributions.conditions import columns, throughout
from conjugo.distributions.covariances import Kernel, Periodic, WhiteNoise, as_points
from conjugo.distributions.domains import POINTS, POSITIVE_VECTOR, REAL_VECTOR
from conjugo.distributions.real import Normal
from conjugo.distributions.structured import Site, Structured, by_draw, noise
from conjugo.distributions.vectors import MultivariateNormal
from conjugo.errors import ConjugoError, check_count
from conjugo.ir import Array, Expr, Shape

ALWAYS_EXACT = 500  # points
MOST_EXACT = 5000
_JITTER = 1e-9  # of the mean variance, so that a smooth kernel's matrix can be factorised


class GaussianProcess(Structured, MultivariateNormal, stored_as="GaussianProcess"):
    """The values of a random function at some inputs.

    Args:
        x: A number, or a row of them, for each point.
        kernel: The covariance function, from `conjugo.kernels`.
        mean: The mean at each point.
        basis: False for the exact process, True for basis functions, or their number for each input. By
            default they are used above 500 points, if the kernel has an accurate basis.
    """

    domains: ClassVar = {"x": POINTS, "mean": REAL_VECTOR, "settings": POSITIVE_VECTOR}
    along: ClassVar = {"x": -2, "mean": -1}
    continues = True

    def __init__(self, x: Any, kernel: Kernel, mean: Any = 0, *, basis: int | bool | None = None) -> None:
        if not isinstance(kernel, Kernel):
            raise ConjugoError(
                "GaussianProcess takes the inputs and then a kernel, such as cj.kernels.Matern52(1), but got "
                f"{kernel!r}."
            )
        if basis is not None and not isinstance(basis, bool):
            check_count("GaussianProcess's basis", basis, 2)
        mean = self._convert("mean", mean)
        Distribution.__init__(
            self,
            x=as_points(x),
            mean=mean if mean.shape else mean[None],
            settings=ir.stack([setting for part in kernel.walk() for setting in part.settings], -1),
            kernel=kernel.outline,
            basis=None if basis is None else int(basis),
        )

    def _check_structure(self) -> None:
        x, mean = self.arguments["x"], self.arguments["mean"]
        if mean.shape[-1:] not in ((1,), self.event_shape):
            raise ConjugoError(
                f"GaussianProcess's mean has shape {mean.shape}, but there are {x.shape[-2]} points. For a "
                "mean for each of several processes, write mean[:, None]."
            )

    def _check_values(self) -> None:
        super()._check_values()
        for part in self._kernel(self.arguments["settings"]).walk():
            if not part.parts:
                part.inputs(self.arguments["x"])

    @property
    def event_shape(self) -> Shape:
        return self.arguments["x"].shape[-2:-1]

    def _kernel(self, settings: Expr) -> Kernel:
        return Kernel.from_outline(self.arguments["kernel"], iter(columns(settings)))

    def _covariance(self, x: Expr, settings: Expr) -> Expr:
        if (size := x.shape[-2]) > MOST_EXACT:
            raise ConjugoError(
                f"An exact GaussianProcess takes at most {MOST_EXACT:,} points, and this has {size:,}. "
                "Declare it on the distinct inputs, predict fewer at a time, or use basis functions: those "
                "need a sum of Matern, squared exponential, periodic or linear kernels, and either "
                "basis=number or a prior that keeps the length scale away from 0."
            )
        kernel = self._kernel(settings)
        matrix = kernel.between(x, x)
        if any(isinstance(part, WhiteNoise) for _, part in kernel.summands()):
            return matrix
        return matrix + (_JITTER * ir.diagonal(matrix).mean(-1))[..., None, None] * np.eye(size)

    def _canonical(self, x: Expr, mean: Expr, settings: Expr, **_: Any) -> dict[str, Expr]:  # type: ignore[override]
        loc = ir.broadcast_to(mean, mean.shape[:-1] + self.event_shape)
        return {"loc": loc, "chol": ir.cholesky(self._covariance(x, settings))}

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        numbers = (id(one) if one.variables else (one.shape, one.value.tobytes()) for one in self.inputs)
        return type(self), self.batch_shape, self.arguments["kernel"], *numbers

    def _conditions(self) -> list[Expr]:
        factor = self.terms["chol"]
        return super()._conditions() + ([throughout(ir.diagonal(factor) > 0, 1)] if factor.variables else [])

    def curves(self, x: Expr) -> list[Expr]:
        points, parts = self.arguments["x"], self._kernel(self.arguments["settings"]).walk()
        cycles = [part for part in parts if isinstance(part, Periodic) and part.settings[1].variables]
        gaps = [
            (gap.reshape(-1), part.settings[1]) for part in cycles for gap in part.gaps(points, points[:1])
        ]
        return [ir.sin(2 * math.pi * gap / period[..., None]) for gap, period in gaps]

    # Basis functions

    def declared(self, site: Site) -> Distribution | Expr:
        x, basis = self.arguments["x"], self.arguments["basis"]
        if basis == 0 or (basis is None and len(x) <= ALWAYS_EXACT):
            return self._exact()
        summands = list(self._kernel(self.arguments["settings"]).summands())
        noises = [factor * part.settings[0] ** 2 for factor, part in summands if isinstance(part, WhiteNoise)]
        signals = [(factor, part) for factor, part in summands if not isinstance(part, WhiteNoise)]
        bases = self._bases([part for _, part in signals], site) if noises or not site.observed else None
        if bases is None and basis is not None:
            raise ConjugoError(
                f"{site.name} cannot be written in basis functions. That needs known inputs, at most three "
                "of them; a sum of Matern, squared exponential, periodic, linear or constant kernels, with "
                "WhiteNoise if it is observed; and basis=number or a prior that keeps the length scale from "
                "0."
            )
        if bases is None or (basis is None and 2 * sum(one.functions.shape[1] for one in bases) > len(x)):
            return self._exact()
        value = self._weighted(site, bases, [factor * part.settings[0] ** 2 for factor, part in signals])
        return Normal(value, ir.sqrt(ir.add_all(noises))[..., None]) if noises else value

    def _exact(self) -> "GaussianProcess":
        self._covariance(self.arguments["x"], self.arguments["settings"])  # which refuses too many points
        return self.with_arguments(basis=0)

    def _bases(self, kernels: list[Kernel], site: Site) -> list[Basis] | None:
        x, basis, draws = self.arguments["x"], self.arguments["basis"], functools.cache(site.prior_draws)
        if x.variables:
            return None
        bases = [basis_of(kernel, x, basis if basis != 1 else None, draws) for kernel in kernels]
        found = [one for one in bases if one is not None]
        return found if len(found) == len(bases) else None

    def _weighted(self, site: Site, bases: list[Basis], variances: list[Expr]) -> Expr:
        value, missed, total = self.arguments["mean"], ir.constant(0), ir.constant(0)
        for number, (basis, variance) in enumerate(zip(bases, variances, strict=True), 1):
            variance = variance[..., None] if variance.shape else variance
            prior = Normal(0, ir.sqrt(variance * basis.variances))
            weights = site.hidden(f"weights{number if number > 1 else ''}", prior, basis.functions.shape[1])
            value += _combined(basis.functions, weights)
            if not basis.exact:
                missed += variance * (1 - _combined(ir.square(basis.functions), basis.variances))
                total += variance
        if missed.shape:
            site.record_error(abs(missed) / total, total)
        return value

    # Numbers

    def _mean(self, *_: Array) -> Array:
        return self.arguments["mean"].value

    def _compute(self, hook: Any, *values: Any, shape: Shape | None = None) -> Any:
        """Without the factor of every batch member at once, which for a fit's draws would fill the memory."""
        if self.variables:
            return super()._compute(hook, *values, shape=shape)
        return np.broadcast_to(hook(*values), shape or self.batch_shape + self.event_shape).copy()

    def _each(self, function: Any, values: Array) -> Array:
        """`function` of the inputs, the settings and a row of `values`, for each of those."""
        x, settings = self.arguments["x"], self.arguments["settings"]
        return by_draw(function, values.shape, (x, 2), (settings, 1), (ir.constant(values), 1))

    def _var(self, *_: Array) -> Array:
        shape = self.batch_shape + self.event_shape
        return self._each(lambda x, settings, _: ir.diagonal(self._covariance(x, settings)), np.zeros(shape))

    def _draw(self, generator: Generator, size: Shape, *_: Array) -> Array:
        return self.complete(np.full(size, np.nan), generator)

    def complete(self, values: Array, generator: Generator | None) -> Array:
        missing, mean = np.isnan(values), self._mean()
        mixed = np.where(missing, noise(generator, values.shape), values - mean)
        rows = missing.reshape(-1, missing.shape[-1])
        for pattern in {row.tobytes(): row for row in rows if row.any()}.values():
            alike = np.asarray((missing == pattern).all(-1))
            given_the_rest = functools.partial(self._given_the_rest, pattern)
            mixed[alike] = self._where(alike)._each(given_the_rest, mixed[alike])
        return np.where(missing, mean + mixed, values)

    def _given_the_rest(self, missing: np.ndarray, x: Expr, settings: Expr, mixed: Expr) -> Expr:
        """With the seen points first, the factor whitens them and then colours them along with the noise."""
        order, seen = np.argsort(missing, kind="stable"), int((~missing).sum())
        factor, mixed = ir.cholesky(self._covariance(x[order], settings)), mixed[order]
        if seen:
            mixed = ir.concatenate([ir.solve_triangular(factor[:seen, :seen], mixed[:seen]), mixed[seen:]])
        return (factor @ mixed)[np.argsort(order)]

    def mean_expression(self, loc: Expr, chol: Expr) -> Expr:
        return loc

    def __repr__(self) -> str:
        x, mean = self.arguments["x"], self.arguments["mean"]
        is_zero = mean.size == 1 and ir.is_fixed(mean) and not mean.value.any()
        kernel = self._kernel(self.arguments["settings"])
        return f"GaussianProcess({x!r}, {kernel!r}{'' if is_zero else f', mean={mean!r}'})"


def _combined(functions: Expr, weights: Expr) -> Expr:
    return functions @ weights if weights.ndim == 1 else weights @ functions.T
