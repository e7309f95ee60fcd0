"""A build's manifest is of what its job left, and its checkout outlasts a fault of the network."""

import dataclasses
import threading
import time
from pathlib import Path

import pytest
import tenacity

from orchestrator import sources
from orchestrator.errors import InfrastructureError, UserError
from orchestrator.model.plan import Build
from orchestrator.runs.prepare import builds, built
from tests.runs.watcher.fakes import FakeCluster, plan_of


@pytest.mark.parametrize("purged", [False, True])
def test_what_was_lost_before_any_watcher_came_back_is_not_recorded(tmp_path, purged):
    (tmp_path / "artifact/lib").mkdir(parents=True)
    (tmp_path / "artifact/lib/engine").touch()
    (attempt := tmp_path / "job-0001/stages/build/attempt-1").mkdir(parents=True)
    (attempt / "end.json").touch()
    if purged:
        time.sleep(0.05)  # a tick of the file system's clock
        (tmp_path / "artifact/lib/engine").unlink()
    assert (built.checked_digest(tmp_path / "job-0001") is None) == purged


@pytest.mark.parametrize(
    ("error", "tries", "blame"), [(InfrastructureError, 3, "infrastructure"), (UserError, 1, "definition")]
)
def test_only_a_fault_of_the_network_repeats_a_checkout(tmp_path, monkeypatch, error, tries, blame):
    found_empty = []

    def check_out(source, into: Path, **options):
        found_empty.append(not into.exists())
        (into / ".git").mkdir(parents=True)
        raise error("no checkout")

    monkeypatch.setattr(sources, "check_out", check_out)
    monkeypatch.setattr(tenacity, "wait_exponential", lambda **options: tenacity.wait_none())
    cluster = FakeCluster(tmp_path / "run")
    cluster.stage("a")
    job = plan_of("build", 0)
    case = dataclasses.replace(job.cases[0], build=Build(str(tmp_path / "cache"), job))
    reason = builds.Builder(cluster.set_up(), None, threading.Event()).build(case)
    assert (found_empty, reason.blame) == ([True] * tries, blame)
