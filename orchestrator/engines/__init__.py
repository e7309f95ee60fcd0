"""One small module per engine, frontend and client. Only they and `definitions` name one."""

from orchestrator.engines import (
    aiperf,
    benchmark_serving,
    command,
    dynamo,
    frontends,
    mocker,
    sa_bench,
    sglang,
    trtllm,
    vllm,
)
from orchestrator.engines.api import Client, Engine, Frontend

ENGINES: dict[str, Engine] = {
    "trtllm": trtllm.ENGINE,
    "sglang": sglang.ENGINE,
    "vllm": vllm.ENGINE,
    "mocker": mocker.ENGINE,
    "command": command.ENGINE,
}
FRONTENDS: dict[str, Frontend] = {"engine": frontends.own, "dynamo": dynamo.deploy}
CLIENTS: dict[str, Client] = {
    "benchmark_serving": benchmark_serving.CLIENT,
    "aiperf": aiperf.CLIENT,
    "sa-bench": sa_bench.CLIENT,
}
