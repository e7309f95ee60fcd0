"""The perf_data.yaml that a stage of TensorRT-LLM's harness leaves."""

import os

import pytest
import sqlalchemy as sa
import yaml

from orchestrator.errors import UserError
from orchestrator.history import database, importing, tables
from orchestrator.history.perf_data import Supplied
from tests.history.examples import write_lines

DAY = 86400
START = 1_750_000_000
COMMIT = "12345e6"  # which our YAML reader would take for a number
DATE = "2025-07-01T10:00Z"
OUTSIDE_CI = {"s_branch": "", "s_commit": "", "s_job_url": "", "b_is_post_merge": False, "b_is_pr_job": True}


def record(value=1550.0, **fields):
    return {
        "_id": "0f3a",
        "b_is_baseline": False,
        "b_is_post_merge": True,
        "b_is_valid": True,
        "d_token_throughput": value,
        "d_user_throughput": None,
        "l_concurrency": 256,
        "s_branch": "main",
        "s_commit": COMMIT,
        "s_gpu_type": "gb300",
        "s_job_url": "https://ci.example/job/LLM/job/main/job/L0_PostMerge/7/",
        "s_regression_info": "Regression in e2e-tiny:\n  d_token_throughput: value=1",
        "s_runtime": "multi_node_disagg_server",
        "s_test_case_name": "e2e-tiny-con256",
        "s_trigger_mr_id": "",
        **fields,
    }


def leave(folder, items, time=START):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "perf_data.yaml"
    path.write_text(yaml.dump(items, default_flow_style=False))
    os.utime(path, (time, time))
    return path


def stored(location):
    columns = tables.records.c
    query = sa.select(columns.series, columns.time, columns.commit, columns.feeds).order_by(columns.time)
    with database.connect(location) as connection:
        return [tuple(row) for row in connection.execute(query)]


def test_a_folder_of_stage_outputs_feeds_the_series_of_the_uploaded_records(stagectl, tmp_path):
    commits = [f"{number}2345e6" for number in range(1, 4)]
    for number, commit in enumerate(commits):
        one = record(1550.0 + number, s_commit=commit)
        items = [{"new_data": one, "baseline_data": record(9.0, b_is_baseline=True)} if number else one]
        leave(tmp_path / f"results/{9 - number}/GB300-1/disagg-e2e-tiny", items, START + number * DAY)
    leave(tmp_path / "results/failed", [])
    uploaded = write_lines(tmp_path / "uploaded.jsonl", [record(ts_created=(START + 9 * DAY) * 1000)])
    assert (
        stagectl.json("history", "import", tmp_path / "results", uploaded, "--time", "file")["records"] == 4
    )
    rows = stored(None)
    assert len({series for series, *_ in rows}) == 1
    assert [row[1:] for row in rows[:3]] == [(START + n * DAY, commits[n], "main") for n in range(3)]


def test_importing_again_adds_nothing_whatever_the_time(stagectl, tmp_path):
    path = leave(tmp_path / "stage", [record(), record(l_concurrency=8)])
    assert importing.import_paths(None, [path, path.parent], Supplied(DATE)).records == 2
    again = importing.import_paths(None, [path], Supplied("file"))
    assert (again.records, again.known) == (0, 2)
    stagectl("history", "export", "--out", tmp_path / "export.jsonl")
    assert importing.import_paths(None, [tmp_path / "export.jsonl"]).records == 0


def test_the_options_place_a_run_outside_ci(tmp_path, file):
    importing.import_paths(file, [leave(tmp_path, [record(**OUTSIDE_CI)])], Supplied(DATE, "abcdef0", "dev"))
    assert [row[1:] for row in stored(file)] == [(1751364000, "abcdef0", "dev")]


@pytest.mark.parametrize("fields", [{"s_trigger_mr_id": "16634"}, {"s_branch": ""}])
def test_a_run_before_the_merge_feeds_no_branch(tmp_path, file, fields):
    importing.import_paths(file, [leave(tmp_path, [record(b_is_post_merge=False, **fields)])], Supplied(DATE))
    assert [feeds for *_, feeds in stored(file)] == [None]


@pytest.mark.parametrize(
    ("items", "supplied", "told"),
    [
        ([record()], {}, "when it was measured(.|\n)*--time"),
        ([record(**OUTSIDE_CI)], {"time": DATE, "branch": "main"}, "give --commit"),
        ([record(**OUTSIDE_CI)], {"time": DATE, "commit": COMMIT}, "give --branch"),
        ([record(s_branch="")], {"time": DATE}, "give --branch"),
        ([record()], {"time": DATE, "commit": "abcdef0"}, "not of --commit"),
        ([record()], {"time": DATE, "branch": "dev"}, "another branch"),
        ([record()], {"time": DATE, "commit": "HEAD"}, "not a commit's hash"),
        ([record()], {"time": "yesterday"}, "--time yesterday is neither"),
        ([record()], {"time": "2999-01-01"}, "in the future"),
        ([record(), record(s_commit="abcdef0")], {"time": DATE}, "order of records of several commits"),
        ([record(), record("fast")], {"time": DATE}, r"yaml:\d\d: error: record 2: d_token_throughput"),
        ([record(), {"d_token_throughput": 15.0}], {"time": DATE}, "record 2: .* cut short"),
        ([record(), "text"], {"time": DATE}, "record 2 is no mapping"),
        ({"version": 1, "name": "a stage"}, {"time": DATE}, "no perf record"),
        ([], {"time": DATE}, "holds no measurement"),
    ],
)
def test_what_is_lacking_or_wrong_is_named_and_nothing_is_imported(tmp_path, file, items, supplied, told):
    importing.import_paths(file, [write_lines(tmp_path / "earlier", [record()])])
    with pytest.raises(UserError, match=told):
        importing.import_paths(file, [leave(tmp_path, items)], Supplied(**supplied))
    assert len(stored(file)) == 1


def test_the_options_are_refused_where_they_have_no_effect(tmp_path, file):
    with pytest.raises(UserError, match="there is none"):
        importing.import_paths(file, [write_lines(tmp_path / "records", [record()])], Supplied(branch="dev"))
