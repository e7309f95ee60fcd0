"""Sidecars run beside the servers. However they end, they censor nothing, and none outlives the case."""

import pytest

from tests.faults.drills import HANG, KILL, gist, is_running

SIDECARS = [
    {"name": "everywhere", "nodes": "all", "command": "echo $SLURMD_NODENAME $OWN", "env": {"OWN": "own"}},
    {"name": "crashes", "nodes": "ctx", "command": "echo 'GPU has fallen off the bus'; exit 9"},
    {
        "name": "flushes",
        "command": """sh -c 'trap "sleep 0.1; echo flushed; exit" TERM; touch b; sleep 600' &""",
    },
    {"name": "deaf", "command": "trap '' TERM; setsid sleep 600 & echo $$ $! >a; mv a pids; exec sleep 600"},
]
UNTIL_ALL_RUN = "while not (Path('pids').exists() and Path('b').exists()): time.sleep(0.05)"


def log(drill, name):
    return next(drill.out.glob(f"stages/*/attempt-1/case-1/logs/sidecar-{name}.log")).read_text()


def any_is_left(drill):
    pids = next(drill.out.glob("stages/*/attempt-1/case-1/pids")).read_text().split()
    return any(is_running(int(pid)) for pid in pids)


@pytest.mark.parametrize("place", ["local", pytest.param("on_slurm", marks=pytest.mark.soak)])
def test_they_censor_nothing_and_leave_nothing(request, place):
    drill = request.getfixturevalue(place)

    stage = drill({"client-1@traffic": UNTIL_ALL_RUN}, code=0, sidecars=SIDECARS)

    assert len({log(drill, "everywhere.0"), log(drill, "everywhere.1")}) == 2
    assert log(drill, "everywhere.0").endswith(" own\n")
    assert log(drill, "flushes.0").endswith("flushed\n")
    [notice] = [notice for notice in stage["notices"] if "sidecar" in notice]
    assert notice.startswith("sidecar-crashes exited with status 9")
    assert not any_is_left(drill)


@pytest.mark.soak
def test_after_a_fault_they_are_stopped_too_and_explain_nothing(local):
    faults = {"gen0.server@traffic": f"{UNTIL_ALL_RUN}\n{KILL}", "client-1@traffic": HANG}
    stage = local(faults, sidecars=SIDECARS)
    assert gist(stage, "worker") == ("worker_died", "product", "gen0")
    assert not any_is_left(local)
