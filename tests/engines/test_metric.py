import numpy as np
import pytest

from conjugo.engines import metric, sample


def as_matrix(estimate):
    if isinstance(estimate, metric.DenseMetric):
        return estimate.matrix
    rows = estimate.packed()
    return np.diag(rows[0]) + rows[1::2].T @ rows[2::2]


def refined(estimate, root, windows):
    generator = np.random.default_rng(0)
    for _ in range(windows):
        white = generator.normal(size=(60, len(root)))
        estimate, _ = estimate.updated(5 * root[:, 0] + white @ root.T, -white @ np.linalg.inv(root))
    return np.linalg.svd(np.linalg.solve(root, as_matrix(estimate)), compute_uv=False)


def test_one_window_whitens_independent_normals():
    assert refined(metric.diagonal(np.ones(9)), np.diag(np.logspace(-8, 8, 9)), 1) == pytest.approx(
        1, abs=1e-10
    )


def test_dense_windows_converge_on_the_covariance():
    root = np.logspace(-3, 3, 8)[:, None] * np.random.default_rng(1).normal(size=(8, 8))
    assert refined(metric.dense(np.ones(8)), root, 14) == pytest.approx(1, abs=1e-8)


def test_low_rank_windows_find_a_wide_and_a_narrow_direction():
    axes = np.linalg.qr(np.random.default_rng(2).normal(size=(300, 2))).Q
    root = np.logspace(-2, 2, 300)[:, None] * (np.eye(300) + axes * [29, -0.97] @ axes.T)
    lengths = refined(metric.diagonal(np.ones(300)), root, 8)
    assert np.abs(np.log(lengths)).max() < np.log(metric.WORTHWHILE_STRETCH)  # less is left alone by design


def test_a_chain_that_never_moved_keeps_its_metric():
    for estimate in (metric.dense(np.array([2.0, 3.0])), metric.diagonal(np.array([2.0, 3.0]))):
        with np.errstate(all="ignore"):
            updated, change = estimate.updated(np.full((20, 2), 0.1), np.full((20, 2), 0.7))
        assert as_matrix(updated) == pytest.approx(np.diag([2, 3])) and change == pytest.approx(1)


def test_warm_up_whitens_a_normal(densities):
    sd, correlation = np.logspace(-8, 8, 5), 0.001 * np.eye(5) + 0.999
    run = sample(densities.normal(np.zeros(5), sd, correlation), draws=1, seed=1)
    for chain in run.resume.args[0].chains:
        white = np.linalg.solve(np.linalg.cholesky(correlation), chain.metric.matrix / sd[:, None])
        assert white @ white.T == pytest.approx(np.eye(5), abs=1e-8)
