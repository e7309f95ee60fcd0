"""Stand-ins for an older TensorRT-LLM build, which share no code with the simulator."""

import fnmatch
import json
import os
import socket
import sys
import time
from pathlib import Path

__version__ = "0.0.1+standin"

IN_IMAGE = "STANDIN_IN_IMAGE" in os.environ  # there they need what the real programs need
if IN_IMAGE and "/opt/engine/lib" not in os.environ.get("LD_LIBRARY_PATH", ""):
    raise ImportError("libnvinfer.so.10: cannot open shared object file: No such file or directory")


def read_input(path):
    """Reads a model's or a dataset's file, so that a missing mount shows."""
    if IN_IMAGE:
        Path(path).read_bytes()


def record(name, **more):
    """Leaves the process's view of the world where the test can read it."""
    if "STANDIN_RECORDS" not in os.environ:
        return
    seen = {"pid": os.getpid(), "host": socket.gethostname(), "argv": sys.argv[1:], "env": dict(os.environ)}
    draft = Path(os.environ["STANDIN_RECORDS"], f".{os.getpid()}")
    draft.write_text(json.dumps(seen | more))
    draft.rename(draft.with_name(f"{name}.json"))


def misbehave(name, moment, **more):
    """Runs the Python that STANDIN_FAULTS gives for this process and moment, as in {"gen0.*@start": "..."}.

    The moments are start and traffic for all, stop for a server, and prepare and result for the client.
    """
    for key, code in json.loads(os.environ.get("STANDIN_FAULTS", "{}")).items():
        if fnmatch.fnmatch(f"{name}@{moment}", key):
            exec(code, {"os": os, "sys": sys, "time": time, "Path": Path, **more})


def has_traffic():
    return Path(".traffic").exists()
