"""Runs on each node of the doctor's job, outside the container, and prints one line of JSON.

Usage: node_check.py PEERS PATH...    PEERS is HOST:PORT,... in the order of the ranks.
"""

from __future__ import annotations

import json
import os
import platform
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

_CONNECT_SECONDS = 10.0


def check_network(peers: list[tuple[str, int]], rank: int) -> list[str]:
    """Listen at the node's own address, as a server does, and call every other node. Returns what failed."""
    try:
        server = socket.create_server(peers[rank])
    except OSError as error:
        return [f"cannot listen on {peers[rank][0]}: {error}"]
    others = peers[:rank] + peers[rank + 1 :]

    def accept_each() -> None:
        for _ in others:
            server.accept()[0].close()

    listener = threading.Thread(target=accept_each, daemon=True)
    listener.start()
    deadline = time.monotonic() + _CONNECT_SECONDS
    failures = [failure for peer in others if (failure := call(peer, deadline))]
    listener.join(max(0, deadline - time.monotonic()))
    return failures


def call(peer: tuple[str, int], deadline: float) -> str | None:
    """Connect to a peer, until the deadline. Returns why that failed, if it did."""
    while True:
        try:
            socket.create_connection(peer, timeout=3).close()
        except OSError as error:
            if time.monotonic() > deadline:
                return f"cannot reach {peer[0]}:{peer[1]}: {error}"
            time.sleep(0.1)  # it may not listen yet
        else:
            return None


def driver() -> dict[str, object] | None:
    """What nvidia-smi says of the node's GPUs, or None without that program."""
    if not shutil.which("nvidia-smi"):
        return None
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    except subprocess.TimeoutExpired:
        return {"works": False, "lines": ["it hangs"]}
    return {"works": done.returncode == 0, "lines": (done.stdout or done.stderr).strip().splitlines()}


def main() -> None:
    """Print this node's report."""
    peers = []
    for peer in sys.argv[1].split(","):
        host, _, port = peer.rpartition(":")
        peers.append((host, int(port)))
    report = {
        "node": os.environ.get("SLURMD_NODENAME", socket.gethostname()),
        "rank": int(os.environ["SLURM_PROCID"]),
        "cpus": int(os.environ.get("SLURM_CPUS_ON_NODE", 0)),  # 0 without Slurm
        "gpus": int(os.environ.get("SLURM_GPUS_ON_NODE", 0)),
        "channels": [path.name for path in Path("/dev/nvidia-caps-imex-channels").glob("*")][:4],
        "python": platform.python_version(),
        "arch": platform.machine(),
        "missing": [path for path in sys.argv[2:] if not Path(path).exists()],
        "unreached": check_network(peers, int(os.environ["SLURM_PROCID"])),
        "driver": driver(),
    }
    print("report", json.dumps(report))


if __name__ == "__main__":
    main()
