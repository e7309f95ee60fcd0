"""The line of commits that a hunt freezes, and what it makes of trials, without running any."""

from dataclasses import replace

import pytest

from orchestrator.errors import Exit
from orchestrator.model.result import Reason
from orchestrator.studies.bisection.design import HuntRequest, freeze, read_patches
from orchestrator.studies.bisection.passes import passes_so_far
from orchestrator.studies.stage_under_test import StageOptions
from orchestrator.studies.trials import Trial, TrialLog
from tests.studies.engine import history, write_stage
from tests.studies.simulation import play


@pytest.fixture
def frozen(tmp_path):
    write_stage(tmp_path)
    return lambda **keys: freeze(
        HuntRequest(
            str(tmp_path / "stage.yaml"),
            "main",
            **{"patches": (), "fixes": (), "suspects": (), "parallel": 1, **keys},
        ),
        tmp_path / "repo",
        StageOptions(),
    )


def answer_to(hunt, figure):
    return play(hunt, figure)[1]


def test_only_first_parents_that_change_the_tree_are_on_the_line(frozen, tmp_path):
    repo, commits = history(tmp_path / "repo", {}, 2)
    repo.git("checkout", "-b", "side", commits[0])
    side = repo.commit({"src/side": "x"})
    repo.git("checkout", "main")
    repo.git("merge", "side", "-m", "Merge")
    merge = repo.git("rev-parse", "HEAD")
    repo.commit({})
    assert [commit.sha for commit in frozen().line] == [*commits, merge]
    assert frozen(suspects=("src/s*",)).suspects == (2,)
    assert [commit.sha for commit in frozen(good=side).line] == [*commits, merge]
    assert "no first parent" in frozen(good=side).notices[0]


def test_untestable_neighbours_are_candidates_and_an_untestable_tip_is_no_all_clear(frozen, tmp_path):
    _, commits = history(tmp_path / "repo", {}, 9)
    hunt = frozen(good=commits[0])
    (regression,) = answer_to(hunt, lambda p, _: 1550 if p < 4 else 800 if p > 5 else None).regressions
    assert (regression.parent, list(regression.candidates)) == (commits[3], commits[4:7])
    assert answer_to(hunt, lambda p, _: 1550).status == "no_regression"
    assert answer_to(hunt, lambda p, _: 1550 if p < 8 else None).exit_code == Exit.CENSORED


def test_a_loss_that_one_commit_does_not_explain(frozen, tmp_path):
    _, commits = history(tmp_path / "repo", {}, 17)
    answer = answer_to(frozen(good=commits[0]), lambda p, _: 1550 if p < 3 else 1200 if p < 12 else 800)
    assert [(r.candidates, r.before, r.after) for r in answer.regressions] == [
        ((commits[3],), 1550, 1200),
        ((commits[12],), 1200, 800),
    ]
    assert "second regression" in answer.notices[0]


@pytest.mark.parametrize(("fixed", "notice"), [(1550, "restores the tip"), (800, "itself")])
def test_a_fix_that_works_and_one_that_does_not(frozen, tmp_path, fixed, notice):
    repo, commits = history(tmp_path / "repo", {}, 9)
    hunt = frozen(good=commits[0], fixes=read_patches([repo.patch({"src/fix": "x\n"})]))
    answer = answer_to(hunt, lambda p, with_fix: fixed if with_fix else 1550 if p < 3 else 800)
    assert [regression.candidates for regression in answer.regressions] == [(commits[3],)]
    assert notice in answer.notices[-1]


def test_it_says_where_a_patch_applies_and_doubts_a_loss_that_begins_where_it_stops(frozen, tmp_path):
    changes = {2: {"src/a": "bug\n"}, 7: {"src/a": "rewritten\n"}, 13: {"src/a": "fixed\n"}}
    repo, commits = history(tmp_path / "repo", changes, 17)
    repo.git("diff", f"--output={tmp_path / 'fix.patch'}", commits[2], commits[13], "--", "src")
    hunt = frozen(good=commits[0], patches=read_patches([tmp_path / "fix.patch"]))
    answer = answer_to(hunt, lambda p, _: 1550 if p < 7 else 800)
    ranges = [(s.fit, commits.index(s.first), commits.index(s.last)) for s in answer.patches]
    assert ranges == [("conflict", 0, 1), ("applied", 2, 6), ("conflict", 7, 12), ("contained", 13, 16)]
    assert "stops applying" in answer.notices[-1]


def test_a_commit_that_the_cluster_aborted_is_tried_again_on_resuming(frozen, tmp_path):
    _, commits = history(tmp_path / "repo", {}, 9)
    hunt = frozen(good=commits[0])
    log = TrialLog().with_round(
        [Trial(commits[8], "", reasons=(Reason("node_failure", "infrastructure", "down"),))]
    )
    assert passes_so_far(hunt, log)[0].state.probes == (7,)
    assert passes_so_far(hunt, replace(log, resumed_at=1))[0].state.probes == (8,)
