"""`list`, `validate` and `convert`, and the examples in their manual."""

import os
import re

import pytest

from tests.support.command import REFERENCE
from tests.support.needs import ROOT

RECIPE = """\
name: job
model: {path: tiny, container: image}
resources: {gpu_type: h100, gpus_per_node: 8, agg_nodes: 1, agg_workers: 1}
frontend: {type: trtllm_serve}
backend: {type: trtllm, trtllm_config: {aggregated: {tensor_parallel_size: 8, cuda_graph_config: null}}}
benchmark: {type: sa-bench, isl: 8, osl: 8, concurrencies: [1, 2]}
environment: {SIZE: 1e3}
"""


def test_the_shipped_stages_are_clean_and_listed(stagectl):
    assert stagectl.json("validate", "--strict", ROOT / "stages" / "gb300")["warnings"] == []
    stages = {stage["name"]: stage for stage in stagectl.json("list", "GB300-*")["stages"]}
    assert (stages[REFERENCE]["nodes"], stages[REFERENCE]["gpus"]) == (3, 12)
    assert {mode for stage in stages.values() for mode in stage["modes"]} == {"e2e", "gen_only", "ctx_only"}
    assert re.search(rf"(?m)^post-merge +12 GB300 +3 +trtllm +e2e +{REFERENCE}$", stagectl("list").stdout)


def test_validate_reports_every_kind_of_file(stagectl, folder):
    folder.stage(typo=("rounds", "round"))
    folder.write("site.yaml", "version: 1\nname: site\nscheduler: slurm\npartiton: gpu\n")
    folder.write("overlay.yaml", "version: 1\noverlays: [{match: a, biuld: make}]\n")
    folder.write("experiment.yaml", "version: 1\nname: x\nstage: a\ncontrol: {}\ntreatmnt: {}\n")
    folder.write("compose.yaml", "services: {}\n")
    found = stagectl.json("validate", code=2)
    lines = {(error["file"], error["line"]) for error in found["errors"] if "did you mean" in error["fix"]}
    assert lines == {
        (f"stages/{n}.yaml", at) for n, at in (("experiment", 5), ("overlay", 2), ("site", 4), ("small", 14))
    }
    assert "stages/small.yaml:14: error: unknown key 'round'" in stagectl("validate", code=2).stderr


def test_warnings_fail_only_with_strict(stagectl, folder):
    folder.stage(idle=("size: 4", "size: 2"))
    assert stagectl("validate").stdout == "1 valid stage, 0 errors, 1 warning\n"
    stagectl("validate", "--strict", code=2)


def test_list_goes_on_past_a_broken_file(stagectl, folder):
    folder.stage("waived: bug 3")
    folder.write("broken.yaml", "a: [")
    done = stagectl("list")
    assert "small  (waived: bug 3)" in done.stdout
    assert "broken.yaml" in done.stderr


def test_a_converted_file_plans_the_same(stagectl, tmp_path):
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    (tmp_path / "native.yaml").write_text(stagectl("convert", "recipe.yaml").stdout)
    assert stagectl.json("plan", "native.yaml") == stagectl.json("plan", "recipe.yaml")


def test_convert_replaces_no_file_unasked(stagectl, folder, tmp_path):
    folder.stage("waived: bug 3\nmatrix: {gen.workers: [1, 2]}")
    assert "--out" in stagectl("convert", "*", code=2).stderr
    stagectl("convert", "*", "--out", "native")
    edited = tmp_path / "native" / "small-workers1.yaml"
    assert "waived: bug 3" in edited.read_text()
    edited.write_text("mine")
    stagectl("convert", "*", "--out", "native", code=2)
    assert edited.read_text() == "mine"
    stagectl("convert", "*", "--out", "native", "--force")
    assert stagectl.json("validate", "native")["stages"] == ["small-workers1", "small-workers2"]


@pytest.mark.parametrize("page", ["stages", "migrating"])
def test_the_manual_s_files_are_valid(folder, page):
    examples = re.findall(
        r"```yaml\n# (\S+\.yaml)\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.S
    )
    files = [folder.write(name, text) for name, text in examples]
    assert files
    assert folder.problems() == []


def test_validate_checks_the_settings_of_the_bot(stagectl, tmp_path):
    settings = "version: 1\nrepository: acme/engine\ndirect: {cluster: local}\n"
    (tmp_path / "bot.yaml").write_text(settings)
    assert "1 other file, 0 errors" in stagectl("validate", "bot.yaml").stdout
    (tmp_path / "bot.yaml").write_text(settings + "labels: [{label: big, flags: [--postmerge]}]\n")
    assert "write one of --post-merge" in stagectl("validate", "bot.yaml", code=2).stderr


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("run GB300-12", f"plain,{REFERENCE}"),
        ("bisect GB300-12", f"plain,{REFERENCE}"),
        ("run --stages nowhere mine", "file,mine"),
        ("plan --cluster lo", "plain,local"),
        ("validate mine", "file,mine"),
        ("status out", "file,out"),
        ("compare a out", "file,out"),
    ],
)
def test_the_shell_completes_names_and_paths(stagectl, typed, offered):
    asked = {"COMP_WORDS": f"stagectl {typed}", "COMP_CWORD": str(len(typed.split()))}
    env = {**os.environ, **asked, "_STAGECTL_COMPLETE": "bash_complete"}
    assert offered in stagectl(env=env).stdout.splitlines()
