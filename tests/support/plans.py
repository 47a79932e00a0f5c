"""The identity that every plan must satisfy."""

import numpy as np
import pytest

from conjugo import ir
from conjugo.model import Space


def assert_identity(plan, seed=0, points=3):
    """log joint = log marginal + log conditionals, constants included, at random points."""
    random = np.random.default_rng(seed)
    space = Space(plan.reduced.parameters.values())
    draws = space.constrain(random.normal(size=(points, space.dimension)) * 0.7)
    for step in reversed(plan.steps):
        draws |= step.draw(draws, points, random)
    split = sum((step.log_density for step in plan.steps), plan.reduced.log_joint)
    joint, parts = ir.evaluate_draws([plan.model.log_joint, split], draws, points)
    assert np.isfinite(joint).all()
    assert parts == pytest.approx(joint, rel=1e-9, abs=1e-9)
