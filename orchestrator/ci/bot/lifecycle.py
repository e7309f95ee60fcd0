"""Moves each request on to its answer: decide it, follow its build, and publish.

Every step saves before it acts outside, and is safe to repeat. One that fails is tried again later.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from orchestrator.ci.bare_clone import BareClone, git_credentials
from orchestrator.ci.bot import replies
from orchestrator.ci.bot.config import TOKEN_VARIABLE, BotConfig, secret
from orchestrator.ci.bot.direct_runner import DirectRunner
from orchestrator.ci.bot.handler import CommandHandler
from orchestrator.ci.bot.jenkins_runner import JenkinsRunner
from orchestrator.ci.bot.publisher import MARK, Publisher
from orchestrator.ci.bot.runner import BuildRunner
from orchestrator.ci.bot.state import BotRequest
from orchestrator.ci.bot.status_writer import StatusWriter
from orchestrator.ci.bot.store import Store
from orchestrator.ci.bot.tracker import BuildTracker
from orchestrator.ci.forge.client import Forge
from orchestrator.ci.forge.comments import Comment
from orchestrator.ci.forge.gitea import Gitea
from orchestrator.ci.forge.github import GitHub
from orchestrator.ci.forge.rate_limit import RateLimited, RateLimiter
from orchestrator.ci.jenkins.api import JenkinsJob
from orchestrator.ci.web import HttpRefused
from orchestrator.errors import InfrastructureError, UserError

TRIES_TO_DECIDE = 5  # then the doubt refuses the command
_TRIES_OF_OTHER_STEPS = 1000  # which last about three days
_LONGEST_PAUSE = 300  # seconds between two tries
_PULLS_PER_CHECK = 3  # at the default interval, a fifth of the requests that GitHub allows
_FORGES: dict[str, type[Forge]] = {"github": GitHub, "gitea": Gitea}
log = logging.getLogger("stagectl.bot")


class StepRetry(NamedTuple):
    """A step that has failed."""

    failures: int = 0  # in a row
    due: float = 0  # of the next try, on the monotonic clock


class Bot:
    """The bot of one repository."""

    def __init__(self, config: BotConfig) -> None:
        self.config = config
        self._token = secret(TOKEN_VARIABLE)
        self.store = Store(Path(config.state))
        limiter = RateLimiter(self.store, config.forge.write_interval)
        self.forge = _FORGES[config.forge.kind](config.forge.api, config.repository, self._token, limiter)
        self.runner = self._make_runner()
        self._tracker = BuildTracker(self.runner, self.store, self._open_clone, config.interval)
        self._statuses = StatusWriter(config, self.forge, self.store)
        self._publisher = Publisher(config, self.forge, self.store, self._statuses)
        self.retries: dict[tuple[int, str], StepRetry] = {}  # by the comment's id and the step's name
        self.comment_arrived = threading.Event()

    def _make_runner(self) -> BuildRunner:
        config = self.config
        if config.jenkins:
            job = JenkinsJob.named(config.jenkins.url, config.jenkins.job)
            return JenkinsRunner(job, self.store, config.interval)
        assert config.direct  # the settings hold one of the two
        return DirectRunner(
            config.direct, config.definition_paths, self.store.folder / "builds", self._open_clone
        )

    def check_access(self) -> None:
        """Raise a UserError if the forge refuses the bot. Any other trouble may pass, and is only logged."""
        try:
            self.forge.now()
            self._publisher.login()
        except HttpRefused as refusal:
            fix = f"check repository, forge.api and {TOKEN_VARIABLE}; in GitHub Actions, set forge.login"
            raise UserError(f"the forge refuses the bot: {refusal.problems[0].message}", fix) from None
        except InfrastructureError as error:
            log.warning("%s", error)
        try:
            self.runner.check_access()
        except UserError as error:
            log.warning("%s", error)

    def receive(self, comment: Comment) -> bool:
        """Store a comment if it may be a command, and say whether it was. Any thread may call this."""
        if "/bot" not in comment.body.lower() or comment.body.startswith(MARK):
            return False
        self.store.add(comment)
        self.comment_arrived.set()
        return True

    def work(self) -> bool:
        """Make one pass over the open requests, new ones first. Returns whether any changed its phase."""
        moved = False
        for request in sorted(self.store.unfinished(), key=lambda request: request.phase != "new"):
            comment_id = request.comment.id
            with self.store.exclusive():
                if request.phase == "new":
                    self._try(self._decide, comment_id, TRIES_TO_DECIDE)
                    self._try(self._publisher.publish, comment_id)
                self._try(self._tracker.advance, comment_id)
                self._try(self._publisher.publish, comment_id)
                if self.store.get(comment_id).phase != request.phase:
                    moved = True
        return moved

    def recheck_pulls(self) -> None:
        """Check the next few pull requests for a change that no comment tells of, such as a new target."""
        began = time.time()
        try:
            for _ in range(_PULLS_PER_CHECK):
                if pull := self.store.take_pull_to_check(began):
                    self.recheck(pull)
        except RateLimited as error:
            log.debug("%s", error)
        except Exception as error:
            is_bug = not isinstance(error, (UserError, OSError))
            log.warning("%s", error, exc_info=is_bug)

    def recheck(self, pull: int) -> None:
        """Correct the statuses of one pull request."""
        with self.store.exclusive():
            self._statuses.recheck(pull)

    def _try(
        self, step: Callable[[BotRequest], None], comment_id: int, most_tries: int = _TRIES_OF_OTHER_STEPS
    ) -> None:
        """Take a step on the request as it is stored now. After a failure, back off before the next try."""
        request = self.store.get(comment_id)
        key = (comment_id, step.__name__)
        retry = self.retries.get(key, StepRetry())
        if request.phase == "done" or time.monotonic() < retry.due:
            return
        try:
            step(request)
        except RateLimited as error:
            log.debug("%s", error)
        except Exception as error:
            is_bug = not isinstance(error, (UserError, OSError))
            log.warning("comment %s: %s", comment_id, error, exc_info=is_bug)
            pause = min(self.config.interval / 10 * 2 ** min(retry.failures, 20), _LONGEST_PAUSE)
            self.retries[key] = StepRetry(retry.failures + 1, time.monotonic() + pause)
            if retry.failures + 1 >= most_tries:
                self._give_up(self.store.get(comment_id), error)
                del self.retries[key]
        else:
            self.retries.pop(key, None)

    def _give_up(self, request: BotRequest, error: Exception) -> None:
        """Refuse an undecided request, or drop an undelivered answer.

        A build is never given up: Jenkins may come back with its result.
        """
        if request.phase == "new":
            if not isinstance(error, UserError):
                error = UserError(f"the bot failed ({type(error).__name__})", "see its log")
            request.set_answer(replies.refused(error))
        elif request.phase == "answered":
            log.error("comment %s: its answer cannot be delivered, and is dropped", request.comment.id)
            request.phase = "done"
        self.store.save(request)

    def _decide(self, request: BotRequest) -> None:
        if request.phase != "new":  # another process was first
            return
        related = self.store.related_to(request)
        if self._publisher.posted_replies(request):  # by a bot whose state is lost, or lies elsewhere
            request.phase = "done"
        else:
            CommandHandler(self.config, self.forge, self.store, self._open_clone, request, related).handle()
        comment = request.comment
        self.store.save(request, *(other for other in related if other.stopped_by == comment))
        log.info("comment %s of %s on #%s: %s", comment.id, comment.author, comment.pull, request.phase)

    def _open_clone(self, url: str | None = None) -> BareClone:
        """The bot's clone of the repository. Without `url`, it is the address that the forge last gave."""
        known_url = self.store.recall("clone url")
        if url and url != known_url:
            self.store.remember("clone url", url)
        url = url or known_url
        credentials = git_credentials(url, "x-access-token", self._token)
        return BareClone(self.store.folder / "clone.git", url, credentials)
