import pytest

from orchestrator.model.plan import CasePlan, Program, Step
from orchestrator.supervisor import hung_ranks
from tests.evidence.test_fatal_errors import ECC, PROBE, traceback

GEN = Step("gen0", "gen", "server", (0,), 2, Program(("serve",)))


@pytest.fixture
def seconds_until_found(tmp_path, monkeypatch):
    def seconds_until_found(of_rank_1, rank_0_repeats):
        second = 0
        monkeypatch.setattr(hung_ranks.time, "monotonic", lambda: second)
        ranks = hung_ranks.HungRanks(CasePlan("case", "case-1"), tmp_path, log_lag=2)
        (tmp_path / "logs").mkdir()
        (tmp_path / GEN.log(1)).write_text(of_rank_1)
        for second in range(120):
            (tmp_path / GEN.log(0)).write_text("starting\n" + rank_0_repeats * second)
            if hung := ranks.while_starting([GEN]):
                assert (hung.rank, hung.error) == (1, ECC)
                return second
        return None

    return seconds_until_found


@pytest.mark.parametrize(
    ("error", "rank_0_repeats", "seconds"),
    [(ECC, "", 20), (ECC, PROBE, 20), (ECC, "loaded a shard\n", None), ("ImportError: optional", "", None)],
)
def test_a_fatal_error_counts_once_the_whole_server_is_silent(
    seconds_until_found, error, rank_0_repeats, seconds
):
    assert seconds_until_found(traceback(error), rank_0_repeats) == seconds
