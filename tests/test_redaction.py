"""Secrets leave the free text, and the names by which records are found stay as they are."""

import dataclasses
import shlex
import typing
from dataclasses import replace

import pytest

from orchestrator import redaction
from orchestrator.model import codec
from orchestrator.model.result import Reason, RunResult
from tests.history.examples import CASE, METRIC, run, sha

SECRET = "hunter2-hunter2"

# The fields of a result that hold text and are never redacted. A new field belongs here only if it cannot
# quote a log, a program or a setting's value. Otherwise give it the type FreeText.
NAMES = {
    "RunResult": "id command stagectl",
    "Origin": "branch target_branch pull_request",
    "StageResult": "name job_id cluster gpu nodes repeat bisect_arguments",
    "Reason": "code case role worker node log signature rule",
    "Measurement": "case load metrics fingerprint",
    "GateResult": "metric",
    "Point": "commit",
    "Check": "name case",
    "Proof": "log",
    "CaseResult": "selector engine commit tree patch_id diff_sha256 image_id artifact_digest "
    "fingerprints load_names",
    "Rank": "worker node log",
    "Sample": "tokens load",
    "Span": "phase",
    "Attempt": "folder job_id code",
}


def types_in(hint):
    yield hint
    for argument in typing.get_args(hint):
        yield from types_in(argument)


def unredacted_text_fields(record_type):
    for name, hint in typing.get_type_hints(record_type).items():
        parts = list(types_in(hint))
        if redaction.field_kinds(record_type)[name] != "free text" and (str in parts or typing.Any in parts):
            yield record_type.__name__, name
        for part in filter(dataclasses.is_dataclass, parts):
            yield from unredacted_text_fields(part)


def test_every_text_of_a_result_is_a_known_name_or_free_text():
    known = {(record, name) for record, names in NAMES.items() for name in names.split()}
    assert set(unredacted_text_fields(RunResult)) == known


@pytest.mark.parametrize(
    "name",
    [sha(7), sha(7)[:12], "gb300-prod", METRIC, CASE, "concurrency 256", "release/1.2", "pipeline_parallel"],
)
def test_a_variable_that_equals_a_name_changes_no_record(monkeypatch, name):
    monkeypatch.setenv("CACHE_KEY", name)
    notices = (f"{METRIC} of {CASE} on gb300-prod at {sha(7)}",)
    result = run(7, 1550, branch="release/1.2", cluster="gb300-prod", notices=notices)
    assert redaction.redacted(result) == result


def test_a_secret_leaves_all_free_text(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    reason = Reason(
        "worker_died", "product", f"401 for {SECRET}", excerpt=(f"token={SECRET}",), advice=SECRET
    )
    case = {"artifact": "https://ci:pa55word@example.com/build.tar?key=pa55word", "engine_version": SECRET}
    (stage,) = run(0, 1550, reasons=(reason,), notices=(SECRET,), case=case).stages
    settings = {"env": {"HF_TOKEN": SECRET}, "args": ["--key", f"x{SECRET}x", 3]}
    stage = redaction.redacted(
        replace(stage, measurements=(replace(stage.measurements[0], settings=settings),))
    )
    assert SECRET not in str(codec.encode(stage)) and "pa55word" not in str(codec.encode(stage))
    assert stage.measurements[0].settings == {"env": {"HF_TOKEN": "***"}, "args": ["--key", "x***x", 3]}


@pytest.mark.parametrize("password", ["censored", "deepseek"])
def test_a_weak_password_is_hidden_in_a_log_and_changes_no_verdict(monkeypatch, password):
    monkeypatch.setenv("DB_PASSWORD", password)
    reason = Reason("worker_died", "product", f"login with {password} at http://node1:8000/a@b")
    (stage,) = redaction.redacted(run(0, 1, valid=False, reasons=(reason,))).stages
    assert stage.reasons[0].message == "login with *** at http://node1:8000/a@b"
    assert (stage.outcome, stage.measurements[0].case) == ("censored", CASE)


def test_a_caller_s_own_rule_reaches_only_free_text():
    reason = Reason("worker_died", "product", "gen0 died", worker="gen0")
    assert redaction.redacted(reason, also=str.upper) == replace(reason, message="GEN0 DIED")


def test_a_recorded_command_keeps_public_names_and_loses_secrets(monkeypatch):
    monkeypatch.setenv("CACHE_KEY", sha(7))
    monkeypatch.setenv("HF_TOKEN", f"it's {SECRET}")
    words = ["--commit", sha(7), "--image", f"engine:{sha(7)}", "--set"]
    line = redaction.command_line([*words, f"env.HF_TOKEN=it's {SECRET}"], public=[sha(7)])
    assert shlex.split(line) == [*words, "env.HF_TOKEN=***"]


@pytest.mark.parametrize(
    "url",
    [
        f"https://{SECRET}@example.com/build.tar",
        f"https://example.com/build.tar?X-Amz-Credential={SECRET}&private_token={SECRET}",
        f"--history=postgresql://me:a/b@c 'd' {SECRET}@example.com/db",
        f"postgresql://example.com/db?password={SECRET}",
    ],
)
def test_a_recorded_command_keeps_the_host_and_loses_the_credentials(url):
    line = redaction.command_line(["stagectl", url], public=[url])
    assert SECRET not in line and "example.com/" in line
