"""Explaining a failure by the last lines of the logs around it."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.evidence import logs, patterns
from orchestrator.model.cluster import Signature
from orchestrator.model.result import Reason

_TAIL_BYTES = 256 << 10
_TAIL_LINES = 300  # a line further back than this did not stop the program
_EXCERPT = 6


class Suspect(NamedTuple):
    """A log that may tell why, and whose it is."""

    path: Path
    name: str  # as a result gives it
    end: int | None = None  # where teardown began
    node: str | None = None


class Clue(NamedTuple):
    suspect: Suspect
    offset: int
    lines: tuple[str, ...]
    signature: Signature | None = None


@functools.cache
def shipped() -> tuple[Signature, ...]:
    from orchestrator.definitions.clusters import load_signatures  # slow to import, and a pass needs none

    return load_signatures(Path(__file__).with_name("signatures.yaml"))


def explain(reason: Reason, suspects: Sequence[Suspect], site: Sequence[Signature]) -> Reason:
    """The reason with its known cause, or else with the last lines of the first suspect."""
    clues = [clue for suspect in suspects if (clue := examine(suspect, site))]
    known = sorted((c for c in clues if c.signature), key=lambda c: bool(c.signature and c.signature.echo))
    clue = next(iter(known or [c for c in clues if c.suspect is suspects[0] and not reason.log]), None)
    if clue is None:
        return reason if reason.log or not suspects else dataclasses.replace(reason, log=suspects[0].name)
    line = logs.line_number(clue.suspect.path, clue.offset)
    reason = dataclasses.replace(reason, log=clue.suspect.name, line=line, excerpt=clue.lines)
    if not (signature := clue.signature):
        return reason
    return dataclasses.replace(
        reason,
        code=signature.code or reason.code,
        blame=signature.blame,
        message=f"{reason.message}: {signature.message or signature.name}",
        advice=signature.advice or reason.advice,
        signature=signature.name,
        retry=signature.retry,
        blames_node=signature.blames_node,
        node=(clue.suspect.node if signature.blames_node else None) or reason.node,
    )


def examine(suspect: Suspect, site: Sequence[Signature]) -> Clue | None:
    """The site's signatures come first, and within a file the earlier one wins."""
    signatures = sorted((*site, *shipped()), key=lambda signature: signature.echo)
    lines = _tail(suspect)
    noise = {i for s in signatures if s.harmless for i in _matches(s, lines)}
    lines = [line for index, line in enumerate(lines) if index not in noise]
    for signature in (signature for signature in signatures if not signature.harmless):
        for index in _matches(signature, lines):
            quoted = tuple(logs.quote(text) for _, text in lines[max(0, index - 2) : index + 2])
            return Clue(suspect, lines[index][0], quoted, signature)
    if not lines:
        return None
    return Clue(suspect, lines[-1][0], tuple(logs.quote(text) for _, text in lines[-_EXCERPT:]))


def _matches(signature: Signature, lines: list[tuple[int, str]]) -> Iterable[int]:
    try:
        with patterns.cpu_limit():
            return [index for index, (_, text) in enumerate(lines) if re.search(signature.log, text)]
    except patterns.TooSlowError:
        return ()


def _tail(suspect: Suspect) -> list[tuple[int, str]]:
    end = logs.size(suspect.path) if suspect.end is None else suspect.end
    lines = []
    for offset, block in logs.blocks(suspect.path, max(0, end - _TAIL_BYTES), end):
        for raw in block.split(b"\n"):
            if text := logs.text(raw[-4096:]).strip().rpartition("\n")[2]:
                lines.append((offset, text))
            offset += len(raw) + 1
    return lines[-_TAIL_LINES:]
