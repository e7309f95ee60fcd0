"""From a stage's settings to the flags, variables and config files of a program, and back."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.plan import PORT, Program
from orchestrator.model.stage import Case, Frontend, Role

PHASES = {"ctx": "prefill", "gen": "decode"}  # what most programs call these roles

# A follower that stopped with its leader would break the leader's shutdown, so it outlives the signal.
_FOLLOWER = ("sh", "-c", 'trap : TERM; "$@"', "follower")
_FLAG = re.compile(r"--|-[A-Za-z]")  # -1 is a value
_BARE_EXPONENT = re.compile(r"(?m)( -?\d+)(e[-+]\d+,?)$")
_QUOTED_PORT = re.compile(f'"({PORT.pattern})"')


class Flag(NamedTuple):
    """A flag in a list of `args`."""

    word: str  # as it was written, such as --tp_size or -tp
    value: str | bool  # True for a bare flag
    position: int

    @property
    def name(self) -> str:
        """Such as tp-size. A short flag keeps its one dash."""
        return self.word.removeprefix("--").replace("_", "-")


def parse(args: Sequence[str]) -> Iterator[Flag]:
    """The flags in `args`, whether their values follow after `=` or as the next word."""
    for position, word in enumerate(args):
        if not _FLAG.match(word):
            continue
        flag, equals, value = word.partition("=")
        following = args[position + 1 : position + 2]
        if equals:
            yield Flag(flag, value, position)
        elif following and not _FLAG.match(following[0]):
            yield Flag(flag, following[0], position)
        else:
            yield Flag(flag, True, position)


def given(args: Sequence[str]) -> dict[str, str | bool]:
    """The values in `args`, by dashed name. The last of equal flags wins."""
    return {flag.name: flag.value for flag in parse(args)}


def setting(owner: Role | Frontend, name: str) -> Any:
    """A setting of a role or a frontend, by its dashed name. None if it is not given."""
    return look_up(name, owner.config, owner.args)


def look_up(name: str, config: Mapping[str, Any], args: Sequence[str]) -> Any:
    """A setting by its dashed name. `args` win over `config`, since they come later in a command."""
    in_args = given(args)
    if name in in_args:
        return in_args[name]
    return config.get(name.replace("-", "_"), config.get(name))


def dashed(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config with its keys spelt as flags."""
    return {key.replace("_", "-"): value for key, value in config.items()}


def whole_number(value: object) -> int | None:
    """The number that a setting holds, whether it stands in `config` or is a word of `args`."""
    if isinstance(value, str) and re.fullmatch(r"[-+]?[0-9]{1,18}", value.strip()):
        return int(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    return None


def flags(config: Mapping[str, Any]) -> Iterator[str]:
    """The config as words of a command.

    True is a bare flag, False and None are nothing, a list is several words, and a mapping is JSON.
    """
    for key, value in config.items():
        if value is None or value is False:
            continue
        yield f"--{key}"
        if isinstance(value, (list, tuple)):
            yield from map(_word, value)
        elif value is not True:
            yield _word(value)


def _word(value: object) -> str:
    return str(value) if type(value) in (str, int) else json.dumps(value)


def config_text(config: Mapping[str, Any]) -> str:
    """The config as JSON that a YAML 1.1 parser reads alike.

    A port placeholder that is a whole value loses its quotes, so that it becomes a number.
    """
    return _laid_out(json.dumps(config))


@functools.lru_cache(maxsize=64)  # indenting is slow, and every worker of a role has the same config
def _laid_out(compact: str) -> str:
    text = json.dumps(json.loads(compact), indent=2, ensure_ascii=False)
    text = _BARE_EXPONENT.sub(r"\1.0\2", text)  # to YAML 1.1, 1e-05 is a string
    return _QUOTED_PORT.sub(r"\1", text) + "\n"


def variable(case: Case, role: str, name: str) -> str | None:
    """What the stage or the profile sets a variable to, for a role."""
    owner = case.frontend if role == "frontend" else case.roles[role]
    return owner.env.get(name, case.env.get(name))


def logs_info(level: object) -> bool:
    """Whether a log level, None being the default, shows the lines that give progress and shutdown."""
    return str(level or "info").lower() in ("info", "verbose", "debug", "trace")


def served_name(case: Case) -> str:
    """The name under which the servers offer the model, and by which the client asks for it."""
    for role in case.roles.values():
        if name := setting(role, "served-model-name") or setting(role, "model-name"):
            return str(name[0] if isinstance(name, (list, tuple)) else name)
    if case.served_name is None:
        return case.model
    return case.served_name.replace("${model_name}", PurePosixPath(case.model).name)


def numa(role: Role) -> tuple[str, ...]:
    """What goes before a role's command to bind its memory."""
    return ("numactl", "-m", "0,1") if role.numa_bind else ()


def kv_events(config: Mapping[str, Any], ports: str) -> dict[str, Any]:
    """The setting by which SGLang and vLLM publish cache events, moved to leased ports."""
    events = config.get("kv-events-config")
    if not isinstance(events, Mapping):
        return {}
    return {"kv-events-config": {**events, "endpoint": f"tcp://*:{ports}"}}  # only * makes them bind


def one_per_node(
    case: Case,
    worker: WorkerPlacement,
    commands: Sequence[Sequence[str]],
    envs: Sequence[Mapping[str, str]] = (),
) -> Program:
    """A worker with one or more commands on each node. Each has variables, unless the stage sets them."""
    role = case.roles[worker.role]
    lines = []
    for rank, command in enumerate(commands):
        prefix = list(_FOLLOWER) if rank else []
        defaults = envs[rank] if envs else {}
        unset = [name for name in defaults if name not in case.env and name not in role.env]
        if unset:
            prefix += ["env", *(f"{name}={defaults[name]}" for name in unset)]
        lines.append((*prefix, *numa(role), *command, *role.args))
    return Program(lines[0], rank_commands=tuple(lines[1:]))
