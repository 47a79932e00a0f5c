"""A model's dependency graph, with plates and captions."""

from collections import defaultdict
from collections.abc import Mapping

from conjugo import ir
from conjugo.graphs import Graph, Node
from conjugo.graphs.graph import ancestors
from conjugo.model.structure import Factor, Observation, Structure, Term

_LONGEST_CAPTION = 48


def _inputs(term: Term) -> tuple[ir.Expr, ...]:
    return term.inputs if isinstance(term, Factor) else term.distribution.inputs


def _responses_read(structure: Structure) -> dict[Term, list[str]]:
    """The responses that each term reads, either whole or through the data that they are made from."""
    values, owners = {observation.value for observation in structure.observations}, defaultdict(list)
    for position, observation in enumerate(structure.observations):
        for expr in {observation.value, *ir.leaves([observation.value]).values()}:
            owners[expr].append(position)
    read = {}
    for term in structure.terms:
        reached = ir.walk(_inputs(term), stop=values.__contains__)
        positions = {position for expr in reached for position in owners.get(expr, ())}
        read[term] = [structure.observations[position].name for position in sorted(positions)]
    return read


def _parents(structure: Structure) -> dict[str, list[str]]:
    parents, order = {}, {name: position for position, name in enumerate(structure.parameters)}
    for term in structure.terms:
        used = {name for expr in _inputs(term) for name in expr.variables if name in order}
        parents[term.name] = sorted(used, key=order.__getitem__)
    # Responses go before priors, which may only borrow their numbers.
    for term, responses in reversed(_responses_read(structure).items()):
        for response in responses:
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


def _plates(term: Term, rows: set[int]) -> tuple[str, ...]:
    if isinstance(term, Factor):
        return ()
    lengths = term.shape[: len(term.shape) - term.distribution.event_ndim]
    plates = []
    dims = term.dims or (None,) * len(lengths)
    for axis, (length, dimension) in enumerate(zip(lengths, dims, strict=False)):
        first = "rows" if length in rows else term.name
        unnamed = f"{term.name}, axis {axis}" if axis else first
        plates.append(f"{dimension or unnamed} ({length:,})")
    return tuple(plates)


def _node(term: Term, rows: set[int], roles: Mapping[str, str]) -> Node:
    if isinstance(term, Factor):
        return Node("factor")
    caption = repr(term.distribution)
    if len(caption) > _LONGEST_CAPTION:
        caption = term.distribution.family
    if isinstance(term, Observation):
        return Node(
            "observed", _plates(term, rows), caption if term.censored is None else f"{caption}, censored"
        )
    caption = f"{caption}, ordered" if term.ordered else caption
    return Node(roles.get(term.name, "latent"), _plates(term, rows), caption)


def model_graph(structure: Structure, roles: Mapping[str, str] | None = None) -> Graph:
    """A node for each parameter, response and added term. `roles` marks exact, integrated and sampled."""
    rows = {observation.shape[0] for observation in structure.observations if observation.shape}
    nodes = {term.name: _node(term, rows, roles or {}) for term in structure.terms}
    return Graph(_parents(structure), nodes=nodes)
