"""Slurm. submitit submits; squeue is asked directly, since submitit's polling is slow to see an end."""

from __future__ import annotations

import collections
import contextlib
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
from orchestrator.runs.schedulers import runtime
from orchestrator.runs.schedulers.api import GONE, JobHandle, JobState, Refused, Unexplained, Unreachable
from orchestrator.runs.schedulers.commands import Commands, Failed

_SQUEUE = ("squeue", "--me", "--all", "--noheader", "--states=all", "--format=%i|%T|%N|%j|%P|%r")
_SACCT = ("sacct", "--allocations", "--noheader", "--parsable2", "--format=JobID,State,NodeList,JobName")
_TRY_LATER = re.compile(
    r"timed out|Unable to contact|standby mode|temporarily|Zero Bytes|Connection (refused|reset)"
    r"|Transport endpoint|MaxSubmit|GrpSubmit|try again|Unexpected missing socket|Communication \w+ failure"
    r"|Rate limit exceeded|submissions disabled",
    re.IGNORECASE,
)
_NOT_THE_REQUEST = re.compile(
    r"I/O error|munge|authentication|Unexpected message|configuration (file|source)", re.I
)
_HOPELESS = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|BadConstraints|Invalid(Account|QOS)|(Account|QOS)NotAllowed"
    r"|DependencyNeverSatisfied|(QOS|Assoc)Max\w*Per(Job|Node)|QOSMin|MaxMemPerLimit"
)
_NOTICE = re.compile(r"\*\*\* JOB (\d+) ON \S+ CANCELLED AT \S+ (?:DUE TO (PREEMPTION|TIME|NODE|JOB))?")
_NOTICED = {
    "PREEMPTION": "PREEMPTED",
    "JOB": "PREEMPTED",
    "TIME": "TIMEOUT",
    "NODE": "NODE_FAIL",
    "": "CANCELLED",
}
_ACCOUNTING_LAG = 120.0  # how long an answer that depends on the accounting database may be wrong or missing

# What an outer job has set, and options that would take the job out of our hands. A site's own must stay.
_INHERITED = re.compile(
    r"SLURM(?!_CONF|_JWT|_CLUSTERS)|SRUN_|SUBMITIT_|PMI_|PMIX_(?!MCA)"
    r"|SBATCH_(JOB_NAME|OUTPUT|ERROR|OPEN_MODE|REQUEUE|WAIT$|EXPORT|ARRAY|SIGNAL|CLUSTERS|GPUS|GRES$|NTASKS)"
)
_SBATCH_VARIABLES = {
    "time": "SBATCH_TIMELIMIT",
    "mem": "SBATCH_MEM_PER_NODE",
    "segment": "SBATCH_SEGMENT_SIZE",
}


class Slurm:
    quiet_poll = 15.0

    def __init__(self, python: str) -> None:
        self._python = python
        self._commands = Commands()
        self._doubted: dict[tuple[str, str], float] = {}  # since when, by job and doubt

    def check(self, folder: str) -> None:
        if not (shutil.which("sbatch") and shutil.which("srun")):
            fix = "run on a login node, name a profile with `login:`, or try it here with --simulate"
            raise UserError("sbatch is not on PATH, so there is no Slurm here", fix)
        if found := re.search(r"%[jtAa]|[\\\n\r]", folder):
            raise UserError(
                f"Slurm cannot use a run folder with {found[0]!r} in its path", "choose another --out"
            )

    def submit(self, ticket: JobHandle, plan: Plan, env: Mapping[str, str]) -> str:
        from orchestrator.supervisor.main import supervise

        # With `exec`, the supervisor is the batch process, and gets its signals and its time to clean up.
        boot = "exec " + shlex.join(runtime.boot_command(ticket.attempt.run, self._python))
        passed = _passed_on(env, plan)
        executor = _executor(ticket.attempt.path, boot, lambda script: self._sbatch(script, ticket, passed))
        # The shape goes with the flags: given as `nodes=`, submitit would expect one result for each task.
        # Its own wckey, "submitit", is refused where a site enforces them.
        executor.update_parameters(use_srun=False, wckey=None, additional_parameters=_flags(ticket, plan))
        return str(executor.submit(supervise, str(ticket.attempt.path)).job_id)

    def _sbatch(self, script: Path, ticket: JobHandle, env: Mapping[str, str]) -> str:
        with locks.for_child(ticket.lock) as lock:
            try:
                said = self._commands.run("sbatch", str(script), env=env, keep=[lock] if lock else [])
            except Failed as error:
                raise classify(str(error)) from None
        if found := re.search(r"(?m)(?:batch job |^)(\d+)(?:$|;| on cluster)", said):
            return found[1]
        raise Unexplained(f"sbatch named no job: {said.strip()[:200]!r}")

    def query(self, tickets: Sequence[JobHandle]) -> Mapping[str, Sequence[JobState]]:
        queue = parse_queue(self._commands.run(*_SQUEUE))
        found = {job.name: [self._believed(seen) for seen in queue[job.name]] for _, job in tickets}
        forgotten = {
            ticket.job.id: ticket
            for ticket in tickets
            if ticket.job.id and all(seen.id != ticket.job.id for seen in found[ticket.job.name])
        }
        for seen in self._fates(forgotten) if forgotten else ():
            found[forgotten[seen.id].job.name].append(seen)
        return found

    def _believed(self, seen: JobState) -> JobState:
        """An account or QOS may only seem invalid, until the controller next hears from the database."""
        if (seen.reason or "").startswith("Invalid") and not self._lasts(seen.id, "invalid"):
            return dataclasses.replace(seen, hopeless=False)
        return seen

    def _fates(self, forgotten: Mapping[str, JobHandle]) -> list[JobState]:
        """How jobs ended that the controller no longer lists: by the accounting, else by their logs."""
        try:
            said, down = self._commands.run(*_SACCT, f"--jobs={','.join(forgotten)}"), False
        except Unreachable as error:
            said, down = "", "disabled" not in str(error)
        rows, fates = parse_accounting(said), []
        for id_, ticket in forgotten.items():
            row = rows.get((id_, ticket.job.name))
            if seen := (row if row and row.ended else _noticed(id_, ticket)):
                fates.append(seen)
            elif not (down or row) or self._lasts(id_, "unaccounted"):
                fates.append(JobState(id_, GONE))
        return fates

    def _lasts(self, id_: str, doubt: str) -> bool:
        return time.monotonic() - self._doubted.setdefault((id_, doubt), time.monotonic()) >= _ACCOUNTING_LAG

    def cancel(self, ids: Sequence[str]) -> None:
        self._commands.run("scancel", *ids)

    def interrupt(self) -> None:
        self._commands.interrupt()


def ask(*command: str) -> str:
    """The output of one of Slurm's commands. Raises Unreachable."""
    return Commands().run(*command)


def classify(error: str) -> Exception:
    """What sbatch's complaint means. Its exit code is the same for all."""
    if _TRY_LATER.search(error):
        return Unreachable(error)
    return Refused(error) if "sbatch:" in error and not _NOT_THE_REQUEST.search(error) else Unexplained(error)


def parse_queue(text: str) -> collections.defaultdict[str, list[JobState]]:
    found = collections.defaultdict(list)
    rows = re.findall(r"(?m)^(\d+)\|(\w+)\|([^|\n]*)\|([^|\n]*)\|([^|\n]*)\|(.*)$", text)
    for id_, state, nodes, name, partitions, reason in rows:
        pending = state == "PENDING"
        # Of several partitions, the reason speaks of only one.
        hopeless = pending and "," not in partitions and bool(_HOPELESS.match(reason))
        held = pending and reason.replace("_", " ").startswith("launch failed")
        found[name].append(
            JobState(id_, state, None if reason == "None" else reason, nodes or None, hopeless, held)
        )
    return found


def parse_accounting(text: str) -> dict[tuple[str, str], JobState]:
    """By id and name, since ids are used again."""
    rows = re.findall(r"(?m)^(\d+)\|(\w+)[^|\n]*\|([^|\n]*)\|(.*)$", text)
    return {(id_, name): JobState(id_, state, nodes=nodes) for id_, state, nodes, name in rows}


def _noticed(id_: str, ticket: JobHandle) -> JobState | None:
    """Slurm writes into a running job's log why it ends it."""
    with contextlib.suppress(FileNotFoundError):
        for job, cause in _NOTICE.findall((ticket.attempt.path / "job.log").read_text(errors="replace")):
            if job == id_:
                return JobState(id_, _NOTICED[cause])
    return None


def _executor(folder: Path, boot: str, sbatch: Callable[[Path], str]) -> Any:
    """submitit's, except that we start sbatch: it would give it no time limit, and our whole environment."""
    import submitit

    class Executor(submitit.SlurmExecutor):
        def _submit_command(self, command: str) -> submitit.Job[Any]:
            script = folder / "job.sh"
            script.write_text(self._make_submission_file_text(command, ""), encoding="utf-8")
            return self.job_class(folder=self.folder, job_id=sbatch(script), tasks=[0])

    try:
        return Executor(folder / "submitit", python=boot)
    except RuntimeError as error:  # a watcher was started where there is no Slurm
        raise Unreachable(str(error)) from None


def _flags(ticket: JobHandle, plan: Plan) -> Flags:
    attempt, job = ticket
    log = str(attempt.path / "job.log").replace("%", "%%")
    exclude = ",".join(filter(None, (str(plan.sbatch.get("exclude", "")), *job.exclude)))
    own = {
        "job_name": job.name,
        "output": log,
        "error": log,
        "chdir": str(attempt.path),
        "signal": "B:USR2@0",  # submitit's own would kill the steps 90 s before the time limit
    }
    return {**plan.sbatch, **({"exclude": exclude} if exclude else {}), **own}


def _passed_on(env: Mapping[str, str], plan: Plan) -> dict[str, str]:
    """SBATCH_* variables beat the script's header, so one that names a planned setting is dropped."""
    planned = {_SBATCH_VARIABLES.get(f, "SBATCH_" + f.upper().replace("-", "_")) for f in plan.sbatch}
    return {name: value for name, value in env.items() if not _INHERITED.match(name) and name not in planned}
