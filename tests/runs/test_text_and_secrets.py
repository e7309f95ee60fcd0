"""Odd paths and values stay text, and secrets stay out of all that a run writes."""

import json
import os

import pytest

from tests.runs import secrets
from tests.runs.scene import ODD, REGRESSES
from tests.runs.secrets import MARK
from tests.sources.repos import Repo
from tests.support import needs


@pytest.mark.soak
def test_odd_paths_and_tags_pass_through_every_command(here):
    here.out = here.folder / ODD
    here.stage("a", **REGRESSES)
    here.stagectl(*here.arguments("a", "--detach", "--tag", ODD, "--history", f"{ODD}.sqlite"))
    here.stagectl("watch", ODD, code=1)
    assert here.stagectl.json("status", ODD)["tags"] == [ODD]
    _heading, row = here.stagectl("status", "--all").stdout.splitlines()
    assert ODD.replace("\n", " ") in row
    assert here.stagectl.json("logs", ODD, "--step", "**")["logs"]
    assert here.stagectl.json("cancel", "--tag", ODD)["cancelled"] == []
    assert (here.folder / f"{ODD}.sqlite").exists()


@pytest.mark.parametrize("option", ["--out", "--history"])
def test_a_path_that_is_not_utf8_is_refused_before_any_job(here, option):
    here.stage("a")
    assert "not UTF-8" in here.stagectl(*here.arguments("a", option, os.fsdecode(b"caf\xe9")), code=2).stderr


def test_no_secret_reaches_a_file_a_process_listing_or_the_output(here, tmp_path):
    needs.program("ps")
    here.profile(workdir=str(tmp_path / "work"), pass_env=["PASSED_TOKEN"])
    repo = Repo(tmp_path / "repo")
    repo.commit({"engine": "main\n"})
    repo.git("remote", "add", "origin", f"https://bot:{MARK}-git@forge.example.com/engine.git")
    here.stage("a", build=secrets.LIST_PROCESSES, setup=f'{secrets.LIST_PROCESSES}; test -n "$PASSED_TOKEN"')
    env, command = os.environ | secrets.environment(tmp_path), ("a", "--simulate", "--cluster=cluster.yaml")
    with secrets.artifact_url(tmp_path) as url:
        done = [
            here.stagectl("run", *command, "--artifact", url, env=env, code=4),
            here.stagectl("run", *command, "--repo", "repo", "--clean-env", "--json", env=env, code=4),
            here.stagectl("run", *command, "--artifact", url.replace("build", "absent"), code=2),
            here.stagectl("run", *command, "--artifact", url.replace("http", "ftp"), code=2),
        ]
    assert not secrets.leaks(tmp_path / "work")
    assert not [one.args for one in done if MARK in one.stdout + one.stderr]


def test_a_secret_looking_variable_that_holds_the_commit_changes_no_record(here, tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.commit({"engine": "main\n"})
    commit = repo.git("rev-parse", "HEAD").strip()
    here.stage("a", build="true")
    env = os.environ | {"CACHE_KEY": commit, "METRIC_KEY": "output_tokens_per_s"}
    done = here.stagectl(*here.arguments("a", "--repo", "repo", "--branch", "main", "--json"), env=env)
    (stage,) = json.loads(done.stdout)["stages"]
    assert f"--commit {commit}" in stage["repeat"]
    (point,) = here.stagectl.json("history", "backtest")["points"]
    assert (point["commit"], point["metric"]) == (commit, "output_tokens_per_s")
