"""What `experiment run` and `bisect` share: their options, and staying with the study until it ends."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator import places
from orchestrator.cli import options, request
from orchestrator.errors import Exit, UserError
from orchestrator.model import formats

if TYPE_CHECKING:
    from orchestrator.runs.folder.index import Entry
    from orchestrator.runs.folder.run import Settings
    from orchestrator.studies.stage_under_test import StageOptions
    from orchestrator.studies.study import Freeze, Study, StudyOptions

what_options = options.together(
    click.option(
        "--repo",
        type=click.Path(path_type=Path),
        default=".",
        metavar="DIR",
        help="The git repository under test, which is only read. The default is the working folder.",
    ),
    options.definitions,
    options.cluster,
    options.simulate,
)
how_options = options.together(options.target_branch, options.clean_env, options.attendance)


def take_stage_options(given: dict[str, Any]) -> StageOptions:
    """Removes its own options from `given`."""
    from orchestrator.studies.stage_under_test import StageOptions

    return StageOptions(given.pop("stages_dir"), given.pop("overlay"), given.pop("sets"))


def take_settings(given: dict[str, Any]) -> Settings:
    """Removes its own options from `given`."""
    from orchestrator.cli.watching import command_line
    from orchestrator.model.result import Origin
    from orchestrator.runs.folder.run import Settings

    simulate, origin = given.pop("simulate"), Origin(target_branch=given.pop("target_branch") or "main")
    cluster = request.load_cluster(given.pop("cluster"), simulate=simulate)
    return Settings(cluster, simulate, origin, clean_env=given.pop("clean_env"), command=command_line())


def start_anywhere(how: StudyOptions, asked: object, freeze: Freeze, repo: Path, **given: Any) -> Exit:
    """Here, or on the cluster's login node."""
    if not how.settings.cluster.login:
        return start(how, asked, freeze, repo, **given)
    from orchestrator.cli import over_ssh

    return Exit(over_ssh.start_study(how, asked, freeze, **given))


def start(
    how: StudyOptions,
    asked: object,
    freeze: Freeze,
    repo: Path,
    *,
    out: Path | None,
    run_id: str | None,
    tags: tuple[str, ...],
    history: str | None,
    detach: bool,
    as_json: bool,
) -> Exit:
    from orchestrator.cli import watching
    from orchestrator.runs.folder import index
    from orchestrator.runs.folder.run import new_id

    cluster, name, mirror = how.settings.cluster, run_id or new_id(), out if run_id else None
    folder = out if out and not mirror else places.workdir(cluster.workdir) / "runs" / name
    study = _study(folder.resolve(), how, index.checked_history(history))
    if mirror:
        study.check_mirror(mirror)
    study.open([asked, None if run_id else str(repo.resolve())], freeze)
    known = (entry.id for entry in index.entries() if entry.folder == str(study.folder))
    entry = index.register(index.Entry(next(known, name), str(study.folder), tags, study.history), cluster)
    options.notice(f"{how.kind} {entry.id}{' (simulated)' * how.settings.simulate} is in {study.folder}")
    return watching.detach(entry, as_json) if detach else _attend(study, entry, as_json, mirror)


def attach(folder: Path, as_json: bool) -> Exit:
    from orchestrator.runs.folder import index
    from orchestrator.studies.study import StudyOptions

    entry, how = index.find(str(folder)), formats.STUDY_OPTIONS.load(StudyOptions, folder)
    if how is None:
        raise UserError(f"{folder} holds no experiment or hunt", "repeat the command that started it")
    return _attend(_study(Path(entry.folder), how, entry.history), entry, as_json)


def _study(folder: Path, how: StudyOptions, history: str | None) -> Study:
    from orchestrator.cli.watching import Foreground
    from orchestrator.reports.text import clean
    from orchestrator.studies.study import Study

    foreground = functools.cache(Foreground)

    def say(line: str) -> None:
        with contextlib.suppress(OSError):  # a closed terminal must not end the work
            options.notice(clean(line))

    return Study(folder, how, history, say, lambda path, run: foreground(path).watch(run, history))


def _attend(study: Study, entry: Entry, as_json: bool, mirror: Path | None = None) -> Exit:
    from orchestrator.cli import watching
    from orchestrator.runs.folder.mirror import copy
    from orchestrator.studies.bisection import loop as bisection
    from orchestrator.studies.experiments import loop as ab

    try:
        report = bisection.run(study) if study.options.kind == "hunt" else ab.run(study)
    except watching.Detached:
        return watching.detach(entry, as_json)
    if mirror:
        copy(study.folder, mirror)
    if as_json:
        options.print_json(report.data)
    else:
        report.document.show(mirror or study.folder)
    return report.exit_code
