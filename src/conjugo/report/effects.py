"""What the model says on the response's scale: pooled studies, series, and the effects of predictors."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.inference.questions import asking
from conjugo.inference.questions.predictors import counts_trials, predictors_of
from conjugo.inference.r2 import r2
from conjugo.model import Structure
from conjugo.model.encoding import Encoder
from conjugo.plots.effects import effect
from conjugo.plots.series import series_names, series_plot
from conjugo.plots.studies import meta_analyses, studies_plot
from conjugo.report.blocks import Block, Section, Table, Text, images
from conjugo.results import Posterior

_MOST_TABLES, _MOST_CURVES, _MOST_RESPONSES = 10, 6, 3
_FIGURES = ("mean", "sd", "2.5%", "50%", "97.5%")


def _studies(posterior: Posterior, encoder: Encoder, name: str) -> Iterator[Block]:
    yield images(studies_plot(posterior, encoder, [name]), "Each study, and what they show together.")


def series_blocks(posterior: Posterior, encoder: Encoder, name: str) -> Iterator[Block]:
    yield images(series_plot(posterior, encoder, [name]), f"{name} against time.")


def add_overviews(section: Section, posterior: Posterior, encoder: Encoder) -> None:
    model = posterior.model
    for name in meta_analyses(model)[:_MOST_RESPONSES]:
        section.attempt("forest plot", partial(_studies, posterior, encoder, name))
    responses = {term.name for term in model.observations}
    for name in [name for name in series_names(model) if name in responses][:_MOST_RESPONSES]:
        section.attempt(f"plot of {name} against time", partial(series_blocks, posterior, encoder, name))


def explained(posterior: Posterior, encoder: Encoder) -> Iterator[Block]:
    for term in posterior.model.observations[:_MOST_RESPONSES]:
        with suppress(ConjugoError):
            if (share := r2(posterior, encoder, term.name)).mean() > 0:
                low, high = share.interval()
                text = f"R² of {term.name} is {share.mean():.2f}, with 95% interval {low:.2f} to {high:.2f}."
                yield Text(text)


def _predictors(model: Structure, encoder: Encoder) -> list[str]:
    """Of the last response. Trials, groups and known standard errors have no effect to show."""
    term = model.observations[-1]
    if not encoder.formula and (term.value.ndim != 1 or ir.is_absent(*term.inputs)):
        return []
    known = ir.leaves([expr for expr in term.distribution.inputs if not expr.variables])
    return [
        name
        for name, facts in predictors_of(model, encoder, term).items()
        if facts["kind"] in ("number", "factor")
        and not counts_trials(term, name)
        and known.keys().isdisjoint([name, f"se({name})"])
        and name != term.name
    ]


def _effect_rows(posterior: Posterior, encoder: Encoder, name: str) -> list[list[str]]:
    request = asking.Request(response=posterior.model.observations[-1].name)
    answer = asking.effect(posterior, encoder, name, "difference", request)
    header, *rows = answer.cells()
    start = header.index(_FIGURES[0])
    entries = [row if len(row) == 1 else [", ".join(row[:start]), *row[start : start + 6]] for row in rows]
    return [[" ".join([answer.heading, *answer.notes])], *entries]


def _table(posterior: Posterior, encoder: Encoder, names: list[str]) -> Iterator[Block]:
    rows = []
    for name in names:
        try:
            rows += _effect_rows(posterior, encoder, name)
        except ConjugoError as error:
            rows += [[f"No average effect of {name}. {error}"]] if encoder.formula else []
    if rows:
        yield Table([["effect", *_FIGURES, "P(>0)"], *rows], range(1, 7))


def _curve(posterior: Posterior, encoder: Encoder, name: str) -> Iterator[Block]:
    drawing = replace(effect(posterior, encoder, [name]), size=(5.0, 3.2))
    yield replace(images(drawing, f"What the model predicts against {name}."), size="half")


def add_effects(section: Section, posterior: Posterior, encoder: Encoder) -> None:
    """A model written by hand may not allow its inputs to vary, which needs no excuse."""
    names = _predictors(posterior.model, encoder) if posterior.model.observations else []
    part = Section("", "", list(_table(posterior, encoder, names[:_MOST_TABLES])))
    for name in names[:_MOST_CURVES]:
        if not part.attempt(f"plot of the effect of {name}", partial(_curve, posterior, encoder, name)):
            part.blocks = part.blocks if encoder.formula else part.blocks[:-1]
    if part.blocks:
        section.blocks += [Text("Effects on the response", "heading"), *part.blocks]
    if part.blocks and len(names) > _MOST_CURVES:
        section.blocks.append(
            Text('fit.effect(name) and fit.plot("effect", name) give the other predictors.')
        )
