import pytest

from support.checks import assert_same_posterior
from support.plans import assert_identity
from support.random_models import RandomModel


@pytest.mark.parametrize("seed", range(400))
def test_every_plan_keeps_the_joint_density(seed):
    assert_identity(RandomModel(seed).m.plan())


@pytest.mark.parametrize("seed", range(1000, 1060))
def test_the_posterior_is_the_same_with_rewrites_off(seed):
    model = RandomModel(seed).m
    assert_same_posterior(model.fit(seed=1), model.fit(seed=2, reduce=False, target_accept=0.95))
