"""The bot's settings. Its secrets are in the environment, and never in the file."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from orchestrator import files, places
from orchestrator.ci.bot.grammar import FLAGS, flag
from orchestrator.ci.trust import Layout
from orchestrator.definitions.native.documents import raise_errors, read_document
from orchestrator.definitions.native.names import nearest
from orchestrator.definitions.native.quantities import seconds
from orchestrator.errors import UserError
from orchestrator.model.codec import decode

TOKEN_VARIABLE, SECRET_VARIABLE = "STAGECTL_FORGE_TOKEN", "STAGECTL_WEBHOOK_SECRET"


@dataclass(frozen=True)
class Forge:
    kind: Literal["github", "gitea"] = "github"
    api: str = "https://api.github.com"
    login: str | None = None
    write_interval: float = 1


@dataclass(frozen=True)
class JenkinsJob:
    url: str
    job: str


@dataclass(frozen=True)
class Direct:
    cluster: str
    history: str | None = None
    simulate: bool = False


@dataclass(frozen=True)
class LabelRule:
    label: str
    flags: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    gpu_hours: float | None = None


@dataclass(frozen=True)
class Config:
    repository: str
    forge: Forge = field(default_factory=Forge)
    jenkins: JenkinsJob | None = None
    direct: Direct | None = None
    stages: str = "stages"
    overlay: str | None = None
    target_branches: tuple[str, ...] = ()  # none means the default branch
    allow: tuple[str, ...] = ()
    labels: tuple[LabelRule, ...] = ()
    context: str = "stagectl"
    state: str = ""
    interval: float = 10

    @property
    def layout(self) -> Layout:
        return Layout(self.stages, self.overlay)


def load_config(path: Path) -> Config:
    document = read_document(path, "bot")
    data = document.data
    for holder, key in ((data, "interval"), (data.get("forge", {}), "write_interval")):
        if key in holder:
            holder[key] = seconds(holder[key])
    direct, folder = data.get("direct", {}), path.absolute().parent
    if "://" not in direct.get("history", "://"):
        direct["history"] = str(folder / Path(direct["history"]).expanduser())
    if "cluster" in direct and (folder / direct["cluster"]).is_file():
        direct["cluster"] = str(folder / direct["cluster"])
    config, problems = decode(Config, data), []
    if ("jenkins" in data) == ("direct" in data):
        fix = "write `jenkins: {url: ..., job: ...}`, or `direct: {cluster: ...}` where there is no Jenkins"
        problems.append(document.problem("direct", "give either jenkins or direct", fix))
    if config.forge.kind == "gitea" and "api" not in data["forge"]:
        problems.append(
            document.problem("forge", "Gitea needs its address", "add `api: https://HOST/api/v1`")
        )
    known = [flag(name) for name in FLAGS["run"]]
    for index, rule in enumerate(config.labels):
        for typed in (typed for typed in rule.flags if typed not in known):
            fix = f"write one of {', '.join(nearest(typed, known) or known)}"
            problems.append(document.problem(f"labels.{index}.flags", f"/bot run has no flag {typed}", fix))
    raise_errors(problems)
    default = places.state_home() / "bot" / files.safe_name(f"{config.repository}@{config.forge.api}")
    return replace(config, state=str(folder / Path(config.state).expanduser() if config.state else default))


def secret(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not value:
        raise UserError(f"{variable} is not set", "put it in the bot's environment; see docs/bot.md")
    return value
