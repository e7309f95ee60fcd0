"""Which names count as moved, between what a folder stored and what they stand for now."""

import pytest

from orchestrator.model.contents import Contents
from orchestrator.runs.prepare import contents

OLD, NEW = "sha256:" + "a" * 64, "sha256:" + "b" * 64


@pytest.mark.parametrize(
    ("before", "now", "certain"),
    [
        ({"tag": OLD}, {"tag": OLD}, []),
        ({"/one/a.sqsh": OLD}, {"/other/a.sqsh": OLD}, []),
        ({"tag": OLD}, {"tag": NEW}, [True]),
        ({"/one/a.sqsh": OLD}, {"/other/a.sqsh": NEW}, [True]),
        ({"a": OLD, "b": NEW}, {"a": NEW, "b": OLD}, [True, True]),
        ({"tag": "import:1"}, {"tag": "import:2"}, [False]),
        ({"tag": OLD}, {"tag": "import:2"}, [False]),
        (None, {"tag": OLD}, [False]),
        (None, {}, []),
    ],
)
def test_a_move_is_certain_only_between_two_contents(before, now, certain):
    stored = None if before is None else Contents(images=before)
    assert [move.is_certain for move in contents.moves(stored, Contents(images=now))] == certain
