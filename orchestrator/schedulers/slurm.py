"""Slurm. submitit submits; squeue is asked directly, since submitit's polling is slow to see an end."""

from __future__ import annotations

import collections
import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.errors import UserError
from orchestrator.model.plan import Plan
from orchestrator.schedulers import runtime
from orchestrator.schedulers.api import GONE, Refused, Sighting, Ticket, Unreachable

_TRY_LATER = re.compile(
    r"timed out|Unable to contact|standby mode|temporarily|Zero Bytes|Connection (refused|reset)"
    r"|Transport endpoint|MaxSubmit|GrpSubmit|try again|Unexpected missing socket",
    re.IGNORECASE,
)
_HOPELESS = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|BadConstraints|Invalid(Account|QOS)|(Account|QOS)NotAllowed"
    r"|DependencyNeverSatisfied|(QOS|Assoc)Max\w*Per(Job|Node)|QOSMin"
)
# Set inside a job, and read by sbatch or srun as options. A site's own settings must stay.
_INHERITED = re.compile(r"SLURM(?!_CONF|_JWT|_CLUSTERS)|SBATCH_(JOB_NAME|OUTPUT|ERROR|REQUEUE|WAIT$|EXPORT)")
_SBATCH_VARIABLES = {"time": "SBATCH_TIMELIMIT", "mem": "SBATCH_MEM_PER_NODE"}
_SUBMITTING = threading.Lock()


class Slurm:
    quiet_poll = 15.0

    def __init__(self, python: str) -> None:
        self._python = python

    def check(self, folder: str) -> None:
        if not (shutil.which("sbatch") and shutil.which("srun")):
            fix = "run on a login node, name a profile with `login:`, or try it here with --simulate"
            raise UserError("sbatch is not on PATH, so there is no Slurm here", fix)
        if found := re.search(r"%[jtAa]|[\\\n\r]", folder):
            raise UserError(
                f"Slurm cannot use a run folder with {found[0]!r} in its path", "choose another --out"
            )

    def submit(self, ticket: Ticket, plan: Plan, env: Mapping[str, str]) -> str:
        import submitit
        from submitit.core.utils import FailedJobError, FailedSubmissionError

        from orchestrator.supervisor.main import supervise

        attempt, job = ticket
        exclude = ",".join(filter(None, (str(plan.sbatch.get("exclude", "")), *job.exclude)))
        log = str(attempt.path / "job.log").replace("%", "%%")
        # The shape goes here: given as `nodes=`, submitit would expect one result for each task.
        flags = {**plan.sbatch, **({"exclude": exclude} if exclude else {}), "job_name": job.name}
        flags |= {"output": log, "error": log, "chdir": str(attempt.path), "signal": "B:USR2@0"}
        dropped = [word for name in os.environ if not _reaches_job(name, env, plan) for word in ("-u", name)]

        class Executor(submitit.SlurmExecutor):
            def _make_submission_command(self, submission_file_path: Path) -> list[str]:
                return ["env", *dropped, *super()._make_submission_command(submission_file_path)]

        # With `exec`, the supervisor is the batch process, and gets its signals and its time to clean up.
        boot = "exec " + shlex.join(runtime.boot_command(attempt.run, self._python))
        executor = Executor(attempt.path / "submitit", python=boot)
        executor.update_parameters(use_srun=False, additional_parameters=flags)
        try:
            with _SUBMITTING, contextlib.redirect_stderr(io.StringIO()):  # submitit prints what it raises
                return str(executor.submit(supervise, str(attempt.path)).job_id)
        except (FailedJobError, FailedSubmissionError) as error:
            message = "; ".join(str(error).splitlines())
            is_refusal = "sbatch:" in message and not _TRY_LATER.search(message)
            raise (Refused if is_refusal else Unreachable)(message or "sbatch was interrupted") from None

    def query(self, tickets: Sequence[Ticket]) -> Mapping[str, Sequence[Sighting]]:
        found = parse_queue(
            ask("squeue", "--me", "--all", "--noheader", "--states=all", "--format=%i|%T|%N|%j|%r")
        )
        known = {job.id: job.name for _, job in tickets if job.id}
        gone = {id_: name for id_, name in known.items() if all(seen.id != id_ for seen in found[name])}
        recorded = _accounted(gone) if gone else {}
        for id_, name in gone.items():
            found[name].append(recorded.get(id_, Sighting(id_, GONE)))
        return found

    def cancel(self, ids: Sequence[str]) -> None:
        ask("scancel", *ids)


def ask(*command: str) -> str:
    """The output of one of Slurm's commands. A failure is never an empty answer."""
    env = {name: value for name, value in os.environ.items() if not re.match("SQUEUE_|SACCT_|SCANCEL_", name)}
    try:
        done = subprocess.run(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=120,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unreachable(str(error)) from None
    if done.returncode:
        raise Unreachable(done.stderr.strip().rpartition("\n")[2] or f"{command[0]} was interrupted")
    return done.stdout


def parse_queue(text: str) -> collections.defaultdict[str, list[Sighting]]:
    found = collections.defaultdict(list)
    for id_, state, nodes, name, reason in re.findall(
        r"(?m)^(\d+)\|(\w+)\|([^|\n]*)\|([^|\n]*)\|(.*)$", text
    ):
        pending = state == "PENDING"
        hopeless = pending and bool(_HOPELESS.match(reason))
        held = pending and reason.replace("_", " ").startswith("launch failed")
        found[name].append(
            Sighting(id_, state, None if reason == "None" else reason, nodes or None, hopeless, held)
        )
    return found


def _accounted(ids: Mapping[str, str]) -> dict[str, Sighting]:
    """How jobs ended that the controller has forgotten. Without accounting, that stays unknown."""
    columns = "--format=JobID,State,NodeList,JobName"
    try:
        text = ask("sacct", "--allocations", "--noheader", "--parsable2", columns, f"--jobs={','.join(ids)}")
    except Unreachable:
        return {}
    rows = re.findall(r"(?m)^(\d+)\|(\w+)[^|\n]*\|([^|\n]*)\|(.*)$", text)
    stale = ("PENDING", "RUNNING")
    return {
        i: Sighting(i, state, nodes=n)
        for i, state, n, name in rows
        if ids.get(i) == name and state not in stale
    }


def _reaches_job(name: str, env: Mapping[str, str], plan: Plan) -> bool:
    """SBATCH_* variables beat the script's header, so one that names a planned setting is dropped."""
    planned = (
        _SBATCH_VARIABLES.get(flag, "SBATCH_" + flag.upper().replace("-", "_")) for flag in plan.sbatch
    )
    return name in env and not _INHERITED.match(name) and name not in planned
