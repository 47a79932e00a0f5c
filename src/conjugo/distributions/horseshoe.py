"""The horseshoe prior, for coefficients of which most are near zero."""

from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions.base import Distribution
from conjugo.distributions.domains import POSITIVE
from conjugo.distributions.halves import HalfCauchy
from conjugo.distributions.real import Normal
from conjugo.distributions.structured import Expansion, Site
from conjugo.distributions.supports import Interval
from conjugo.ir import Array, Expr, Shape


class Horseshoe(Expansion):
    """Normal(0, scale * local), where each element has its own HalfCauchy(1) local scale (Carvalho, Polson
    and Scott 2010). For a variable `beta`, those are `_local(beta)`.

    With `slab`, large elements have about that sd: the regularised horseshoe of Piironen and Vehtari (2017).
    """

    event_ndim = 0
    domains: ClassVar = {"scale": POSITIVE, "slab": POSITIVE}
    heavy_tailed = True
    support = Interval()

    def __init__(self, scale: Any, slab: Any = None) -> None:
        super().__init__(scale=scale, **({} if slab is None else {"slab": slab}))

    def _sd(self, local: Expr) -> Expr:
        sd = self.terms["scale"] * local
        return sd / ir.sqrt(1 + ir.square(sd / self.terms["slab"])) if "slab" in self.terms else sd

    def declared(self, site: Site) -> Distribution:
        return Normal(0, self._sd(site.hidden("local", HalfCauchy(1))))

    def _draw(self, generator: Generator, size: Shape, *_: Array) -> Array:
        local = ir.constant(np.abs(generator.standard_cauchy(size)))
        return self._sd(local).value * generator.standard_normal(size)

    def _mode(self, *_: Array) -> float:
        return 0.0

    def marginals(self) -> None:
        return None

    def _printed_by_name(self) -> Any:
        return ("slab",)
