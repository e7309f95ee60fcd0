"""stagectl on the login node, as the server starts it. Standard input says what to do.

An errand is a command's words. Starting a run or a study also needs an order: what the caller has resolved.
"""

from __future__ import annotations

import dataclasses
import json
import os
import sys
from pathlib import Path
from typing import Any

from orchestrator.cli import main
from orchestrator.definitions import clusters
from orchestrator.errors import Exit, UserError
from orchestrator.model import codec
from orchestrator.model.cluster import Cluster
from orchestrator.model.stage import Stage
from orchestrator.remote.calls import SENT


def _run(order: dict[str, Any], cluster: Cluster) -> Exit:
    from orchestrator.cli import run
    from orchestrator.runs.folder import Settings

    stages = [codec.decode(Stage, stage) for stage in order["stages"]]
    settings = dataclasses.replace(codec.decode(Settings, order["settings"]), cluster=cluster)
    return run.start(stages, settings, **_attendance(order))


def _study(order: dict[str, Any], cluster: Cluster) -> Exit:
    from orchestrator.cli import study
    from orchestrator.experiments.study import StudyOptions

    how = codec.decode(StudyOptions, order["options"])
    how = dataclasses.replace(how, settings=dataclasses.replace(how.settings, cluster=cluster))
    frozen = order["design"], codec.decode(Stage, order["sample"])
    return study.start(how, order["asked"], lambda: frozen, Path(), **_attendance(order))


def _survey(order: dict[str, Any], cluster: Cluster) -> Exit:
    from orchestrator.cli import options
    from orchestrator.site import survey

    options.print_json(codec.encode(survey.take()))
    return Exit.PASSED


def _attendance(order: dict[str, Any]) -> dict[str, Any]:
    """The run is left with a watcher of its own, which needs no connection."""
    given = {"run_id": order["id"], "tags": tuple(order["tags"]), "history": _history()}
    return {**given, "out": None, "detach": True, "as_json": True}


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
    errand = json.load(sys.stdin)
    clusters.BUILT_IN[SENT] = cluster = codec.decode(Cluster, errand["cluster"])
    sys.argv[1:] = errand["words"]
    if (order := errand["order"]) is not None:
        return {"run": _run, "study": _study, "survey": _survey}[errand["words"][0]](order, cluster)
    return main.dispatch()


if __name__ == "__main__":
    main.main(_dispatch, errors_are_passed_on=True)
