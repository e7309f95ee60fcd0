"""The verdict on logs that another harness left. What they cannot decide is unknown, and censors nothing."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from orchestrator.engines.api import Report
from orchestrator.evidence import logs, patterns
from orchestrator.evidence.patterns import Hit
from orchestrator.model.cluster import Signature
from orchestrator.model.plan import CasePlan, LoadPlan, Plan, Step
from orchestrator.model.result import Projection, Proof, Reason, Sample, StageResult
from orchestrator.verdicts import description, judge
from orchestrator.verdicts.causes import root_cause as causes
from orchestrator.verdicts.causes import signatures
from orchestrator.verdicts.causes.signatures import Stretch
from orchestrator.verdicts.checks import loads
from orchestrator.verdicts.checks.findings import Finding, failed, passed, unknown
from orchestrator.verdicts.checks.servers import ALIVE, SHUTDOWN, SHUTDOWN_ADVICE
from orchestrator.verdicts.harness_logs.archive import Archive, ServerLogs
from orchestrator.verdicts.harness_logs.layout import HarnessLogs, read_client
from orchestrator.verdicts.harness_logs.rules import CLEAN_UP, RuleCheck, proof

_EDGE = 4 << 20  # what Slurm says of a start or an end stands this near to that end of a log
_TASK_FAILED = (
    r"srun: error: (?P<node>[^\s:]+): tasks? (?P<rank>\d{1,9})[\d,-]*: "
    r"(?P<how>(?!Terminated|Exited with exit code 143).+)"
)
_JOB_ENDED = r"CANCELLED AT \S+ DUE TO (?P<why>TIME LIMIT|PREEMPTION|NODE FAILURE)"
_STATES = {"TIME LIMIT": "TIMEOUT", "PREEMPTION": "PREEMPTED", "NODE FAILURE": "NODE_FAIL"}
_NODE_LOST = r"srun: error: Node failure on (?P<node>\S+)"


def judge_harness_logs(
    folder: Path,
    plan: Plan,
    site: Sequence[Signature] = (),
) -> StageResult:
    archives = HarnessLogs(folder).archives(plan)
    judged = {case.selector for case, _ in archives}
    notices = tuple(f"{c.selector} left no logs here" for c in plan.cases if c.selector not in judged)
    stage = dataclasses.replace(judge.blank(plan), attempts=1, notices=notices)
    verdicts = [_Case(folder, case, archive, site).verdict(read_client) for case, archive in archives]
    return judge.conclude(stage, verdicts)


class _Case:
    def __init__(self, folder: Path, case: CasePlan, archive: Archive, site: Sequence[Signature]) -> None:
        self._folder, self._case, self._archive, self._site = folder, case, archive, site
        absent = ServerLogs(None, None)
        self._servers = [(step, archive.servers.get(step.name, absent)) for step in case.servers]
        self._confirmed = {step.name: _confirmation(step, own) for step, own in self._servers}

    def verdict(self, read_client: Callable[[Path], Report]) -> judge.CaseVerdict:
        case, archive = self._case, self._archive
        measured = [
            self._measure(*pair, read_client) for pair in zip(case.loads, archive.clients, strict=True)
        ]
        figures = [finding for _, found in measured for finding in found]
        evidence = [RuleCheck(rule, case, archive, self._folder).finding() for rule in case.evidence]
        shutdown = self._shutdown()
        broken = any(finding.reason for finding in (*figures, shutdown))  # no line alone censors a whole run
        alive = (broken and self._first_death()) or unknown(
            ALIVE, "the logs do not show when each rank ended"
        )
        findings = [self._allocation(), *figures, *evidence, alive, shutdown]
        reasons = causes.by_precedence(finding.reason for finding in findings if finding.reason)
        if broken and (ended := self._ended_by_slurm()):
            reasons.insert(0, ended)
        elif reasons:
            reasons[0] = self._explained(reasons[0])
        result = description.planned(case, valid=not reasons)
        if reasons and reasons[0].code == "timeout":
            result = dataclasses.replace(result, projection=self._projection())
        measurements = [measurement for measurement, _ in measured if measurement]
        return judge.CaseVerdict(case, result, reasons, [finding.check for finding in findings], measurements)

    def _measure(self, load: LoadPlan, path: Path | None, read: Callable[[Path], Report]) -> loads.Measured:
        if path is None:
            return loads.no_result(self._case, load, "the folder holds no log of the client", None)
        try:
            report = read(path)
        except ValueError as error:
            return loads.no_result(self._case, load, str(error), self._proof(path).log)
        gen_logs = [own.ranks for step, own in self._servers if step.role == "gen"]
        if all(gen_logs):
            report = loads.with_step_times(report, self._case, ((log, 0, None) for log in gen_logs if log))
        return loads.assess(self._case, load, report, Proof(self._proof(path).log, report.line))

    def _allocation(self) -> Finding:
        name, advice = "allocation", "give the stage that was run as --stage"
        for extra in self._archive.servers.keys() - {step.name for step in self._case.servers}:
            proofs = [self._proof(path) for path in self._archive.servers[extra].files]
            message = f"the folder holds logs of {extra}, which the stage does not have"
            return failed(name, "wrong_allocation", message, proofs, "definition", advice=advice)
        for step, own in self._servers:
            hit = own.ranks and patterns.compiled(self._archive.rank_count).first(own.ranks, 0, _EDGE)
            if own.ranks and hit and step.gpus and int(hit.groups["count"]) != step.tasks:
                message = f"{step.name} had {hit.groups['count']} ranks, and {step.tasks} are planned"
                proofs = [self._proof(own.ranks, hit)]
                return failed(name, "wrong_allocation", message, proofs, "definition", advice=advice)
        return unknown(name, "the logs do not show the job's nodes and GPUs")

    def _first_death(self) -> Finding | None:
        """Only a server that never confirmed its shutdown can be shown to have died."""
        deaths = (self._death(step, own) for step, own in self._servers if not self._confirmed[step.name])
        return min(filter(None, deaths), key=lambda death: death[0], default=(0, None))[1]

    def _death(self, step: Step, own: ServerLogs) -> tuple[int, Finding] | None:
        """With a number that is lowest for the death that is likeliest to have caused the others."""
        where: dict[str, Any] = {"role": step.role, "worker": step.name}
        sightings = (
            signatures.examine(stretch, self._site, "worker_died") for stretch in self._stretches(step.name)
        )
        cause = next((sighting for sighting in sightings if sighting and not sighting.signature.echo), None)
        for path in own.files:
            start = max(0, logs.size(path) - _EDGE)
            hit = patterns.compiled(_TASK_FAILED).first(path, start)
            if hit and not patterns.compiled(CLEAN_UP).first(path, start, hit.offset):
                rank, node, how = int(hit.groups["rank"]), hit.groups["node"], logs.quote(hit.groups["how"])
                message = f"{step.name} rank {rank} on {node} ended early ({how})"
                death = failed(
                    ALIVE, "worker_died", message, [self._proof(path, hit)], rank=rank, node=node, **where
                )
                return 0 if cause else 1 if how == "Killed" else 2, death
        if cause is None:
            return None
        line = Proof(cause.stretch.name, logs.line_number(cause.stretch.path, cause.offset))
        return 0, failed(ALIVE, "worker_died", f"{step.name} failed, and never shut down", [line], **where)

    def _shutdown(self) -> Finding:
        # Where the HTTP logs are missing, the steps' logs decide only if they are known to hold such lines.
        merged = any(not own.http and self._confirmed[step.name] for step, own in self._servers)
        silent = [(step, own) for step, own in self._servers if not self._confirmed[step.name]]
        for step, own in silent:
            if own.http or (own.ranks and merged):
                message = f"{step.name} ended without the line {step.program.shutdown_log!r}"
                where: dict[str, Any] = {"role": step.role, "worker": step.name, "advice": SHUTDOWN_ADVICE}
                return failed(SHUTDOWN, "unclean_shutdown", message, [self._proof(own.files[0])], **where)
        if silent:
            return unknown(SHUTDOWN, f"the folder lacks the log of {silent[0][0].name}'s HTTP server")
        proofs = [self._proof(*found) for found in self._confirmed.values() if found]
        return passed(SHUTDOWN, f"confirmed by {len(proofs)} of {len(proofs)} servers", proofs)

    def _ended_by_slurm(self) -> Reason | None:
        files = [*self._archive.job, *(own.ranks for _, own in self._servers if own.ranks)]
        ended, lost = (_last_words(files, pattern) for pattern in (_JOB_ENDED, _NODE_LOST))
        if not (found := lost or ended):
            return None
        # The node in the CANCELLED line can be a healthy one.
        groups, line = found[1].groups, self._proof(*found)
        reason = causes.of_state(_STATES.get(groups.get("why", ""), "NODE_FAIL"), groups.get("node"))
        return reason and dataclasses.replace(reason, log=line.log, line=line.line, excerpt=(line.text,))

    def _projection(self) -> Projection | None:
        """From the progress bar of the last client that began."""
        pairs = zip(self._case.loads, self._archive.clients, strict=True)
        for load, path in [(load, path) for load, path in pairs if path][-1:]:
            bars = (hit.groups for hit in patterns.compiled(self._archive.progress).each(path))
            samples = [Sample(_seconds(bar["clock"]), load.concurrency, int(bar["done"])) for bar in bars]
            return description.project(load, [Sample(0, load.concurrency, 0), *samples])
        return None

    def _explained(self, reason: Reason) -> Reason:
        if reason.rule or reason.code == "wrong_allocation":
            return reason
        if reason.worker in self._archive.servers:
            died = reason.code == "worker_died"
            stretches = [stretch._replace(gave_up=died) for stretch in self._stretches(reason.worker)]
        else:
            clients = [Stretch(path, self._proof(path).log) for path in self._archive.clients if path]
            stretches = [s for step, _ in self._servers for s in self._stretches(step.name)]
            stretches = [client._replace(gave_up=reason.line is None) for client in clients] + stretches
        return signatures.explain(reason, stretches, self._site)

    def _stretches(self, worker: str | None) -> list[Stretch]:
        """A server's logs, up to where its teardown began."""
        step, own = next((step, own) for step, own in self._servers if step.name == worker)
        where = {"role": step.role, "worker": step.name}
        ends = (_last_words([path], self._archive.stopping) for path in own.files)
        return [
            Stretch(path, self._proof(path).log, where, end=end and end[1].offset, gave_up=False)
            for path, end in zip(own.files, ends, strict=True)
        ]

    def _proof(self, path: Path, hit: Hit | None = None) -> Proof:
        return proof(self._folder, path, hit)


def _confirmation(step: Step, own: ServerLogs) -> tuple[Path, Hit] | None:
    pattern = step.program.shutdown_log or ""
    anywhere = ((path, hit) for path in own.files if (hit := patterns.compiled(pattern).first(path)))
    return _last_words(own.files, pattern) or next(anywhere, None)


def _seconds(clock: str) -> int:
    return int(sum(int(part) * 60**power for power, part in enumerate(reversed(clock.split(":")))))


def _last_words(files: Sequence[Path], pattern: str) -> tuple[Path, Hit] | None:
    hits = ((path, patterns.compiled(pattern).first(path, max(0, logs.size(path) - _EDGE))) for path in files)
    return next(((path, hit) for path, hit in hits if hit), None)
