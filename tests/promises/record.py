"""Records what this version offers and stores, for later ones to be tested against.

Run it once for each release: pytest tests/promises/record.py
"""

import contextlib
import shutil
import sqlite3
import sys
from pathlib import Path

from orchestrator import __version__
from tests.promises import interface
from tests.support import results
from tests.support.needs import ROOT

RELEASE = Path(__file__).with_name("releases") / __version__
STAGE = """\
version: 1
name: small
hardware: {gpu: GB300, gpus_per_node: 2}
engine: trtllm
model: example/model
env: {TLLM_LOG_LEVEL: INFO}
ctx: {workers: 1, config: {pipeline_parallel_size: 2, cache_transceiver_config: {backend: NIXL}}}
gen: {workers: 1, config: {tensor_parallel_size: 1}}
benchmark: {concurrency: 2, input_tokens: 128, output_tokens: 16}
evidence:
  - {name: consensus, role: ctx, log: 'consensus version (?P<version>\\d+)', expect: {version: 1}}
limits: {total: 10m}
"""
PROFILE = "version: 1\nname: laptop\nscheduler: local\n"


def keep(name, text, scratch):
    """Without the paths of the machine that recorded it."""
    for path, neutral in ((scratch, "/srv/ci"), (sys.prefix, "/opt/venv"), (ROOT, "/srv/stagectl")):
        text = text.replace(str(path), neutral)
    (RELEASE / name).parent.mkdir(parents=True, exist_ok=True)
    (RELEASE / name).write_text(text)


def dump(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        return "\n".join([*database.iterdump(), f"PRAGMA user_version = {version};\n"])


def test_record_the_interface(stagectl, tmp_path):
    for name, names in (("declared", interface.declared()), ("printed", interface.printed(stagectl))):
        keep(f"{name}.txt", "\n".join([*names, ""]), tmp_path)
    assert (RELEASE / "printed.txt").read_text()


def test_record_a_hunt_and_an_experiment(stagectl, tmp_path):
    keep("printed_by_hunts.txt", "\n".join([*interface.printed_by_hunts(stagectl), ""]), tmp_path)
    assert (RELEASE / "printed_by_hunts.txt").read_text()
    for path in (*tmp_path.glob("hunt/*.json"), *tmp_path.glob("experiment/*.json")):
        keep(path.relative_to(tmp_path), path.read_text(), tmp_path)
    keep("experiment.yaml", (ROOT / "examples/hunting/admission-bypass.yaml").read_text(), tmp_path)


def test_record_a_run_and_its_history(stagectl, tmp_path):
    for name, text in (("stage.yaml", STAGE), ("cluster.yaml", PROFILE)):
        (tmp_path / name).write_text(text)
        keep(name, text, tmp_path)
    options = ("--cluster", "cluster.yaml", "--history", "history.db", "--branch", "main")
    stagectl("run", "stage.yaml", "--simulate", *options, "--out", "run")
    shutil.rmtree(RELEASE / "run", ignore_errors=True)
    for path in (tmp_path / "run").rglob("*"):
        name = path.relative_to(tmp_path)
        is_record = path.suffix in (".json", ".jsonl", ".log") and "/." not in str(name)
        if is_record and path.stat().st_size:
            keep(name, path.read_text(), tmp_path)
    keep("history.sql", dump(tmp_path / "history.db"), tmp_path)


def test_record_the_bot(scene, tmp_path):
    scene.say("/bot run --stage-list A,C")
    assert "egressed" in scene.finish("FAILURE", C=results.regressed)
    scene.say("/bot run --stage-list B")
    keep("bot.sql", dump(next((tmp_path / "state").rglob("bot.db"))), tmp_path)
