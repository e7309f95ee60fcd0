"""srt-slurm's `sa-bench` script, a relative of `benchmark_serving` with the same result file and faults."""

from __future__ import annotations

from collections.abc import Iterator

from orchestrator.engines import arguments
from orchestrator.engines.api import CLIENT_UNSET, Address, Client, Provided
from orchestrator.engines.clients import benchmark_serving, common
from orchestrator.engines.objections import Refusal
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
        **_data_flags(load),
        "num-prompts": load.requests,
        "max-concurrency": load.concurrency,
        "request-rate": load.request_rate or "inf",
        "percentile-metrics": ",".join(common.LATENCIES),
        "use-chat-template": load.chat_template,
        "ignore-eos": True,
        "trust-remote-code": True,
        "save-result": True,
        "result-dir": folder,
        "result-filename": benchmark_serving.RESULT,
    }
    first = benchmark_serving.warm_up(load.warmup, "--request-rate 250") if load.warmup else ()
    script = ("python3", "${env.SA_BENCH_DIR}/benchmark_serving.py")
    command = (*first, *script, *arguments.flags(flags), *load.args)
    return Program(command, launcher=_MORE_FILES, unset=CLIENT_UNSET)


def _data_flags(load: Load) -> dict[str, object]:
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
    """The shortest length, as a share of the stated one. Without `range_ratio`, lengths do not vary."""
    return load.range_ratio or 1.0


def _output_tokens(load: Load) -> tuple[int, int]:
    return int(load.output_tokens * _ratio(load)), load.output_tokens


def _provides(case: Case, load: Load) -> Provided:
    provided = benchmark_serving.basic_metrics(load)
    return common.without_untimed(provided, streaming=True, most_tokens=load.output_tokens)


def _refusals(load: Load) -> Iterator[Refusal]:
    if not load.streaming:
        yield Refusal.of_value("benchmark.streaming", "false", "sa-bench always streams")
    if load.endpoint == "chat":
        why = "sa-bench calls only /v1/completions; use chat_template"
        yield Refusal.of_value("benchmark.endpoint", "chat", why)


CLIENT = Client(
    _program,
    benchmark_serving.read,
    _provides,
    _output_tokens,
    done_log=r"(?:^|[\r\n]) *\d+%\|[^|\r\n]*\| *(\d+)/\d+",  # the one bar that has no title
    sending_log=benchmark_serving.SENDING,
    answered_log=benchmark_serving.ANSWERED,
    quiet_flags=benchmark_serving.QUIET_FLAGS,
    warmed_up_log=lambda load: benchmark_serving.WARMED_UP if load.warmup else None,
    counts=benchmark_serving.COUNTS,
    refusals=_refusals,
    folders={"SA_BENCH_DIR": "srt-slurm's src/srtctl/benchmarks/scripts/sa-bench"},
    simulated=True,
)
