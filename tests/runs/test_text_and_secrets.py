"""Odd paths and values stay text, and secrets stay out of all that a run writes."""

import os

import pytest

from orchestrator import redaction
from tests.runs import secrets
from tests.runs.scene import ODD, REGRESSES
from tests.runs.secrets import MARK
from tests.sources.repos import Repo


def test_odd_paths_and_tags_pass_through_every_command(here):
    here.out = here.folder / ODD
    here.stage("a", **REGRESSES)
    here.stagectl(*here.arguments("a", "--detach", "--tag", ODD, "--history", f"{ODD}.sqlite"))
    here.stagectl("watch", ODD, code=1)
    assert here.stagectl.json("status", ODD)["tags"] == [ODD]
    assert here.stagectl("status", "--all").stdout.count("\n") == 1
    assert here.stagectl.json("logs", ODD, "--step", "**")["logs"]
    assert here.stagectl.json("cancel", "--tag", ODD)["cancelled"] == []
    assert (here.folder / f"{ODD}.sqlite").exists()


@pytest.mark.parametrize("option", ["--out", "--history"])
def test_a_path_that_is_not_utf8_is_refused_before_any_job(here, option):
    here.stage("a")
    assert "not UTF-8" in here.stagectl(*here.arguments("a", option, os.fsdecode(b"caf\xe9")), code=2).stderr


def test_no_secret_reaches_a_file_a_process_listing_or_the_output(here, tmp_path):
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


@pytest.mark.parametrize(
    "url",
    [
        f"https://{MARK}@example.com/build.tar",
        f"https://example.com/build.tar?X-Amz-Credential={MARK}&private_token={MARK}",
        f"--history=postgresql://me:a/b@c 'd' {MARK}@example.com/db",
        f"postgresql://example.com/db?password={MARK}",
    ],
)
def test_a_recorded_command_keeps_the_host_and_loses_the_credentials(url):
    line = redaction.command_line(["stagectl", url])
    assert MARK not in line and "example.com/" in line
