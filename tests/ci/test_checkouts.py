"""CI reads a commit as the command line reads a checkout of it, and the commit stays data."""

import json
import shutil
import subprocess

import pytest

from orchestrator.ci import partial_checkout
from orchestrator.ci.bare_clone import BareClone
from orchestrator.ci.checkouts import DefinitionPaths, temporary_checkouts
from orchestrator.ci.partial_checkout import PartialCheckout
from orchestrator.ci.selection import read_stages
from orchestrator.definitions.catalogue import Catalogue
from orchestrator.errors import UserError
from tests.ci.product import small
from tests.support.needs import corpus

WORKLOAD = """\
metadata: {model_name: tiny}
hardware: {gpus_per_node: 4}
server_configs:
  - {name: one, extra_llm_api_config_path: examples/base.cfg, client_configs: [{concurrency: 2}]}
  - {name: two, client_configs: [{concurrency: 2}]}
  - {name: three, client_configs: [{concurrency: 2}]}
"""
TESTS = [f"perf/test_perf_sanity.py::test_e2e[aggr_upload-tiny-{name}]" for name in ("one", "two", "three")]
CONDITION = {"wildcards": {"gpu": ["*gb300*"]}, "terms": {"stage": "pre_merge"}}
LIST = "l0_gb300_multi_gpus_perf_sanity"
PIPELINE = "".join(
    f'"GB300-4_GPUs-PyTorch-PerfSanity-{shard}": ["gb300-x4", "{LIST}", {shard}, 2, 4],\n' for shard in (1, 2)
)
TRTLLM = {
    "tests/scripts/perf-sanity/aggregated/tiny.yaml": WORKLOAD,
    "examples/base.cfg": "max_seq_len: 4321\n",
    "jenkins/L0_Test.groovy": PIPELINE,
    "tests/integration/defs/.test_durations": json.dumps(dict(zip(TESTS, (1, 1, 900), strict=True))),
    "tests/integration/defs/perf/_model_paths.py": 'MODEL_PATH_DICT = {\n    "tiny": "small/Tiny",\n}\n',
    f"tests/integration/test_lists/test-db/{LIST}.yml": {LIST: [{"condition": CONDITION, "tests": TESTS}]},
}
WAIVE = "perf/test_perf_sanity.py::test_e2e[aggr_upload-a] SKIP (too noisy)"
RECIPE = {
    "name": "recipe",
    "model": {"path": "tiny"},
    "resources": {"gpu_type": "h100", "gpus_per_node": 4, "agg_nodes": 1, "agg_workers": 1},
    "benchmark": {"type": "sa-bench", "isl": 128, "osl": 128, "concurrencies": "4"},
}


@pytest.fixture
def clone(product, tmp_path):
    return BareClone(tmp_path / "clone", str(product.folder), {})


def as_data(catalogue, root):
    """All that a catalogue holds, with paths that start at the checkout."""
    drafts = [[draft.document, list(draft.problems.values())] for draft in catalogue.drafts]
    return json.dumps([drafts, catalogue.problems], default=str).replace(str(root), "")


def read_in_ci(clone, stages):
    (commit,) = clone.fetch("refs/heads/main")
    with temporary_checkouts(clone, DefinitionPaths(stages)) as folders:
        return as_data(folders.stages_of_target(commit), folders.scratch / commit)


@pytest.mark.parametrize(
    ("files", "stages", "expected"),
    [
        (small("A", extends="../base.txt") | {"base.txt": "env: {FROM: above}"}, "stages", ["above"]),
        (TRTLLM, ".", ["PerfSanity-2", "small/Tiny", "4321"]),
        (TRTLLM, "tests/integration/test_lists/test-db", ["PerfSanity-2", "small/Tiny", "4321"]),
        (small("A", selector="aggr_upload-a") | {"stages/waives.txt": WAIVE}, "stages", ["too noisy"]),
        ({}, "stages/A.yaml", ['"name": "A"']),
    ],
    ids=["extends", "a TensorRT-LLM checkout", "its test lists", "waives", "one file"],
)
def test_ci_sees_what_the_command_line_sees(product, clone, files, stages, expected):
    product.commit(files)
    seen = read_in_ci(clone, stages)
    assert seen == as_data(Catalogue(product.folder / stages), product.folder)
    assert [part for part in expected if part not in seen] == []


def test_ci_sees_the_real_stages_of_tensorrt_llm(product, clone):
    shutil.copytree(corpus("trtllm"), product.folder / "perf", copy_function=shutil.copyfile)
    product.commit({})
    assert read_in_ci(clone, "perf") == as_data(Catalogue(product.folder / "perf"), product.folder)


def test_links_within_the_repository_are_followed(product, clone):
    (product.folder / "linked").symlink_to("stages")
    (product.folder / "stages/D.yaml").symlink_to("../elsewhere/stage")
    product.commit({"elsewhere/stage": json.dumps(small("D")["stages/D.yaml"])})
    seen = read_in_ci(clone, "linked")
    assert seen == as_data(Catalogue(product.folder / "linked"), product.folder)
    assert '"name": "D"' in seen


def test_workloads_behind_a_link_to_a_folder_are_found(product, clone):
    product.commit({"shared/tiny.yaml": WORKLOAD, "perf/examples/base.cfg": "max_seq_len: 4321\n"})
    (product.folder / "perf/tests/scripts/perf-sanity").mkdir(parents=True)
    (product.folder / "perf/tests/scripts/perf-sanity/aggregated").symlink_to("../../../../shared")
    product.commit({})
    seen = read_in_ci(clone, "perf")
    assert seen == as_data(Catalogue(product.folder / "perf"), product.folder)
    assert "4321" in seen


def test_only_what_is_read_is_written_and_counts_towards_the_limits(product, clone, monkeypatch):
    monkeypatch.setattr(partial_checkout, "MAX_BYTES", 50_000)
    unread = dict.fromkeys(("kernels/a.cubin", "stages/notes.md", "docs/site.yaml"), "#" * 60000)
    product.commit(unread | small("A", extends="../base.txt") | {"base.txt": "env: {FROM: above}"})
    (commit,) = clone.fetch("refs/heads/main")
    with temporary_checkouts(clone, DefinitionPaths()) as folders:
        assert not folders.stages_of_target(commit).problems
        written = {path.name for path in (folders.scratch / commit).rglob("*") if path.is_file()}
    assert written == {"A.yaml", "B.yaml", "C.yaml", "reference.yaml", "base.txt"}


def test_a_recipe_is_required_only_where_the_overlay_says_so(product, clone):
    overlay = {"version": 1, "overlays": [{"match": "recipe", "when": "pre-merge"}]}
    product.commit(
        {"recipes/r.yaml": RECIPE, "recipes/s.yaml": RECIPE | {"name": "other"}, "o.yaml": overlay}
    )
    (commit,) = clone.fetch("refs/heads/main")
    with read_stages(clone, DefinitionPaths("recipes", "o.yaml"), commit, commit) as selector:
        assert list(selector.required()) == [each.stage.name for each in selector.choose({})] == ["recipe"]


def test_a_recipe_leaves_the_files_of_its_checkout_to_the_profile(product, clone):
    recipe = RECIPE | {"environment": {"TABLE": "/configs/table.json"}}
    client = "src/srtctl/benchmarks/scripts/sa-bench/benchmark_serving.py"
    product.commit({"recipes/r.yaml": recipe, "configs/table.json": {}, client: ""})
    (commit,) = clone.fetch("refs/heads/main")
    with read_stages(clone, DefinitionPaths("recipes"), commit, commit) as selector:
        (composed,) = selector.choose({"stage_list": ["recipe"]})
    assert not composed.stage.cases[0].mounts
    assert "SA_BENCH_DIR" not in json.dumps(composed.stage.document)


def test_a_stage_that_needs_a_file_of_the_checkout_is_listed_and_cannot_run(product, clone):
    product.commit(small("A", model="./weights"))
    (commit,) = clone.fetch("refs/heads/main")
    with read_stages(clone, DefinitionPaths(), commit, commit) as selector:
        assert [composed.stage.name for composed in selector.matching(["A"])] == ["A"]
        with pytest.raises(UserError, match="which the cluster cannot see"):
            selector.choose({"stage_list": ["A"]})


def test_an_overlay_may_match_a_workload_that_no_list_names(product, clone):
    unlisted = {"tests/scripts/perf-sanity/aggregated/other.yaml": WORKLOAD}
    overlay = {"version": 1, "overlays": [{"match": "aggr_upload-other-two", "limits": {"total": "1h"}}]}
    product.commit(TRTLLM | unlisted | {"overlay.yaml": overlay})
    (commit,) = clone.fetch("refs/heads/main")
    paths = DefinitionPaths("tests/integration/test_lists/test-db", "overlay.yaml")
    with read_stages(clone, paths, commit, commit) as selector:
        (composed,) = selector.choose({"stage_list": ["aggr_upload-other-two"]})
    assert composed.stage.limits.total == 3600


def test_a_misnamed_folder_is_not_replaced_by_the_shipped_stages(clone):
    with pytest.raises(UserError, match="has no folder of stages stagse"):
        read_in_ci(clone, "stagse")


@pytest.mark.parametrize("how", ["absolute", "relative", "through another link"])
def test_a_link_that_leads_outside_shows_nothing(product, clone, tmp_path, how):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/secret.yaml").touch()
    (product.folder / "up").symlink_to("..")
    targets = {
        "absolute": tmp_path / "private",
        "relative": "../private",
        "through another link": "up/private",
    }
    (product.folder / "link").symlink_to(targets[how])
    product.commit({})
    PartialCheckout(clone, *clone.fetch("refs/heads/main"), tmp_path / "checkout")
    assert (tmp_path / "checkout/link").is_symlink()
    assert not (tmp_path / "checkout/link").exists()


@pytest.mark.parametrize("start", ["", "./" + "../" * 20])
def test_a_script_outside_the_repository_is_not_copied_into_a_stage(product, clone, tmp_path, start):
    (tmp_path / "private.sh").write_text("the agent's own")
    product.commit(small("A", precheck=f"{start}{tmp_path}/./private.sh"))
    seen = read_in_ci(clone, "stages")
    assert ("lies outside the repository" in seen, "the agent's own" in seen) == (True, False)


def test_attributes_start_no_filter_and_change_no_file(product, clone, tmp_path, monkeypatch):
    attributes = "*.txt filter=site ident eol=crlf\n*.cfg working-tree-encoding=UTF-16LE\n"
    product.commit({"a.txt": "$Id$\n", "b.cfg": "text\n"})
    (product.folder / ".gitattributes").write_text(attributes)
    product.git("add", ".gitattributes")
    product.git("commit", "-qm", "attributes")
    (tmp_path / "gitconfig").write_text(f'[filter "site"]\nsmudge = touch {tmp_path}/marker\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    checkout = PartialCheckout(clone, *clone.fetch("refs/heads/main"), tmp_path / "checkout")
    checkout.provide_all(checkout.root, (".gitattributes", ".txt", ".cfg"))
    assert not (tmp_path / "marker").exists()
    assert (tmp_path / "checkout/a.txt").read_bytes() == b"$Id$\n"
    assert (tmp_path / "checkout/b.cfg").read_bytes() == b"text\n"


@pytest.mark.parametrize("name", ["..", ".git"])
def test_a_name_that_leads_out_of_the_checkout_is_refused(product, clone, tmp_path, name):
    entry = f"040000 tree {product.git('rev-parse', 'main:stages')}\t{name}\n"
    tree = subprocess.check_output(["git", "-C", product.folder, "mktree"], input=entry, text=True).strip()
    product.git("update-ref", "refs/heads/odd", product.git("commit-tree", "-m", "odd", tree))
    with pytest.raises(UserError, match="cannot be checked out"):
        PartialCheckout(clone, *clone.fetch("refs/heads/odd"), tmp_path / "checkout")
    assert not list(tmp_path.glob("A.yaml")) + list(tmp_path.glob("checkout/*/A.yaml"))


@pytest.mark.parametrize("limit", ["MAX_FOLDERS_AND_LINKS", "MAX_FILES", "MAX_BYTES"])
def test_a_commit_over_a_limit_is_refused_before_its_files_are_written(clone, monkeypatch, limit):
    monkeypatch.setattr(partial_checkout, limit, 0)
    (commit,) = clone.fetch("refs/heads/main")
    with temporary_checkouts(clone, DefinitionPaths()) as folders:
        with pytest.raises(UserError, match="more than"):
            folders.stages_of_head(commit)
        assert not list(folders.scratch.rglob("*.yaml"))
