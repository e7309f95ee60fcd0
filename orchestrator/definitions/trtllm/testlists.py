"""TensorRT-LLM's stage table, test lists and waives: which selectors a stage name means."""

from __future__ import annotations

import fnmatch
import heapq
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from orchestrator.definitions.native.documents import check_document
from orchestrator.definitions.native.names import spelled
from orchestrator.definitions.native.tree import Map, Place, listed, place_of
from orchestrator.errors import Problem

TESTS_PER_SHARD = 6  # on one node, where no table gives the number of shards

_STRINGS = {"type": ["string", "array"], "items": {"type": "string"}}
_RANGE = {"type": "object", "additionalProperties": {"type": "number"}}
_CONDITION = {
    "ranges": {"type": "object", "additionalProperties": _RANGE},
    "wildcards": {"type": "object", "additionalProperties": _STRINGS},
    "terms": {"type": "object", "additionalProperties": {"type": "string"}},
}
_BLOCK = {"condition": {"type": "object", "properties": _CONDITION}, "tests": {**_STRINGS, "type": "array"}}
_BLOCKS = {"type": "array", "items": {"type": "object", "properties": _BLOCK}}

_ENTRY = re.compile(r"(?P<id>[^\s\[#]+\[(?P<selector>(?:disagg|aggr)[^\]\s]+)\])(?P<markers>[^#]*)")
_WAIVE = re.compile(r"(?:full:(?P<scope>[^/\s]+)/)?[^\s\[#]+\[(?P<selector>[^\]]+)\]\s+SKIP\b(?P<rest>.*)")
_COMPUTE = {"H100": 90, "H200": 90, "GH200": 90, "B200": 100, "GB200": 100, "B300": 103, "GB300": 103}
_TEXT, _NUMBER = r"""\s*["']([^"'\n]+)["']\s*""", r"\s*(\d{1,4})\s*"
_SIZES = rf"(?:,{_NUMBER})?(?:,{_NUMBER})?"
_LISTED = re.compile(rf"""["']([\w.-]+)["']\s*:\s*\[{_TEXT},{_TEXT},{_NUMBER},{_NUMBER}{_SIZES}""")
_GENERATED = re.compile(rf"buildStageConfigs\({_TEXT},{_TEXT},{_TEXT},{_NUMBER}{_SIZES}")


class Row(NamedTuple):
    """A line of the pipeline's table."""

    name: str
    test_list: str
    shard: int
    shards: int
    gpus: int
    nodes: int

    @property
    def gpu(self) -> str:
        return self.name.partition("-")[0]

    @property
    def when(self) -> str:
        if "-OnDemand-" in self.name:
            return "on-demand"
        return "post-merge" if "Post-Merge" in self.name else "pre-merge"


class Test(NamedTuple):
    id: str
    selector: str
    seconds: int
    skip: str | None  # the reason
    may_fail: bool
    place: Place


class TestList:
    def __init__(self, data: Map, file: str) -> None:
        self.file = file
        self.name = next(key for key, value in data.items() if isinstance(value, list) and value)
        checked = check_document(data, {"properties": {self.name: _BLOCKS}}, file).data[self.name]
        self.blocks = [
            (block.get("condition", {}), list(_tests(written.get("tests") or [])))
            for block, written in zip(checked, data[self.name], strict=True)
        ]
        self._shards: dict[object, Mapping[int, list[Test]]] = {}

    def matching(self, row: Row) -> list[Test]:
        query = _query(row)
        tests = (test for condition, tests in self.blocks if _holds(condition, query) for test in tests)
        return list({test.id: test for test in tests}.values())

    def shard(self, row: Row, durations: Mapping[str, float]) -> list[Test]:
        key = (*_query(row).values(), row.shards)
        if key not in self._shards:
            self._shards[key] = _split(self.matching(row), row.shards, durations)
        return self._shards[key].get(row.shard, [])

    def conventional_rows(self) -> Iterator[Row]:
        """The stages that the naming convention gives this list, for a folder without the table."""
        names = (self._first_row(condition, tests) for condition, tests in self.blocks if tests)
        for row in dict.fromkeys(names):
            count = len(self.matching(row))
            shards = count if row.nodes > 1 else math.ceil(count / TESTS_PER_SHARD)
            for shard in range(1, shards + 1):
                yield row._replace(name=f"{row.name}{shard}", shard=shard, shards=shards)

    def _first_row(self, condition: Mapping[str, Any], tests: Sequence[Test]) -> Row:
        gpu = re.sub(r"^l\d_(dgx_)?|_.*", "", self.name).upper()
        gpus = max(1, int(condition.get("ranges", {}).get("system_gpu_count", {}).get("gte", 1)))
        topology = (
            "".join(re.findall(r"_((?:ctx|gen|node)\d\w*_gpu\d+)$", self.name)).upper().replace("_", "-")
        )
        topology = re.sub("^NODE", "Node", topology)
        said = spelled(topology)
        nodes = sum(said.get(f"{r}_workers", 1) * said.get(f"{r}_nodes", 0) for r in ("ctx", "gen", "agg"))
        nodes = nodes or (2 if "multi_nodes" in self.name else 1)
        disaggregated = "ctx_workers" in said or (not said and tests[0].selector.startswith("disagg"))
        post_merge = condition.get("terms", {}).get("stage") == "post_merge"
        words = (
            f"DGX_{gpu}" if re.fullmatch(r"[BH]\d00", gpu) else gpu,
            f"{gpus}_GPUs" if gpus > 1 else "",
            f"{nodes}_Nodes" if nodes > 1 else "",
            "PyTorch-Disagg-PerfSanity" if disaggregated else "PyTorch-PerfSanity",
            "FUNCTIONAL-ONLY" if disaggregated and not post_merge else "",
            "AgentX" if all("agentx" in test.selector for test in tests) else "",
            topology,
            "Post-Merge" if post_merge else "",
        )
        return Row("".join(f"{word}-" for word in words if word), self.name, 1, 1, gpus, nodes)


def _tests(lines: Sequence[Any]) -> Iterator[Test]:
    """The entries that name a workload. A list's other tests are no benchmarks."""
    for index, line in enumerate(lines):
        if entry := _ENTRY.match(str(line).strip()):
            markers = entry["markers"]
            minutes = re.search(r"\bTIMEOUT ?\((\d{1,6})\)", markers)
            skip = re.search(r"\bSKIP\b(?: ?\((.*?)\))?", markers)
            yield Test(
                id=entry["id"],
                selector=entry["selector"],
                seconds=60 * int(minutes[1]) if minutes else 3600,
                skip=skip and (skip[1] or "SKIP in its test list"),
                may_fail=bool(re.search(r"\b(XFAIL|UNSTABLE)\b", markers)),
                place=place_of(lines, index),
            )


def _query(row: Row) -> dict[str, Any]:
    def first(words: Mapping[str, str], default: str) -> str:
        return next((value for word, value in words.items() if f"-{word}-" in row.name), default)

    return {
        "stage": "post_merge" if "Post-Merge" in row.name else "pre_merge",
        "backend": first({"AutoDeploy": "autodeploy", "CPP": "cpp", "Triton": "triton"}, "pytorch"),
        "auto_trigger": first({"DeepSeek": "deepseek", "GptOss": "gpt_oss"}, "others"),
        "orchestrator": first({"Ray": "ray"}, "mpi"),
        "gpu": row.gpu,
        "system_gpu_count": row.gpus,
    }


def _holds(condition: Mapping[str, Any], query: Mapping[str, Any]) -> bool:
    """A condition on a property that the name does not give, such as the CPU, holds."""
    terms, globs, ranges = (condition.get(key, {}) for key in ("terms", "wildcards", "ranges"))
    count = ranges.get("system_gpu_count", {})
    return (
        count.get("gte", 0) <= query["system_gpu_count"] <= count.get("lte", math.inf)
        and all(str(query.get(key, value)) == value for key, value in terms.items())
        and all(
            any(fnmatch.fnmatchcase(str(query[key]).lower(), glob.lower()) for glob in listed(globs[key]))
            for key in globs.keys() & query.keys()
        )
    )


def _split(tests: Sequence[Test], shards: int, durations: Mapping[str, float]) -> dict[int, list[Test]]:
    """The tests of each shard in their list's order, by pytest-split's `least_duration`."""
    known = [durations[test.id] for test in tests if test.id in durations]
    usual = sum(known) / len(known) if known else 1
    loads, shard_of = [(0.0, shard) for shard in range(1, max(shards, 1) + 1)], {}
    for test in sorted(tests, key=lambda test: (-durations.get(test.id, usual), test.id)):
        load, shard_of[test.id] = loads[0]
        heapq.heapreplace(loads, (load + durations.get(test.id, usual), shard_of[test.id]))
    split: dict[int, list[Test]] = {}
    for test in tests:
        split.setdefault(shard_of[test.id], []).append(test)
    return split


def rows_of_pipeline(groovy: str) -> Iterator[Row]:
    """The table's entries in L0_Test.groovy. The file is searched, never run."""
    code = re.sub(r"(?m)(^|\s)//.*$", "", groovy)
    code = re.sub(r"(?ms)^[ \t]*/\*.*?(\*/|\Z)", "", code)
    for name, _, test_list, number, shards, gpus, nodes in _LISTED.findall(code):
        yield Row(name, test_list, int(number), int(shards), int(gpus or 1), int(nodes or 1))
    for name, _, test_list, shards, gpus, nodes in _GENERATED.findall(code):
        pattern = name if "{split}" in name else f"{name}-{{split}}"
        cycle = re.search(r"\{split\}_of_(\d{1,4})", name)
        total = int(cycle[1] if cycle else shards)
        for n in range(1, int(shards) + 1):
            yield Row(
                pattern.replace("{split}", str(n)), test_list, n, total, int(gpus or 1), int(nodes or 1)
            )


def rows_of_table(text: str, file: str, problems: list[Problem]) -> Iterator[Row]:
    columns = ("stage", "test_list", "shard", "shards", "gpus", "nodes")
    header, *lines = ([cell.strip() for cell in line.split("\t")] for line in text.split("\n"))
    for number, cells in enumerate(lines, 2):
        row = dict(zip(header, cells, strict=False))
        name, test_list, *numbers = (row.get(column, "") for column in columns)
        if all(re.fullmatch("[1-9][0-9]{0,3}", cell) for cell in numbers):
            yield Row(name, test_list, *map(int, numbers))
        elif any(cells):
            fix = f"give it the tab-separated columns {', '.join(columns)}"
            problems.append(Problem("this row of the stage table is incomplete", fix, file, number))


class Waives:
    def __init__(self, text: str) -> None:
        self.lines: dict[str, list[tuple[str | None, str]]] = {}
        for line in text.splitlines():
            if found := _WAIVE.match(line.strip()):
                reason = found["rest"].strip().partition(" #")[0].strip("#() ") or "listed in waives.txt"
                self.lines.setdefault(found["selector"], []).append((found["scope"], reason))

    def reason(self, selector: str, gpu: str) -> str | None:
        scopes = (None, gpu, f"sm{_COMPUTE.get(gpu.removeprefix('DGX_'))}")
        return next((reason for scope, reason in self.lines.get(selector, ()) if scope in scopes), None)
