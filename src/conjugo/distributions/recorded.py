"""What limits the record of a response besides censoring on one side: delayed entry, and intervals."""

import math
from functools import cached_property
from typing import Any, ClassVar

from conjugo import ir
from conjugo.distributions.base import Distribution
from conjugo.distributions.domains import EXTENDED
from conjugo.distributions.truncated import Truncated, log_between
from conjugo.ir import Expr


class Recorded(Truncated, stored_as="Recorded"):
    """`dist` in rows that are seen only if they reach `low`. One censored on the right is at most `upper`.

    Both describe the fitted rows, and so questions about the population are asked of `dist` alone.
    """

    domains: ClassVar = {"low": EXTENDED, "upper": EXTENDED}

    def __init__(self, dist: Distribution, low: Any = None, upper: Any = None) -> None:
        limits = {name: limit for name, limit in {"low": low, "upper": upper}.items() if limit is not None}
        Distribution.__init__(self, dist=dist, **limits)

    def _canonical(self, dist: Any, low: Any = -math.inf, upper: Any = None) -> dict[str, Expr]:
        return super()._canonical(dist, low)

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        return *super()._key, id(self.arguments.get("upper"))


def recorded(
    distribution: Distribution, entry: Expr | None = None, upper: Expr | None = None
) -> Distribution:
    """With these in place of any that it has."""
    base = distribution.arguments["dist"] if isinstance(distribution, Recorded) else distribution
    return base if entry is None and upper is None else Recorded(base, entry, upper)


def entry_of(distribution: Distribution) -> Expr | None:
    return distribution.arguments.get("low") if isinstance(distribution, Recorded) else None


def upper_of(distribution: Distribution) -> Expr | None:
    return distribution.arguments.get("upper") if isinstance(distribution, Recorded) else None


def log_at_least(distribution: Distribution, value: Expr) -> Expr:
    """The likelihood of a value that is censored on the right. A count may equal either end."""
    below = value - int(distribution.discrete)
    if (upper := upper_of(distribution)) is None:
        return distribution.log_survival(below)
    assert isinstance(distribution, Recorded)
    return log_between(distribution._base, below, upper) - distribution._log_mass()


def upper_ends(distribution: Distribution) -> Expr:
    upper = upper_of(distribution)
    return ir.constant(math.inf) if upper is None else upper
