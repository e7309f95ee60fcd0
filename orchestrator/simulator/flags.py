"""Command lines. Every program takes any flag, and reads those that the model has a use for."""

import re

from .output import say

Flags = dict[str, list[str]]


def read_flags(program: str, arguments: list[str]) -> Flags:
    """The words after each flag. Those of a repeated flag follow one another."""
    say(f"{program} (simulated): no model is loaded and no GPU is used")
    flags: Flags = {}
    words: list[str] = []
    for argument in arguments:
        if flag := re.fullmatch(r"--?([a-z][\w-]*)(?:=(.*))?", argument):
            words = flags.setdefault(flag[1], [])
            words += filter(None, [flag[2]])
        else:
            words.append(argument)
    return flags


def word(flags: Flags, *names: str, default: str = "") -> str:
    """Of the first of these names that is given. As with argparse, a repeated flag's last value counts."""
    return next((flags[name][-1] for name in names if flags.get(name)), default)


def number(flags: Flags, *names: str, default: int = 1) -> int:
    return int(word(flags, *names) or default)
