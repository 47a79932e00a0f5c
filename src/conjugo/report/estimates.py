"""The section of estimates: tables and plots that stay short however many groups there are."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from conjugo.model.encoding import Encoder
from conjugo.plots import selection
from conjugo.plots.densities import densities
from conjugo.plots.forest import forest
from conjugo.plots.kinds import small_variables
from conjugo.plots.series import series_names
from conjugo.plots.shrinkage import group_effects, shrinkage
from conjugo.plots.studies import meta_analyses
from conjugo.report.blocks import Block, Section, Table, Text, images, more_rows
from conjugo.report.effects import add_effects, add_overviews, explained, series_blocks
from conjugo.results import Posterior
from conjugo.results.summary import HEADER, row_cells, summarise
from conjugo.results.text import reported

_MOST_ROWS = 300
_EXTREMES = 10
_MOST_ARRAYS = 8
_NUMERIC = range(1, len(HEADER))


def _scalars(posterior: Posterior, names: list[str], fold: str = "") -> Iterator[Block]:
    summary = summarise(map(posterior.marginal, names[:_MOST_ROWS]))
    rest = more_rows(len(names) - _MOST_ROWS, "more are in fit.summary()")
    yield Table([HEADER, *map(row_cells, summary.names, summary.rows), *rest], _NUMERIC, fold=fold)


def _densities(posterior: Posterior, names: list[str]) -> Iterator[Block]:
    caption = "Each posterior, with its 95% highest-density region shaded."
    if selection.has_model(posterior.model):
        caption += " The dashed line is the prior, on the same scale, and a dotted one is the likelihood."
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


def _array(posterior: Posterior, encoder: Encoder, name: str, is_series: bool) -> Iterator[Block]:
    posterior = selection.thinned(posterior, posterior.model.quantity(name).size)
    if is_series:
        yield from series_blocks(posterior, encoder, name)
    else:
        yield images(forest(posterior, [name]), f"Medians and central intervals of {name}.")
    yield _array_table(posterior, name)


def _shrinkage(posterior: Posterior, name: str) -> Iterator[Block]:
    caption = "What each group's own rows give, and the posterior mean, which borrows from the other groups."
    yield images(shrinkage(posterior, [name]), caption)


def _basis_weights(encoder: Encoder, names: list[str]) -> list[str]:
    """Numbered coefficients of one function of a number, as a spline has. They mean little one by one."""
    numbers = [re.escape(name) for name, facts in encoder.predictors.items() if facts["kind"] == "number"]
    pattern = re.compile(rf"\w+\(.*\b({'|'.join(numbers)})\b.*\)\[?\d+\]?")
    return [name for name in names if numbers and any(map(pattern.fullmatch, name.split(":")))]


def _add_arrays(section: Section, posterior: Posterior, encoder: Encoder, arrays: list[str]) -> None:
    series, is_meta = series_names(posterior.model), bool(meta_analyses(posterior.model))
    for name in arrays[:_MOST_ARRAYS]:
        section.blocks.append(Text(name, "heading"))
        section.attempt("intervals", partial(_array, posterior, encoder, name, name in series))
        if name not in series and not is_meta and group_effects(posterior.model, [name]):
            section.attempt("shrinkage plot", partial(_shrinkage, posterior, name))
    if rest := arrays[_MOST_ARRAYS:]:
        section.blocks.append(Text(f"{len(rest):,} more arrays, from {rest[0]} on, are in fit.summary()."))


def estimates(posterior: Posterior, encoder: Encoder) -> Section:
    section, names = Section("estimates", "Estimates"), reported(posterior.model, encoder)
    if not names:
        section.blocks.append(Text("No estimates. The model has no unknowns.", "missing"))
        return section
    add_overviews(section, posterior, encoder)
    small = small_variables(posterior, names)
    weights = _basis_weights(encoder, small)
    if short := [name for name in small if name not in weights]:
        section.attempt("table", partial(_scalars, posterior, short))
    if weights:
        fold = f"The {len(weights):,} coefficients of curves"
        section.attempt("table", partial(_scalars, posterior, weights, fold))
    section.blocks += explained(posterior, encoder)
    add_effects(section, posterior, encoder)
    if varying := [name for name in short if posterior.model.quantity(name).variables]:
        section.blocks.append(Text("Posteriors", "heading"))
        section.attempt("densities", partial(_densities, posterior, varying))
    _add_arrays(section, posterior, encoder, [name for name in names if name not in small])
    return section
