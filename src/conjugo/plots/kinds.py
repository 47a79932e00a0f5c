"""The kinds of plot by name, and what each shows when no variable is named."""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any

from matplotlib.figure import Figure

from conjugo.errors import ConjugoError, unknown_name
from conjugo.model.encoding import Encoder
from conjugo.plots.answers import marginals_plot
from conjugo.plots.chains import ranks, traces
from conjugo.plots.densities import densities
from conjugo.plots.effects import effect
from conjugo.plots.forest import forest
from conjugo.plots.layout import Plot, lay_out
from conjugo.plots.predictive import checks, predictive
from conjugo.plots.residuals import autocorrelation_plot, calibration, pit_plot, residual_plot
from conjugo.plots.selection import locate
from conjugo.plots.series import series_names, series_plot
from conjugo.plots.shrinkage import group_effects, shrinkage
from conjugo.plots.studies import meta_analyses, studies_plot
from conjugo.plots.survival import survival_curves
from conjugo.results import Marginal, Posterior
from conjugo.results.figure import NotebookFigure
from conjugo.results.text import reported

KINDS: dict[str, Callable[..., Plot]] = {
    "posterior": densities,
    "trace": traces,
    "rank": ranks,
    "forest": forest,
    "shrinkage": shrinkage,
    "predictive": predictive,
    "statistics": checks,
    "residuals": residual_plot,
    "autocorrelation": autocorrelation_plot,
    "calibration": calibration,
    "pit": pit_plot,
    "effect": effect,
    "studies": studies_plot,
    "series": series_plot,
    "survival": survival_curves,
}
_SHORT = 6  # elements; a longer array is better seen as a forest


def small_variables(posterior: Posterior, names: Sequence[str]) -> list[str]:
    places = {name: locate(posterior.model, name) for name in names}
    return [
        n for n, (key, at) in places.items() if at is not None or posterior.model.quantity(key).size <= _SHORT
    ]


def _kind_for(posterior: Posterior, encoder: Encoder, names: Sequence[str]) -> str:
    if names and all(name in {term.name for term in posterior.model.responses} for name in names):
        return "predictive"
    if names and all(
        (name in posterior.model.inputs or name in encoder.predictors)
        and name not in posterior.model.quantities
        for name in names
    ):
        return "effect"
    if names and set(names) <= set(series_names(posterior.model)):
        return "series"
    if names:
        return "posterior" if len(small_variables(posterior, names)) == len(set(names)) else "forest"
    return "posterior" if small_variables(posterior, reported(posterior.model, encoder)) else "forest"


def _default_names(posterior: Posterior, encoder: Encoder, kind: str) -> list[str]:
    names = reported(posterior.model, encoder)
    if kind == "posterior":
        return small_variables(posterior, names) or names
    if kind == "forest":
        return [name for name in names if posterior.model.quantity(name).shape] or names
    return group_effects(posterior.model, names) if kind == "shrinkage" else []


def compose(
    posterior: Posterior, encoder: Encoder, kind: str | Marginal | None, *names: Any, **options: Any
) -> Plot:
    model = posterior.model
    if isinstance(kind, Marginal):
        return marginals_plot([kind, *names], options)
    for name in ("" if kind is None else kind, *names):
        if not isinstance(name, str):
            raise ConjugoError(f'Give each name as text, as in fit.plot("forest", "a", "b"), not {name!r}.')
    if kind is not None and kind not in KINDS:
        known = [*KINDS, *model.quantities, *model.inputs, *encoder.predictors]
        known += [term.name for term in model.responses]
        if kind not in known and "[" not in kind:
            raise unknown_name("kind of plot or variable", kind, known)
        names = (kind, *names)
        kind = None
    if kind in (None, "forest") and not names and options.keys() <= {"p"} and meta_analyses(model):
        kind = "studies"
    kind = kind or _kind_for(posterior, encoder, names)
    parameters = signature(KINDS[kind]).parameters
    allowed = [p.name for p in parameters.values() if p.kind is p.KEYWORD_ONLY]
    for option in options:
        if option not in allowed:
            raise unknown_name(f"option of a {kind} plot called", option, allowed)
    chosen = list(dict.fromkeys(names)) or _default_names(posterior, encoder, kind)
    return KINDS[kind](posterior, *([encoder] if "encoder" in parameters else []), chosen, **options)


def plot(
    posterior: Posterior, encoder: Encoder, kind: str | Marginal | None, *names: Any, **options: Any
) -> Figure:
    return figure_of(compose(posterior, encoder, kind, *names, **options))


def figure_of(drawing: Plot) -> Figure:
    """A figure that pyplot knows, so that `plt.show()` and a notebook display it."""
    from matplotlib import pyplot

    figure = pyplot.figure(FigureClass=NotebookFigure)
    try:
        lay_out(drawing, figure)
    except BaseException:
        pyplot.close(figure)
        raise
    return figure
