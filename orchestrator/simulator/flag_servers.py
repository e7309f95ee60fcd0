"""SGLang's server and router, `vllm serve`, and nginx."""

import math
import os
import re
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from .driver import TickWork, connect
from .flags import CommandFlags, number, read_flags, word
from .group import RankGroup
from .model import Iteration
from .output import say
from .parameters import Parameters, read_parameters
from .web import HttpServer, call
from .worker import SimulatedWorker, read_shape


def listener(flags: CommandFlags, host: str = "host", port: str = "port") -> HttpServer:
    return HttpServer(word(flags, host, default="127.0.0.1"), number(flags, port, default=8000))


class FlagWorker(SimulatedWorker):
    """A worker that is set up by flags. It counts its tokens, and can log its batches as SGLang does."""

    tokens = 0

    def metrics(self, _: Any) -> list[bytes]:
        """vLLM's page of metrics."""
        return [b'vllm:generation_tokens_total{engine="0"} %d.0' % self.tokens]

    def _lines(self, work: TickWork, step: Iteration) -> list[str]:
        if step.idle:
            return []
        prompts = step.ctx_requests * work.prompt_tokens
        self.tokens += prompts + step.gen_requests * step.passed
        lines = []
        if self.logs and prompts:
            lines.append(f"Prefill batch, #new-seq: {step.ctx_requests}, #new-token: {prompts}, ")
        if self.logs and step.gen_requests:
            lines.append(f"Decode batch, #running-req: {step.gen_requests}, ")
        return lines


def load(flags: CommandFlags, parameters: Parameters, logs: bool = False) -> FlagWorker:
    """Start a worker from its flags. On any node but the worker's first, this never returns."""
    tensor = number(flags, "tensor-parallel-size", "tp-size", "tp")
    replicas = number(
        flags, "attn-dp-size", "data-parallel-size-local", "data-parallel-size", "dp-size", "dp"
    )
    shares_ranks = "attn-dp-size" in flags or "enable-dp-attention" in flags
    config: dict[str, Any] = {
        "tensor_parallel_size": tensor * (1 if shares_ranks else replicas),
        "pipeline_parallel_size": number(flags, "pipeline-parallel-size", "pp-size", "pp"),
        "enable_attention_dp": replicas > 1,
        "max_batch_size": number(flags, "max-num-seqs", default=0)
        or math.ceil(number(flags, "max-running-requests", default=0) / replicas),
        "max_num_tokens": number(flags, "max-num-batched-tokens", "max-prefill-tokens", default=0),
    }
    shape = read_shape(config, parameters)
    time.sleep(parameters.load_s)
    say(*parameters.marker_lines(shape.role, "startup", int(os.environ.get("STAGECTL_RANK", 0))))
    while number(flags, "node-rank", default=0):
        signal.pause()
    return FlagWorker(shape, RankGroup("", 1), logs)


def sglang(arguments: list[str]) -> None:
    flags = read_flags("sglang", arguments)
    worker = load(flags, read_parameters(), logs=True)
    last_line = "Gracefully exiting... Remaining number of requests 0. Remaining requests remaining_rids=[]."

    def health(_: Any) -> list[Any]:
        """SGLang checks itself with a prompt of one token, which it logs as a whole page."""
        say(f"Prefill batch, #new-seq: 1, #new-token: {number(flags, 'page-size')}, #cached-token: 0, ")
        return []

    routes = worker.routes() | {"/health": health, "/v1/models": worker.health}
    listener(flags).run(routes, on_stop=lambda: say(last_line))


def vllm(arguments: list[str]) -> None:
    flags = read_flags("vllm", arguments)
    worker = load(flags, read_parameters())
    alone = (
        number(flags, "api-server-count", "data-parallel-size", "dp") == 1
    )  # else vLLM kills its API servers
    listener(flags).run(worker.routes() | {"/metrics": worker.metrics}, uvicorn=alone)


def router(arguments: list[str]) -> None:
    flags = read_flags("sglang_router", arguments)
    parameters = read_parameters()
    say(*parameters.marker_lines("frontend", "startup"))
    urls = {
        role: [word.removeprefix("http://") for word in flags.get(flag, ()) if "://" in word]
        for role, flag in (("ctx", "prefill"), ("gen", "decode"), ("agg", "worker-urls"))
    }
    driver = connect([(role, url) for role in urls for url in urls[role]], parameters)
    workers = [url for of_role in urls.values() for url in of_role]
    threading.Thread(target=_check_health, args=[workers], daemon=True).start()
    stats = {
        "prefill_count": len(urls["ctx"]),
        "decode_count": len(urls["gen"]),
        "regular_count": len(urls["agg"]),
    }
    pages = dict.fromkeys(("/workers", "/health", "/readiness"), lambda _: [{"stats": stats}])
    last_line = "INFO smg::server: Received terminate signal, starting graceful shutdown"
    listener(flags).run(driver.routes() | pages, on_stop=lambda: say(last_line), uvicorn=False)


def _check_health(workers: list[str]) -> None:
    """Ask each worker again and again, as the router does, in a deadlock too."""
    while True:
        time.sleep(1)
        for url in workers:
            with suppress(OSError):
                list(call(url, "/health", timeout=1))


def nginx(arguments: list[str]) -> None:
    """Pass each load on. A load is one request here, so the first frontend gets all of it."""
    say("nginx (simulated)")
    config = Path(arguments[arguments.index("-c") + 1]).read_text()
    [(host, port)] = re.findall(r"listen (\S+):(\d+);", config)
    first = re.findall(r"server (\S+);", config)[0]
    HttpServer(host, int(port)).run(
        {
            "/health": lambda _: [],
            "/simulator/load": lambda body: call(first, "/simulator/load", body),
            "/v1/completions": lambda body: call(first, "/v1/completions", body, parse=bytes.strip),
        },
        uvicorn=False,
    )
