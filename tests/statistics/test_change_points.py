"""The steps that are found in lists of values."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import gate as benchmark
from orchestrator.statistics import change_points
from orchestrator.statistics.baseline import replayed
from orchestrator.statistics.scale import Scale
from tests.history.examples import METRIC, near, points
from tests.support.needs import corpus

HEALTHY = near(1550, 25)
SCALE = Scale(METRIC)


def changes(runs, scale=SCALE):
    return change_points.find(runs, replayed(runs, scale))


def still_open(runs, scale=SCALE):
    return change_points.open_regression(runs, replayed(runs, scale))


@pytest.mark.parametrize(
    ("values", "found"),
    [
        (near(1550, 300, noise=0.03), []),
        ([*HEALTHY, 500, *HEALTHY], []),
        ([100, 100, 50, 100, 50, 50, 100] * 20, []),
        ([100] * 9, []),
        ([*HEALTHY, 800], [(25, True)]),
        ([1550, 1551, 800, 801], [(2, True)]),
        ([100] * 5 + [90] * 5, [(5, True)]),
        ([*near(1550, 500), *near(1400, 4), *near(1550, 500)], [(500, True), (504, False)]),
        ([*HEALTHY, *near(800, 9), *near(400, 9)], [(25, True), (34, True)]),
    ],
)
def test_steps(values, found):
    assert [(step.first_after.time, step.worse) for step in changes(points(values))] == found


def test_a_step_in_a_very_quiet_series_is_placed_at_its_first_run():
    (step,) = changes(points([1550.53] * 3 + [800.54, 798.26]))
    assert (step.first_after.value, step.runs_after) == (800.54, 2)


def test_the_listed_changes_of_real_series_are_found():
    for series in benchmark.real_series(corpus("series")):
        runs = points(point.value for point in series.points)
        found = changes(runs, Scale(series.metric, 0.01))
        for index in series.changes:
            (change,) = (one for one in found if one.good.time < index <= one.bad.time)
            is_sum_of_small_steps = (series.name, index) == ("mozilla/a11y.json", 152)
            assert change.first_after.time == index or is_sum_of_small_steps


@pytest.mark.parametrize("metric", [benchmark.THROUGHPUT, benchmark.LATENCY])
@pytest.mark.parametrize(
    ("speeds", "good", "bad"),
    [
        pytest.param([1] * 4 + [0.8] * 10, 3, 4, id="a young series"),
        pytest.param([1] * 6 + [0.8] * 2 + [0.72] * 2 + [0.9] * 4, 7, 8, id="the first of two is reverted"),
        pytest.param([1] * 6 + [0.8] * 2 + [0.72] * 2 + [0.8] * 4, 5, 6, id="the second of two is reverted"),
        pytest.param([1] * 9 + [0.9] * 3 + [0.81] * 3 + [0.9] * 4, 8, 15, id="either may be reverted"),
        pytest.param([1] * 9 + [0.5] * 4 + [0.8] * 4, 8, 9, id="half mended"),
        pytest.param([1] * 9 + [0.8] * 4 + [0.6] * 4, 8, 13, id="two that stand"),
        pytest.param([1] * 9 + [0.7] * 4 + [1] * 4 + [0.9] * 2, 16, 17, id="after one that was mended"),
        pytest.param([1] * 9 + [0.8] * 4 + [1] + [0.8] * 4, 8, 9, id="with a stray good run"),
        pytest.param([1] * 30 + [0.98] * 30 + [0.8] * 4, 59, 60, id="after a slight loss"),
    ],
)
def test_an_open_regression_has_todays_loss_and_its_commits(speeds, good, bad, metric):
    runs = benchmark.told(speeds, 1, metric, noise=0.003)
    regression = still_open(runs, Scale(metric))
    assert (runs.index(regression.good), runs.index(regression.bad)) == (good, bad)
    assert regression.first_after == runs[good + 1]
    assert regression.before == pytest.approx(1000, rel=0.01)
    assert regression.after == pytest.approx(runs[-1].value, rel=0.01)


def test_small_steps_are_one_change_whose_range_holds_them_all():
    runs = benchmark.told(benchmark.STORIES["three 3% steps"].speeds, 1, noise=0.005)
    (change,) = changes(runs)
    assert (change.good, change.bad) == (still_open(runs).good, still_open(runs).bad)
    assert runs.index(change.good) < 20 and runs.index(change.bad) >= 40
    assert change.after / change.before == pytest.approx(0.97**3, abs=0.01)


@given(st.lists(st.sampled_from([0, 1, 50, 93, 96, 100, 100, 100, 101, 120]), max_size=60))
def test_any_open_regression_has_a_range(values):
    runs = points(values)
    regression = still_open(runs)
    assert (regression is None) == (replayed(runs, SCALE).regression is None)
    for change in [*changes(runs), *filter(None, [regression])]:
        assert change.good.time < change.first_after.time <= change.bad.time
    assert regression is None or regression.after < regression.before
