"""What each command does with a new ticket: refuses, answers or accepts it. Nothing is started here."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from orchestrator import files
from orchestrator.ci import trust
from orchestrator.ci.bare_clone import BareClone
from orchestrator.ci.bot import commit_status, permissions, replies
from orchestrator.ci.bot.config import Config
from orchestrator.ci.bot.grammar import Command, WrongComment, parse
from orchestrator.ci.bot.permissions import Refusal
from orchestrator.ci.bot.redaction import redact
from orchestrator.ci.bot.tickets import Head, StageRef, Ticket, Verdict
from orchestrator.ci.forge.clients import GitHub, Pull
from orchestrator.ci.order import COMPARISON_RUNS, Order
from orchestrator.errors import InfrastructureError, UserError
from orchestrator.model.placement import nodes_allocated

# The commands in flight that each command stops.
STOPS = {"run": ("run",), "compare": ("compare",), "reuse-pipeline": ("run",), "kill": ("run", "compare")}


class Decision:
    """Fills in `ticket`, and marks those of `tickets` that it stops. `tickets` holds `ticket` too."""

    def __init__(
        self,
        config: Config,
        forge: GitHub,
        clone_of: Callable[[str], BareClone],
        ticket: Ticket,
        tickets: list[Ticket],
    ) -> None:
        self.config, self.forge, self.clone_of = config, forge, clone_of
        self.ticket, self.tickets, self.comment = ticket, tickets, ticket.comment

    def take(self) -> None:
        """An InfrastructureError leaves the ticket undecided."""
        try:
            command = parse(self.comment.body)
            answer = command and self._dispatch(command)
        except WrongComment as error:
            answer = replies.wrong(error)
        except InfrastructureError:
            raise
        except UserError as error:
            answer = replies.refused(error)
        if answer:
            self.ticket.phase, self.ticket.answer = "answered", answer
        elif self.ticket.phase == "new":
            self.ticket.phase = "done"

    def _dispatch(self, command: Command) -> str | None:
        """The answer, where it is known at once."""
        verb = command.command
        if verb == "help":
            return replies.help_text()
        if verb in ("list", "status"):
            return self._inform(command)
        permissions.check_author(self.config, self.forge, self.comment, command)
        if any(verb in STOPS.get(t.verb or "", ()) for t in self.tickets if t.comment.id > self.comment.id):
            raise Refusal("this comment arrived after a later command, which replaces it")
        if verb == "kill":
            self._accept(command, None)
            self.ticket.phase = "killing"
            return None
        pull = self.forge.pull(self.comment.pull)
        permissions.check_head(self.forge, pull, self.comment, command)
        self._fetch(pull)
        with self._sides(self.pull.head) as sides:
            head = self._head(sides)
            if verb in ("run", "compare"):
                return self._measure(command, head, sides.choose(command.given()))
        return self._skip(command, head) if verb == "skip" else self._reuse_pipeline(command, head)

    def _fetch(self, pull: Pull) -> None:
        permissions.check_target(self.config, pull)
        self.pull, self.clone = pull, self.clone_of(pull.clone_url)
        self.target, _ = self.clone.fetch(f"refs/heads/{pull.target_branch}", f"refs/pull/{pull.number}/head")
        self.clone.ensure(pull.head)

    def _sides(self, head: str) -> contextlib.AbstractContextManager[trust.Sides]:
        return trust.sides(self.clone, self.config.layout, self.target, head)

    def _head(self, sides: trust.Sides) -> Head:
        pull = self.pull
        # Git is asked first: GitHub says null while it works, and Gitea says no then, and for any draft.
        conflict = self.clone.conflicts(pull.head, self.target)
        conflict = pull.mergeable is False if conflict is None else conflict
        required = tuple(
            _ref(item) if item else StageRef(name, "") for name, item in sides.required().items()
        )
        return Head(pull.head, self.clone.tree(pull.head), pull.target_branch, required, conflict)

    def _inform(self, command: Command) -> str:
        """Anyone may ask, so the pull request's own files count only where a command has read them."""
        self._fetch(self.forge.pull(self.comment.pull))
        with self._sides(self.target) as sides:
            if command.command == "list":
                chosen = sides.choose({"stage_list": command.stage_list or ("*",)})
                return replies.listing([(_ref(c), c.stage.when) for c in chosen], self.pull.target_branch)
            known = commit_status.on_commit(self.tickets, self.pull.head)
            return replies.status(self.tickets, (known[-1].head if known else None) or self._head(sides))

    def _skip(self, command: Command, head: Head) -> str:
        self._accept(command, head)
        return replies.skipped(self.ticket, head, self.tickets)

    def _reuse_pipeline(self, command: Command, head: Head) -> str:
        runs = [ticket for ticket in self._runs(command.number) if ticket.verdicts or ticket.reused]
        source = runs[-1].head if runs else None
        if source is None:
            raise Refusal("no run of this pull request has a result to reuse", "start one:", Command("run"))
        verdicts = commit_status.latest_verdicts(self._runs(), source.tree)
        passed = commit_status.passes(verdicts, head.required)
        if not passed or any(verdict.state == "failed" for verdict in verdicts):
            message = f"commit {source.commit[:7]} failed, or passed no required stage as it is defined now"
            raise Refusal(message, "measure the head:", Command("run"))
        self.ticket.verdicts = passed
        self._accept(command, head)
        return replies.carried(self.ticket, head, source, self.tickets)

    def _runs(self, wanted: int | None = None) -> list[Ticket]:
        runs = [ticket for ticket in self.tickets if ticket.verb == "run" and wanted in (None, ticket.number)]
        if wanted and not runs:
            fix = "each reply of the bot opens with the number"
            raise Refusal(f"this pull request has no run {wanted}", fix)
        return runs

    def _measure(self, command: Command, head: Head, chosen: Sequence[trust.Composed]) -> str | None:
        self._check_selection(command, head, chosen)
        ticket, comparing = self.ticket, command.command == "compare"
        stages = [_ref(item, COMPARISON_RUNS if comparing else 1) for item in chosen]
        if not (comparing or command.disable_reuse_test):
            ticket.reused = self._reusable(command, head, stages)
        reused = {verdict.stage for verdict in ticket.reused}
        ticket.stages = tuple(stage for stage in stages if stage.name not in reused)
        ticket.differences = tuple(
            redact(line) for item in chosen if item.differences for line in item.lines()
        )
        permissions.check_labels(self.config, self.pull, command, sum(s.gpu_hours for s in ticket.stages))
        self._accept(command, head)
        if chosen and not ticket.stages:
            ticket.progress = "nothing is left to measure"
            return replies.answer(ticket, head, None, "", self.tickets)
        ticket.phase, ticket.progress, ticket.order = "accepted", "accepted", self._order(command)
        return None

    def _check_selection(self, command: Command, head: Head, chosen: Sequence[trust.Composed]) -> None:
        if head.conflict and not command.stage_list:
            fix = "resolve the conflict, or name the stages to measure the commit as it is:"
            named = replace(command, stage_list=tuple(item.stage.name for item in chosen[:20]) or ("STAGE",))
            raise Refusal(f"the commit conflicts with {head.target_branch}", fix, named)
        if command.command == "compare" and len(chosen) != 1:
            raise Refusal(
                f"compare takes one stage, and {len(chosen)} match", "look one up:", Command("list")
            )
        if not chosen and self.config.direct:
            raise Refusal("--skip-test leaves nothing to do, since no Jenkins pipeline is started here")

    def _reusable(self, command: Command, head: Head, stages: Sequence[StageRef]) -> tuple[Verdict, ...]:
        only = None if isinstance(command.reuse_test, bool) else self._runs(command.reuse_test)[0].number
        passed = commit_status.passes(commit_status.latest_verdicts(self._runs(), head.tree), stages)
        return tuple(verdict for verdict in passed if only in (None, verdict.run))

    def _order(self, command: Command) -> Order:
        site = files.digest([self.config.forge.api, self.config.repository])[:6]
        return Order(
            request=f"pr{self.pull.number}-{self.comment.id}-{site}",
            pull_request=str(self.pull.number),
            commit=self.pull.head,
            target_branch=self.pull.target_branch,
            target_commit=self.target,
            stage_list=",".join(stage.name for stage in self.ticket.stages),
            options={"command": command.command, **command.given()},
        )

    def _accept(self, command: Command, head: Head | None) -> None:
        self.ticket.command, self.ticket.head = command, head
        for older in (t for t in self.tickets if t.comment.id < self.comment.id and t.in_flight):
            if older.verb in STOPS.get(command.command, ()):
                older.stopped_by = older.stopped_by or self.comment


def _ref(item: trust.Composed, runs: int = 1) -> StageRef:
    stage = item.stage
    gpus = nodes_allocated(stage) * stage.hardware.gpus_per_node
    definition = files.digest({key: value for key, value in stage.document.items() if key != "description"})
    return StageRef(
        stage.name, definition, gpus, runs * gpus * stage.limits.total / 3600, item.changed_workload
    )
