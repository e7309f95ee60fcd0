"""One CI build, in the working folder: pin the commits, compose the stages, and measure them."""

from __future__ import annotations

import os
import re
import shutil
import signal
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from orchestrator import files
from orchestrator.ci.bare_clone import BareClone, git_credentials
from orchestrator.ci.checkouts import DefinitionPaths
from orchestrator.ci.order import COMPARISON_RUNS, RUN_COPY, BuildOrder, BuildOutcome, ComparisonSummary
from orchestrator.ci.progress import ProgressRecorder
from orchestrator.ci.selection import read_stages
from orchestrator.ci.trust import ComposedStage
from orchestrator.errors import Exit, UserError
from orchestrator.model import codec
from orchestrator.model.result import Origin
from orchestrator.model.stage import Stage
from orchestrator.reports import text
from orchestrator.reports.render import data as document_data
from orchestrator.reports.render import markdown
from orchestrator.service import cancelling, failures, runs, studies
from orchestrator.service.events import ProgressEvent
from orchestrator.service.inputs import RunRequest, SourceChoice, StageChoice
from orchestrator.service.request import Caller
from orchestrator.service.routing import ClusterChoice
from orchestrator.service.starting import StartOptions
from orchestrator.service.watching import WorkResult

_INPUTS = Path("stagectl-inputs")  # the composed stages, as files
# Variables that the run must not see: what would apply a second time to stages that are composed already, the
# secrets that it does not need, and the ids of credentials, which it would take for secrets and blank.
_WITHHELD = re.compile(r"STAGECTL_(STAGES|OVERLAY|JENKINS_TOKEN|\w+_CREDENTIALS)|GIT_(USERNAME|PASSWORD)")


@dataclass(frozen=True)
class CiSettings:
    """What the CI's administrator has set. A pull request has no say in any of it."""

    cluster: str
    repo: str | None
    clone: str  # the folder of its bare clone
    paths: DefinitionPaths = field(default_factory=DefinitionPaths)
    simulate: bool = False
    # What the pipeline has built from the commit, in place of the stage's `build`.
    artifact: str | None = None
    image: str | None = None


def open_clone(repo: str | None, folder: str) -> BareClone:
    """The clone of the repository under test, which signs in with GIT_USERNAME and GIT_PASSWORD."""
    if not repo:
        raise UserError("no repository is named", "give the step `repo:`, or set STAGECTL_REPO")
    if urlsplit(repo).password:
        message = "the repository's address holds a password, which a build could read"
        raise UserError(message, "use gitCredentials")
    user = os.environ.get("GIT_USERNAME", "")
    password = os.environ.get("GIT_PASSWORD", "")
    return BareClone(Path(folder), repo, git_credentials(repo, user, password))


def pin(order: BuildOrder, clone: BareClone) -> BuildOrder:
    """Fill in the order's branch and both commits, and see that the clone has them."""
    branch = order.target_branch or clone.default_branch()
    commit = order.commit
    target = order.target_commit
    is_fetched = commit and target and clone.has(commit) and clone.is_on_branch(target, branch)
    if not is_fetched:
        if order.pull_request and not commit:
            tip, commit = clone.fetch(f"refs/heads/{branch}", f"refs/pull/{order.pull_request}/head")
        else:
            (tip,) = clone.fetch(f"refs/heads/{branch}")
        commit = commit or tip
        target = target or tip
        clone.fetch_commit(commit)
    if not clone.is_on_branch(target, branch):
        raise UserError(f"{target} is no commit of {branch}, so its gates are not trusted")
    return replace(order, commit=commit, target_branch=branch, target_commit=target)


def failed(error: Exception) -> BuildOutcome:
    """Print an error, and make it the outcome of a build."""
    explained = failures.explain(error)
    print(explained, file=sys.stderr)
    return BuildOutcome(explained.exit_code, errors=tuple(map(str, explained.problems)))


def cancel(cluster: str, tag: str, caller: Caller) -> tuple[str, ...]:
    """Cancel the runs that have this tag, from any machine. Returns the ids of those that were live."""
    return cancelling.cancel_tagged(tag, ClusterChoice(cluster), caller)


class CiBuild:
    """Measures what an order asks for. Doing so again with the same `run_id` attaches to the run.

    It takes this process over: it changes the environment, and SIGTERM cancels the run.
    """

    def __init__(
        self, settings: CiSettings, order: BuildOrder, run_id: str, tag: str, caller: Caller
    ) -> None:
        self._settings = settings
        self._clone = open_clone(settings.repo, settings.clone)
        self._order = pin(order, self._clone)
        self._tag = tag
        self._start_options = StartOptions(out=RUN_COPY, run_id=run_id, tags=(tag,), resumes=True)
        self._caller = _unattended(caller, order)

    def run(self) -> BuildOutcome:
        """Choose the stages, and stay until they are measured."""
        chosen = self._choose()
        for composed in chosen:
            self._caller.notice("\n".join(composed.describe()))
        outcome = self._measure(chosen) if chosen else BuildOutcome(Exit.PASSED)
        return replace(outcome, request=self._order.request, commit=self._order.commit)

    def _choose(self) -> list[ComposedStage]:
        order = self._order
        stage_list = [word.strip() for word in order.stage_list.split(",") if word.strip()]
        with read_stages(self._clone, self._settings.paths, order.target_commit, order.commit) as selector:
            if order.is_from_bot:
                # Its list holds what its command selects, less what it reuses.
                selected = selector.choose(order.options)
                return [composed for composed in selected if composed.stage.name in stage_list]
            defaults = {"post_merge": not order.pull_request, "stage_list": stage_list}
            return selector.choose({**defaults, **order.options})

    def _measure(self, chosen: Sequence[ComposedStage]) -> BuildOutcome:
        stage_files = _write_stages([composed.stage for composed in chosen])
        _restrict_environment(self._clone)
        # Until the service handles signals itself, SIGTERM interrupts as Ctrl-C does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            if self._order.is_comparison:
                done = studies.experiment(self._experiment(stage_files), self._start_options, self._caller)
            else:
                done = runs.run(self._run_request(chosen, stage_files), self._start_options, self._caller)
            outcome = _outcome_of(done)
        except KeyboardInterrupt:
            outcome = _cancelled_early()
        except Exception as error:  # noqa: BLE001 - whatever happens, the build has an outcome
            outcome = failed(error)
        signal.signal(signal.SIGTERM, lambda *_: None)  # what is left is to clean up and to publish
        if outcome.errors and outcome.exit_code != Exit.BAD_INPUT:
            self._cancel_unwatched_jobs()
        return outcome

    def _cancel_unwatched_jobs(self) -> None:
        """The watching broke off, and with an outcome on disk nobody will attach again."""
        try:
            cancel(self._settings.cluster, self._tag, self._caller)
        except Exception as error:  # noqa: BLE001 - the first error is the one to publish
            self._caller.notice(failures.explain(error))

    def _run_request(self, chosen: Sequence[ComposedStage], stage_files: Sequence[Path]) -> RunRequest:
        order = self._order
        feeds_baseline = not order.pull_request and self._clone.is_on_branch(
            order.commit, order.target_branch
        )
        # A branch needs every baseline, so by default it goes on after a stage has failed.
        goes_on = order.options.get("disable_fail_fast", feeds_baseline)
        return RunRequest(
            stages=StageChoice(names=tuple(map(str, stage_files))),
            source=self._source([composed.stage for composed in chosen], feeds_baseline),
            cluster=self._settings.cluster,
            simulate=self._settings.simulate,
            origin=Origin(
                branch=order.target_branch if feeds_baseline else None,
                target_branch=order.target_branch,
                pull_request=order.pull_request or None,
            ),
            fail_fast=not goes_on,
            clean_env=True,
            changed_workloads=tuple(composed.stage.name for composed in chosen if composed.changed_workload),
        )

    def _source(self, stages: Sequence[Stage], feeds_baseline: bool) -> SourceChoice:
        """What is measured: the pipeline's artifact, a build of the commit, or else an image."""
        commit = self._order.commit
        image = self._settings.image or None
        if self._settings.artifact:
            return SourceChoice(commit=commit, artifact=self._settings.artifact, image=image)
        if (feeds_baseline or image) and not any(map(_installs_commit, stages)):
            return SourceChoice(image=image)
        # Where nothing builds a pull request's commit, the planner refuses it.
        return SourceChoice(repo=str(self._clone.folder), commit=commit, image=image)

    def _experiment(self, stage_files: Sequence[Path]) -> studies.ExperimentRequest:
        """Write the experiment that measures the commit against its merge base."""
        order = self._order
        if len(stage_files) != 1:
            raise UserError(f"a comparison takes one stage, and {len(stage_files)} are selected")
        experiment = {
            "version": 1,
            "name": f"pull-request-{order.pull_request}",
            "question": "Does the pull request change the figure, against its merge base?",
            "stage": str(stage_files[0].absolute()),
            "control": {"commit": self._clone.merge_base(order.commit, order.target_commit)},
            "treatment": {"commit": order.commit},
            "only_changes": ["*"],
            "budget": {"pairs": COMPARISON_RUNS // 2},
        }
        file = _INPUTS / "experiment.yaml"
        files.write_text(file, yaml.safe_dump(experiment))
        setup = studies.StudySetup(
            str(self._clone.folder),
            cluster=self._settings.cluster,
            simulate=self._settings.simulate,
            clean_env=True,
        )
        return studies.ExperimentRequest(str(file), setup)


def _unattended(caller: Caller, order: BuildOrder) -> Caller:
    """A caller whom no signal asks whether to detach. If the bot is waiting, it gets progress records."""
    record = ProgressRecorder()

    def on_event(event: ProgressEvent) -> None:
        caller.on_event(event)
        if order.is_from_bot:
            record(event)

    return replace(caller, on_event=on_event, on_signal=lambda _: "cancel")


def _write_stages(stages: Sequence[Stage]) -> list[Path]:
    shutil.rmtree(_INPUTS, ignore_errors=True)
    paths = []
    for stage in stages:
        path = _INPUTS / "stages" / f"{files.safe_name(stage.name)}.yaml"
        files.write_text(path, yaml.safe_dump(codec.encode(stage.document), sort_keys=False))
        paths.append(path)
    return paths


def _restrict_environment(clone: BareClone) -> None:
    """Drop what the run must not see, and let its own git sign in to the repository's host."""
    for name in list(os.environ):
        if _WITHHELD.fullmatch(name):
            del os.environ[name]
    os.environ.update(clone.credentials)


def _installs_commit(stage: Stage) -> bool:
    return any(case.build or "STAGECTL_COMMIT" in (case.setup or "") for case in stage.cases)


def _outcome_of(done: WorkResult) -> BuildOutcome:
    if done.run:
        return BuildOutcome(done.exit_code, result=done.run)
    if done.study:
        headline = text.marked(done.study.data["headline"], done.study.data["simulated"])
        document = document_data.decode(done.study.document)
        summary = ComparisonSummary(headline, markdown.render(document))
        return BuildOutcome(done.exit_code, comparison=summary)
    return _cancelled_early()


def _cancelled_early() -> BuildOutcome:
    return BuildOutcome(Exit.CANCELLED, errors=("the build was cancelled before it had a result",))
