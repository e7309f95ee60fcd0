"""`precheck` and `sidecars` on real Slurm, in real containers, with real MPI."""

import pytest

pytestmark = pytest.mark.soak

FABRIC_TEST = """#!/usr/bin/env python3
import ctypes, os, pathlib
mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
world, size = ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world")), ctypes.c_int()
mpi.MPI_Init(None, None)
mpi.MPI_Comm_size(world, ctypes.byref(size))
rank = "{STAGECTL_ROLE}{STAGECTL_WORKER}.{STAGECTL_RANK}".format(**os.environ)
pathlib.Path(os.environ["STAGECTL_PRECHECK_DIR"], rank).write_text(str(size.value))
if rank == os.environ.get("BAD_RANK"):
    raise SystemExit("FAIL: the bytes differ")
mpi.MPI_Finalize()
"""
SIDECARS = [
    {"name": "ticks", "nodes": "all", "command": "while :; do echo $PYTORCH_VERSION; sleep 0.2; done"},
    {"name": "deaf", "nodes": "gen", "command": "trap '' TERM; touch ../planted || sleep 600"},
]


@pytest.fixture
def run(user, image):
    def run(code, **changes):
        site = {"version": 1, "name": "site", "scheduler": "slurm", "container": {"image": str(image.file)}}
        stage = {
            "version": 1,
            "name": "a",
            "hardware": {"gpu": "GB300", "gpus_per_node": 2},
            "engine": "trtllm",
            "model": "org/model",
            "ctx": {"config": {"tensor_parallel_size": 2}},
            "gen": {"config": {"tensor_parallel_size": 4}},
            "benchmark": {"concurrency": 4, "input_tokens": 8, "output_tokens": 8},
            "precheck": "./fabric.py",
            **changes,
        }
        user.write("fabric.py", FABRIC_TEST).chmod(0o755)
        request = (user.write("stage.yaml", stage), "--simulate", "--cluster", user.write("site.yaml", site))
        [result] = user.json("run", *request, "--out", user.folder / "out", code=code)["stages"]
        assert user.containers() == user.shared_memory() == []
        return result, user.folder / "out/stages/a/attempt-1/case-1"

    return run


def test_each_worker_is_an_mpi_world_and_the_sidecars_are_confined(run, image):
    own_image = {"name": "own", "image": str(image.file), "command": 'echo "$STAGECTL_URL" >url'}
    result, case = run(0, sidecars=[*SIDECARS, own_image])

    worlds = {path.name: path.read_text() for path in (case / "precheck").iterdir()}
    assert worlds == {"ctx0.0": "2", "ctx0.1": "2", **{f"gen0.{rank}": "4" for rank in range(4)}}
    for rank in range(3):
        assert (case / f"logs/sidecar-ticks.{rank}.log").read_text().startswith("2.9.0\n")
    assert "Read-only file system" in (case / "logs/sidecar-deaf.1.log").read_text()
    assert (case / "url").read_text().startswith("http://")
    assert not [notice for notice in result["notices"] if "sidecar" in notice]


def test_a_rank_that_fails_is_named_while_its_peers_wait_for_it(run):
    result, case = run(3, env={"BAD_RANK": "gen0.3"})

    [reason] = result["reasons"]
    assert (reason["code"], reason["worker"], reason["rank"]) == ("precheck_failed", "precheck-gen0", 3)
    assert "FAIL: the bytes differ" in reason["excerpt"]
    assert not (case / "logs/gen0.0.log").exists()
