"""Which names count as moved, between what a folder stored and what they stand for now."""

from types import SimpleNamespace

import pytest

from orchestrator.errors import UserError
from orchestrator.model.cluster import Cluster
from orchestrator.model.contents import Contents
from orchestrator.model.stage import Case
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


def test_an_image_without_an_id_is_never_planned_for_a_run():
    case = Case("case", "trtllm", "model", {}, (), image="/elsewhere/engine.sqsh")
    stages = [SimpleNamespace(waived=None, cases=[case])]
    cluster = Cluster("site", scheduler="slurm")
    contents.refuse_unresolved(stages, Contents(images={case.image: OLD}), cluster)
    with pytest.raises(UserError, match="is not the one"):
        contents.refuse_unresolved(stages, Contents(images={"/here/engine.sqsh": OLD}), cluster)
