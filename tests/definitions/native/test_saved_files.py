"""Files as people save them, and files past the limits."""

import contextlib
import dataclasses
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.definitions.converting import _Dumper
from orchestrator.definitions.native.clusters import load_cluster
from orchestrator.definitions.native.experiments import read_experiment
from orchestrator.definitions.native.parsing import parse
from orchestrator.definitions.selection import Selection, select
from orchestrator.errors import UserError

MORE = "env: {A: 'on', B: 'no', C: '1.10', D: '007'}\nlimits: {total: 12h}\ndescription: caf\u00e9\n"

SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "gpu-case": lambda text: text.replace("GB300", "gb300"),
    "enum-case": lambda text: text.replace("trtllm", "TRTLLM").replace("e2e", "E2E"),
    "quoted-numbers": lambda text: (
        text.replace(": 32", ': "32"').replace(": 4", ": '4'").replace(": 1\n", ': "1"\n')
    ),
    "whole-floats": lambda text: text.replace("concurrency: 16", "concurrency: 16.0"),
    "clock-time": lambda text: text.replace("12h", "12:00:00"),
    "unquoted-words": lambda text: text.replace("'", ""),
    "exponent": lambda text: text.replace("1000", "1e3"),
    "trailing-marker": lambda text: f"---\n{text}---\n",
    "end-marker": lambda text: f"{text}...\n",
    "empty-sections": lambda text: f"{text}evidence:\nfrontend:\n",
    "json": lambda text: json.dumps(yaml.safe_load(text), indent="\t"),
}


def essence(stage):
    return dataclasses.replace(stage, file=None, document={})


@pytest.mark.parametrize("how", SAVED)
def test_gives_the_same_stage_as_the_clean_file(folder, how):
    saved = SAVED[how](folder.text + MORE)
    assert saved != folder.text + MORE
    stage = folder.one(folder.write("saved.yaml", saved if isinstance(saved, bytes) else saved.encode()))
    assert essence(stage) == essence(folder.one(folder.stage(MORE)))
    assert stage.cases[0].env == {"A": "on", "B": "no", "C": "1.10", "D": "007"}
    assert stage.limits.total == 43200


@pytest.mark.parametrize(
    ("data", "line"),
    [
        pytest.param(
            "a: 1\nb: \u2192\n".encode() + "# caf\u00e9\n".encode("latin-1"), 3, id="one-stray-byte"
        ),
        pytest.param("a: 1\r\nb: caf\u00e9\r\n".encode("cp1252"), 2, id="cp1252"),
        pytest.param("a: 1\rb: caf\u00e9\r".encode("mac-roman"), 2, id="mac-roman"),
        pytest.param(b"\xef\xbb\xbfa: 1\n\xe9", 2, id="marked-utf-8"),
        pytest.param("a: 1\nb: 2".encode("utf-16")[:-1], 2, id="cut-utf-16"),
        pytest.param("a: 1\n".encode("utf-16-le"), 1, id="unmarked-utf-16-le"),
        pytest.param("a: 1\n".encode("utf-16-be"), 1, id="unmarked-utf-16-be"),
        pytest.param("a: 1\n".encode("utf-32"), 1, id="utf-32"),
    ],
)
@pytest.mark.parametrize(
    "read",
    [lambda file: select(Selection([str(file)])), lambda file: load_cluster(str(file)), read_experiment],
)
def test_no_encoding_is_guessed(folder, read, data, line):
    file = folder.write("saved.yaml", data)
    with pytest.raises(UserError) as error:
        read(file)
    (problem,) = error.value.problems
    assert (problem.file, problem.line, problem.fix) == (str(file), line, "save the file as UTF-8")


def bomb(depth=12):
    levels = (f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, depth))
    return "a0: &a0 x\n" + "".join(levels)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        pytest.param("version: 1\nctx:\n\tworkers: 1\n", 3, "tab", id="tab"),
        pytest.param("version: 1\nctx:\n\u00a0\u00a0workers: 1\n", 3, "no-break space", id="nbsp"),
        pytest.param("name: a\n---\nname: b\n", 3, "second YAML document", id="two"),
        pytest.param("name: [a\nb: c: d\n", 2, "not YAML", id="syntax"),
        pytest.param("name: a\nb: \x07\n", 2, "control character", id="control"),
        pytest.param('name: a\nb: {c: "x\\0"}\n', 2, "NUL", id="nul"),
        pytest.param("name: !!python/object:os.system x\n", 1, "tag", id="tag"),
        pytest.param("a: &a [*a]\n", 1, "anchor", id="loop"),
        pytest.param("", 1, "empty", id="empty"),
        pytest.param("- a\n", 1, "not a mapping", id="list"),
        pytest.param(bomb(), 7, "limit of 200,000", id="bomb"),
        pytest.param("a: " + "[" * 100_000, 1, "limit of 40", id="deep"),
        pytest.param(
            "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}' if n else ''}]\n" for n in range(99)),
            41,
            "limit of 40",
            id="deep-aliases",
        ),
        pytest.param("".join(f"k{n}: 1\n" for n in range(3000)), 2001, "limit of 2,000", id="wide"),
        pytest.param("a:\n" + "- 1\n" * 20_000, 10_002, "limit of 10,000", id="long"),
        pytest.param("#" * 3_000_000, None, "limit of 2 MiB", id="large"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(folder, text, line, cause):
    file = folder.write("bad.yaml", text.encode())
    (problem,) = folder.problems(file)
    assert (problem.file, problem.line) == (str(file), line)
    assert cause in problem.message
    assert problem.fix


@pytest.mark.parametrize(
    ("setting", "fix"), [("limits: {stall: 10:00}", "one colon"), ("gate: {tolerance: 10}", "10%")]
)
def test_an_ambiguous_value_is_refused(folder, setting, fix):
    (problem,) = folder.problems(folder.stage(setting))
    assert (problem.severity, problem.line) == ("error", 15)
    assert fix in problem.fix


def test_merge_keys_yield_to_the_mapping_s_own():
    data, duplicates = parse("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}\n", "f")
    assert (data["b"], duplicates) == ({"x": 1, "y": 3}, [])


scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(10**12), 10**12)
    | st.floats(-1e9, 1e9).map(lambda x: round(x, 9))
)
letters = st.characters(min_codepoint=1, codec="utf-8")
texts = st.text(letters, max_size=12) | st.sampled_from(
    ["on", "1e3", "010", "12:00:00", "1.10", "~", "0x1F", "<<x"]
)
values = st.recursive(
    scalars | texts, lambda v: st.lists(v, max_size=3) | st.dictionaries(texts, v, max_size=3)
)


@given(st.dictionaries(texts, values, min_size=1, max_size=4))
def test_what_convert_writes_is_read_back(data):
    assert parse(yaml.dump(data, Dumper=_Dumper), "f") == (data, [])


@given(st.text(alphabet="ab1 \t\n:-[]{},&*!|>'\"#?<%.\\u", max_size=40))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(UserError):
        assert json.dumps(parse(text, "f")[0], allow_nan=False)
