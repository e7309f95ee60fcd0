"""A patch gives its author's tree, counts as contained, or is refused."""

import re

import pytest

from orchestrator.errors import UserError
from orchestrator.sources import Repository, check_out, identify
from orchestrator.sources.patches import Patch
from tests.sources.repos import Repo

BODY = "".join(f"    {call}()\n" for call in ("lock", "check", "prepare", "transfer", "finish", "unlock"))
SEND, RECEIVE = f"def send():\n{BODY}\n", f"def receive():\n{BODY}\n"
FIXED = SEND.replace("    transfer", "    synchronize()\n    transfer")
IMPORTS = "import a\nimport b\n\n"


def without_blobs(text):
    return re.sub(r"(?m)^index .*\n", "", text)


def plain(text):
    """As `diff -u` writes it."""
    return re.sub(r"(?m)^(index|diff) .*\n|(?<= @@) .*", "", text)


FORMS = {
    "git": ([], str),
    "no-prefix": (["--no-prefix"], str),
    "U0": (["-U0"], str),
    "U1": (["-U1"], str),
    "no-blobs": ([], without_blobs),
    "plain": ([], plain),
    "plain-no-prefix": (["--no-prefix"], plain),
}


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


def diff(repo, *options):
    path = repo.path.parent / "change.patch"
    repo.git("diff", "--binary", f"--output={path}", *options, "HEAD~", "HEAD")
    return path.read_bytes().decode(errors="surrogateescape")


def carried(repo, commit, text):
    """What becomes of the patch, and the tree, which a checkout must be able to make again."""
    repository = Repository(repo.path)
    source, (outcome,) = repository.carry(commit, [Patch("fix", text)])
    repository.difference(source, source)
    return outcome.fit, source.tree


def tree_with(repo, code):
    return repo.git("rev-parse", repo.commit({"src/code.py": code}) + "^{tree}")


@pytest.mark.parametrize("form", FORMS)
def test_a_fix_stays_in_its_function(repo, form):
    options, rewrite = FORMS[form]
    repo.commit({"src/code.py": SEND + RECEIVE})
    repo.commit({"src/code.py": FIXED + RECEIVE})
    text = rewrite(diff(repo, *options))
    other = SEND.replace("transfer", "copy")
    for code, fit, outcome in [
        (SEND + RECEIVE, "applied", FIXED + RECEIVE),
        (IMPORTS + SEND + RECEIVE, "applied", IMPORTS + FIXED + RECEIVE),
        (IMPORTS * 3 + SEND + RECEIVE, "applied", IMPORTS * 3 + FIXED + RECEIVE),
        (FIXED + RECEIVE, "contained", FIXED + RECEIVE),
        (IMPORTS + FIXED + RECEIVE, "contained", IMPORTS + FIXED + RECEIVE),
        (other + RECEIVE, "conflict", other + RECEIVE),
        (RECEIVE, "conflict", RECEIVE),
    ]:
        expected = tree_with(repo, outcome)
        assert carried(repo, repo.commit({"src/code.py": code}), text) == (fit, expected), code


def test_a_patch_from_another_repository_needs_one_plain_place(repo, tmp_path):
    theirs = Repo(tmp_path / "theirs")
    theirs.commit({"src/code.py": SEND})
    theirs.commit({"src/code.py": FIXED})
    text = diff(theirs)
    shifted = repo.commit({"src/code.py": IMPORTS + SEND})
    assert carried(repo, shifted, text) == ("applied", tree_with(repo, IMPORTS + FIXED))
    assert carried(repo, "HEAD", text)[0] == "contained"
    assert carried(repo, shifted, diff(theirs, "-U0"))[0] == "conflict"
    unrelated = Repo(tmp_path / "unrelated")
    for code in (IMPORTS + FIXED + RECEIVE, RECEIVE):
        assert carried(unrelated, unrelated.commit({"src/code.py": code}), text)[0] == "conflict"


@pytest.mark.parametrize("options", [[], ["--no-prefix"], ["-U0"], ["-C", "--find-copies-harder"]], ids=str)
def test_every_kind_of_change_gives_its_authors_tree(repo, options):
    lines = "".join(f"line {n}\n" for n in range(30))
    first = {"a/code": SEND, "é old": lines, "gone": "x\n", "tool": "t\n", "blob": b"\0a", "top": "1\n2"}
    base = repo.commit(first)
    (repo.path / "gone").unlink()
    (repo.path / "é old").unlink()
    (repo.path / "tool").chmod(0o755)
    changed = {"a/code": FIXED, "a/copy": SEND + "more\n", "src/new": "n\n", "empty": "", "top": "0\n1\n3"}
    repo.commit({**changed, "é new": lines + "end\n", "blob": b"\0b"})
    tree = repo.git("rev-parse", "HEAD^{tree}")
    assert carried(repo, base, diff(repo, *options)) == ("applied", tree)
    assert carried(repo, "HEAD", diff(repo, *options)) == ("contained", tree)


def test_a_series_is_carried_commit_by_commit(repo, tmp_path):
    theirs = Repo(tmp_path / "theirs")
    for one in (repo, theirs):
        one.commit({"src/code.py": SEND + RECEIVE})
    theirs.commit({"src/code.py": FIXED + RECEIVE})
    theirs.commit({"src/code.py": FIXED + RECEIVE.replace("check", "verify")})
    (tmp_path / "series").write_text(theirs.git("format-patch", "--stdout", "-2") + "\n")
    source = identify(
        repo.path, repo.commit({"src/code.py": IMPORTS + SEND + RECEIVE}), [tmp_path / "series"]
    )
    check_out(source, tmp_path / "copy")
    expected = IMPORTS + FIXED + RECEIVE.replace("check", "verify")
    assert (tmp_path / "copy/src/code.py").read_text() == expected


@pytest.mark.parametrize("line", ["Only in b: new", "Binary files a/x and b/x differ"])
def test_a_patch_that_leaves_a_change_out_is_refused(repo, line):
    repo.commit({"code": SEND})
    repo.commit({"code": FIXED})
    with pytest.raises(UserError, match="does not hold"):
        Repository(repo.path).identify("HEAD~", [Patch("fix", f"{plain(diff(repo))}{line}\n")])
