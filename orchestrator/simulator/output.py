"""What the programs print."""

import os
import sys
import time
from typing import NoReturn


def say(*lines: str, end: str = "\n", stream: int = 1) -> None:
    """Print unbuffered, so that threads and signal handlers may call it, and a kill loses nothing."""
    data = "".join(line + end for line in lines).encode(errors="replace")
    while data:
        data = data[os.write(stream, data) :]


def logged(message: str, level: str = "I") -> str:
    """A line in the form of TensorRT-LLM's logger."""
    return f"[{time.strftime('%m/%d/%Y-%H:%M:%S')}] [TRT-LLM] [{level}] {message}"


def refuse(message: str) -> NoReturn:
    say(f"simulator: {message}", stream=2)
    sys.exit(2)
