"""What Slurm's commands say of a cluster."""

from __future__ import annotations

import collections
import getpass
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator import places
from orchestrator.errors import InfrastructureError, UserError
from orchestrator.planning.containers import RUNTIMES
from orchestrator.planning.containers.api import ContainerRuntime
from orchestrator.runs.schedulers.api import Unreachable
from orchestrator.runs.schedulers.slurm import ask

_SINFO_LINE = re.compile(r"(?m)^([^|\s]+)\|up\|([^|\n]*)\|(\d+)\|([^|\n]*)\|(.+)$")
_GPU = re.compile(r"(?:^|,)(?:gres[:/])?gpu:(?:(?!no_consume)([^:,()]+):)?(?:no_consume:)?(\d+)(?=$|[,(])")
_MIG_SLICE = re.compile(r"(?i)(?<![a-z0-9])(\d+c\.)?\d+g[._-]?\d+gb|(?<![a-z])mig(?![a-z])")  # as 1g.10gb
_TRANSPORT_VARIABLES = ("UCX_TLS", "UCX_NET_DEVICES")


@dataclass(frozen=True)
class Partition:
    """A partition that is up."""

    name: str
    is_default: bool
    time_limit: str
    nodes: int
    gpus: int  # whole ones, on its largest nodes
    gpu_types: tuple[str, ...]  # of whole GPUs, the commonest first
    first_node: str
    total_gpus: int  # whole ones, on all its nodes
    slice_types: tuple[str, ...]  # Slurm counts a MIG slice as a GPU, but no stage can use it as one


@dataclass(frozen=True)
class Association:
    """An account that the user may charge."""

    account: str
    partition: str  # empty for all
    qos: tuple[str, ...]


@dataclass(frozen=True)
class Survey:
    """All that `init` needs to write a profile."""

    name: str
    version: str
    partitions: tuple[Partition, ...]  # the likeliest first
    associations: tuple[Association, ...] | None  # the default first; None where accounting does not answer
    mpi: tuple[str, ...]
    runtimes: tuple[str, ...]  # for containers
    trackable_gpus: bool  # --gpus-per-node needs select/cons_tres
    blocks: bool  # --segment needs topology/block
    arch: str | None
    workdir: str
    inherited: Mapping[str, str] = field(default_factory=dict)  # the shell's choice of transports


def take() -> Survey:
    """Ask Slurm. Only sinfo must answer: what another command does not tell is left open."""
    found = partitions()
    if not found:
        raise InfrastructureError("sinfo lists no partition that is up", "ask the site which you may use")
    config = dict(re.findall(r"(?m)^(\w+) +=\s(.*)$", _ask_or_empty("scontrol", "show", "config")))
    arch = re.search(r"\bArch=(\w+)", _ask_or_empty("scontrol", "show", "node", found[0].first_node))
    version = re.search(r"slurm\S* (\S+)", _ask_or_empty("sinfo", "--version"))
    return Survey(
        name=config.get("ClusterName", "cluster").strip(),
        version=version[1] if version else "(unknown)",
        partitions=found,
        associations=_associations(config.get("ClusterName")),
        mpi=tuple(re.findall(r"(?m)^\s*(pmix|pmi2)\s*$", _ask_or_empty("srun", "--mpi=list"))),
        runtimes=_container_runtimes(),
        trackable_gpus="cons_tres" in config.get("SelectType", "cons_tres"),
        # From 25.05 a site may set its topologies in a file, without TopologyPlugin.
        blocks="BlockName=" in _ask_or_empty("scontrol", "show", "topology"),
        arch=arch[1] if arch else None,
        workdir=str(places.state_home()),
        inherited={name: _printable(os.environ[name]) for name in _TRANSPORT_VARIABLES if name in os.environ},
    )


def partitions(clusters: str | None = None) -> tuple[Partition, ...]:
    """The partitions that are up, here or on the named clusters, the likeliest first."""
    if not shutil.which("sinfo"):
        fix = "run this on a login node, or name one: `stagectl init --login HOST`, or `login:` in a profile"
        raise UserError("sinfo is not on PATH, so there is no Slurm here", fix)
    where = [f"--clusters={clusters}"] if clusters else []
    try:
        return parse_partitions(_ask("sinfo", *where, "--noheader", "--exact", "--format=%P|%a|%l|%D|%G|%N"))
    except Unreachable as error:
        raise InfrastructureError(f"Slurm does not answer: {error}", "try again when `sinfo` works") from None


class _NodeKind(NamedTuple):
    """One line of sinfo: the nodes of a partition that are alike."""

    partition: str  # with a `*` if it is the default
    time_limit: str
    nodes: int
    gpus: Mapping[str, int]  # the whole ones of a node, by type; the type may be empty
    slice_types: tuple[str, ...]
    first_node: str


def parse_partitions(text: str) -> tuple[Partition, ...]:
    """The partitions in sinfo's answer, which has a line for each kind of node in each."""
    kinds = collections.defaultdict(list)
    for name, time_limit, nodes, gres, hosts in _SINFO_LINE.findall(text):
        whole: collections.Counter[str] = collections.Counter()
        slice_types = []
        for gpu_type, count in _GPU.findall(gres):
            if _MIG_SLICE.search(gpu_type):
                slice_types.append(gpu_type)
            else:
                whole[gpu_type] += int(count)
        first_node = re.sub(r"\[(\w+)[^]]*\]", r"\1", hosts).partition(",")[0]
        kind = _NodeKind(name, time_limit, int(nodes), whole, tuple(slice_types), first_node)
        kinds[name.rstrip("*")].append(kind)
    found = [_partition(name, of_one) for name, of_one in kinds.items()]
    return tuple(sorted(found, key=_likeliest_first))


def _partition(name: str, kinds: Sequence[_NodeKind]) -> Partition:
    """Kinds of node as one partition, which is described by the kind with the most GPUs."""
    largest = max(kinds, key=lambda kind: sum(kind.gpus.values()))
    totals: collections.Counter[str] = collections.Counter()
    for kind in kinds:
        totals.update({gpu_type: count * kind.nodes for gpu_type, count in kind.gpus.items()})
    return Partition(
        name=name,
        is_default=largest.partition.endswith("*"),
        time_limit=largest.time_limit,
        nodes=sum(kind.nodes for kind in kinds),
        gpus=sum(largest.gpus.values()),
        gpu_types=tuple(gpu_type for gpu_type, _ in totals.most_common() if gpu_type),
        first_node=largest.first_node,
        total_gpus=totals.total(),
        slice_types=tuple(dict.fromkeys(gpu_type for kind in kinds for gpu_type in kind.slice_types)),
    )


def _likeliest_first(partition: Partition) -> tuple[bool, bool, int]:
    return not partition.gpus, not partition.is_default, -partition.total_gpus


def _container_runtimes() -> tuple[str, ...]:
    srun_help = _ask_or_empty("srun", "--help")

    def is_installed(runtime: ContainerRuntime) -> bool:
        if runtime.plugin_flag:
            return runtime.plugin_flag in srun_help
        return shutil.which(runtime.tool) is not None

    return tuple(name for name, runtime in RUNTIMES.items() if is_installed(runtime))


def _associations(cluster: str | None) -> tuple[Association, ...] | None:
    show = ("sacctmgr", "--noheader", "--parsable2", "show")
    user = getpass.getuser()
    conditions = [f"user={user}"]
    if cluster:
        conditions.append(f"cluster={cluster.strip()}")
    try:
        rows = _ask(*show, "associations", *conditions, "format=account,partition,qos")
    except Unreachable:
        return None
    default = _ask_or_empty(*show, "user", user, "format=defaultaccount").strip()
    found = [
        Association(account, partition, tuple(name for name in qos.split(",") if name))
        for account, partition, qos in re.findall(r"(?m)^([^|\s]+)\|([^|\n]*)\|([^|\n]*)$", rows)
    ]
    return tuple(sorted(found, key=lambda association: association.account != default))


def _ask(*command: str) -> str:
    return _printable(ask(*command))


def _printable(text: str) -> str:
    """The text without what no YAML file can hold, such as the colour codes of a site's wrapper."""
    plain = re.sub(r"\x1b\[[\d;]*m", "", text)
    return "".join(char for char in plain if char.isprintable() or char in "\n\t")


def _ask_or_empty(*command: str) -> str:
    try:
        return _ask(*command)
    except Unreachable:
        return ""
