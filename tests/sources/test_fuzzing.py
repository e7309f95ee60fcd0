"""A patch that is nearly right is refused, or carried so that a checkout gives the same tree."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from orchestrator import files
from orchestrator.errors import UserError
from orchestrator.model import codec
from orchestrator.model.stage import Source
from orchestrator.sources import Repository
from orchestrator.sources.patches import read_patch
from tests.sources.repos import Repo

PIECES = [
    b"",
    b"\n",
    b"\r\n",
    b"\0",
    b"\xff",
    b"\xff\xfe",
    b"+",
    b"-",
    b" ",
    b"9",
    b'"',
    b"../",
    b".git/",
    b"@@",
]
splices = st.lists(st.tuples(st.integers(0, 900), st.integers(0, 40), st.sampled_from(PIECES)), max_size=3)
encodings = st.sampled_from(["latin-1", "utf-8-sig", "utf-16"])


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("patches") / "repo")
    repo.commit({"code": "".join(f"line {n}\n" for n in range(9))})
    changed = {"code": "line 0\nfixed\n", "a b/é": "no newline", "blob": b"\0\xff"}
    return Repository(repo.path), repo.patch(changed).read_bytes()


@settings(max_examples=settings().max_examples // 5)  # each starts git a dozen times
@example([(56, 14, b"-"), (369, 12, b"-"), (899, 36, b"@@")], "utf-8-sig")
@given(splices, encodings)
def test_any_patch_is_carried_or_refused(sample, damage, encoding):
    repository, data = sample
    data = data.decode("latin-1").encode(encoding)
    for at, length, piece in damage:
        data = data[:at] + piece + data[at + length :]
    path = repository.root.with_name("damaged.patch")
    path.write_bytes(data)
    try:
        source = repository.identify("main", [read_patch(path)])
    except UserError as error:
        assert [problem.file for problem in error.problems] == [str(path)]
    else:
        files.write_json(path, codec.encode(source))
        changed = repository.difference(
            repository.identify("main"), codec.decode(Source, files.read_json(path))
        )
        assert changed.diff_sha256 == source.diff_sha256
        assert changed.files  # the sample is not contained, so no part of it may pass for that
