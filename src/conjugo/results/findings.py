"""What can be wrong with a fit, as data: its kind, the variables concerned, and what may mend it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np


class Remedy(Enum):
    """What a fit can try by itself, in the order in which it does."""

    RESTART = auto()  # chains that are stuck where there is no mass start among the others
    JUMP = auto()
    REFINE = auto()  # NUTS splits the steps that would diverge
    OTHER_SAMPLER = auto()  # NUTS for proposals from a fitted mixture, or those for NUTS
    OTHER_COORDINATES = auto()
    RUN_LONGER = auto()


class Kind(Enum):
    """Saved files hold these names."""

    INCOMPLETE = auto()
    TOO_FEW_DRAWS = auto()
    DIVERGENCES = auto()
    SEPARATE_CHAINS = auto()  # an R-hat that a longer run is unlikely to mend
    HIGH_RHAT = auto()
    LOW_ESS = auto()
    TRANSIENT = auto()
    LABEL_SWITCHING = auto()
    NOT_FINITE = auto()
    STUCK = auto()
    IMPROPER = auto()
    UNVISITED_MODE = auto()
    UNCOVERED_MASS = auto()  # a fitted mixture proposes a part of the posterior too seldom
    UNFINISHED_SEARCH = auto()
    APPROXIMATION = auto()
    ROUNDING = auto()  # the density has lost its digits where some draws lie
    EXPLANATION = auto()  # a sign that explains another finding, and is no fault alone
    OTHER = auto()  # one that a point estimate or a saved file gives only in words


_REMEDIES = {
    Kind.DIVERGENCES: (Remedy.RESTART, Remedy.REFINE, Remedy.OTHER_SAMPLER, Remedy.OTHER_COORDINATES),
    Kind.SEPARATE_CHAINS: (Remedy.RESTART, Remedy.OTHER_SAMPLER, Remedy.OTHER_COORDINATES, Remedy.RUN_LONGER),
    Kind.HIGH_RHAT: (Remedy.OTHER_SAMPLER, Remedy.RUN_LONGER),
    Kind.LOW_ESS: (Remedy.OTHER_SAMPLER, Remedy.RUN_LONGER),
    Kind.ROUNDING: (Remedy.OTHER_COORDINATES,),
    Kind.TRANSIENT: (Remedy.RUN_LONGER,),
    Kind.UNCOVERED_MASS: (Remedy.OTHER_SAMPLER,),
    Kind.UNVISITED_MODE: (Remedy.JUMP, Remedy.OTHER_SAMPLER),
}


@dataclass(frozen=True)
class Finding:
    """`jumps` has displacements that lead to other modes, by the line on which they were found."""

    kind: Kind
    text: str
    variables: tuple[str, ...] = ()
    jumps: Mapping[int, np.ndarray] = field(default_factory=dict, compare=False, repr=False)

    @property
    def remedies(self) -> tuple[Remedy, ...]:
        return _REMEDIES.get(self.kind, ())

    def __str__(self) -> str:
        return self.text
