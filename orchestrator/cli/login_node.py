"""stagectl on the login node, as remote.server starts it. Standard input holds one remote.calls.Call.

Its command is one of stagectl's own, or one of those here, which take what the caller has resolved.
"""

from __future__ import annotations

import dataclasses
import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any

import click

from orchestrator.cli import main
from orchestrator.definitions.native import clusters
from orchestrator.errors import Exit, UserError
from orchestrator.model import codec
from orchestrator.model.cluster import Cluster
from orchestrator.model.stage import Stage
from orchestrator.service.ssh import SENT

_WATCHING = ("run_id", "tags", "detach", "as_json")


def _run(given: dict[str, Any], cluster: Cluster) -> Exit:
    from orchestrator.cli import run
    from orchestrator.runs.folder.run import Settings

    stages = [codec.decode(Stage, stage) for stage in given["stages"]]
    settings = dataclasses.replace(codec.decode(Settings, given["settings"]), cluster=cluster)
    return run.start(stages, settings, **_watching(given))


def _study(given: dict[str, Any], cluster: Cluster) -> Exit:
    from orchestrator.cli import study
    from orchestrator.studies.study import StudyOptions

    how = codec.decode(StudyOptions, given["options"])
    how = dataclasses.replace(how, settings=dataclasses.replace(how.settings, cluster=cluster))
    frozen = given["design"], codec.decode(Stage, given["sample"])
    return study.start(how, given["asked"], lambda: frozen, Path(), **_watching(given))


def _survey(given: dict[str, Any], cluster: Cluster) -> Exit:
    from orchestrator.cli import options
    from orchestrator.service.site import survey

    options.print_json(codec.encode(survey.take()))
    return Exit.PASSED


def _watching(given: dict[str, Any]) -> dict[str, Any]:
    return {"out": None, "history": _history(), **{key: given[key] for key in _WATCHING}}


def _own_command(words: list[str], given: dict[str, Any]) -> int:
    """The caller has parsed its options. Those that it left out take their defaults."""
    command: Any = main.stagectl
    with click.Context(command, info_name="stagectl") as context:
        for word in words:
            command = command.get_command(context, word)
        takes = {parameter.name for parameter in command.params}
        given |= {"cluster": SENT, **({"history": _history()} if "history" in takes else {})}
        return int(context.invoke(command, **given) or 0)


def _history() -> str | None:
    """Refuses one that would be missed only after the measurement."""
    history = os.environ.get("STAGECTL_HISTORY")
    if history and history.startswith("postgres"):
        try:
            import psycopg  # noqa: F401
        except ImportError:
            fix = "set login.python to a virtual environment there that has psycopg[binary]"
            raise UserError("the login node has no driver for PostgreSQL", fix) from None
    elif history and not (folder := Path(history).expanduser().parent).is_dir():
        fix = "over ssh, a history file is one on the login node; name a folder there, or a PostgreSQL URL"
        raise UserError(f"the history's folder {folder} does not exist on the login node", fix)
    return history and (history if "://" in history else str(Path(history).expanduser()))


def _dispatch() -> int:
    call = json.load(sys.stdin)
    clusters.BUILT_IN[SENT] = cluster = codec.decode(Cluster, call["cluster"])
    given = {key: tuple(value) if isinstance(value, list) else value for key, value in call["given"].items()}
    sys.argv[1:] = shlex.split(call["typed"])
    try:
        resolved = {"run": _run, "study": _study, "survey": _survey}.get(call["command"][0])
        return resolved(given, cluster) if resolved else _own_command(call["command"], given)
    finally:  # `main` looks here for the form of an error
        sys.argv[1:] = ["--json"] if given.get("as_json") else []


if __name__ == "__main__":
    main.main(_dispatch, errors_are_passed_on=True)
