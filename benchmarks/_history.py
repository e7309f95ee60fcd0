"""Made-up histories for the history_* benchmarks, and the cost of a command."""

import json
import os
import random
import subprocess
import sys
from dataclasses import asdict

import sqlalchemy as sa

from orchestrator.history import database, tables
from orchestrator.model.history import Series

USUAL = 100_000
SHORT = 100  # runs in a short series
_FIGURES = 9973
_OTHERS = {"mean_ttft_ms": 12.34, "mean_tpot_ms": 12.34}
_RECORDS = """
WITH RECURSIVE numbers(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM numbers WHERE i + 1 < {count})
INSERT INTO records (key, series, time, run_id, stage, valid, feeds, target_branch, "commit", gated, metrics,
                     exported)
SELECT 'k' || i, ids.it, 1700000000 + i, 'r' || i, 's' || ids.n, TRUE, 'main', 'main', 'c' || i,
       '{{"output_tokens_per_s": null}}', figures.it, '{{}}'
FROM numbers JOIN ids ON ids.n = CASE WHEN i % 10 = 0 THEN 0 ELSE i % {series} END
JOIN figures ON figures.n = i % {figures}"""
_ATTEMPTS = """
INSERT INTO attempts (run_id, stage, number, time, outcome, gpu_hours, cluster, simulated, code, pull_request)
SELECT run_id, stage, 1, time, CASE WHEN id % 10 = 0 THEN 'censored' ELSE 'passed' END, 9, 'c', FALSE,
       CASE WHEN id % 10 = 0 THEN 'cause' || (id % 7) END, id / 20
FROM records"""


def write_records(path, count):
    """A tenth of them in the series "long", and the others in short series."""
    draw = random.Random(2)
    with path.open("w") as lines:
        for index in range(count):
            name = f"short{index % (count // SHORT)}" if index % 10 else "long"
            record = {
                "s_test_list": name,
                "s_fingerprint": "f",
                "s_cluster": "c",
                "s_commit": f"{index:040x}",
                "ts_created": 1_700_000_000_000 + index * 1000,
                "d_token_throughput": round(draw.gauss(1550, 15), 2),
                "d_mean_ttft": 12.34,
                "d_mean_tpot": 12.34,
            }
            print(json.dumps(record), file=lines)
    return path


def fill(location, count, *, attempts=False):
    """Series of the same sizes as `write_records` gives, made by the database itself, which is quicker."""
    names = ["long", *(f"short{number}" for number in range(1, count // SHORT))]
    series = [Series("f", name, 0, "c", False) for name in names]
    draw = random.Random(2)
    figures = [{"output_tokens_per_s": round(draw.gauss(1550, 15), 2), **_OTHERS} for _ in range(_FIGURES)]
    with database.connect(location, write=True) as connection:
        connection.execute(tables.series.insert(), [{"id": one.id, **asdict(one)} for one in series])
        for table, texts in (("ids", [one.id for one in series]), ("figures", map(json.dumps, figures))):
            kind = "JSON" if table == "figures" and connection.dialect.name == "postgresql" else "TEXT"
            connection.execute(sa.text(f"CREATE TEMPORARY TABLE {table} (n INTEGER PRIMARY KEY, it {kind})"))
            rows = [{"n": n, "it": it} for n, it in enumerate(texts)]
            connection.execute(sa.text(f"INSERT INTO {table} VALUES (:n, :it)"), rows)
        connection.execute(sa.text(_RECORDS.format(count=count, series=len(series), figures=_FIGURES)))
        if attempts:
            connection.execute(sa.text(_ATTEMPTS))
    return location


def start(location, *words):
    command = [sys.executable, "-m", "orchestrator", "history", *words, "--history", location]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def cost(process):
    """Seconds of CPU, start-up included, and peak megabytes."""
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0, process.args
    return used.ru_utime + used.ru_stime, used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def show(what, usual, tenfold):
    figures = (f"{cpu:.1f} s of CPU and {peak:.0f} MB" for cpu, peak in (usual, tenfold))
    print(f"{what}: {'; '.join(figures)} ({tenfold[0] / usual[0]:.1f} times the CPU)", flush=True)
