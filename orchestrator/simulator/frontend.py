"""`trtllm-serve disaggregated`: waits for the workers, and then routes to them."""

import os
import sys
import time
from functools import partial
from typing import Any

from .driver import Driver, Work
from .model import Shape
from .output import logged, refuse, say
from .parameters import Parameters
from .web import Server, call


def run(
    server: Server, config: dict[str, Any], parameters: Parameters, start_s: float, request_s: float
) -> None:
    say(logged(f"Reserving disaggregated server address {server.address} (pid={os.getpid()})"))
    say(*parameters.marker_lines("frontend", "startup"))
    skip_context = os.environ.get("TRTLLM_DISAGG_BENCHMARK_GEN_ONLY") == "1"
    ctx = [] if skip_context else _urls(config, "context_servers")
    gen = _urls(config, "generation_servers")
    say(logged(f"Waiting for servers, context: {ctx}, generation: {gen}"))
    workers = [(role, url) for role, urls in (("ctx", ctx), ("gen", gen)) for url in urls]
    driver = connect(workers, parameters, start_s, request_s)
    say(logged("Generation servers are ready (context skipped)" if skip_context else "All servers are ready"))
    server.run(driver.routes() | {"/health": lambda _: []})


def connect(
    workers: list[tuple[str, str]], parameters: Parameters, start_s: float = 60, request_s: float = 86400
) -> Driver:
    """Waits for the workers, each given by its role and address."""
    deadline = time.monotonic() + start_s
    shapes = [_shape(url, role, deadline) for role, url in workers]
    driver = Driver(shapes, [partial(_perform, url, request_s) for _, url in workers], parameters, request_s)
    driver.first_traffic = parameters.marker_lines("frontend", "traffic")
    return driver


def _urls(config: dict[str, Any], key: str) -> list[str]:
    urls: list[str] = (config.get(key) or {}).get("urls", [])
    return urls or refuse(f"the frontend's config has no {key}.urls")


def _shape(url: str, role: str, deadline: float) -> Shape:
    while (left := deadline - time.monotonic()) > 0:
        try:
            [values] = call(url, "/simulator/shape", timeout=min(left, 5))
        except OSError:
            time.sleep(0.05)
        else:
            return Shape(*values)._replace(role=role, parameters=Parameters(*values[-1]))
    sys.exit("TimeoutError: Timeout waiting for context and generation servers to be ready")


def _perform(url: str, timeout: float, work: Work) -> None:
    if not list(call(url, "/simulator/work", work, timeout)):
        raise ConnectionError(f"{url} gave no answer")
