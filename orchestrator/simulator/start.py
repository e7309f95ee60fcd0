"""`start.py PROGRAM ARGUMENT...` runs one simulated program, wherever this folder has been copied to."""

import os
import sys

# The function, by default a module's `main`, that plays each program. Only that module is imported.
PROGRAMS = {
    "trtllm-serve": "trtllm",
    "mgmn_leader_node": "rank",
    "mgmn_worker_node": "rank",
    "tensorrt_llm.serve.scripts.benchmark_serving": "benchmark_serving",
    "sa-bench": "benchmark_serving:sa_bench",
    "aiperf": "aiperf",
    "lm_eval": "lm_eval",
    "sglang.launch_server": "flag_servers:sglang",
    "sglang_router.launch_router": "flag_servers:router",
    "vllm": "flag_servers:vllm",
    "nginx": "flag_servers:nginx",
    "dynamo.frontend": "dynamo:frontend",
    "dynamo.trtllm": "dynamo:trtllm",
    **dict.fromkeys(("dynamo.sglang", "dynamo.vllm", "dynamo.mocker"), "dynamo:worker"),
    "etcd": "dynamo:etcd",
    "nats-server": "dynamo:nats",
    "mooncake_master": "mooncake",
}

if __name__ == "__main__":
    if sys.argv[1] not in PROGRAMS:
        sys.exit(f"simulator: {sys.argv[1]} is not simulated")
    parent, package = os.path.split(os.path.dirname(os.path.realpath(__file__)))  # noqa: PTH120 (a slow import)
    sys.path.append(parent)
    module, _, function = PROGRAMS[sys.argv[1]].partition(":")
    getattr(__import__(f"{package}.{module}", fromlist=["main"]), function or "main")(sys.argv[2:])
