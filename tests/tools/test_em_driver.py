import numpy as np
import pytest

import conjugo as cj


def linkage(theta):
    """The log likelihood of Rao's counts (125, 18, 20, 34)."""
    return 125 * np.log(2 + theta) + 38 * np.log(1 - theta) + 34 * np.log(theta)


def split(theta):
    return 125 * theta / (2 + theta)


def test_genetic_linkage():
    found = cj.em(split, lambda part: (part + 34) / (part + 72), 0.5, objective=linkage)
    assert found.estimate == pytest.approx((15 + np.sqrt(53809)) / 394, abs=1e-9)
    assert found.converged
    assert (len(found.trace), found.objective) == (found.iterations + 1, linkage(found.estimate))


def test_a_wrong_step_is_caught():
    with pytest.raises(cj.ConjugoError, match="fell at step 1"):
        cj.em(split, lambda part: part / (part + 72), 0.6, objective=linkage)
    with pytest.raises(cj.ConjugoError, match="m_step returned None"):
        cj.em(split, lambda part: None, 0.6)
    with pytest.raises(cj.ConjugoError, match="one finite number"):
        cj.em(split, abs, 0.6, objective=lambda theta: [theta, theta])


def test_a_slow_parameter_beside_quick_ones_changed_in_place():
    def m_step(parameters):
        parameters["x"] += [0.5, 0.005, 0.3] * ([1e6, 1e-6, 0] - parameters["x"])
        return parameters

    found = cj.em(lambda parameters: parameters, m_step, {"x": np.array([0, 2e-6, 1])}, tolerance=1e-6)
    assert found["x"][:2] / [1e6, 1e-6] == pytest.approx(1, abs=2e-6)
    with pytest.warns(UserWarning, match="had not converged"):
        assert not cj.em(abs, lambda x: x + 1, 0, max_iterations=5).converged
