"""srt-slurm's `sa-bench` script, a relative of `benchmark_serving` with the same result file and faults."""

from __future__ import annotations

from collections.abc import Iterator

from orchestrator.engines import arguments
from orchestrator.engines.api import CLIENT_UNSET, Address, Client
from orchestrator.engines.clients import benchmark_serving
from orchestrator.model.plan import Program
from orchestrator.model.stage import Case, Load

# Thousands of streams pass the usual soft limit of open files.
_MORE_FILES = ("sh", "-c", 'ulimit -n "$(ulimit -Hn)" 2>/dev/null; exec "$@"', "sa-bench")


def _program(case: Case, load: Load, server: Address, folder: str) -> Program:
    flags = {
        "model": arguments.served_name(case),
        "tokenizer": load.tokenizer or case.model,
        "host": server.host,
        "port": server.port,
        "backend": "dynamo",  # its name for any frontend's /v1/completions
        "endpoint": "/v1/completions",
        **_data(load),
        "num-prompts": load.requests,
        "max-concurrency": load.concurrency,
        "request-rate": load.request_rate or "inf",
        "percentile-metrics": "ttft,tpot,itl,e2el",
        "use-chat-template": load.chat_template,
        **dict.fromkeys(("ignore-eos", "trust-remote-code", "save-result"), True),
        "result-dir": folder,
        "result-filename": benchmark_serving.RESULT,
    }
    first = benchmark_serving.warm_up(load.warmup, "--request-rate 250") if load.warmup else ()
    script = ("python3", "${env.SA_BENCH_DIR}/benchmark_serving.py")
    return Program((*first, *script, *arguments.flags(flags), *load.args), _MORE_FILES, unset=CLIENT_UNSET)


def _data(load: Load) -> dict[str, object]:
    if load.dataset:
        return {"dataset-name": "custom", "dataset-path": load.dataset}
    return {
        "dataset-name": "random",
        "random-input-len": load.input_tokens,
        "random-output-len": load.output_tokens,
        "random-range-ratio": _ratio(load),
        "random-num-workers": 0,
    }


def _ratio(load: Load) -> float:
    """Lengths run from this share of the stated one to all of it. Unset, they do not vary."""
    return load.range_ratio or 1.0


def _output_tokens(load: Load) -> tuple[int, int]:
    return int(load.output_tokens * _ratio(load)), load.output_tokens


def _refusals(load: Load) -> Iterator[str]:
    if not load.streaming:
        yield "benchmark.streaming: false (sa-bench always streams)"
    if load.endpoint == "chat":
        yield "benchmark.endpoint: chat (sa-bench calls only /v1/completions; use chat_template)"


CLIENT = Client(
    _program,
    benchmark_serving.read,
    _output_tokens,
    done_log=r"(?:^|[\r\n]) *\d+%\|[^|\r\n]*\| *(\d+)/\d+",  # the one bar that has no title
    counts=benchmark_serving.CLIENT.counts,
    refusals=_refusals,
    folders={"SA_BENCH_DIR": "srt-slurm's src/srtctl/benchmarks/scripts/sa-bench"},
)
