"""The arguments that a run records for each stage: to run it again, and to bisect it.

They must mean the same in any folder and any shell. So paths are absolute, and what came from a default or
from a STAGECTL_ variable is spelled out. `runs.watcher.results` pins the image, once its digest is known.
"""

from __future__ import annotations

import collections
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from orchestrator import files, places, redaction
from orchestrator.definitions.catalogue import default_folder
from orchestrator.definitions.native.clusters import BUILT_IN
from orchestrator.definitions.native.compose import portable_set
from orchestrator.model.cluster import Cluster
from orchestrator.model.stage import Source, Stage
from orchestrator.service import history_location
from orchestrator.service.inputs import RunRequest

Arguments = Mapping[str, tuple[str, ...]]  # by stage, as `redaction.command_words` gives them


def redactor_of(request: RunRequest, cluster: Cluster, stages: Sequence[Stage]) -> redaction.Redactor:
    """What hides the secrets of a run's commands. It leaves the names that the run publishes anyway."""
    names = [
        cluster.name,
        request.origin.branch,
        request.origin.target_branch,
        request.source.commit,
        _source(stages).commit,
        *(stage.name for stage in stages),
    ]
    return redaction.Redactor([cluster, stages], public=[name for name in names if name])


def repeat_arguments(
    request: RunRequest,
    cluster: Cluster,
    stages: Sequence[Stage],
    history: str | None,
    redactor: redaction.Redactor,
) -> Arguments:
    """For each stage, what makes `run` measure and judge it alone as it does now, but feed no baseline."""
    source = _source(stages)
    origin = request.origin
    if not cluster.login:  # otherwise it is a path on the login node
        history = history_location.absolute(history)
    options = [
        *_shared_options(request, source),
        *_option("--artifact", [_absolute(request.source.artifact)]),
        *_option("--commit", [source.commit]),
        *_option("--patch", [_saved_edits(source), *map(_absolute, request.source.patches)]),
        *_option("--nsys", request.nsys),
        *_option("--history", [history]),
        *_option("--pull-request", [origin.pull_request]),
    ]
    if origin.target_branch != "main" or os.environ.get("STAGECTL_TARGET_BRANCH"):
        options += ["--target-branch", origin.target_branch]
    if os.environ.get("STAGECTL_BRANCH"):  # or the shell that ran this would feed its baseline again
        options += ["--branch", ""]
    if request.simulate:
        options.append("--simulate")
    return _for_each_stage(request, stages, options, redactor)


def bisect_arguments(request: RunRequest, stages: Sequence[Stage], redactor: redaction.Redactor) -> Arguments:
    """For each stage, what makes `bisect` measure it as it runs now: the stage, and then options."""
    return _for_each_stage(request, stages, _shared_options(request, _source(stages)), redactor)


def _for_each_stage(
    request: RunRequest, stages: Sequence[Stage], options: Sequence[str], redactor: redaction.Redactor
) -> Arguments:
    return {
        name: redaction.command_words([*words, *options], redactor)
        for name, words in _stage_words(request, stages).items()
    }


def _source(stages: Sequence[Stage]) -> Source:
    return stages[0].cases[0].source


def _shared_options(request: RunRequest, source: Source) -> list[str]:
    """The options that `run` and `bisect` both take."""
    cluster = request.cluster
    if cluster and cluster not in BUILT_IN and os.path.isfile(cluster):  # noqa: PTH113 - it never raises
        cluster = _absolute(cluster)
    repo = request.source.repo
    if source.repo and not repo:
        repo = "."
    image = request.source.image
    if image and os.path.isfile(image):  # noqa: PTH113 - it never raises
        image = _absolute(image)
    options = [
        *_option("--overlay", [_absolute(request.definitions.overlay)]),
        *_option("--cluster", [cluster]),
        *_option("--image", [image]),
        *_option("--repo", [_absolute(repo)]),
        *_option("--set", map(portable_set, request.definitions.sets)),
    ]
    if request.clean_env:
        options.append("--clean-env")
    return options


def _option(flag: str, values: Iterable[str | None]) -> list[str]:
    """The flag before each value that is given."""
    words = []
    for value in values:
        if value:
            words += [flag, value]
    return words


def _absolute(name: str | None) -> str | None:
    """The absolute path of what exists here. Anything else is a URL, or lies on the cluster."""
    return str(Path(name).absolute()) if name and os.access(name, os.F_OK) else name


def _saved_edits(source: Source) -> str | None:
    """Keep a work tree's edits as a patch, since the tree will change again. Gives its path."""
    if not source.uncommitted:
        return None
    path = places.state_home() / "edits" / f"{files.digest(source.patches[0])[:16]}.patch"
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.write_bytes(source.patches[0].encode(errors="surrogateescape"))
    return str(path)


def _stage_words(request: RunRequest, stages: Sequence[Stage]) -> dict[str, list[str]]:
    """For each stage, the words that select it alone: its file, or its name and where to look that up."""
    named_paths = [Path(name).absolute() for name in request.stages.names if os.access(name, os.F_OK)]
    stages_in_file = collections.Counter(stage.file for stage in stages)
    words = {}
    for stage in stages:
        path = _path_holding(stage, named_paths)
        if path is None:
            words[stage.name] = [stage.name, *_catalogue_option(request)]
        elif path.is_dir():
            words[stage.name] = [stage.name, "--stages", str(path)]
        elif stages_in_file[stage.file] > 1:
            words[stage.name] = [stage.name, "--stages", str(path.parent)]
        else:
            words[stage.name] = [str(path)]
    return words


def _catalogue_option(request: RunRequest) -> list[str]:
    """Where names were looked up, unless that is among the stages that every installation has."""
    folder = default_folder(request.definitions.stages_path).absolute()
    if folder == places.shipped("stages") and not request.definitions.stages_dir:
        return []
    return ["--stages", str(folder)]


def _path_holding(stage: Stage, paths: Sequence[Path]) -> Path | None:
    for path in paths:
        if stage.file and Path(stage.file).resolve().is_relative_to(path.resolve()):
            return path
    return None
