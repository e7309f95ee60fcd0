"""An export and an import keep all that the history holds."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import UserError
from orchestrator.history import database, importing, service, store, tables, usage
from orchestrator.model.history import Acceptance
from orchestrator.model.result import Attempt, GateResult, Origin, PairFigures, SideJob
from orchestrator.service import baselines
from tests.history.examples import (
    METRIC,
    START,
    count,
    near,
    perf_record,
    read_tracks,
    record_all,
    run,
    series_of,
    sha,
    with_loads,
    write_lines,
)
from tests.history.test_fuzzing import empty_history

PAIR = SideJob("pair", sha(0), "passed", "pair-1", (Attempt(1, "passed", "1", gpu_hours=4.0),), gpu_hours=4.0)
BASE = SideJob("base", sha(0), "passed", "base", (Attempt(1, "passed", "1", gpu_hours=9.0),), gpu_hours=9.0)
ORIGINS = [
    Origin(),
    Origin("main"),
    Origin("release/1.0", "release/1.0"),
    Origin("release/1.0"),
    Origin("main", base_job=True),
    Origin("feature", pull_request="7"),
]
figures = st.floats(1e-3, 1e6)
gates = st.builds(
    lambda metric, tolerance: GateResult(metric, "passed", None, None, tolerance=tolerance),
    st.sampled_from([METRIC, "p99_ttft_ms"]),
    st.none() | st.floats(0, 0.9),
)
pairs = st.builds(lambda base, head: PairFigures({METRIC: base}, {METRIC: head}), figures, figures)
loads = st.fixed_dictionaries(
    {"gates": st.lists(gates, max_size=2).map(tuple), "pairs": st.lists(pairs, max_size=2).map(tuple)}
)
cases = st.fixed_dictionaries(
    {"commit": st.sampled_from([sha(1), sha(2)])},
    optional={
        "commit_order": st.integers(0, 2**40),
        "tree": st.just(sha(3)),
        "patch_id": st.just("abc"),
        "image_id": st.just("sha256:abc"),
    },
) | st.just({"commit": None})
stages = st.fixed_dictionaries(
    {"case": cases, "valid": st.booleans(), "simulated": st.booleans()},
    optional={
        "fingerprint": st.just("other"),
        "edited": st.booleans(),
        "merge_base": st.just(sha(1)),
        "side_jobs": st.just((BASE, PAIR)),
        "bisect_arguments": st.just(("stage.yaml", "--set", "env.A=b 'c'", "--set", "env.KEY=***API_KEY***")),
    },
)
kinds = st.sampled_from(["plain", "accepted", "cut short", "foreign", "foreign and undated"])
runs = st.lists(st.tuples(kinds, figures, st.sampled_from(ORIGINS), stages, loads), min_size=1, max_size=5)


def contents(location):
    """All the history's rows. A perf record's fields have no order."""
    with database.connect(location) as connection:
        everything = store.all_series(connection)
        records = [record for series in everything for record in store.whole_records(connection, series)]
        accepted = [store.acceptances(connection, series) for series in everything]
        attempts = store.attempts(connection)
    return [replace(record, exported=json.loads(record.exported)) for record in records], accepted, attempts


def copy(source, target, folder, names=()):
    baselines.write_records(folder / "all.jsonl", baselines.export(names, str(source)))
    return importing.import_paths(target, [folder / "all.jsonl"])


def accept(location, result):
    acceptance = Acceptance(
        series_of(result).id, "main", METRIC, "agreed", "ci", result.stages[0].ended, START
    )
    with database.connect(location, write=True) as connection:
        store.add_acceptance(connection, acceptance)


def fill(location, folder, drawn):
    for number, (kind, value, origin, stage, load) in enumerate(drawn):
        if kind.startswith("foreign"):
            fields = perf_record(number, value, b_is_simulated=stage["simulated"], b_is_valid=stage["valid"])
            if kind.endswith("undated"):
                del fields["ts_created"]
            importing.import_paths(location, [write_lines(folder / "foreign.jsonl", [fields])])
            continue
        result = replace(with_loads(run(number, value, **stage), load), origin=origin)
        if kind == "cut short":
            result = replace(result, stages=(replace(result.stages[0], outcome="skipped", measurements=()),))
        service.record(location, result, folder / result.id)
        if kind == "accepted":
            accept(location, result)


@settings(max_examples=25)
@given(runs)
def test_any_history_comes_back_whole(drawn):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        old, new = folder / "old.sqlite", folder / "new.sqlite"
        for location in (old, new):
            location.write_bytes(empty_history())
        fill(old, folder, drawn)
        before = contents(old)
        copy(old, new, folder)
        assert contents(new) == before
        assert (copy(new, old, folder).records, contents(old)) == (0, before)
        exported = [json.loads(line) for line in baselines.export((), str(new))]
        assert not any(fields["b_is_valid"] for fields in exported if fields["b_is_simulated"])


def test_a_history_moves_to_postgresql_and_follows_later_acceptances(file, postgres, tmp_path):
    url = postgres.new_database()
    stage = {"case": {"commit_order": 2**40}, "simulated": True, "valid": True, "side_jobs": (PAIR,)}
    load = {"pairs": (PairFigures({METRIC: 2.5}, {METRIC: 1.5}),)}
    fill(file, tmp_path, [(kind, 1550.0, Origin("main"), stage, load) for kind in ("plain", "cut short")])
    copy(file, url, tmp_path)
    accept(file, run(0, 1550, simulated=True))
    assert copy(file, url, tmp_path).records == 0
    assert contents(url) == contents(file)
    assert count(url, tables.acceptances) == 1


def test_a_pair_is_counted_with_its_pull_request_and_a_base_once(file):
    base = replace(run(0, 1550), origin=Origin("main", base_job=True))
    for number in (1, 2):
        service.record(file, base)
        service.record(file, run(number, 1550, pull_request=str(number), side_jobs=(BASE, PAIR)))
    with database.connect(file) as connection:
        spent = usage.summary(connection, since=0, simulated=False)
    assert (spent["attempts"], spent["gpu_hours"]) == (5, 9 + 2 * (9 + 4))


def test_an_export_of_the_first_release_is_read_and_a_later_one_completes_it(file, tmp_path):
    gate = GateResult("p99_ttft_ms", "passed", None, None, tolerance=0.2)
    service.record(file, with_loads(run(0, 1550, simulated=True), {"gates": (gate,)}), tmp_path)
    (fields,) = map(json.loads, baselines.export((), file))
    del fields["s_stagectl"]
    new = tmp_path / "new.sqlite"
    importing.import_paths(new, [write_lines(tmp_path / "first.jsonl", [fields | {"b_is_valid": True}])])
    assert [track.scale.metric for track in read_tracks(new)] == [METRIC]
    assert copy(file, new, tmp_path).records == 0
    assert contents(new) == contents(file)


def test_secrets_that_the_first_release_stored_are_not_exported(file):
    failed = Attempt(
        1, "censored", "1", code="setup_failed", message="https://ci:hunter2@git.example/r refused"
    )
    repeat = "stagectl run name --set env.HF_TOKEN=swordfish1234"
    service.record(file, run(0, 1550, repeat=repeat, attempt_list=(failed,)))
    (line,) = baselines.export((), file)
    assert "env.HF_TOKEN=" in line
    assert "swordfish" not in line
    assert "hunter2" not in line


def test_only_the_chosen_series_and_its_attempts_are_exported(file, tmp_path):
    record_all(file, near(1550, 2))
    record_all(file, near(1550, 3), first=2, fingerprint="other")
    copy(file, tmp_path / "new.sqlite", tmp_path, [series_of(run(0, 1)).id])
    assert [count(tmp_path / "new.sqlite", table) for table in (tables.records, tables.attempts)] == [2, 2]


@pytest.mark.parametrize(
    "supplement",
    [
        7,
        "[]",
        '{"gated": {"output_tokens_per_s": NaN}}',
        '{"gated": {"output_tokens_per_s": -2}}',
        '{"commit_orders": {"c": 99999999999999999999}}',
        '{"bisect_arguments": "\'"}',
        '{"attempts": [{"run_id": "r"}]}',
    ],
)
def test_a_damaged_supplement_is_refused_with_its_line(file, tmp_path, supplement):
    path = write_lines(tmp_path / "all.jsonl", [perf_record(0, 1), perf_record(1, 1, s_stagectl=supplement)])
    with pytest.raises(UserError, match="s_stagectl is damaged") as raised:
        importing.import_paths(file, [path])
    assert raised.value.problems[0].line == 2
    assert not Path(file).exists()
