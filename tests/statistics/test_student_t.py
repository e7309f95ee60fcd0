import pytest

from orchestrator.statistics import student_t
from orchestrator.statistics.levels import CONFIDENCE


@pytest.mark.parametrize("probability", [0.5, 0.9, 0.975, 0.99, 0.996875, CONFIDENCE, 0.9999])
def test_the_t_quantile_is_scipys(probability):
    from scipy.special import stdtrit

    for freedom in [*range(1, 41), 200]:
        assert student_t.quantile(probability, freedom) == pytest.approx(
            stdtrit(freedom, probability), abs=1e-7
        )


@pytest.mark.parametrize("value", [-40, -2.5, 0, 0.3, 6])
def test_the_t_distribution_is_scipys(value):
    from scipy.special import stdtr

    for freedom in (1, 2, 3, 12, 61):
        slope = (stdtr(freedom, value + 1e-5) - stdtr(freedom, value - 1e-5)) / 2e-5
        assert student_t.below(value, freedom) == pytest.approx(stdtr(freedom, value), abs=1e-9)
        assert student_t.density(value, freedom) == pytest.approx(slope, abs=1e-7)
