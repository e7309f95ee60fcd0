"""What each command does with a new request: refuses, answers or accepts it. Nothing is started here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from orchestrator import files
from orchestrator.ci.bare_clone import BareClone
from orchestrator.ci.bot import commit_status, permissions, replies
from orchestrator.ci.bot.commands import BotCommand, stops
from orchestrator.ci.bot.config import BotConfig
from orchestrator.ci.bot.grammar import WrongComment, parse
from orchestrator.ci.bot.permissions import CommandRefused
from orchestrator.ci.bot.state import BotRequest, Head, StageRef, StageVerdict
from orchestrator.ci.forge.client import Forge, PullRequest
from orchestrator.ci.order import COMPARISON_RUNS, BuildOrder
from orchestrator.ci.selection import StageSelector, read_stages
from orchestrator.ci.trust import ComposedStage
from orchestrator.errors import InfrastructureError, UserError
from orchestrator.model.placement import nodes_allocated
from orchestrator.redaction import redact

_STAGES_OFFERED = 20  # in a command that a refusal offers


@dataclass(frozen=True)
class _Fetched:
    """A pull request whose head and target branch are in the clone."""

    pull: PullRequest
    clone: BareClone
    target_commit: str


class CommandHandler:
    """Decides one new request. It changes `request`, and those of `related` that the command stops.

    `related` holds all requests on the pull request, this one too. The caller saves them.
    """

    def __init__(
        self,
        config: BotConfig,
        forge: Forge,
        open_clone: Callable[[str], BareClone],
        request: BotRequest,
        related: list[BotRequest],
    ) -> None:
        self._config = config
        self._forge = forge
        self._open_clone = open_clone
        self._request = request
        self._comment = request.comment
        self._related = related

    def handle(self) -> None:
        """Move the request out of the phase `new`. An InfrastructureError leaves it undecided."""
        try:
            if command := parse(self._comment.body):
                self._dispatch(command)
            else:
                self._request.phase = "done"
        except WrongComment as error:
            self._request.set_answer(replies.wrong_comment(error))
        except InfrastructureError:
            raise
        except UserError as error:
            self._request.set_answer(replies.refused(error))

    def _dispatch(self, command: BotCommand) -> None:
        for_anyone = {"help": self._help, "list": self._list, "status": self._status}
        for_writers = {
            "run": self._measure,
            "compare": self._measure,
            "kill": self._kill,
            "skip": self._skip,
            "reuse-pipeline": self._reuse_pipeline,
        }
        if command.command in for_anyone:
            for_anyone[command.command](command)
            return
        permissions.check_author(self._config, self._forge, self._comment, command)
        later = [other for other in self._related if other.comment.id > self._comment.id]
        if any(stops(other.verb, command.command) for other in later):
            raise CommandRefused("this comment arrived after a later command, which replaces it")
        for_writers[command.command](command)

    # Commands for anyone. They read the target branch only, never the pull request's own files.

    def _help(self, _command: BotCommand) -> None:
        self._request.set_answer(replies.help_text())

    def _list(self, command: BotCommand) -> None:
        fetched = self._fetch(self._forge.pull_request(self._comment.pull))
        with self._read_stages(fetched, fetched.target_commit) as selector:
            stages = selector.matching(command.stage_list or ["*"])
        rows = [(_stage_ref(composed), composed.stage.when) for composed in stages]
        self._request.set_answer(replies.listing(rows, fetched.pull.target_branch))

    def _status(self, _command: BotCommand) -> None:
        fetched = self._fetch(self._forge.pull_request(self._comment.pull))
        head = commit_status.latest_head(self._related, fetched.pull.head)
        if head is None:
            with self._read_stages(fetched, fetched.target_commit) as selector:
                head = _head(fetched, selector)
        self._request.set_answer(replies.status(self._related, head))

    # Commands for those who may write.

    def _kill(self, command: BotCommand) -> None:
        self._accept(command, None)
        self._request.phase = "killing"

    def _skip(self, command: BotCommand) -> None:
        head = self._vouched_head(command)
        self._accept(command, head)
        self._request.set_answer(replies.skipped(self._request, head, self._related))

    def _reuse_pipeline(self, command: BotCommand) -> None:
        head = self._vouched_head(command)
        runs = [self._run(command.number)] if command.number else self._runs()
        with_results = [run for run in runs if run.verdicts or run.reused]
        source = with_results[-1].head if with_results else None
        if source is None:
            message = "no run of this pull request has a result to reuse"
            raise CommandRefused(message, "start one:", BotCommand("run"))
        verdicts = commit_status.latest_verdicts(self._runs(), source.tree)
        passes = commit_status.passes(verdicts, head.required)
        if not passes or any(verdict.state == "failed" for verdict in verdicts):
            message = f"commit {source.commit[:7]} failed, or passed no required stage as it is defined now"
            raise CommandRefused(message, "measure the head:", BotCommand("run"))
        self._request.verdicts = passes
        self._accept(command, head)
        self._request.set_answer(replies.reused_pipeline(self._request, head, source, self._related))

    def _measure(self, command: BotCommand) -> None:
        """Accept `run` or `compare`, and write the order for its build."""
        request = self._request
        fetched = self._fetch_vouched(command)
        with self._read_stages(fetched, fetched.pull.head) as selector:
            head = _head(fetched, selector)
            chosen = selector.choose(command.flags())
        self._check_selection(command, head, chosen)

        if command.command == "compare":
            request.stages = (_stage_ref(chosen[0], runs=COMPARISON_RUNS),)
        else:
            stages = [_stage_ref(composed) for composed in chosen]
            request.reused = self._reusable(command, head, stages)
            reused = {verdict.stage for verdict in request.reused}
            request.stages = tuple(stage for stage in stages if stage.name not in reused)
        request.differences = _differences(chosen)
        gpu_hours = sum(stage.gpu_hours for stage in request.stages)
        permissions.check_labels(self._config, fetched.pull, command, gpu_hours)

        self._accept(command, head)
        if chosen and not request.stages:
            request.progress = "nothing is left to measure"
            request.set_answer(replies.answer(request, head, None, "", self._related))
        else:
            request.phase = "accepted"
            request.progress = "accepted"
            request.order = self._order(command, fetched)

    def _check_selection(self, command: BotCommand, head: Head, chosen: Sequence[ComposedStage]) -> None:
        if head.conflict and not command.stage_list:
            fix = "resolve the conflict, or name the stages to measure the commit as it is:"
            names = tuple(composed.stage.name for composed in chosen[:_STAGES_OFFERED])
            naming_them = replace(command, stage_list=names or ("STAGE",))
            raise CommandRefused(f"the commit conflicts with {head.target_branch}", fix, naming_them)
        if command.command == "compare" and len(chosen) != 1:
            message = f"compare takes one stage, and {len(chosen)} match"
            raise CommandRefused(message, "look one up:", BotCommand("list"))
        if not chosen and self._config.direct:
            raise CommandRefused(
                "--skip-test leaves nothing to do, since no Jenkins pipeline is started here"
            )

    def _reusable(
        self, command: BotCommand, head: Head, stages: Sequence[StageRef]
    ) -> tuple[StageVerdict, ...]:
        """The earlier passes of these stages on the same tree, as far as the command allows them."""
        if command.disable_reuse_test:
            return ()
        passes = commit_status.passes(commit_status.latest_verdicts(self._runs(), head.tree), stages)
        if isinstance(command.reuse_test, bool):
            return passes
        named_run = self._run(command.reuse_test)
        return tuple(verdict for verdict in passes if verdict.run == named_run.number)

    def _order(self, command: BotCommand, fetched: _Fetched) -> BuildOrder:
        pull = fetched.pull
        repository_id = files.digest([self._config.forge.api, self._config.repository])[:6]
        return BuildOrder(
            request=f"pr{pull.number}-{self._comment.id}-{repository_id}",
            pull_request=str(pull.number),
            commit=pull.head,
            target_branch=pull.target_branch,
            target_commit=fetched.target_commit,
            stage_list=",".join(stage.name for stage in self._request.stages),
            options={"command": command.command, **command.flags()},
        )

    def _accept(self, command: BotCommand, head: Head | None) -> None:
        """Record the command, and mark the earlier requests that it stops."""
        self._request.command = command
        self._request.head = head
        for other in self._related:
            is_earlier = other.comment.id < self._comment.id
            if is_earlier and other.in_flight and not other.stopped_by and stops(command.command, other.verb):
                other.stopped_by = self._comment

    def _runs(self) -> list[BotRequest]:
        return [request for request in self._related if request.verb == "run"]

    def _run(self, number: int) -> BotRequest:
        for run in self._runs():
            if run.number == number:
                return run
        fix = "each reply of the bot opens with the number"
        raise CommandRefused(f"this pull request has no run {number}", fix)

    def _vouched_head(self, command: BotCommand) -> Head:
        fetched = self._fetch_vouched(command)
        with self._read_stages(fetched, fetched.pull.head) as selector:
            return _head(fetched, selector)

    def _fetch_vouched(self, command: BotCommand) -> _Fetched:
        """Fetch the pull request, if the comment vouches for its head."""
        pull = self._forge.pull_request(self._comment.pull)
        permissions.check_head(self._forge, pull, self._comment, command)
        return self._fetch(pull)

    def _fetch(self, pull: PullRequest) -> _Fetched:
        permissions.check_target(self._config, pull)
        clone = self._open_clone(pull.clone_url)
        target_commit, _ = clone.fetch(f"refs/heads/{pull.target_branch}", f"refs/pull/{pull.number}/head")
        clone.fetch_commit(pull.head)
        return _Fetched(pull, clone, target_commit)

    def _read_stages(self, fetched: _Fetched, head: str) -> AbstractContextManager[StageSelector]:
        return read_stages(fetched.clone, self._config.definition_paths, fetched.target_commit, head)


def _head(fetched: _Fetched, selector: StageSelector) -> Head:
    pull = fetched.pull
    # Git is asked first: GitHub says null while it works, and Gitea says no then, and for any draft.
    conflict = fetched.clone.conflicts(pull.head, fetched.target_commit)
    if conflict is None:
        conflict = pull.mergeable is False
    required = tuple(
        _stage_ref(composed) if composed else StageRef(name, definition="")
        for name, composed in selector.required().items()
    )
    return Head(pull.head, fetched.clone.tree(pull.head), pull.target_branch, required, conflict)


def _differences(chosen: Sequence[ComposedStage]) -> tuple[str, ...]:
    lines = []
    for composed in chosen:
        if composed.differences:
            name, *differences = composed.describe()
            lines += [name, *map(redact, differences)]
    return tuple(lines)


def _stage_ref(composed: ComposedStage, runs: int = 1) -> StageRef:
    stage = composed.stage
    gpus = nodes_allocated(stage) * stage.hardware.gpus_per_node
    definition = files.digest({key: value for key, value in stage.document.items() if key != "description"})
    gpu_hours = runs * gpus * stage.limits.total / 3600
    return StageRef(stage.name, definition, gpus, gpu_hours, composed.changed_workload)
