"""The steps that are found in lists of values."""

import pytest

from benchmarks import gate as benchmark
from orchestrator.statistics import change_points
from orchestrator.statistics.baseline import Scale, replayed
from tests.history.examples import METRIC, near, points
from tests.support.needs import corpus

HEALTHY = near(1550, 25)
SCALE = Scale(METRIC)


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
    assert [
        (step.first_after.time, step.worse)
        for step in change_points.find(points(values), replayed(points(values), SCALE))
    ] == found


def test_a_step_in_a_very_quiet_series_is_placed_at_its_first_run():
    (step,) = change_points.find(points([1550.53] * 3 + [800.54, 798.26]), SCALE)
    assert (step.first_after.value, step.runs_after) == (800.54, 2)


def test_the_listed_changes_of_real_series_are_found():
    for series in benchmark.real_series(corpus("series")):
        found = [step.first_after for step in change_points.find(series.points, Scale(series.metric, 0.01))]
        assert all(series.points[index] in found for index in series.changes), series.name
