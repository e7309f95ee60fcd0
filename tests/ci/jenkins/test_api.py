"""The client of Jenkins's REST API, against the stand-in."""

import pytest

from orchestrator.ci.jenkins.api import BuildLocation, JenkinsJob
from orchestrator.ci.order import BuildOrder
from orchestrator.ci.web import HttpRefused, HttpUnreachable
from orchestrator.errors import UserError
from tests.ci.jenkins.standin import JOB

PARAMETERS = BuildOrder(request="r1").parameters()


@pytest.fixture
def job(jenkins):
    return JenkinsJob.named(jenkins.url, JOB)


def test_a_repeated_start_merges_with_303(jenkins, job):
    jenkins.holds = True
    assert job.start(PARAMETERS) == job.start(PARAMETERS) == job.find("r1") == BuildLocation(queue_item=1)
    assert job.start(BuildOrder(request="r2").parameters()) == BuildLocation(queue_item=2)
    jenkins.release()
    assert job.follow(1, "r1") == BuildLocation(1, 1)


def test_a_forgotten_queue_item_is_found_among_the_builds(jenkins, job):
    jenkins.forgets = True
    place = job.start(PARAMETERS)
    for number in range(250):
        jenkins.add({"PERF_REQUEST": f"other{number}"})
    assert job.follow(place.queue_item, "r1") == BuildLocation(build=1)
    assert job.follow(99, "never") == BuildLocation()


def test_a_queue_number_that_was_given_again_is_not_followed(job):
    job.start(BuildOrder(request="other").parameters())
    assert job.follow(1, "r1") == BuildLocation()


def test_a_queue_item_of_another_job_with_our_parameters_is_not_followed(jenkins, job):
    actions = [{"parameters": [{"name": "PERF_REQUEST", "value": "r1"}]}]
    jenkins.foreign_items = [{"id": 7, "task": {"url": f"{jenkins.url}/job/unit-tests/"}, "actions": actions}]
    job.start(PARAMETERS)
    assert job.find("r1") == BuildLocation(build=1)


def test_a_start_is_never_repeated_blindly(jenkins, job):
    jenkins.loses_answers = 1
    with pytest.raises(HttpUnreachable):
        job.start(PARAMETERS)
    assert len(jenkins.builds) == 1


def test_a_job_that_would_drop_the_commit_is_not_started(jenkins, job):
    jenkins.declared.remove("PERF_COMMIT")
    with pytest.raises(UserError, match="does not declare PERF_COMMIT"):
        job.start(PARAMETERS)
    assert not jenkins.items


def test_a_result_counts_once_the_build_has_ended(jenkins, job):
    job.start(PARAMETERS)
    assert job.result(1) is None
    jenkins.builds[0].end("SUCCESS")
    assert (job.result(1), job.result(2)) == ("SUCCESS", "DELETED")
    jenkins.hidden = True
    with pytest.raises(HttpRefused):
        job.result(1)
