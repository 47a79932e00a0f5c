"""The `network` command: questions about a discrete Bayesian network in a BIF file."""

from math import exp
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from conjugo.cli import output
from conjugo.cli.output import Json
from conjugo.errors import ConjugoError, unknown_name
from conjugo.graphs import Graph, Node

if TYPE_CHECKING:
    from conjugo.network import Network


def network(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A network in the BIF format.")],
    query: Annotated[
        list[str] | None,
        typer.Option(
            metavar="X", help="A variable to give probabilities for, or X,Y for a joint. Repeatable."
        ),
    ] = None,
    given: Annotated[
        list[str] | None,
        typer.Option(metavar="A=a", help="An observation; for --d-separated the name is enough. Repeatable."),
    ] = None,
    d_separated: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="X Y", help="Do the --given variables separate X from Y? Either may be A,B."),
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Give the most probable explanation.")] = False,
    draw: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw to a .svg, .dot or .mmd file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Query a discrete Bayesian network exactly. With no question, list its variables."""
    from conjugo.network import Network

    net = Network.read(file)
    evidence, bare = _observations(net, given or [])
    if bare and (query or explain or not (d_separated or draw)):
        states = ", ".join(net.states[bare[0]])
        raise ConjugoError(f"--given {bare[0]} needs a state. Write {bare[0]}=STATE, with one of: {states}.")
    answer: dict[str, Any] = {}
    if query or explain or (evidence and not d_separated):
        answer |= _probabilities(net, query or [], evidence, explain)
    if d_separated:
        x, y = (_names(net, side) for side in d_separated)
        path = net.open_path(x, y, [*evidence, *bare])
        answer["d_separation"] = {"x": x, "y": y, "given": [*evidence, *bare], "d_separated": path is None}
        answer["d_separation"]["open_path"] = path and str(path)
    if draw:
        try:
            Graph(net.parents, nodes=dict.fromkeys([*evidence, *bare], Node("observed"))).save(draw)
        except ConjugoError:
            if answer:
                _show(answer, as_json)
            raise
        answer["drawing"] = str(draw)
    if not answer:
        parents = net.parents
        answer["variables"] = {
            name: {"states": s, "parents": parents[name]} for name, s in net.states.items()
        }
    _show(answer, as_json)


def _show(answer: dict[str, Any], as_json: bool) -> None:
    if as_json:
        output.show_json(answer)
    else:
        output.show(*_lines(answer))


def _names(net: "Network", text: str) -> list[str]:
    return [text] if text in net.variables else [name.strip() for name in text.split(",")]


def _observations(net: "Network", given: list[str]) -> tuple[dict[str, str], list[str]]:
    """The variables given with a state, and those given without. A name or state may itself hold `=`."""
    from conjugo.network.states import States

    states = net.states
    evidence: dict[str, str] = {}
    bare = []
    for text in given:
        splits = [(text[:at].strip(), text[at + 1 :].strip()) for at, mark in enumerate(text) if mark == "="]
        if text in states or not splits:
            bare += _names(net, text)
            continue
        name, state = next((split for split in splits if split[0] in states), splits[0])
        if name not in states:
            raise unknown_name("variable", name, states)
        own = States(name, states[name])
        if own.code(evidence.setdefault(name, state)) != own.code(state):
            raise ConjugoError(f"{name!r} is given as both {evidence[name]!r} and {state!r}. Keep one.")
    for name in bare:
        if name not in states:
            raise unknown_name("variable", name, net.variables)
    return evidence, [name for name in bare if name not in evidence]


def _probabilities(
    net: "Network", queries: list[str], evidence: dict[str, str], explain: bool
) -> dict[str, Any]:
    answer: dict[str, Any] = {"evidence": evidence, "queries": {}}
    for text in queries:
        joint = net.query(_names(net, text), evidence)
        answer["queries"][text] = {_joined(states): value for states, value in joint.items()}
    if explain:
        best = net.most_probable(evidence)
        answer["explanation"] = {"states": best.states, "probability": best.probability}
        answer["explanation"]["log_probability"] = best.log_probability
    log_probability = net.log_probability(evidence)
    if log_probability == -float("inf"):
        raise ConjugoError("The evidence is impossible: it has probability zero. Check the --given options.")
    return answer | {
        "probability_of_evidence": exp(log_probability),
        "log_probability_of_evidence": log_probability,
    }


def _joined(states: tuple[str, ...]) -> str:
    """States apart by commas, quoted as in CSV where two combinations could otherwise read the same."""
    if len(states) == 1:
        return states[0]
    return ",".join('"' + s.replace('"', '""') + '"' if "," in s or '"' in s else s for s in states)


def _lines(answer: dict[str, Any]) -> list[str]:
    lines = []
    evidence = ", ".join(f"{name}={state}" for name, state in answer.get("evidence", {}).items())
    for target, probabilities in answer.get("queries", {}).items():
        lines.append(f"P({target} | {evidence})" if evidence else f"P({target})")
        lines += _columns({state: f"{value:.6g}" for state, value in probabilities.items()})
    if best := answer.get("explanation"):
        lines.append(f"Most probable explanation, with probability {_from_log(best['log_probability'])}")
        lines += _columns(best["states"])
    if evidence:
        lines.append(f"P({evidence}) = {_from_log(answer['log_probability_of_evidence'])}")
    if test := answer.get("d_separation"):
        x, y, given = (", ".join(test[part]) or "nothing" for part in ("x", "y", "given"))
        lines.append(f"{x} and {y} are {'' if test['d_separated'] else 'not '}d-separated given {given}.")
        lines += [f"Open path: {test['open_path']}"] if test["open_path"] else []
    if "drawing" in answer:
        lines.append(f"Drew the network in {answer['drawing']}")
    for name, variable in answer.get("variables", {}).items():
        parents = f" <- {', '.join(variable['parents'])}" if variable["parents"] else ""
        lines.append(f"{name} ({', '.join(variable['states'])}){parents}")
    return lines


def _columns(rows: dict[str, str]) -> list[str]:
    width = max(map(len, rows), default=0)
    return [f"  {name:<{width}}  {value}" for name, value in rows.items()]


def _from_log(log_probability: float) -> str:
    return f"{exp(log_probability):.6g}" if log_probability > -700 else f"exp({log_probability:.6f})"
