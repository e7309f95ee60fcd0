"""Suggestions for a name that was misspelt."""

from __future__ import annotations

import heapq
from collections.abc import Iterable

_LONGEST_WORD = 300
_SHORTLIST = 50


def nearest(word: str, choices: Iterable[str], count: int = 1, cutoff: float = 0.6) -> list[str]:
    """Up to `count` choices that resemble the word by `cutoff` or more, the best first. Case is ignored.

    difflib takes a millisecond for a long name, so it sees only the choices that share most with the word.
    """
    import difflib  # only wrong input needs it, so it stays out of start-up

    word = word.lower()[:_LONGEST_WORD]
    by_lower_case = {choice.lower(): choice for choice in choices}
    trigrams = {word[start : start + 3] for start in range(len(word))}

    def resemblance(choice: str) -> tuple[int, int]:
        return sum(map(choice.__contains__, trigrams)), -len(choice)

    shortlist = heapq.nlargest(_SHORTLIST, by_lower_case, key=resemblance)
    return [by_lower_case[near] for near in difflib.get_close_matches(word, shortlist, count, cutoff)]


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The question "did you mean 'x'?", or empty text where no choice is near."""
    near = nearest(word, choices)
    return f"did you mean {near[0]!r}?" if near else ""
