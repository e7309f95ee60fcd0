"""An MPI rank: it lives until the server has ended well."""

import os
import sys
import time
from pathlib import Path

from tensorrt_llm import has_traffic, misbehave, record

rank, over = sys.argv[1:]
step = os.environ["STAGECTL_STEP"]
if step.startswith("ctx"):
    print(
        "[TensorRT-LLM][INFO] Enable asynchronous context-transfer consensus version 1 "
        "for PP group of size 4; in-flight cancellation=disabled."
    )
name, busy = f"{step}.{rank}", False
misbehave(name, "start")
record(name)
while not Path(over).exists():
    if not busy and (busy := has_traffic()):
        misbehave(name, "traffic")
    time.sleep(0.05)
