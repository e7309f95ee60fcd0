"""The gate's look-up, connecting included, among 100,000 and 1,000,000 records in SQLite and PostgreSQL."""

import statistics
import tempfile
import time

from benchmarks._history import USUAL, fill
from orchestrator.history import service
from orchestrator.model.result import Measurement, Origin, Requests, StageResult
from orchestrator.model.stage import Gate
from tests.support.postgres import Postgres

METRIC = "output_tokens_per_s"


def milliseconds(location, name):
    stage = StageResult("stage", "passed", cluster="c")
    measurement = Measurement(name, 0, Requests(1, 1, 0), {METRIC: 400}, fingerprint="f")
    started = time.perf_counter()
    said = service.compare(location, stage, Origin(), measurement, Gate(METRIC), run_id="new")
    assert said.decision == "regressed", said
    return (time.perf_counter() - started) * 1000


def measure(kind, locations):
    for location, count in zip(locations, (USUAL, 10 * USUAL), strict=True):
        fill(location, count)
    for name, series in (("long", "a tenth of the records"), ("short7", "100 runs")):
        first = [milliseconds(location, name) for location in locations]
        turns = [[milliseconds(location, name) for location in locations] for _ in range(30)]
        usual, tenfold = (sorted(times) for times in zip(*turns, strict=True))
        figures = "; ".join(f"median {statistics.median(t):.1f}, worst {t[-1]:.1f}" for t in (usual, tenfold))
        ratio = statistics.median(tenfold) / statistics.median(usual)
        print(f"{kind}, a series of {series}: {figures} ({ratio:.1f} times)")
        if name == "long":
            print(f"  the first, which has no checkpoint and writes one: {first[0]:.0f}; {first[1]:.0f}")


print("Milliseconds for a look-up among 100,000 and 1,000,000 records")
with tempfile.TemporaryDirectory() as folder:
    measure("SQLite", [f"{folder}/usual.sqlite", f"{folder}/tenfold.sqlite"])
with Postgres() as server:
    measure("PostgreSQL", [server.new_database(), server.new_database()])
