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
