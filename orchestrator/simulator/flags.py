"""Command lines. Every program takes any flag, and reads those that the model has a use for."""

import re

from .output import say

CommandFlags = dict[str, list[str]]


def read_flags(program: str, arguments: list[str]) -> CommandFlags:
    """The words after each flag, whose name is given with dashes. A repeated flag's follow one another."""
    say(f"{program} (simulated): no model is loaded and no GPU is used")
    flags: CommandFlags = {}
    words: list[str] = []
    for argument in arguments:
        if flag := re.fullmatch(r"--?([a-z][\w-]*)(?:=(.*))?", argument):
            words = flags.setdefault(flag[1].replace("_", "-"), [])
            if flag[2]:
                words.append(flag[2])
        else:
            words.append(argument)
    return flags


def word(flags: CommandFlags, *names: str, default: str = "") -> str:
    """The value of the first of these flags that is given. As with argparse, its last value counts."""
    return next((flags[name][-1] for name in names if flags.get(name)), default)


def number(flags: CommandFlags, *names: str, default: int = 1) -> int:
    return int(word(flags, *names) or default)
