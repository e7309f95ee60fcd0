"""The stage key `checks`: how it is written, what it does to a failed check, and how a warning is shown."""

import pytest

from orchestrator.definitions.selection import Selection, select
from orchestrator.errors import UserError
from orchestrator.model.result import RunResult
from orchestrator.reports.junit import junit
from orchestrator.verdicts import checks
from orchestrator.verdicts.checks.api import CaseCheck, LoadCheck, failed
from orchestrator.verdicts.harness_logs.judge import judge_harness_logs
from tests.supervisor import jobs
from tests.support.command import REFERENCE
from tests.verdicts import harness

OF_LOAD = LoadCheck(lambda result: failed("load", "degraded", "it is thin", [result.source]))
OF_CASE = CaseCheck(lambda facts: [failed("load", "degraded", "it is thin")])


def case_with(*sets, overlay=None):
    [stage] = select(Selection([REFERENCE]), None, sets, overlay).stages
    return stage.cases[0]


@pytest.mark.parametrize(
    "written", ["checks.load=off", "checks.load=OFF", "checks={load: off}", "checks.load=false"]
)
def test_off_is_read_however_yaml_takes_it(written):
    assert case_with(written).checks == {"load": "off"}


def test_the_default_is_not_stored():
    assert case_with("checks.load=censor").checks == {}


@pytest.mark.parametrize("written", ["checks.requests=off", "checks.load=on", "checks.load=0", "checks=off"])
def test_other_checks_and_settings_are_refused(written):
    with pytest.raises(UserError, match="checks"):
        case_with(written)


def test_an_overlay_sets_checks_and_set_wins(tmp_path):
    overlay = tmp_path / "overlay.yaml"
    overlay.write_text("version: 1\noverlays:\n  - {match: '*', checks: {load: off, answers: warn}}\n")
    assert case_with("checks.answers=censor", overlay=overlay).checks == {"load": "off"}


def test_it_enters_no_fingerprint():
    [plain], [changed] = (jobs.plan_of(REFERENCE, sets=sets).cases for sets in ([], ["checks.load=warn"]))
    assert changed.check_setting("load") == "warn"
    assert changed.loads[0].fingerprint == plain.loads[0].fingerprint


@pytest.mark.parametrize("kind", ["OF_LOAD", "OF_CASE"])
@pytest.mark.parametrize(
    ("setting", "status", "outcome"),
    [("censor", "failed", "censored"), ("warn", "warned", "passed"), ("off", "unknown", "passed")],
)
def test_what_a_failed_check_does(tmp_path, monkeypatch, kind, setting, status, outcome):
    monkeypatch.setitem(checks.CHECKS.paths, "load", f"{__name__}:{kind}")
    stage = judge_harness_logs(
        harness.write(tmp_path), jobs.plan_of(REFERENCE, sets=[f"checks.load={setting}"])
    )
    assert stage.outcome == outcome
    assert [check.status for check in stage.checks if check.name == "load"] == [status]
    assert stage.notices == (("the check `load` warns: it is thin",) if setting == "warn" else ())
    assert ("WARN" in junit(RunResult(stage.outcome, (stage,)))) == (setting == "warn")
