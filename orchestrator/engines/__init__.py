"""One small module per engine, frontend and client. Only they and `definitions` name one."""

from orchestrator.engines import benchmark_serving, trtllm
from orchestrator.engines.api import Client, Engine

ENGINES: dict[str, Engine] = {"trtllm": trtllm.ENGINE}
CLIENTS: dict[str, Client] = {"benchmark_serving": benchmark_serving.CLIENT}
