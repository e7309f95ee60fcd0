"""From the folder of the doctor's job to a verdict on each thing that it was to prove."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from orchestrator import places
from orchestrator.errors import Exit
from orchestrator.model.result import StageResult
from orchestrator.planning import jobs, locations
from orchestrator.planning.steps import as_arguments
from orchestrator.runs.folder.run import Run
from orchestrator.service.site import doctor_job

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
    (r"", "flags", "compare `partition`, `qos` and `sbatch` with the site's rules"),
)
_NO_PYTHON = re.compile(
    r"not found|No such file|cannot execute|format error|Permission denied|needs Python|[Uu]nknown option"
)
_SHARE = "set `workdir` to storage that the login node and every compute node mount at the same path"


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    message: str
    fix: str | None = None


def exit_code(checks: Iterable[Check]) -> Exit:
    failed = (check.name for check in checks if check.status == "failed")
    return Exit.worst(Exit.INFRASTRUCTURE if name in _SITE_TO_BLAME else Exit.CENSORED for name in failed)


def complete(checks: Iterable[Check]) -> list[Check]:
    """One for each name, in order. The last word on a name stands."""
    found = {check.name: check for check in checks}
    return [found.get(name) or Check(name, "skipped", "the job did not get so far") for name in NAMES]


class Diagnosis:
    def __init__(self, run: Run, result: StageResult) -> None:
        self._run, self._result, self._cluster = run, result, run.settings.cluster
        self._plan, self._attempt = run.stages[0].plan, run.stages[0].attempt(1)

    def checks(self) -> Iterator[Check]:
        if self._result.attempts == 0:
            yield Check(
                "container", "failed", self._why(None), "check the image's name and enroot's credentials"
            )
        elif self._result.job_id is None or self._attempt.stop():
            yield self._never_began()
        else:
            yield from self._accepted()
            yield from self._within()

    def _never_began(self) -> Check:
        reason = self._result.reasons[0]
        if reason.blame == "infrastructure":
            message = reason.message.replace("limits.queue", "--wait")
            return Check(
                "queue", "failed", message, "see `squeue` and `sinfo`; if they are well, raise --wait"
            )
        name, fix = next((n, f) for pattern, n, f in _REFUSALS if re.search(pattern, reason.message, re.I))
        return Check(name, "failed", reason.message, fix)

    def _accepted(self) -> Iterator[Check]:
        flags = self._plan.sbatch
        yield Check("account", "ok", f"accepted: {flags.get('account', 'your default')}")
        words = as_arguments({**flags, "account": False})
        yield Check("flags", "ok", f"accepted: {' '.join(words) or 'none'}")
        yield Check("queue", "ok", f"job {self._result.job_id} started")

    def _within(self) -> Iterator[Check]:
        lines = self._lines("nodes/logs/nodes.*.log")
        reports = [json.loads(line.partition(" ")[2]) for line in lines if line.startswith("report ")]
        if len(reports) < self._plan.nodes:
            yield self._no_report()
            return
        yield Check(
            "shared folder", "ok", f"{_names(reports)} read and wrote {places.workdir(self._cluster.workdir)}"
        )
        yield from (self._interpreter(reports), self._paths(reports), _network(reports), self._gpus(reports))
        container = self._container()
        yield container
        if container.status != "failed":
            yield self._mpi()

    def _no_report(self) -> Check:
        python, reason = jobs.python(self._cluster), next(iter(self._result.reasons), None)
        if not (self._attempt.path / "job.log").exists():
            return Check("shared folder", "failed", f"the job could not write into {self._run.path}", _SHARE)
        lines = self._lines("job.log") + self._lines("nodes/logs/*.log")
        if line := _first(lines, r"chdir|can't open file|Could not open"):
            return Check("shared folder", "failed", line, _SHARE)
        if not self._attempt.claim() or _first(lines, re.escape(python) + f".*({_NO_PYTHON.pattern})"):
            fix = "set `python` to a Python 3.10 or later that exists on the compute nodes, built for them"
            said = _first(lines, _NO_PYTHON.pattern) or next(reversed(lines), "it ended without a word")
            said = re.sub(r"^\S+: line \d+: ", "", said)  # of the batch script
            return Check("interpreter", "failed", f"{python} does not run the job: {said}", fix)
        if reason and reason.code == "wrong_allocation":
            name = "GPUs" if "GPU" in reason.message else "flags"
            return Check(name, "failed", reason.message, _CHECK_GPU_REQUEST)
        if line := _first(lines, r"gaierror"):
            return Check("network", "failed", f"a node cannot resolve its own name: {line}", "tell the site")
        if line := _first(lines, r"^srun: "):
            return Check("flags", "failed", line, "remove that flag from `srun`, or correct it")
        return Check("queue", "failed", self._why(None), (reason and reason.advice) or "read the job's logs")

    def _interpreter(self, reports: Sequence[dict[str, Any]]) -> Check:
        first, expected = reports[0], locations.arch(self._cluster)
        if other := next((report for report in reports if report["arch"] != expected), None):
            message = f"{other['node']} is {other['arch']}, and images would be fetched for {expected}"
            return Check("interpreter", "failed", message, f"set `arch: {other['arch']}`")
        return Check("interpreter", "ok", f"{jobs.python(self._cluster)} is {first['python']} on {expected}")

    def _paths(self, reports: Sequence[dict[str, Any]]) -> Check:
        if lacking := next((report for report in reports if report["missing"]), None):
            message = f"{lacking['node']} has no {', '.join(lacking['missing'])}"
            return Check("paths", "failed", message, "correct `models_root`, `models` or `container.mounts`")
        if not (paths := doctor_job.paths(self._cluster)):
            return Check("paths", "skipped", "the profile names no models or mounts")
        return Check("paths", "ok", f"each node has {', '.join(paths)}")

    def _gpus(self, reports: Sequence[dict[str, Any]]) -> Check:
        wanted = self._plan.gpus_per_node
        fix = "choose a partition with GPUs, or tell the site about the node"
        for report in (report for report in reports if report["driver"]):
            lines = report["driver"]["lines"]
            if not report["driver"]["works"]:
                return Check(
                    "GPUs", "failed", f"nvidia-smi fails on {report['node']}: {' '.join(lines[:2])}", fix
                )
            if len(lines) < wanted:
                return Check("GPUs", "failed", f"{report['node']} shows {len(lines)} of {wanted} GPUs", fix)
        if unproved := [report for report in reports if not report["driver"]]:
            asked = self._plan.sbatch.keys() & {"gres", "gpus-per-node"}
            given = f"Slurm gave {wanted} on each node, but " if asked else ""
            message = f"{given}no nvidia-smi on {_names(unproved)} could show that they work"
            return Check("GPUs", "warning", message, "if they have it, add its folder to PATH under `env`")
        return Check(
            "GPUs", "ok", ", ".join(sorted({name for r in reports for name in r["driver"]["lines"]}))
        )

    def _container(self) -> Check:
        image = next((case.image for case in self._plan.cases if case.image), None)
        if image is None:
            return Check("container", "skipped", "no image is named; --image tries one")
        if line := _first(self._lines("container/logs/*.log"), r"unrecognized option '--(no-)?container"):
            return Check(
                "container", "failed", line, "this Slurm has no pyxis: remove `container`, or ask for it"
            )
        if len(list(self._attempt.path.glob("container/written-by-*"))) < self._plan.nodes:
            fix = (
                "check `container.image` and `container.mounts`; the image needs bash, for this architecture"
            )
            return Check("container", "failed", self._why("container"), fix)
        return Check("container", "ok", f"srun took {image}, and its tasks wrote into the run folder")

    def _mpi(self) -> Check:
        if all(case.selector != "mpi" for case in self._plan.cases):
            return Check("MPI", "skipped", "the profile uses none")
        ranks, kind, lines = self._plan.nodes, self._cluster.mpi, self._lines("mpi/logs/*.log")
        counted = [int(line.rpartition(" ")[2]) for line in lines if line.startswith("ranks counted: ")]
        fix = "set `mpi` to a type in `srun --mpi=list` that the engine's MPI was built for"
        if any(reason.case in ("mpi", None) for reason in self._result.reasons):
            return Check("MPI", "failed", self._why("mpi"), fix)
        if not counted:
            message = f"--mpi={kind} started {ranks} ranks, but without mpi4py they exchanged nothing"
            return Check("MPI", "warning", message, "try --image with an image that has mpi4py")
        if counted != [ranks] * ranks:
            return Check("MPI", "failed", f"{ranks} ranks started, and one counted {min(counted)}", fix)
        return Check("MPI", "ok", f"{ranks} ranks counted each other through --mpi={kind}")

    def _why(self, case: str | None) -> str:
        lines = self._lines(f"{case}/logs/{case}.*.log") if case else []
        reason = next((reason for reason in self._result.reasons if case in (None, reason.case)), None)
        said = reason and " ".join((reason.message, *reason.excerpt[-1:]))
        return (
            _first(lines, r"(?i)error|srun gave") or next(reversed(lines), None) or said or "it did not run"
        )

    def _lines(self, pattern: str) -> list[str]:
        lines: list[str] = []
        for path in sorted(self._attempt.path.glob(pattern)):
            with contextlib.suppress(OSError):
                lines += filter(None, map(str.strip, path.read_text(errors="replace").splitlines()))
        return lines


def _network(reports: Sequence[dict[str, Any]]) -> Check:
    if cut := next((report for report in reports if report["unreached"]), None):
        fix = "ask the site to let the nodes reach each other by host name, on TCP ports 20000 to 32000"
        return Check("network", "failed", f"{cut['node']} {cut['unreached'][0]}", fix)
    if len(reports) == 1:
        return Check("network", "skipped", "the job had one node")
    return Check("network", "ok", f"{_names(reports)} reached each other by name")


def _names(reports: Iterable[dict[str, Any]]) -> str:
    return ", ".join(dict.fromkeys(report["node"] for report in reports))


def _first(lines: Iterable[str], pattern: str) -> str | None:
    return next((line for line in lines if re.search(pattern, line)), None)
