"""What goes wrong outside any one command ends with a cause and a fix, and never with exit 1."""

import json
import os
import pwd

import pytest

from orchestrator.cli import main
from orchestrator.service import status


@pytest.fixture
def without_xdg(monkeypatch):
    for name in [name for name in os.environ if name.startswith("XDG_")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    "words", [["run", "--no-such-option"], ["no-such-command"], ["status", "no-such-run"], ["logs", "-f"]]
)
def test_an_error_is_json_too_where_that_was_asked_for(capsys, words):
    assert main.execute([*words, "--json"]) == 2
    (error,) = json.loads(capsys.readouterr().out)["errors"]
    assert error["message"]
    main.execute([*words, "--", "--json"])
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("error", "code", "said"), [(MemoryError, 4, "ulimit -v"), (ZeroDivisionError, 70, "Traceback")]
)
def test_lack_of_memory_is_no_bug(monkeypatch, capsys, error, code, said):
    def fail(*_):
        raise error

    monkeypatch.setattr(status, "list_runs", fail)
    assert main.execute(["status", "--all"]) == code
    assert said in capsys.readouterr().err


def test_a_user_without_a_home_is_told_what_to_set(without_xdg, monkeypatch, capsys):
    def unknown_user(uid):
        raise KeyError(uid)

    monkeypatch.delenv("HOME")
    monkeypatch.setattr(pwd, "getpwuid", unknown_user)
    assert main.execute(["status", "--all"]) == 2
    assert "XDG_STATE_HOME" in capsys.readouterr().err


def test_a_home_that_cannot_be_written_stops_only_a_run_that_needs_it(here, without_xdg, monkeypatch):
    monkeypatch.setenv("HOME", "/proc/no-such-home")  # which not even root can make
    here.stage("a")
    refused = here.stagectl("run", "a", "--simulate", code=2)
    assert "XDG_STATE_HOME" in refused.stderr

    started = here.stagectl(*here.arguments("a", "--history", "mine.sqlite", "--detach"))
    assert "only by its folder" in started.stderr and "XDG_STATE_HOME" in started.stderr
    assert here.stagectl.json("watch", here.out)["outcome"] == "passed"
    assert len(here.stagectl.json("history", "status", "--history", "mine.sqlite")["series"]) == 1
