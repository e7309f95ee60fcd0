"""A branch's run: what it is compared with, and that it does not go unrecorded."""

import pytest

from orchestrator.model import formats
from orchestrator.model.cluster import Cluster
from orchestrator.model.contents import Contents
from orchestrator.model.result import Origin
from orchestrator.runs.folder.run import Manifest, Settings
from orchestrator.service import attaching
from tests.runs.scene import read


@pytest.mark.soak
@pytest.mark.parametrize("options", [[], ["--detach"]])
def test_an_unrecorded_run_exits_4_until_a_repetition_records_it(here, options):
    here.stage("a")
    (here.folder / "db").write_text("a file where the history's folder should be")
    arguments = here.arguments("a", "--branch", "master", "--history", "db/h.sqlite")
    failed = here.stagectl.json(*arguments, code=4)
    assert failed["unrecorded"]
    assert "passed" not in here.stagectl("status", str(here.out)).stdout.replace(str(here.out), "")
    assert failed["origin"]["target_branch"] == "master"

    (here.folder / "db").unlink()
    (here.folder / "db").mkdir()
    printed = here.stagectl.json(*arguments, *options)
    recorded = read(here.out / "result.json")
    assert not recorded.get("unrecorded")
    assert options or printed == recorded
    assert not here.attempt("a", 2).exists()
    assert "master" in here.stagectl("history", "status", "--history", "db/h.sqlite").stdout


def test_only_a_run_of_the_first_release_keeps_main_as_its_default_target(tmp_path):
    asked = Settings(Cluster("site", "local"), origin=Origin("master", "master"))
    stored = Settings(asked.cluster, origin=Origin("master", "main"))
    formats.RUN.save(tmp_path, Manifest("old", 0, "", stored, ("a",)))
    assert attaching.with_old_target(tmp_path, asked) == stored
    formats.RUN.save(tmp_path, Manifest("new", 0, "", stored, ("a",), Contents()))
    assert attaching.with_old_target(tmp_path, asked) == asked


def test_a_run_of_only_waived_stages_is_refused(here):
    here.stage("a", waived="a known loss")
    assert "every selected stage is waived" in here.stagectl(*here.arguments("--pre-merge"), code=2).stderr
    assert not here.out.exists()
