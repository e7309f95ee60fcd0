"""`precheck` runs in each worker's place before any server, and one rank's failure ends it all."""

import json

import pytest

from tests.faults.drills import gist, is_running

FIELDS = (
    "$STAGECTL_ROLE $STAGECTL_WORKER/$STAGECTL_WORKERS $STAGECTL_RANK/$STAGECTL_RANKS $CUDA_VISIBLE_DEVICES"
)
# Each rank goes on only once all six have come, so they must run at once, and share a folder.
MEET = f"""
echo "{FIELDS} ${{OWN-none}} $PMIX_MCA_gds" >"$STAGECTL_PRECHECK_DIR/$STAGECTL_STEP.$STAGECTL_RANK"
until [ "$(ls "$STAGECTL_PRECHECK_DIR" | wc -l)" = 6 ]; do sleep 0.05; done
test ! -e logs/gen0.0.log -a -s "config/$STAGECTL_ROLE.yaml"
"""
TWO_GEN = {"workers": 2, "config": {"tensor_parallel_size": 2}, "env": {"OWN": "gen's"}}


def on_one_rank(command, others="exec sleep 600"):
    own = '[ "$STAGECTL_ROLE.$STAGECTL_RANK" = ctx.1 ]'
    all_began = 'until [ "$(ls "$STAGECTL_PRECHECK_DIR" | wc -l)" = 4 ]; do sleep 0.05; done'
    return f'touch "$STAGECTL_PRECHECK_DIR/$$"; {all_began}; if {own}; then {command}; else {others}; fi'


def test_every_rank_of_every_worker_runs_it_at_once_and_before_the_servers(local):
    script = local.standins.folder / "meet.sh"
    script.write_text(f"#!/bin/sh -e\n{MEET}")
    script.chmod(0o755)

    stage = local({}, code=0, precheck="./meet.sh", gen=TWO_GEN)

    said = sorted(path.read_text() for path in local.out.glob("stages/*/attempt-1/case-1/precheck/*"))
    assert said == [
        *(f"ctx 0/1 {rank}/2 4,5 none hash\n" for rank in (0, 1)),
        *(f"gen 0/2 {rank}/2 0,1 gen's hash\n" for rank in (0, 1)),
        *(f"gen 1/2 {rank}/2 2,3 gen's hash\n" for rank in (0, 1)),
    ]
    assert [span["phase"] for span in stage["timeline"]][2:4] == ["precheck", "startup"]
    [check] = [check for check in stage["checks"] if check["name"] == "precheck"]
    assert check["detail"].startswith("6 of 6 ranks succeeded")
    assert all((local.out / proof["log"]).exists() for proof in check["proofs"])


def test_one_ranks_failure_ends_the_others_and_blames_no_node(local):
    stage = local({}, precheck=on_one_rank("echo 'FAIL: MISMATCH in layer 3'; exit 1"))

    reason = stage["reasons"][0]
    assert gist(stage, "worker", "rank") == ("precheck_failed", "product", "precheck-ctx0", 1)
    assert not reason["retry"] and not reason["blames_node"]
    assert local.cited(reason) == "FAIL: MISMATCH in layer 3"
    assert local.standins.seen("gen0.0") is None
    pids = [int(path.name) for path in local.out.glob("stages/*/attempt-1/case-1/precheck/*")]
    assert len(pids) == 4 and not any(map(is_running, pids))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (
            "echo 'CUDA error: uncorrectable ECC error encountered'; exit 1",
            (4, "infrastructure"),
        ),
        pytest.param("python -c 'import absent'", (3, "product"), marks=pytest.mark.soak),
        pytest.param("kill -TERM $$", (3, "product"), marks=pytest.mark.soak),
    ],
)
def test_a_known_cause_decides_the_blame(local, command, expected):
    code, blame = expected
    stage = local({}, code=code, precheck=on_one_rank(command, others="true"))
    assert gist(stage, "worker", "rank") == ("precheck_failed", blame, "precheck-ctx0", 1)


@pytest.mark.soak
def test_a_hang_ends_by_its_limit(local):
    hangs = 'echo "waiting for a peer"; [ "$STAGECTL_ROLE.$STAGECTL_RANK" != gen.1 ] || exec sleep 600'
    stage = local({}, precheck=hangs, limits={"precheck": "3s"})

    assert gist(stage, "worker") == ("precheck_failed", "product", "precheck-gen0")
    assert "limits.precheck (3 s) is over" in stage["reasons"][0]["message"]
    assert local.standins.seen("gen0.0") is None


@pytest.mark.soak
def test_its_time_does_not_count_against_the_start_up(local):
    local({}, code=0, precheck="sleep 21", limits={"startup": "20s", "precheck": "2m"})


@pytest.mark.soak
def test_on_slurm_it_names_the_rank_that_failed_and_not_those_that_srun_ended(on_slurm):
    stage = on_slurm({}, precheck=on_one_rank("echo 'no route to peer'; exit 7"))
    assert gist(stage, "worker", "rank") == ("precheck_failed", "product", "precheck-ctx0", 1)
    assert "status 7" in json.dumps(stage["reasons"][0])
