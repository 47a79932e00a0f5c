"""Effects and adjusted means, by g-computation: change a column in every row, predict, and average."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.inference.questions.groups import Groups
from conjugo.inference.questions.partitions import predictor_facts, question_of
from conjugo.inference.questions.predictors import Facts, as_rows, chosen_response, has_column, require_facts
from conjugo.inference.questions.question import Question, Request, all_values, checked_values
from conjugo.inference.questions.rows import balanced_table
from conjugo.inference.questions.slopes import is_determined, slopes
from conjugo.inference.serial import for_questions
from conjugo.ir import Array
from conjugo.model.encoding import Encoder
from conjugo.results import Posterior
from conjugo.results.answers import Answer, Axis, check_scale, compared, scale_named
from conjugo.tables.labels import label_of

_RELATIVE = ("ratio", "odds ratio")  # scales that need the level as well as the change


def _resolved(posterior: Posterior, encoder: Encoder, request: Request) -> Request:
    """With the table in `over` read, or made if the weights are to be equal."""
    if request.over is not None:
        return replace(request, over=as_rows(request.over, encoder))
    if not isinstance(request.weights, str) or request.weights != "equal":
        return request
    term = chosen_response(posterior.model, request.response)
    named = {*request.subgroups, *request.held}
    kinds = {name: facts["kind"] for name, facts in encoder.predictors.items() if name not in named}
    groups = request.groups
    if groups is None and "group" in kinds.values():
        with suppress(ConjugoError):  # times and areas have no typical one, and are averaged over
            groups = Groups(posterior, encoder, "typical").how
    unused = Groups(posterior, encoder, groups).columns if groups else {}
    for name in named & unused.keys():
        raise ConjugoError(
            f'weights="equal" is for a typical group, and so not for each {name}. Leave it out.'
        )
    table = balanced_table(encoder, term, [*request.held, *unused])
    for name in (
        name for name in request.subgroups if "levels" not in require_facts(posterior.model, encoder, name)
    ):
        values, count = all_values(name, encoder.predictors[name]), len(table[name])
        table = {key: own * len(values) for key, own in table.items()} | {
            name: np.repeat(values, count).tolist()
        }
    return replace(request, over=as_rows(table, encoder), weights=None, groups=groups)


def _mean_sums(question: Question) -> Array:
    return question.sums(question.totals())


def means(posterior: Posterior, encoder: Encoder, request: Request) -> Answer:
    """A column in `by` divides the table in `over`, if that has it. Else all rows are set to each value."""
    posterior = for_questions(posterior)
    request = _resolved(posterior, encoder, request)
    names, held = request.subgroups, request.held
    within = [n for n in names if request.over is not None and has_column(request.over, n) and n not in held]
    for name in (name for name in names if name not in within and name not in held):
        held[name] = all_values(name, predictor_facts(posterior, encoder, name))
    at = {name: held[name] for name in [*names, *held] if name in held}
    question = question_of(posterior, encoder, replace(request, by=within, at=at), {})
    bounds = ir.Bounds(0, 1) if question.population.outcome.is_chance else None
    response = chosen_response(posterior.model, request.response).name
    sums = question.averaged(_mean_sums)
    heading = question.population.outcome.subject
    return question.answer(f"mean({response})", heading, sums, bounds=bounds).ordered(names)


def _contrast_sums(name: str, levels: Sequence[Any], is_relative: bool, question: Question) -> Array:
    """Each level less the first, after the first itself if the scale `is_relative`."""
    totals = question.totals([name])
    first, *others = (question.setting({name: level}) for level in levels)
    question.check_size(question.axes, len(levels))
    differences = [
        total and replace(total, setting={**total.setting, **other}, baseline={**total.setting, **first})
        for other in others
        for total in totals
    ]
    bases = [total and replace(total, setting={**total.setting, **first}) for total in totals if is_relative]
    return question.sums([*bases, *differences])


def _contrasts(question: Question, name: str, levels: Sequence[Any], scale: str) -> Array:
    """Shaped (draw, level, total, outcome)."""
    is_relative = scale in _RELATIVE
    sums = question.averaged(partial(_contrast_sums, name, levels, is_relative))
    sums = sums.reshape(len(sums), len(levels) - 1 + is_relative, -1, sums.shape[-1])
    if is_relative:
        return compared(sums[:, :1] + sums[:, 1:], sums[:, :1], scale, question.title)
    return sums if scale == "difference" else np.exp(sums)


def _slope_sums(name: str, facts: Facts, is_relative: bool, question: Question) -> Array:
    """The slopes, and then the means if the scale `is_relative`."""
    question.setting({name: facts["high"]})  # which checks that it can be changed
    summation, totals = question.summation, map(question.determined, question.totals())
    bases = [one if one and is_determined(summation, one, name, facts) else None for one in totals]
    found = slopes(summation, [base for base in bases if base], name, facts)
    return question.sums([*(base and next(found) for base in bases), *(bases if is_relative else ())])


def _slopes(question: Question, name: str, facts: Facts, scale: str) -> Array:
    """A ratio is that for one unit, at the slope that the logarithm has here."""
    is_relative = scale in _RELATIVE
    sums = question.averaged(partial(_slope_sums, name, facts, is_relative))
    changes, levels = np.split(sums, [sums.shape[1] // (1 + is_relative)], axis=1)
    if not np.isnan(changes).all() and not np.nan_to_num(changes).any():
        raise ConjugoError(
            f"{name} changes {question.title} only in steps or not at all, so its slope says nothing. "
            f"Compare two values, as in fit.means(at={{{name!r}: [1, 2]}}).pairs()."
        )
    if not is_relative:
        return changes if scale == "difference" else np.exp(changes)
    check_scale(levels, scale, question.title)
    return np.exp(changes / (levels if scale == "ratio" else levels * (1 - levels)))


def effect(posterior: Posterior, encoder: Encoder, name: str, scale: str, request: Request) -> Answer:
    """For a factor, `at` chooses the levels and their order. For a number, it says where the slope is."""
    facts, scale, held = predictor_facts(posterior, encoder, name), scale_named(scale), request.held
    posterior = for_questions(posterior)
    request = _resolved(posterior, encoder, request)
    is_binary = facts.get("values") == [0, 1] and name not in held
    levels = []
    if is_binary or "levels" in facts:
        levels = checked_values(name, facts, held.pop(name)) if name in held else all_values(name, facts)
        if len(levels) < 2:
            raise ConjugoError(
                f"An effect of {name} compares two of its levels or more, not only {levels[0]!r}."
            )
    elif (
        request.over is not None and name not in held and not has_column(request.over, name.partition("[")[0])
    ):
        raise ConjugoError(f"The slope of {name} depends on where it is taken. Give it in over, or in at.")
    varied = {name: levels[0] if levels else facts["typical"]}
    question = question_of(
        posterior,
        encoder,
        replace(request, at=held),
        varied,
        hazard=scale == "hazard ratio",
        slope=not levels,
    )
    if scale == "odds ratio" and not question.population.outcome.is_chance:
        raise ConjugoError(f'An odds ratio compares chances, and not {question.title}. Use scale="ratio".')
    title, kind = f"effect({name})", "Difference in" if scale == "difference" else f"{scale.capitalize()} of"
    kind = "Ratio of" if scale == "hazard ratio" else kind
    options: dict[str, Any] = {"scale": scale, "bounds": None if scale == "difference" else ir.Bounds(0)}
    if not levels:
        heading = f"{kind} {question.title} for each unit of {name}"
        return question.answer(title, heading, _slopes(question, name, facts, scale), **options)
    draws = _contrasts(question, name, levels, scale)
    first, *others = map(label_of, levels)
    if len(others) == 1:
        heading = f"{kind} {question.title} when {name} is {others[0]} and not {first}"
        return question.answer(title, heading, draws, level=others[0], **options)
    heading = f"{kind} {question.title} at each {name} against {first}"
    return question.answer(title, heading, draws, [Axis(name, tuple(others))], **options)
