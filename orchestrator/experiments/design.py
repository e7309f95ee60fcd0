"""An experiment, frozen: both arms resolved, and every difference between them found and declared."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from orchestrator import files
from orchestrator.definitions.documents import Document, raise_errors
from orchestrator.definitions.experiments import Arm, Experiment
from orchestrator.definitions.names import matches
from orchestrator.definitions.stages import build_stage
from orchestrator.errors import Problem, UserError
from orchestrator.experiments.subject import Gauge, Lookup, ungated
from orchestrator.model import codec
from orchestrator.model.cluster import Cluster
from orchestrator.model.stage import Limits, Source, Stage
from orchestrator.planning import site
from orchestrator.reports import text
from orchestrator.runs import environment
from orchestrator.sources import Repository, identify
from orchestrator.sources.repository import Difference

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
    gauge: Gauge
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
            arms.append(codec.encode([stage.hardware, stage.placement, replace(case, source=code)]))
        return files.digest([arms, self.gauge.metric, self.gauge.concurrency])

    def check_cluster(self, cluster: Cluster) -> None:
        images = {site.resolve(stage.cases[0], cluster).image for stage in self.stages.values()}
        if len(images) == 1 and any(
            (change.kind, change.name) == ("setting", "image") for change in self.changes
        ):
            message = f"the arms name different images, but would not run different ones on {cluster.name}"
            raise UserError(message, "choose a cluster that runs containers, and two images that differ")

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


def freeze(experiment: Experiment, document: Document, repo: Path, lookup: Lookup) -> Design:
    """Resolve the stage once, and derive both arms from it. A confound is a UserError."""
    with _Locating(document, "stage"):
        stage = lookup.stage(experiment.stage, experiment.sets)
        gauge = Gauge.of(stage, experiment.metric, experiment.concurrency)
    stages = {}
    for name in ARMS:
        with _Locating(document, name):
            stages[name] = _arm(stage, getattr(experiment, name), repo)
    control, treatment = (stages[name].cases[0].source for name in ARMS)
    difference = Repository(repo).difference(control, treatment) if control.commit else Difference()
    changes = (*(Change("file", path) for path in difference.files), *_settings(*stages.values()))
    raise_errors(_confounds(experiment, changes, document))
    with _Locating(document, "exercised"):
        stages["treatment"] = _with_markers(stages["treatment"], experiment)
    gauge = replace(gauge, least=experiment.equivalent_within or gauge.least)
    return Design(experiment, stages, gauge, changes, difference)


@dataclass
class _Locating:
    """Gives the problems that name no line the line of a key."""

    document: Document
    key: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, UserError):
            raise UserError(map(self._located, error.problems)) from None

    def _located(self, problem: Problem) -> Problem:
        if problem.line:
            return problem
        subject = f"{problem.file}: " if problem.file and Path(problem.file).is_absolute() else ""
        return self.document.problem(self.key, subject + problem.message, problem.fix)


def _arm(stage: Stage, arm: Arm, repo: Path) -> Stage:
    source = identify(repo, arm.commit, list(map(Path, arm.patches))) if arm.commit else Source()
    derived = replace(build_stage(stage.document, arm.sets, stage.file), waived=None)
    return ungated(derived, replace(source, image=arm.image))


def _with_markers(stage: Stage, experiment: Experiment) -> Stage:
    markers = [codec.encode(rule) for rule in experiment.exercised]
    build_stage(
        {**stage.document, "evidence": [*stage.document.get("evidence", ()), *markers]}
    )  # to check them
    case = stage.cases[0]
    return replace(stage, cases=(replace(case, evidence=case.evidence + experiment.exercised),))


def _settings(control: Stage, treatment: Stage) -> Iterator[Change]:
    old, new = _flat(control), _flat(treatment)
    for key in sorted(old.keys() | new.keys()):
        if old.get(key) != new.get(key):
            shown = (text.setting(side[key]) if side.get(key) is not None else "unset" for side in (old, new))
            yield Change("setting", key, environment.redact(" to ".join(shown)))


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
