"""The sections that say what was fitted, how, and how to do it again."""

import hashlib
import json
import platform
from dataclasses import fields, replace
from numbers import Number

import numpy as np

from conjugo import __version__, ir
from conjugo.explanation.fits import explain_fit
from conjugo.inference.options import Options
from conjugo.model import Parameter, Structure
from conjugo.model.encoding import Encoder
from conjugo.model.text import model_lines
from conjugo.plots.selection import has_model
from conjugo.report.blocks import Algebra, Images, Section, Table, Text, more_rows, svg_source
from conjugo.report.checks import NO_MODEL
from conjugo.results import Posterior
from conjugo.results.text import account, priors

_MOST_LINES = 100
_MOST_NODES = 40
_ALWAYS = ("seed", "draws", "chains")
_NEVER = ("progress", "threads", "may_draw_fewer")  # they do not change the draws, given their number


def _cut(lines: list[list[str]]) -> list[list[str]]:
    return lines[:_MOST_LINES] + more_rows(len(lines) - _MOST_LINES)


def model_section(model: Structure, encoder: Encoder) -> Section:
    section = Section("model", "Model and priors")
    if model.parameters and not has_model(model):
        section.blocks.append(Text(f"No model. {NO_MODEL}", "missing"))
    elif encoder.formula:
        rows = _cut([[name, prior] for name, prior in priors(model, encoder).items()])
        section.blocks += [Text(str(encoder.heading), "code"), Table([["parameter", "prior"], *rows])]
    else:
        section.blocks += [Text(line, "code") for (line,) in _cut([[line] for line in model_lines(model)])]
    sizes = [
        f"Observed values of {term.name}: {np.count_nonzero(~np.isnan(term.value.value)):,}."
        if not ir.is_absent(term.value)
        else f"Rows of {term.name}, in partitions: {len(term.value):,}."
        for term in model.observations[:_MOST_NODES]
    ]
    sizes += [f"Labels of {name}: {len(labels):,}." for name, labels in model.dimensions.items()]
    section.blocks += map(Text, filter(None, [" ".join(sizes), *encoder.notes]))
    return section


def plan_section(posterior: Posterior) -> Section:
    section, plan, model = Section("plan", "Graph and plan"), posterior.plan, posterior.model
    if not has_model(model):
        why = NO_MODEL if model.parameters else "The model is empty."
        section.blocks.append(Text(f"No graph. {why}", "missing"))
    elif len(model.terms) > _MOST_NODES:
        text = f"No graph. It has {len(model.terms):,} nodes, too many for a page; fit.graph.save draws it."
        section.blocks.append(Text(text, "missing"))
    else:
        source = svg_source(plan.graph.to_svg().encode())
        section.blocks.append(
            Images([source], "Arrows run from what is given to what depends on it.", "graph")
        )
    if rows := plan.rows():
        section.blocks.append(Table([["variable", "treatment", "how, or why"], *_cut([*map(list, rows)])]))
    section.blocks += [Text(line) for line in account(posterior)[1:] if not line.startswith(" ")]
    return section


def algebra_section(posterior: Posterior) -> Section:
    return Section("algebra", "The algebra", [Algebra(explain_fit(posterior).html())])


def data_digest(model: Structure) -> str:
    """SHA-256 of the labels, the named inputs, and the plain arrays that the likelihood reads."""
    used = ir.walk([expr for term in model.terms if not isinstance(term, Parameter) for expr in term.inputs])
    arrays = [*model.inputs.values(), *(expr for expr in used if expr.op == "constant" and expr.shape)]
    digest = hashlib.sha256(json.dumps([dict(model.dimensions), list(model.inputs)], default=str).encode())
    for expr in [*arrays, *(term.value for term in model.observations)]:
        digest.update(json.dumps(expr.shape).encode())
        # Zero and NaN each have several bit patterns.
        digest.update(np.where(np.isnan(expr.value), np.nan, expr.value + 0.0).astype("<f8").tobytes())
    return digest.hexdigest()


def _settings(options: Options) -> str:
    """As keyword arguments, with those left out that are at their defaults."""
    values = {
        field.name: value
        for field in fields(options)
        if (value := getattr(options, field.name)) != field.default or field.name in _ALWAYS
    }
    return ", ".join(
        f"{name}={value!r}"
        if isinstance(value, str)
        else f"{name}={value if isinstance(value, Number) else '...'}"
        for name, value in values.items()
        if name not in _NEVER
    )


def reproduction(posterior: Posterior, options: Options, encoder: Encoder) -> Section:
    section, model = Section("reproduce", "How to reproduce it"), posterior.model
    if posterior.sample.complete:  # a very large fit makes fewer draws unasked
        options = replace(options, draws=min(options.draws, posterior.sample.length))
    facts = [
        ["conjugo", __version__],
        ["Python and NumPy", f"{platform.python_version()} and {np.__version__}"],
        ["settings", _settings(options)],
    ]
    if has_model(model) and not ir.is_absent(*model.inputs.values()):
        facts.append(["SHA-256 of the data", data_digest(model)])
    section.blocks.append(Table([["item", "value"], *facts]))
    state = encoder.to_state() if encoder.formula else None
    if state:
        call = f"{encoder.formula!r}, data, family={state['family']!r}, link={state['link']!r}, priors=priors"
        call += ", nonlinear=True" if state["nonlinear"] else ""
        call += ", objects=objects" if state["objects"] else ""
        section.blocks.append(Text(f"model = cj.regress({call})", "code"))
    if has_model(model) and not posterior.sample.from_point_estimate:
        section.blocks.append(Text(f"fit = model.fit({_settings(options)})", "code"))
    advice = "priors holds those that were set by hand, or is None. " if state else ""
    advice += "The same model, data, settings and versions give the same draws on one kind of processor."
    section.blocks.append(Text(advice))
    return section
