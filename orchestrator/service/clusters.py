"""`init`, `doctor` and `clean`: the commands that are about a cluster as a whole."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path

from orchestrator import files, places
from orchestrator.errors import Exit, Problem, UserError
from orchestrator.model.cluster import Cluster, Login
from orchestrator.runs.folder import index
from orchestrator.runs.folder.run import Run, Settings, new_id
from orchestrator.runs.prepare import create
from orchestrator.runs.schedulers import batch_script
from orchestrator.service import cleaning, inputs, routing
from orchestrator.service.cleaning import Cleaned
from orchestrator.service.foreground import Detached, Foreground
from orchestrator.service.request import Caller, Request
from orchestrator.service.site import diagnosis, doctor_job, profile, survey
from orchestrator.service.site.site_check import SiteCheck
from orchestrator.service.site.survey import Survey


def write_profile(
    name: str | None, out: Path | None, login: Login | None, caller: Caller
) -> tuple[str, Path]:
    """Write a profile from what Slurm says, here or behind `login`. Gives its name and its path."""
    if name is not None and files.safe_name(name) != name:
        fix = "use letters, digits, '_', '.' and '-'; --out names a file"
        raise UserError(f"{name!r} is not a name", fix)
    if login:
        _check_hosts(login)
    found = routing.backend_of(Cluster("the cluster", login=login)).ask(SurveyCluster(), caller)
    name = name or files.safe_name(found.name)
    path = out or places.config_home() / "clusters" / f"{name}.yaml"
    would_shadow = not out and path.with_suffix(".yml").exists()
    if would_shadow or not files.write_text(path, profile.write(found, name, login), exclusive=True):
        fix = "edit it, or give another NAME or --out"
        raise UserError([Problem("a profile is there already, and is left as it is", fix, str(path))])
    return name, path


def _check_hosts(login: Login) -> None:
    for host in login.hosts:
        if not re.fullmatch(r"[^\s-]\S*", host):
            raise UserError(f"{host!r} is not a host", "give a host name or an alias of ssh's configuration")


@dataclass(frozen=True)
class SurveyCluster(Request[Survey]):
    """Ask Slurm what the site offers."""

    def perform(self, caller: Caller) -> Survey:
        return survey.take()


@dataclass(frozen=True)
class DoctorJob:
    """The job with which `doctor` proves a profile."""

    image: str | None
    nodes: int | None
    gpus_per_node: int
    wait: float  # seconds, for it to start


@dataclass(frozen=True)
class Examination:
    """What `doctor` has found. There are no checks if its job was cancelled or left."""

    cluster: str
    folder: str
    exit_code: int
    checks: tuple[SiteCheck, ...] = ()


def examine(cluster_name: str | None, job: DoctorJob, caller: Caller) -> Examination:
    """Prove a profile with one tiny job."""
    cluster = inputs.load_cluster(cluster_name)
    return routing.backend_of(cluster).ask(ExamineCluster(cluster, job), caller)


@dataclass(frozen=True)
class ExamineCluster(Request[Examination]):
    """Run the doctor's job, through the same code as a stage."""

    cluster: Cluster
    job: DoctorJob

    def on_cluster(self, cluster: Cluster) -> ExamineCluster:
        return dataclasses.replace(self, cluster=cluster)

    def perform(self, caller: Caller) -> Examination:
        run = self._set_up()
        unfinished = Examination(self.cluster.name, str(run.path), Exit.CANCELLED)
        foreground = Foreground(caller, may_cancel=True)
        try:
            with foreground.taking_signals():
                (result,) = foreground.watch(run, None, run.path).stages
        except Detached:
            caller.notice(f"the job ends by itself; `stagectl cancel {run.path}` ends it now")
            return unfinished
        if result.exit_code == Exit.CANCELLED:
            return unfinished
        checks = diagnosis.complete(diagnosis.Diagnosis(run, result).checks())
        return dataclasses.replace(unfinished, exit_code=diagnosis.exit_code(checks), checks=tuple(checks))

    def _set_up(self) -> Run:
        limits = dataclasses.replace(self.cluster.limits, retries=0, queue=self.job.wait)
        cluster = dataclasses.replace(self.cluster, limits=limits)
        nodes = self.job.nodes or _default_nodes(cluster)
        plan = doctor_job.plan(cluster, nodes, self.job.gpus_per_node, self.job.image)
        folder = places.workdir(cluster.workdir) / "runs" / f"doctor-{new_id()}"
        try:
            return create.from_plans(folder, [plan], Settings(cluster, recorded=False), folder.name)
        except OSError as error:
            fix = "set `workdir` to a folder of yours"
            raise UserError(f"{folder} cannot be made: {error.strerror}", fix) from None


def _default_nodes(cluster: Cluster) -> int:
    """Two, unless the profile's partition is known to have only one."""
    if cluster.scheduler != "slurm":
        return 1
    partitions = survey.partitions(batch_script.clusters_of(cluster.sbatch))
    for partition in partitions:
        if partition.name == cluster.partition or (partition.is_default and not cluster.partition):
            return min(2, partition.nodes)
    return 2 if partitions else 1


def clean(cluster_name: str | None, age: float, caller: Caller, *, dry_run: bool) -> Cleaned:
    """Remove what is older than `age` seconds from a cluster's workdir."""
    cluster = inputs.load_cluster(cluster_name)
    return routing.backend_of(cluster).ask(CleanWorkdir(cluster, age, dry_run), caller)


@dataclass(frozen=True)
class CleanWorkdir(Request[Cleaned]):
    """Remove old runs and caches."""

    cluster: Cluster
    age: float
    dry_run: bool
    must_finish = True

    def on_cluster(self, cluster: Cluster) -> CleanWorkdir:
        return dataclasses.replace(self, cluster=cluster)

    def perform(self, caller: Caller) -> Cleaned:
        index.adopt(self.cluster)  # a live run that another machine started may use the caches too
        return cleaning.clean(self.cluster, self.age, dry_run=self.dry_run)
