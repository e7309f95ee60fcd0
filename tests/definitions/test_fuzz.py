"""Near-valid input of every kind is read or refused. HYPOTHESIS_PROFILE=fuzz tries many more examples."""

import contextlib
import copy
import json
import math
import tempfile
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from orchestrator import places
from orchestrator.definitions.catalogue import Catalogue
from orchestrator.definitions.converting import stage_text
from orchestrator.definitions.native import schemas
from orchestrator.definitions.native.coercion import coerce
from orchestrator.definitions.native.parsing import parse
from orchestrator.definitions.native.quantities import fraction, seconds
from orchestrator.definitions.native.stages import build_stage
from orchestrator.definitions.selection import Selection, select
from orchestrator.errors import UserError
from orchestrator.model.cluster import Cluster
from orchestrator.planning.host import Host
from orchestrator.planning.planner import plan
from orchestrator.service.catalogue import validate
from tests.definitions.native.test_schemas import PROFILE, walk
from tests.definitions.srt import test_recipes as srt
from tests.definitions.trtllm import test_checkout as trtllm

STAGE = yaml.safe_load((places.shipped("stages") / "gb300/deepseek-r1-128k8k.yaml").read_text())
SAMPLES = {
    "stage": STAGE,
    "matrix": STAGE
    | {
        "name": "s-{workers}",
        "matrix": {"gen.workers": [1, 2], "v": {"a": {"env": {"A": "b"}}}},
        "cases": [{"selector": "a"}, {"selector": "b", "benchmark": {"mode": "gen_only"}}],
        "frontend": {"kind": "dynamo", "config": {"replicas": 2}},
        "extends": None,
    },
    "cluster": parse(PROFILE, "")[0],
    "overlay": {
        "version": 1,
        "overlays": [{"match": "*", **{k: STAGE[k] for k in ("gate", "evidence", "limits")}}],
    },
    "experiment": {
        **{"version": 1, "name": "e", "stage": "s", "control": {"commit": "a"}, "budget": {"pairs": 2}},
        "treatment": {"set": {"env.A": "1"}, "patches": ["p"]},
        "exercised": STAGE["evidence"],
        "conclusions": [{"near": 8, "within": "5%", "then": "x"}, {"at_least": 1, "then": "y"}],
    },
    "bot": {"version": 1, "repository": "a/b", "interval": "9s", "labels": [{"label": "l", "gpu_hours": 1}]},
    "recipe": parse(srt.V1 + "setup_script: a.sh\nextra_mount: [/a:/b]\nhealth_check: {max_attempts: 9}", "")[
        0
    ],
    "recipe v2": parse(srt.V2 + "sweep: {n: [1, 2]}", "")[0],
    "overrides": parse(srt.BASE + "override_a: {name: a}\nzip_override_z: {benchmark: {isl: [1, 2]}}", "")[0],
    "srtslurm": parse(srt.CLUSTER_FILE, "")[0],
    "disaggregated": parse(trtllm.DISAGGREGATED, "")[0],
    "aggregated": parse(trtllm.AGGREGATED, "")[0],
    "test list": {trtllm.MULTI: [trtllm.block(12, trtllm.entry("disagg-e2e-w") + " TIMEOUT (9)")]},
}
ODD = [
    None,
    True,
    False,
    0,
    -1,
    3,
    2.5,
    1e99,
    10**29,
    "",
    " ",
    "x",
    "4",
    "10%",
    "1h",
    "(",
    "a\n",
    "²",
    "é" * 300,
]
ODD += ["..", "/", "{n}", "$A", "'", "trtllm", "vllm", "mocker", "command", "ctx_only", "gen_only", "dynamo"]
ODD += [[], [1], ["a"], [None], [[]], [{}], {}, {"a": 1}, {"0": None}, {"type": []}]
KEYS = sorted({str(path[-1]) for sample in SAMPLES.values() for path, _ in walk(sample) if path})
KEYS += sorted({path[-1] for path, _ in walk(schemas.load("stage")) if path[-2:-1] == ("properties",)})


@st.composite
def mutated(draw, sample):
    """Values are replaced, removed, or put under other keys."""
    data = json.loads(json.dumps(sample))
    for _ in range(draw(st.integers(1, 3))):
        holders = [node for _, node in walk(data) if node and isinstance(node, (dict, list))] or [{"a": 1}]
        holder = holders[draw(st.integers(0, len(holders) - 1))]
        key = draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        action = draw(st.sampled_from(["replace", "replace", "replace", "remove", "add", "wrap"]))
        if action == "remove":
            del holder[key]
        elif action == "wrap":
            holder[key] = [holder[key]]
        else:
            key = draw(st.sampled_from(KEYS)) if action == "add" and isinstance(holder, dict) else key
            holder[key] = copy.deepcopy(draw(st.sampled_from(ODD)))
    return data


@st.composite
def edited(draw, *samples):
    """A few characters are cut or inserted."""
    text = draw(st.sampled_from(samples))
    pieces = st.sampled_from([*"0 9.:-%*[]{}(),=/#@\t\n'\"²é", "", "", "1e9", "9" * 40, "x" * 300])
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(pieces) + text[start + draw(st.integers(0, 3)) :]
    return text


@contextlib.contextmanager
def holding(files):
    with tempfile.TemporaryDirectory() as name:
        for file, text in files.items():
            Path(name, file).write_text(text, encoding="utf-8")
        yield Path(name)


def use(stages):
    """What is valid plans or is refused, and converts to the same stage."""
    for stage in stages[:2]:
        with contextlib.suppress(UserError):
            plan(stage, Cluster("slurm"), Host.here())
        assert build_stage(parse(stage_text(stage), "converted")[0]).cases == stage.cases


@pytest.mark.parametrize("name", ["stage", "cluster", "overlay", "experiment", "bot"])
@given(st.data())
def test_there_are_problems_exactly_where_jsonschema_finds_an_error(name, data):
    schema = {key: value for key, value in schemas.load(name).items() if key not in ("if", "else")}
    written = data.draw(mutated(SAMPLES[name]))
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker(["regex"]))
    assert validator.is_valid(coerce(written, schema)) == (not schemas.check(written, schema).problems)


@pytest.mark.parametrize("kind", SAMPLES)
@settings(max_examples=settings().max_examples // 5)  # of each kind
@given(st.data())
def test_a_changed_file_is_read_or_refused(kind, data):
    files = {"file.yaml": json.dumps(data.draw(mutated(SAMPLES[kind])))}
    files |= {"w.yaml": trtllm.DISAGGREGATED} if kind == "test list" else {}
    with holding(files) as folder:
        found = validate([str(folder)])
    assert [problem for problem in found.problems if not problem.message] == []
    use(found.stages)


SETS = [
    "gate.tolerance=5%",
    "evidence.0.ranks=[0, 1]",
    "evidence.consensus.expect={version: 2}",
    "name=a-3_Nodes",
]
SETS += ["benchmark.concurrency.1=8", "cases.0.model=b", "gen.config.tensor_parallel_size=16", "matrix.a=[1]"]


@given(st.lists(edited(*SETS), min_size=1, max_size=2))
def test_a_changed_set_is_applied_or_refused(sets):
    try:
        stage = build_stage(STAGE, sets)
    except UserError:
        return
    use([stage])


@given(edited("90", "1h30m", "2 hours", "1-12:00:00", "0.5s", "10%", "0.1", "2.5 %"))
def test_a_time_or_a_share_that_the_schema_takes_has_a_value(text):
    for kind, convert in (("duration", seconds), ("percentage", fraction)):
        value, problems, _ = schemas.check(
            parse(json.dumps(text), "")[0], schemas.load("stage")["$defs"][kind]
        )
        assert problems or (0 <= convert(value) < math.inf and (kind != "duration" or convert(value) > 0))


ENTRY = trtllm.entry("disagg_upload-e2e-w")
TABLE = f"stage\ttest_list\tshard\tshards\tgpus\tnodes\n{trtllm.NAME}-1\t{trtllm.MULTI}\t1\t1\t12\t3\n"


@given(edited(f"{ENTRY} TIMEOUT (90), SKIP (a)"), edited(f"full:sm103/{ENTRY} SKIP (b) # c"), edited(TABLE))
def test_changed_entries_waives_and_tables_are_read_or_refused(entry, waives, table):
    files = {"w.yaml": trtllm.DISAGGREGATED, "waives.txt": waives, "stage-table.tsv": table}
    with holding(files | {"l.yml": json.dumps({trtllm.MULTI: [trtllm.block(12, entry)]})}) as folder:
        use(validate([str(folder)]).stages)


@pytest.fixture(scope="module")
def mixed():
    """A folder with every kind of definition."""
    kinds = ("stage", "matrix", "recipe v2", "overrides", "test list")
    files = {f"{kind}.yaml": yaml.dump(json.loads(json.dumps(SAMPLES[kind]))) for kind in kinds}
    with holding(files | {"w.yaml": trtllm.DISAGGREGATED, "many.yaml": trtllm.AGGREGATED}) as folder:
        yield folder


def test_every_kind_of_name_is_found(mixed):
    catalogue = Catalogue(mixed)
    assert len(catalogue.names) == 14
    for word in [*catalogue.names, "job", "aggr-many", "disagg-gen_only-w", f"{trtllm.NAME}-1-cbts"]:
        assert catalogue.resolve(word), word


@given(
    edited(
        STAGE["name"], "disagg_upload-e2e-w", "aggr-many-wide", "s-1-a", "job_z_0", "FOLDER/w.yaml:e2e", "j*"
    )
)
def test_a_changed_name_is_found_or_refused(mixed, word):
    assume(not word.startswith(("/", ".")))  # it would name a folder of this machine
    with contextlib.suppress(UserError):
        assert select(Selection([word.replace("FOLDER/", f"{mixed}/")]), mixed).stages
