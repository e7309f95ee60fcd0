"""From a stage's settings to the flags, variables and config files of a program."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.plan import PORT, Program
from orchestrator.model.stage import Case, Frontend, Role

PHASES = {"ctx": "prefill", "gen": "decode"}  # what most programs call these roles

# A follower that stopped with its leader would break the leader's shutdown, so it outlives the signal.
_FOLLOW = ("sh", "-c", 'trap : TERM; "$@"', "follower")


def config_text(config: Mapping[str, Any]) -> str:
    """JSON that a YAML 1.1 parser reads alike, with each lone port placeholder left to become a number."""
    text = json.dumps(config, indent=2, ensure_ascii=False)
    text = re.sub(r"(?m)( -?\d+)(e[-+]\d+,?)$", r"\1.0\2", text)  # to YAML 1.1, 1e-05 is a string
    return re.sub(f'"({PORT.pattern})"', r"\1", text) + "\n"


def dashed(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("_", "-"): value for key, value in config.items()}


def flags(config: Mapping[str, Any]) -> Iterator[str]:
    """True is a bare flag, False and None are nothing, a list is several words, and a mapping is JSON."""
    for key, value in config.items():
        if value is not None and value is not False:
            yield f"--{key}"
            items = value if isinstance(value, (list, tuple)) else () if value is True else (value,)
            yield from (item if isinstance(item, str) else json.dumps(item) for item in items)


def settings(owner: Role | Frontend) -> dict[str, Any]:
    """What `config` and `args` say together, by dashed name. A bare flag is True."""
    words = [part for word in owner.args for part in (word.split("=", 1) if word[:2] == "--" else [word])]
    pairs = itertools.pairwise([*words, "--"])
    given = {flag[2:]: value[:2] == "--" or value for flag, value in pairs if flag[:2] == "--"}
    return dashed({**owner.config, **given})


def variable(case: Case, role: str, name: str) -> str | None:
    """What the stage or the profile sets a variable to, for a role."""
    return (case.frontend if role == "frontend" else case.roles[role]).env.get(name, case.env.get(name))


def logs_info(level: object) -> bool:
    """Whether a log level, None being the default, shows the lines that give progress and shutdown."""
    return str(level or "info").lower() in ("info", "verbose", "debug", "trace")


def served_name(case: Case) -> str:
    """The name under which the servers offer the model, and by which the client asks for it."""
    configs = [settings(role) for role in case.roles.values()]
    names = (config.get(key) for config in configs for key in ("served-model-name", "model-name"))
    name = next(filter(None, names), case.model)
    return str(name[0] if isinstance(name, (list, tuple)) else name)


def numa(role: Role) -> tuple[str, ...]:
    return ("numactl", "-m", "0,1") if role.numa_bind else ()


def kv_events(config: Mapping[str, Any], ports: str) -> dict[str, Any]:
    """The setting by which SGLang and vLLM publish cache events, moved to leased ports."""
    events = config.get("kv-events-config")
    if not isinstance(events, Mapping):
        return {}
    return {"kv-events-config": {**events, "endpoint": f"tcp://*:{ports}"}}  # only * makes them bind


def one_per_node(
    case: Case,
    seat: WorkerPlacement,
    commands: Sequence[Sequence[str]],
    envs: Sequence[Mapping[str, str]] = (),
) -> Program:
    """A worker whose nodes each run a command, with variables of their own unless the stage sets them."""
    role, lines = case.roles[seat.role], []
    for rank, command in enumerate(commands):
        own = envs[rank].items() if envs else ()
        env = [f"{name}={value}" for name, value in own if name not in case.env and name not in role.env]
        prefix = (*(_FOLLOW if rank else ()), *(("env", *env) if env else ()), *numa(role))
        lines.append((*prefix, *command, *role.args))
    return Program(lines[0], rank_commands=tuple(lines[1:]))
