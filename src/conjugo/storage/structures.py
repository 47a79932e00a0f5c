"""A model as it was written, and the summary of its rows, which shares its parameters."""

from dataclasses import replace
from typing import Any

from conjugo import ir
from conjugo.distributions.hidden_markov import HiddenMarkov
from conjugo.model import Dims, Factor, Observation, Parameter, Structure, checks
from conjugo.reduce.objective.priors import PriorFactor
from conjugo.storage.expressions import GraphReader, GraphWriter
from conjugo.storage.families import read_distribution, write_distribution
from conjugo.storage.fields import Record, flag, item, optional_text, require, text
from conjugo.tables import Label

FACTORS = {"likelihood": Factor, "prior": PriorFactor}


def _write_parameter(parameter: Parameter, graph: GraphWriter) -> Record:
    return {
        "name": parameter.name,
        "prior": write_distribution(parameter.distribution, graph),
        "shape": parameter.shape,
        "dims": parameter.dims,
        "ordered": parameter.ordered,
        "top_level": parameter.top_level,
        "in_factors": parameter.in_factors,
    }


def _write_observation(term: Observation, graph: GraphWriter) -> Record:
    return {
        "name": term.name,
        "distribution": write_distribution(term.distribution, graph),
        "value": graph.add(term.value),
        "dims": term.dims,
        "weights": None if term.weights is None else graph.add(term.weights),
        "censored": None if term.censored is None else graph.add(term.censored),
    }


def _write_factor(term: Factor, graph: GraphWriter) -> Record:
    node, role = graph.add(term.pointwise), "prior" if isinstance(term, PriorFactor) else "likelihood"
    return {"name": term.name, "node": node, "normalised": term.normalised, "role": role}


def write_model(model: Structure, graph: GraphWriter) -> Record:
    """Parameters come first, so that a reader meets each one's prior before any use of it."""
    return {
        "parameters": [_write_parameter(parameter, graph) for parameter in model.parameters.values()],
        "dimensions": [{"name": name, "labels": labels} for name, labels in model.dimensions.items()],
        "inputs": [
            {"name": name, "node": graph.add(expr), "dims": model.input_dims[name]}
            for name, expr in model.inputs.items()
        ],
        "observations": [_write_observation(term, graph) for term in model.observations],
        "factors": [_write_factor(term, graph) for term in model.factors],
        "derived": [{"name": name, "node": graph.add(expr)} for name, expr in model.derived.items()],
    }


def write_compact(compact: Structure, model: Structure, graph: GraphWriter) -> Record:
    """A term that the model has too is written as its position there."""
    return {
        "observations": [
            model.observations.index(term) if term in model.observations else _write_observation(term, graph)
            for term in compact.observations
        ],
        "factors": [
            model.factors.index(term) if term in model.factors else _write_factor(term, graph)
            for term in compact.factors
        ],
    }


def _labels(values: Any) -> tuple[Label, ...]:
    require(all(type(label) in (int, str) for label in values), "labels that are whole numbers or text")
    return tuple(values)


def _dims(names: Any, shape: ir.Shape, model: Structure) -> Dims:
    dims = tuple(map(optional_text, names))
    pairs = zip(model.labels(dims), shape, strict=True)
    require(all(labels is None or len(labels) == length for labels, length in pairs), "one label an element")
    return dims


def _read_parameter(record: Record, model: Structure, graph: GraphReader) -> Parameter:
    name, shape = text(record["name"]), graph.numbers.shape(record["shape"])
    require("\0" not in name and name not in graph.symbols, "a name of its own for each parameter")
    parameter = Parameter.declare(
        name,
        read_distribution(record["prior"], graph),
        shape,
        _dims(record["dims"], shape, model),
        ordered=flag(record["ordered"]),
        top_level=flag(record["top_level"]),
        in_factors=flag(record.get("in_factors", False)),
    )
    checks.check_parameter(parameter)
    require(parameter.symbol.attr.low <= parameter.symbol.attr.high, f"limits of {name} that are in order")
    graph.symbols[name] = parameter.symbol
    return parameter


def _read_observation(record: Record, model: Structure, graph: GraphReader) -> Observation:
    """Only shapes are checked, since a summary's rows need not be values that one row could have."""
    name, distribution = text(record["name"]), read_distribution(record["distribution"], graph)
    value = graph.expression(record["value"])
    if isinstance(distribution, HiddenMarkov):
        distribution.check_response(name, value)
    else:
        checks.check_shape(name, distribution, value.shape, "")
    weights, censored = (
        None if record[key] is None else graph.expression(record[key]) for key in ("weights", "censored")
    )
    rows = value.shape[: value.ndim - distribution.event_ndim]
    require(ir.is_fixed(value), "a response that is data")
    for extra in (weights, censored):
        require(extra is None or (ir.is_fixed(extra) and ir.broadcasts_to(extra.shape, rows)), "data by row")
    dims = _dims(record["dims"], value.shape, model) if record["dims"] else ()
    return Observation(name, distribution, value, dims, weights, censored)


def _read_factor(record: Record, graph: GraphReader) -> Factor:
    kind = FACTORS[record["role"]]
    return kind(text(record["name"]), graph.expression(record["node"]), flag(record["normalised"]))


def read_model(record: Record, graph: GraphReader) -> Structure:
    model = Structure({text(one["name"]): _labels(one["labels"]) for one in record["dimensions"]})
    parameters = [_read_parameter(one, model, graph) for one in record["parameters"]]
    inputs = {text(one["name"]): graph.expression(one["node"]) for one in record["inputs"]}
    require(all(expr.op == "data" for expr in inputs.values()), "inputs that are data")
    model = replace(
        model,
        inputs=inputs,
        input_dims={
            one["name"]: _dims(one["dims"], inputs[one["name"]].shape, model) for one in record["inputs"]
        },
        derived={text(one["name"]): graph.expression(one["node"]) for one in record["derived"]},
    )
    return model.adding(
        *parameters,
        *(_read_observation(one, model, graph) for one in record["observations"]),
        *(_read_factor(one, graph) for one in record["factors"]),
    )


def read_compact(record: Record, model: Structure, graph: GraphReader) -> Structure:
    observations = (
        _read_observation(one, model, graph) if isinstance(one, dict) else item(model.observations, one)
        for one in record["observations"]
    )
    factors = (
        _read_factor(one, graph) if isinstance(one, dict) else item(model.factors, one)
        for one in record["factors"]
    )
    return replace(model, observations=tuple(observations), factors=tuple(factors))
