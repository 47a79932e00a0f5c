"""The horseshoe and R2D2 priors, for coefficients of which most are near zero."""

from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions.base import Distribution
from conjugo.distributions.bounded import Beta
from conjugo.distributions.domains import FRACTION, POSITIVE
from conjugo.distributions.halves import HalfCauchy
from conjugo.distributions.positive import Gamma
from conjugo.distributions.real import Normal
from conjugo.distributions.structured import Expansion, Site
from conjugo.distributions.supports import Interval
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr, Shape


def has_local_scales(name: str) -> bool:
    """Whether a parameter is the hidden vector that gives each element of another its scale."""
    return name.startswith(("_local(", "_share("))


class Shrinkage(Expansion):
    """Normal elements, each with a scale of its own that is hidden."""

    event_ndim = 0
    heavy_tailed = True
    support = Interval()

    def _mode(self, *_: Array) -> float:
        return 0.0

    def marginals(self) -> None:
        return None


class Horseshoe(Shrinkage):
    """A prior for a few large coefficients among many small ones (Carvalho, Polson and Scott 2010).

    Each element is Normal(0, scale * local), with its own HalfCauchy(1) local scale. For a variable `beta`,
    those are `_local(beta)`.

    Args:
        scale: The global scale. In a formula it may be left out, to be learnt.
        slab: About the sd of a large element, for the regularised horseshoe of Piironen and Vehtari (2017).
        par_ratio: In a formula with no `scale`, a guess at the ratio of large coefficients to small ones.
    """

    domains: ClassVar = {"scale": POSITIVE, "slab": POSITIVE, "par_ratio": POSITIVE}

    def __init__(self, scale: Any = None, slab: Any = None, *, par_ratio: Any = None) -> None:
        if scale is not None and par_ratio is not None:
            raise ConjugoError(
                "Horseshoe's par_ratio is for a scale that is learnt. Give only one of the two."
            )
        given = {"scale": scale, "slab": slab, "par_ratio": par_ratio}
        super().__init__(**{name: value for name, value in given.items() if value is not None})

    def _sd(self, local: Expr) -> Expr:
        if "scale" not in self.terms:
            raise ConjugoError(
                "Outside a formula, Horseshoe needs a scale, such as m.param('tau', cj.HalfCauchy(0.1))."
            )
        sd = self.terms["scale"] * local
        return sd / ir.sqrt(1 + ir.square(sd / self.terms["slab"])) if "slab" in self.terms else sd

    def declared(self, site: Site) -> Distribution:
        return Normal(0, self._sd(site.hidden("local", HalfCauchy(1))))

    def _draw(self, generator: Generator, size: Shape, *_: Array) -> Array:
        local = ir.constant(np.abs(generator.standard_cauchy(size)))
        return self._sd(local).value * generator.standard_normal(size)

    def _printed_by_name(self) -> Any:
        return ("slab", "par_ratio")


class R2D2(Shrinkage):
    """A prior on the variance that coefficients explain (Zhang, Naughton, Bondell and Reich 2022).

    Each element is Normal(0, scale * sqrt(share * R2 / (1 - R2))). For a variable `beta`, `_R2(beta)` is R2,
    and `_share(beta)` has gamma variables that give the shares when divided by their sum.

    Args:
        mean_R2: The mean of R2's beta prior.
        prec_R2: Its concentration.
        cons_D2: The concentration of the shares' Dirichlet prior. A smaller one gives the variance to fewer.
        scale: The sd of the noise over that of each element's column. A formula fills it in.
    """

    domains: ClassVar = {"mean_R2": FRACTION, "prec_R2": POSITIVE, "cons_D2": POSITIVE, "scale": POSITIVE}

    def __init__(
        self, mean_R2: Any = 0.5, prec_R2: Any = 2, cons_D2: Any = 0.5, *, scale: Any = None
    ) -> None:
        given = {} if scale is None else {"scale": scale}
        super().__init__(mean_R2=mean_R2, prec_R2=prec_R2, cons_D2=cons_D2, **given)

    @property
    def explained(self) -> Beta:
        """The prior of R2."""
        return Beta(mean=self.terms["mean_R2"], concentration=self.terms["prec_R2"])

    def _sd(self, explained: Expr, shares: Expr) -> Expr:
        variance = explained / (1 - explained) * shares / shares.sum(-1, keepdims=True)
        return self.terms.get("scale", 1) * ir.sqrt(variance)

    def declared(self, site: Site) -> Distribution:
        if not site.shape:
            raise ConjugoError(f"{site.name} is a single number, but R2D2 shares a variance among several.")
        shares = site.hidden("share", Gamma(self.terms["cons_D2"], rate=1))
        return Normal(0, self._sd(site.hidden("R2", self.explained, 1), shares))

    def _draw(self, generator: Generator, size: Shape, *_: Array) -> Array:
        raise ConjugoError("R2D2 has draws only as the prior of a vector. Use m.prior_predictive().")
