"""An input that would have no effect is refused before anything is submitted."""

import pytest
import yaml

from orchestrator.errors import UserError
from orchestrator.model.result import Origin
from orchestrator.service import inputs
from orchestrator.service.inputs import Definitions, RunRequest, SourceChoice, StageChoice
from tests.sources.repos import Repo

STAGE = {
    "version": 1,
    "name": "small",
    "hardware": {"gpu": "GB300", "gpus_per_node": 1},
    "engine": "trtllm",
    "model": "org/model",
    "agg": {"workers": 1},
    "benchmark": {"concurrency": 4, "input_tokens": 16, "output_tokens": 16},
    "image": "./base.sqsh",
}


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "stage.yaml").write_text(yaml.safe_dump(STAGE))
    repo = Repo(tmp_path / "repo")
    repo.commit({"code": "old\n"})
    repo.patch({"code": "new\n"})

    def plan(origin=None, cluster="slurm", sets=("build=make",), **source):
        request = RunRequest(
            StageChoice(("stage.yaml",)),
            SourceChoice(**source),
            cluster,
            origin=origin or Origin(),
            definitions=Definitions(sets=sets),
        )
        warnings = []
        inputs.plans(request, warnings.append)
        return "\n".join(map(str, warnings))

    return plan


@pytest.mark.parametrize("origin", [Origin(branch="main"), Origin(pull_request="7")])
def test_a_build_is_skipped_only_for_an_artifact_or_a_given_image(plan, origin):
    with pytest.raises(UserError, match="small would skip its `build`"):
        plan(origin)
    with pytest.raises(UserError, match="runs no containers"):
        plan(origin, cluster="local", image="./built.sqsh")
    plan()
    plan(origin, sets=())
    plan(origin, repo="repo")
    plan(origin, artifact="repo")
    plan(origin, image="./built.sqsh")


@pytest.mark.parametrize("name", ["repo", "commit", "artifact", "image"])
def test_an_empty_value_is_refused(plan, name):
    with pytest.raises(UserError, match=f"--{name} is empty"):
        plan(**{name: ""})


def test_changes_that_nothing_builds_are_refused(plan, tmp_path):
    with pytest.raises(UserError, match="--patch would have no effect"):
        plan(repo="repo", artifact="repo", patches=("change.patch",))
    (tmp_path / "repo/code").write_text("edited\n")
    with pytest.raises(UserError, match="no effect beside --artifact"):
        plan(repo="repo", artifact="repo")
    with pytest.raises(UserError, match="uncommitted edits would have no effect"):
        plan(repo="repo", sets=())
    plan(repo="repo", artifact="repo", commit="HEAD")


def test_edits_and_untracked_files_are_announced(plan, tmp_path):
    (tmp_path / "repo/code").write_text("edited\n")
    (tmp_path / "repo/notes").write_text("x")
    said = plan(repo="repo")
    assert "feeds no baseline" in said
    assert "left out: notes" in said
    assert not plan(repo="repo", commit="HEAD")
