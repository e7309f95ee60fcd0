"""Moves each ticket on to its answer. Every step saves before it acts outside, and is safe to repeat."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from orchestrator import files
from orchestrator.ci.bare_clone import BareClone, credentials
from orchestrator.ci.bot import commit_status, replies
from orchestrator.ci.bot.commands import STOPS, Decision
from orchestrator.ci.bot.config import TOKEN_VARIABLE, Config, secret
from orchestrator.ci.bot.redaction import redact
from orchestrator.ci.bot.runners import DirectRunner, Ended, JenkinsRunner, Runner, with_progress
from orchestrator.ci.bot.store import Store
from orchestrator.ci.bot.tickets import Comment, Head, Ticket
from orchestrator.ci.forge.clients import Gitea, GitHub, RateLimited
from orchestrator.ci.jenkins.api import Job
from orchestrator.ci.order import BuildOutcome, Order
from orchestrator.ci.web import Refused
from orchestrator.errors import Exit, InfrastructureError, UserError
from orchestrator.model import formats
from orchestrator.model.codec import decode, encode
from orchestrator.reports.markdown import COMMENT_LIMIT

MARK = "<!-- stagectl bot"
TRIES = 5  # to check a comment; then the doubt refuses it
PATIENCE = 1000  # tries of any other step, which last about three days
log = logging.getLogger("stagectl.bot")


class Bot:
    def __init__(self, config: Config) -> None:
        self.config, self._token = config, secret(TOKEN_VARIABLE)
        self.store = Store(Path(config.state))
        kind = Gitea if config.forge.kind == "gitea" else GitHub
        self.forge = kind(
            config.forge.api, config.repository, self._token, self.store, config.forge.write_interval
        )
        self._login = config.forge.login
        self.setbacks: dict[tuple[int, str], tuple[int, float]] = {}  # failures in a row, and the next try
        self.wake = threading.Event()  # set when a comment arrives
        self._next_look: dict[int, float] = {}
        self.runner: Runner
        if config.direct:
            self.runner = DirectRunner(config, config.direct, self.store, self._clone)
        elif config.jenkins:
            job = Job.named(config.jenkins.url, config.jenkins.job)
            self.runner = JenkinsRunner(job, self.store, config.interval)

    def receive(self, comment: Comment | None) -> bool:
        """Keep what may be a command. This touches nothing but the store, and any thread may call it."""
        if comment is None or "/bot" not in comment.body.lower() or comment.body.startswith(MARK):
            return False
        self.store.receive(comment)
        self.wake.set()
        return True

    def login(self) -> str:
        self._login = self._login or self.forge.login()
        return self._login

    def check_access(self) -> None:
        """A forge that refuses the bot ends it. Any other trouble may pass, and is only logged."""
        try:
            self.forge.now()
            self.login()
        except Refused as refusal:
            fix = f"check repository, forge.api and {TOKEN_VARIABLE}; in GitHub Actions, set forge.login"
            raise UserError(f"the forge refuses the bot: {refusal.problems[0].message}", fix) from None
        except InfrastructureError as error:
            log.warning("%s", error)
        try:
            if isinstance(self.runner, JenkinsRunner):
                self.runner.job.check_declared(Order().parameters())
        except UserError as error:
            log.warning("%s", error)

    def work(self) -> bool:
        """One pass over the open tickets, new ones first. True where one moved on."""
        moved = False
        for seen in sorted(self.store.unfinished(), key=lambda ticket: ticket.phase != "new"):
            with self.store.turn():
                opening = (self._decide, self._publish) if seen.phase == "new" else ()
                for step in (*opening, self._advance, self._publish):
                    self._try(step, seen.comment.id)
                moved |= self.store.get(seen.comment.id).phase != seen.phase
        return moved

    def _try(self, step: Callable[[Ticket], None], comment_id: int) -> None:
        ticket, key = self.store.get(comment_id), (comment_id, step.__name__)
        failures, due = self.setbacks.get(key, (0, 0))
        if ticket.phase == "done" or time.monotonic() < due:
            return
        try:
            step(ticket)
            self.setbacks.pop(key, None)
        except RateLimited as error:
            log.debug("%s", error)
        except Exception as error:
            known = isinstance(error, (UserError, OSError))
            log.warning("comment %s: %s", comment_id, error, exc_info=not known)
            pause = min(self.config.interval / 10 * 2 ** min(failures, 20), 300)
            self.setbacks[key] = failures + 1, time.monotonic() + pause
            if failures + 1 >= (TRIES if step == self._decide else PATIENCE):
                self._give_up(self.store.get(comment_id), error)
                del self.setbacks[key]

    def _give_up(self, ticket: Ticket, error: Exception) -> None:
        """A build is never given up: Jenkins may come back with its result."""
        if ticket.phase == "new":
            unknown = UserError(f"the bot failed ({type(error).__name__})", "see its log")
            ticket.phase = "answered"
            ticket.answer = replies.refused(error if isinstance(error, UserError) else unknown)
        elif ticket.phase == "answered":
            log.error("comment %s: its answer cannot be delivered, and is dropped", ticket.comment.id)
            ticket.phase = "done"
        self.store.save(ticket)

    def _decide(self, ticket: Ticket) -> None:
        if ticket.phase != "new":
            return
        tickets = self._of_pull(ticket)
        if self._replies(ticket):  # by a bot whose state is lost, or lies elsewhere
            ticket.phase = "done"
        else:
            Decision(self.config, self.forge, self._clone, ticket, tickets).take()
        self.store.save(ticket, *(other for other in tickets if other.stopped_by == ticket.comment))
        comment = ticket.comment
        log.info("comment %s of %s on #%s: %s", comment.id, comment.author, comment.pull, ticket.phase)

    def _advance(self, ticket: Ticket) -> None:
        before = encode(ticket)
        if ticket.phase == "killing":
            self._finish_kill(ticket)
        elif ticket.in_flight and ticket.order and ticket.head:
            try:
                if ended := self._build(ticket, ticket.order):
                    self._finish(ticket, ticket.order, ticket.head, ended)
                else:
                    self._read_progress(ticket, ticket.order)
            except InfrastructureError as error:
                waiting = replace(self.store.get(ticket.comment.id), progress=replies.waiting(error))
                self.store.save(waiting)
                raise
        if encode(ticket) != before:
            self.store.save(ticket)

    def _build(self, ticket: Ticket, order: Order) -> Ended | None:
        try:
            return self.runner.advance(ticket, order)
        except InfrastructureError:
            raise
        except UserError as error:
            return Ended(encode(BuildOutcome(Exit.BAD_INPUT, order.request, order.commit, (str(error),))))

    def _read_progress(self, ticket: Ticket, order: Order) -> None:
        """Each look may cost an edit, and GitHub allows 500 writes an hour. So the tickets take turns."""
        now, pause = time.monotonic(), 3 * self.config.interval
        if now >= self._next_look.setdefault(ticket.number, now):
            self._next_look[ticket.number] = now + pause * len(self._next_look)
            with contextlib.suppress(InfrastructureError):
                ticket.stages = with_progress(ticket.stages, self.runner.console(ticket, order))

    def _finish_kill(self, ticket: Ticket) -> None:
        older = [
            t for t in self._of_pull(ticket) if t.comment.id < ticket.comment.id and t.verb in STOPS["kill"]
        ]
        if not any(other.in_flight for other in older):
            stopped = [other for other in older if other.stopped_by == ticket.comment]
            ticket.phase, ticket.answer = "answered", replies.killed(stopped)

    def _finish(self, ticket: Ticket, order: Order, head: Head, ended: Ended) -> None:
        self._next_look.pop(ticket.number, None)
        outcome = _checked(ended.outcome, order)
        if outcome is None and not ticket.stopped_by:
            outcome = BuildOutcome(Exit.INFRASTRUCTURE, errors=("the build left no result",))
        if outcome:
            ticket.verdicts = commit_status.verdicts_of(outcome, ticket, head.commit)
        ticket.head = head = self._refreshed(head)
        ticket.phase = "answered"
        ticket.progress = replies.stopped(ticket.stopped_by) if ticket.stopped_by else "finished"
        if ticket.stopped_by and not ticket.verdicts:
            return  # the acknowledgement says all that there is to say
        ticket.answer = replies.answer(ticket, head, outcome, ended.remark, self._of_pull(ticket))
        log.info("comment %s: %s", ticket.comment.id, ticket.progress)

    def _refreshed(self, head: Head) -> Head:
        """The target moves on while a run lasts."""
        with contextlib.suppress(UserError):
            clone = self._clone()
            conflict = clone.conflicts(head.commit, *clone.fetch(f"refs/heads/{head.target_branch}"))
            head = head if conflict is None else replace(head, conflict=conflict)
        return head

    def _publish(self, ticket: Ticket) -> None:
        if ticket.phase == "new":
            return
        try:
            self._post(ticket)
        finally:  # a locked conversation must not keep the status back
            if ticket.head and ticket.verb in commit_status.SETS_STATUS:
                self._set_status(ticket, ticket.head)
        if ticket.phase == "answered":
            self.store.save(replace(ticket, phase="done", answer=None))

    def _post(self, ticket: Ticket) -> None:
        if ticket.order and ticket.head:
            self._acknowledge(ticket, replies.acknowledgement(ticket, ticket.head))
        if ticket.answer and "answer" not in self._replies(ticket):
            self.forge.post(ticket.comment.pull, _marked(ticket, "answer", ticket.answer))

    def _acknowledge(self, ticket: Ticket, text: str) -> None:
        body = _marked(ticket, "progress", text)
        if ticket.acknowledgement_digest == files.digest(body):
            return
        if known := ticket.acknowledgement_id or self._replies(ticket).get("progress"):
            ticket.acknowledgement_id = known
            try:
                self.forge.edit(known, body)
            except Refused as refusal:
                if refusal.status != 404:  # someone deleted it, which must not hold the answer back
                    raise
        elif posted := self.forge.post(ticket.comment.pull, body):
            ticket.acknowledgement_id = posted.id
        ticket.acknowledgement_digest = files.digest(body)
        self.store.save(ticket)

    def _set_status(self, ticket: Ticket, head: Head) -> None:
        status, key = commit_status.status(self._of_pull(ticket), head), f"status of {head.commit}"
        if self.store.recall(key) != list(status):
            self.store.remember(key, None)
            shown = status._replace(description=redact(status.description))
            self.forge.set_status(head.commit, self.config.context, shown)
            self.store.remember(key, status)

    def _replies(self, ticket: Ticket) -> dict[str, int]:
        """The bot's comments for this ticket, by kind. Anyone can copy a mark, so the author counts too."""
        kinds = {_marked(ticket, kind, "").strip(): kind for kind in ("progress", "answer")}
        own = (
            c for c in self.forge.comments_after(ticket.comment) if c.author.lower() == self.login().lower()
        )
        return {kinds[first]: c.id for c in own if (first := c.body.partition("\n")[0].strip()) in kinds}

    def _of_pull(self, ticket: Ticket) -> list[Ticket]:
        """The tickets of its pull request, with this one as it is now."""
        return [ticket if t.number == ticket.number else t for t in self.store.of_pull(ticket.comment.pull)]

    def _clone(self, url: str | None = None) -> BareClone:
        if url and url != self.store.recall("clone url"):
            self.store.remember("clone url", url)
        source = self.store.recall("clone url")
        return BareClone(
            self.store.folder / "clone.git", source, credentials(source, "x-access-token", self._token)
        )


def _marked(ticket: Ticket, kind: str, text: str) -> str:
    """Redacting the whole would break its markup, so `replies` redacts each part."""
    return f"{MARK}: {kind} for {ticket.comment.id} -->\n{text}"[:COMMENT_LIMIT]


def _checked(data: object, order: Order) -> BuildOutcome | None:
    """A result counts only where the build says that it measured what was ordered."""
    if data is None:
        return None
    try:
        known = formats.BUILD_OUTCOME.version
        if not isinstance(data, dict) or data.get("version", known) > known:
            raise TypeError
        outcome = decode(BuildOutcome, redact(data))
    except TypeError:
        return BuildOutcome(
            Exit.INFRASTRUCTURE, errors=("the bot cannot read the build's result; upgrade the bot",)
        )
    if not outcome.errors and (outcome.request, outcome.commit) != (order.request, order.commit):
        return BuildOutcome(
            Exit.BAD_INPUT, errors=("the build measured another commit or request than it was given",)
        )
    return outcome
