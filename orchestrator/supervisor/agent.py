"""One of these runs on each node, outside the container, for the length of a case.

It reports what the node has, holds the ports that the case needs there, and answers every ping, which
is the only timely sign that the node lives: srun does not notice one that has died. Meanwhile it passes
on what nvidia-smi reads. When its input ends, because the case is over or the supervisor is dead, it
kills what the case left behind, and removes its containers. No later step could: after a cancel, Slurm
starts none.

It starts beside the steps' scripts, where REQUEST says what to look at and which ports to hold. Its one
argument, if any, is the profile's `network_interface`.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

if __name__ == "__main__":  # it runs isolated, from the run folder's copy of the code
    sys.path.insert(0, str(Path(__file__).parents[2]))

from orchestrator.supervisor import nvidia_smi

REQUEST = "agent.json"
PORTS = range(20000, 32000)  # below the range from which Linux gives ports to outgoing connections
_PART = 900  # srun cuts a line after 1,024 bytes, and may put another node's in between
_MEMORY_TIMEOUT = 20
_NAMES_TIMEOUT = 2  # the names alone are not worth holding up a job
_LIST_GRACE = 0.25  # for the sampler's first call, which began together with that for the names
_CLEAN_GPU = 0.1  # the share of its memory that may be in use before anything of ours has started
_SIOCGIFADDR = 0x8915  # Linux's request for the IPv4 address of an interface
_OF_ANY_HOST = ("127.0.0.1", "127.0.1.1")  # what many systems resolve their own name to
_RANK_LOG = re.compile(r".*/logs/([^/]+\.\d+\.log)")
_LOGS = Path("../logs")
_leases: list[socket.socket] = []
_output = threading.Lock()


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


def _nvidia_smi(query: str, ids: Sequence[str], timeout: float) -> list[list[str]] | None:
    """The rows of a query about these GPUs, or without `ids` all. None if it is missing, slow or fails."""
    chosen = [f"--id={','.join(ids)}"] if ids else []
    answer = nvidia_smi.ask(["nvidia-smi", query, nvidia_smi.FORMAT, *chosen], timeout)
    if answer is None:
        return None
    lines = [line for line in answer.splitlines() if re.search(r"\d|N/A", line)]
    return [line.split(",", 2) for line in lines if not line.startswith("WARNING")]


def query_gpus(ids: Sequence[str], timeout: float) -> list[Gpu]:
    """Ask nvidia-smi about these GPUs, or without `ids` about all. Empty if it does not tell."""
    rows = _nvidia_smi("--query-gpu=memory.used,memory.total,name", ids, timeout)
    return [_gpu(*row) for row in rows or () if len(row) > 1]


def _gpu(used: str, total: str, name: str = "") -> Gpu:
    try:
        return Gpu(name.strip(), [float(used), float(total)])
    except ValueError:
        return Gpu(name.strip(), [])


def describe_gpus(visible: list[str], positions: list[int], *, to_check: int) -> dict[str, Any]:
    """The names of the GPUs at `positions`, and which of the first `to_check` visible ones are not empty.

    Only those are planned. A job that has its node alone sees further GPUs, which it never uses.
    """
    ids = visible[:to_check]
    if not ids:
        return {"gpus_in_use": [], "gpu_names": _names_alone(visible, positions) if positions else []}
    gpus = query_gpus(ids, _MEMORY_TIMEOUT)
    in_use = []
    for gpu_id, gpu in zip(ids, gpus, strict=False):
        used, total = gpu.memory or (0, 0)
        if used > _CLEAN_GPU * total:
            is_cache = _processes_hold_at_most(gpu_id, _CLEAN_GPU * total)
            in_use.append({"id": gpu_id, "used": used, "total": total, "is_cache": is_cache})
    return {"gpus_in_use": in_use, "gpu_names": [gpu.name for gpu in gpus[: len(positions)]]}


def _processes_hold_at_most(gpu_id: str, mebibytes: float) -> bool:
    """Whether nvidia-smi shows that. Where a GPU is a NUMA node, it counts the file cache as used memory."""
    rows = _nvidia_smi("--query-compute-apps=pid,used_memory", [gpu_id], _MEMORY_TIMEOUT)
    try:
        return rows is not None and sum(float(memory) for _, memory in rows) <= mebibytes
    except ValueError:  # a process, of whose memory it says [N/A]
        return False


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


def describe_address(host: str, interface: str | None) -> dict[str, Any]:
    """What a node's servers bind and announce: `host` and `ip`. Without an address, `ip` is None."""
    try:
        ip = _address_of(interface) if interface else socket.gethostbyname(host)
    except OSError:
        return {"host": host, "ip": None, "interface": interface, "interfaces": _interfaces()}
    if interface or ip in _OF_ANY_HOST:  # to another node, the name may mean another address
        host = ip
    return {"host": host, "ip": ip, "interface": interface, "interfaces": _interfaces()}


def _address_of(interface: str) -> str:
    """The IPv4 address of an interface. Raises OSError where it is missing, or has none."""
    with socket.socket(type=socket.SOCK_DGRAM) as any_socket:
        answer = fcntl.ioctl(any_socket, _SIOCGIFADDR, interface.encode().ljust(40, b"\0"))
    return socket.inet_ntoa(answer[20:24])  # of a struct ifreq


def _interfaces() -> list[str]:
    """The interfaces that have an address, but for the loopback one."""
    names = []
    with contextlib.suppress(OSError):
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                if not _address_of(name).startswith("127."):
                    names.append(name)
    return names


def describe(index: str, request: dict[str, Any], interface: str | None) -> dict[str, Any]:
    """The report of the node at position `index` in the job. Its ports are leased here."""
    host = request["host"] or socket.gethostname()
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "").removeprefix("NoDevFiles")
    visible = gpus.split(",") if gpus else []
    positions = request["gpus_to_name"].get(index, [])
    return {
        "name": os.environ.get("SLURMD_NODENAME", host),
        **describe_address(host, interface),
        "gpus": visible,
        # A site may count GPUs, and set no CUDA_VISIBLE_DEVICES.
        "gpu_count": len(visible) or int(os.environ.get("SLURM_GPUS_ON_NODE", 0)),
        **describe_gpus(visible, positions, to_check=request["gpus_to_check"]),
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
    """The case's processes, whichever session they have moved to. Linux only.

    They inherited its mark. One that has cleared or overwritten its environment still writes to a rank's log.
    """
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_marked = f"STAGECTL_MARK={mark}\0".encode() in (entry / "environ").read_bytes()
            if is_marked or _is_rank_log(entry / "fd/1") or _is_rank_log(entry / "fd/2"):
                yield int(entry.name)


def _is_rank_log(descriptor: Path) -> bool:
    """Whether an open file is a rank's log of this case.

    The name comes first: another's disk may hang. No link counts: it may lead to another job's log.
    """
    try:
        log = _RANK_LOG.fullmatch(str(descriptor.readlink()))
        if log is None or _LOGS.is_symlink():
            return False
        return os.path.samestat((_LOGS / log[1]).lstat(), descriptor.stat())
    except OSError:
        return False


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


def say(*words: str) -> None:
    """Send the supervisor one line, from any thread."""
    with _output:
        os.write(1, f"{' '.join(words)}\n".encode())


def start_sampler(index: str, program: dict[str, Any]) -> nvidia_smi.Sampler:
    """Pass on all that nvidia-smi reads, with this node's time. The supervisor knows whose GPU is which."""

    def say_row(word: str, row: nvidia_smi.Row) -> None:
        say(index, word, json.dumps([time.monotonic(), row], separators=(",", ":")))

    def say_list(rows: list[nvidia_smi.Row]) -> None:
        for row in rows:
            say_row("gpu", row)
        say(index, "gpus-listed")

    env = {**os.environ, **program["env"]}
    return nvidia_smi.Sampler(program["command"], env, say_list, lambda row: say_row("reading", row))


def report(index: str, request: dict[str, Any], sampler: nvidia_smi.Sampler | None) -> None:
    """Report the node. Where nvidia-smi answers, the GPUs are listed first, so a defect starts nothing."""
    found = describe(index, request, next(iter(sys.argv[1:]), None))
    if sampler and found["gpu_names"]:
        sampler.listed.wait(_LIST_GRACE)
    text = json.dumps(found)
    for start in range(0, len(text), _PART):
        say(index, "part", text[start : start + _PART])
    say(index, "node")


def main() -> None:
    """Report the node, obey orders until the input ends, and clean up."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # so that a cancel is not taken for a lost node
    index = os.environ["SLURM_PROCID"]
    request = json.loads(Path(REQUEST).read_bytes())
    os.environ["STAGECTL_MARK"] = request["mark"]  # for nvidia-smi, and for all that a wrapper of it starts
    sampler = start_sampler(index, request["sampler"]) if request["sampler"] else None
    try:
        report(index, request, sampler)
        for line in sys.stdin:
            order, _, name = line.strip().partition(" ")
            if order == "kill":
                kill_marked(request["mark"])
            elif order == "keep":
                del request["removals"][name]
            else:
                say(index, "pong")
    finally:
        if sampler:
            sampler.stop()
        kill_marked(request["mark"])
        del os.environ["STAGECTL_MARK"]  # another agent on this machine would kill the removals
        clear_up(request["removals"].values(), request["shared_memory"])


if __name__ == "__main__":
    main()
