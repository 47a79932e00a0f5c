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
    assert_matches_reference(MODELS[name](Fields(folder)).fit(seed=1, reduce=False), folder)
