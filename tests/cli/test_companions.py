"""status, watch, logs, cancel, clean and Ctrl-C, from other shells than the run's own."""

import json
import os
import pty
import select
import signal
import subprocess
import time

import pytest

from tests.runs.scene import REPORTS, processes_in, summary
from tests.support.command import until


def test_a_detached_run_is_followed_to_its_end_from_other_processes(here):
    here.stage("a", held=True)
    started = here.stagectl.json(*here.arguments("a", "--detach"))
    here.reaches("a", "setup")
    status = here.stagectl.json("status")
    assert (status["id"], status["state"], status["stages"][0]["state"]) == (
        started["id"],
        "running",
        "setup",
    )
    follower = here.stagectl.start("logs", "-f", "--step", "agg*", stdout=subprocess.PIPE, text=True)
    here.release()
    assert here.stagectl.json("watch", started["id"])["outcome"] == "passed"
    followed = follower.communicate(timeout=60)[0]
    assert "agg0.0: " in followed
    assert followed == here.stagectl("logs", "--step", "agg0").stdout
    assert here.stagectl("logs", "--step", "agg0", "--rank", 0, "-n", 2).stdout.count("\n") == 2
    (log,) = here.stagectl.json("logs", "--step", "agg0", "--rank", 0)["logs"]
    assert (log["stage"], log["log"]) == ("a", "stages/a/attempt-1/case-1/logs/agg0.0.log")
    assert "".join(f"agg0.0: {line}\n" for line in log["lines"]) == followed
    assert "no stage of the run" in here.stagectl("logs", "-f", "--stage", "b", code=2).stderr
    assert here.stagectl.json("cancel") == {"version": 1, "cancelled": []}
    (listed,) = here.stagectl.json("status", "--all")["runs"]
    assert (listed["state"], listed["outcome"]) == ("over", "passed")
    assert here.stagectl.json(*here.arguments("a", "--detach")) == {"version": 1, **listed}


@pytest.mark.soak
def test_a_watch_that_took_over_says_that_it_leaves_the_run_unwatched(here):
    here.stage("a", held=True)
    first = here.start("a", "--history", "kept.sqlite")
    here.reaches("a", "setup")
    first.kill()
    first.wait()
    watch = here.stagectl.start("watch", "--json", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    watch.stderr.readline()
    watch.terminate()
    assert json.loads(watch.communicate(timeout=60)[0])["state"] == "unwatched"
    here.release()
    here.run("a")
    assert (here.folder / "kept.sqlite").exists()  # attaching keeps the run's own history


@pytest.mark.soak
def test_a_folder_that_holds_something_else_is_left_alone(here):
    here.stage("a", waived="so that nothing has to run")
    here.stage("b")
    here.out.mkdir()
    (here.out / "summary.md").write_text("mine")
    assert "would overwrite" in here.stagectl(*here.arguments(), code=2).stderr
    (here.out / "summary.md").unlink()
    here.run()
    before = {path: path.read_bytes() for path in here.out.rglob("*") if path.is_file()}
    refused = here.stagectl(*here.arguments("*", "--set", "benchmark.rounds=2"), code=2)
    assert "different run" in refused.stderr
    here.run()
    assert before == {path: path.read_bytes() for path in here.out.rglob("*") if path.is_file()}


@pytest.mark.soak
def test_cancel_by_tag_needs_no_watcher_and_clean_spares_what_is_live(here, home):
    here.stage("a", held=True)
    runs = home / "state" / "stagectl" / "runs"
    site = ("run", "a", "--simulate", "--cluster", "cluster.yaml")
    for name in ("old", "new"):
        here.out = runs / name
        watcher = here.stagectl.start(*site, "--run-id", name, "--tag", f"pr-{name}")
        here.reaches("a", "setup")
        watcher.kill()
    assert "stagectl watch new" in here.stagectl("status").stdout
    (here.folder / "old").mkdir()  # a folder that holds no run does not hide an id
    assert here.stagectl.json("cancel", "--tag", "pr-old")["cancelled"] == ["old"]
    assert all((runs / "old" / name).exists() for name in REPORTS)
    assert not processes_in(runs / "old")
    assert processes_in(runs / "new")
    assert summary(here.stagectl.json("watch", "old", code=130)["stages"][0])[1] == "cancelled"
    assert here.stagectl.json("clean")["removed"] == []
    for name in ("old", "new"):
        os.utime(runs / name, (time.time() - 120,) * 2)
    assert here.stagectl.json("clean", "--older-than", "1m")["removed"] == [str(runs / "old")]
    assert [path.name for path in runs.iterdir()] == ["new"]


@pytest.mark.soak
def test_sigterm_is_answered_in_the_middle_of_a_verdict(here):
    """A pipe in the place of a file blocks the judge, as a huge log or a hung file system would."""
    here.stage("a", held=True)
    here.stage("b", setup="sleep 1000")
    first = here.start()
    here.reaches("a", "setup")
    here.reaches("b", "setup")
    first.kill()
    here.release()
    until((here.attempt("a") / "end.json").exists)
    (events := here.attempt("a") / "events.jsonl").unlink()
    os.mkfifo(events)
    second = here.start()
    with events.open("w"):  # returns once the judge has begun to read
        second.terminate()
        stages = here.finish(second, 130)
    assert "no time to read the logs" in stages["a"]["reasons"][0]["message"]
    assert stages["b"]["reasons"][0]["message"].endswith("SIGTERM")
    assert not processes_in(here.out)


@pytest.mark.parametrize("command", ["status", "watch", "logs", "cancel", "rerun"])
def test_an_unknown_run_is_an_error(stagectl, command):
    assert "status --all" in stagectl(command, "no-such-run", code=2).stderr


class Terminal:
    def __init__(self, scene):
        self._fd, other = pty.openpty()
        env = {**os.environ, "TERM": "xterm"}
        self.process = scene.start(stdin=other, stderr=other, env=env)
        os.close(other)

    def shows(self, text):
        seen, deadline = b"", time.monotonic() + 60
        while text.encode() not in seen:
            assert time.monotonic() < deadline, seen[-500:]
            seen += os.read(self._fd, 65536) if select.select([self._fd], [], [], 0.1)[0] else b""

    def interrupt(self, answer):
        self.process.send_signal(signal.SIGINT)
        self.shows("[d]etach")
        os.write(self._fd, answer.encode() + b"\n")


def test_ctrl_c_on_a_terminal_asks_and_can_keep_detach_or_cancel(here):
    here.stage("a", held=True)
    first = Terminal(here)
    first.shows("setup, job")
    first.interrupt("k")
    first.shows("setup, job")
    first.interrupt("d")
    assert first.process.wait(60) == 0
    until(lambda: here.stagectl.json("status")["state"] == "running")
    second = Terminal(here)
    second.shows("setup, job")
    second.interrupt("c")
    assert second.process.wait(60) == 130
    assert (summary(here.results()["a"])[1], here.results()["a"]["attempts"]) == ("cancelled", 1)
