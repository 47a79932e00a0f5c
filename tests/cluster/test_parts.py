"""The pieces that need no workers: the native reduction, pickling, and life without Dask."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import conjugo as cj
from conjugo import ir
from conjugo.cluster import connection
from conjugo.numerics.scatter import Coding, merge_scatters, scatter_by_group, triangular_factor


def test_what_dask_gives_up_on_is_explained():
    distributed = pytest.importorskip("distributed")
    for error, words in [
        (distributed.KilledWorker("task", None, 3), "lack of memory"),
        (distributed.client.FutureCancelledError("task", "scheduler-connection-lost"), "lost its scheduler"),
    ]:
        with pytest.raises(cj.ConjugoError, match=words), connection.explained_losses():
            raise error


def slow_scatter(codes, matrix, weights):
    """The weights, means and scatter, in extended precision where the processor has it."""
    matrix, labels = matrix.astype(np.longdouble), np.unique(codes[weights > 0])
    totals = np.array([weights[codes == label].sum() for label in labels])
    means = np.array([weights[codes == label] @ matrix[codes == label] for label in labels]) / totals[:, None]
    left = (matrix - means[np.searchsorted(labels, codes).clip(max=len(labels) - 1)]) * np.sqrt(weights)[
        :, None
    ]
    return labels, totals, means.astype(float), np.linalg.qr(left.astype(float), mode="r")


def fast_scatter(codes, matrix, weights):
    labels = np.unique(codes).tolist()
    return scatter_by_group(
        labels, Coding.of(codes, 40), list(matrix.T), None if (weights == 1).all() else weights
    )


@pytest.mark.parametrize("seed", range(8))
def test_the_native_reduction_and_its_merge_match_the_slow_twin(seed):
    generator = np.random.default_rng(seed)
    count, width = generator.integers(300, 3000), generator.integers(1, 6)
    codes, matrix = generator.integers(3, 40, count), generator.normal(size=(count, width))
    matrix[:, -1] = matrix.sum(1) + 1e-3 * generator.normal(size=count)  # all but collinear
    matrix[:, 0] += 1e4
    weights = generator.integers(0, 3, count) * (codes != 5) * 0.7 if seed % 2 else np.ones(count)
    parts = [
        fast_scatter(codes[rows], matrix[rows], weights[rows]) for rows in np.array_split(np.arange(count), 5)
    ]
    labels, totals, means, within = slow_scatter(codes, matrix, weights)
    for scatter in (fast_scatter(codes, matrix, weights), merge_scatters(*parts)):
        order = [scatter.labels.index(label) for label in labels]
        np.testing.assert_allclose(scatter.weights[order], totals, rtol=1e-12)
        np.testing.assert_allclose(scatter.means[order], means, rtol=1e-13, atol=1e-13)
        np.testing.assert_allclose(abs(scatter.within.diagonal()), abs(within.diagonal()), rtol=1e-9)
        np.testing.assert_allclose(scatter.within.T @ scatter.within, within.T @ within, atol=1e-9 * count)


def test_the_factor_with_an_intercept_is_the_scatter_of_one_group():
    generator = np.random.default_rng(0)
    matrix, weights = generator.normal(5, size=(50, 3)), generator.random(50)
    factor = triangular_factor(matrix, weights, intercept=True)
    scatter = scatter_by_group([0], Coding.one_group(50), list(matrix.T), weights)
    np.testing.assert_allclose(factor[0, 1:] / factor[0, 0], scatter.means[0])
    np.testing.assert_allclose(abs(factor[1:, 1:]), abs(scatter.within))


def test_a_fit_in_memory_loads_neither_dask_nor_the_cluster():
    script = (
        "import sys, conjugo as cj; cj.regress('y ~ x', {'x': [1, 2, 4, 5], 'y': [1, 3, 2, 6]}).mle(); "
        "print({'dask', 'conjugo.cluster'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_deep_graph_pickles_and_its_variables_keep_their_identity():
    x, data = ir.variable("x"), ir.data("data", np.arange(1000.0))
    deep = x
    for step in range(3 * sys.getrecursionlimit()):
        deep = ir.tanh(deep) + step
    assert pickle.loads(pickle.dumps(deep)) is deep
    first, second = pickle.loads(packed := pickle.dumps((data * x, data + x)))
    assert ir.leaves([first])["data"] is ir.leaves([second])["data"]
    assert len(packed) < 9000


def test_a_model_means_the_same_in_another_process():
    model = cj.Model()
    decay, x = model.param("decay", cj.Beta(2, 2)), model.data("x", np.linspace(0, 1, 2000))
    _, path = cj.scan(lambda carry, item: (decay * carry + item, carry), 0.0, x)
    model.observe("y", cj.Normal(path, 1), np.ones(2000))
    size = len(pickle.dumps(model.structure))
    expected = float(ir.evaluate([model.structure.log_joint], {"decay": 0.5})[0])
    assert len(packed := pickle.dumps(model.structure)) == size  # nothing cached goes along
    script = (
        "import pickle, sys; from conjugo import ir; model = pickle.load(sys.stdin.buffer); "
        "print(float(ir.evaluate([model.log_joint], {'decay': 0.5})[0]))"
    )
    assert float(subprocess.check_output([sys.executable, "-c", script], input=packed)) == expected


def test_without_dask_the_error_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(connection, "find_spec", lambda name: None)
    for call in (
        lambda: cj.regress("y ~ x", tmp_path),
        lambda: cj.fit_each("y ~ 1", {"y": [1], "g": [1]}, "g"),
    ):
        with pytest.raises(cj.ConjugoError, match=r"pip install .dask"):
            call()
