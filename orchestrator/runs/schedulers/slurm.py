"""Slurm. submitit submits; squeue is asked directly, since submitit's polling is slow to see an end."""

from __future__ import annotations

import dataclasses
import re
import shlex
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator import locks
from orchestrator.errors import UserError
from orchestrator.model.cluster import Flags
from orchestrator.model.plan import Plan
from orchestrator.runs.schedulers import runtime, slurm_output
from orchestrator.runs.schedulers.api import GONE, JobHandle, JobState, JobStates, ListedJob, Unreachable
from orchestrator.runs.schedulers.commands import CommandFailed, CommandRunner

_SQUEUE = ("squeue", "--me", "--all", "--noheader", "--states=all")
_SACCT = ("sacct", "--allocations", "--noheader", "--parsable2", f"--format={slurm_output.ACCOUNTING_FORMAT}")
_ACCOUNTING_LAG = 120.0  # how long an answer that depends on the accounting database may be wrong or missing

# What an outer job has set, and options that would take the job out of our hands. A site's own must stay.
_INHERITED = re.compile(
    r"SLURM(?!_CONF|_JWT|_CLUSTERS)|SRUN_|SUBMITIT_|PMI_|PMIX_(?!MCA)"
    r"|SBATCH_(JOB_NAME|OUTPUT|ERROR|OPEN_MODE|REQUEUE|WAIT$|EXPORT|ARRAY|SIGNAL|CLUSTERS|GPUS|GRES$|NTASKS)"
)
# The flags whose variable is not simply SBATCH_ and the flag's name.
_SBATCH_VARIABLES = {
    "time": "SBATCH_TIMELIMIT",
    "mem": "SBATCH_MEM_PER_NODE",
    "segment": "SBATCH_SEGMENT_SIZE",
}


class Slurm:
    """The `Scheduler` that runs sbatch, squeue, sacct and scancel."""

    longest_poll_interval = 15.0

    def __init__(self, python: str) -> None:
        self._python = python
        self._commands = CommandRunner()
        self._first_seen: dict[tuple[str, str], float] = {}  # by job id and condition

    def check(self, folder: str) -> None:
        if not (shutil.which("sbatch") and shutil.which("srun")):
            fix = "run on a login node, name a profile with `login:`, or try it here with --simulate"
            raise UserError("sbatch is not on PATH, so there is no Slurm here", fix)
        if found := re.search(r"%[jtAa]|[\\\n\r]", folder):
            message = f"Slurm cannot use a run folder with {found[0]!r} in its path"
            raise UserError(message, "choose another --out")

    def submit(self, handle: JobHandle, plan: Plan, env: Mapping[str, str]) -> str:
        from orchestrator.supervisor.main import supervise  # slow to import, and most commands submit nothing

        # With `exec`, the supervisor is the batch process, and gets its signals and its time to clean up.
        boot = "exec " + shlex.join(runtime.boot_command(handle.attempt.run, self._python))
        sbatch_env = _sbatch_environment(env, plan)
        executor = _executor(
            handle.attempt.path, boot, lambda script: self._sbatch(script, handle, sbatch_env)
        )
        # The shape goes with the flags: given as `nodes=`, submitit would expect one result for each task.
        # Its own wckey, "submitit", is refused where a site enforces them.
        executor.update_parameters(use_srun=False, wckey=None, additional_parameters=_flags(handle, plan))
        return str(executor.submit(supervise, str(handle.attempt.path)).job_id)

    def _sbatch(self, script: Path, handle: JobHandle, env: Mapping[str, str]) -> str:
        """Run sbatch under the handle's lock, by which a later watcher sees that it is still at work."""
        with locks.for_child(handle.lock) as lock:
            try:
                output = self._commands.run("sbatch", str(script), env=env, pass_fds=[lock] if lock else [])
            except CommandFailed as error:
                raise slurm_output.classify_sbatch_error(str(error)) from None
        return slurm_output.parse_job_id(output)

    def query(self, handles: Sequence[JobHandle]) -> JobStates:
        """Ask squeue once for all jobs, and look further for those that it no longer lists."""
        queue = slurm_output.parse_queue(
            self._commands.run(*_SQUEUE, f"--format={slurm_output.QUEUE_FORMAT}")
        )
        states = {}
        unlisted = {}
        for handle in handles:
            job = handle.job
            states[job.name] = [self._allowing_for_lag(state) for state in queue[job.name]]
            if job.id and all(state.id != job.id for state in states[job.name]):
                unlisted[job.id] = handle
        if unlisted:
            for state in self._final_states(unlisted):
                states[unlisted[state.id].job.name].append(state)
        return states

    def _allowing_for_lag(self, state: JobState) -> JobState:
        """Do not take "invalid account or QOS" as final at once.

        Either may only seem invalid, until the controller next hears from the database.
        """
        if (state.reason or "").startswith("Invalid") and not self._has_outlasted_lag(state.id, "invalid"):
            return dataclasses.replace(state, unsatisfiable=False)
        return state

    def _final_states(self, unlisted: Mapping[str, JobHandle]) -> list[JobState]:
        """Find how jobs ended that the controller no longer lists: by the accounting, else by their logs."""
        try:
            rows = slurm_output.parse_accounting(self._commands.run(*_SACCT, f"--jobs={','.join(unlisted)}"))
            accounting_is_down = False
        except Unreachable as error:
            rows = {}
            accounting_is_down = "disabled" not in str(error)
        states = []
        for job_id, handle in unlisted.items():
            row = rows.get((job_id, handle.job.name))
            may_yet_be_accounted = accounting_is_down or row is not None
            if row and row.ended:
                states.append(row)
            elif logged := _end_in_log(job_id, handle):
                states.append(logged)
            elif not may_yet_be_accounted or self._has_outlasted_lag(job_id, "unaccounted"):
                states.append(JobState(job_id, GONE))
        return states

    def _has_outlasted_lag(self, job_id: str, condition: str) -> bool:
        """Whether a job's condition was first seen longer ago than the accounting can lag."""
        first_seen = self._first_seen.setdefault((job_id, condition), time.monotonic())
        return time.monotonic() - first_seen >= _ACCOUNTING_LAG

    def list_jobs(self) -> list[ListedJob]:
        output = self._commands.run(*_SQUEUE, f"--format={slurm_output.LISTING_FORMAT}")
        return slurm_output.parse_listing(output)

    def cancel(self, ids: Sequence[str]) -> None:
        # The youngest first, or queued jobs would start on the nodes that older ones give up.
        self._commands.run("scancel", *sorted(ids, key=int, reverse=True))

    def interrupt(self) -> None:
        self._commands.interrupt()


def ask(*command: str) -> str:
    """Run one of Slurm's commands, and give its output. Raises Unreachable."""
    return CommandRunner().run(*command)


def _end_in_log(job_id: str, handle: JobHandle) -> JobState | None:
    try:
        log = (handle.attempt.path / "job.log").read_text(errors="replace")
    except FileNotFoundError:
        return None
    return slurm_output.parse_end_in_log(log, job_id)


def _executor(folder: Path, boot: str, sbatch: Callable[[Path], str]) -> Any:
    """Make a submitit executor that hands its script to `sbatch`.

    submitit itself would run sbatch with no time limit, and with our whole environment.
    """
    import submitit  # slow to import

    class Executor(submitit.SlurmExecutor):
        def _submit_command(self, command: str) -> submitit.Job[Any]:
            script = folder / "job.sh"
            script.write_text(self._make_submission_file_text(command, ""), encoding="utf-8")
            return self.job_class(folder=self.folder, job_id=sbatch(script), tasks=[0])

    try:
        return Executor(folder / "submitit", python=boot)
    except RuntimeError as error:  # a watcher was started where there is no Slurm
        raise Unreachable(str(error)) from None


def _flags(handle: JobHandle, plan: Plan) -> Flags:
    """The plan's sbatch flags, with those of this one attempt."""
    attempt, job = handle
    flags = dict(plan.sbatch)
    if job.exclude:
        nodes = list(job.exclude)
        if planned := plan.sbatch.get("exclude"):
            nodes.insert(0, str(planned))
        flags["exclude"] = ",".join(nodes)
    log = str(attempt.path / "job.log").replace("%", "%%")
    return flags | {
        "job_name": job.name,
        "output": log,
        "error": log,
        "chdir": str(attempt.path),
        "signal": "B:USR2@0",  # submitit's own would kill the steps 90 s before the time limit
    }


def _sbatch_environment(env: Mapping[str, str], plan: Plan) -> dict[str, str]:
    """Drop the variables that would change the job. SBATCH_* variables beat the script's header."""
    planned = {
        _SBATCH_VARIABLES.get(flag, "SBATCH_" + flag.upper().replace("-", "_")) for flag in plan.sbatch
    }
    return {name: value for name, value in env.items() if not _INHERITED.match(name) and name not in planned}
