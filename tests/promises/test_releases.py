"""What an earlier release offered is still offered, and what it stored still opens, whole."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from orchestrator.ci.bot.store import Store
from orchestrator.model import formats
from orchestrator.model.codec import encode
from orchestrator.studies.bisection.design import Hunt
from orchestrator.studies.experiments.design import Design
from orchestrator.studies.study import StudyOptions
from orchestrator.studies.trials import TrialLog
from tests.promises import interface


@pytest.fixture(params=sorted(Path(__file__).with_name("releases").iterdir()), ids=lambda path: path.name)
def release(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    return request.param


def gone(release, name, offered):
    return sorted(set((release / f"{name}.txt").read_text().splitlines()) - set(offered))


def restore(script, path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(script.read_text())
        database.commit()


def holds(new, old):
    """Later releases may add keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_commands_flags_exit_codes_routes_and_file_keys_remain(release):
    assert gone(release, "declared", interface.declared()) == []


def test_json_keys_remain(release, stagectl):
    assert gone(release, "printed", interface.printed(stagectl)) == []


@pytest.mark.soak
def test_json_keys_of_hunts_remain(release, stagectl, tmp_path):
    for name in ("hunt", "experiment"):
        shutil.rmtree(tmp_path / name)
    assert gone(release, "printed_by_hunts", interface.printed_by_hunts(stagectl)) == []


def test_a_run_folder_opens_and_is_judged_alike(release, stagectl, tmp_path):
    stored = json.loads((release / "run" / "result.json").read_text())
    assert holds(stagectl.json("watch", "run"), stored)
    (before,), (after,) = stored["stages"], stagectl.json("judge", "run")["stages"]
    assert holds(after, {key: before[key] for key in ("outcome", "reasons", "measurements", "job_id")})
    assert "consensus version 1" in stagectl("logs", "run").stdout
    stagectl("report", "run")
    assert "small" in (tmp_path / "run" / "report.html").read_text()


@pytest.mark.parametrize(("name", "design"), [("hunt", Hunt), ("experiment", Design)])
def test_a_hunt_or_an_experiment_opens(release, stagectl, name, design):
    for file, kind in (
        (formats.DESIGN, design),
        (formats.STUDY_OPTIONS, StudyOptions),
        (formats.TRIALS, TrialLog),
    ):
        stored = json.loads(file.path(release / name).read_text())
        content = {key: value for key, value in stored.items() if key not in ("version", "asked")}
        assert holds(encode(file.load(kind, release / name)), content)
    stored = json.loads((release / name / "result.json").read_text())
    assert stagectl.json("watch", name) | {"version": 1} == stored
    assert stored["headline"].split(". ")[0] in stagectl("watch", name).stdout
    assert not (release / name / "rounds").exists()


def test_its_command_still_attaches_to_its_run(release, stagectl):
    stored = json.loads((release / "run" / "result.json").read_text())
    options = ("--cluster", "cluster.yaml", "--history", "history.db", "--branch", "main")
    assert holds(stagectl.json("run", "stage.yaml", "--simulate", *options, "--out", "run"), stored)


def test_its_definitions_are_still_valid(release, stagectl):
    stagectl("validate", "stage.yaml", "cluster.yaml", "experiment.yaml")


def test_its_definitions_still_feed_the_same_series(release, stagectl):
    (stored,) = json.loads((release / "run" / "result.json").read_text())["stages"][0]["measurements"]
    (plan,) = stagectl.json("plan", "stage.yaml", "--simulate", "--cluster", "cluster.yaml")["stages"]
    assert plan["cases"][0]["loads"][0]["fingerprint"] == stored["fingerprint"]


def test_a_history_opens(release, stagectl, tmp_path):
    restore(release / "history.sql", tmp_path / "history.db")
    (stored,) = json.loads((release / "run" / "result.json").read_text())["stages"][0]["measurements"]
    points = stagectl.json("history", "backtest", "--history", "history.db")["points"]
    assert [point["value"] for point in points] == [stored["metrics"]["output_tokens_per_s"]]


def test_the_state_of_a_bot_opens(release, tmp_path):
    restore(release / "bot.sql", tmp_path / "bot.db")
    with contextlib.closing(sqlite3.connect(tmp_path / "bot.db")) as database:
        stored = [
            json.loads(data) for (data,) in database.execute("SELECT data FROM tickets ORDER BY comment")
        ]
    tickets = Store(tmp_path).of_pull(1)
    assert holds(encode(tickets), stored)
    assert [ticket.phase for ticket in tickets] == ["done", "running"]
