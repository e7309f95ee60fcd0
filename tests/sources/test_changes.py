"""Any part of a commit can be taken back by a patch that plain `git apply` takes."""

import itertools

import pytest

from orchestrator.sources import Repository
from orchestrator.sources.patches import Patch
from tests.sources.repos import Repo


def numbered(changed=()):
    return "".join(f"line {number}{'!' if number in changed else ''}\n" for number in range(40))


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


def tree_without(repo, commit, chosen):
    """The tree that git makes of the patch, which must be the one that a probe would build."""
    repository = Repository(repo.path)
    patch = repository.taking_back(commit, chosen)
    repo.git("reset", "--hard", commit)
    repo.git("apply", "--index", stdin=patch.encode(errors="surrogateescape"))
    tree = repo.git("write-tree")
    assert repository.carry(commit, [Patch("back", patch)])[0].tree == tree
    return tree


def test_edits_that_git_shows_in_one_hunk_are_taken_back_apart(repo):
    parent = repo.commit({"a": numbered()})
    culprit = repo.commit({"a": numbered([2, 5, 30])})
    repo.git("config", "diff.interHunkContext", "50")
    repo.git("config", "color.ui", "always")
    changes = Repository(repo.path).changes_between(parent, culprit)
    assert [change.hunk for change in changes] == [1, 1, 2]
    tree_without(repo, culprit, [changes[1]])
    assert (repo.path / "a").read_text() == numbered([2, 30])


def test_every_kind_of_change_is_taken_back_alone_and_with_all_others(repo):
    (repo.path / "link").symlink_to("a")
    before = {
        "moved": numbered(),
        "gone": "x\n",
        "binary": b"\0\1",
        "script": "true\n",
        "é b": b"caf\xe9\r\n1\r\nend",
        "grows": "1\n2\n",
    }
    parent = repo.commit(before)
    for name in ("moved", "gone", "link"):
        (repo.path / name).unlink()
    (repo.path / "link").symlink_to("b")
    (repo.path / "script").chmod(0o755)
    after = {
        "sub/renamed": numbered([7]),
        "new": "",
        "binary": b"\0\2",
        "é b": b"tea\r\n1\r\nend\r\n",
        "grows": "0\n1\n2\n3\n",
    }
    culprit = repo.commit(after)
    changes = Repository(repo.path).changes_between(parent, culprit)
    assert {path: len(list(its)) for path, its in itertools.groupby(change.path for change in changes)} == {
        **dict.fromkeys(("binary", "gone", "link", "new", "script"), 1),
        **dict.fromkeys(("grows", "sub/renamed", "é b"), 2),
    }
    assert tree_without(repo, culprit, changes) == repo.git("rev-parse", f"{parent}^{{tree}}")
    trees = {tree_without(repo, culprit, [change]) for change in changes}
    assert len(trees - {repo.git("rev-parse", f"{culprit}^{{tree}}")}) == len(changes)
