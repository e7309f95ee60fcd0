"""The folders in the user's home, and locks whose files are removed."""

import pwd
import threading

import pytest

from orchestrator import locks, places, threads
from orchestrator.errors import UserError


@pytest.fixture
def without_xdg(monkeypatch):
    for name in ("CONFIG", "DATA", "STATE"):
        monkeypatch.delenv(f"XDG_{name}_HOME")


@pytest.mark.parametrize("place", [places.config_home, places.data_home, places.state_home])
def test_a_user_without_a_home_is_told_which_variables_to_set(without_xdg, monkeypatch, place):
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    with pytest.raises(UserError, match=r"(?s)no home folder.*XDG_STATE_HOME"):
        place()


def test_the_fix_for_a_path_names_the_variables_that_would_move_it(without_xdg, monkeypatch):
    monkeypatch.setenv("HOME", "/no/home")
    assert "XDG_STATE_HOME, XDG_DATA_HOME, XDG_CONFIG_HOME" in places.fix_for("/no")
    assert "or XDG_DATA_HOME, to" in places.fix_for("/no/home/.local/share/stagectl/history.sqlite")
    assert places.fix_for("/no/home/stage.yaml") == places.fix_for(None) == ""


def test_whoever_waited_for_a_lock_that_was_removed_holds_a_new_one(tmp_path, monkeypatch):
    path, opened, real_flock = tmp_path / "build/.lock", threading.Event(), locks.fcntl.flock

    def flock(file, how):
        opened.set()
        real_flock(file, how)

    def wait_for_it():
        with locks.holding(path, wait=True):
            return locks.is_held(path)

    with locks.holding(path, wait=True):
        monkeypatch.setattr(locks.fcntl, "flock", flock)
        waiter = threads.start(wait_for_it)
        assert opened.wait(60)
        path.parent.rename(tmp_path / "discarded")
    assert waiter.result(60)
