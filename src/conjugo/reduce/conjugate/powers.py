"""The distribution of a power of a gamma variable, such as an sd whose precision is gamma."""

from typing import Any

import numpy as np

from conjugo.distributions import Distribution, Gamma, InverseGamma, Transformed
from conjugo.distributions.transformed import Power
from conjugo.ir import Array, Expr
from conjugo.ir.special import log_rising
from conjugo.reduce.conjugate.links import raised
from conjugo.reduce.conjugate.table import built

_NAMED = {0.5: "sqrt", 2.0: "square"}
_EXPONENTS = {name: exponent for exponent, name in _NAMED.items()}


class GammaPower(Transformed, stored_as="GammaPower"):
    """A positive power of a Gamma or InverseGamma. Quadrature cannot tell where its moments diverge."""

    @property
    def _exponent(self) -> float:
        function = self.arguments["function"]
        return function.exponent if isinstance(function, Power) else _EXPONENTS[function]

    def _moments_on(self, scale: Any) -> tuple[Array, Array] | None:
        moments = self._base._moments_on(scale) if scale == "log" else None
        return moments and (self._exponent * moments[0], self._exponent**2 * moments[1])

    def _log_moment(self, order: int) -> Array:
        """log E[X^order], without the scale's share."""
        shape, power = self._base.terms["shape"].value, order * self._exponent
        if isinstance(self._base, Gamma):
            return np.asarray(log_rising(shape, power))
        return np.where(shape > power, -log_rising(shape - power, power), np.inf)

    def _mean(self, *numbers: Any, **kwargs: Any) -> Any:
        terms = self._base.terms
        scale = 1 / terms["rate"] if isinstance(self._base, Gamma) else terms["scale"]
        return self._scale.forward(scale).value * np.exp(self._log_moment(1))

    def _var(self, *numbers: Any, **kwargs: Any) -> Any:
        first, second = self._log_moment(1), self._log_moment(2)
        return np.where(np.isinf(second), np.inf, self._mean() ** 2 * np.expm1(second - 2 * first))


def power_of_gamma(shape: Expr, rate: Expr, factor: Expr, exponent: float) -> Distribution:
    """The distribution of factor * Gamma(shape, rate)**exponent."""
    size = abs(exponent)
    size = next((simple for simple in (1.0, *_NAMED) if abs(size - simple) < 1e-12), size)
    inner = raised(factor, 1 / size)
    if exponent > 0:
        base = built(Gamma, shape=shape, rate=rate / inner)
    else:
        base = built(InverseGamma, shape=shape, scale=rate * inner)
    if size == 1:
        return base
    function, inverse = (_NAMED[size], None) if size in _NAMED else (Power(size), Power(1 / size))
    return GammaPower.unchecked(dist=base, function=function, inverse=inverse)
