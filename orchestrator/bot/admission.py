"""Decides on a new comment: refuses it, answers it, or accepts it for a pinned commit. It starts nothing."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from orchestrator import files
from orchestrator.bot import ledger, replies
from orchestrator.bot.config import Config, LabelRule
from orchestrator.bot.forge import GitHub
from orchestrator.bot.grammar import Command, WrongComment, flag, parse
from orchestrator.bot.state import Entry, Head, Ticket
from orchestrator.definitions.names import matches
from orchestrator.errors import InfrastructureError, Problem, UserError
from orchestrator.jenkins import trust
from orchestrator.jenkins.build import COMPARISON_RUNS
from orchestrator.jenkins.mirror import Mirror
from orchestrator.jenkins.order import Order
from orchestrator.model.stage import Stage
from orchestrator.reports.text import number

# The commands in flight that each command stops.
STOPS = {"run": ("run",), "compare": ("compare",), "reuse-pipeline": ("run",), "kill": ("run", "compare")}


class Refusal(UserError):
    def __init__(self, message: str, fix: str = "", instead: Command | None = None) -> None:
        super().__init__(message, fix)
        self.instead = instead


class Unproven(InfrastructureError):
    """The forge may yet show it: it records a push a moment after the branch has moved."""

    instead: Command


class Admission:
    """Fills in `ticket`, and marks those of `tickets` that it stops. `tickets` holds `ticket` too."""

    def __init__(
        self,
        config: Config,
        forge: GitHub,
        mirror: Callable[[str], Mirror],
        ticket: Ticket,
        tickets: list[Ticket],
    ) -> None:
        self.config, self.forge, self.mirror_of = config, forge, mirror
        self.ticket, self.tickets, self.comment = ticket, tickets, ticket.comment

    def decide(self) -> None:
        """An InfrastructureError leaves the ticket undecided."""
        try:
            command = parse(self.comment.body)
            answer = command and self._dispatch(command)
        except WrongComment as error:
            answer = replies.wrong(error)
        except InfrastructureError:
            raise
        except UserError as error:
            answer = replies.refused(error.problems, getattr(error, "instead", None))
        if answer:
            self.ticket.phase, self.ticket.answer = "answered", answer
        elif self.ticket.phase == "new":
            self.ticket.phase = "done"

    def _dispatch(self, command: Command) -> str | None:
        verb = command.command
        if verb == "help":
            return replies.help_text()
        if verb not in ("list", "status"):
            self._check_author(command)
        if verb == "kill":
            self._accept(command, None)
            self.ticket.phase = "killing"
            return None
        self.pull = self.forge.pull(self.comment.pull)
        if verb not in ("list", "status"):
            self._check_pull(command)
        self._fetch()
        if verb in ("list", "status"):
            return self._list(command) if verb == "list" else self._status()
        with trust.sides(self.mirror, self.config.layout, self.target, self.pull.head) as sides:
            head = self._head(sides)
            if verb in ("run", "compare"):
                return self._measure(command, head, sides.choose(command.given()))
        return self._skip(command, head) if verb == "skip" else self._carry(command, head)

    def _check_author(self, command: Command) -> None:
        author = self.comment.author
        if self.comment.updated != self.comment.created:
            raise Refusal("the comment was edited, perhaps by someone else", "post it anew:", command)
        if author.lower() not in map(str.lower, self.config.allow) and not self.forge.may_write(author):
            raise Refusal(
                f"{author} is not known to have write access", "ask a maintainer to post the command"
            )
        later = (ticket for ticket in self.tickets if ticket.comment.id > self.comment.id)
        if any(command.command in STOPS.get(ticket.verb or "", ()) for ticket in later):
            raise Refusal("this comment arrived after a later command, which replaces it")

    def _check_pull(self, command: Command) -> None:
        pull = self.pull
        if not pull.is_open:
            raise Refusal("the pull request is closed")
        if command.commit == pull.head:
            return
        pinned = replace(command, commit=pull.head)
        fix = "look at that commit, and then name it:"
        precedes = False if command.commit else self.forge.head_precedes(pull, self.comment)
        if precedes is None:
            unproven = Unproven(
                f"the forge does not show that {pull.head[:7]} was pushed before the comment", fix
            )
            unproven.instead = pinned
            raise unproven
        if not precedes:
            which = "is not the commit that was named" if command.commit else "came after the comment"
            raise Refusal(f"the head, {pull.head[:7]}, {which}", fix, pinned)

    def _fetch(self) -> None:
        pull = self.pull
        trusted = self.config.target_branches or (pull.default_branch,)
        if not any(matches(pattern, pull.target_branch) for pattern in trusted):
            message = f"the gates of {pull.target_branch} are not trusted"
            raise Refusal(message, f"open the pull request against {' or '.join(trusted)}")
        self.mirror = self.mirror_of(pull.clone_url)
        self.target, _ = self.mirror.fetch(
            f"refs/heads/{pull.target_branch}", f"refs/pull/{pull.number}/head"
        )
        self.mirror.ensure(pull.head)

    def _head(self, sides: trust.Sides) -> Head:
        pull = self.pull
        # Git is asked first: GitHub says null while it works, and Gitea says no then, and for any draft.
        conflict = self.mirror.conflicts(pull.head, self.target)
        conflict = pull.mergeable is False if conflict is None else conflict
        required = tuple(
            _entry(stage) if stage else Entry(name, "") for name, stage in sides.required().items()
        )
        return Head(pull.head, self.mirror.tree(pull.head), pull.target_branch, required, conflict)

    def _list(self, command: Command) -> str:
        with trust.sides(self.mirror, self.config.layout, self.target, self.target) as sides:
            chosen = sides.choose({"stage_list": command.stage_list or ("*",)})
        rows = [
            (e.name, item.stage.when, e.gpus, e.gpu_hours) for item in chosen for e in [_entry(item.stage)]
        ]
        return replies.listing(rows, self.pull.target_branch)

    def _status(self) -> str:
        """Anyone may ask, so the pull request's own files are read only where a command has done so."""
        known = next((t.head for t in reversed(ledger.on_commit(self.tickets, self.pull.head))), None)
        with trust.sides(self.mirror, self.config.layout, self.target, self.target) as sides:
            return replies.progress(self.tickets, known or self._head(sides))

    def _skip(self, command: Command, head: Head) -> str:
        self._accept(command, head)
        return replies.skipped(self.ticket, head, self.tickets)

    def _carry(self, command: Command, head: Head) -> str:
        runs = [ticket for ticket in self._runs(command.number) if ticket.verdicts or ticket.reused]
        source = runs[-1].head if runs else None
        if source is None:
            raise Refusal("no run of this pull request has a result to reuse", "start one:", Command("run"))
        verdicts = ledger.standing(self._runs(), source.tree)
        if any(verdict.state == "failed" for verdict in verdicts) or not ledger.passes(
            verdicts, head.required
        ):
            message = f"commit {source.commit[:7]} failed, or passed no required stage as it is defined now"
            raise Refusal(message, "measure the head:", Command("run"))
        self.ticket.verdicts = ledger.passes(verdicts, head.required)
        self._accept(command, head)
        return replies.carried(self.ticket, head, source, self.tickets)

    def _runs(self, wanted: int | None = None) -> list[Ticket]:
        runs = [ticket for ticket in self.tickets if ticket.verb == "run" and wanted in (None, ticket.number)]
        if wanted and not runs:
            raise Refusal(
                f"this pull request has no run {wanted}", "each reply of the bot opens with the number"
            )
        return runs

    def _measure(self, command: Command, head: Head, chosen: Sequence[trust.Composed]) -> str | None:
        ticket, comparing = self.ticket, command.command == "compare"
        if head.conflict and not command.stage_list:
            fix = "resolve the conflict, or name the stages to measure the commit as it is:"
            named = replace(command, stage_list=tuple(item.stage.name for item in chosen[:20]) or ("STAGE",))
            raise Refusal(f"the commit conflicts with {head.target_branch}", fix, named)
        if comparing and len(chosen) != 1:
            raise Refusal(
                f"compare takes one stage, and {len(chosen)} match", "look one up:", Command("list")
            )
        if not (comparing or command.disable_reuse_test):
            source = (
                None if isinstance(command.reuse_test, bool) else self._runs(command.reuse_test)[0].number
            )
            passed = ledger.passes(
                ledger.standing(self._runs(), head.tree), (_entry(item.stage) for item in chosen)
            )
            ticket.reused = tuple(verdict for verdict in passed if source in (None, verdict.run))
        fresh = [item for item in chosen if item.stage.name not in {v.stage for v in ticket.reused}]
        ticket.stages = tuple(_entry(item.stage, COMPARISON_RUNS if comparing else 1) for item in fresh)
        ticket.differences = _differences(chosen)
        self._check_labels(command)
        if not chosen and self.config.direct:
            raise Refusal("--skip-test leaves nothing to do, since no Jenkins pipeline is started here")
        self._accept(command, head)
        if chosen and not fresh:
            ticket.progress = "nothing is left to measure"
            return replies.answer(ticket, head, None, "", self.tickets)
        ticket.phase, ticket.progress, ticket.order = "accepted", "accepted", self._order(command, fresh)
        return None

    def _order(self, command: Command, fresh: Sequence[trust.Composed]) -> Order:
        site = files.digest([self.config.forge.api, self.config.repository])[:6]
        return Order(
            request=f"pr{self.pull.number}-{self.comment.id}-{site}",
            pull_request=str(self.pull.number),
            commit=self.pull.head,
            target_branch=self.pull.target_branch,
            target_commit=self.target,
            stage_list=",".join(item.stage.name for item in fresh),
            options={"command": command.command, **command.given()},
        )

    def _check_labels(self, command: Command) -> None:
        cost = sum(entry.gpu_hours for entry in self.ticket.stages)
        present = [label.lower().split() for label in self.pull.labels]
        problems = [
            Problem(f"{why} needs the label '{rule.label}'", "have it added, and post the command again")
            for rule in self.config.labels
            if rule.label.lower().split() not in present and (why := _why_needed(rule, command, cost))
        ]
        if problems:
            raise UserError(problems)

    def _accept(self, command: Command, head: Head | None) -> None:
        self.ticket.command, self.ticket.head = command, head
        for older in (t for t in self.tickets if t.comment.id < self.comment.id and t.in_flight):
            if older.verb in STOPS.get(command.command, ()):
                older.stopped_by = older.stopped_by or self.comment


def _entry(stage: Stage, runs: int = 1) -> Entry:
    gpus = trust.gpus(stage)
    definition = files.digest({key: value for key, value in stage.document.items() if key != "description"})
    return Entry(stage.name, definition, gpus, runs * gpus * stage.limits.total / 3600)


def _differences(chosen: Sequence[trust.Composed]) -> tuple[str, ...]:
    groups = ([item.stage.name, *(f"  {line}" for line in item.differences)] for item in chosen)
    return tuple(line for group in groups if group[1:] for line in group)


def _why_needed(rule: LabelRule, command: Command, cost: float) -> str | None:
    flags = (flag(name) for name in command.given() if flag(name) in rule.flags)
    typed = (re.sub(r"\*+", "*", item) for item in (*command.stage_list, *command.extra_stage))
    patterns = (f"the pattern {item}" for item in typed if item in rule.patterns)
    costly = rule.gpu_hours is not None and cost > rule.gpu_hours
    return next(iter([*flags, *patterns, *[f"a cost of up to {number(cost)} GPU-hours"] * costly]), None)
