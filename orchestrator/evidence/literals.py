"""What a regular expression says, before it runs, of the lines that it can match."""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

FOLD_TO_ASCII = tuple(letter.encode() for letter in "\u0130\u0131\u017f\u212a")  # to `re`: i, i, s and k

_PARSER = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
_DIGITS = b"0123456789"

Need = list[bytes]  # every match holds at least one of these texts


class Literals(NamedTuple):
    needs: list[Need]  # the few that are likeliest to be rare
    folded: bool  # they are in lower case, and so must the log be
    digits: bytes  # for `translate`: makes those digits equal that the expression cannot tell apart


def of(source: str) -> Literals:
    parsed = _PARSER.parse(source)
    flags = [value[1] for operator, value in _nodes(parsed) if operator is _PARSER.SUBPATTERN]
    folded = any(flag & re.IGNORECASE for flag in (parsed.state.flags, *flags))
    alike = bytes(set(_DIGITS) - set(_named_characters(parsed)))
    needs = sorted(_needs(parsed, folded), key=_strength, reverse=True)
    return Literals(needs[:3], folded, bytes.maketrans(alike, alike[:1] * len(alike)))


def _needs(parsed: Any, folded: bool) -> list[Need]:
    needs: list[Need] = []
    runs, pending = [b""], list(parsed)[::-1]
    while pending:
        operator, value = pending.pop()
        if text := _text(operator, value, folded):
            runs[-1] += text
        elif operator is _PARSER.SUBPATTERN:
            pending += list(value[3])[::-1]
        else:
            runs.append(b"")
            needs += _inner_needs(operator, value, folded)
    return needs + [[run] for run in runs if run]


def _inner_needs(operator: Any, value: Any, folded: bool) -> list[Need]:
    if operator is _PARSER.BRANCH and all(branches := [_needs(branch, folded) for branch in value[1]]):
        return [[text for branch in branches for text in max(branch, key=_strength)]]
    if operator is _PARSER.IN and all(texts := [_text(kind, member, folded) for kind, member in value]):
        return [texts]
    if operator in (_PARSER.MAX_REPEAT, _PARSER.MIN_REPEAT) and value[0]:
        return _needs(value[2], folded)
    return _needs(value[1], folded) if operator is _PARSER.ASSERT else []


def _text(operator: Any, value: Any, folded: bool) -> bytes:
    """A literal as a log holds it. Nothing for one that may come from other bytes."""
    if operator is not _PARSER.LITERAL or not (character := chr(value)).isprintable():
        return b""
    if folded:
        return character.encode().lower() if character.isascii() else b""
    return b"" if character == "\ufffd" else character.encode()


def _strength(need: Need) -> int:
    return min(map(len, need))


def _named_characters(parsed: Any) -> Iterator[int]:
    for operator, value in _nodes(parsed):
        if operator in (_PARSER.LITERAL, _PARSER.NOT_LITERAL):
            yield value
        elif operator is _PARSER.RANGE and not value[0] <= _DIGITS[0] <= _DIGITS[-1] <= value[1]:
            yield from (digit for digit in _DIGITS if value[0] <= digit <= value[1])
        elif operator is _PARSER.GROUPREF:
            yield from _DIGITS


def _nodes(tree: Any) -> Iterator[tuple[Any, Any]]:
    """Every operator with its value, at any depth."""
    if isinstance(tree, tuple) and tree and isinstance(tree[0], type(_PARSER.LITERAL)):
        yield tree
    for branch in tree if isinstance(tree, (tuple, list, _PARSER.SubPattern)) else ():
        yield from _nodes(branch)
