"""The gate's look-up, connecting included, among 100,000 and 1,000,000 records in SQLite and PostgreSQL."""

import statistics
import tempfile
import time

from benchmarks._history import SHORT, USUAL, fill
from orchestrator.history import service
from orchestrator.model.result import Measurement, Origin, Requests, StageResult
from orchestrator.model.stage import Gate
from orchestrator.verdicts.gates.decide import decide
from orchestrator.verdicts.gates.stage import GateKey
from tests.support.postgres import Postgres

METRIC = "output_tokens_per_s"


def milliseconds(location, name):
    """The wall time and the CPU time of gating one value against the series of that name."""
    stage = StageResult("stage", "passed", cluster="c")
    measurement = Measurement(name, "load", 0, Requests(1, 1, 0), {METRIC: 400}, fingerprint="f")
    key = GateKey(name, "load", Gate(METRIC))
    started, used = time.perf_counter(), time.process_time()
    histories = service.read_histories(location, stage, Origin(), [(key, measurement)])
    result = decide(key.gate, 400, histories[key])
    assert result.decision == "regressed", result
    return (time.perf_counter() - started) * 1000, (time.process_time() - used) * 1000


def measure(kind, locations):
    for location, count in zip(locations, (USUAL, 10 * USUAL), strict=True):
        fill(location, count)
        for name, runs, repeats in (("short7", SHORT, 30), ("long", count // 10, 3)):
            walls, cpus = zip(*(milliseconds(location, name) for _ in range(repeats)), strict=True)
            print(
                f"{kind}, {runs:,} runs among {count:,} records: median {statistics.median(walls):.1f}, "
                f"worst {max(walls):.1f}, CPU {statistics.median(cpus):.1f}"
            )


print("Milliseconds for a look-up among 100,000 and 1,000,000 records. CPU leaves out a server's.")
with tempfile.TemporaryDirectory() as folder:
    measure("SQLite", [f"{folder}/usual.sqlite", f"{folder}/tenfold.sqlite"])
with Postgres() as server:
    measure("PostgreSQL", [server.new_database(), server.new_database()])
