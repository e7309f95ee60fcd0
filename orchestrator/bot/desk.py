"""Moves each ticket on to its answer. Every step saves before it acts outside, and is safe to repeat."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from orchestrator import files
from orchestrator.bot import ledger, replies
from orchestrator.bot.admission import STOPS, Admission
from orchestrator.bot.config import TOKEN_VARIABLE, Config, secret
from orchestrator.bot.forge import MAX_COMMENT, Gitea, GitHub, RateLimited
from orchestrator.bot.runners import DirectRunner, Ended, JenkinsRunner, Runner, with_progress
from orchestrator.bot.secrets import redact
from orchestrator.bot.state import Comment, Head, State, Ticket, Verdict
from orchestrator.errors import Exit, InfrastructureError, Problem, UserError
from orchestrator.jenkins.api import Job
from orchestrator.jenkins.mirror import Mirror, credentials
from orchestrator.jenkins.order import Order, Outcome
from orchestrator.jenkins.web import Refused
from orchestrator.model.codec import FORMAT_VERSION, decode, encode

MARK = "<!-- stagectl bot"
TRIES = 5  # to check a comment; then the doubt refuses it
PATIENCE = 1000  # tries of any other step, which last about three days
log = logging.getLogger("stagectl.bot")


class Desk:
    def __init__(self, config: Config) -> None:
        self.config, self._token = config, secret(TOKEN_VARIABLE)
        self.state = State(Path(config.state))
        kind = Gitea if config.forge.kind == "gitea" else GitHub
        self.forge = kind(
            config.forge.api, config.repository, self._token, self.state, config.forge.write_interval
        )
        self._login = config.forge.login
        self.setbacks: dict[tuple[int, str], tuple[int, float]] = {}  # failures in a row, and the next try
        self._next_look: dict[int, float] = {}
        self.runner: Runner
        if config.direct:
            self.runner = DirectRunner(config, config.direct, self.state, self._mirror)
        elif config.jenkins:
            job = Job.named(config.jenkins.url, config.jenkins.job)
            self.runner = JenkinsRunner(job, self.state, config.interval)

    def receive(self, comment: Comment | None) -> bool:
        """Keep what may be a command. This touches nothing but the state, and any thread may call it."""
        if comment is None or "/bot" not in comment.body.lower() or comment.body.startswith(MARK):
            return False
        self.state.receive(comment)
        return True

    def login(self) -> str:
        self._login = self._login or self.forge.login()
        return self._login

    def check_token(self) -> None:
        """A wrong token or name is told at the start. A forge that is down is waited for."""
        try:
            self.forge.now()
            self.login()
        except Refused as refusal:
            fix = f"check repository, forge.api and {TOKEN_VARIABLE}; an app's token needs forge.login"
            raise UserError(f"the forge refuses the bot: {refusal.problems[0].message}", fix) from None
        except InfrastructureError as error:
            log.warning("%s", error)

    def work(self) -> bool:
        """One pass over the open tickets, new ones first. True where one moved on."""
        moved = False
        for seen in sorted(self.state.unfinished(), key=lambda ticket: ticket.phase != "new"):
            with self.state.turn():
                opening = (self._decide, self._publish) if seen.phase == "new" else ()
                for step in (*opening, self._advance, self._publish):
                    self._try(step, seen.comment.id)
                moved |= self.state.get(seen.comment.id).phase != seen.phase
        return moved

    def _try(self, step: Callable[[Ticket], None], comment_id: int) -> None:
        ticket, key = self.state.get(comment_id), (comment_id, step.__name__)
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
            log.warning("comment %s: %s", comment_id, redact(str(error)), exc_info=not known)
            pause = min(self.config.interval / 10 * 2 ** min(failures, 20), 300)
            self.setbacks[key] = failures + 1, time.monotonic() + pause
            if failures + 1 >= (TRIES if step == self._decide else PATIENCE):
                self._give_up(self.state.get(comment_id), error)
                del self.setbacks[key]

    def _give_up(self, ticket: Ticket, error: Exception) -> None:
        problems = getattr(
            error, "problems", [Problem(f"the bot failed ({type(error).__name__})", "see its log")]
        )
        if ticket.phase == "new":
            ticket.phase, ticket.answer = (
                "answered",
                replies.refused(problems, getattr(error, "instead", None)),
            )
        elif ticket.phase == "answered":
            log.error("comment %s: its answer cannot be delivered, and is dropped", ticket.comment.id)
            ticket.phase = "done"
        self.state.save(ticket)

    def _decide(self, ticket: Ticket) -> None:
        if ticket.phase != "new":
            return
        tickets = self._with(ticket)
        if self._replies(ticket):  # by a bot whose state is lost, or lies elsewhere
            ticket.phase = "done"
        else:
            Admission(self.config, self.forge, self._mirror, ticket, tickets).decide()
        self.state.save(ticket, *(other for other in tickets if other.stopped_by == ticket.comment))
        log.info(
            "comment %s of %s on #%s: %s",
            ticket.comment.id,
            ticket.comment.author,
            ticket.comment.pull,
            ticket.phase,
        )

    def _advance(self, ticket: Ticket) -> None:
        before = encode(ticket)
        if ticket.phase == "killing":
            self._finish_kill(ticket)
        elif ticket.in_flight and ticket.order and ticket.head:
            try:
                if ended := self._build(ticket, ticket.order):
                    self._finish(ticket, ticket.order, ticket.head, ended)
                else:
                    self._look(ticket, ticket.order)
            except InfrastructureError as error:
                waiting = replace(self.state.get(ticket.comment.id), progress=replies.waiting(error))
                self.state.save(waiting)
                raise
        if encode(ticket) != before:
            self.state.save(ticket)

    def _build(self, ticket: Ticket, order: Order) -> Ended | None:
        try:
            return self.runner.advance(ticket, order)
        except InfrastructureError:
            raise
        except UserError as error:
            return Ended(encode(Outcome(Exit.BAD_INPUT, order.request, order.commit, (str(error),))))

    def _look(self, ticket: Ticket, order: Order) -> None:
        """Each look may cost an edit, and GitHub allows 500 writes an hour. So the tickets take turns."""
        now, pause = time.monotonic(), 3 * self.config.interval
        if now >= self._next_look.setdefault(ticket.number, now):
            self._next_look[ticket.number] = now + pause * len(self._next_look)
            with contextlib.suppress(InfrastructureError):
                ticket.stages = with_progress(ticket.stages, self.runner.news(ticket, order))

    def _finish_kill(self, ticket: Ticket) -> None:
        older = [
            t for t in self._with(ticket) if t.comment.id < ticket.comment.id and t.verb in STOPS["kill"]
        ]
        if not any(other.in_flight for other in older):
            stopped = [other for other in older if other.stopped_by == ticket.comment]
            ticket.phase, ticket.answer = "answered", replies.killed(stopped)

    def _finish(self, ticket: Ticket, order: Order, head: Head, ended: Ended) -> None:
        self._next_look.pop(ticket.number, None)
        outcome = _checked(ended.outcome, order)
        if outcome is None and not ticket.stopped_by:
            outcome = Outcome(Exit.INFRASTRUCTURE, errors=("the build left no result",))
        if outcome and outcome.result:
            ticket.verdicts = ledger.verdicts_of(outcome.result, ticket)
        elif outcome and ticket.verb == "run" and outcome.exit_code != Exit.CANCELLED:
            lost = (Verdict(e.name, e.definition, "error", ticket.number, head.commit) for e in ticket.stages)
            ticket.verdicts = tuple(lost)
        ticket.head = head = self._refreshed(head)
        ticket.phase = "answered"
        ticket.progress = replies.stopped(ticket.stopped_by) if ticket.stopped_by else "finished"
        if ticket.stopped_by and not ticket.verdicts:
            return  # the acknowledgement says all that there is to say
        ticket.answer = replies.answer(ticket, head, outcome, ended.remark, self._with(ticket))
        log.info("comment %s: %s", ticket.comment.id, ticket.progress)

    def _refreshed(self, head: Head) -> Head:
        """The target moves on while a run lasts."""
        with contextlib.suppress(UserError):
            mirror = self._mirror()
            conflict = mirror.conflicts(head.commit, *mirror.fetch(f"refs/heads/{head.target_branch}"))
            head = head if conflict is None else replace(head, conflict=conflict)
        return head

    def _publish(self, ticket: Ticket) -> None:
        if ticket.phase == "new":
            return
        if ticket.order and ticket.head:
            self._acknowledge(ticket, replies.acknowledgement(ticket, ticket.head))
        if ticket.answer and "answer" not in self._replies(ticket):
            self.forge.post(ticket.comment.pull, _marked(ticket, "answer", ticket.answer))
        if ticket.head and ticket.verb in ledger.SETS_STATUS:
            self._set_status(ticket, ticket.head)
        if ticket.phase == "answered":
            self.state.save(replace(ticket, phase="done", answer=None))

    def _acknowledge(self, ticket: Ticket, text: str) -> None:
        body = _marked(ticket, "progress", text)
        if ticket.shown == files.digest(body):
            return
        if known := ticket.acknowledgement or self._replies(ticket).get("progress"):
            ticket.acknowledgement = known
            try:
                self.forge.edit(known, body)
            except Refused as refusal:
                if refusal.status != 404:  # someone deleted it, which must not hold the answer back
                    raise
        elif posted := self.forge.post(ticket.comment.pull, body):
            ticket.acknowledgement = posted.id
        ticket.shown = files.digest(body)
        self.state.save(ticket)

    def _set_status(self, ticket: Ticket, head: Head) -> None:
        status, key = ledger.status(self._with(ticket), head), f"status of {head.commit}"
        if self.state.recall(key) != list(status):
            self.state.remember(key, None)
            shown = status._replace(description=redact(status.description))
            self.forge.set_status(head.commit, self.config.context, shown)
            self.state.remember(key, status)

    def _replies(self, ticket: Ticket) -> dict[str, int]:
        """The bot's comments for this ticket, by kind. Anyone can copy a mark, so the author counts too."""
        kinds = {_marked(ticket, kind, "").strip(): kind for kind in ("progress", "answer")}
        own = (
            c for c in self.forge.comments_after(ticket.comment) if c.author.lower() == self.login().lower()
        )
        return {kinds[first]: c.id for c in own if (first := c.body.partition("\n")[0].strip()) in kinds}

    def _with(self, ticket: Ticket) -> list[Ticket]:
        """The tickets of its pull request, with this one as it is now."""
        return [ticket if t.number == ticket.number else t for t in self.state.of_pull(ticket.comment.pull)]

    def _mirror(self, url: str | None = None) -> Mirror:
        if url and url != self.state.recall("clone url"):
            self.state.remember("clone url", url)
        source = self.state.recall("clone url")
        return Mirror(
            self.state.folder / "mirror.git", source, credentials(source, "x-access-token", self._token)
        )


def _marked(ticket: Ticket, kind: str, text: str) -> str:
    """The text is redacted in its parts, before they are escaped: a later change could break its markup."""
    return f"{MARK}: {kind} for {ticket.comment.id} -->\n{text}"[:MAX_COMMENT]


def _checked(data: object, order: Order) -> Outcome | None:
    """A result counts only where the build says that it measured what was ordered."""
    if data is None:
        return None
    try:
        if not isinstance(data, dict) or data.get("version", FORMAT_VERSION) > FORMAT_VERSION:
            raise TypeError
        outcome = decode(Outcome, redact(data))
    except TypeError:
        return Outcome(
            Exit.INFRASTRUCTURE, errors=("the bot cannot read the build's result; upgrade the bot",)
        )
    if not outcome.errors and (outcome.request, outcome.commit) != (order.request, order.commit):
        return Outcome(
            Exit.BAD_INPUT, errors=("the build measured another commit or request than it was given",)
        )
    return outcome
