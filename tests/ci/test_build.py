"""A build without Jenkins and Slurm: the installed command, with this machine for a cluster."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.ci import progress
from orchestrator.ci.order import OUTCOME, BuildOrder
from tests.ci.product import BUILD, ENDLESS, FAST, SMALL, plant_modules, small
from tests.support.command import until

STAGECTL = Path(sys.executable).with_name("stagectl")


@pytest.fixture
def step(product, tmp_path, monkeypatch, stagectl):
    """Starts a step of the pipeline, in a workspace that holds modules named like ours."""
    workspace = tmp_path / "workspace"
    plant_modules(workspace)
    site = {"REPO": product.folder, "CLUSTER": "local", "SIMULATE": 1, "HISTORY": tmp_path / "history.db"}
    for name, value in site.items():
        monkeypatch.setenv(f"STAGECTL_{name}", str(value))

    def start(*words, **order):
        for name, value in BuildOrder(**{"request": "r1", **order}).parameters().items():
            monkeypatch.setenv(name, value)
        with (workspace / f"{words[0]}.log").open("w") as log:
            process = subprocess.Popen([STAGECTL, "jenkins", *words], cwd=workspace, stdout=log, stderr=log)
        stagectl.started.append(process)
        return process

    yield start
    assert not (workspace / "marker").exists()


def console(tmp_path):
    return (tmp_path / "workspace/run.log").read_text()


def outcome(tmp_path):
    return json.loads((tmp_path / "workspace" / OUTCOME).read_text())


def is_measuring(tmp_path):
    return any(status.requests_planned for status in progress.read_records(console(tmp_path)))


def test_an_edit_runs_beside_the_targets_stage_and_no_job_gets_a_secret(step, product, tmp_path, monkeypatch):
    secrets = {name: f"secret of {name}" for name in ("GIT_PASSWORD", "STAGECTL_JENKINS_TOKEN", "ANY_OTHER")}
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("STAGECTL_BRANCH", "main")  # of `stagectl run`: it must not make this feed a baseline
    product.propose(small("A", build=f"env >{tmp_path}/environment; exit 1"))
    assert step("run", pull_request="1", stage_list="A").wait(180) == 0, console(tmp_path)

    result = json.loads((tmp_path / "workspace/stagectl-results/run/result.json").read_text())
    assert result["stages"] == outcome(tmp_path)["result"]["stages"]
    outcomes = {stage["name"]: (stage["outcome"], stage.get("counts", True)) for stage in result["stages"]}
    assert outcomes == {"A": ("passed", True), "A+edited": ("censored", False)}
    assert (result["origin"].get("branch"), result["origin"]["pull_request"]) == (None, "1")
    assert "secret of" not in (tmp_path / "environment").read_text()
    assert progress.MARK not in console(tmp_path)  # no bot asked


def test_code_and_stage_change_together_once_that_is_approved(step, product, tmp_path):
    moved = {"engine.json": None, "settings.json": FAST}
    product.propose(moved | small("A", build=BUILD.replace("engine", "settings")) | {"stages/B.yaml": None})
    assert step("run", pull_request="1").wait(180) == 3, console(tmp_path)
    options = json.loads(re.search("PERF_OPTIONS=(.*)", console(tmp_path))[1])
    shutil.rmtree(tmp_path / "workspace/stagectl-results")
    assert step("run", request="r2", pull_request="1", options=options).wait(180) == 0, console(tmp_path)
    assert [stage["name"] for stage in outcome(tmp_path)["result"]["stages"]] == ["A+edited"]


def test_what_is_not_approved_is_neither_green_nor_red(step, product, tmp_path):
    product.propose(small("N") | small("Huge", agg=SMALL["agg"] | {"workers": 64}))
    assert step("run", pull_request="1", stage_list="N,Huge").wait(180) == 4, console(tmp_path)
    results = tmp_path / "workspace/stagectl-results"
    description = (results / "description.txt").read_text()
    assert "Huge did not run: it takes 64 nodes" in description
    assert "not counted" in description
    assert "not counted" in (results / "run/summary.md").read_text().lower()
    assert "<skipped" in (results / "run/junit.xml").read_text()


@pytest.mark.parametrize("how", ["SIGTERM", "the step `cancel`"])
def test_a_build_is_cancelled(step, product, tmp_path, how):
    product.commit(ENDLESS)
    build = step("run", stage_list="A", options={"command": "run"})
    until(lambda: is_measuring(tmp_path) or build.poll() is not None, 180)
    if how == "SIGTERM":
        build.terminate()
    else:
        assert step("cancel").wait(120) == 0
    assert build.wait(120) == 130, console(tmp_path)
    assert outcome(tmp_path)["result"]["stages"][0]["reasons"][0]["code"] == "cancelled"


@pytest.mark.soak
def test_a_build_that_cannot_attach_again_leaves_no_job_behind(step, product, tmp_path, stagectl):
    product.commit(ENDLESS)
    order = {"stage_list": "A", "options": {"command": "run"}}
    lost = step("run", **order)
    until(lambda: is_measuring(tmp_path) or lost.poll() is not None, 180)
    lost.kill()
    lost.wait()
    product.folder.rename(tmp_path / "out of reach")
    assert step("run", **order).wait(120) == 4, console(tmp_path)
    assert stagectl.json("status", "r1")["state"] == "over"


@pytest.mark.soak
def test_a_waived_case_does_not_run(step, product, tmp_path):
    cases = [{"selector": "one"}, {"selector": "two", "waived": "it crashes", "build": "exit 1"}]
    product.commit(small("A", cases=cases))
    assert step("run", stage_list="A*").wait(180) == 0, console(tmp_path)
    (stage,) = outcome(tmp_path)["result"]["stages"]
    assert [case["selector"] for case in stage["cases"]] == ["one"]


def test_the_sweep_runs_nothing_of_the_workspace(step, jenkins):
    assert step("sweep", "--url", jenkins.url).wait(60) == 0


def test_an_error_of_the_run_is_the_outcome_of_the_build(step, product, tmp_path):
    product.commit(small("A", build=None))
    head = product.propose()
    assert step("run", pull_request="1", stage_list="A").wait(60) == 2
    assert (outcome(tmp_path)["commit"], outcome(tmp_path)["exit_code"]) == (head, 2)
    assert outcome(tmp_path)["errors"][0] in console(tmp_path)
