import pytest

from orchestrator.statistics.noise import Noise
from orchestrator.studies.experiments.statistics import change, level, rank
from tests.studies.simulation import ab_trials


@pytest.mark.parametrize(
    ("sigma", "known"),
    [(0.005, True), (0.02, True), (0.1, True), (0.02, False), (0.05, False), (0.1, False), (0.15, False)],
)
def test_identical_arms_seldom_claim_a_difference(sigma, known):
    shares, _ = ab_trials(range(2000), effect=0, sigma=sigma, known=known)
    assert shares["worse"] + shares["better"] <= 0.05


def test_a_real_loss_is_found_and_a_large_one_sooner():
    (small, small_pairs), (large, large_pairs) = (ab_trials(range(200), effect) for effect in (-0.05, -0.1))
    assert small["worse"] >= 0.9
    assert large["worse"] == 1
    assert large_pairs < 1.5 < small_pairs


def test_a_halving_needs_one_pair_even_without_history():
    percent = change([(1550, 800)], Noise())
    assert percent.value == pytest.approx(-48.39, abs=0.01)
    assert rank(percent, 0.05, higher_is_better=True) == "worse"
    assert rank(percent, 0.05, higher_is_better=False) == "better"


def test_without_history_two_pairs_that_agree_by_luck_prove_nothing():
    assert rank(change([(1000, 800), (1000, 801)], Noise()), 0.05, True) == "inconclusive"
    assert rank(change([(1000, 800), (1000, 801), (1000, 799)], Noise()), 0.05, True) == "worse"


def test_runs_that_agree_exactly_leave_no_doubt_about_their_level_unless_history_knows_better():
    assert level([1402, 1402], Noise()).low == 1402
    assert level([1402, 1402], Noise(0.02, 19, known=True)).low == pytest.approx(1361.7, abs=0.1)
