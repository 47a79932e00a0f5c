"""What is kept of a fit: the model, a record of the plan, the closed forms, the draws and the verdict."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from conjugo import __version__, ir
from conjugo.distributions import Distribution
from conjugo.errors import ConjugoError
from conjugo.files import PathArgument, check_writable
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.model.encoding import Encoder
from conjugo.reduce import Plan
from conjugo.results import Diagnostics, Posterior, Sample
from conjugo.results.categories import observed_numbers
from conjugo.results.findings import Finding, Kind
from conjugo.results.posterior import POINT_ESTIMATE
from conjugo.storage import netcdf
from conjugo.storage.expressions import GraphReader, GraphWriter
from conjugo.storage.families import read_distribution, write_distribution
from conjugo.storage.fields import NumberReader, Record, flag, require, text, texts, whole
from conjugo.storage.restored import (
    PlanRecord,
    RestoredPosterior,
    plan_given,
    within_bounds,
    working_names,
)
from conjugo.storage.sources import read_sources, write_sources
from conjugo.storage.structures import read_compact, read_model, write_compact, write_model
from conjugo.tables.coded import CodedRows

MOST_STORED = 2**26  # numbers (512 MB) for one variable whose draws can be made again
_STATUSES = ("exact", "integrated", "sampled")


class Saved(NamedTuple):
    """`settings` and `encoder` are plain values that JSON can hold."""

    posterior: Posterior
    settings: Mapping[str, Any]
    encoder: dict[str, Any] | None
    sources: tuple[CodedRows, ...] = ()


def fingerprint(model: Structure) -> str:
    """The same for equal models with equal data, in any process."""
    graph = GraphWriter()
    digest = hashlib.sha256(netcdf.to_json({"model": write_model(model, graph), "nodes": graph.nodes}))
    for part in graph.numbers.parts:
        digest.update(np.ascontiguousarray(part).reshape(-1).data)
    return digest.hexdigest()


def _left_out(posterior: Posterior) -> set[str]:
    """Removed variables that are too large to store, and those that are drawn with or from them."""
    plan, parameters = posterior.plan, posterior.model.parameters
    large = {
        name
        for name, parameter in parameters.items()
        if name not in posterior.sample.values
        and name not in plan.sampled
        and parameter.symbol.size * posterior.sample.count > MOST_STORED
    }
    if isinstance(posterior, RestoredPosterior):
        large = parameters.keys() - posterior.sample.values.keys()
    elif large:
        for step in reversed(plan.steps):
            large |= set() if large.isdisjoint([*step.names, *step.given]) else set(step.names)
    restorable = large and plan_given(plan.model, plan.compact, parameters.keys() - large)
    return large & parameters.keys() if restorable else set()


def _computable(model: Structure) -> list[str]:
    return [name for name, expr in model.quantities.items() if not ir.is_absent(expr)]


def _stored_names(posterior: Posterior, all_draws: bool) -> list[str]:
    model = posterior.model
    if all_draws:
        return _computable(model)
    left_out, largest = _left_out(posterior), MOST_STORED / posterior.sample.count
    derived = [
        name
        for name, expr in model.derived.items()
        if expr.size <= largest and not expr.variables & left_out and not ir.is_absent(expr)
    ]
    return [*(name for name in model.parameters if name not in left_out), *derived]


def _plan_record(posterior: Posterior) -> PlanRecord:
    if isinstance(posterior, RestoredPosterior):
        return posterior.plan.record
    plan: Plan = posterior.plan
    status = {name: word for word in _STATUSES for name in getattr(plan, word)}
    explanations = {name: line for name, _, line in plan.rows()}
    reasons = {name: line for name, line in plan.reasons.items() if name in status}
    return PlanRecord(status, explanations, reasons, bool(plan.steps))


def _working(posterior: Posterior) -> list[Array]:
    if isinstance(posterior, RestoredPosterior):
        return list(posterior.working)
    return list(posterior.values(working_names(posterior.plan)).values())


def _findings_record(findings: tuple[Finding, ...]) -> Record:
    return {
        "problems": [finding.text for finding in findings],
        "findings": [{"kind": finding.kind.name, "variables": finding.variables} for finding in findings],
    }


def _describe(saved: Saved) -> tuple[Record, Array]:
    """The document, but for the places of the draws, and the numbers that it cites."""
    posterior, graph = saved.posterior, GraphWriter()
    model, sample = posterior.model, posterior.sample
    closed_forms = {name: posterior.marginal(name).exact for name in _computable(model)}
    document = {
        "written_by": __version__,
        "model": write_model(model, graph),
        "compact": write_compact(posterior.plan.compact, model, graph),
        "exact": {
            name: write_distribution(form, graph, as_numbers=True)
            for name, form in closed_forms.items()
            if form is not None
        },
        "nodes": graph.nodes,
        "plan": asdict(_plan_record(posterior)),
        "sample": {
            "chains": sample.chains,
            "draws": sample.length,
            "seed": sample.entropy,
            "method": sample.method,
            "complete": sample.complete,
            "max_depth": sample.max_depth,
            "notes": sample.notes,
            **_findings_record(sample.findings),
            "reason": sample.reason,
            "working": [graph.numbers.add(values) for values in _working(posterior)],
        },
        "diagnostics": posterior.diagnostics.as_json() | _findings_record(posterior.diagnostics.findings),
        "settings": saved.settings,
        "encoder": saved.encoder,
        "sources": write_sources(saved.sources, graph.numbers),
    }
    return document, graph.numbers.joined()


def _read_structures(
    document: Record, numbers: NumberReader
) -> tuple[tuple[Structure, Structure], dict[Expr, Distribution | None]]:
    """The model and its summary, and the closed form of each quantity."""
    graph = GraphReader(document["nodes"], numbers)
    model = read_model(document["model"], graph)
    compact = read_compact(document["compact"], model, graph)
    closed_forms: dict[Expr, Distribution | None] = dict.fromkeys(model.quantities.values())
    for name, record in document["exact"].items():
        form, expr = read_distribution(record, graph, check=False), model.quantities[name]
        fits = ir.broadcasts_to(form.batch_shape + form.event_shape, expr.shape)
        require(fits and not form.variables, f"numbers that fit {name} in its closed form")
        closed_forms[expr] = form
    return (model, compact), closed_forms


def write_fit(
    saved: Saved, path: PathArgument, *, all_draws: bool = False, encoder: Encoder | None = None
) -> None:
    """With the `encoder`, other programs find coded responses on the data's own scale."""
    check_writable(path)
    posterior = saved.posterior
    model, sample = posterior.model, posterior.sample
    document, numbers = _describe(saved)
    try:
        _read_structures(json.loads(netcdf.to_json(document)), NumberReader(numbers))
    except (ValueError, LookupError) as error:
        raise ConjugoError(
            f"This fit was not saved, as its model could not be opened again ({error}). "
            "fit.to_arviz() still gives the draws."
        ) from None
    draws = {
        name: (posterior.marginal(name).draws, model.dims_of(model.quantities[name]))
        for name in _stored_names(posterior, all_draws)
    }
    stats = {name: (np.asarray(values), ()) for name, values in sample.stats.items()}
    responses = {
        term.name: (observed_numbers(model, term, encoder), term.dims)
        for term in model.observations
        if not ir.is_absent(term.value)
    }
    leading = {"chain": sample.chains, "draw": sample.length}
    with netcdf.creating(path) as file:
        document["draws"] = netcdf.Group(file, "posterior", model.dimensions, leading).write(draws)
        places = netcdf.Group(file, "sample_stats", {}, leading).write(stats)
        document["stats"] = {n: place | {"boolean": stats[n][0].dtype == bool} for n, place in places.items()}
        netcdf.Group(file, "observed_data", model.dimensions, {}).write(responses)
        netcdf.write_document(file, document, numbers)


def _read_plan(record: Record, model: Structure) -> PlanRecord:
    status = {name: record["status"][name] for name in model.parameters}
    require(set(status.values()) <= set(_STATUSES), "a status for each parameter")
    words = [{n: text(line) for n, line in record[key].items()} for key in ("explanations", "reasons")]
    return PlanRecord(status, words[0], words[1], flag(record["rewritten"]))


def _read_findings(record: Record) -> tuple[Finding, ...]:
    """Version 1 has only their words."""
    problems = texts(record["problems"])
    described = record.get("findings", [{"kind": "OTHER", "variables": []}] * len(problems))
    return tuple(
        Finding(Kind.__members__.get(text(one["kind"]), Kind.OTHER), problem, tuple(texts(one["variables"])))
        for problem, one in zip(problems, described, strict=True)
    )


def _read_diagnostics(record: Record) -> Diagnostics:
    figures = float(record["max_rhat"]), float(record["min_ess"]), whole(record["divergences"])
    return Diagnostics(flag(record["ok"]), *figures, texts(record["problems"]), _read_findings(record))


def _checked_draws(values: Array, symbol: Expr) -> Array:
    """Rounding may have put a draw just past a limit; anything more is damage."""
    if within_bounds(values, symbol):
        return values
    inside = values.clip(symbol.attr.low, symbol.attr.high)
    near = np.allclose(inside, values, rtol=1e-9, atol=1e-12) and within_bounds(inside, symbol)
    require(near, f"draws of {symbol!r} that its prior allows")
    return inside


def _read_sample(
    document: Record, source: netcdf.Source, model: Structure, numbers: NumberReader
) -> tuple[Sample, dict[Expr, Array]]:
    """The sample, and the draws of each quantity just as they were stored."""
    record = document["sample"]
    layout = numbers.shape([whole(record["chains"], 1), whole(record["draws"], 1)])
    values, shown = {}, {}
    for name, place in document["draws"].items():
        expr, draws = model.quantities[name], source.array(place)
        require(draws.shape == (*layout, *expr.shape), f"a value of {name} for each draw")
        shown[expr] = draws
        if name in model.parameters:
            values[name] = _checked_draws(draws.astype(float, copy=False).reshape(-1, *expr.shape), expr)
    stats = {}
    for name, place in document["stats"].items():
        stats[name] = source.array(place)
        require(stats[name].shape[:2] == layout, f"a value of {name} for each draw")
        stats[name] = stats[name].astype(bool) if flag(place["boolean"]) else stats[name]
    sample = Sample(
        chains=layout[0],
        length=layout[1],
        entropy=whole(record["seed"]),
        method=text(record["method"]),
        values=values,
        stats=stats,
        complete=flag(record["complete"]),
        max_depth=None if record["max_depth"] is None else whole(record["max_depth"]),
        notes=tuple(texts(record["notes"])),
        findings=_read_findings(record),
        reason=text(record.get("reason", "")),
        from_point_estimate=POINT_ESTIMATE in record["notes"],  # the format marks it by this note
    )
    return sample, shown


def read_fit(path: PathArgument) -> Saved:
    with netcdf.opening(path) as source:
        document = json.loads(source.own("document").tobytes())
        numbers = NumberReader(source.own("numbers").astype(float, copy=False).reshape(-1))
        structures, closed_forms = _read_structures(document, numbers)
        with np.errstate(all="ignore"):  # a family with the wrong arguments shows only in its density
            for term in structures[1].terms:
                if not ir.is_absent(*term.inputs):
                    numbers.shape(map(int, term.pointwise.shape))
        sample, shown = _read_sample(document, source, structures[0], numbers)
        posterior = RestoredPosterior(
            structures,
            _read_plan(document["plan"], structures[0]),
            closed_forms,
            sample,
            shown,
            [numbers.read(record) for record in document["sample"]["working"]],
            _read_diagnostics(document["diagnostics"]),
        )
        settings = dict(document["settings"])
        numbers.shape([settings["chains"], settings["draws"]])
        return Saved(posterior, settings, document["encoder"], read_sources(document.get("sources"), numbers))
