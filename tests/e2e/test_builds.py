"""Measuring a commit: the build job, its cache, and finished artifacts."""

import functools
import http.server
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import pytest

from tests.support.command import until


@pytest.fixture
def repo(tmp_path):
    def git(*args):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
        done = subprocess.run(["git", *identity, *args], cwd=path, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    (path := tmp_path / "repo").mkdir()
    git("init")
    (path / "engine.txt").write_text("committed")
    git("add", ".")
    git("commit", "-m", "First")
    (path / "engine.txt").write_text("work in progress")
    git.path = path
    return git


def built(standins):
    return (Path(standins.seen("gen0.server")["env"]["STAGECTL_ARTIFACT"]) / "engine.txt").read_text()


def test_a_commit_is_built_once_in_a_job_without_gpus(stagectl, slurm, standins, repo, tmp_path):
    note = f'echo "$SLURM_JOB_PARTITION $SLURM_CPUS_ON_NODE gpus=$CUDA_VISIBLE_DEVICES" >> {tmp_path}/builds'
    stage = standins.stage(build=f'{note}; cp engine.txt "$STAGECTL_ARTIFACT"')
    profile = standins.profile(build={"partition": "urgent", "cpus": 3})
    command = ("run", stage, "--cluster", profile, "--repo", repo.path, "--commit", "HEAD")
    (first,) = stagectl.json(*command)["stages"]
    assert (first["cases"][0]["commit"], built(standins)) == (repo("rev-parse", "HEAD"), "committed")
    repo("commit", "--allow-empty", "-m", "The same tree")
    (second,) = stagectl.json(*command)["stages"]
    assert second["cases"][0]["commit"] != first["cases"][0]["commit"]
    assert (tmp_path / "builds").read_text() == "urgent 3 gpus=\n"
    assert (repo.path / "engine.txt").read_text() == "work in progress"


@pytest.mark.soak
def test_a_failed_build_holds_no_gpu_and_a_later_run_tries_again(stagectl, standins, repo, tmp_path):
    stage = standins.stage(
        build=f'echo "ld: cannot find -lnixl"; cp {tmp_path}/engine.txt "$STAGECTL_ARTIFACT"'
    )
    command = ("run", stage, "--cluster", "local", "--repo", repo.path)
    (failed,) = stagectl.json(*command, "--out", "out", code=3)["stages"]
    reason = failed["reasons"][0]
    assert (failed["attempts"], reason["code"], reason["blame"]) == (0, "setup_failed", "product")
    assert [case["commit"] for case in failed["cases"]] == [
        subprocess.check_output(["git", "-C", repo.path, "rev-parse", "HEAD"], text=True).strip()
    ]
    assert "cannot find -lnixl" in (tmp_path / "out" / reason["log"]).read_text()
    (tmp_path / "engine.txt").write_text("mended")
    stagectl(*command)
    assert built(standins) == "mended"


@pytest.mark.soak
@pytest.mark.parametrize(("first_ends", "builds"), [("true", 1), ("false", 2)])
def test_a_damaged_record_of_a_build_fails_no_later_run(
    stagectl, standins, repo, home, tmp_path, first_ends, builds
):
    (tmp_path / "ends").write_text(first_ends)
    build = f'echo >> {tmp_path}/builds; cp engine.txt "$STAGECTL_ARTIFACT"; sh {tmp_path}/ends'
    command = ("run", standins.stage(build=build), "--cluster", "local", "--repo", repo.path)
    stagectl(*command, code=None)
    (tmp_path / "ends").write_text("true")
    (first_try,) = home.rglob("job-0001")
    for name in ("run.json", "result.json"):
        (first_try / name).write_text("")
    stagectl(*command)
    assert (tmp_path / "builds").read_text() == "\n" * builds


@pytest.mark.soak
@pytest.mark.parametrize("content", [b"", b"\xff"])
def test_a_damaged_link_to_a_build_is_passed_over(stagectl, standins, repo, tmp_path, content):
    """An empty one named the working folder, which for a background watcher is its own run."""
    stage = standins.stage(build='cp engine.txt "$STAGECTL_ARTIFACT"')
    command = ("run", stage, "--cluster", "local", "--repo", repo.path, "--out", "out")
    stagectl(*command)
    (link,) = (tmp_path / "out/builds").glob("*.job")
    link.write_bytes(content)
    (tmp_path / "out/result.json").unlink()
    stagectl(*command, "--detach")
    until((tmp_path / "out/result.json").exists)
    assert not (tmp_path / "out/cancel.json").exists()


def test_a_build_that_does_not_import_holds_no_gpu(stagectl, standins, repo, tmp_path):
    build = 'echo "import nixl_2" > "$STAGECTL_ARTIFACT/tensorrt_llm.py"'
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "python").write_text(
        f'#!/bin/sh\nPYTHONPATH=$STAGECTL_ARTIFACT exec "{sys.executable}" "$@"\n'
    )
    (tmp_path / "bin" / "python").chmod(0o755)
    stage = standins.stage(build=build, env={"PATH": f"{tmp_path}/bin:${{env.PATH}}"})
    (failed,) = stagectl.json("run", stage, "--cluster", "local", "--repo", repo.path, code=3)["stages"]
    assert (failed["attempts"], failed["reasons"][0]["code"]) == (0, "setup_failed")
    assert "No module named 'nixl_2'" in " ".join(failed["reasons"][0]["excerpt"])


@pytest.mark.parametrize("watcher_lives", [pytest.param(True, marks=pytest.mark.soak), False])
def test_a_cancel_reaches_the_build(stagectl, slurm, standins, repo, tmp_path, watcher_lives):
    stage = standins.stage(build=f"touch {tmp_path}/building; sleep 600")
    run = stagectl.start("run", stage, "--repo", repo.path, "--out", "out")
    until((tmp_path / "building").exists)
    run.send_signal(signal.SIGTERM if watcher_lives else signal.SIGKILL)
    run.wait(30)
    stagectl("cancel", "out")
    assert stagectl.json("watch", "out", code=130)["stages"][0]["reasons"][0]["code"] == "cancelled"
    until(lambda: not slurm.jobs(), 15)


def test_a_commit_that_nothing_builds_is_refused(stagectl, standins, repo):
    done = stagectl(
        "run", standins.stage(), "--cluster", "local", "--repo", repo.path, "--commit", "HEAD", code=2
    )
    assert "would measure other code" in done.stderr


def test_an_artifact_is_fetched_and_unpacked_and_its_token_is_not_kept(stagectl, standins, tmp_path):
    (tmp_path / "engine.txt").write_text("downloaded")
    with tarfile.open(tmp_path / "build.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "engine.txt", "engine.txt")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = ("run", standins.stage(), "--cluster", "local", "--artifact")
        site = f"http://127.0.0.1:{server.server_port}"
        assert "404" in stagectl(*command, f"{site}/absent.tar", code=2).stderr
        stagectl(*command, f"{site}/build.tar.gz?token=opensesame", "--out", "out")
        server.shutdown()
    assert built(standins) == "downloaded"
    assert not [p for p in (tmp_path / "out").rglob("*") if p.is_file() and b"opensesame" in p.read_bytes()]


@pytest.mark.soak
def test_a_build_gets_only_the_variables_that_its_key_holds(stagectl, standins, repo, tmp_path, monkeypatch):
    build = f'echo "$OPT $UNPASSED $OF_STAGE $STAGECTL_COMMIT" >> {tmp_path}/builds'
    stage = standins.stage(build=f'{build}; cp engine.txt "$STAGECTL_ARTIFACT"', env={"OF_STAGE": "1"})
    profile = standins.profile(scheduler="local", pass_env=["OPT", "STANDIN_*"])
    monkeypatch.setenv("UNPASSED", "1")
    for level in ("-O0", "-O3"):
        monkeypatch.setenv("OPT", level)
        stagectl("run", stage, "--cluster", profile, "--repo", repo.path, "--commit", "HEAD")
    head = repo("rev-parse", "HEAD")
    assert (tmp_path / "builds").read_text() == f"-O0   {head}\n-O3   {head}\n"


@pytest.mark.soak
def test_a_damaged_artifact_is_built_again_but_not_one_that_a_job_added_to(
    stagectl, standins, repo, tmp_path
):
    stage = standins.stage(
        build=f'echo >> {tmp_path}/builds; cp engine.txt "$STAGECTL_ARTIFACT"',
        setup='mkdir "$STAGECTL_ARTIFACT/engine.egg-info"',
    )
    command = ("run", stage, "--cluster", "local", "--repo", repo.path, "--commit", "HEAD")
    stagectl(*command)
    stagectl(*command)
    assert (tmp_path / "builds").read_text() == "\n"
    (Path(standins.seen("gen0.server")["env"]["STAGECTL_ARTIFACT"]) / "engine.txt").write_text("damaged")
    stagectl(*command)
    assert (built(standins), (tmp_path / "builds").read_text()) == ("committed", "\n\n")


def test_an_artifact_that_changes_under_its_job_gives_no_figure(stagectl, standins, tmp_path):
    (tmp_path / "dist").mkdir()
    (tmp_path / "dist/engine.txt").write_text("old")
    stage = standins.stage(setup='echo new > "$STAGECTL_ARTIFACT/engine.txt"')
    (result,) = stagectl.json("run", stage, "--cluster", "local", "--artifact", "dist", code=4)["stages"]
    assert "has changed since the run began" in result["reasons"][0]["message"]
    assert not any(measurement["valid"] for measurement in result["measurements"])


@pytest.mark.soak
def test_an_artifact_that_is_lost_between_two_jobs_is_built_again(stagectl, standins, repo, tmp_path):
    build = f'echo >> {tmp_path}/builds; cp engine.txt "$STAGECTL_ARTIFACT"'
    purge_once = f'if mkdir {tmp_path}/purged; then rm "$STAGECTL_ARTIFACT/engine.txt"; fi'
    stage = standins.stage(build=build, setup=purge_once)
    command = ("run", stage, "--cluster", "local", "--repo", repo.path, "--commit", "HEAD")
    (result,) = stagectl.json(*command)["stages"]
    assert [attempt["outcome"] for attempt in result["attempt_list"]] == ["censored", "passed"]
    assert (built(standins), (tmp_path / "builds").read_text()) == ("committed", "\n\n")


def test_a_shared_build_cannot_tell_which_commit_it_is_for(stagectl, standins, repo, tmp_path):
    (tmp_path / "stamp.sh").write_text('git log --format=%H >"$STAGECTL_ARTIFACT/engine.txt"')
    stage = standins.stage(build=f"sh {tmp_path}/stamp.sh")
    stagectl("run", stage, "--cluster", "local", "--repo", repo.path, "--commit", "HEAD")
    (head,) = built(standins).split()
    assert head != repo("rev-parse", "HEAD")


@pytest.mark.soak
@pytest.mark.parametrize(("variable", "code"), [("PATH", 0), ("LD_LIBRARY_PATH", 0), ("OPT", 4)])
def test_a_build_that_is_resumed_in_another_shell_sees_what_its_key_holds(
    stagectl, standins, repo, home, tmp_path, monkeypatch, variable, code
):
    stage = standins.stage(build='echo "$PATH $LD_LIBRARY_PATH $OPT" >"$STAGECTL_ARTIFACT/engine.txt"')
    profile = standins.profile(scheduler="local", pass_env=["OPT", "STANDIN_*"])
    stagectl("run", stage, "--cluster", profile, "--repo", repo.path, "--out", "out")
    first = built(standins)
    # What is left is a run whose watcher died before it had submitted anything.
    for path in [*tmp_path.glob("out/**/result.json"), *tmp_path.glob("out/builds/*")]:
        path.unlink()
    for path in [*tmp_path.glob("out/stages/*/attempt-*"), home / "state/stagectl/builds"]:
        shutil.rmtree(path)
    monkeypatch.setenv(variable, "/another", prepend=":")
    said = stagectl("watch", "out", code=code).stdout
    if code:
        assert "pass_env" in said
    else:
        assert built(standins) == first


def test_a_run_that_would_write_into_its_artifact_is_refused(stagectl, standins, tmp_path):
    (tmp_path / "dist").mkdir()
    command = ("run", standins.stage(), "--cluster", "local", "--artifact", "dist", "--out", "dist/runs/one")
    assert "would change the artifact" in stagectl(*command, code=2).stderr
    assert not list((tmp_path / "dist").iterdir())


@pytest.mark.soak
def test_a_rerun_does_not_give_a_new_artifact_the_old_commit(stagectl, standins, tmp_path):
    (tmp_path / "dist").mkdir()
    command = ("run", standins.stage(setup="false"), "--cluster", "local", "--artifact", "dist")
    stagectl(*command, "--commit", "a" * 40, "--out", "out", code=3)
    stagectl("rerun", "out", code=3)
    (tmp_path / "dist/engine.txt").write_text("new")
    assert "may no longer be aaaaaaaaaaaa" in stagectl("rerun", "out", code=2).stderr
