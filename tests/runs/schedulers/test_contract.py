"""What the watcher relies on, of both schedulers alike."""

import dataclasses
import os
import time

import pytest

from orchestrator.definitions.selection import Selection, select
from orchestrator.model.attempt import JobRecord
from orchestrator.runs.folder.run import Settings
from orchestrator.runs.prepare import create
from orchestrator.runs.schedulers import scheduler_of
from orchestrator.runs.schedulers.api import GONE, JobHandle, JobId, Refused
from orchestrator.runs.watcher import stopping
from orchestrator.service import inputs
from tests.runs.scene import Scene, processes_in
from tests.support.command import until


class Desk:
    """Submits attempts of one held stage, with no watcher."""

    def __init__(self, scene):
        scene.stage("held", held=True, simulator={"speedup": 1e6, "load_s": 0})
        self.scene = scene
        self.cluster = inputs.load_cluster(str(scene.folder / "cluster.yaml"), simulate=True)
        stages = select(Selection(("held",)), scene.folder / "stages", (), None).stages
        scene.out = scene.folder / "a run's $folder, 100%"
        (self.stage,) = create.from_stages(scene.out, stages, Settings(self.cluster, simulate=True)).stages
        self.scheduler = scheduler_of(self.cluster)

    def handle(self, number=1):
        attempt, job = (
            self.stage.attempt(number),
            JobRecord(f"stagectl-contract-{os.urandom(4).hex()}", time.time()),
        )
        attempt.save_job(job)
        return JobHandle(attempt, job)

    def submit(self, number=1):
        handle = self.handle(number)
        return with_id(handle, self.scheduler.submit(handle, self.stage.plan, os.environ).id)

    def seen(self, handle):
        return self.scheduler.query([handle]).get(handle.job.name, [])

    def ends(self, handle):
        until(lambda: [seen.ended for seen in self.seen(handle)] == [True], what="the job's end")


def with_id(handle, id_):
    return JobHandle(handle.attempt, dataclasses.replace(handle.job, id=id_))


@pytest.fixture(params=["local", "slurm"])
def desk(request, stagectl, monkeypatch):
    if request.param == "slurm":
        request.getfixturevalue("slurm")
    desk = Desk(Scene(stagectl, monkeypatch, request.param))
    yield desk
    desk.scene.release()


def test_a_job_runs_to_its_end_and_any_process_finds_it_by_name(desk):
    handle = desk.submit()
    desk.scene.reaches("held", "setup")
    found = scheduler_of(desk.cluster).query([with_id(handle, None)])[handle.job.name]
    assert [(seen.id, seen.state) for seen in found] == [(handle.job.id, "RUNNING")]
    assert handle.attempt.claim().job_id == handle.job.id
    desk.scene.release()
    desk.ends(handle)
    assert handle.attempt.end().signalled is False


def test_cancel_ends_the_named_job_only_and_may_be_repeated(desk):
    first, second = desk.submit(1), desk.submit(2)
    for number in (1, 2):
        desk.scene.reaches("held", "setup", number)
    desk.scheduler.cancel([JobId(first.job.id)])
    desk.ends(first)
    assert first.attempt.end().signalled
    assert not processes_in(first.attempt.path)
    assert [seen.state for seen in desk.seen(second)] == ["RUNNING"]
    desk.scheduler.cancel([JobId(first.job.id), JobId(second.job.id)])
    desk.ends(second)


def test_the_jobs_of_a_removed_run_are_found_and_cancelled_without_its_folder(desk):
    handle = desk.submit()
    desk.scene.reaches("held", "setup")
    listed = [job for job in desk.scheduler.list_jobs() if job.attempt == handle.attempt]
    assert [job.job_id for job in listed] == [JobId(handle.job.id)]
    assert stopping.cancel_orphans(desk.scene.folder, desk.cluster.scheduler) == []
    (desk.scene.out / "run.json").unlink()
    assert stopping.cancel_orphans(desk.scene.folder / "another", desk.cluster.scheduler) == []
    assert stopping.cancel_orphans(desk.scene.folder, desk.cluster.scheduler) == [handle.job.id]
    desk.ends(handle)


def test_a_name_that_was_never_submitted_has_no_job(desk):
    assert not desk.seen(desk.handle())


def test_a_forgotten_job_has_ended(desk):
    assert [seen.state for seen in desk.seen(with_id(desk.handle(), "4190000"))] == [GONE]


def test_a_second_copy_leaves_the_attempt_to_the_first(desk):
    handle = desk.submit()
    desk.scene.reaches("held", "setup")
    desk.scheduler.cancel([JobId(handle.job.id)])
    desk.ends(handle)
    events = list(handle.attempt.events())
    copy = with_id(handle, desk.scheduler.submit(handle, desk.stage.plan, os.environ).id)
    until(lambda: all(seen.ended for seen in desk.seen(copy)))
    assert handle.attempt.claim().job_id == handle.job.id != copy.job.id
    assert list(handle.attempt.events()) == events


def test_a_wrong_request_is_refused_with_the_cause(desk):
    scheduler = scheduler_of(dataclasses.replace(desk.cluster, python="/nowhere/python"))
    plan = dataclasses.replace(desk.stage.plan, sbatch={**desk.stage.plan.sbatch, "partition": "nowhere"})
    with pytest.raises(Refused, match="nowhere"):
        scheduler.submit(desk.handle(), plan, os.environ)
