"""A TensorRT-LLM checkout, or any folder of its files, as stages."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from orchestrator.definitions.native.documents import read_mapping
from orchestrator.definitions.native.drafts import Draft
from orchestrator.definitions.native.parsing import read_text
from orchestrator.definitions.native.tree import Map, merge
from orchestrator.definitions.trtllm import testlists
from orchestrator.definitions.trtllm.testlists import Row, Test, TestList, Waives
from orchestrator.definitions.trtllm.workloads import Read, Selector, Workload
from orchestrator.errors import Problem, UserError

_WORKLOADS = "tests/scripts/perf-sanity"
_LISTS = "tests/integration/test_lists"
_FOLDER_VARIABLES = {"disaggregated": "DISAGG_CONFIG_FOLDER", "aggregated": "AGG_CONFIG_FOLDER"}

# Where the harness keeps models whose files give no folder, or another one. A checkout's own table wins.
_MODELS = {
    "deepseek_r1_0528_fp4_v2": "DeepSeek-R1/DeepSeek-R1-0528-FP4-v2",
    "deepseek_r1_0528_fp4": "DeepSeek-R1/DeepSeek-R1-0528-FP4",
    "deepseek_r1_0528_fp8": "DeepSeek-R1/DeepSeek-R1-0528",
    "deepseek_v3_lite_fp8": "DeepSeek-V3-Lite/fp8",
    "deepseek_v32_fp4": "DeepSeek-V3.2-Exp-FP4-v2",
    "gemma_3_1b_it": "gemma/gemma-3-1b-it",
    "gemma_4_26b_a4b_nvfp4": "gemma/nvidia-Gemma-4-26B-A4B-NVFP4",
    "glm_5_nvfp4": "GLM-5-NVFP4",
    "gpt_oss_120b_fp4": "gpt_oss/gpt-oss-120b",
    "k2_thinking_fp4": "Kimi-K2-Thinking-NVFP4",
    "k25_thinking_fp4": "Kimi-K2.5-NVFP4",
    "llama_v3.1_8b_instruct": "llama-3.1-model/Llama-3.1-8B-Instruct",
    "qwen3_235b_a22b_fp4": "Qwen3/saved_models_Qwen3-235B-A22B_nvfp4_hf",
}


def _folders(root: Path, kind: str) -> list[Path]:
    override = os.environ.get(_FOLDER_VARIABLES[kind])
    return [root / folder for folder in (override, f"{_WORKLOADS}/{kind}", kind) if folder]


class Checkout:
    def __init__(self, path: Path) -> None:
        folder = path if path.is_dir() else path.parent
        above = next(
            (parent for parent in (folder, *folder.absolute().parents) if self.is_checkout(parent)), None
        )
        beside = folder.absolute().parent if folder.absolute().name == "test-db" else folder
        self.root = above or beside
        self.workloads: dict[Path, Workload] = {}
        self.lists: dict[str, TestList] = {}
        self.problems: list[Problem] = []
        self.empty: dict[str, Problem] = {}  # names in the table that give no stage, and why
        self._by_stem: dict[str, list[Path]] = {}

    @staticmethod
    def is_checkout(folder: Path) -> bool:
        return (folder / _WORKLOADS).is_dir() or (folder / _LISTS / "test-db").is_dir()

    def files(self) -> list[Path]:
        """Only the files of a checkout that concern benchmarks: it holds thousands of others."""
        folders = [folder for kind in _FOLDER_VARIABLES for folder in _folders(self.root, kind)]
        folders.append(self.root / _WORKLOADS)
        workloads = {
            file.name: file for folder in reversed(folders) for file in sorted(folder.glob("*.yaml"))
        }
        lists = sorted((self.root / _LISTS / "test-db").glob("*.yml"))
        return [*workloads.values(), *(f for f in lists if re.search(r"\[(disagg|aggr)", read_text(f)))]

    def add_workload(self, file: Path, data: Map, duplicates: Sequence[Problem]) -> None:
        self.workloads[file] = Workload(file, data, self.root, self._models, duplicates)

    def add_list(self, file: Path, data: Map) -> None:
        test_list = TestList(data, str(file))
        self.lists[test_list.name] = test_list

    def drafts(self, files: Sequence[Path], only: str | None) -> list[Draft]:
        """The stages of the lists, and then each workload that none of them runs. `only` may spare others."""
        for file in files:
            self._by_stem.setdefault(file.stem, []).append(file)
        unlisted = list(self.workloads.values())
        rows = [row for row in self._rows() if only is None or self._concerns(row, only)]
        drafts = [draft for row in rows if (draft := self._shard(row))]
        covered = {selector.replace("_upload-", "-", 1) for draft in drafts for selector in draft.selectors}
        for workload in unlisted:
            try:
                selectors = [
                    s for s in workload.selectors() if s.text.replace("_upload-", "-", 1) not in covered
                ]
                drafts += [self._alone(selector, workload) for selector in selectors]
            except UserError as error:
                self.problems += error.problems
        return drafts

    def resolve(self, word: str, found: list[Draft], by_name: Callable[[str], list[Draft]]) -> list[Draft]:
        """A selector means its workload in any mode, whether a list names it or not."""
        selector = Selector.parse(word)
        if selector is None:
            return found or by_name(word.removesuffix("-cbts"))
        if found and not (len(found) > 1 and all(draft.foreign for draft in found)):
            return found
        if listed := [draft for draft in found if draft.name != word]:
            return [min(listed, key=lambda draft: "FUNCTIONAL-ONLY" in draft.name)]
        workload = self._workload(selector)
        return [self._alone(selector, workload)] if workload else []

    def in_mode(self, mode: str) -> list[Draft]:
        prefix = "aggr" if mode == "ctx_only" else "disagg"
        pairs = [
            (Selector.parse(f"{prefix}_upload-{mode}-{w.file.stem}"), w) for w in self.workloads.values()
        ]
        return [self._alone(s, w) for s, w in pairs if s and s.stem == w.file.stem and not w.is_aggregated]

    def waived(self, draft: Draft) -> Draft:
        """waives.txt holds for native stages in its folder too."""
        reasons = [self.waives.reason(selector, draft.gpu) for selector in draft.selectors]
        if not any(reasons) or not draft.cases:
            return draft.changed(waived=reasons[0]) if reasons[0] else draft
        pairs = zip(draft.cases, reasons, strict=True)
        return draft.changed(cases=[merge(case, {"waived": why}) if why else case for case, why in pairs])

    def _text(self, *names: str) -> str:
        return "\n".join(read_text(self.root / name) for name in names if (self.root / name).is_file())

    @functools.cached_property
    def waives(self) -> Waives:
        return Waives(self._text(f"{_LISTS}/waives.txt", "waives.txt"))

    @functools.cached_property
    def _models(self) -> Mapping[str, str]:
        code = self._text(
            *(f"tests/integration/defs/perf/{name}.py" for name in ("test_perf_sanity", "_model_paths"))
        )
        tables = "".join(re.findall(r"(?ms)^MODEL_PATH_DICT\b[^\n]*\{$(.*?)^\}", code))
        return _MODELS | dict(re.findall(r'(?m)^\s*"([^"]+)":\s*\(?\s*"([^"]+)"', tables))

    @functools.cached_property
    def _durations(self) -> Mapping[str, float]:
        name = "tests/integration/defs/.test_durations"
        try:
            return {test: float(time) for test, time in json.loads(self._text(name) or "{}").items()}
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
            message = "this is not a JSON mapping of tests to seconds"
            fix = "restore it: the shards depend on it"
            raise UserError([Problem(message, fix, str(self.root / name))]) from None

    def _rows(self) -> Iterator[Row]:
        if not self.lists:
            return
        table = [
            *testlists.rows_of_pipeline(self._text("jenkins/L0_Test.groovy")),
            *testlists.rows_of_table(
                self._text("stage-table.tsv"), str(self.root / "stage-table.tsv"), self.problems
            ),
        ]
        yield from {row.name: row for row in table}.values()
        mark = "-PyTorch-OnDemand-" if table else "-PyTorch-"  # what a table leaves out does not run unasked
        for name in sorted(self.lists.keys() - {row.test_list for row in table}):
            for row in self.lists[name].conventional_rows():
                yield row._replace(name=row.name.replace("-PyTorch-", mark))

    def _tests(self, row: Row) -> list[Test]:
        test_list = self.lists.get(row.test_list)
        return test_list.shard(row, self._durations) if test_list else []

    def _concerns(self, row: Row, word: str) -> bool:
        selectors = (Selector.parse(test.selector) for test in self._tests(row))
        return word.startswith(row.name) or any(selector and selector.stem in word for selector in selectors)

    def _shard(self, row: Row) -> Draft | None:
        test_list, tests = self.lists.get(row.test_list), self._tests(row)
        if test_list is None or not tests:
            message = f"{row.name} is shard {row.shard} of {row.shards} of the list {row.test_list}, "
            message += (
                f"which has {len(test_list.matching(row))} benchmarks for it"
                if test_list
                else "which holds no benchmark here"
            )
            self.empty[row.name] = Problem(message, "make the stage table and the list agree")
            return None
        reads = [read for test in tests for read in self._reads(test, row)]
        hardware = {"gpu": row.gpu.removeprefix("DGX_"), "gpus_per_node": -(-row.gpus // max(row.nodes, 1))}
        stage = Map(
            {"name": row.name, "when": row.when, "limits": {"total": sum(test.seconds for test in tests)}}
        )
        stage.places["name"] = tests[0].place.untyped()
        stage.put("hardware", {**hardware, "nodes": row.nodes}, stage.places["name"])
        return _draft(stage, reads, test_list.file)

    def _reads(self, test: Test, row: Row) -> Iterable[Read]:
        selector = Selector.parse(test.selector)
        try:
            workload = selector and self._workload(selector)
            if not selector or not workload:
                message = f"no workload file in {self.root} fits {test.selector}"
                raise UserError([Problem(message, "add the file, or correct the entry", *test.place[:2])])
            reads = workload.read(selector)
        except UserError as error:
            reads = [Read(Map({"selector": test.selector}), Map(), None, list(error.problems))]
        for read in reads:
            read.case["waived"] = test.skip or self.waives.reason(test.selector, row.gpu)
            if test.may_fail or "FUNCTIONAL-ONLY" in row.name:
                read.case["gate"] = {"advisory": True}
            if not test.id.startswith("perf/test_perf_sanity.py::"):
                other = f"{test.id.partition('[')[0]} (that test's own checks do not run)"
                read.case["unsupported"] = [*read.case.get("unsupported", ()), other]
        return reads

    def _workload(self, selector: Selector) -> Workload | None:
        kind, name = "disaggregated" if selector.mode else "aggregated", f"{selector.stem}.yaml"
        usual = [folder / name for folder in (*_folders(self.root, kind), self.root / _WORKLOADS)]
        for file in (*usual, *self._by_stem.get(selector.stem, ())):
            if file not in self.workloads and os.path.isfile(file):  # noqa: PTH113 - the name may be too long
                data, duplicates = read_mapping(file, required=False)
                if "worker_config" in data or "server_configs" in data:
                    self.add_workload(file, data, duplicates)
            if file in self.workloads and self.workloads[file].is_aggregated == (not selector.mode):
                return self.workloads[file]
        return None

    def _alone(self, selector: Selector, workload: Workload) -> Draft:
        reads = workload.read(selector)
        stage = Map({"name": selector.text, "when": "on-demand"})
        stage.put("hardware", reads[0].hardware, reads[0].hardware.places["gpus_per_node"].untyped())
        for read in reads:
            read.case["waived"] = self.waives.reason(selector.text, str(read.hardware["gpu"]))
        return _draft(stage, reads, str(workload.file), [selector.server] if selector.server else [])


def _draft(stage: Map, reads: Sequence[Read], file: str, variants: Sequence[str] = ()) -> Draft:
    if startup := max(read.startup or 0 for read in reads):
        stage = merge(stage, {"limits": {"startup": startup}})
    cases = reads[0].case if len(reads) == 1 else {"cases": [read.case for read in reads]}
    problems = {read.case["selector"]: tuple(read.problems) for read in reads}
    return Draft(merge(merge({"version": 1}, stage), cases), file, problems, tuple(variants), foreign=True)
