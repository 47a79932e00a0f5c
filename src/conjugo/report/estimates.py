"""The section of estimates: tables and plots that stay short however many groups there are."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from conjugo.inference.questions.predictors import counts_trials
from conjugo.model.encoding import Encoder
from conjugo.plots import selection
from conjugo.plots.densities import densities
from conjugo.plots.effects import effect
from conjugo.plots.forest import forest
from conjugo.plots.kinds import small_variables
from conjugo.plots.shrinkage import group_effects, shrinkage
from conjugo.report.blocks import Block, Section, Table, Text, images, more_rows
from conjugo.results import Posterior
from conjugo.results.summary import HEADER, row_cells, summarise
from conjugo.results.text import reported

_MOST_ROWS = 300
_EXTREMES = 10
_MOST_ARRAYS = 8
_MOST_EFFECTS = 4
_NUMERIC = range(1, len(HEADER))


def _scalars(posterior: Posterior, names: list[str]) -> Iterator[Block]:
    summary = summarise(map(posterior.marginal, names[:_MOST_ROWS]))
    rest = more_rows(len(names) - _MOST_ROWS, "more are in fit.summary()")
    yield Table([HEADER, *map(row_cells, summary.names, summary.rows), *rest], _NUMERIC)


def _densities(posterior: Posterior, names: list[str]) -> Iterator[Block]:
    caption = "Each posterior, with its 95% highest-density region shaded."
    if selection.has_model(posterior.model):
        caption += " The dashed line is the prior, on the same scale."
    yield images(densities(posterior, names), caption)


def _array_table(posterior: Posterior, name: str) -> Table:
    if (size := posterior.model.quantity(name).size) <= _MOST_ROWS:
        summary = summarise([posterior.marginal(name)])
        lines = [HEADER, *map(row_cells, summary.names, summary.rows)]
        return Table(lines, _NUMERIC, fold=f"All {size:,} elements")
    marginal = posterior.marginal(name)
    order = np.argsort(np.ravel(marginal.median()), kind="stable")
    summary = summarise(selection.element(marginal, at) for at in [*order[:_EXTREMES], *order[-_EXTREMES:]])
    rows = [row_cells(label, row)[:6] for label, row in zip(summary.names, summary.rows, strict=True)]
    rows.insert(_EXTREMES, [f"({size - 2 * _EXTREMES:,} more are in fit.summary())"])
    source = "" if marginal.elementwise is not None else f", from {posterior.sample.count:,} draws"
    return Table(
        [HEADER[:6], *rows], _NUMERIC, fold=f"The {_EXTREMES} lowest and {_EXTREMES} highest{source}"
    )


def _array(posterior: Posterior, name: str) -> Iterator[Block]:
    posterior = selection.thinned(posterior, posterior.model.quantity(name).size)
    yield images(forest(posterior, [name]), f"Medians and central intervals of {name}.")
    yield _array_table(posterior, name)


def _shrinkage(posterior: Posterior, name: str) -> Iterator[Block]:
    caption = "What each group's own rows give, and the posterior mean, which borrows from the other groups."
    yield images(shrinkage(posterior, [name]), caption)


def _effect(posterior: Posterior, encoder: Encoder, name: str) -> Iterator[Block]:
    yield images(effect(posterior, encoder, [name]), f"What the model predicts against {name}.")


def _add_effects(section: Section, posterior: Posterior, encoder: Encoder) -> None:
    names = [
        name
        for name, predictor in encoder.predictors.items()
        if predictor["kind"] != "group" and not counts_trials(posterior.model.observations[-1], name)
    ]
    if names:
        section.blocks.append(Text("Effects of predictors", "heading"))
    for name in names[:_MOST_EFFECTS]:
        section.attempt(f"plot of the effect of {name}", partial(_effect, posterior, encoder, name))
    if rest := names[_MOST_EFFECTS:]:
        section.blocks.append(Text(f'fit.plot("effect", name) draws the other {len(rest):,}.'))


def estimates(posterior: Posterior, encoder: Encoder) -> Section:
    section, names = Section("estimates", "Estimates"), reported(posterior.model, encoder)
    if not names:
        section.blocks.append(Text("No estimates. The model has no unknowns.", "missing"))
    if short := small_variables(posterior, names):
        section.attempt("table", partial(_scalars, posterior, short))
    if varying := [name for name in short if posterior.model.quantity(name).variables]:
        section.attempt("densities", partial(_densities, posterior, varying))
    arrays = [name for name in names if name not in short]
    for name in arrays[:_MOST_ARRAYS]:
        section.blocks.append(Text(name, "heading"))
        section.attempt("intervals", partial(_array, posterior, name))
        if group_effects(posterior.model, [name]):
            section.attempt("shrinkage plot", partial(_shrinkage, posterior, name))
    if rest := arrays[_MOST_ARRAYS:]:
        section.blocks.append(Text(f"{len(rest):,} more arrays, from {rest[0]} on, are in fit.summary()."))
    _add_effects(section, posterior, encoder)
    return section
