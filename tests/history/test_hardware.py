"""A driver or a power limit that differs from the baseline's is named, and starts no new series."""

from dataclasses import replace

from orchestrator.history import importing, service
from orchestrator.model.hardware import Gpu
from orchestrator.model.plan import CasePlan
from orchestrator.model.stage import Gate, Source
from orchestrator.reports import comparison, run_comment
from orchestrator.service import baselines
from orchestrator.verdicts.gates.decide import decide
from orchestrator.verdicts.gates.merge_base import MergeBase
from tests.history.examples import CASE, METRIC, compare, near, record_all, run, sha, with_loads
from tests.supervisor import jobs
from tests.support.command import REFERENCE

NEW_DRIVER = "The GPUs differ from the baseline's: the driver is 580.95, and was 570.1."


def on(driver, watts=1400):
    return {"case": {"gpus": (Gpu("n1", 0, "gen0", "gen", driver=driver, power_limit_w=watts),)}}


def test_a_run_of_a_branch(location):
    record_all(location, near(1550, 6), **on("570.1"))
    assert compare(location, run(9, 1550, **on("570.1"))).hardware_change is None
    assert compare(location, run(9, 1550)).hardware_change is None
    assert (
        "limit is 1000 W, and was 1400 W"
        in compare(location, run(9, 1550, **on("570.1", 1000))).hardware_change
    )
    new = run(9, 1200, **on("580.95"))
    gate = compare(location, new)
    assert (gate.decision, gate.hardware_change) == ("regressed", NEW_DRIVER)
    assert "the driver is 580.95, and was 570.1" in run_comment.summary(with_loads(new, {"gates": (gate,)}))


def test_it_is_named_for_as_long_as_its_loss_is_open(file):
    record_all(file, near(1550, 8), **on("570.1"))
    record_all(file, near(1200, 12), first=8, **on("580.95"))
    assert compare(file, run(30, 1200, **on("580.95"))).hardware_change == NEW_DRIVER


def test_a_baseline_without_a_record_of_its_gpus_differs_in_nothing(file):
    record_all(file, near(1550, 4))
    assert compare(file, run(9, 1550, **on("580.95"))).hardware_change is None


def test_a_pull_request_is_held_against_its_bases_own_run(file):
    record_all(file, near(1550, 6), **on("580.95"))
    record_all(file, [1550], first=6, **on("570.1"))
    head = run(9, 1550, branch=None, pull_request="3", **on("580.95"))
    plan = replace(jobs.plan_of(REFERENCE), cases=(CasePlan(CASE, "", gates=(Gate(METRIC),)),))
    [records] = service.read_base_records(
        file, head.stages[0], plan, head.origin, Source(commit=sha(6))
    ).values()
    assert decide(Gate(METRIC), 1550, MergeBase(records)).hardware_change == NEW_DRIVER


def test_an_export_keeps_it(file, tmp_path):
    record_all(file, near(1550, 3), **on("570.1"))
    exported = tmp_path / "exported.jsonl"
    exported.write_text("\n".join(baselines.export((), str(file))))
    copy = tmp_path / "copy.sqlite"
    importing.import_paths(copy, [exported])
    assert compare(copy, run(9, 1550, **on("580.95"))).hardware_change == NEW_DRIVER


def test_compare_names_it():
    [pair] = comparison.compare(run(1, 1550, **on("570.1")), run(1, 1550, **on("580.95")), ("a", "b")).pairs
    assert pair.provenance == (comparison.DifferingValue("driver", "570.1", "580.95"),)
