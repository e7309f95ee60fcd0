"""Finds the literal texts that every match of a regular expression must hold.

`patterns` looks for those texts first, which is far quicker than running the expression on each line. They
come from the parse tree of Python's own regex parser. That parser is private, so any failure here gives
`NOTHING_KNOWN`: the search then tries every line, and finds the same.
"""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

FOLD_TO_ASCII = tuple(letter.encode() for letter in "\u0130\u0131\u017f\u212a")  # to `re`: i, i, s and k

_DIGITS = b"0123456789"
_NEEDS_KEPT = 3

try:
    _PARSER: Any = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
except ImportError:
    _PARSER = None

Need = list[bytes]  # every match holds at least one of these texts


class Literals(NamedTuple):
    """What is known of the lines that an expression can match."""

    needs: list[Need]  # the few that are likeliest to be rare
    folded: bool  # they are in lower case, and so must the log be
    digits: bytes  # for `translate`: makes those digits equal that the expression cannot tell apart


NOTHING_KNOWN = Literals([], False, bytes.maketrans(b"", b""))


def of(source: str) -> Literals:
    """Analyse a valid regular expression."""
    try:
        return _analyse(_PARSER.parse(source))
    except Exception:  # noqa: BLE001 - any Python may change or drop its private parser
        return NOTHING_KNOWN


def _analyse(tree: Any) -> Literals:
    group_flags = [value[1] for operator, value in _nodes(tree) if operator is _PARSER.SUBPATTERN]
    folded = any(flags & re.IGNORECASE for flags in (tree.state.flags, *group_flags))
    needs = sorted(_needs(tree, folded), key=_shortest_length, reverse=True)
    alike = bytes(set(_DIGITS) - set(_named_characters(tree)))
    all_to_the_first = bytes.maketrans(alike, alike[:1] * len(alike))
    return Literals(needs[:_NEEDS_KEPT], folded, all_to_the_first)


def _needs(sequence: Any, folded: bool) -> list[Need]:
    """The needs of a sequence of nodes: each run of literals, and the needs of what stands between runs."""
    needs: list[Need] = []
    runs = [b""]
    pending = list(sequence)[::-1]
    while pending:
        operator, value = pending.pop()
        if text := _literal_text(operator, value, folded):
            runs[-1] += text
        elif operator is _PARSER.SUBPATTERN:  # a group does not end a run
            pending += list(value[3])[::-1]
        else:
            runs.append(b"")
            needs += _needs_of_node(operator, value, folded)
    return needs + [[run] for run in runs if run]


def _needs_of_node(operator: Any, value: Any, folded: bool) -> list[Need]:
    """The needs of an alternation, a character set, a repeat or a look-around. Other nodes have none."""
    if operator is _PARSER.BRANCH:
        branches = [_needs(branch, folded) for branch in value[1]]
        if all(branches):
            return [[text for branch in branches for text in max(branch, key=_shortest_length)]]
    elif operator is _PARSER.IN:
        members = [_literal_text(kind, member, folded) for kind, member in value]
        if all(members):
            return [members]
    elif operator in (_PARSER.MAX_REPEAT, _PARSER.MIN_REPEAT):
        at_least, _, repeated = value
        if at_least:
            return _needs(repeated, folded)
    elif operator is _PARSER.ASSERT:
        return _needs(value[1], folded)
    return []


def _literal_text(operator: Any, value: Any, folded: bool) -> bytes:
    """A literal character as a log holds it. Empty for any other node, and where other bytes may give it."""
    if operator is not _PARSER.LITERAL:
        return b""
    character = chr(value)
    if not character.isprintable() or character == "\ufffd":
        return b""
    if not folded:
        return character.encode()
    return character.encode().lower() if character.isascii() else b""


def _shortest_length(need: Need) -> int:
    """The longer it is, the fewer lines meet the need."""
    return min(map(len, need))


def _named_characters(tree: Any) -> Iterator[int]:
    """The characters that the expression names, and so can tell from other digits."""
    for operator, value in _nodes(tree):
        if operator in (_PARSER.LITERAL, _PARSER.NOT_LITERAL):
            yield value
        elif operator is _PARSER.RANGE:
            low, high = value
            inside = [digit for digit in _DIGITS if low <= digit <= high]
            if len(inside) < len(_DIGITS):
                yield from inside
        elif operator is _PARSER.GROUPREF:
            yield from _DIGITS


def _nodes(tree: Any) -> Iterator[tuple[Any, Any]]:
    """Every operator with its value, at any depth."""
    if isinstance(tree, tuple) and tree and isinstance(tree[0], type(_PARSER.LITERAL)):
        yield tree
    if isinstance(tree, (tuple, list, _PARSER.SubPattern)):
        for branch in tree:
            yield from _nodes(branch)
