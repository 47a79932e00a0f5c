"""What a response family declares: its values, its links, its own parameters and its distribution."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from conjugo import distributions, ir
from conjugo.distributions import Distribution
from conjugo.ir import Array, Expr
from conjugo.tables import Label

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.predictor import Predictor

WIDTH = 2.5  # of default priors, in units of a predictor's spread
MEAN = "mu"  # the parameter that a response's own formula is for

INVERSE_LINKS: dict[str, Callable[[Expr], Expr]] = {
    "identity": lambda predictor: predictor,
    "log": ir.exp,
    "logm1": lambda predictor: 1 + ir.exp(predictor),
    "logit": ir.expit,
    "probit": ir.ndtr,
    "tan_half": lambda predictor: 2 * ir.atan(predictor),
}


class Values(NamedTuple):
    description: str
    allows: Callable[[Array], Any]


REAL = Values("finite numbers", np.isfinite)
POSITIVE = Values("numbers above 0", lambda y: y > 0)
NON_NEGATIVE = Values("numbers of at least 0", lambda y: y >= 0)
TIMES = Values("times of at least 0", NON_NEGATIVE.allows)
ANGLES = Values("angles in radians from -pi to pi", lambda y: np.abs(y) <= math.pi)
FRACTIONS = Values("numbers strictly between 0 and 1", lambda y: (y > 0) & (y < 1))
COUNTS = Values("whole numbers of at least 0", lambda y: (y >= 0) & (y == np.floor(y)))
BINARY = Values("0 or 1", lambda y: (y == 0) | (y == 1))
ORDERED = Values("categories in order", COUNTS.allows)
UNORDERED = Values("categories", COUNTS.allows)


class Scale(NamedTuple):
    """A typical value of a predictor, and a plausible size for its variation."""

    centre: float
    spread: float


class Parameter(NamedTuple):
    """One of a family's own. Both functions are given the scale of the response's predictor.

    With no formula it is one number, with a default `prior`. With one, its predictor has `link` and `scale`.
    If it is the chance of something that the response shows, `outcome` gives 1 for yes, -1 for no, or else 0.
    """

    prior: Callable[[Scale], Distribution]
    link: str
    scale: Callable[[Scale], Scale]
    aliases: tuple[str, ...] = ()
    outcome: Callable[[Array], Array] | None = None


class Baseline(NamedTuple):
    """What a family has in place of an intercept, such as cutpoints.

    `declare(builder, predictor, shift)` is given the fixed terms' value at their columns' means, or None.
    """

    name: str
    declare: Callable[["Builder", "Predictor", Expr | None], Any]


@dataclass(frozen=True)
class Family:
    """`distribution(predictor, link, **own)` is given its `parameters`, and any trials and baseline, by name.

    If `means` names several predictors, given the response's categories, they come stacked on a last axis.
    `hurdles` are further values that the response may take, and which say nothing of its predictor.
    `settle(builder, predictors)` gives those of its parameters that it fixes from the rows.
    `at_level` makes the family for a number in brackets, and `note` is shown with every fit.
    """

    values: Values
    links: tuple[str, ...]
    distribution: Callable[..., Distribution]
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    aliases: tuple[str, ...] = ()
    has_trials: bool = False
    baseline: Baseline | None = None
    means: Callable[[Sequence[Label]], list[str]] | None = None
    hurdles: tuple[float, ...] = ()
    settle: Callable[["Builder", list["Predictor"]], Mapping[str, Expr]] | None = None
    at_level: Callable[[float], "Family"] | None = None
    in_partitions: bool = True
    note: str = ""
    name: str = ""
    link: str = ""

    @property
    def has_categories(self) -> bool:
        return self.values in (ORDERED, UNORDERED)

    @property
    def has_columns(self) -> bool:
        """Whether the response has a column for each category."""
        return self.means is not None and not self.has_categories

    @property
    def allowed(self) -> Values:
        if not self.hurdles:
            return self.values
        words = ", or ".join([self.values.description, *(f"{value:g}" for value in self.hurdles)])
        return Values(words, lambda y: self.values.allows(y) | np.isin(y, self.hurdles))

    @property
    def is_chance(self) -> bool:
        """Whether the predictor gives the chance of a success."""
        return self.has_trials or self.values is BINARY

    @property
    def is_log_of_real(self) -> bool:
        """Whether the mean has a log link, and the noise is added after it."""
        return self.values is REAL and self.link == "log"

    @property
    def has_scale(self) -> bool:
        """Whether a parameter of its own sets how far a response lies from its predictor, however near."""
        return self.values in (REAL, POSITIVE, FRACTIONS, ANGLES)

    @property
    def unit(self) -> float:
        """The step on the link's scale that is about one logit, or one unit of a logarithm."""
        return 0.6 if self.link == "probit" else 1.0

    def parameter_called(self, spelling: str) -> str | None:
        return next((name for name, own in self.parameters.items() if spelling in (name, *own.aliases)), None)

    def __reduce__(self) -> tuple[Any, ...]:
        from conjugo.formula.families import find_family

        return find_family, (self.name, self.link, self.has_trials)


def scale_prior(spread: float) -> Distribution:
    """For a standard deviation. A half-normal's tail is so steep in log(sd) that NUTS diverges there."""
    return distributions.HalfStudentT(3, spread)


def positive_parameter(centre: float, width: float, *aliases: str) -> Parameter:
    """One with no units, whose logarithm has a normal prior with or without a formula."""
    prior = distributions.LogNormal(centre, width)
    return Parameter(lambda _: prior, "log", lambda _: Scale(centre, width / WIDTH), aliases)
