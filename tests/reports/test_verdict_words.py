"""Only a stage that a gate has passed reads as passed, in every format."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

from orchestrator.model import codec
from orchestrator.model.result import Attempt, SideJob, StageResult
from orchestrator.reports import run_comment, run_page, run_report, wording
from orchestrator.reports.junit import junit
from orchestrator.reports.render import terminal
from tests.support import results


def with_gate(**changes):
    gate = results.gate(1548.1, **{"basis": "history", "detectable_pct": 5.0} | changes)
    return results.passed(measurements=(results.measurement(gates=(gate,)),))


@pytest.mark.parametrize(
    ("stage", "gated"),
    [
        (results.passed(), True),
        (results.regressed(), True),
        (results.paired(), True),
        (with_gate(decision="inconclusive"), True),
        (with_gate(detectable_pct=14.0, tolerance=0.15), True),
        (with_gate(detectable_pct=14.0, tolerance=0.1), False),
        (with_gate(decision="no_baseline", limit=None), False),
        (with_gate(advisory=True), False),
        (results.sweep(), False),
        (results.censored(), False),
        (results.undecided(), False),
    ],
)
def test_gated_follows_from_the_gates_also_where_it_was_not_stored(stage, gated):
    stored = codec.encode(stage)
    assert stored.pop("gated") is gated
    assert codec.decode(StageResult, stored).gated is gated


@pytest.mark.parametrize(
    ("run", "word", "exit_code", "elements"),
    [
        (results.run(results.passed()), "passed", 0, []),
        (results.run(results.sweep()), "measured", 0, []),
        (results.run(results.passed(), results.sweep()), "measured", 0, []),
        (results.run(results.undecided()), "undecided", 4, ["error"]),
        (results.run(results.passed(), results.undecided()), "undecided", 4, ["error"]),
        (results.run(results.passed(), unrecorded="the disk is full"), "not recorded", 4, ["error"]),
        (results.run(results.passed(), results.regressed(counts=False)), "passed", 0, ["skipped"]),
        (results.run(results.passed(counts=False)), "undecided", 4, ["skipped"]),
    ],
)
def test_every_format_has_the_same_verdict(run, word, exit_code, elements):
    assert run.exit_code == exit_code
    assert f"\n{word.upper()} " in terminal.render(run_report.for_terminal(run))
    assert run_comment.summary(run).splitlines()[0].endswith(word.capitalize())
    assert run_page.document(run).headline.word == word
    tags = [element.tag for element in ElementTree.fromstring(junit(run)).iter()]
    assert [tag for tag in tags if tag in ("error", "failure", "skipped")] == elements


def test_nothing_of_an_undecided_stage_reads_as_passed():
    job = SideJob("base", results.MERGE_BASE, "passed", "stages/a@base")
    stage = results.undecided(attempt_list=(Attempt(1, "passed", "1"),), side_jobs=(job,), checks=())
    assert "passed" not in run_comment.summary(results.run(stage)).lower()


def test_side_jobs_are_listed_and_paid_for():
    jobs = (
        SideJob("base", results.MERGE_BASE, "passed", "stages/a@base", shared=True),
        SideJob("pair", results.MERGE_BASE, "passed", "stages/a@pair-1", gpu_hours=25),
    )
    stage = replace(results.paired(), side_jobs=jobs, gpu_hours=10)
    summary = run_comment.summary(results.run(stage))
    assert "Merge base 5b1c0de4a7f3, shared with another run: measured" in summary
    assert "35 GPU-hours" in summary
    assert "at the merge base 5b1c0de4a7f3 (-0.14% in 1 pair)" in wording.headline(stage)
