"""What the model says on the response's scale: pooled studies, series, and the effects of predictors."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.inference.columns import reads
from conjugo.inference.questions import asking
from conjugo.inference.questions.predictors import chosen_response, counts_trials, predictors_of
from conjugo.inference.r2 import r2
from conjugo.inference.studies import studies_of
from conjugo.model import Observation, Structure
from conjugo.model.encoding import Encoder
from conjugo.plots.effects import effect
from conjugo.plots.series import series_names, series_plot
from conjugo.plots.studies import meta_analyses, studies_plot
from conjugo.plots.survival import survival_curves
from conjugo.reduce.geometry import distributions_within
from conjugo.report.blocks import Block, Section, Table, Text, images
from conjugo.results import Posterior

_MOST_TABLES, _MOST_CURVES, _MOST_RESPONSES = 10, 6, 3
_MOST_LEVELS = 4
_FIGURES = ("mean", "sd", "2.5%", "50%", "97.5%")


def _studies(posterior: Posterior, encoder: Encoder, name: str) -> Iterator[Block]:
    yield images(studies_plot(posterior, encoder, [name]), "Each study, and what they show together.")


def series_blocks(posterior: Posterior, encoder: Encoder, name: str) -> Iterator[Block]:
    yield images(series_plot(posterior, encoder, [name]), f"{name} against time.")


def add_overviews(section: Section, posterior: Posterior, encoder: Encoder) -> None:
    model = posterior.model
    for name in meta_analyses(model)[:_MOST_RESPONSES]:
        section.attempt("forest plot", partial(_studies, posterior, encoder, name))
    for term in model.responses[:_MOST_RESPONSES]:
        if term.censored is not None and not ir.is_absent(term.censored) and (term.censored.value > 0).any():
            with suppress(ConjugoError):  # such as for values that are not times
                drawing = survival_curves(posterior, encoder, [], response=term.name)
                section.blocks.append(images(drawing, "Survival."))
    responses = {term.name for term in model.responses}
    for name in [name for name in series_names(model) if name in responses][:_MOST_RESPONSES]:
        section.attempt(f"plot of {name} against time", partial(series_blocks, posterior, encoder, name))


def _has_hazard_ratios(term: Observation) -> bool:
    return any(part.has_hazard_ratios for part in distributions_within(term.distribution))


def explained(posterior: Posterior, encoder: Encoder) -> Iterator[Block]:
    for term in posterior.model.responses[:_MOST_RESPONSES]:
        if studies_of(posterior.model, term) or not term.distribution.reports_r2:
            continue
        with suppress(ConjugoError):
            if (share := r2(posterior, encoder, term.name)).mean():
                low, high = share.interval()
                text = f"R² of {term.name} is {share.mean():.2f}, with 95% interval {low:.2f} to {high:.2f}."
                yield Text(text)


def _predictors(model: Structure, encoder: Encoder, term: Observation) -> list[str]:
    """Trials, groups, known standard errors and the response's own past have no effect to show."""
    if not encoder.formula and (term.value.ndim != 1 or ir.is_absent(*term.inputs)):
        return []
    known = ir.leaves([term.value, *(expr for expr in term.distribution.inputs if not expr.variables)])
    return [
        name
        for name, facts in predictors_of(model, encoder, term).items()
        if facts["kind"] in ("number", "factor")
        and not counts_trials(term, name)
        and known.keys().isdisjoint([name, f"se({name})"])
        and (len(model.responses) == 1 or reads(encoder, term, name))
    ]


def _effect_rows(
    posterior: Posterior, encoder: Encoder, response: str, name: str, scale: str
) -> list[list[str]]:
    answer = asking.effect(posterior, encoder, name, scale, asking.Request(response=response))
    header, *rows = answer.cells()
    start = header.index(_FIGURES[0])

    def label(row: list[str]) -> str:
        pairs = zip(header[:start], row, strict=False)
        text = ", ".join(f"{axis} = {level}" for axis, level in pairs) if answer.axes else name
        return f"{name}, for {text}" if header[:start] == [response] else text

    entries = [row if len(row) == 1 else [label(row), *row[start : start + 6]] for row in rows]
    return [[" ".join([answer.heading, *answer.notes])], *entries]


def _second(model: Structure, encoder: Encoder, response: str, name: str) -> list[str]:
    """A number has a curve for each level of the only factor, or it would miss the other levels' rows."""
    term = chosen_response(model, response)
    facts = predictors_of(model, encoder, term)
    factors = [one for one in _predictors(model, encoder, term) if facts[one]["kind"] == "factor"]
    is_plain = term.censored is None and not term.distribution.categorical
    if not is_plain or facts[name]["kind"] != "number" or len(factors) != 1:
        return []
    return factors if len(facts[factors[0]].get("levels", ())) in range(2, _MOST_LEVELS + 1) else []


def _curve(posterior: Posterior, encoder: Encoder, response: str, name: str) -> Iterator[Block]:
    draw = survival_curves if _has_hazard_ratios(chosen_response(posterior.model, response)) else effect
    names = [name, *(_second(posterior.model, encoder, response, name) if draw is effect else [])]
    drawing = replace(draw(posterior, encoder, names, response=response), size=(5.0, 3.2))
    yield replace(images(drawing, f"What the model predicts against {name}."), size="half")


def _effects_on(posterior: Posterior, encoder: Encoder, term: Observation) -> Iterator[Block]:
    """A model written by hand may not allow its inputs to vary, which needs no excuse."""
    names, rows = _predictors(posterior.model, encoder, term), []
    scale, null = ("hazard ratio", 1) if _has_hazard_ratios(term) else ("difference", 0)
    for name in names[:_MOST_TABLES]:
        try:
            rows += _effect_rows(posterior, encoder, term.name, name, scale)
        except ConjugoError as error:
            rows += [[f"No average effect of {name}. {error}"]] if encoder.formula else []
    if rows:
        yield Table([["predictor", *_FIGURES, f"P(>{null})"], *rows], range(1, 7), is_wide=True)
    for name in names[:_MOST_CURVES]:
        part, curve = Section("", ""), partial(_curve, posterior, encoder, term.name, name)
        made = part.attempt(f"plot of the effect of {name}", curve)
        yield from part.blocks if made or encoder.formula else ()
    if len(names) > _MOST_CURVES:
        yield Text('fit.effect(name) and fit.plot("effect", name) give the other predictors.')


def add_effects(section: Section, posterior: Posterior, encoder: Encoder) -> None:
    for term in posterior.model.responses[:_MOST_RESPONSES]:
        if blocks := list(_effects_on(posterior, encoder, term)):
            section.blocks += [Text(f"Effects on {term.name}", "heading"), *blocks]
