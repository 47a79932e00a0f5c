"""The results of cross-validation, with their pictures."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from conjugo.inference import kfold, loo

if TYPE_CHECKING:
    from conjugo.api.fit import Fit


def _plot(scores: loo.Loo | kfold.KFold) -> Any:
    """A Matplotlib figure of each row's score."""
    from conjugo.plots.kinds import figure_of
    from conjugo.plots.scores import row_scores

    return figure_of(row_scores(scores))


class Loo(loo.Loo):
    plot = _plot


@dataclass(frozen=True, eq=False, repr=False)
class KFold(kfold.KFold):
    """It keeps the `fit`, so that `cj.compare` can take it in that fit's place."""

    fit: "Fit"

    plot = _plot
