"""The options of a response, as in y | cens(c) + weights(w), read from the left side of a formula."""

import math
from typing import NamedTuple

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.formula.families.base import BINARY, COUNTS, NON_NEGATIVE, POSITIVE, Values
from conjugo.formula.syntax import Node, branch, named_arguments, plain_arguments
from conjugo.formula.unsupported import unknown_choice


class Addition(NamedTuple):
    """One with a value `if_missing` is not needed to predict."""

    values: Values
    if_missing: float | None = None


INTERVAL = 2.0
SIDES = {"left": -1.0, "none": 0.0, "right": 1.0, "interval": INTERVAL}
LIMIT = Values("numbers", lambda x: ~np.isnan(x))  # it may be infinite
ADDITIONS = {
    "trials": Addition(COUNTS),
    "weights": Addition(NON_NEGATIVE, 1.0),
    "cens": Addition(
        Values("-1 (left), 0 (none), 1 (right) or 2 (interval)", lambda x: np.isin(x, [*SIDES.values()])), 0.0
    ),
    "upper": Addition(LIMIT, math.inf),  # with no cens, the two ends say how a row is censored
    "event": Addition(Values("1 for an event and 0 for censoring", BINARY.allows), 0.0),
    "se": Addition(POSITIVE),
    "lb": Addition(LIMIT),
    "ub": Addition(LIMIT),
    "entry": Addition(LIMIT, -math.inf),
    "mi": Addition(NON_NEGATIVE, 0.0),
}
_CALLS = ("trials", "weights", "cens", "event", "se", "trunc", "mi")
_CLASHES = ({"cens", "event"}, {"upper", "event"}, {"lb", "entry"})


def _is_infinite(node: Node) -> bool:
    return node.text.lstrip("+-") in ("Inf", "inf")


def _option(call: Node) -> dict[str, Node]:
    name = call.value.removeprefix("resp_") if call.kind == "call" else call.text
    if call.kind != "call" or name not in _CALLS:
        raise ConjugoError(f"{unknown_choice('response option', name, _CALLS)} Write y | weights(w).")
    if name == "trunc":
        if not call.parts:
            raise ConjugoError("trunc() needs a limit, as in trunc(lb=0), trunc(ub=100) or both.")
        limits = named_arguments(call, [], ["lb", "ub"])
        return {key: node for key, node in limits.items() if not _is_infinite(node)}
    if name == "cens":
        found = named_arguments(call, ["x"], ["y2"])
        return {"cens": found["x"]} | ({"upper": found["y2"]} if "y2" in found else {})
    if name == "mi":
        return {"mi": named_arguments(call, ["sdy"], [])["sdy"]} if call.parts else {}
    if len(call.parts) > 1:
        raise ConjugoError(f"{call.text} is not supported: {name}() takes one column and no settings.")
    return {name: plain_arguments(call, 1)[0]}


def _survival(call: Node) -> tuple[Node, dict[str, Node]]:
    found = named_arguments(call, ["time"], ["time2", "event", "type"])
    kind, time = found.pop("type").value if "type" in found else None, found.pop("time")
    if len(found) == 1 and kind in (None, "right"):
        return time, {"event": found.popitem()[1]}
    if len(found) == 2 and kind in (None, "counting"):
        return found["time2"], {"event": found["event"], "entry": time}
    if found.keys() == {"time2"} and kind == "interval2":
        return time, {"upper": found["time2"]}
    raise ConjugoError(
        f"{call.text} is not supported. Write Surv(time, event), Surv(entry, time, event) or "
        'Surv(low, high, type="interval2"), or else use y | cens(c).'
    )


def read_left_side(node: Node) -> tuple[Node, dict[str, Node]]:
    """The response, and the argument of each of its additions."""
    node = node.bare
    if node.kind == "/":
        return node.parts[0].bare, {"trials": node.parts[1]}
    if node.calls("Surv"):
        return _survival(node)
    if node.calls("cbind"):
        successes, failures = plain_arguments(node, 2)
        total = branch("sum", f"{successes.text} + {failures.text}", ["+", "+"], successes, failures)
        return successes, {"trials": total}
    if node.kind != "|":
        return node, {}
    response, additions = read_left_side(node.parts[0])
    for call in node.parts[1].addends:
        found = _option(call)
        repeats = found.keys() & additions.keys() or ("cens" in found and "upper" in additions)
        additions |= found
        if repeats or any(pair <= additions.keys() for pair in _CLASHES):
            raise ConjugoError(f"{call.text} repeats what the response says already. Keep one of the two.")
    return response, additions


def with_entry(additions: dict[str, Node], family: str) -> dict[str, Node]:
    """brms writes delayed entry as trunc(lb=column), for a time that may be censored."""
    is_time = family == "cox" or not additions.keys().isdisjoint(["cens", "event", "upper"])
    if not (is_time and "lb" in additions and additions["lb"].columns and "ub" not in additions):
        return additions
    return {"entry" if option == "lb" else option: node for option, node in additions.items()}
