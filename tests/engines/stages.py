"""Small stages of any engine, frontend and client."""

import json
import os
import subprocess
import sys
from pathlib import Path

from orchestrator.definitions.selection import Selection, select
from orchestrator.model.cluster import Cluster
from orchestrator.planning import planner
from orchestrator.planning.host import Host
from tests.support.needs import ROOT

SITE = Cluster("site", env={"SA_BENCH_DIR": "/opt/sa-bench"})
HOST = Host(Path("/cwd"), Path("/state"), "aarch64", "/bin/python", frozenset())
ROLES = {"disaggregated": {"ctx": {}, "gen": {}}, "aggregated": {"agg": {}}}
LOAD = {"concurrency": 2, "rounds": 2, "input_tokens": 32, "output_tokens": 16}


def write(folder, engine, frontend="engine", benchmark=(), **keys):
    """Without roles among the keys, it has one ctx and one gen worker."""
    stage = {
        "version": 1,
        "name": "small",
        "hardware": {"gpu": "GB300", "gpus_per_node": 1},
        "engine": engine,
        "model": "org/model",
        "frontend": {"kind": frontend} if isinstance(frontend, str) else frontend,
        "benchmark": _benchmark(benchmark),
        "gate": False,
        **({} if keys.keys() & {"ctx", "gen", "agg"} else ROLES["disaggregated"]),
        **keys,
    }
    path = folder / "stage.yaml"
    path.write_text(json.dumps(stage))
    return path


def _benchmark(changes):
    if isinstance(changes, list):
        return [{**LOAD, **load} for load in changes]
    return {**LOAD, **dict(changes)}


def log(run, name):
    [path] = run.rglob(f"logs/{name}.log")
    return path.read_text()


def planned(path, cluster=SITE, **options):
    """The plan of a stage file, for a host that is the same everywhere."""
    [stage] = select(Selection([str(path)])).stages
    return planner.plan(stage, cluster, HOST, **options)


def stagectl_with(registration, folder, *args):
    """Run the real command, after one line of Python that registers a new part. Returns its JSON."""
    program = f"{registration}\nimport runpy; runpy.run_module('orchestrator', run_name='__main__')"
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-c", program, *map(str, args), "--json"]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)
