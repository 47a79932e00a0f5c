"""A model's dependency graph, with plates and captions."""

from collections.abc import Iterable, Mapping

from conjugo import ir
from conjugo.graphs import Graph, Node
from conjugo.graphs.graph import ancestors
from conjugo.model.structure import Factor, Observation, Structure, Term

_LONGEST_CAPTION = 48


def _inputs(term: Term) -> tuple[ir.Expr, ...]:
    return term.inputs if isinstance(term, Factor) else term.distribution.inputs


def _responses_in(expressions: Iterable[ir.Expr], structure: Structure) -> list[str]:
    """The responses that are read, either whole or through the data that they are made from."""
    values = {observation.value for observation in structure.observations}
    reached = set(ir.walk(expressions, stop=values.__contains__))
    return [
        observation.name
        for observation in structure.observations
        if observation.value in reached or not reached.isdisjoint(ir.leaves([observation.value]).values())
    ]


def _parents(structure: Structure) -> dict[str, list[str]]:
    parents = {}
    for term in structure.terms:
        used = frozenset().union(*(expr.variables for expr in _inputs(term)))
        parents[term.name] = [name for name in structure.parameters if name in used]
    for term in reversed(structure.terms):  # responses before priors, which may only borrow their numbers
        for response in _responses_in(_inputs(term), structure):
            if term.name not in ancestors(parents, [response]):
                parents[term.name].append(response)
            elif isinstance(term, Observation):
                _share_parameters(parents, term.name, response, structure)
    return parents


def _share_parameters(parents: dict[str, list[str]], one: str, other: str, structure: Structure) -> None:
    """Series that feed back into each other have no order, so each depends on the parameters of all."""
    loop = [name for name in ancestors(parents, [other]) if one in ancestors(parents, [name])]
    shared = [above for name in loop for above in parents[name] if above not in loop]
    for name in loop:
        if name not in structure.parameters:
            parents[name] = list(dict.fromkeys([*parents[name], *shared]))


def _plates(term: Term, structure: Structure) -> tuple[str, ...]:
    if isinstance(term, Factor):
        return ()
    lengths = term.shape[: len(term.shape) - term.distribution.event_ndim]
    rows = {child.shape[0] for child in structure.observations if child.shape}
    plates = []
    for axis, (length, dimension) in enumerate(
        zip(lengths, term.dims or (None,) * len(lengths), strict=False)
    ):
        unnamed = "rows" if axis == 0 and length in rows else f"{term.name}{f', axis {axis}' * (axis > 0)}"
        plates.append(f"{dimension or unnamed} ({length:,})")
    return tuple(plates)


def _node(term: Term, structure: Structure, roles: Mapping[str, str]) -> Node:
    if isinstance(term, Factor):
        return Node("factor")
    caption = repr(term.distribution)
    if len(caption) > _LONGEST_CAPTION:
        caption = term.distribution.family
    if isinstance(term, Observation):
        return Node(
            "observed", _plates(term, structure), caption + ", censored" * (term.censored is not None)
        )
    return Node(
        roles.get(term.name, "latent"), _plates(term, structure), caption + ", ordered" * term.ordered
    )


def model_graph(structure: Structure, roles: Mapping[str, str] | None = None) -> Graph:
    """A node for each parameter, response and added term. `roles` marks exact, integrated and sampled."""
    nodes = {term.name: _node(term, structure, roles or {}) for term in structure.terms}
    return Graph(_parents(structure), nodes=nodes)
