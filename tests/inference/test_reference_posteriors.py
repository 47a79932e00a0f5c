import pytest

from support.checks import assert_usually_ok
from support.posteriordb import MODELS, Fields, assert_matches_reference


@pytest.mark.parametrize("name", MODELS)
def test_default_settings_match_the_reference(shared, name):
    folder = shared / "posteriors" / name
    model = MODELS[name](Fields(folder))
    fits = [model.fit(seed=seed) for seed in (1, 2)]
    assert_usually_ok(fits)
    for fit in fits:
        assert_matches_reference(fit, folder)


@pytest.mark.parametrize("name", MODELS)
def test_the_model_as_written_matches_the_reference(shared, name):
    """Nothing then repairs a stray divergence, so only the answer is judged."""
    folder = shared / "posteriors" / name
    # At the usual step size 1% of this model's draws diverge, and standard errors then mean nothing.
    accept = 0.99 if name == "mcycle_gp-accel_gp" else None
    fit = MODELS[name](Fields(folder)).fit(seed=1, reduce=False, target_accept=accept)
    assert fit.diagnostics.divergences <= 20
    assert_matches_reference(fit, folder)
