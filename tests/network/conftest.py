import numpy as np
import pytest

from conjugo.network import Network


@pytest.fixture
def random_network():
    """Makes a small network with integer states, and its whole joint table."""

    def make(rng, size=7, zeros=0.0, fewest_states=1):
        network, operands = Network(), []
        sizes = rng.integers(fewest_states, 4, size)
        for child in range(size):
            family = [*rng.permutation(child)[: rng.integers(4)].tolist(), child]
            table = rng.uniform(0.05, 1, sizes[family])
            table[(rng.random(table.shape) < zeros) & (table < table.max(axis=-1, keepdims=True))] = 0
            table /= table.sum(axis=-1, keepdims=True)
            network.add(f"v{child}", range(sizes[child]), table, parents=[f"v{p}" for p in family[:-1]])
            operands += [table, family]
        return network, np.einsum(*operands, range(size))

    return make
