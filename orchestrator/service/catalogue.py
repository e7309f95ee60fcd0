"""`list` and `validate`: building stages and planning them, without a cluster."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from orchestrator.definitions.catalogue import Catalogue, default_folder
from orchestrator.definitions.native.clusters import load_cluster, load_signatures
from orchestrator.definitions.native.documents import errors_among, in_order, raise_errors, read_document
from orchestrator.definitions.native.drafts import Draft, duplicates, duplicates_as_built
from orchestrator.definitions.native.experiments import read_experiment
from orchestrator.definitions.native.tree import Map
from orchestrator.definitions.overlays import read_overlay
from orchestrator.definitions.selection import Selection, choose_drafts, overlay_entries
from orchestrator.definitions.srt.cluster_file import as_profile
from orchestrator.engines.objections import Refusal
from orchestrator.errors import Problem, UserError
from orchestrator.model.cluster import Cluster, Container
from orchestrator.model.placement import nodes_allocated
from orchestrator.model.stage import Stage
from orchestrator.planning import containers, locations, needs, planner
from orchestrator.planning.host import Host
from orchestrator.runs.prepare import preflight

Reader = Callable[[Path], object]  # raises a UserError with the file's problems

# A stage is planned for these, so that the answer is the same on every machine. The cluster has an image,
# as most have, and so a stage's mounts count.
_ANY_CLUSTER = Cluster("any", container=Container("/image"))
_ANY_HOST = Host(Path("/"), Path("/state"), "x86_64", "python3", frozenset())


@dataclass(frozen=True)
class ListedStage:
    """A row of `list`. The fields are the keys of its JSON."""

    name: str
    selectors: list[str]
    description: str
    when: str
    gpu: str
    nodes: int
    gpus: int
    engines: list[str]
    modes: list[str]
    waived: str | None
    unsupported: list[str]  # why `run` refuses it, on any cluster
    file: str | None


class Listing(NamedTuple):
    """What `list` has found."""

    stages: list[ListedStage]
    problems: list[Problem]  # of the files that give no stage


class Validation(NamedTuple):
    """What `validate` has found."""

    stages: list[Stage]  # those without errors
    others: int  # profiles, overlays, experiments and the like
    problems: list[Problem]


def list_stages(
    selection: Selection | None, stages_dir: Path | None, sets: Sequence[str], overlay: Path | None
) -> Listing:
    """The stages that `run` would take from a selection, or without one all of them."""
    if selection:
        drafts, problems = choose_drafts(selection, stages_dir, read_overlay(overlay) if overlay else ())
    else:
        catalogue = Catalogue(default_folder(stages_dir))
        drafts, problems = catalogue.drafts, catalogue.problems
    entries = overlay_entries(overlay, drafts, stages_dir)
    rows = []
    for draft in drafts:
        stage, found = draft.build(sets, entries)
        problems += [problem for problem in found if problem.severity == "error"]
        if stage:
            rows.append(_listed(stage))
    if not rows:
        raise_errors(problems)
        raise UserError("there are no stages", "name a folder of stage files with --stages")
    return Listing(rows, in_order(problems))


def _listed(stage: Stage) -> ListedStage:
    nodes = nodes_allocated(stage)
    refused = [str(refusal) for _, refusal in _refusals(stage)]
    return ListedStage(
        name=stage.name,
        selectors=[case.selector for case in stage.cases],
        description=stage.description,
        when=stage.when,
        gpu=stage.hardware.gpu,
        nodes=nodes,
        gpus=nodes * stage.hardware.gpus_per_node,
        engines=sorted({case.engine for case in stage.cases}),
        modes=sorted({case.mode for case in stage.cases}),
        waived=stage.waived,
        unsupported=list(dict.fromkeys([*stage.unsupported, *refused])),
        file=stage.file,
    )


def _refusals(stage: Stage) -> Iterator[tuple[str, Refusal]]:
    """What the planner refuses for the stage's own sake, each with the selector of its case."""
    for selector, refusal in planner.refusals(stage, _ANY_CLUSTER, _ANY_HOST):
        if not refusal.depends_on_site:
            yield selector, refusal


def validate(
    words: Sequence[str],
    stages_dir: Path | None = None,
    sets: Sequence[str] = (),
    overlay: Path | None = None,
    *,
    read_bot: Reader | None = None,
) -> Validation:
    """Check files of every kind, and report every problem. What `run` would refuse is a warning.

    Each word is a path, or else a stage's name or a pattern. No word means the whole folder of stages.
    `read_bot` checks the bot's settings beyond their schema, which only a higher layer can.
    """
    drafts, other_files, problems = _gather(words or [str(default_folder(stages_dir))], stages_dir)
    readers = {**_READERS, "bot": read_bot or functools.partial(read_document, schema="bot")}
    for path, kind in other_files.items():
        try:
            readers[kind](path)
        except UserError as error:
            problems += error.problems
    try:
        entries = overlay_entries(overlay, drafts, stages_dir)
    except UserError as error:  # a pattern matches nothing; the other entries still apply
        problems += error.problems
        entries = read_overlay(overlay) if overlay else []

    stages = []
    for draft in drafts:
        stage, found = draft.build(sets, entries)
        problems += found
        if stage is None:
            continue
        stages.append(stage)
        problems += _refusal_warnings(draft, stage, sets, entries)
        problems += _missing_files(draft, stage)
        if draft.waives and not stage.waived:
            problems += _warnings_if_unwaived(draft, sets, entries)
    problems += duplicates(draft for draft in drafts if not draft.foreign)
    if any(setting.partition("=")[0].strip() == "name" for setting in sets):  # it renames them all
        problems += duplicates_as_built(stages)
    return Validation(stages, len(other_files), in_order(problems))


def _refusal_warnings(
    draft: Draft, stage: Stage, sets: Sequence[str], overlay: Sequence[Map]
) -> Iterator[Problem]:
    """A warning on the line of each setting that the planner refuses."""
    for selector, refusal in _refusals(stage):
        file, line = draft.locate(selector, refusal.setting, sets, overlay)
        if file == draft.file and line is None:  # it is a default that does not suit the engine
            file, line = draft.locate(selector, "engine", sets, overlay)
        message = f"`run` refuses {stage.name}, because it cannot honour {refusal}"
        yield Problem(message, "follow that advice", file, line, "warning")


def _missing_files(draft: Draft, stage: Stage) -> Iterator[Problem]:
    """A warning for each script that the stage's own mounts should show, and do not. No profile can help."""
    anywhere = locations.Locations(_ANY_CLUSTER, _ANY_HOST)
    for case in stage.cases:
        if case.mounts:
            mounted = [need for need in needs.of_case(anywhere.resolve(case), anywhere) if need.on_host]
            for problem in preflight.missing_needs(case.selector, mounted):
                yield problem._replace(file=draft.file, severity="warning")


def _warnings_if_unwaived(draft: Draft, sets: Sequence[str], overlay: Sequence[Map]) -> list[Problem]:
    """What `run` objects to when the stage is named exactly, which runs its waived cases too."""
    whole = draft.unwaived()
    stage, problems = whole.build(sets, overlay)
    if stage is None:
        return [problem._replace(severity="warning") for problem in errors_among(problems)]
    return [*problems, *_refusal_warnings(whole, stage, sets, overlay)]


def _gather(
    words: Sequence[str], stages_dir: Path | None
) -> tuple[list[Draft], dict[Path, str], list[Problem]]:
    """What the words name: each stage once, the other files with their kinds, and what cannot be read."""
    drafts: dict[object, Draft] = {}
    other_files: dict[Path, str] = {}
    problems: list[Problem] = []
    for word in words:
        try:
            if os.path.exists(word):  # noqa: PTH110 - pathlib raises on a long name
                catalogue = _catalogue_at(word)
                found = catalogue.drafts
                other_files |= {path: kind for kind, path in catalogue.others}
                problems += catalogue.problems
            else:
                found, _ = choose_drafts(Selection(names=[word]), stages_dir)
        except UserError as error:
            problems += error.problems
            continue
        for draft in found:
            drafts.setdefault(draft.key, draft)
    return list(drafts.values()), other_files, problems


def _catalogue_at(path: str) -> Catalogue:
    catalogue = Catalogue(Path(path))
    if not (catalogue.drafts or catalogue.others or catalogue.problems):
        raise UserError(f"{path} holds nothing to check", "name stage files or profiles, or a folder of them")
    return catalogue


def _read_profile(path: Path) -> None:
    """Check a profile, and warn of what in it makes `run` refuse every stage."""
    cluster = load_cluster(str(path))
    document = read_document(path, "cluster")
    problems = [
        document.problem(f"sbatch.{flag}", message, "remove them", "warning")
        for flag, message in preflight.unusable_sbatch_flags(cluster.sbatch)
    ]
    try:
        runtime = containers.runtime_of(cluster)
    except UserError as error:
        problems += [document.problem("container.runtime", one.message, one.fix) for one in error.problems]
    else:
        for index, mount in enumerate(containers.settings_of(cluster).mounts):
            if why := runtime.why_unmountable(locations.in_full(mount)):
                problems.append(
                    document.problem(f"container.mounts.{index}", why, "mount another path", "warning")
                )
    if problems:
        raise UserError(problems)


_READERS: Mapping[str, Reader] = {
    "profile": _read_profile,
    "srtslurm.yaml": as_profile,
    "overlay": read_overlay,
    "experiment": read_experiment,
    "signatures": load_signatures,
}
