"""The gate's look-up, connecting included, among 100,000 and 1,000,000 records in SQLite and PostgreSQL."""

import statistics
import tempfile
import time

from benchmarks._history import USUAL, fill
from orchestrator.history import service
from orchestrator.model.result import Measurement, Origin, Requests, StageResult
from orchestrator.model.stage import Gate
from orchestrator.verdicts.gates.decide import decide
from orchestrator.verdicts.gates.stage import GateKey
from tests.support.postgres import Postgres

METRIC = "output_tokens_per_s"


def milliseconds(location, name):
    stage = StageResult("stage", "passed", cluster="c")
    measurement = Measurement(name, "load", 0, Requests(1, 1, 0), {METRIC: 400}, fingerprint="f")
    started, used = time.perf_counter(), time.process_time()
    key = GateKey(name, "load", Gate(METRIC))
    said = decide(key.gate, 400, service.read_histories(location, stage, Origin(), [(key, measurement)])[key])
    assert said.decision == "regressed", said
    return (time.perf_counter() - started) * 1000, (time.process_time() - used) * 1000


def measure(kind, locations):
    for location, count in zip(locations, (USUAL, 10 * USUAL), strict=True):
        fill(location, count)
    for name, series, repeats in (("short7", "100 runs", 30), ("long", "a tenth of the records", 3)):
        turns = [[milliseconds(location, name) for location in locations] for _ in range(repeats)]
        figures, cpus = [], []
        for its in zip(*turns, strict=True):
            walls, used = zip(*its, strict=True)
            cpus.append(statistics.median(used))
            figures.append(
                f"median {statistics.median(walls):.1f}, worst {max(walls):.1f}, CPU {cpus[-1]:.1f}"
            )
        print(f"{kind}, a series of {series}: {'; '.join(figures)} ({cpus[1] / cpus[0]:.1f} times the CPU)")


print("Milliseconds for a look-up among 100,000 and 1,000,000 records. CPU leaves out a server's.")
with tempfile.TemporaryDirectory() as folder:
    measure("SQLite", [f"{folder}/usual.sqlite", f"{folder}/tenfold.sqlite"])
with Postgres() as server:
    measure("PostgreSQL", [server.new_database(), server.new_database()])
