"""A slice of benchmarks/multimodal. The chance of any false alarm in this file is about 0.001."""

import pytest

from benchmarks.multimodal import case, examine

# For each kind, the first seed whose posterior has several modes.
SEEDS = {
    "normal-cycle": 0,
    "count-cycle": 1,
    "binary-cycle": 10,
    "spectral-line": 19,
    "broken-stick": 4,
    "window": 21,
    "heavy-tailed-groups": 6,
    "exponentials": 7,
}


@pytest.mark.parametrize("seed", SEEDS.values(), ids=SEEDS)
def test_every_mode_is_found_with_its_mass(seed):
    one = case(seed)
    assert one.truth.modes > 1
    verdicts = examine(one, false_alarms=0.001 / len(SEEDS))
    assert len(verdicts) >= 2
    assert [str(verdict) for verdict in verdicts if verdict.outcome != "right"] == [], one.description


def test_the_evidence_follows_a_repair_into_other_coordinates():
    verdicts = examine(case(1134), ("fit", "evidence"), false_alarms=1e-4)
    assert [verdict.outcome for verdict in verdicts] == ["right", "right"]


def test_a_climb_into_overflowing_curvature_does_not_stop_the_search():
    (verdict,) = examine(case(1363), ("mle",))
    assert verdict.outcome == "right", verdict


def test_the_higher_side_of_a_row_is_found_for_a_break_point():
    (verdict,) = examine(case(2220), ("mle",))
    assert verdict.outcome == "right", verdict


def test_the_search_ends_on_a_level_ridge():
    """With the break before the second row, the slopes are not identified."""
    one = case(10100)
    estimate = one.model.mle()
    assert estimate.objective == pytest.approx(one.truth.maximum, abs=0.01) and estimate.unidentified
    assert not any("unfinished" in problem for problem in estimate.problems)


@pytest.mark.parametrize(
    "seed", [2185, 3088, 3008], ids=["calendar years", "a rival on a helix", "many peaks"]
)
def test_a_weak_cycle_gives_each_peak_its_mass(seed):
    (verdict,) = examine(case(seed), ("fit",), false_alarms=1e-4)
    assert verdict.outcome == "right", verdict
