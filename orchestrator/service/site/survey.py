"""What Slurm's commands say of a cluster."""

from __future__ import annotations

import getpass
import re
import shutil
from dataclasses import dataclass, replace

from orchestrator import places
from orchestrator.errors import InfrastructureError, UserError
from orchestrator.planning.containers import RUNTIMES
from orchestrator.planning.containers.api import ContainerRuntime
from orchestrator.runs.schedulers.api import Unreachable
from orchestrator.runs.schedulers.slurm import ask

_SINFO_LINE = re.compile(r"(?m)^([^|\s]+)\|up\|([^|\n]*)\|(\d+)\|([^|\n]*)\|(.+)$")
_GPU = re.compile(r"(?:^|,)(?:gres[:/])?gpu:(?:(?!no_consume)([^:,()]+):)?(?:no_consume:)?(\d+)(?=$|[,(])")


@dataclass(frozen=True)
class Partition:
    """A partition that is up."""

    name: str
    is_default: bool
    time_limit: str
    nodes: int
    gpus: int  # on its largest nodes
    gpu_types: tuple[str, ...]
    first_node: str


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
    )


def partitions() -> tuple[Partition, ...]:
    """The partitions that are up, the likeliest first."""
    if not shutil.which("sinfo"):
        fix = "run this on a login node, or name one: `stagectl init --login HOST`, or `login:` in a profile"
        raise UserError("sinfo is not on PATH, so there is no Slurm here", fix)
    try:
        return parse_partitions(_ask("sinfo", "--noheader", "--exact", "--format=%P|%a|%l|%D|%G|%N"))
    except Unreachable as error:
        raise InfrastructureError(f"Slurm does not answer: {error}", "try again when `sinfo` works") from None


def parse_partitions(text: str) -> tuple[Partition, ...]:
    """The partitions in sinfo's answer, which has a line for each kind of node in each."""
    found: dict[str, Partition] = {}
    for name, time_limit, nodes, gres, hosts in _SINFO_LINE.findall(text):
        gpus = _GPU.findall(gres)
        line = Partition(
            name=name.rstrip("*"),
            is_default=name.endswith("*"),
            time_limit=time_limit,
            nodes=int(nodes),
            gpus=sum(int(count) for _, count in gpus),
            gpu_types=tuple(dict.fromkeys(gpu_type for gpu_type, _ in gpus if gpu_type)),
            first_node=re.sub(r"\[(\w+)[^]]*\]", r"\1", hosts).partition(",")[0],
        )
        found[line.name] = _merged(found[line.name], line) if line.name in found else line
    return tuple(sorted(found.values(), key=_likeliest_first))


def _merged(first: Partition, second: Partition) -> Partition:
    """Two kinds of node as one partition, which is described by the kind with more GPUs."""
    larger = max(first, second, key=lambda partition: partition.gpus)
    gpu_types = tuple(dict.fromkeys(first.gpu_types + second.gpu_types))
    return replace(larger, nodes=first.nodes + second.nodes, gpu_types=gpu_types)


def _likeliest_first(partition: Partition) -> tuple[bool, bool, int]:
    return not partition.gpus, not partition.is_default, -partition.nodes * partition.gpus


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
    """A command's answer, without what a site's wrapper may add: no YAML file can hold colour codes."""
    said = re.sub(r"\x1b\[[\d;]*m", "", ask(*command))
    return "".join(char for char in said if char.isprintable() or char in "\n\t")


def _ask_or_empty(*command: str) -> str:
    try:
        return _ask(*command)
    except Unreachable:
        return ""
