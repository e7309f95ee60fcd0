"""The reference stage from end to end, as its users run it."""

import csv
import json
import re
import subprocess
import sys
import venv

import pytest
from lxml import etree

from tests.support.command import REFERENCE, until
from tests.support.needs import corpus
from tests.support.sandbox import Sandbox

FAST = ("--simulate", "--set", "simulator.speedup=1000000")
RANKS = [f"ctx0.{rank}" for rank in range(4)] + [f"gen0.{rank}" for rank in range(8)]


def only_measurement(result):
    (stage,) = result["stages"]
    (measurement,) = stage["measurements"]
    assert measurement["requests"] == {"planned": 512, "succeeded": 512, "failed": 0}
    return stage, measurement


def test_a_simulated_run_leaves_everything_that_jenkins_takes(stagectl, tmp_path):
    result = stagectl.json("run", REFERENCE, *FAST, "--out", "out")
    out = tmp_path / "out"
    stage, measurement = only_measurement(result)
    assert (result["outcome"], stage["simulated"], stage["attempts"]) == ("passed", True, 1)
    others = {check["name"]: check["status"] for check in stage["checks"] if check["status"] != "passed"}
    assert others == {
        "prompts": "unknown",
        "transport": "unknown",
    }  # it has a dataset, and names no transport
    assert json.loads((out / "result.json").read_text()) == result
    assert {log.name.removesuffix(".log") for log in out.rglob("*.log")} >= {
        *RANKS,
        "frontend.0",
        "client-1.0",
    }
    assert len(etree.parse(out / "junit.xml").findall(".//testcase")) == 1
    figure = f"{measurement['metrics']['output_tokens_per_s']:.2f}"
    for name in ("summary.md", "report.html"):
        assert figure in (text := (out / name).read_text()) and "imulated" in text
    assert list(csv.DictReader((out / "metrics.csv").open()))


def test_junit_of_a_real_run_is_valid(stagectl, standins, tmp_path):
    schema = etree.XMLSchema(etree.parse(corpus("junit/junit-10.xsd")))
    stagectl("run", standins.stage(), "--cluster", "local", "--out", "out")
    schema.assertValid(etree.parse(tmp_path / "out" / "junit.xml"))


@pytest.mark.soak
def test_a_narrow_admission_window_regresses_against_the_reference(stagectl):
    result = stagectl.json("run", REFERENCE, *FAST, "--set", "simulator.admission_window=1", code=1)
    stage, measurement = only_measurement(result)
    (gate,) = measurement["gates"]
    assert (stage["outcome"], stage["reasons"]) == ("regressed", [])
    assert (gate["decision"], gate["reference"]) == ("regressed", 1550.25)
    assert gate["change_pct"] == pytest.approx(-48.5, abs=1)


def test_on_slurm_it_is_one_job_of_3_nodes_and_12_tasks_on_disjoint_gpus(
    stagectl, slurm, standins, tmp_path, monkeypatch
):
    (hold := tmp_path / "hold").touch()
    monkeypatch.setenv("STANDIN_HOLD", str(hold))
    monkeypatch.setenv("STANDIN_RATE", "798.63")
    run = stagectl.start("run", REFERENCE, *standins.inputs, "--out", "out")
    until(lambda: standins.seen("client-1") and all(map(standins.seen, RANKS)))
    (job,) = slurm.jobs()
    assert re.search(r"NumNodes=3 .*NumTasks=12 ", slurm.ask("scontrol", "show", "job", job))
    hold.unlink()
    assert run.wait(60) == 1
    assert slurm.jobs() == []

    def gpus(worker):
        ranks = [standins.seen(name) for name in RANKS if name.startswith(worker)]
        return {
            (rank["host"], gpu) for rank in ranks for gpu in rank["env"]["CUDA_VISIBLE_DEVICES"].split(",")
        }

    assert (len(gpus("ctx")), len(gpus("gen")), len(gpus("ctx") | gpus("gen"))) == (4, 8, 12)
    stage, measurement = only_measurement(json.loads((tmp_path / "out" / "result.json").read_text()))
    assert (stage["simulated"], stage["job_id"]) == (False, job)
    assert measurement["gates"][0]["change_pct"] == -48.48
    assert stage["cases"][0]["engine_version"] == "0.0.1+standin"
    assert stage["cases"][0]["engine_location"].endswith("programs/tensorrt_llm")
    assert standins.seen("gen0.server")["config"]["tensor_parallel_size"] == 8
    assert not [name for name in standins.seen("client-1")["env"] if name.startswith(("SLURM", "PMI"))]


@pytest.mark.soak
def test_it_needs_neither_accounting_nor_packages_on_the_nodes(stagectl, standins, tmp_path, monkeypatch):
    venv.create(tmp_path / "bare")
    bare = tmp_path / "bare" / "bin" / "python"
    assert subprocess.run([bare, "-c", "import submitit"], capture_output=True).returncode
    with Sandbox("--no-accounting") as sandbox:
        monkeypatch.setenv("SLURM_CONF", sandbox.conf)
        result = stagectl.json("run", REFERENCE, *FAST, "--cluster", standins.profile(python=str(bare)))
    assert only_measurement(result)[0]["outcome"] == "passed"


def test_without_sbatch_it_suggests_the_simulator(stagectl, tmp_path):
    done = stagectl(
        "run", REFERENCE, "--out", "out", code=2, env={"PATH": str(tmp_path), "HOME": str(tmp_path)}
    )
    assert "--simulate" in done.stderr
    assert not (tmp_path / "out").exists()


def test_planning_loads_nothing_that_running_needs():
    code = (
        "import sys; from orchestrator.cli.main import stagectl;"
        f"stagectl.main(['plan', '--json', {REFERENCE!r}], standalone_mode=False);"
        "heavy = {'submitit', 'sqlalchemy', 'rich', 'jinja2', 'requests'};"
        "sys.exit(', '.join(heavy & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
