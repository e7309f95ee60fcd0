"""A check that is added to the list judges run folders and harnesses' logs, with a reason code of its own."""

import json

import pytest

from orchestrator.verdicts import checks
from orchestrator.verdicts.checks.api import CaseCheck, LoadCheck, failed, passed
from orchestrator.verdicts.harness_logs.judge import judge_harness_logs
from orchestrator.verdicts.judge import judge_attempt
from tests.faults.drills import prints
from tests.supervisor import jobs
from tests.support.command import REFERENCE
from tests.support.standins import Standins
from tests.verdicts import harness

SLOW_PATH = "UCX chose tcp"


def decide_transport(facts):
    for server in facts.servers:
        for log in facts.logs(server):
            if proof := log.find(SLOW_PATH):
                return [failed("transport", "slow_path", "it is TCP", [proof], "infrastructure", retry=True)]
    return [passed("transport", "no fall-back")]


def decide_length(result):
    if result.load.output_tokens[0] > 16:
        return failed("length", "too_long", "the answers are long", [result.source], "definition")
    return passed("length", "the answers are short")


TRANSPORT = CaseCheck(decide_transport)
LENGTH = LoadCheck(decide_length)


@pytest.fixture
def register(monkeypatch):
    """Adds the line for one of this module's checks."""
    return lambda name: monkeypatch.setitem(checks.CHECKS.paths, name, f"{__name__}:{name}")


@pytest.fixture(scope="module")
def attempt(tmp_path_factory):
    """A healthy run of two loads at one concurrency."""
    folder = tmp_path_factory.mktemp("sweep")
    loads = [{"concurrency": 4, "input_tokens": 8, "output_tokens": tokens} for tokens in (16, 32)]
    faults = json.dumps({"gen0.1@start": prints("starting", SLOW_PATH)})
    with pytest.MonkeyPatch.context() as patch:
        stage = Standins(folder, patch).stage(benchmark=loads, env={"STANDIN_FAULTS": faults})
        return jobs.run_to_end(jobs.plan_of(stage), folder / "run")


def test_loads_of_one_concurrency_are_told_apart(attempt):
    stage = judge_attempt(attempt, attempt.plan())
    names = ["concurrency 4, output_tokens 16", "concurrency 4, output_tokens 32"]
    kinds = ("requests", "tokens", "rates", "prompts", "load", "workers")
    of_loads = [f"{check} at {name}" for name in names for check in kinds]
    assert stage.outcome == "passed"
    assert [check.name for check in stage.checks] == [
        "allocation",
        *of_loads,
        "answers",
        "hardware",
        "transport",
        "servers alive",
        "clean shutdown",
    ]
    assert [measurement.load for measurement in stage.measurements] == names
    [case] = stage.cases
    assert list(dict.fromkeys(sample.load for sample in case.progress)) == names
    assert [case.load_names[measurement.fingerprint] for measurement in stage.measurements] == names


def test_a_new_check_of_a_case(attempt, register):
    register("TRANSPORT")
    stage = judge_attempt(attempt, attempt.plan())
    [reason] = stage.reasons
    assert (stage.outcome, stage.exit_code, reason.code, reason.retry) == ("censored", 4, "slow_path", True)
    assert (attempt.run / reason.log).read_text().split("\n")[reason.line - 1] == SLOW_PATH
    assert not any(measurement.valid for measurement in stage.measurements)


def test_a_new_check_of_a_load(attempt, register):
    register("LENGTH")
    stage = judge_attempt(attempt, attempt.plan())
    assert [(reason.code, reason.blame) for reason in stage.reasons] == [("too_long", "definition")]
    assert {check.name: check.status for check in stage.checks if check.name.startswith("length")} == {
        "length at concurrency 4, output_tokens 16": "passed",
        "length at concurrency 4, output_tokens 32": "failed",
    }


def test_new_checks_judge_a_harnesss_logs_too_and_their_codes_come_last(tmp_path, register):
    register("TRANSPORT")
    register("LENGTH")
    folder = harness.write(tmp_path / "logs", {harness.GEN: SLOW_PATH, harness.CTX: ""})
    stage = judge_harness_logs(folder, jobs.plan_of(REFERENCE))
    assert [reason.code for reason in stage.reasons] == ["missing_marker", "too_long", "slow_path"]


def test_a_checks_verdict_stands_whatever_else_the_logs_hold(tmp_path, register):
    register("TRANSPORT")
    folder = harness.write(tmp_path / "logs", {harness.GEN: f"{SLOW_PATH}\nConnection reset by peer\n"})
    [reason] = judge_harness_logs(folder, jobs.plan_of(REFERENCE)).reasons
    assert (reason.code, reason.blame, reason.retry, reason.line) == ("slow_path", "infrastructure", True, 1)
