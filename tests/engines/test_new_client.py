"""A client that is one file and one line is validated, planned, run and gated as the others are."""

from tests.engines import stages

REGISTER = (
    "from orchestrator.engines import CLIENTS; CLIENTS.paths['toy'] = 'tests.engines.toy_client:CLIENT'"
)
LOAD = {**stages.LOAD, "client": "toy"}


def test_it_runs_and_is_gated(standins, tmp_path):
    stage = standins.stage(benchmark=LOAD, gate={"metric": "requests_per_s", "reference": 2})
    [result] = stages.stagectl_with(REGISTER, tmp_path, "run", stage, "--cluster", "local")["stages"]
    [measured] = result["measurements"]
    assert measured["metrics"]["output_tokens_per_s_per_gpu"] == 4 * 16 / 2 / 4
    assert [gate["decision"] for gate in measured["gates"]] == ["passed"]


def test_what_it_cannot_do_is_refused(standins, tmp_path):
    stage = standins.stage(benchmark=LOAD, gate={"metric": "mean_ttft_ms"})
    [plan] = stages.stagectl_with(REGISTER, tmp_path, "plan", stage, "--simulate")["stages"]
    assert [refusal.partition(" (")[0] for refusal in plan["unsupported"]] == [
        "the gate on mean_ttft_ms",
        "--simulate",
    ]
