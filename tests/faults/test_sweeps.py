import pytest

from tests.faults.drills import Drill


@pytest.mark.parametrize(
    ("change", "code"), [("completed=1", "failed_requests"), ("total_output_tokens=7", "invalid_metric")]
)
def test_no_load_runs_after_one_whose_result_is_invalid(stagectl, standins, change, code):
    sweep = {"concurrency": [2, 4, 8], "input_tokens": 128, "output_tokens": 16}
    faults = {"client-2@result": f"result.update({change})"}
    stage = Drill(stagectl, standins, "local")(faults, benchmark=sweep)
    assert [(reason["code"], reason["blame"]) for reason in stage["reasons"]] == [(code, "product")]
    assert [measurement["valid"] for measurement in stage["measurements"]] == [False, False]
    assert standins.seen("client-3") is None
