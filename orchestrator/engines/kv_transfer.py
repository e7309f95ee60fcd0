"""What a case's settings say of the path of its KV cache, from CTX to GEN."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence

from orchestrator.engines import arguments
from orchestrator.engines.api import Deployment, PlacedProgram
from orchestrator.model import gpus
from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.plan import KvTransfer
from orchestrator.model.stage import Case

_ROLES = ("ctx", "gen")
_NVLINK_BETWEEN_NODES = {"GB200", "GB300"}
_RDMA = re.compile(r"all|ib|srd|(?:rc|dc|ud)(?:_\w+)?")  # as UCX_TLS names it
_NVLINK = re.compile(r"all|cuda|rocm|(?:cuda|rocm)_ipc")
_TCP_PROTOCOL = re.compile(r"(?i)protocol[\W_]{1,8}tcp\b")  # Mooncake's, wherever the engine takes it


def planned(case: Case, workers: Sequence[WorkerPlacement], gpu: str) -> KvTransfer | None:
    """None where no KV cache moves, or where it only moves within one machine's main memory."""
    is_one_node = len({node for worker in workers for node in worker.nodes}) == 1
    has_gpus = any(worker.gpus for worker in workers)
    if not set(_ROLES) <= case.roles.keys() or (is_one_node and not has_gpus):
        return None
    kinds = gpus.kinds(gpu)
    has_nvlink = is_one_node or not kinds or bool(kinds & _NVLINK_BETWEEN_NODES)
    may_use_nvlink = has_nvlink and not any(_denies_ucx_nvlink(case, role, is_one_node) for role in _ROLES)
    return KvTransfer(
        asks_for_tcp=next((name for role in _ROLES for name in _asking_for_tcp(case, role)), None),
        may_use_nvlink=may_use_nvlink,
        ucx_is_on_tcp=not may_use_nvlink and any(_denies_ucx_rdma(case, role) for role in _ROLES),
    )


def with_protocol_tables(deployment: Deployment, case: Case, transfer: KvTransfer | None) -> Deployment:
    """The servers, with UCX in CTX and GEN logging its path, where the check `transport` reads that.

    UCX prints a table when it first chooses a protocol, and nothing for each transfer. Without the tables it
    falls back to TCP in silence. Every release that knows the variable takes `y`.
    """
    if transfer is None or transfer.asks_for_tcp or case.checks.get("transport") == "off":
        return deployment
    return dataclasses.replace(deployment, programs=tuple(map(_with_tables, deployment.programs)))


def _with_tables(placed: PlacedProgram) -> PlacedProgram:
    if placed.role not in _ROLES:
        return placed
    env = {"UCX_PROTO_INFO": "y", **placed.program.env}
    return dataclasses.replace(placed, program=dataclasses.replace(placed.program, env=env))


def _asking_for_tcp(case: Case, role: str) -> Iterator[str]:
    """The settings of the stage or the profile that leave a role nothing but TCP."""

    def variable(name: str) -> str:
        return (arguments.variable(case, role, name) or "").strip().lower()

    if not (_allows(variable("UCX_TLS"), _RDMA) or _allows(variable("UCX_TLS"), _NVLINK)):
        yield "UCX_TLS"
    if variable("UCX_NET_DEVICES") == "lo":
        yield "UCX_NET_DEVICES"
    if arguments.variable(case, role, "MC_FORCE_TCP") is not None:  # Mooncake takes any value for yes
        yield "MC_FORCE_TCP"
    yield from (name for name in ("MOONCAKE_PROTOCOL", "FI_PROVIDER") if variable(name) in ("tcp", "sockets"))
    own = case.roles[role]
    if _TCP_PROTOCOL.search(repr([own.config, own.args, own.command, case.mooncake])):
        yield f"the protocol of {role}"


def _denies_ucx_nvlink(case: Case, role: str, is_one_node: bool) -> bool:
    """Whether the settings keep UCX from the NVLink that joins the workers."""
    between_nodes = (arguments.variable(case, role, "UCX_CUDA_IPC_ENABLE_MNNVL") or "").lower()
    if not is_one_node and between_nodes in ("n", "no", "0", "off"):
        return True
    return not _allows(arguments.variable(case, role, "UCX_TLS") or "", _NVLINK)


def _denies_ucx_rdma(case: Case, role: str) -> bool:
    """Whether the settings leave UCX no RDMA. An RDMA device is named with its port, as mlx5_0:1."""
    devices = arguments.variable(case, role, "UCX_NET_DEVICES") or "all"
    if not re.search(r"^all$|^\^|:|mlx|rdma", devices):
        return True
    return not _allows(arguments.variable(case, role, "UCX_TLS") or "", _RDMA)


def _allows(transports: str, kind: re.Pattern[str]) -> bool:
    """Whether a value of UCX_TLS lets UCX use a kind of transport. After a ^ come those that it may not."""
    names = {name.strip() for name in transports.removeprefix("^").split(",")}
    if transports.startswith("^"):
        return not any(kind.fullmatch(name) for name in names & {"ib", "cuda", "cuda_ipc"})
    return not transports or any(map(kind.fullmatch, names))
