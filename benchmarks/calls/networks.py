"""Discrete networks, beside pgmpy. The network is random: 30 variables, each with up to 3 parents."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import conjugo as cj
from benchmarks.calls.timing import Call

_MISSING = 0.1
_OBSERVED = (0, 1, 3, 5, 10)

Query = tuple[str, dict[str, str]]


def random_network(size: int = 30) -> cj.Network:
    random, names = np.random.default_rng(1), [f"v{at}" for at in range(size)]
    states = {name: list("abcd"[: random.integers(2, 5)]) for name in names}
    parents = {
        name: random.permutation(names[max(0, at - 8) : at])[: random.integers(1, 4)].tolist()
        for at, name in enumerate(names)
    }
    tables = {
        name: random.dirichlet(np.ones(len(states[name])), [len(states[one]) for one in parents[name]])
        for name in names
    }
    return cj.Network(states, parents, tables)


def _queries(network: cj.Network, count: int) -> Iterator[Query]:
    random = np.random.default_rng(1)
    for number, row in enumerate(network.sample(count, seed=1).to_dict("records")):
        target, *observed = random.permutation(network.variables).tolist()
        yield target, {name: row[name] for name in observed[: _OBSERVED[number % len(_OBSERVED)]]}


def _for_pgmpy(network: cj.Network):
    from pgmpy.models import DiscreteBayesianNetwork

    return DiscreteBayesianNetwork(list(network.graph.edges))


def _queries_by_pgmpy(network: cj.Network, asked: list[Query]) -> object:
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.inference import VariableElimination

    model, states = _for_pgmpy(network), {name: list(own) for name, own in network.states.items()}
    for name, table in network.tables.items():
        parents, columns = list(network.parents[name]), table.reshape(-1, table.shape[-1]).T
        family = {member: states[member] for member in [name, *parents]}
        model.add_cpds(TabularCPD(name, len(columns), columns, parents, list(table.shape[:-1]), family))
    engine = VariableElimination(model)
    return [engine.query([target], evidence, show_progress=False) for target, evidence in asked]


def _learn_by_pgmpy(network: cj.Network, rows: pd.DataFrame) -> object:
    return _for_pgmpy(network).fit(rows)


def networks(scale: int, _: Path) -> Iterator[Call]:
    network = random_network()
    asked, rows = list(_queries(network, 5 * scale)), network.sample(1000 * scale, seed=1)
    yield Call(
        "Network.query",
        lambda: [network.query(*one) for one in asked],
        "pgmpy",
        partial(_queries_by_pgmpy, network, asked),
    )
    learn = partial(cj.Network.learn, network.parents)
    yield Call("Network.learn", partial(learn, rows), "pgmpy", partial(_learn_by_pgmpy, network, rows))
    some = rows[: 200 * scale]
    gaps = some.mask(np.random.default_rng(1).random(some.shape) < _MISSING)
    em = partial(cj.Network.em, network.parents, gaps)
    yield Call("Network.em", em, "pgmpy with no gaps", partial(_learn_by_pgmpy, network, some))
