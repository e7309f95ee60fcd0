"""Files of perf records, good and bad."""

import json
import subprocess
import sys
import tracemalloc

import pytest

from orchestrator.errors import UserError
from orchestrator.history import importing, record_files, store
from tests.history.examples import backtest, near, perf_record, write_lines

RECORDS = [perf_record(n, value) for n, value in enumerate([*near(1550, 6), 800.0])]
LINES = "\n".join(map(json.dumps, RECORDS))


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(RECORDS, indent=2).encode(),
        json.dumps(RECORDS[::-1] * 2).encode("utf-16"),
        LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        f"{LINES}\n{json.dumps(perf_record(3, 5.0, b_is_baseline=True))}".encode(),
        json.dumps({"took": 3, "hits": {"total": 7, "hits": [{"_source": one} for one in RECORDS]}}).encode(),
        json.dumps({"hits": {"hits": [{"_source": one} for one in RECORDS]}}, indent=2).encode("utf-8-sig"),
        json.dumps([{key: str(value) for key, value in one.items()} for one in RECORDS]).encode(),
    ],
    ids=["array", "utf-16 twice", "windows", "baseline record", "opensearch", "indented", "all text"],
)
def test_records_read_the_same_however_they_were_saved(tmp_path, file, data):
    (tmp_path / "saved").write_bytes(data)
    importing.import_paths(file, [tmp_path / "saved"])
    importing.import_paths(None, [write_lines(tmp_path / "clean", RECORDS)])
    assert backtest(file) == backtest(None)
    assert backtest(file)[-1]["decision"] == "regressed"


def test_records_with_nothing_but_a_figure_keep_the_files_order(tmp_path, file):
    path = write_lines(tmp_path / "bare", [{"d_mean_ttft": value} for value in [10] * 8 + [12, 10]])
    assert [importing.import_paths(file, [path]).records for _ in range(2)] == [10, 0]
    assert [point["decision"] for point in backtest(file)[-3:]] == ["passed", "regressed", "passed"]


def test_a_record_without_a_figure_is_invalid_whatever_it_says(stagectl, tmp_path):
    empty = [perf_record(n, value) for n, value in enumerate([None, float("nan"), 0.0])]
    assert "in no baseline: 3" in stagectl("history", "import", write_lines(tmp_path / "a", empty)).stdout
    assert [one["b_is_valid"] for one in stagectl.json("history", "export")["records"]] == [False] * 3


def test_match_keys_and_branches_keep_imported_records_apart(tmp_path, file):
    unlike = [
        {"s_gpu_type": "b200"},
        {"s_runtime": "aggr_server"},
        {"s_branch": "v1"},
        {"s_test_case_name": "x"},
    ]
    others = [perf_record(10, 1.0, **fields) for fields in unlike]
    importing.import_paths(file, [write_lines(tmp_path / "all", RECORDS + others)])
    assert [point["decision"] for point in backtest(file) if point["value"] == 1] == ["no_baseline"] * 4


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ('{"d_token_throughput": "fast"}', "d_token_throughput is not a number"),
        ('{"d_token_throughput": 1, "ts_created": "monday"}', "ts_created is neither"),
        ('{"d_token_throughput": 1, "ts_created": 1780000000}', "looks like seconds"),
        ('{"d_token_throughput": 1, "@timestamp": "1780000000.5"}', "looks like seconds"),
        ('{"d_token_throughput": 1, "ts_created": 1780000000000000}', "in the future"),
        ('{"d_token_throughput": 1, "ts_created": "2962-01-01"}', "in the future"),
        ('{"d_token_throughput": 1, "ts_created": 20260705}', "before 2000"),
        ('{"d_token_throughput": 1, "ts_created": 0}', "before 2000"),
        ('{"d_token_throughput": 1, "s_branch": "caf\udce9"}', "not UTF-8"),
        ('{"d_token_throughput": 1, "b_is_valid": "perhaps"}', "b_is_valid is neither"),
        ('{"throughput": 1}', "no metric"),
        ('{"d_token_throughput": 1', "not JSON"),
        ("7", "not a JSON object"),
        ("[" * 100_000, "not JSON"),
    ],
    ids=lambda text: ascii(text[:60]),
)
def test_a_bad_record_is_named_and_nothing_is_imported(tmp_path, file, line, told):
    (tmp_path / "bad.jsonl").write_text(f"{LINES}\n{line}", errors="surrogateescape")
    with pytest.raises(UserError, match=rf"bad\.jsonl:8: .*{told}"):
        importing.import_paths(file, [tmp_path / "bad.jsonl"])
    assert backtest(file) == []


def test_a_bad_array_is_named_by_its_line(tmp_path, file):
    path = tmp_path / "bad.json"
    path.write_text(json.dumps([*RECORDS, {"d_token_throughput": "fast"}], indent=2))
    line = path.read_text().splitlines().index('    "d_token_throughput": "fast"')  # of the brace above it
    with pytest.raises(UserError, match=rf"bad\.json:{line}: .*record 8: d_token_throughput is not a number"):
        importing.import_paths(file, [path])
    path.write_text("\n[\n{},\n{,\n]")
    with pytest.raises(UserError, match=r"bad\.json:4: .*not JSON"):
        importing.import_paths(file, [path])


def test_a_bad_record_after_many_batches_and_files_still_stops_all(tmp_path, file, monkeypatch):
    monkeypatch.setattr(store, "BATCH", 2)
    paths = [write_lines(tmp_path / "good", RECORDS), write_lines(tmp_path / "bad", [*RECORDS, {}])]
    with pytest.raises(UserError, match="bad:8"):
        importing.import_paths(file, paths)
    assert backtest(file) == []


def test_json_lines_need_not_fit_in_memory(tmp_path, file, monkeypatch):
    monkeypatch.setattr(store, "BATCH", 10)
    importing.import_paths(file, [write_lines(tmp_path / "first", RECORDS)])  # loads all modules
    path = write_lines(tmp_path / "large", [perf_record(n, 1.0, s_log="x" * 20_000) for n in range(500)])
    tracemalloc.start()
    try:
        assert importing.import_paths(file, [path]).records == 500
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 4


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on the address space")
@pytest.mark.parametrize(
    ("size", "told"), [(record_files.MOST_BYTES + 1, "larger than 1 GiB"), (900 << 20, "not enough memory")]
)
def test_a_huge_file_is_refused_without_a_traceback(tmp_path, file, size, told):
    with (tmp_path / "huge.json").open("w") as sparse:
        sparse.write("[")
        sparse.truncate(size)
    command = [sys.executable, "-m", "orchestrator", "history", "import", sparse.name, "--history", file]
    done = subprocess.run(
        ["sh", "-c", 'ulimit -v 400000; exec "$@"', "sh", *command], capture_output=True, text=True
    )
    assert (done.returncode, told in done.stderr) == (2, True), done.stderr
