"""An experiment, frozen: both arms resolved, and every difference between them found and declared."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from orchestrator import redaction
from orchestrator.definitions.native.documents import Document, raise_errors
from orchestrator.definitions.native.experiments import Arm, Experiment
from orchestrator.definitions.native.names import matches
from orchestrator.definitions.native.stages import build_stage
from orchestrator.errors import Problem, UserError
from orchestrator.model import codec, identity
from orchestrator.model.cluster import Cluster
from orchestrator.model.stage import Limits, Source, Stage
from orchestrator.planning import locations
from orchestrator.reports import text
from orchestrator.sources import Repository, identify
from orchestrator.sources.patches import read_patch
from orchestrator.sources.repository import Difference
from orchestrator.studies.stage_under_test import Criterion, StageOptions, ungated

ARMS = ("control", "treatment")
_SHOWN = 10  # confounds


@dataclass(frozen=True)
class Change:
    kind: Literal["file", "setting"]
    name: str
    detail: str = ""


@dataclass(frozen=True)
class Design:
    experiment: Experiment
    stages: Mapping[str, Stage]  # by arm, with its source and its evidence
    criterion: Criterion
    changes: tuple[Change, ...]
    difference: Difference

    def source(self, arm: str) -> Source:
        return self.stages[arm].cases[0].source

    def identity(self) -> str:
        """Equal for experiments that would take the same measurements, whatever commits hold their trees."""
        arms = []
        for stage in self.stages.values():
            case, source = stage.cases[0], stage.cases[0].source
            code = Source(tree=source.tree, image=source.image)
            arms.append([stage.hardware, stage.placement, replace(case, source=code)])
        return identity.of_request([arms, self.criterion.metric, self.criterion.concurrency])

    def selector(self, arm: str) -> str:
        return f"{self.stages[arm].cases[0].selector}@{arm}"

    def job(self, arms: tuple[str, ...]) -> Stage:
        """One job that runs the arms in turn, and so on the same nodes."""
        limits = [self.stages[arm].limits for arm in arms]
        return replace(
            self.stages[arms[0]],
            cases=tuple(replace(self.stages[arm].cases[0], selector=self.selector(arm)) for arm in arms),
            limits=Limits(
                total=sum(limit.total for limit in limits),
                startup=max(limit.startup for limit in limits),
                stall=max(limit.stall or 0 for limit in limits) or None,
                shutdown=max(limit.shutdown for limit in limits),
            ),
        )


def freeze(
    experiment: Experiment, document: Document, repo: Path, stage_options: StageOptions, cluster: Cluster
) -> Design:
    """Resolve the stage once, and derive both arms from it. A confound is a UserError."""
    with _at_key(document, "stage"):
        stage = stage_options.stage(experiment.stage, experiment.sets)
        criterion = Criterion.of(stage, experiment.metric, experiment.concurrency)
    stages = {}
    for name in ARMS:
        with _at_key(document, name):
            stages[name] = _arm(stage, getattr(experiment, name), repo)
    control, treatment = (stages[name].cases[0].source for name in ARMS)
    difference = Repository(repo).difference(control, treatment) if control.commit else Difference()
    changes = (*(Change("file", path) for path in difference.files), *_settings(*stages.values()))
    raise_errors(_confounds(experiment, changes, document))
    with _at_key(document, "treatment"):
        _check_images(stages, changes, cluster)
    with _at_key(document, "exercised"):
        stages["treatment"] = _with_markers(stages["treatment"], experiment)
    criterion = replace(criterion, least=experiment.equivalent_within or criterion.least)
    return Design(experiment, stages, criterion, changes, difference)


def patch_texts(experiment: Experiment) -> list[str]:
    return [read_patch(Path(path)).text for path in experiment.control.patches + experiment.treatment.patches]


@contextlib.contextmanager
def _at_key(document: Document, key: str) -> Iterator[None]:
    """Gives the problems that name no line the line of `key`."""

    def located(problem: Problem) -> Problem:
        subject = f"{problem.file}: " if problem.file and Path(problem.file).is_absolute() else ""
        return problem if problem.line else document.problem(key, subject + problem.message, problem.fix)

    try:
        yield
    except UserError as error:
        raise UserError(map(located, error.problems)) from None


def _arm(stage: Stage, arm: Arm, repo: Path) -> Stage:
    source = identify(repo, arm.commit, list(map(Path, arm.patches))) if arm.commit else Source()
    derived = replace(build_stage(stage.document, arm.sets, stage.file), waived=None)
    return ungated(derived, replace(source, image=arm.image))


def _check_images(stages: Mapping[str, Stage], changes: tuple[Change, ...], cluster: Cluster) -> None:
    named_apart = any((change.kind, change.name) == ("setting", "image") for change in changes)
    if (
        named_apart
        and len({locations.resolve(stage.cases[0], cluster).image for stage in stages.values()}) == 1
    ):
        message = f"the arms name different images, but would not run different ones on {cluster.name}"
        raise UserError(message, "choose a cluster that runs containers, and two images that differ")


def _with_markers(stage: Stage, experiment: Experiment) -> Stage:
    markers = [codec.encode(rule) for rule in experiment.exercised]
    evidence = [*stage.document.get("evidence", ()), *markers]
    build_stage({**stage.document, "evidence": evidence})  # only to check them
    case = stage.cases[0]
    return replace(stage, cases=(replace(case, evidence=case.evidence + experiment.exercised),))


def _settings(control: Stage, treatment: Stage) -> Iterator[Change]:
    old, new = _flat(control), _flat(treatment)
    for key in sorted(old.keys() | new.keys()):
        if old.get(key) != new.get(key):
            shown = (text.setting(side[key]) if side.get(key) is not None else "unset" for side in (old, new))
            yield Change("setting", key, redaction.redact(" to ".join(shown)))


def _flat(stage: Stage) -> dict[str, Any]:
    case = stage.cases[0]
    return text.flatten({**stage.document, "image": case.source.image or case.image})


def _confounds(experiment: Experiment, changes: tuple[Change, ...], document: Document) -> Iterator[Problem]:
    for change in changes:
        if change.kind == "setting" and change.name.partition(".")[0] in ("hardware", "placement"):
            message = f"the arms differ in {change.name}, so they cannot share one allocation"
            yield document.problem("treatment", message, "run two stages, and use `stagectl compare`")
    declared = experiment.only_changes or _whole_treatment(experiment, changes)
    undeclared = [change for change in changes if not any(covers(entry, change) for entry in declared)]
    fix = "take it out of the treatment, or add it to only_changes"
    for change in undeclared[:_SHOWN]:
        detail = f" ({change.detail})" if change.detail else ""
        message = (
            f"confound: the arms differ in the {change.kind} {change.name}{detail}, which is not declared"
        )
        yield document.problem("only_changes", text.clean(message), fix)
    if len(undeclared) > _SHOWN:
        yield document.problem("only_changes", f"and {len(undeclared) - _SHOWN} more undeclared differences")


def _whole_treatment(experiment: Experiment, changes: tuple[Change, ...]) -> tuple[str, ...]:
    """Between equal trees, the treatment's own settings, or else one other difference, declare themselves."""
    if any(change.kind == "file" for change in changes):
        return ()
    if len(changes) == 1:
        return (changes[0].name,)
    return tuple(setting.partition("=")[0] for setting in experiment.treatment.sets)


def covers(entry: str, change: Change) -> bool:
    """An entry names a change, or the folder or the group of settings that holds it."""
    entry, separator = (entry.removeprefix("./").rstrip("/"), "/") if change.kind == "file" else (entry, ".")
    return matches(entry, change.name) or matches(f"{entry}{separator}*", change.name)
