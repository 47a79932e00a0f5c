import pytest

from support.posteriordb import MODELS, Fields, assert_matches_reference


@pytest.mark.parametrize("reduce", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_default_settings_match_the_reference(shared, name, reduce):
    folder = shared / "posteriors" / name
    fit = MODELS[name](Fields(folder)).fit(seed=1, reduce=reduce)
    assert_matches_reference(fit, folder)
    if not reduce:  # a stray divergence is then not repaired
        return
    found = fit.diagnostics
    if name == "mcycle_gp-accel_gp" and found.divergences:
        # About one seed in three spends the repair's budget with a few left, and the fit must then say so.
        assert not found.ok and found.divergences < 40 and found.max_rhat < 1.01 and found.min_ess > 400
    else:
        assert found.ok, str(found)
