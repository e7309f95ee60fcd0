"""Runs that finish, or would, and whose figures must not be believed."""

import pytest

from tests.faults.catalogue import HARMLESS
from tests.faults.drills import CONSENSUS, HANG, dies_of, gist, prints

MARKER = {"name": "marker", "role": "gen", "during": "benchmark", "log": "DIAGNOSTIC OBSERVED"}
SETTLE = {"client-1@traffic": "while len(list(Path().glob('.said*'))) < 2: time.sleep(0.02)"}
SAID = "; Path(f'.said{os.getpid()}').touch()"


def healthy_and_noisy(drill):
    hostile = r"os.write(1, bytes(range(256)) * 99 + b'x' * 3_000_000 + b'\n')"
    coloured = prints("\x1b[1mDIAGNOSTIC\x1b[0m OBSERVED: legacy")
    faults = {
        "*@start": prints(*HARMLESS),
        "*@st[o]p": prints("FATAL"),
        "gen0.?@traffic": f"{hostile}; {coloured}{SAID}",
    }
    rules = [CONSENSUS, MARKER, {"name": "calm", "role": "gen", "ranks": "none", "log": "FATAL|panic"}]
    return drill({**faults, **SETTLE, "client-1@result": prints(*HARMLESS)}, code=0, evidence=rules)


def test_a_healthy_run_passes_whatever_it_prints(anywhere):
    stage = healthy_and_noisy(anywhere)
    assert {check["status"] for check in stage["checks"]} == {"passed"}
    proofs = next(check["proofs"] for check in stage["checks"] if check["name"] == "rule marker")
    assert ["OBSERVED" in anywhere.cited(proof) for proof in proofs] == [True, True]


@pytest.mark.soak
@pytest.mark.parametrize("repetition", range(20))
def test_it_passes_every_time(on_slurm, repetition):
    assert healthy_and_noisy(on_slurm)["outcome"] == "passed"


def test_failed_requests_behind_exit_0(on_slurm):
    stage = on_slurm(
        {"client-1@result": "result['completed'] = 5; print('Error type: TimeoutError, Count: 3 requests')"}
    )
    assert gist(stage) == ("failed_requests", "product")
    assert "Count: 3" in on_slurm.cited(stage["reasons"][0])
    measurement = stage["measurements"][0]
    assert (measurement["requests"]["failed"], measurement["valid"], measurement["gates"]) == (3, False, [])


def test_successes_that_generated_nothing(on_slurm):
    assert gist(on_slurm({"client-1@result": "result['total_output_tokens'] = 0"})) == (
        "invalid_metric",
        "product",
    )


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("os._exit(0)", "invalid_metric"),
        (dies_of("KeyError: 'choices'"), "failed_requests"),
        ("print('Total failed requests: 2')", "failed_requests"),
    ],
)
def test_a_client_that_writes_nothing_crashes_or_contradicts_itself(local, fault, code):
    stage = local({"client-1@result": fault})
    assert gist(stage, "role") == (code, "product", "client")
    assert len(stage["reasons"]) == 1


def test_two_lines_of_one_rank_do_not_stand_in_for_another(on_slurm):
    faults = {
        "gen0.0@traffic": prints("DIAGNOSTIC OBSERVED", "DIAGNOSTIC OBSERVED") + SAID,
        "gen0.1@traffic": "pass" + SAID,
        **SETTLE,
    }
    stage = on_slurm(faults, evidence=[MARKER])
    assert gist(stage, "worker", "rank", "rule") == ("missing_marker", "product", "gen0", 1, "marker")

    def again(rule, code):
        changed = on_slurm.standins.stage("changed", evidence=[rule])
        return on_slurm.stagectl.json("judge", on_slurm.out, "--stage", changed, code=code)["stages"][0]

    assert again({**MARKER, "ranks": "any"}, 0)["outcome"] == "passed"
    assert gist(again({**MARKER, "ranks": "any", "during": "startup"}, 3))[0] == "missing_marker"
    assert gist(again({**MARKER, "ranks": "none"}, 3))[0] == "protocol_mismatch"
    gate = "gate={metric: output_tokens_per_s, reference: 3100}"
    result = on_slurm.stagectl.json("judge", on_slurm.out, "--set", "evidence=[]", "--set", gate, code=1)
    assert result["stages"][0]["measurements"][0]["gates"][0]["change_pct"] == -50


def test_ranks_that_disagree_stop_the_start_up(on_slurm):
    faults = {"gen0.0@start": prints("mode 1"), "gen0.1@start": prints("mode 2"), "*.server@start": HANG}
    stage = on_slurm(faults, evidence=[{"name": "mode", "role": "gen", "log": r"mode (?P<mode>\d)"}])
    assert gist(stage, "worker", "rule") == ("protocol_mismatch", "product", "gen0", "mode")
    assert on_slurm.cited(stage["reasons"][0]).startswith("mode ")
    assert len(stage["reasons"]) == 1


def test_a_marker_absent_at_start_up_spares_the_benchmark(local):
    local.profile["limits"]["log_lag"] = "0.2s"
    assert gist(local({}, evidence=[{**MARKER, "during": "startup"}]), "rule") == (
        "missing_marker",
        "product",
        "marker",
    )
    assert not local.events("load")


def test_a_start_up_line_that_shows_late_is_waited_for(local):
    local.profile["limits"]["log_lag"] = "60s"
    late = f"time.sleep(2.5); {prints('DIAGNOSTIC OBSERVED')}"
    stage = local({"gen0.?@start": late}, code=0, evidence=[{**MARKER, "during": "startup"}])
    assert stage["outcome"] == "passed"


def test_a_crash_outranks_the_forbidden_line_that_it_printed(local):
    faults = {"client-1@traffic": HANG, "gen0.1@traffic": dies_of("FATAL: bad tensor")}
    stage = local(faults, evidence=[{"name": "calm", "role": "gen", "ranks": "none", "log": "FATAL"}])
    assert [reason["code"] for reason in stage["reasons"]] == ["worker_died", "protocol_mismatch"]


def test_a_server_that_ignores_sigterm(on_slurm):
    stage = on_slurm({"ctx0.server@stop": HANG}, limits={"shutdown": "3s"})
    assert gist(stage, "worker") == ("unclean_shutdown", "product", "ctx0")


def test_a_server_that_exits_without_its_line(local):
    early = prints("INFO:     Application shutdown complete.")
    stage = local({"frontend.server@start": early, "frontend.server@stop": "os._exit(0)"})
    assert gist(stage, "worker") == ("unclean_shutdown", "product", "frontend")


def test_a_server_that_confirms_and_then_hangs_is_not_waited_for(local):
    fault = f"{prints('INFO:     Application shutdown complete.')}; {HANG}"
    assert local({"gen0.server@stop": fault}, code=0, limits={"shutdown": "10m"})["outcome"] == "passed"


def test_a_job_of_another_shape(on_slurm):
    on_slurm.profile["sbatch"] = {"nodes": 3, "ntasks": 6}
    assert gist(on_slurm({}, code=4)) == ("wrong_allocation", "infrastructure")


def test_a_gpu_that_an_earlier_job_still_holds(on_slurm, monkeypatch):
    on_slurm.put_on_path(monkeypatch, "nvidia-smi", "echo '0, 280000'; echo '90000, 280000'")
    assert gist(on_slurm({}, code=4), "blames_node") == ("node_failure", "infrastructure", True)
    assert not on_slurm.events("started")
