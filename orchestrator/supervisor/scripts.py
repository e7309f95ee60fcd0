"""Fills in a plan's placeholders, and writes the shell scripts that start a step's ranks."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.model.plan import Step

_PLACEHOLDER = re.compile(r"\$\{(\w+\.[\w.-]+)\}")
_VARIABLE = re.compile(r"\$\{env\.([A-Za-z_]\w*)\}", re.ASCII)
_LIST_VARIABLES = r"env | sed -n 's/^\([A-Za-z_][A-Za-z0-9_]*\)=.*/\1/p'"


@dataclass
class Placeholders:
    """What the running job knows."""

    names: dict[str, str]
    gpus: Mapping[int, Sequence[str]] = field(default_factory=dict)  # the job's, by node

    def fill(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: self.names.get(match[1], match[0]), text)

    def word(self, text: str) -> str:
        """One shell word. All of it stays text, except that the rank expands ${env.NAME}."""
        pieces = enumerate(_VARIABLE.split(text))
        quoted = (f'"${{{p}-}}"' if index % 2 else shlex.quote(self.fill(p)) for index, p in pieces if p)
        return "".join(quoted) or "''"

    def line(self, words: Iterable[str]) -> str:
        return " ".join(map(self.word, words))


def write(step: Step, values: Placeholders, folder: Path) -> tuple[str, ...]:
    """Write the step's files and scripts into the case's folder. Returns what each task must run there."""
    scripts = {
        f"steps/{step.name}.sh": _task(step, values),
        f"steps/{step.name}.command.sh": _command(step, values),
    }
    for name, text in {**scripts, **{n: values.fill(t) for n, t in step.program.files.items()}}.items():
        path = folder / name
        if not path.exists():  # workers of one role share a config, and one of them may be reading it
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8", errors="surrogateescape")
    return ("sh", f"steps/{step.name}.sh")


def _task(step: Step, values: Placeholders) -> str:
    program = step.program
    lines = [f'export STAGECTL_STEP={step.name} STAGECTL_RANK="$SLURM_PROCID"']
    if step.gpus:
        own = (
            ",".join(values.gpus[step.node_of(rank)][gpu] for gpu in step.gpus) for rank in range(step.tasks)
        )
        lines.append(_by_rank([f"export CUDA_VISIBLE_DEVICES={shlex.quote(gpus)}" for gpus in own]))
    if program.unset:
        globs = "|".join(re.sub(r"[^\w*?]", "_", glob) for glob in program.unset)
        lines.append(
            f'for name in $({_LIST_VARIABLES}); do case $name in {globs}) unset "$name" ;; esac; done'
        )
    env = {**program.env, "STAGECTL_MARK": "${case.mark}"}
    lines += [f"export {shlex.quote(name)}={values.word(value)}" for name, value in env.items()]
    # A launcher may split its command on white space again, so it gets words that have none.
    start = values.line((*program.launcher, "sh", f"steps/{step.name}.command.sh"))
    return "\n".join([*lines, f"set -- {start}", _read("rank.sh")])


def _command(step: Step, values: Placeholders) -> str:
    commands = (step.program.command, *step.program.rank_commands)
    return "\n".join(
        [_by_rank([f"set -- {values.line(command)}" for command in commands]), _read("server.sh")]
    )


def _by_rank(lines: list[str]) -> str:
    if len(set(lines)) == 1:
        return lines[0]
    return "\n".join(
        ["case $STAGECTL_RANK in", *(f"{rank}) {line} ;;" for rank, line in enumerate(lines)), "esac"]
    )


def _read(name: str) -> str:
    """Read, not run: a wrapper that showed the command in `ps` would be killed along with it by name."""
    return f". {shlex.quote(str(Path(__file__).with_name(name)))}\n"
