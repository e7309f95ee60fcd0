import dataclasses
import time

import pytest

from orchestrator.definitions.selection import Selection, select
from orchestrator.evidence import logs
from orchestrator.model.cluster import Cluster
from orchestrator.planning import planner
from orchestrator.planning.host import Host
from orchestrator.supervisor import monitor
from tests.faults.drills import WORK
from tests.support.command import REFERENCE


@pytest.fixture
def watch(tmp_path):
    stage = select(Selection((REFERENCE,))).stages[0]
    case = dataclasses.replace(planner.plan(stage, Cluster("slurm"), Host.here()).cases[0], evidence=())
    watch = monitor.LogMonitor(case, tmp_path)
    watch.begin_load(case.loads[0])
    (tmp_path / "logs").mkdir()
    return watch


def append(folder, name, text):
    with (folder / "logs" / name).open("a", newline="") as file:
        file.write(text)


def test_each_line_counts_once_and_only_when_it_is_whole(watch, tmp_path):
    first, second = (WORK.format(2, 4096).replace("iter = 7", f"iter = {n}") + "\n" for n in (7, 8))
    for piece, tokens in ((first + second[:-40], 4096), (second[-40:], 8192), ("", 8192)):
        append(tmp_path, "ctx0.0.log", piece)
        assert watch.read()
        assert watch.tokens["ctx"] == tokens


def test_the_latest_count_of_a_progress_bar_is_seen(watch, tmp_path):
    append(
        tmp_path, "client-1.0.log", "\rBenchmarking: 0%| | 0/512 [00:00]\rBenchmarking: 1%|#| 7/512 [00:09]"
    )
    watch.read()
    assert watch.client.requests == 7


def test_a_log_that_grows_faster_than_it_is_read_cannot_put_off_a_deadlock(watch, tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "_TURN", 0)  # one block a turn
    began = time.monotonic()
    for _ in range(5):
        append(tmp_path, "gen0.0.log", (WORK.format(0, 0) + "\n") * (logs.BLOCK // 80))
        watch.read()
    assert watch.read_until > began
    assert watch.tokens["gen"] == 0
