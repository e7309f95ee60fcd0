"""The commands that a run records for each stage: to run it again, and to bisect it."""

from __future__ import annotations

import collections
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from orchestrator import redaction
from orchestrator.model.cluster import Cluster
from orchestrator.model.stage import Stage
from orchestrator.service.inputs import RunRequest


def public_names(request: RunRequest, cluster: Cluster, stages: Sequence[Stage]) -> list[str]:
    """The names that the run publishes anyway. They are not redacted, so that the commands can be run."""
    source = request.source
    names = [
        cluster.name,
        request.cluster,
        request.origin.branch,
        request.origin.target_branch,
        request.definitions.stages_dir,
        request.definitions.overlay,
        *request.stages.names,
        source.repo,
        source.commit,
        _resolved_commit(stages),
        *source.patches,
        *(stage.name for stage in stages),
    ]
    return [name for name in names if name]


def repeat_commands(request: RunRequest, stages: Sequence[Stage], public: Sequence[str]) -> dict[str, str]:
    """For each stage, the command that runs it alone as it runs now."""
    options = [
        *_shared_options(request),
        *_option("--artifact", [request.source.artifact]),
        *_option("--commit", [_resolved_commit(stages)]),
        *_option("--patch", request.source.patches),
        *_option("--nsys", request.nsys),
    ]
    if request.simulate:
        options.append("--simulate")
    return {
        name: redaction.command_line(["stagectl", "run", *words, *options], public)
        for name, words in _stage_words(request, stages).items()
    }


def bisect_arguments(
    request: RunRequest, stages: Sequence[Stage], public: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    """For each stage, what makes `bisect` measure it as it runs now: the stage, and then options."""
    options = _shared_options(request)
    return {
        name: redaction.command_words([*words, *options], public)
        for name, words in _stage_words(request, stages).items()
    }


def _resolved_commit(stages: Sequence[Stage]) -> str | None:
    return stages[0].cases[0].source.commit


def _shared_options(request: RunRequest) -> list[str]:
    """The options that `run` and `bisect` both take."""
    return [
        *_option("--overlay", [request.definitions.overlay]),
        *_option("--cluster", [request.cluster]),
        *_option("--image", [request.source.image]),
        *_option("--repo", [request.source.repo]),
        *_option("--set", request.definitions.sets),
    ]


def _option(flag: str, values: Iterable[str | None]) -> list[str]:
    """The flag before each value that is given."""
    words = []
    for value in values:
        if value:
            words += [flag, value]
    return words


def _stage_words(request: RunRequest, stages: Sequence[Stage]) -> dict[str, list[str]]:
    """For each stage, the words that select it alone: its file, or its name and where to look that up."""
    named_paths = [Path(name) for name in request.stages.names if os.access(name, os.F_OK)]
    stages_in_file = collections.Counter(stage.file for stage in stages)
    words = {}
    for stage in stages:
        path = _path_holding(stage, named_paths)
        if path is None:
            words[stage.name] = [stage.name, *_option("--stages", [request.definitions.stages_dir])]
        elif path.is_dir():
            words[stage.name] = [stage.name, "--stages", str(path)]
        elif stages_in_file[stage.file] > 1:
            words[stage.name] = [stage.name, "--stages", str(path.parent)]
        else:
            words[stage.name] = [str(path)]
    return words


def _path_holding(stage: Stage, paths: Sequence[Path]) -> Path | None:
    for path in paths:
        if stage.file and Path(stage.file).resolve().is_relative_to(path.resolve()):
            return path
    return None
