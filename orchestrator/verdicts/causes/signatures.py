"""Explaining a failure by the last lines of the logs around it."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.evidence import logs, patterns
from orchestrator.model.cluster import Signature
from orchestrator.model.result import Reason

_TAIL = 2 << 20  # a line further back than this did not stop the program
_NEAR = 16384
_EXCERPT = 8
_MEASURED = ("deadlock", "timeout")  # no line can make these, so a signature with one explains only that


class Stretch(NamedTuple):
    """The part of a log that may tell why, and whose it is."""

    path: Path
    name: str  # as a result gives it
    where: Mapping[str, Any] = {}  # role, worker, rank and node
    start: int = 0  # it was well until here
    end: int | None = None  # where teardown began
    gave_up: bool = True  # only then can a line change the reason's code
    bystander: bool = False  # its echoes are those of the failure in hand

    @property
    def stop(self) -> int:
        return logs.size(self.path) if self.end is None else self.end


class Sighting(NamedTuple):
    stretch: Stretch
    offset: int
    signature: Signature


@functools.cache
def shipped() -> tuple[Signature, ...]:
    import yaml

    written = yaml.safe_load(Path(__file__).with_name("signatures.yaml").read_bytes())
    return tuple(Signature(**item) for item in written["signatures"])


def explain(reason: Reason, stretches: Sequence[Stretch], site: Sequence[Signature]) -> Reason:
    """The reason with its known cause, or else with the last lines of the first stretch."""
    echo = None
    for sighting in filter(None, (examine(stretch, site, reason.code) for stretch in stretches)):
        if not sighting.signature.echo:
            return _with_cause(reason, sighting, site)
        echo = echo or (None if sighting.stretch.bystander else sighting)
    if echo:
        return _with_cause(reason, echo, site)
    if reason.line or not stretches:
        return reason
    tails = (
        (stretch, _lines(stretch, stretch.stop - _NEAR, stretch.stop, site)) for stretch in stretches[:2]
    )
    for stretch, lines in ((stretch, lines) for stretch, lines in tails if lines):
        return _citing(reason, stretch, lines[-1][0], _thinned(lines)[-_EXCERPT:])
    return dataclasses.replace(reason, log=reason.log or stretches[0].name)


def examine(stretch: Stretch, site: Sequence[Signature], code: str) -> Sighting | None:
    """The site's signatures come first, and within a file the earlier one wins."""
    tail = list(logs.blocks(stretch.path, max(stretch.start, stretch.stop - _TAIL), stretch.stop))
    apt = (s for s in (*site, *shipped()) if not s.harmless and (s.code not in _MEASURED or s.code == code))
    for signature in sorted(apt, key=lambda signature: signature.echo):
        for hit in (hit for block in tail for hit in _hits(signature, *block)):
            if not _harmless(hit.text, site):
                return Sighting(stretch, hit.offset, signature)
    return None


def _with_cause(reason: Reason, sighting: Sighting, site: Sequence[Signature]) -> Reason:
    stretch, offset, signature = sighting
    around = _lines(stretch, offset - _NEAR, min(offset + _NEAR, stretch.stop), None)
    before = [line for line in around if line[0] < offset and not _harmless(line[1], site)]
    lines = before[-3:] + [line for line in around if line[0] >= offset][:3]
    worker, rank = stretch.where.get("worker", reason.worker), stretch.where.get("rank", reason.rank)
    whose = worker if rank is None else f"{worker} rank {rank}"
    elsewhere = "" if (worker, rank) == (reason.worker, reason.rank) else f" (says the log of {whose})"
    return dataclasses.replace(
        _citing(reason, stretch, offset, lines),
        code=(stretch.gave_up and signature.code) or reason.code,
        blame=signature.blame,
        message=f"{reason.message}: {signature.message or signature.name}{elsewhere}",
        advice=signature.advice or reason.advice,
        signature=signature.name,
        retry=signature.retry,
        blames_node=signature.blames_node,
        **stretch.where,
    )


def _citing(reason: Reason, stretch: Stretch, offset: int, lines: list[tuple[int, str]]) -> Reason:
    line = logs.line_number(stretch.path, offset)
    return dataclasses.replace(reason, log=stretch.name, line=line, excerpt=tuple(text for _, text in lines))


def _lines(stretch: Stretch, start: int, end: int, site: Sequence[Signature] | None) -> list[tuple[int, str]]:
    """With their offsets, and unless `site` is None, without the harmless ones."""
    lines = []
    for offset, block in logs.blocks(stretch.path, max(0, start), end):
        for raw in block.split(b"\n"):
            text = logs.quote(logs.text(raw).strip().rpartition("\n")[2])
            if text and (site is None or not _harmless(text, site)):
                lines.append((offset, text))
            offset += len(raw) + 1
    return lines


def _thinned(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Of a run of lines that differ only in their numbers, the last two."""
    runs = itertools.groupby(lines, key=lambda line: re.sub(r"[\d.]+", "", line[1]))
    return [line for _, run in runs for line in list(run)[-2:]]


def _harmless(line: str, site: Sequence[Signature]) -> bool:
    return any(any(_hits(s, 0, line.encode())) for s in (*site, *shipped()) if s.harmless)


_too_slow: set[str] = set()


def _hits(signature: Signature, offset: int, block: bytes) -> Iterator[patterns.Hit]:
    try:
        yield from (
            () if signature.log in _too_slow else patterns.compiled(signature.log).search(offset, block)
        )
    except patterns.TooSlowError:
        _too_slow.add(signature.log)
