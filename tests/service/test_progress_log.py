"""Progress as plain lines."""

from orchestrator.runs.folder.run import Outage
from orchestrator.runs.folder.status import StageStatus
from orchestrator.service.events import StageProgress
from orchestrator.service.progress_log import ProgressLog


def lines_for(capsys, *events):
    log = ProgressLog()
    for event in events:
        log(event)
    return [line.partition(" ")[2] for line in capsys.readouterr().err.splitlines()]


def test_a_line_comes_for_each_phase_and_each_tenth_and_not_again_after_a_reconnection(capsys):
    def loading(done):
        return StageStatus("a", "benchmark", requests_done=done, requests_planned=100)

    passed = StageStatus("a", "over", "passed")
    steps = [StageStatus("a", "waiting"), loading(1), loading(9), loading(10), passed, passed]
    events = [StageProgress("run", 2, (step,)) for step in steps]
    expected = ["a: benchmark, 1/100 requests", "a: benchmark, 10/100 requests", "a: passed"]
    assert lines_for(capsys, *events) == expected


def test_the_next_round_of_a_study_begins_afresh(capsys):
    passed = (StageStatus("a", "over", "passed"),)
    rounds = [StageProgress(f"rounds/{number}", 1, passed) for number in (1, 2)]
    assert lines_for(capsys, *rounds) == ["passed", "passed"]


def test_an_outage_gets_a_line_when_it_begins_and_when_it_ends(capsys):
    down = StageProgress("run", 1, (), Outage(0, "no controller"))
    began, ended = lines_for(capsys, down, down, StageProgress("run", 1, ()))
    assert began.endswith("no controller") and ended == "the scheduler answers again"
