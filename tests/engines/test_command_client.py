"""`client: command`: its declared metrics, from the stage file to the history and a study."""

import csv
import json
from dataclasses import replace

import pytest

from orchestrator.definitions.selection import Selection, select
from orchestrator.engines import CLIENTS
from orchestrator.errors import UserError
from orchestrator.studies.stage_under_test import choose_criterion
from tests.engines import stages
from tests.engines.test_lm_eval import GSM8K, case_of, write

REPLAY = {"name": "replay", "client": "command", "command": "./replay.sh"}
DECLARED = REPLAY | {"metrics": {"lag_s": "lower", "sessions_per_s": "higher"}}


def stage_of(folder, *loads, **keys):
    [stage] = select(Selection([str(write(folder, *loads, **keys))])).stages
    return stage


@pytest.mark.parametrize(
    ("load", "keys", "said"),
    [
        ({"client": "command"}, {}, "lacks 'command'"),
        ({"client": "lm-eval"}, {}, "lacks 'task'"),
        (GSM8K | {"task": "gsm8k,mmlu"}, {}, "one task or group"),
        (GSM8K | {"task": "own.yaml"}, {}, "as in ./task.yaml"),
        (GSM8K | {"mode": "ctx_only"}, {"ctx": {}}, "needs whole requests"),
        (stages.LOAD | {"task": "gsm8k"}, {}, "use `client: lm-eval`"),
        (REPLAY | {"metrics": {"a": "more"}}, {}, "higher"),
        (REPLAY | {"metrics": {"=cmd()": "higher"}}, {}, "a metric's name"),
        (REPLAY | {"metrics": {"mean_ttft_ms": "higher"}}, {}, "higher is not better"),
        (REPLAY | {"metrics": {"Accuracy": "higher"}}, {}, "write accuracy"),
        (DECLARED, {"gate": {"metric": "lags"}}, "lag_s"),
        (DECLARED, {"gate": {"at_least": 2, "at_most": 1}}, "nothing could pass"),
        (DECLARED, {"gate": {"at_most": 1, "tolerance": "5%"}}, "takes no tolerance"),
        (GSM8K, {"gate": {"at_least": 94}}, "write 94% as 0.94"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, load, keys, said):
    with pytest.raises(UserError) as raised:
        stage_of(tmp_path, load, **keys)
    assert any(
        said in f"{problem.message} {problem.fix}" and problem.line for problem in raised.value.problems
    )


def test_a_limit_that_could_mean_two_metrics_is_an_error(tmp_path):
    with pytest.raises(UserError, match="could mean output_tokens_per_s or lag_s"):
        stage_of(tmp_path, stages.LOAD, DECLARED, gate={"at_least": 5})


def test_the_first_declared_metric_is_gated_and_none_needs_a_gate(tmp_path):
    assert [gate.metric for gate in case_of(tmp_path, DECLARED, gate=True).gates] == ["lag_s"]
    assert case_of(tmp_path, REPLAY, gate=True).gates == ()


def test_neither_the_declaration_nor_the_stages_folder_nor_an_unused_key_makes_a_new_series(tmp_path):
    fingerprints = set()
    for name, load in (("a", DECLARED), ("b c", REPLAY | {"metrics": {"lag_s": "higher"}, "rounds": 9})):
        (tmp_path / name).mkdir()
        (tmp_path / name / "replay.sh").touch()
        fingerprints.add(case_of(tmp_path / name, load).loads[0].fingerprint)
    assert len(fingerprints) == 1


def test_a_study_takes_the_declared_direction_and_the_load_that_has_the_metric(tmp_path):
    stage = stage_of(tmp_path, stages.LOAD, DECLARED, GSM8K, gate=[{}, {"metric": "lag_s", "at_most": 3}])
    assert choose_criterion(stage).metric == "output_tokens_per_s"
    lag = choose_criterion(stage, load="replay")
    assert (lag.metric, lag.higher_is_better, lag.limit, lag.load) == ("lag_s", False, 3, "replay")
    assert choose_criterion(stage, "sessions_per_s").higher_is_better
    assert choose_criterion(stage, "accuracy").load == "gsm8k"


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    return case_of(tmp_path_factory.mktemp("stage"), DECLARED).loads[0]


@pytest.mark.parametrize(
    ("value", "flaw"),
    [
        *[(number, None) for number in ("0", "-1.5", "3")],
        *[(number, "out of range") for number in ("NaN", "Infinity", "1e999", "1" + "0" * 400, "1e-200")],
        *[(other, "not a number") for other in ('"3"', "true", "null", "[3]")],
    ],
)
def test_a_declared_metric_must_be_a_finite_number(load, tmp_path, value, flaw):
    (tmp_path / "result.json").write_text(f'{{"metrics": {{"lag_s": {value}, "undeclared": 1}}}}')
    report = CLIENTS["command"].read(tmp_path, replace(load, declared={"lag_s": "lower"}))
    assert report.metrics == ({} if flaw else {"lag_s": float(value)})
    assert [flaw in said for said in report.flaws] == [True] * bool(flaw)


SCRIPT = """#!/bin/sh
python3 - <<'END'
import json, os, urllib.request
body = json.dumps({"model": os.environ["STAGECTL_MODEL"], "prompt": "a b", "max_tokens": 3}).encode()
answer = json.load(urllib.request.urlopen(os.environ["STAGECTL_URL"] + "/v1/completions", body))
metrics = {"sessions_per_s": answer["usage"]["completion_tokens"], **json.loads(os.environ["LAG"])}
json.dump({"metrics": metrics}, open(os.environ["STAGECTL_RESULT"], "w"))
END
"""


@pytest.mark.soak
def test_declared_metrics_reach_the_gate_the_reports_and_another_history(stagectl, tmp_path, monkeypatch):
    (tmp_path / "replay.sh").write_text(SCRIPT)
    (tmp_path / "replay.sh").chmod(0o755)
    stage = write(tmp_path, DECLARED, gate={"reference": 2})

    def run(out, lag, code):
        monkeypatch.setenv("LAG", json.dumps(lag))
        options = ("--simulate", "--cluster", "local", "--branch", "main", "--out", out)
        return stagectl.json("run", stage, *options, code=code)["stages"][0]

    run("good", {"lag_s": 2}, code=0)
    run("bad", {"lag_s": 3}, code=1)
    rows = csv.DictReader((tmp_path / "bad" / "metrics.csv").read_text().splitlines())
    assert [(row["metric"], row["decision"]) for row in rows] == [
        ("lag_s", "regressed"),
        ("sessions_per_s", ""),
    ]
    assert "lag_s 3 against a reference of 2" in (tmp_path / "bad" / "junit.xml").read_text()
    [pair] = stagectl.json("compare", "good", "bad")["pairs"]
    assert [one["direction"] for one in pair["metrics"]] == ["worse", None]

    (tmp_path / "all.jsonl").write_text(stagectl("history", "export").stdout)
    stagectl("history", "import", "all.jsonl", "--history", "other.sqlite")
    here, there = (
        stagectl.json("history", "backtest", *where) for where in ((), ("--history", "other.sqlite"))
    )
    assert here == there and "lag_s" in json.dumps(here)
    assert '"d_lower_is_better_lag_s": 3.0' in (tmp_path / "all.jsonl").read_text()


@pytest.mark.soak
@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("true", "it wrote none"),
        ("""echo '{"metrics": {"lag_s": 1}}' >"$STAGECTL_RESULT" """, "sessions_per_s is missing"),
        ("""echo '{"lag_s": 1}' >"$STAGECTL_RESULT" """, "not of the form"),
        ("exit 7", "client-1"),
    ],
)
def test_a_command_without_its_metrics_is_censored(stagectl, tmp_path, command, said):
    stage = write(tmp_path, DECLARED | {"command": command})
    [result] = stagectl.json("run", stage, "--simulate", "--cluster", "local", code=3)["stages"]
    assert said in result["reasons"][0]["message"]


# Keeps a connection open for longer than the stall limit.
PAUSE = """python3 - <<'END'
import os, socket, time
held = socket.create_connection((os.environ["STAGECTL_HOST"], int(os.environ["STAGECTL_PORT"])))
time.sleep(%s)
END
"""
# Healthy, and never finishes a request.
HUNG_SERVER = """python3 - <<'END'
import http.server, os, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
    def do_POST(self):
        time.sleep(1000)
address = (os.environ["STAGECTL_HOST"], int(os.environ["STAGECTL_PORT"]))
http.server.ThreadingHTTPServer(address, Handler).serve_forever()
END
"""


@pytest.mark.soak
def test_a_client_that_pauses_with_an_open_connection_is_no_deadlock(stagectl, tmp_path):
    stage = write(tmp_path, REPLAY | {"command": PAUSE % 30}, limits={"stall": "12s"})
    stagectl("run", stage, "--simulate", "--cluster", "local")


@pytest.mark.soak
def test_a_hung_server_is_a_deadlock_under_a_command_too(stagectl, tmp_path):
    keys = {
        "engine": "command",
        "agg": {"command": HUNG_SERVER},
        "hardware": {"gpu": "none", "gpus_per_node": 0},
    }
    stage = write(tmp_path, REPLAY | {"command": PAUSE % 1000}, limits={"stall": "6s"}, **keys)
    [result] = stagectl.json("run", stage, "--cluster", "local", code=3)["stages"]
    assert result["reasons"][0]["code"] == "deadlock"
