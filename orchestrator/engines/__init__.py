"""One small module per engine, frontend and client. Only they and `definitions` name one."""

from orchestrator.engines.api import Client, Engine, Frontend
from orchestrator.engines.clients import aiperf, benchmark_serving, sa_bench
from orchestrator.engines.frontends import dynamo
from orchestrator.engines.frontends import own as frontends
from orchestrator.engines.servers import command, mocker, sglang, trtllm, vllm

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
