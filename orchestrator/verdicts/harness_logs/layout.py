"""Finds the logs of each case in a folder that TensorRT-LLM's own perf-sanity harness left."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import UserError
from orchestrator.model.plan import CasePlan, Plan
from orchestrator.verdicts.log_ranges import LogRange

_DEPTH = 3
_CLIENT_LOG = re.compile(r"trtllm-benchmark\.(?P<index>\d+)\.(?P<client>.+)\.log")
_HTTP_LOG = re.compile(
    r"trtllm-serve\.(?:(?P<role>CTX|GEN)_(?P<number>\d+)\.|(?P<frontend>DISAGG_SERVER)\.)?(?P<index>\d+)\.log"
)
_STEP_LOG = re.compile(r"(?P<role>ctx|gen)_server_(?P<number>\d+)\.log|(?P<frontend>disagg_server)\.log")
_JOB_LOG = re.compile(r"job-output\.log|slurm-\d+\.out")
_CONFIG = re.compile(r"extra-llm-api-config\.(?:ctx|gen|aggr)\.((?:e2e|gen_only\w*|ctx_only)-.+)\.yml")


@dataclass(frozen=True)
class ServerLogs:
    """The two logs of a server. None is a file that the folder lacks."""

    ranks: Path | None = None  # what all its ranks and srun printed
    http: Path | None = None  # what its HTTP process printed

    @property
    def files(self) -> list[Path]:
        """Those that are there, each once."""
        return list(dict.fromkeys(path for path in (self.http, self.ranks) if path))


@dataclass(frozen=True)
class CaseLogs:
    """The logs of one case. There are no events, and a worker's ranks share a file."""

    folder: Path  # the one that the user named
    servers: Mapping[str, ServerLogs]  # by the plan's name for the step
    clients: Mapping[str, Path]  # likewise
    job: Sequence[Path]  # what the batch script printed
    found_as: Mapping[Path, Path]  # the path in the folder of each of those, which may be a link to it

    def log(self, path: Path) -> LogRange:
        """The whole of one of these logs."""
        return LogRange(path, self.found_as[path].relative_to(self.folder).as_posix())


class _HarnessTest(NamedTuple):
    """What the harness ran for one case."""

    folder: Path
    server_index: int  # a test may start several sets of servers, one after another


class HarnessLogs:
    """A folder that may hold the harness's logs. It is false where it holds none."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files = sorted(_walk(folder, _DEPTH))
        tests = set()
        for pattern in (_CLIENT_LOG, _HTTP_LOG):
            for path, name in _named(pattern, self._files):
                tests.add(_HarnessTest(path.parent, int(name["index"])))
        if not tests:
            tests = {_HarnessTest(path.parent, 0) for path, _ in _named(_STEP_LOG, self._files)}
        self._tests = sorted(tests)

    def __bool__(self) -> bool:
        return bool(self._tests)

    def selectors(self) -> list[str]:
        """The selectors that were run, from the names of the tests' folders or else of their configs."""
        selectors = [name for name in self._folder_names() if name.startswith(("disagg", "aggr"))]
        if selectors:
            return selectors
        for _, name in _named(_CONFIG, self._files):
            family = "aggr" if name[1].startswith("ctx_only") else "disagg"
            selectors.append(f"{family}_upload-{name[1]}")
        return list(dict.fromkeys(selectors))

    def of_cases(self, plan: Plan) -> list[tuple[CasePlan, CaseLogs]]:
        """The cases of the plan that left logs here. They are matched by name, or failing that in order."""
        pairs = [
            (case, test)
            for case in plan.cases
            for test in self._tests
            if _same_selector(test.folder.name, case.selector)
        ]
        if not pairs:
            if len(self._tests) != len(plan.cases):
                held = ", ".join(self._folder_names())
                raise UserError(
                    f"the logs in {held} cannot be matched with the {len(plan.cases)} cases of {plan.name}",
                    "name one test's folder, and give its selector as --stage",
                )
            pairs = list(zip(plan.cases, self._tests, strict=True))
        return [(case, self._logs_of(case, test)) for case, test in pairs]

    def _folder_names(self) -> list[str]:
        return list(dict.fromkeys(test.folder.absolute().name for test in self._tests))

    def _logs_of(self, case: CasePlan, test: _HarnessTest) -> CaseLogs:
        # The steps' logs lie beside the test's, or in the job's workspace above. The nearer one wins.
        near = [path for path in self._files if path.parent in (test.folder, *test.folder.parents)]
        near.sort(key=lambda path: len(path.parts))
        job = [path for path, _ in _named(_JOB_LOG, near)]
        ranks = {_step_name(name): path for path, name in _named(_STEP_LOG, near)}
        http = {_step_name(name): path for path, name in self._own_files(test, _HTTP_LOG)}
        if "agg0" in http:
            # On one node its ranks are its children. On several they print to the job's output.
            spans_nodes = any(len(step.nodes) > 1 for step in case.servers)
            ranks["agg0"] = job[0] if spans_nodes and job else http["agg0"]
        found_as: dict[Path, Path] = {}

        def followed(path: Path) -> Path:
            """No reader of logs follows a link, and here they are the user's own."""
            found_as[path.resolve()] = path
            return path.resolve()

        ranks = {name: followed(path) for name, path in ranks.items()}
        http = {name: followed(path) for name, path in http.items()}
        clients = {name: followed(path) for name, path in self._client_logs(case, test, job).items()}
        servers = {name: ServerLogs(ranks.get(name), http.get(name)) for name in sorted({*ranks, *http})}
        return CaseLogs(self._folder, servers, clients, list(map(followed, job)), found_as)

    def _client_logs(self, case: CasePlan, test: _HarnessTest, job: Sequence[Path]) -> dict[str, Path]:
        """The log of each load's client. The harness numbers its clients from 0, or gives them names."""
        found = {name["client"]: path for path, name in self._own_files(test, _CLIENT_LOG)}
        if not all(client.isdecimal() for client in found):
            in_order = sorted(found, key=_natural_order)
            found = {str(number): found[client] for number, client in enumerate(in_order)}
        if not found and job and len(case.loads) == 1:
            found = {"0": job[0]}
        numbered = {str(number): load for number, load in enumerate(case.loads)}
        return {load.step.name: found[number] for number, load in numbered.items() if number in found}

    def _own_files(
        self, test: _HarnessTest, pattern: re.Pattern[str]
    ) -> Iterator[tuple[Path, re.Match[str]]]:
        for path, name in _named(pattern, self._files):
            if _HarnessTest(path.parent, int(name["index"])) == test:
                yield path, name


def _walk(folder: Path, depth: int) -> Iterator[Path]:
    with contextlib.suppress(PermissionError):
        for path in folder.iterdir():
            if path.is_file():
                yield path
            elif depth and path.is_dir():
                yield from _walk(path, depth - 1)


def _named(pattern: re.Pattern[str], paths: Sequence[Path]) -> Iterator[tuple[Path, re.Match[str]]]:
    """The files whose name fits the pattern, each with its match."""
    for path in paths:
        if name := pattern.fullmatch(path.name):
            yield path, name


def _step_name(log_name: re.Match[str]) -> str:
    """The plan's name for the server that wrote a log."""
    if log_name["frontend"]:
        return "frontend"
    if log_name["role"]:
        return f"{log_name['role'].lower()}{log_name['number']}"
    return "agg0"


def _same_selector(one: str, other: str) -> bool:
    return one.replace("_upload-", "-", 1) == other.replace("_upload-", "-", 1)


def _natural_order(name: str) -> list[str]:
    """A key for sorting by which "c8" comes before "c16"."""
    return [part.zfill(20) for part in re.split(r"(\d+)", name)]
