"""`benchmark_serving`: sends a load, follows it, and reports it in virtual time."""

import json
import math
import sys
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from contextlib import suppress
from pathlib import Path

from .figures import figures, table
from .model import Load, Outcome
from .output import say
from .parameters import Parameters, read_parameters
from .web import call, join_address

OPTIONS = {
    "model": "",
    "tokenizer": "",
    "backend": "openai",
    "endpoint": "/v1/completions",
    "host": "127.0.0.1",
    "port": 8000,
    "dataset-name": "sharegpt",
    "dataset-path": "",
    "num-prompts": 1000,
    "max-concurrency": 0,
    "request-rate": math.inf,
    "burstiness": 1.0,
    "seed": 0,
    "random-input-len": 1024,
    "random-output-len": 128,
    "random-range-ratio": 0.0,
    "percentile-metrics": "ttft,tpot,itl",
    "metric-percentiles": "99",
    "result-dir": "",
    "result-filename": "",
}
SWITCHES = (
    "ignore-eos no-test-input random-ids tokenize-on-client use-chat-template non-streaming "
    "trust-remote-code save-result save-detailed disable-tqdm"
)


def sa_bench(arguments: list[str]) -> None:
    """A relative with a few more flags, which the model has no use for, and a bar without a title."""
    _run(_parser().parse_known_args(arguments)[0], title="")


def main(arguments: list[str]) -> None:
    _run(_parser().parse_args(arguments), title="Benchmarking: ")


def _run(options: Namespace, title: str) -> None:
    say("benchmark_serving (simulated): every figure comes from a model, in virtual time")
    for name in ("num-prompts", "request-rate", "burstiness", "random-input-len", "random-output-len"):
        if not getattr(options, name.replace("-", "_")) > 0:
            _parser().error(f"--{name} must be above 0")
    parameters = read_parameters()
    say(str(options), *parameters.marker_lines("client", "startup"))
    load, address = _load(options, parameters), join_address(options.host, options.port)
    _warm_up(address, load, options)
    arrivals = "Poisson process" if load.burstiness == 1 else "Gamma distribution"
    say(
        f"Traffic request rate: {load.rate}",
        f"Burstiness factor: {load.burstiness} ({arrivals})",
        f"Maximum request concurrency: {options.max_concurrency or None}",
        *parameters.marker_lines("client", "traffic"),
    )
    duration, outcomes = follow(address, load, None if options.disable_tqdm else title)
    errors = Counter(outcome.error for outcome in outcomes if outcome.error)
    say(*(f"Error type: {error}, Count: {count} requests" for error, count in errors.items()))
    say(f"Total failed requests: {errors.total()}")
    result = figures(load, duration, outcomes, options)
    say(*table(result))
    if options.save_result:
        Path(options.result_dir, options.result_filename or _default_name(options)).write_text(
            json.dumps(result)
        )


def _parser() -> ArgumentParser:
    parser = ArgumentParser("benchmark_serving.py")
    for name, default in OPTIONS.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, required=name == "model")
    for name in SWITCHES.split():
        parser.add_argument(f"--{name}", action="store_true")
    return parser


def _load(options: Namespace, parameters: Parameters) -> Load:
    random = options.dataset_name == "random"
    return Load(
        input_tokens=options.random_input_len if random else parameters.input_tokens,
        output_tokens=options.random_output_len if random else parameters.output_tokens,
        requests=options.num_prompts,
        concurrency=options.max_concurrency if options.max_concurrency > 0 else options.num_prompts,
        rate=options.request_rate,
        burstiness=options.burstiness,
        seed=options.seed,
    )


def _warm_up(address: str, load: Load, options: Namespace) -> None:
    if options.no_test_input:
        say("Skipping initial test run. Starting main benchmark run...")
        return
    say("Starting initial single prompt test run...")
    _, [outcome] = follow(address, Load(load.input_tokens, load.output_tokens))
    if outcome.error:
        sys.exit(
            "ValueError: Initial test run failed - Please make sure benchmark arguments "
            f"are correctly specified. Error: {outcome.error}"
        )
    say("Initial test run completed. Starting main benchmark run...")


def follow(address: str, load: Load, title: str | None = None) -> tuple[float, list[Outcome]]:
    """The virtual duration, and every request's outcome. What the server never answered has failed."""
    now, error = 0.0, "ClientConnectorError"
    outcomes: list[Outcome] = []

    def show(end: str = "") -> None:
        if title is not None:
            say(f"\r{title}{_bar(len(outcomes), load.requests, now)}", end=end, stream=2)

    show()
    with suppress(OSError):
        for tick in call(address, "/simulator/load", load):
            (now, ended), error = tick, "ClientPayloadError"
            outcomes += [Outcome(*values) for values in ended]
            if ended:
                show()
    outcomes += [Outcome(now, now, now, error=error)] * (load.requests - len(outcomes))
    show("\n")
    return max(now, 0.001), outcomes


def _bar(done: int, total: int, elapsed: float) -> str:
    times = f"{_interval(elapsed)}<?, ?it/s"
    if done and elapsed:
        each = elapsed / done
        rate = f"{each:5.2f}s/it" if each > 1 else f"{1 / each:5.2f}it/s"
        times = f"{_interval(elapsed)}<{_interval(each * (total - done))}, {rate}"
    return f"{done / total:4.0%}|{'█' * (10 * done // total):10}| {done}/{total} [{times}]"


def _interval(seconds: float) -> str:
    hours, rest = divmod(int(seconds), 3600)
    return f"{hours}:" * bool(hours) + f"{rest // 60:02}:{rest % 60:02}"


def _default_name(options: Namespace) -> str:
    concurrency = f"-concurrency{options.max_concurrency}" if options.max_concurrency else ""
    model, date = Path(options.model).name, time.strftime("%Y%m%d-%H%M%S")
    return f"{options.backend}-{options.request_rate}qps{concurrency}-{model}-{date}.json"
