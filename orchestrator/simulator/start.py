"""`start.py PROGRAM ARGUMENT...` runs one simulated program, wherever this folder has been copied to."""

import os
import sys

# The module whose `main(arguments)` plays each program. Only that one is imported.
PROGRAMS = {
    "trtllm-serve": "serve",
    "mgmn_leader_node": "rank",
    "mgmn_worker_node": "rank",
    "tensorrt_llm.serve.scripts.benchmark_serving": "client",
}

if __name__ == "__main__":
    if sys.argv[1] not in PROGRAMS:
        sys.exit(f"simulator: {sys.argv[1]} is not simulated")
    parent, package = os.path.split(os.path.dirname(os.path.realpath(__file__)))  # noqa: PTH120 (a slow import)
    sys.path.append(parent)
    __import__(f"{package}.{PROGRAMS[sys.argv[1]]}", fromlist=["main"]).main(sys.argv[2:])
