"""gp(x): a Gaussian process, with the kernels and names of brms."""

import math
from typing import TYPE_CHECKING

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, LogNormal, Normal
from conjugo.distributions.bases import spectral_density
from conjugo.distributions.covariances import Exponential, Matern32, Matern52, SquaredExponential
from conjugo.distributions.processes import GaussianProcess
from conjugo.errors import ConjugoError
from conjugo.formula.all_rows import AllRows
from conjugo.formula.families.base import scale_prior
from conjugo.formula.points import MOST_DISTINCT
from conjugo.formula.syntax import Node
from conjugo.formula.terms.function import Function
from conjugo.formula.terms.options import plain_name
from conjugo.formula.variables import rows_text
from conjugo.ir import Array, Expr
from conjugo.model.sites import record_error, weights_name
from conjugo.tables import Table

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.predictor import Predictor

_KERNELS = {
    "exp_quad": SquaredExponential,
    "matern52": Matern52,
    "matern32": Matern32,
    "exponential": Exponential,
}
_HALF_WAVES, _MOST_HALF_WAVES = 64, 600  # across the range of one input
_SHORTEST, _LONGEST = 0.05, 2.0  # length scales, in ranges of the inputs
_FINEST, _GROWTH = 0.04, 4  # of the spacing of frequencies: its share at zero, and the nodes to grow by e
_FLOOR = 1e-12  # of a weight's variance, which would otherwise round to 0


def frequencies(highest: float, longest_lag: float) -> tuple[Array, Array]:
    """Nodes and weights that turn a spectral density into a covariance, by the midpoint rule.

    An even spacing would repeat the covariance with a period. Here the spacing shrinks smoothly towards
    zero, so that the period is far longer for the long length scales that would notice it.
    """
    spacing = 2 * math.pi / (1.2 * longest_lag)
    count = math.ceil(highest / spacing - _GROWTH * math.log(_FINEST))
    places = (np.arange(count) + 0.5) / _GROWTH
    # asinh(finest * sinh(places)), in a form that does not overflow
    decay = np.exp(-2 * places)
    half = _FINEST * (1 - decay) / 2
    root = np.sqrt(half**2 + decay)
    return spacing * _GROWTH * (places + np.log(half + root)), spacing * _FINEST * (1 + decay) / 2 / root


class Process(Function):
    """Inputs are divided by the diagonal of their box, or by their own ranges if each has a length scale.

    In one input a smooth process is a sum of waves with independent weights, so a row costs the same however
    many there are. Any other is a `GaussianProcess`.
    """

    option_names = ("k", "c", "cov", "iso", "scale", "gr")
    most_inputs = 20

    def __init__(self, predictor: "Predictor", call: Node) -> None:
        super().__init__(predictor, call)
        options = self.options
        self.kernel = _KERNELS[options.choice("cov", options.value("cov", "exp_quad"), list(_KERNELS), {})]
        size = options.value("k")
        self.size = None if size is None else options.whole("k", size, 3, _MOST_HALF_WAVES)
        self.reach = options.value("c", 1.0)
        if not isinstance(self.reach, float) or not 0.5 < self.reach <= 10:
            raise options.error("c must be a number above 0.5, and at most 10.")
        self.is_isotropic = bool(options.value("iso", True)) or len(self.numbers) == 1
        self.has_waves = len(self.numbers) == 1 and self.kernel is not Exponential
        self.in_partitions = self.has_waves

    def learn_from_all(self, rows: AllRows[Table]) -> None:
        every = list(range(len(self.numbers)))
        points = self.described(rows, [every], MOST_DISTINCT if self.has_waves else math.inf)
        spans = points.high - points.low
        scales = np.full(len(spans), math.hypot(*spans)) if self.is_isotropic else spans
        self.state |= {"unit": self.unit(rows), "scales": scales.tolist()}
        self.state["middles"] = (points.low + spans / 2).tolist()
        # Below the usual gap between inputs a process cannot be told from noise.
        self.state["gap"] = len(points.distinct[0]) ** (-1 / len(spans))
        if self.has_waves:
            nodes, weights = frequencies(math.pi * (self.size or _HALF_WAVES), 2 * self.reach)
            self.state |= {"frequencies": nodes.tolist(), "weights": weights.tolist()}

    def encode(self, table: Table) -> dict[str, Array]:
        points = (self.points(table) - self.state["middles"]) / self.state["scales"]
        multipliers = self.multipliers(table)
        if not self.has_waves:
            factors = {f"_by({name})": factor for name, factor in multipliers.items() if self.by}
            return {f"_inputs({self.stem})": points} | factors
        if (far := np.abs(points[:, 0]) > self.reach * (1 + 1e-4)).any():
            middle, reach = self.state["middles"][0], self.reach * self.state["scales"][0]
            raise ConjugoError(
                f"{self.text} reaches from {middle - reach:g} to {middle + reach:g}, and "
                f"{rows_text(table, far)} is beyond that. Fit it again with c={math.ceil(abs(points).max())}."
            )
        angles = points * self.state["frequencies"]
        waves = np.hstack([np.cos(angles), np.sin(angles)])
        return {f"_basis({name})": waves * factor[:, None] for name, factor in multipliers.items()}

    def _length_prior(self, unit: float) -> Distribution:
        """95% of it lies between the shortest length scale that can be seen and twice the range."""
        resolved = 5 / math.pi / (self.size or _HALF_WAVES) if self.has_waves or self.size else _SHORTEST
        shortest = min(max(resolved, self.state["gap"]), _LONGEST / 8)
        return LogNormal(math.log(unit * math.sqrt(shortest * _LONGEST)), math.log(_LONGEST / shortest) / 4)

    def _lengths(self, builder: "Builder", name: str) -> list[Expr]:
        """On the scale of the inputs as they are encoded."""
        suffixes = [""] if self.is_isotropic else list(map(plain_name, self.numbers))
        units = [1.0] * len(suffixes) if self.options.value("scale", True) else self.state["scales"]
        wider = [f"{self.predictor.prefix}lscale", "lscale"]
        return [
            builder.scalar([f"lscale({name}{suffix})", *wider], self._length_prior(unit)) / unit
            for suffix, unit in zip(suffixes, units, strict=False)
        ]

    def _waves(self, builder: "Builder", name: str, sd: Expr, length: Expr) -> Expr:
        nodes, weights = (np.tile(self.state[key], 2) for key in ("frequencies", "weights"))
        density = length * spectral_density(self.kernel.degrees or 0, ir.square(length) * nodes**2, 1)
        variances = (density + _FLOOR) * (weights / math.pi)
        missed = abs(1 - variances.sum(keepdims=True) / 2)
        record_error(builder.model, name, missed, ir.square(sd * self.state["unit"]))
        prior = Normal(0, sd * ir.sqrt(variances))
        return builder.data(f"_basis({name})") @ builder.model.param(weights_name(name), prior)

    def _values(self, builder: "Builder", name: str, sd: Expr, lengths: list[Expr]) -> Expr:
        kernel = self.kernel(lengths[0] if self.is_isotropic else ir.stack(lengths), sd=sd)
        prior = GaussianProcess(builder.data(f"_inputs({self.stem})"), kernel, basis=self.size)
        values = builder.model.param(f"_{name}", prior)
        return values * builder.data(f"_by({name})") if self.by else values

    def declare(self, builder: "Builder") -> Expr:
        prefix, total = self.predictor.prefix, ir.constant(0)
        default = scale_prior(builder.scales[prefix].spread / self.state["unit"])
        for name in self.copies:
            sd = builder.scalar([f"sdgp({name})", f"{prefix}sdgp", "sdgp"], default)
            lengths = self._lengths(builder, name)
            if self.has_waves:
                total += self._waves(builder, name, sd, lengths[0])
            else:
                total += self._values(builder, name, sd, lengths)
        return total
