"""One build, in the current folder: pin the commits, compose the stages, run them, and leave the results."""

from __future__ import annotations

import functools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from orchestrator import files
from orchestrator.ci import publish, trust
from orchestrator.ci.bare_clone import BareClone, credentials
from orchestrator.ci.order import COMPARISON_RUNS, RESULTS, BuildOutcome, Comparison, Order
from orchestrator.definitions.native.clusters import load_cluster
from orchestrator.errors import Exit, Problem, UserError
from orchestrator.model import codec
from orchestrator.model.result import Decision, GateResult, RunResult, StageResult

TAG = "jenkins:"  # and the address of the build

_STAGECTL = (sys.executable, "-m", "orchestrator")
_INPUTS = Path("stagectl-inputs")
# From the run: what would apply a second time to stages that are composed already, the secrets that it does
# not need, and the ids of credentials, which it would take for secrets and blank in its results.
_WITHHELD = r"STAGECTL_(STAGES|OVERLAY|JENKINS_TOKEN|\w+_CREDENTIALS)|GIT_(USERNAME|PASSWORD)"
_OTHER_WORKLOAD = "The workload differs from the one that this reference was set for."


@dataclass(frozen=True)
class Site:
    """The trusted settings. The history stays in the environment, since it may hold a password."""

    cluster: str
    repo: str | None
    clone: Path = Path()
    layout: trust.Layout = field(default_factory=trust.Layout)
    simulate: bool = False


class Build:
    def __init__(self, site: Site) -> None:
        self.site, self.url = site, os.environ.get("BUILD_URL")

    @functools.cached_property
    def order(self) -> Order:
        return Order.read(os.environ)

    @functools.cached_property
    def clone(self) -> BareClone:
        if not self.site.repo:
            raise UserError("no repository is named", "give the step `repo:`, or set STAGECTL_REPO")
        if urlsplit(self.site.repo).password:
            raise UserError(
                "the repository's address holds a password, which a build could read", "use gitCredentials"
            )
        user, password = (os.environ.get(name, "") for name in ("GIT_USERNAME", "GIT_PASSWORD"))
        return BareClone(self.site.clone, self.site.repo, credentials(self.site.repo, user, password))

    @property
    def run_id(self) -> str:
        if not (self.order.request or self.url):
            raise UserError(
                "nothing names this build", "set Jenkins's own URL in its settings, or set PERF_REQUEST"
            )
        return (
            self.order.request or f"build{os.environ.get('BUILD_NUMBER', '')}-{files.digest(self.url)[:10]}"
        )

    @property
    def tag(self) -> str:
        return f"{TAG}{self.url}" if self.url else self.run_id

    def reported(self, step: Callable[[], BuildOutcome | None]) -> int:
        """Whatever becomes of the step, the build has something to publish."""
        try:
            outcome = step()
        except UserError as error:
            outcome = BuildOutcome(error.exit_code, errors=tuple(map(str, error.problems)))
        if outcome is None:
            return Exit.PASSED
        print(*outcome.errors, sep="\n", file=sys.stderr)
        publish.leave(outcome)
        return outcome.exit_code

    def pin(self) -> None:
        order = self._pinned()
        pins = {
            name: value for name, value in order.parameters().items() if name.endswith(("COMMIT", "BRANCH"))
        }
        files.write_text(
            Path(RESULTS, "pins.txt"), "".join(f"{name}={value}\n" for name, value in pins.items())
        )

    def run(self) -> BuildOutcome:
        if self.url:
            self._check_history()
        order = self._pinned()
        with trust.sides(self.clone, self.site.layout, order.target_commit, order.commit) as sides:
            chosen = _choose(sides, order)
        for item in chosen:
            print(*item.lines(), sep="\n", file=sys.stderr)
        blank = BuildOutcome(Exit.PASSED, order.request, order.commit)
        if not chosen:
            return blank
        paths = _write_stages(chosen)
        comparing = order.options.get("command") == "compare"
        words = self._comparison(order, paths) if comparing else self._measurement(order, paths, chosen)
        code, printed = self._stagectl(*words, *self._shared_options())
        outcome = _outcome(replace(blank, exit_code=code), printed, comparing)
        if outcome.errors and outcome.exit_code in (Exit.INFRASTRUCTURE, Exit.BUG):
            self.cancel()  # the watcher broke off, and nobody will attach to its jobs
        if outcome.result:
            changed = {item.stage.name for item in chosen if item.changed_workload}
            stages = tuple(_unproven(s) if s.name in changed else s for s in outcome.result.stages)
            outcome = replace(outcome, result=replace(outcome.result, stages=stages))
        return outcome

    def cancel(self) -> int:
        code = stagectl_on(self.site.cluster, "cancel", f"--tag={self.tag}").returncode
        publish.remove_links()  # the pipeline publishes what a lost watcher left
        return code

    def _pinned(self) -> Order:
        """The order with both commits filled in, and present in the clone."""
        order, clone = self.order, self.clone
        branch = order.target_branch or clone.default_branch()
        commit, target = order.commit, order.target_commit
        if not (commit and target and clone.git.has(commit) and clone.is_on(target, branch)):
            pull = [f"refs/pull/{order.pull_request}/head"] if order.pull_request and not commit else []
            tips = clone.fetch(f"refs/heads/{branch}", *pull)
            commit, target = commit or tips[-1], target or tips[0]
            clone.ensure(commit)
        if not clone.is_on(target, branch):
            raise UserError(f"{target} is no commit of {branch}, so its gates are not trusted")
        return replace(order, commit=commit, target_branch=branch, target_commit=target)

    def _check_history(self) -> None:
        history = os.environ.get("STAGECTL_HISTORY", "")
        if "://" in history and not history.startswith("sqlite"):
            return
        path = Path(history.partition(":///")[2] or history)
        existing = next((folder for folder in path.parents if folder.exists()), Path("/"))
        in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and existing.stat().st_dev == Path("/").stat().st_dev
        scratch = (Path.cwd(), Path(os.environ.get("WORKSPACE", ".")).resolve())
        lost = any(map(path.resolve().is_relative_to, scratch)) or (
            in_pod and not load_cluster(self.site.cluster).login
        )
        if lost or not path.is_absolute():
            fix = "set STAGECTL_HISTORY to a PostgreSQL URL, or to a file on storage that outlives the agent"
            raise UserError("the history would be lost with the agent, and the baselines with it", fix)

    def _measurement(
        self, order: Order, stages: Sequence[Path], chosen: Sequence[trust.Composed]
    ) -> list[str]:
        own = not order.pull_request and self.clone.is_on(order.commit, order.target_branch)
        artifact, image = _from_pipeline("PERF_ARTIFACT"), _from_pipeline("PERF_IMAGE")
        # Where nothing builds, a branch measures its stages' image. For a pull request `run` refuses that.
        from_source = artifact or any(map(_installs_commit, chosen)) or not (own or image)
        values = {
            "repo": from_source and not artifact and self.clone.folder,
            "commit": from_source and order.commit,
            "target-branch": order.target_branch,
            "branch": order.target_branch if own else "",
            "pull-request": order.pull_request,
            "artifact": artifact,
            "image": image,
        }
        patient = order.options.get("disable_fail_fast", own)  # a branch needs every baseline
        given = [f"--{name}={value}" for name, value in values.items() if value]
        return ["run", *map(str, stages), *given, *["--disable-fail-fast"] * bool(patient)]

    def _comparison(self, order: Order, stages: Sequence[Path]) -> list[str]:
        if len(stages) != 1:
            raise UserError(f"a comparison takes one stage, and {len(stages)} are selected")
        experiment = {
            "version": 1,
            "name": f"pull-request-{order.pull_request}",
            "question": "Does the pull request change the figure, against its merge base?",
            "stage": str(stages[0].absolute()),
            "control": {"commit": self.clone.merge_base(order.commit, order.target_commit)},
            "treatment": {"commit": order.commit},
            "only_changes": ["*"],
            "budget": {"pairs": COMPARISON_RUNS // 2},
        }
        files.write_text(_INPUTS / "experiment.yaml", yaml.safe_dump(experiment))
        return ["experiment", "run", str(_INPUTS / "experiment.yaml"), f"--repo={self.clone.folder}"]

    def _shared_options(self) -> list[str]:
        values = {"cluster": self.site.cluster, "out": publish.RUN, "run-id": self.run_id, "tag": self.tag}
        given = [f"--{name}={value}" for name, value in values.items()]
        return [*given, "--clean-env", "--json", *["--simulate"] * self.site.simulate]

    def _stagectl(self, *words: str) -> tuple[int, str]:
        """Jenkins signals every process of the build, and the bot only this one."""
        env = {name: value for name, value in os.environ.items() if not re.fullmatch(_WITHHELD, name)}
        told: list[int] = []
        signal.signal(signal.SIGTERM, lambda number, _: told.append(number))  # until the child exists
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        child = subprocess.Popen([*_STAGECTL, *words], env=env | dict(self.clone.credentials), **pipes)
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        if told:
            child.terminate()
        printed = child.communicate()[0]
        if child.returncode == -signal.SIGTERM:  # too early for it to have submitted anything
            return Exit.CANCELLED, ""
        if child.returncode < 0:  # the jobs go on, and there is no outcome yet: the caller attaches again
            sys.exit(128 + signal.SIGKILL)
        return child.returncode, printed


def stagectl_on(cluster: str, *words: str) -> subprocess.CompletedProcess[str]:
    env = {**os.environ, "STAGECTL_CLUSTER": cluster}
    return subprocess.run(
        [*_STAGECTL, *words], env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    )


def _from_pipeline(variable: str) -> str:
    """An address, an alias or a path. The pipeline's paths are relative to its workspace."""
    value = os.environ.get(variable, "")
    path = os.path.join(os.environ.get("WORKSPACE", ""), value)  # noqa: PTH118 - pathlib raises on a long name
    return path if value and os.path.exists(path) else value  # noqa: PTH110


def _unproven(stage: StageResult) -> StageResult:
    """A fixed reference says nothing of another workload, so it gives no pass. A loss still fails."""

    def qualified(gate: GateResult) -> GateResult:
        if gate.basis != "fixed":
            return gate
        decision: Decision = "regressed" if gate.decision == "regressed" else "inconclusive"
        return replace(gate, decision=decision, note=_OTHER_WORKLOAD)

    measurements = (replace(m, gates=tuple(map(qualified, m.gates))) for m in stage.measurements)
    return replace(stage, measurements=tuple(measurements))


def _installs_commit(item: trust.Composed) -> bool:
    return any(case.build or "STAGECTL_COMMIT" in (case.setup or "") for case in item.stage.cases)


def _choose(sides: trust.Sides, order: Order) -> list[trust.Composed]:
    """The bot's list holds what its command selects, less what it reuses. A person's list selects."""
    words = [word.strip() for word in order.stage_list.split(",") if word.strip()]
    if "command" in order.options:
        names = set(words)
        return [item for item in sides.choose(order.options) if item.stage.name in names]
    return sides.choose({"post_merge": not order.pull_request, "stage_list": words, **order.options})


def _write_stages(chosen: Sequence[trust.Composed]) -> list[Path]:
    shutil.rmtree(_INPUTS, ignore_errors=True)
    paths = [_INPUTS / "stages" / f"{files.safe_name(item.stage.name)}.yaml" for item in chosen]
    for path, item in zip(paths, chosen, strict=True):
        files.write_text(path, yaml.safe_dump(codec.encode(item.stage.document), sort_keys=False))
    return paths


def _outcome(blank: BuildOutcome, printed: str, comparing: bool) -> BuildOutcome:
    try:
        data = json.loads(printed)
    except ValueError:
        code = Exit.CANCELLED if blank.exit_code == Exit.CANCELLED else Exit.BUG
        return replace(
            blank, exit_code=code, errors=(f"stagectl ended with {blank.exit_code} and no result",)
        )
    if "errors" in data:
        return replace(blank, errors=tuple(str(Problem(**problem)) for problem in data["errors"]))
    if comparing:
        headline = data["headline"] + " (simulated)" * data["simulated"]
        summary = (publish.RUN / "summary.md").read_text(encoding="utf-8")
        return replace(blank, comparison=Comparison(headline, summary))
    return replace(blank, result=codec.decode(RunResult, data))
