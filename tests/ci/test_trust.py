"""What a pull request can change of a stage, and what it cannot."""

import pytest

from orchestrator.ci.bare_clone import BareClone
from orchestrator.ci.checkouts import DefinitionPaths
from orchestrator.ci.selection import read_stages
from orchestrator.errors import UserError
from tests.ci.product import SMALL, small
from tests.support.command import REFERENCE

RULE = {"name": "ready", "role": "agg", "log": "startup complete"}


@pytest.fixture
def compose(product, tmp_path):
    """The stages that the flags select for a pull request with these files, and the required ones."""

    def composed(files, paths=None, **flags):
        product.propose(files)
        clone = BareClone(tmp_path / "clone", str(product.folder), {})
        commits = clone.fetch("refs/heads/main", "refs/pull/1/head")
        with read_stages(clone, paths or DefinitionPaths(), *commits) as selector:
            return {item.stage.name: item for item in selector.choose(flags)}, selector.required()

    return composed


def test_only_the_workload_is_the_pull_requests(product, compose):
    product.commit(small("A", evidence=[RULE]))
    lenient = {
        "gate": False,
        "when": "on-demand",
        "waived": "no",
        "limits": {"total": "99h"},
        "mounts": ["/:/host"],
    }
    workload = {"benchmark": SMALL["benchmark"] | {"rounds": 3}, "agg": SMALL["agg"] | {"shutdown_log": "."}}
    chosen, required = compose(small("A", **lenient, **workload) | {"stages/B.yaml": None})
    stage = chosen["A"].stage
    case = stage.cases[0]
    assert list(chosen) == list(required) == ["A", "B"]
    assert (case.loads[0].rounds, case.gates[0].reference, case.evidence[0].name) == (3, 100, "ready")
    assert (stage.limits.total, stage.waived, case.mounts, case.roles["agg"].shutdown_log) == (
        1800,
        None,
        (),
        None,
    )
    assert (chosen["A"].changed_workload, chosen["B"].changed_workload) == (True, False)
    assert not compose(small("A", **lenient))[0]["A"].changed_workload
    assert "benchmark.rounds: unset -> 3" in chosen["A"].differences
    assert 'limits.total: stays "30m"; ignored: "99h"' in chosen["A"].differences


def test_a_case_cannot_be_dropped_or_lose_its_gate(product, compose):
    product.commit(small("A", cases=[{"selector": "one"}, {"selector": "two"}]))
    files = small("A", cases=[{"selector": "two", "gate": False, "env": {"X": "1"}}, {"selector": "three"}])
    cases = compose(files)[0]["A"].stage.cases
    assert [(c.selector, c.env, len(c.gates)) for c in cases] == [("one", {}, 1), ("two", {"X": "1"}, 1)]
    chosen, required = compose(files, stage_list=["two"])
    assert (len(chosen["A"].stage.cases), len(required["A"].stage.cases)) == (1, 2)


def test_a_new_stage_runs_by_name_under_the_targets_overlay(product, compose):
    product.commit({"ci/overlay.yaml": {"version": 1, "overlays": [{"match": "*", "evidence": [RULE]}]}})
    files = small("N", mounts=["/:/host"]) | {"ci/overlay.yaml": {"version": 1, "overlays": []}}
    chosen, required = compose(files, DefinitionPaths(overlay="ci/overlay.yaml"), extra_stage=["N"])
    case = chosen["N"].stage.cases[0]
    assert (list(chosen), list(required)) == (["A", "B", "N"], ["A", "B"])
    assert (case.mounts, case.gates[0].reference, case.evidence[0].name) == ((), None, "ready")


def test_a_waived_stage_is_not_required_and_runs_by_name(product, compose):
    product.commit(small("B", waived="a known bug"))
    assert [list(part) for part in compose({})] == [["A"], ["A"]]
    assert list(compose({}, stage_list=["B"])[0]) == ["B"]


def test_a_broken_file_of_the_target_cannot_pass_and_blocks_no_other_stage(product, compose):
    product.commit({"stages/B.yaml": "name: [\n"})
    chosen, required = compose({"notes.txt": "a change"}, stage_list=["A"])
    assert (list(chosen), required["the stages of B.yaml"]) == (["A"], None)


def test_a_file_that_the_pull_request_broke_is_refused(compose):
    with pytest.raises(UserError, match=r"^stages/B.yaml:\d+: error"):
        compose({"stages/B.yaml": "name: [\n"}, stage_list=["A"])


def test_a_workload_is_the_pull_requests_wherever_its_file_lies(product, compose):
    product.commit({"common/env.inc": "env: {X: '1'}\n"} | small("A", extends="../common/env.inc"))
    composed = compose({"common/env.inc": "env: {X: '2'}\n"})[0]["A"]
    assert (composed.stage.cases[0].env, composed.changed_workload) == ({"X": "2"}, True)


def test_the_overlay_must_match_stages_of_the_target_whatever_the_pull_request_holds(product, compose):
    paths = DefinitionPaths(overlay="overlay.yaml")
    product.commit({"overlay.yaml": {"version": 1, "overlays": [{"match": "C", "evidence": [RULE]}]}})
    assert list(compose({"stages/C.yaml": None}, paths, stage_list=["A"])[0]) == ["A"]
    product.commit({"overlay.yaml": {"version": 1, "overlays": [{"match": "Typo", "evidence": [RULE]}]}})
    with pytest.raises(UserError, match=r"^overlay.yaml:\d+: error: .*'Typo' matches no stage"):
        compose(small("Typo"), paths, stage_list=["A"])


@pytest.mark.parametrize("how", ["extends", "link"])
def test_no_file_of_the_agent_is_read(product, compose, tmp_path, how):
    private = tmp_path / "private.yaml"
    private.write_text("engine: trtllm\nenv: {KEY: of-the-agent}\n")
    if how == "link":
        product.git("checkout", "-q", "--detach")
        (product.folder / "stages/base.yaml").symlink_to(private)
    with pytest.raises(UserError, match="outside the repository") as refused:
        compose(small("A", extends=str(private) if how == "extends" else "base.yaml"))
    assert "of-the-agent" not in str(refused.value)


def test_an_error_names_the_file_and_line_in_the_repository(compose):
    with pytest.raises(UserError, match=r"^stages/A.yaml:\d+: error"):
        compose(small("A", benchmark=SMALL["benchmark"] | {"rounds": "many"}))
    with pytest.raises(UserError, match="relative to its file"):
        compose(small("A", model="./weights"))


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ({"post_merge": True, "gpu_type": ["GB300"]}, {REFERENCE}),
        ({"only_multi_gpu_test": True}, {"Wide-CPP"}),
        ({"only_multi_gpu_test": True, "post_merge": True}, {REFERENCE}),
        ({"disable_multi_gpu_test": True}, {"A", "B"}),
        ({"test_backend": ["pytorch"], "post_merge": True}, {"A", "B", "C", REFERENCE}),
        ({"skip_test": True}, set()),
        ({"skip_test": True, "stage_list": ["C"], "extra_stage": ["A", "C"]}, {"A", "C"}),
    ],
)
def test_the_flags_select(product, compose, flags, names):
    product.commit(small("Wide-CPP", agg={"config": {"tensor_parallel_size": 4}}))
    assert set(compose({}, **flags)[0]) == names


def test_the_stages_may_lie_at_the_root(compose):
    assert compose(small("A", env={"X": "1"}), DefinitionPaths("."))[0]["A"].stage.cases[0].env == {"X": "1"}


def test_a_changed_secret_is_reported_without_its_values(product, compose):
    product.commit(small("A", env={"HF_TOKEN": "made-up-old-1234", "MAX_NUM_TOKENS": "8192"}))
    chosen, _ = compose(small("A", env={"HF_TOKEN": "made-up-new-5678", "MAX_NUM_TOKENS": "4096"}))
    said = "\n".join(chosen["A"].describe())
    assert "env.HF_TOKEN" in said
    assert "made-up" not in said
    assert "4096" in said
