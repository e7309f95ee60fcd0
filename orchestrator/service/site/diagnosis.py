"""From the folder of the doctor's job to a verdict on each thing that it was to prove."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from orchestrator import files
from orchestrator.errors import Exit
from orchestrator.model import codes
from orchestrator.model.result import StageResult
from orchestrator.planning import containers
from orchestrator.planning.host import Host
from orchestrator.planning.steps import as_arguments
from orchestrator.runs.folder.run import Run
from orchestrator.service.site import doctor_job, inside
from orchestrator.service.site.site_check import SiteCheck
from orchestrator.supervisor import addresses

NAMES = (
    "account",
    "flags",
    "queue",
    "shared folder",
    "interpreter",
    "paths",
    "network",
    "GPUs",
    "container",
    "MPI",
    "IMEX",
    "locked memory",
    "CPUs",
    "engine",
    "clean-up",
)
_SITE_TO_BLAME = ("queue", "network", "GPUs")  # no profile can mend these

_CHECK_GPU_REQUEST = "check `gpu_request`, `gpu_type` and `sbatch` against `sinfo -o %G`"
# What sbatch or squeue says, the check that it fails, and the fix.
_REFUSALS = (
    (r"account", "account", "set `account` to one that `sacctmgr show assoc user=$USER` lists"),
    (r"invalid ?qos|QOSNotAllowed", "account", "set `qos` to one that your account has, or remove it"),
    (r"--segment|topology", "flags", "remove `segment`: it needs Slurm 24.05, and blocks that fit the job"),
    (r"unrecognized option|ambiguous", "flags", "remove that flag from `sbatch`, or correct its name"),
    (r"invalid partition|no partition", "flags", "set `partition` to one that `sinfo` lists"),
    (r"QOSMin", "flags", "the QOS wants larger jobs: give doctor more --gpus-per-node or --nodes"),
    (r"gres|node configuration|tres", "flags", _CHECK_GPU_REQUEST),
)
_NO_PYTHON = (
    "not found|No such file|cannot execute|format error|Permission denied|needs Python|[Uu]nknown option"
)
_SHARE = "set `workdir` to storage that the login node and every compute node mount at the same path"

_NodeReport = dict[str, Any]  # what node_check.py prints


def exit_code(checks: Iterable[SiteCheck]) -> Exit:
    """3 if the profile is to blame for a failed check, else 4 if the site is."""
    failed = (check.name for check in checks if check.status == "failed")
    return Exit.worst(Exit.INFRASTRUCTURE if name in _SITE_TO_BLAME else Exit.CENSORED for name in failed)


def complete(checks: Iterable[SiteCheck]) -> list[SiteCheck]:
    """One check for each name, in order. Those that the job did not reach are skipped."""
    found = {check.name: check for check in checks}
    return [found.get(name) or SiteCheck(name, "skipped", "the job did not get so far") for name in NAMES]


class Diagnosis:
    """Reads the finished run of a doctor's job, on the machine that submitted it."""

    def __init__(self, run: Run, result: StageResult) -> None:
        self._run = run
        self._result = result
        self._cluster = run.settings.cluster
        self._host = Host.here()
        self._plan = run.stages[0].plan
        self._attempt = run.stages[0].attempt(1)

    def checks(self) -> Iterator[SiteCheck]:
        """The checks that the job got far enough to decide."""
        if self._result.attempts == 0:
            fix = f"check the image's name and {containers.runtime_of(self._cluster).tool}'s credentials"
            yield _failed("container", self._why(None), fix)
        elif self._result.job_id is None or self._attempt.stop():
            yield self._why_never_started()
        else:
            yield from self._submission_checks()
            yield from self._node_checks()

    def _why_never_started(self) -> SiteCheck:
        reason = self._result.reasons[0]
        if reason.blame == "infrastructure":
            message = reason.message.replace("limits.queue", "--wait")
            return _failed("queue", message, "see `squeue` and `sinfo`; if they are well, raise --wait")
        for pattern, name, fix in _REFUSALS:
            if re.search(pattern, reason.message, re.IGNORECASE):
                return _failed(name, reason.message, fix)
        return _failed(
            "flags", reason.message, "compare `partition`, `qos` and `sbatch` with the site's rules"
        )

    def _submission_checks(self) -> Iterator[SiteCheck]:
        flags = self._plan.sbatch
        yield SiteCheck("account", "ok", f"accepted: {flags.get('account', 'your default')}")
        words = as_arguments({**flags, "account": False})
        yield SiteCheck("flags", "ok", f"accepted: {' '.join(words) or 'none'}")
        yield SiteCheck("queue", "ok", f"job {self._result.job_id} started")

    def _node_checks(self) -> Iterator[SiteCheck]:
        lines = self._lines("nodes/logs/nodes.*.log")
        reports = [json.loads(line.removeprefix("report ")) for line in lines if line.startswith("report ")]
        if len(reports) < self._plan.nodes:
            yield self._why_no_report()
            return
        workdir = self._host.workdir_for(self._cluster)
        yield SiteCheck("shared folder", "ok", f"{_names(reports)} read and wrote {workdir}")
        yield self._interpreter(reports)
        yield self._paths(reports)
        yield _network(reports)
        container = self._container()
        yield container
        has_looked_inside = self._has_looked_inside()
        views = inside.views(reports, self._lines("inside/logs/inside.*.log")) if has_looked_inside else []
        on_nodes = self._gpus(reports)
        if on_nodes.status == container.status == "ok":
            yield inside.missing_gpus(views, self._plan.gpus_per_node) or on_nodes
        else:
            yield on_nodes
        if container.status != "failed":
            yield self._mpi()
        if has_looked_inside:
            yield inside.imex(views)
            yield inside.locked_memory(views)
            yield inside.cpus(views, self._plan.gpus_per_node)
            yield inside.engine(views, doctor_job.engine_packages())
            yield self._clean_up()

    def _has_looked_inside(self) -> bool:
        return len(list(self._attempt.path.glob("inside/written-by-*"))) == self._plan.nodes

    def _why_no_report(self) -> SiteCheck:
        """The check that explains why a node did not report."""
        if not (self._attempt.path / "job.log").exists():
            return _failed("shared folder", f"the job could not write into {self._run.path}", _SHARE)
        lines = self._lines("job.log") + self._lines("nodes/logs/*.log")
        if line := _first(lines, r"chdir|can't open file|Could not open"):
            return _failed("shared folder", line, _SHARE)
        python = self._host.python_for(self._cluster)
        if not self._attempt.claim() or _first(lines, f"{re.escape(python)}.*({_NO_PYTHON})"):
            fix = "set `python` to a Python 3.10 or later that exists on the compute nodes, built for them"
            said = _first(lines, _NO_PYTHON) or _last(lines) or "it ended without a word"
            said = re.sub(r"^\S+: line \d+: ", "", said)  # of the batch script
            return _failed("interpreter", f"{python} does not run the job: {said}", fix)
        reason = self._result.reasons[0] if self._result.reasons else None
        if reason and reason.signature == addresses.SIGNATURE:
            return SiteCheck("network", "failed", reason.message, reason.advice)
        if reason and reason.code == codes.WRONG_ALLOCATION:
            return _failed("GPUs" if "GPU" in reason.message else "flags", reason.message, _CHECK_GPU_REQUEST)
        if line := _first(lines, r"^srun: "):
            return _failed("flags", line, "remove that flag from `srun`, or correct it")
        advice = reason.advice if reason else None
        return _failed("queue", self._why(None), advice or "read the job's logs")

    def _interpreter(self, reports: Sequence[_NodeReport]) -> SiteCheck:
        arch = self._host.arch_for(self._cluster)
        for report in reports:
            if report["arch"] != arch:
                message = f"{report['node']} is {report['arch']}, and images would be fetched for {arch}"
                return _failed("interpreter", message, f"set `arch: {report['arch']}`")
        python = self._host.python_for(self._cluster)
        return SiteCheck("interpreter", "ok", f"{python} is {reports[0]['python']} on {arch}")

    def _paths(self, reports: Sequence[_NodeReport]) -> SiteCheck:
        for report in reports:
            if report["missing"]:
                message = f"{report['node']} has no {', '.join(report['missing'])}"
                return _failed("paths", message, "correct `models_root`, `models` or `container.mounts`")
        paths = doctor_job.paths(self._cluster)
        if not paths:
            return SiteCheck("paths", "skipped", "the profile names no models or mounts")
        return SiteCheck("paths", "ok", f"each node has {', '.join(paths)}")

    def _gpus(self, reports: Sequence[_NodeReport]) -> SiteCheck:
        wanted = self._plan.gpus_per_node
        fix = "choose a partition with GPUs, or tell the site about the node"
        models = set()
        without_driver = []
        for report in reports:
            driver = report["driver"]
            if driver is None:
                without_driver.append(report)
            elif not driver["works"]:
                said = " ".join(driver["lines"][:2])
                return _failed("GPUs", f"nvidia-smi fails on {report['node']}: {said}", fix)
            elif len(driver["lines"]) < wanted:
                return _failed("GPUs", f"{report['node']} shows {len(driver['lines'])} of {wanted} GPUs", fix)
            else:
                models.update(driver["lines"])
        if not without_driver:
            return SiteCheck("GPUs", "ok", ", ".join(sorted(models)))
        message = f"no nvidia-smi on {_names(without_driver)} could show that they work"
        if self._plan.sbatch.keys() & {"gres", "gpus-per-node"}:
            message = f"Slurm gave {wanted} on each node, but {message}"
        return SiteCheck("GPUs", "warning", message, "if they have it, add its folder to PATH under `env`")

    def _container(self) -> SiteCheck:
        image = next((case.image for case in self._plan.cases if case.image), None)
        if image is None:
            return SiteCheck("container", "skipped", "no image is named; --image tries one")
        missing_log = containers.runtime_of(self._cluster).missing_log
        if line := _first(self._lines("inside/logs/*.log"), missing_log):
            runtime = containers.settings_of(self._cluster).runtime
            return _failed(
                "container", line, f"this Slurm has no {runtime}: remove `container`, or ask for it"
            )
        if not self._has_looked_inside():
            fix = (
                "check `container.image` and `container.mounts`; the image needs bash, for this architecture"
            )
            return _failed("container", self._why("inside"), fix)
        return SiteCheck("container", "ok", f"srun took {image}, and its tasks wrote into the run folder")

    def _clean_up(self) -> SiteCheck:
        if not self._plan.cases[-1].image:
            return SiteCheck("clean-up", "skipped", "no image is unpacked")
        if all(reason.case != "inside" for reason in self._result.reasons):
            return SiteCheck("clean-up", "ok", "each node removed its unpacked container")
        said = _last(self._lines("inside/logs/removal.[0-9]*.log")) or self._why(None)
        tool = containers.runtime_of(self._cluster).tool
        message = f"a node could not remove its unpacked container, so they may pile up: {said}"
        fix = f"have `{tool}` on the nodes' PATH, or ask the site whether it removes them when a job ends"
        return SiteCheck("clean-up", "warning", message, fix)

    def _mpi(self) -> SiteCheck:
        if all(case.selector != "mpi" for case in self._plan.cases):
            return SiteCheck("MPI", "skipped", "the profile uses none")
        fix = "set `mpi` to a type in `srun --mpi=list` that the engine's MPI was built for"
        if any(reason.case in ("mpi", None) for reason in self._result.reasons):
            return _failed("MPI", self._why("mpi"), fix)
        ranks = self._plan.nodes
        flag = f"--mpi={self._cluster.mpi}"
        lines = self._lines("mpi/logs/*.log")
        counted = [int(line.rpartition(" ")[2]) for line in lines if line.startswith("ranks counted: ")]
        if not counted:
            message = f"{flag} started {ranks} ranks, but without mpi4py they exchanged nothing"
            return SiteCheck("MPI", "warning", message, "try --image with an image that has mpi4py")
        if counted != [ranks] * ranks:
            return _failed("MPI", f"{ranks} ranks started, and one counted {min(counted)}", fix)
        return SiteCheck("MPI", "ok", f"{ranks} ranks counted each other through {flag}")

    def _why(self, case: str | None) -> str:
        """The line that best tells why a case, or with None the whole job, failed."""
        lines = self._lines(f"{case}/logs/{case}.*.log") if case else []
        if line := _first(lines, r"(?i)error|srun gave") or _last(lines):
            return line
        for reason in self._result.reasons:
            if case in (None, reason.case):
                return " ".join((reason.message, *reason.excerpt[-1:]))
        return "it did not run"

    def _lines(self, pattern: str) -> list[str]:
        """The lines that are not blank, of the attempt's files that match a glob."""
        lines: list[str] = []
        for path in sorted(self._attempt.path.glob(pattern)):
            with contextlib.suppress(OSError), files.open_plain(path) as file:
                text = file.readall().decode(errors="replace")
                lines += [line.strip() for line in text.splitlines() if line.strip()]
        return lines


def _network(reports: Sequence[_NodeReport]) -> SiteCheck:
    for report in reports:
        if report["unreached"]:
            fix = (
                "set `network_interface`, or ask the site to open TCP ports 20000 to 32000 between the nodes"
            )
            return _failed("network", f"{report['node']} {report['unreached'][0]}", fix)
    if len(reports) == 1:
        return SiteCheck("network", "skipped", "the job had one node")
    return SiteCheck("network", "ok", f"{_names(reports)} reached each other")


def _failed(name: str, message: str, fix: str) -> SiteCheck:
    return SiteCheck(name, "failed", message, fix)


def _names(reports: Iterable[_NodeReport]) -> str:
    return ", ".join(dict.fromkeys(report["node"] for report in reports))


def _first(lines: Iterable[str], pattern: str) -> str | None:
    return next((line for line in lines if re.search(pattern, line)), None)


def _last(lines: Sequence[str]) -> str | None:
    return lines[-1] if lines else None
