"""What Slurm's commands say of a cluster."""

from __future__ import annotations

import getpass
import re
import shutil
from dataclasses import dataclass, replace

from orchestrator import places
from orchestrator.errors import InfrastructureError, UserError
from orchestrator.runs.schedulers.api import Unreachable
from orchestrator.runs.schedulers.slurm import ask

_GPU = re.compile(r"(?:^|,)(?:gres[:/])?gpu:(?:(?!no_consume)([^:,()]+):)?(?:no_consume:)?(\d+)(?=$|[,(])")


@dataclass(frozen=True)
class Partition:
    name: str
    is_default: bool
    time_limit: str
    nodes: int
    gpus: int  # on its largest nodes
    gpu_types: tuple[str, ...]
    first_node: str


@dataclass(frozen=True)
class Association:
    account: str
    partition: str  # empty for all
    qos: tuple[str, ...]


@dataclass(frozen=True)
class Survey:
    name: str
    version: str
    partitions: tuple[Partition, ...]  # the likeliest first
    associations: tuple[Association, ...] | None  # the default first; None where accounting does not answer
    mpi: tuple[str, ...]
    pyxis: bool
    trackable_gpus: bool  # --gpus-per-node needs select/cons_tres
    blocks: bool  # --segment needs topology/block
    arch: str | None
    workdir: str


def take() -> Survey:
    found = partitions()
    if not found:
        raise InfrastructureError("sinfo lists no partition that is up", "ask the site which you may use")
    config = dict(re.findall(r"(?m)^(\w+) +=\s(.*)$", _perhaps("scontrol", "show", "config") or ""))
    arch = re.search(r"\bArch=(\w+)", _perhaps("scontrol", "show", "node", found[0].first_node) or "")
    version = re.search(r"slurm\S* (\S+)", _perhaps("sinfo", "--version") or "")
    return Survey(
        name=config.get("ClusterName", "cluster").strip(),
        version=version[1] if version else "(unknown)",
        partitions=found,
        associations=_associations(config.get("ClusterName")),
        mpi=tuple(re.findall(r"(?m)^\s*(pmix|pmi2)\s*$", _perhaps("srun", "--mpi=list") or "")),
        pyxis="--container-image" in (_perhaps("srun", "--help") or ""),
        trackable_gpus="cons_tres" in config.get("SelectType", "cons_tres"),
        # From 25.05 a site may set its topologies in a file, without TopologyPlugin.
        blocks="BlockName=" in (_perhaps("scontrol", "show", "topology") or ""),
        arch=arch[1] if arch else None,
        workdir=str(places.state_home()),
    )


def partitions() -> tuple[Partition, ...]:
    if not shutil.which("sinfo"):
        fix = "run this on a login node, or name one: `stagectl init --login HOST`, or `login:` in a profile"
        raise UserError("sinfo is not on PATH, so there is no Slurm here", fix)
    try:
        return parse_partitions(_ask("sinfo", "--noheader", "--exact", "--format=%P|%a|%l|%D|%G|%N"))
    except Unreachable as error:
        raise InfrastructureError(f"Slurm does not answer: {error}", "try again when `sinfo` works") from None


def parse_partitions(text: str) -> tuple[Partition, ...]:
    """sinfo gives a line for each kind of node in a partition."""
    found: dict[str, Partition] = {}
    for name, limit, nodes, gres, hosts in re.findall(
        r"(?m)^([^|\s]+)\|up\|([^|\n]*)\|(\d+)\|([^|\n]*)\|(.+)$", text
    ):
        gpus = _GPU.findall(gres)
        first = re.sub(r"\[(\w+)[^]]*\]", r"\1", hosts).partition(",")[0]
        row = Partition(
            name.rstrip("*"), name.endswith("*"), limit, 0, sum(int(n) for _, n in gpus), (), first
        )
        before = found.get(row.name, row)
        types = dict.fromkeys((*before.gpu_types, *(kind for kind, _ in gpus if kind)))
        largest = max(before, row, key=lambda partition: partition.gpus)
        found[row.name] = replace(largest, nodes=before.nodes + int(nodes), gpu_types=tuple(types))
    return tuple(sorted(found.values(), key=lambda p: (not p.gpus, not p.is_default, -p.nodes * p.gpus)))


def _associations(cluster: str | None) -> tuple[Association, ...] | None:
    show, user = ("sacctmgr", "--noheader", "--parsable2", "show"), getpass.getuser()
    where = [f"user={user}", *([f"cluster={cluster.strip()}"] if cluster else [])]
    rows = _perhaps(*show, "associations", *where, "format=account,partition,qos")
    if rows is None:
        return None
    default = (_perhaps(*show, "user", user, "format=defaultaccount") or "").strip()
    found = [
        Association(account, partition, tuple(filter(None, qos.split(","))))
        for account, partition, qos in re.findall(r"(?m)^([^|\s]+)\|([^|\n]*)\|([^|\n]*)$", rows)
    ]
    return tuple(sorted(found, key=lambda association: association.account != default))


def _ask(*command: str) -> str:
    """Without what a site's wrapper may add, such as colours, which no YAML file can hold."""
    said = re.sub(r"\x1b\[[\d;]*m", "", ask(*command))
    return "".join(char for char in said if char.isprintable() or char in "\n\t")


def _perhaps(*command: str) -> str | None:
    try:
        return _ask(*command)
    except Unreachable:
        return None
