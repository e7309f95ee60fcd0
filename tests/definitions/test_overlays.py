"""Which patterns of an overlay are taken, and which are refused as slips."""

import pytest

from orchestrator.definitions.native.drafts import Draft
from orchestrator.definitions.selection import build_all
from orchestrator.errors import UserError
from tests.definitions.conftest import Folder
from tests.definitions.trtllm.test_checkout import DISAGGREGATED


@pytest.fixture
def overlay(tmp_path):
    def write(match):
        file = tmp_path / "overlay.yaml"
        file.write_text(
            f"version: 1\noverlays:\n  - {{match: '*'}}\n  - {{match: {match}, gate: {{reference: 5}}}}\n"
        )
        return file

    return write


@pytest.fixture(autouse=True)
def catalogue(folder):
    folder.stage(name="first")
    folder.stage("cases: [{selector: one}, {selector: two}]", name="second")


@pytest.mark.parametrize("match", ["frist", "'frist*'", "[second, frist]"])
def test_a_pattern_that_matches_nothing_is_refused(folder, overlay, match):
    file = overlay(match)
    with pytest.raises(UserError) as error:
        folder.select("first", overlay=file)
    (problem,) = error.value.problems
    assert (problem.file, problem.line) == (str(file), 4)
    assert "did you mean 'first'?" in problem.fix


@pytest.mark.parametrize("match", ["second", "two", "'sec*'"])
def test_a_stage_that_is_only_not_selected_is_no_slip(folder, overlay, match):
    assert folder.one("first", overlay=overlay(match)).cases[0].gates[0].reference is None


@pytest.mark.parametrize(("match", "reference"), [("named", 5), ("neighbour", None), ("first", None)])
def test_a_named_file_adds_itself_and_its_neighbours_to_the_catalogue(
    folder, overlay, tmp_path, match, reference
):
    elsewhere = Folder(tmp_path / "elsewhere")
    elsewhere.stage(name="neighbour")
    stage = folder.one(elsewhere.stage(name="named"), overlay=overlay(match))
    assert stage.cases[0].gates[0].reference == reference


def test_another_mode_of_a_workload_is_no_slip(folder, overlay):
    file = folder.write("w.yaml", DISAGGREGATED)
    assert folder.one(file, overlay=overlay("'*-gen_only-w'")).name == "disagg_upload-e2e-w"
    with pytest.raises(UserError, match="matches no stage"):
        folder.one(file, overlay=overlay("'*-gen_olny-w'"))


def test_a_name_of_digits_is_matched_as_it_was_typed(folder, overlay):
    folder.stage(name="007")
    assert folder.one("007", overlay=overlay("007")).cases[0].gates[0].reference == 5


def test_the_stored_stage_of_a_run_is_known_too(folder, overlay):
    stored = [Draft({**folder.one("first").document, "name": "gone"}, "gone")]
    (stage,), _ = build_all(stored, overlay=overlay("gone"), stages_dir=folder.path)
    assert stage.cases[0].gates[0].reference == 5
    with pytest.raises(UserError, match="matches no stage"):
        build_all(stored, overlay=overlay("goen"), stages_dir=folder.path)


@pytest.mark.parametrize("command", ["list", "validate", "plan", "convert", "run"])
def test_every_command_refuses_the_slip(stagectl, folder, overlay, command):
    done = stagectl(command, "first", "--stages", folder.path, "--overlay", overlay("frist"), code=2)
    assert "overlay.yaml:4: error: the overlay's pattern 'frist' matches no stage" in done.stderr
