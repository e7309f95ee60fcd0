"""Stand-ins for an older TensorRT-LLM build, which share no code with the simulator."""

import json
import os
import socket
import sys
from pathlib import Path

__version__ = "0.0.1+standin"


def record(name, **more):
    """Leaves the process's view of the world where the test can read it."""
    seen = {"pid": os.getpid(), "host": socket.gethostname(), "argv": sys.argv[1:], "env": dict(os.environ)}
    draft = Path(os.environ["STANDIN_RECORDS"], f".{os.getpid()}")
    draft.write_text(json.dumps(seen | more))
    draft.rename(draft.with_name(f"{name}.json"))
