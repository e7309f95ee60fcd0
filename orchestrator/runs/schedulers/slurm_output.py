"""What Slurm's commands and logs say, read into job states and errors."""

from __future__ import annotations

import collections
import re
from pathlib import Path

from orchestrator.model.attempt import AttemptFolder
from orchestrator.runs.schedulers.api import (
    JOB_NAME_PREFIX,
    JobState,
    ListedJob,
    Refused,
    Unexplained,
    Unreachable,
)

# The columns to ask each command for, and the pattern of a row that has them.
QUEUE_FORMAT = "%i|%T|%N|%j|%P|%r"
_QUEUE_ROW = re.compile(r"(?m)^(\d+)\|(\w+)\|([^|\n]*)\|([^|\n]*)\|([^|\n]*)\|(.*)$")
LISTING_FORMAT = "%i|%T|%j|%Z"
_LISTING_ROW = re.compile(
    rf"(?m)^(\d+)\|(\w+)\|({JOB_NAME_PREFIX}[^|\n]*)\|(/.*/stages/[^/\n]+/attempt-\d+)$"
)
ACCOUNTING_FORMAT = "JobID,State,NodeList,JobName"
_ACCOUNTING_ROW = re.compile(r"(?m)^(\d+)\|(\w+)[^|\n]*\|([^|\n]*)\|(.*)$")

_SUBMITTED = re.compile(r"(?m)(?:batch job |^)(\d+)(?:$|;| on cluster)")
_TRY_LATER = re.compile(
    r"timed out|Unable to contact|standby mode|temporarily|Zero Bytes|Connection (refused|reset)"
    r"|Transport endpoint|MaxSubmit|GrpSubmit|try again|Unexpected missing socket|Communication \w+ failure"
    r"|Rate limit exceeded|submissions disabled",
    re.IGNORECASE,
)
_NOT_THE_REQUEST = re.compile(
    r"I/O error|munge|authentication|Unexpected message|configuration (file|source)", re.IGNORECASE
)
# Reasons for pending that no waiting will cure.
_UNSATISFIABLE = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|BadConstraints|Invalid(Account|QOS)|(Account|QOS)NotAllowed"
    r"|DependencyNeverSatisfied|(QOS|Assoc)Max\w*Per(Job|Node)|QOSMin|MaxMemPerLimit"
)
_END_IN_LOG = re.compile(r"\*\*\* JOB (\d+) ON \S+ CANCELLED AT \S+ (?:DUE TO (PREEMPTION|TIME|NODE|JOB))?")
_STATE_BY_CAUSE = {
    "PREEMPTION": "PREEMPTED",
    "JOB": "PREEMPTED",
    "TIME": "TIMEOUT",
    "NODE": "NODE_FAIL",
    "": "CANCELLED",
}


def parse_job_id(text: str) -> str:
    """Read the new job's id from what sbatch printed. Raises Unexplained where there is none."""
    if found := _SUBMITTED.search(text):
        return found[1]
    raise Unexplained(f"sbatch named no job: {text.strip()[:200]!r}")


def classify_sbatch_error(error: str) -> Exception:
    """Tell what sbatch's complaint means. Its exit code is the same for all."""
    if _TRY_LATER.search(error):
        return Unreachable(error)
    if "sbatch:" in error and not _NOT_THE_REQUEST.search(error):
        return Refused(error)
    return Unexplained(error)


def parse_queue(text: str) -> collections.defaultdict[str, list[JobState]]:
    """Read squeue's rows into the jobs of each name."""
    jobs = collections.defaultdict(list)
    for job_id, state, nodes, name, partitions, reason in _QUEUE_ROW.findall(text):
        pending = state == "PENDING"
        one_partition = "," not in partitions  # of several, the reason speaks of only one
        job = JobState(
            job_id,
            state,
            reason=None if reason == "None" else reason,
            nodes=nodes or None,
            unsatisfiable=pending and one_partition and bool(_UNSATISFIABLE.match(reason)),
            held=pending and reason.replace("_", " ").startswith("launch failed"),
        )
        jobs[name].append(job)
    return jobs


def parse_listing(text: str) -> list[ListedJob]:
    """Pick stagectl's live jobs from squeue's rows: those with its name that work in an attempt's folder."""
    return [
        ListedJob(job_id, name, AttemptFolder(Path(folder)))
        for job_id, state, name, folder in _LISTING_ROW.findall(text)
        if JobState(job_id, state).cancellable
    ]


def parse_accounting(text: str) -> dict[tuple[str, str], JobState]:
    """Read sacct's rows, by id and name, since ids are used again."""
    rows = _ACCOUNTING_ROW.findall(text)
    return {(job_id, name): JobState(job_id, state, nodes=nodes) for job_id, state, nodes, name in rows}


def parse_end_in_log(text: str, job_id: str) -> JobState | None:
    """Read a job's final state from its log, into which Slurm writes why it ends a running job."""
    for logged_id, cause in _END_IN_LOG.findall(text):
        if logged_id == job_id:
            return JobState(job_id, _STATE_BY_CAUSE[cause])
    return None
