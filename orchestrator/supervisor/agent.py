"""One of these runs on each node, outside the container, for the length of a case.

It reports what the node has, holds the ports that the case needs there, and answers every ping, which
is the only timely sign that the node lives: srun does not notice one that has died. When its input
ends, because the case is over or the supervisor is dead, it kills what the case left behind, and
removes its containers. No later step could: after a cancel, Slurm starts none.

It starts beside the steps' scripts, where REQUEST says what to look at and which ports to hold.
"""

from __future__ import annotations

import contextlib
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

REQUEST = "agent.json"
PORTS = range(20000, 32000)  # below the range from which Linux gives ports to outgoing connections
_PART = 900  # srun cuts a line after 1,024 bytes, and may put another node's in between
_MEMORY_TIMEOUT = 20
_NAMES_TIMEOUT = 2  # the names alone are not worth holding up a job
_leases: list[socket.socket] = []


def lease(count: int) -> int:
    """Find `count` free TCP ports in a row, keep other jobs of stagectl off them, and give the first.

    The lock on a TCP port is the UDP port of the same number. The kernel gives it to one process at a
    time, and takes it back however that process ends.
    """
    for first in random.sample(PORTS[:-count], 1000):
        with contextlib.ExitStack() as held, contextlib.suppress(OSError):
            locks = [held.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(count)]
            for port, lock in enumerate(locks, first):
                lock.bind(("127.0.0.1", port))
                with socket.socket() as trial:
                    trial.bind(("", port))  # never listens
            held.pop_all()
            _leases.extend(locks)
            return first
    raise OSError("no free port")


class Gpu(NamedTuple):
    """What nvidia-smi says of one GPU."""

    name: str
    memory: list[float]  # the MiB used and in all; empty where it says [N/A], as for unified memory


def query_gpus(ids: Sequence[str], timeout: float) -> list[Gpu]:
    """Ask nvidia-smi about these GPUs, or without `ids` about all. Empty if it is missing, slow or fails."""
    command = ["nvidia-smi", "--query-gpu=memory.used,memory.total,name", "--format=csv,noheader,nounits"]
    if ids:
        command.append(f"--id={','.join(ids)}")
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=True)
    except (OSError, ValueError, subprocess.SubprocessError):
        return []
    rows = [line.split(",", 2) for line in answer.stdout.splitlines()]
    return [_gpu(*row) for row in rows if len(row) > 1]  # a warning may come before the table


def _gpu(used: str, total: str, name: str = "") -> Gpu:
    try:
        return Gpu(name.strip(), [float(used), float(total)])
    except ValueError:
        return Gpu(name.strip(), [])


def describe_gpus(visible: list[str], positions: list[int], *, with_memory: bool) -> dict[str, Any]:
    """The memory of the `visible` GPUs and the names of those at `positions`, from one call of nvidia-smi."""
    if visible and with_memory:
        gpus = query_gpus(visible, _MEMORY_TIMEOUT)
        memory = [gpu.memory for gpu in gpus if gpu.memory]
        names = [gpu.name for gpu in gpus[: len(positions)]]
    else:
        memory = []
        names = _names_alone(visible, positions) if positions else []
    return {"gpu_memory": memory, "gpu_names": names}


def _names_alone(visible: list[str], positions: list[int]) -> list[str]:
    """The names of GPUs that Slurm did not choose. Empty where it is not certain which the ranks get."""
    if max(positions) < len(visible):
        ids = [visible[position] for position in positions]
    else:
        ids = [str(position) for position in positions]
    if ids[0].startswith("GPU-") or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return [gpu.name for gpu in query_gpus(ids, _NAMES_TIMEOUT)]
    # CUDA numbers the fastest GPU first, and nvidia-smi goes by the bus. So only a uniform machine can tell.
    names = [gpu.name for gpu in query_gpus((), _NAMES_TIMEOUT)]
    return names[: len(ids)] if len(set(names)) == 1 else []


def describe(index: str, request: dict[str, Any]) -> dict[str, Any]:
    """The report of the node at position `index` in the job. Its ports are leased here."""
    host = request["host"] or socket.gethostname()
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "").removeprefix("NoDevFiles")
    visible = gpus.split(",") if gpus else []
    positions = request["gpus_to_name"].get(index, [])
    return {
        "name": os.environ.get("SLURMD_NODENAME", host),
        "host": host,
        "ip": socket.gethostbyname(host),
        "gpus": visible,
        **describe_gpus(visible, positions, with_memory=request["gpu_memory"]),
        "missing": [path for path in request["paths"] if not Path(path).exists()],
        "ports": {name: lease(count) for name, count in request["ports"].get(index, {}).items()},
        "shared_memory": make_private_folder(request["shared_memory"]),
    }


def make_private_folder(path: str | None) -> bool:
    """Make a folder that only this user can enter. Gives whether it is there."""
    if path is None:
        return False
    with contextlib.suppress(OSError):
        Path(path).mkdir(0o700, exist_ok=True)
    return Path(path).is_dir()


def marked_processes(mark: str) -> Iterator[int]:
    """The processes that inherited the case's mark, whichever session they have moved to. Linux only."""
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"STAGECTL_MARK={mark}\0".encode() in (entry / "environ").read_bytes():
                yield int(entry.name)


def kill_marked(mark: str) -> None:
    """Kill the case's processes, in rounds: one may fork between the look and the signal."""
    killed: set[int] = set()
    while found := set(marked_processes(mark)) - killed:
        killed |= found
        for pid in found:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def clear_up(removals: Iterable[Sequence[str]], shared_memory: str | None) -> None:
    """Remove the case's containers, all at once, and its shared memory. A node may lack any of them."""
    quiet = subprocess.DEVNULL
    running = [subprocess.Popen(command, stdout=quiet, stderr=quiet) for command in removals if command]
    if shared_memory:
        shutil.rmtree(shared_memory, ignore_errors=True)
    for process in running:
        process.wait()


def main() -> None:
    """Report the node, obey orders until the input ends, and clean up."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # so that a cancel is not taken for a lost node
    index = os.environ["SLURM_PROCID"]
    request = json.loads(Path(REQUEST).read_bytes())
    try:
        report = json.dumps(describe(index, request))
        for start in range(0, len(report), _PART):
            print(index, "part", report[start : start + _PART], flush=True)
        print(index, "node", flush=True)
        for line in sys.stdin:
            order, _, name = line.strip().partition(" ")
            if order == "kill":
                kill_marked(request["mark"])
            elif order == "keep":
                del request["removals"][name]
            else:
                print(index, "pong", flush=True)
    finally:
        kill_marked(request["mark"])
        clear_up(request["removals"].values(), request["shared_memory"])


if __name__ == "__main__":
    main()
