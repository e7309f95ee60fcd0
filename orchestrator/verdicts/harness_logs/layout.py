"""A folder of logs as TensorRT-LLM's own perf-sanity harness leaves it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from orchestrator.engines.api import Report, count, figure
from orchestrator.engines.clients import benchmark_serving
from orchestrator.errors import UserError
from orchestrator.evidence import logs, patterns
from orchestrator.model.plan import CasePlan, Plan
from orchestrator.verdicts.harness_logs.archive import Archive, ServerLogs

_DEPTH = 3
_CLIENT = re.compile(r"trtllm-benchmark\.(\d+)\.(.+)\.log")
_HTTP = re.compile(r"trtllm-serve\.(?:(CTX|GEN)_(\d+)\.|(DISAGG_SERVER)\.)?(\d+)\.log")
_STEP = re.compile(r"(ctx|gen)_server_(\d+)\.log|(disagg_server)\.log")
_JOB = re.compile(r"job-output\.log|slurm-\d+\.out")
_CONFIG = re.compile(r"extra-llm-api-config\.(?:ctx|gen|aggr)\.((?:e2e|gen_only\w*|ctx_only)-.+)\.yml")

_BANNER = "= Serving Benchmark Result ="
_ROW = re.compile(r"([A-Z][A-Za-z0-9 ]{1,60}?(?: \([a-z/]+\))?): +(\S+) *\n")  # a cut row has no line end
_STATISTICS = {"Mean": "mean", "Median": "median", "P99": "p99"}
_STEP_STATISTICS = {"Average": "mean", "Median": "median", "Stdev": "std", "P75": "p75", "P99": "p99"}
_LABELS = {
    "Benchmark duration (s)": "duration_s",
    "Request throughput (req/s)": "requests_per_s",
    "Output token throughput (tok/s)": "output_tokens_per_s",
    "Total Token throughput (tok/s)": "total_tokens_per_s",
    "User throughput (tok/s)": "user_tokens_per_s",
    "Mean Avg Decoded Tokens per Iter": "accepted_length",
    **{
        f"{label} {latency.upper()} (ms)": f"{statistic}_{latency}_ms"
        for label, statistic in _STATISTICS.items()
        for latency in ("ttft", "tpot", "itl", "e2el")
    },
    **{
        f"{label} Per Iter Device Step Time (ms)": f"{s}_device_step_ms"
        for label, s in _STEP_STATISTICS.items()
    },
}

_Test = tuple[Path, int]  # the folder of one test, and the index of a server in it


class HarnessLogs:
    def __init__(self, folder: Path) -> None:
        self._files = sorted(_walk(folder, _DEPTH))
        tests = {(path.parent, int(m[1])) for path in self._files if (m := _CLIENT.fullmatch(path.name))}
        tests |= {(path.parent, int(m[4])) for path in self._files if (m := _HTTP.fullmatch(path.name))}
        self._tests = sorted(
            tests or {(path.parent, 0) for path in self._files if _STEP.fullmatch(path.name)}
        )

    def __bool__(self) -> bool:
        return bool(self._tests)

    def selectors(self) -> list[str]:
        """What the names of the folders and configs say was run."""
        folders = [folder.absolute().name for folder, _ in self._tests]
        tails = [found[1] for path in self._files if (found := _CONFIG.fullmatch(path.name))]
        configs = [f"{'aggr' if tail.startswith('ctx_only') else 'disagg'}_upload-{tail}" for tail in tails]
        return list(
            dict.fromkeys([name for name in folders if name.startswith(("disagg", "aggr"))] or configs)
        )

    def archives(self, plan: Plan) -> list[tuple[CasePlan, Archive]]:
        """The cases of the plan that left logs here."""
        named = [(c, test) for c in plan.cases for test in self._tests if _same(test[0].name, c.selector)]
        if not named and len(self._tests) != len(plan.cases):
            held = ", ".join(dict.fromkeys(folder.absolute().name for folder, _ in self._tests))
            message = f"the logs in {held} cannot be matched with the {len(plan.cases)} cases of {plan.name}"
            raise UserError(message, "name one test's folder, and give its selector as --stage")
        pairs = named or zip(plan.cases, self._tests, strict=True)
        return [(case, self._archive(case, test)) for case, test in pairs]

    def _archive(self, case: CasePlan, test: _Test) -> Archive:
        folder, index = test
        # The steps' logs lie beside the test's, or in the job's workspace above. The nearer one wins.
        near = [path for path in self._files if path.parent in (folder, *folder.parents)]
        near.sort(key=lambda path: len(path.parts))
        job = tuple(path for path in near if _JOB.fullmatch(path.name))
        steps = {_name(*m.groups()): p for p in near if (m := _STEP.fullmatch(p.name))}
        own = [path for path in near if path.parent == folder]
        http = {
            _name(*m.groups()[:3]): p for p in own if (m := _HTTP.fullmatch(p.name)) and int(m[4]) == index
        }
        if (
            "agg0" in http
        ):  # on one node its ranks are its children; on several they print to the job's output
            spans_nodes = any(len(step.nodes) > 1 for step in case.servers)
            steps["agg0"] = job[0] if spans_nodes and job else http["agg0"]
        clients = {m[2]: p for p in own if (m := _CLIENT.fullmatch(p.name)) and int(m[1]) == index}
        if not all(name.isdecimal() for name in clients):
            clients = {str(n): clients[name] for n, name in enumerate(sorted(clients, key=_natural))}
        if not clients and job and len(case.loads) == 1:
            clients = {"0": job[0]}
        return Archive(
            {name: ServerLogs(steps.get(name), http.get(name)) for name in sorted({*steps, *http})},
            tuple(clients.get(str(number)) for number in range(len(case.loads))),
            job,
            rank_tag=r"\[RANK (\d+)\]|\[TensorRT-LLM\]\[[A-Z]+\]\[(\d+)\]|\bglobal_rank = (\d+)|^(\d+): ",
            rank_count=r"tllm_mpi_size: (?P<count>\d{1,9})",
            progress=r"\| *(?P<done>\d{1,9})/\d+ \[(?P<clock>\d{1,9}(?::\d\d){1,2})<",
            ready=r"Application startup complete",
            stopping=r"INFO: +Shutting down",
        )


def read_client(path: Path) -> Report:
    """The figures that the client printed. Raises ValueError where it printed none."""
    banners = list(patterns.compiled(_BANNER).each(path))
    if not banners:
        raise ValueError("it printed no table of results")
    start = banners[-1].offset
    text = "".join(logs.text(block) for _, block in logs.blocks(path, start, start + 65536))
    rows = {label: _number(value) for label, value in _ROW.findall(text)}
    if (succeeded := count(rows.get("Successful requests"))) is None:
        raise ValueError("its table has no count of successful requests")
    failures = rows.get("Failed requests", 0), rows.get("Total failed requests", 0)
    warned = failures != (0, 0) or "!FAILED REQUESTS!" in text
    return Report(
        path,
        succeeded,
        count(rows.get("Total input tokens")),
        count(rows.get("Total generated tokens")),
        benchmark_serving.usable({name: rows[label] for label, name in _LABELS.items() if label in rows}),
        logs.line_number(path, start),
        ("the client reports failed requests",) if warned else (),
    )


def _number(text: str) -> float | None:
    try:
        return figure(float(text))
    except ValueError:
        return None


def _walk(folder: Path, depth: int) -> Iterator[Path]:
    with contextlib.suppress(PermissionError):
        for path in folder.iterdir():
            if path.is_file():
                yield path
            elif depth and path.is_dir():
                yield from _walk(path, depth - 1)


def _name(role: str | None, number: str | None, frontend: str | None) -> str:
    return "frontend" if frontend else f"{role.lower()}{number}" if role else "agg0"


def _same(folder: str, selector: str) -> bool:
    return folder.replace("_upload-", "-", 1) == selector.replace("_upload-", "-", 1)


def _natural(name: str) -> list[str]:
    return [part.zfill(20) for part in re.split(r"(\d+)", name)]
