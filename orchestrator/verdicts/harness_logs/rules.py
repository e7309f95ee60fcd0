"""Evidence rules where a worker's ranks share one file: by their tags if lines have any, else by count."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.evidence import logs, patterns, rules
from orchestrator.evidence.patterns import Hit
from orchestrator.evidence.rules import RankLog, Violation
from orchestrator.model.plan import CasePlan, Step
from orchestrator.model.result import Proof
from orchestrator.model.stage import Rule
from orchestrator.verdicts.checks import rule_checks
from orchestrator.verdicts.checks.findings import Finding, passed, unknown
from orchestrator.verdicts.harness_logs.archive import Archive

CLEAN_UP = r"\*\*\* (?:STEP|JOB) \S+ ON \S+ CANCELLED|srun: (?:Job step aborted|forcing job termination)"


class Line(NamedTuple):
    log: RankLog
    hit: Hit


def proof(folder: Path, path: Path, hit: Hit | None = None) -> Proof:
    name = path.relative_to(folder).as_posix()
    return Proof(name, logs.line_number(path, hit.offset), hit.text) if hit else Proof(name)


class _Broken(Exception):
    def __init__(self, breach: Violation) -> None:
        self.breach = breach


class RuleCheck:
    def __init__(self, rule: Rule, case: CasePlan, archive: Archive, folder: Path) -> None:
        self._rule, self._case, self._archive, self._folder = rule, case, archive, folder
        self._searcher = rules.Searcher(rule)
        self._lines: list[Line] = []  # at most one for each rank
        self._doubts: list[str] = []

    def finding(self) -> Finding:
        rule, name = self._rule, rule_checks.title(self._rule)
        steps = [step for step in self._case.steps if step.role == rule.role]
        breaches = [rules.unreachable(rule, rules.rank_logs(self._case))]
        try:
            breaches += [self._check(step) for step in steps]
        except _Broken as broken:
            breaches = [broken.breach]
        for breach in filter(None, breaches):
            if not (log := breach.log):
                return rule_checks.failure(breach, [], {})
            where = {"worker": log.worker, "rank": log.rank}
            return rule_checks.failure(breach, [self._proof(log, breach.hit)], where)
        if self._doubts or not steps:
            return unknown(name, self._doubts[0] if steps else f"this run has no {rule.role}")
        if rule.ranks == "none":
            searched = [proof(self._folder, path) for step in steps for path in self._files(step)[0]]
            return passed(name, f"no {rule.role} log holds the line", searched)
        counted = any(line.log.rank is None for line in self._lines) and rule.ranks != "any"
        detail = f"found {len(self._lines)} times, once for each {rule.role} rank by count"
        detail = detail if counted else f"found on {len(self._lines)} {rule.role} ranks"
        return passed(
            name, detail + rule_checks.values(self._lines[0].hit), [self._proof(*x) for x in self._lines]
        )

    def _check(self, step: Step) -> Violation | None:
        """One worker. A line may have been copied into both of its files, so they are never added up."""
        rule, (files, complete) = self._rule, self._files(step)
        wanted = rule.ranks if isinstance(rule.ranks, tuple) else tuple(range(step.tasks))
        found = max((self._read(step, path, len(wanted)) for path in files), key=len, default=[])
        self._lines += found[: len(wanted)]
        tagged = {line.log.rank for line in found} - {None}
        if not complete and (rule.ranks == "none" or len(found) < self._enough(len(wanted))):
            self._doubts.append(f"the folder lacks the log of {step.name}'s ranks")
        elif rule.ranks != "none" and len(found) < self._enough(len(wanted)):
            absent = [
                RankLog(step.role, step.name, rank, str(files[-1])) for rank in wanted if rank not in tagged
            ]
            if len(tagged) == len(found):
                return rules.missing(rule, f"no line on {rules.listed(absent)}", absent[0])
            what = f"{len(found)} lines for the {len(wanted)} ranks of {step.name}"
            return rules.missing(rule, what, RankLog(step.role, step.name, None, str(files[-1])))
        elif len(tagged) < len(wanted) and rule.ranks not in ("any", "none") and len(found) != step.tasks:
            self._doubts.append(f"{step.name}'s ranks share a log, and the lines do not say whose they are")
        return None

    def _enough(self, wanted: int) -> int:
        return 1 if self._rule.ranks == "any" else wanted

    def _read(self, step: Step, path: Path, wanted: int) -> list[Line]:
        """One line for each tagged rank, and of the others at most one more than there are ranks."""
        rule, found, peer = self._rule, list[Line](), next(iter(self._lines), None)
        for hit in self._hits(step, path):
            log = RankLog(step.role, step.name, self._rank(step, hit), str(path))
            if not rules.covers(rule, log):
                continue
            is_new = len(found) <= step.tasks if log.rank is None else all(log != line.log for line in found)
            compared = is_new and (log.rank is not None or len(found) < step.tasks)
            if breach := rules.objection(rule, log, hit, peer if compared else None):
                raise _Broken(breach)
            if is_new:
                found.append(Line(log, hit))
                peer = peer or found[0]
            tagged = sum(line.log.rank is not None for line in found)
            if not rule.expect and (tagged == wanted or len(found) > step.tasks):
                break
        return found

    def _hits(self, step: Step, path: Path) -> Iterator[Hit]:
        """The lines within the rule's phase, as far as the file shows where that begins and ends."""
        rule, archive = self._rule, self._archive
        ready = None if rule.during == "run" else patterns.compiled(archive.ready).first(path)
        undated = rule.during != "run" and not ready and step.role != "client"
        start, end = rules.window(rule, ready and ready.offset, None) or (0, None)
        teardown = patterns.compiled(f"{archive.stopping}|{CLEAN_UP}")
        for offset, block in logs.blocks(path, start, end):
            try:
                hits = self._searcher.search(offset, block, None)
            except patterns.TooSlowError:
                raise _Broken(rules.too_slow(rule, RankLog(step.role, step.name, None, str(path)))) from None
            if hits and rule.ranks == "none" and teardown.first(path, 0, hits[0].offset):
                return
            if hits and undated:
                self._doubts.append(f"{step.name} printed the line, but its log does not show in which phase")
                if rule.ranks == "none":
                    return
            yield from hits

    def _rank(self, step: Step, hit: Hit) -> int | None:
        if step.tasks == 1:
            return 0
        tag = re.search(self._archive.rank_tag, hit.text)
        rank = int(next(filter(None, tag.groups()))) if tag else step.tasks
        return rank if rank < step.tasks else None

    def _files(self, step: Step) -> tuple[Sequence[Path], bool]:
        """A step's logs, and whether that of its ranks is among them."""
        if server := self._archive.servers.get(step.name):
            return server.files, server.ranks is not None or step.tasks == 1
        clients = zip(self._case.loads, self._archive.clients, strict=True)
        files = [path for load, path in clients if path and load.step is step]
        return files, bool(files)

    def _proof(self, log: RankLog, hit: Hit | None) -> Proof:
        return proof(self._folder, Path(log.path), hit)
