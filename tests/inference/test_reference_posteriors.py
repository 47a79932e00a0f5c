import pytest

from support.posteriordb import MODELS, Fields, assert_matches_reference


@pytest.mark.parametrize("reduce", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_default_settings_match_the_reference(shared, name, reduce):
    folder = shared / "posteriors" / name
    fit = MODELS[name](Fields(folder)).fit(seed=1, reduce=reduce)
    assert_matches_reference(fit, folder)
    # Without rewrites a stray divergence is not repaired.
    assert fit.diagnostics.ok or not reduce, str(fit.diagnostics)
