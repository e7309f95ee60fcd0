"""The bot's main loop, and polling the forge."""

from __future__ import annotations

import logging
import time
from pathlib import Path
from typing import NoReturn

from orchestrator.ci.bot.config import load_config
from orchestrator.ci.bot.lifecycle import TRIES_TO_DECIDE, Bot
from orchestrator.ci.forge.comments import comment_in_event, pull_in_event
from orchestrator.errors import InfrastructureError, UserError
from orchestrator.redaction import redact

_OVERLAP = 300  # seconds by which a comment may show up late in a list
log = logging.getLogger("stagectl.bot")


class RedactingFormatter(logging.Formatter):
    """Formats the bot's log without secrets."""

    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


def open_bot(config_file: Path) -> Bot:
    """Set up this process's log, read the settings, and check that the forge lets the bot in."""
    handler = logging.StreamHandler()
    handler.setFormatter(RedactingFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    bot = Bot(load_config(config_file))
    bot.check_access()
    return bot


def work_forever(bot: Bot, poll_interval: float) -> NoReturn:
    """Work on the requests, and poll the forge for new comments and for changed pull requests."""
    next_poll = 0.0
    next_check = 0.0
    while True:
        if time.monotonic() >= next_poll:
            next_poll = time.monotonic() + poll_interval
            try:
                poll(bot)
            except InfrastructureError as error:
                log.warning("%s", error)
        if time.monotonic() >= next_check:
            next_check = time.monotonic() + bot.config.interval
            bot.recheck_pulls()
        _work_or_wait(bot)


def handle_event(bot: Bot, event_file: Path) -> bool:
    """Take the comment in a webhook's body, and work until it is answered. False if it is not for the bot.

    For the event of a pull request, its statuses are corrected.
    """
    body = event_file.read_bytes()
    if pull := pull_in_event(body, bot.config.repository):
        bot.recheck(pull)
        return True
    try:
        comment = comment_in_event(body, bot.config.repository)
    except UserError as error:
        raise UserError(problem._replace(file=str(event_file)) for problem in error.problems) from None
    if comment is None or not bot.receive(comment):
        return False
    while bot.store.get(comment.id).phase != "done":
        for (comment_id, _step), retry in bot.retries.items():
            if comment_id == comment.id and retry.failures > 2 * TRIES_TO_DECIDE:
                raise InfrastructureError(
                    "the forge or Jenkins keeps failing", "run this again; it will go on"
                )
        _work_or_wait(bot)
    return True


def poll(bot: Bot) -> None:
    """Ask the forge for all that a webhook would have told."""
    _poll_comments(bot)
    _poll_pulls(bot)


def _poll_pulls(bot: Bot) -> None:
    """Mark the pull requests that have changed, of those that the bot knows or whose head has a status."""
    for pull in bot.forge.recent_pulls():
        known = bot.store.pull(pull.number)
        if pull != known and (known or bot.store.head(pull.head)):
            bot.store.mark_changed(pull.number)


def _poll_comments(bot: Bot) -> None:
    """Store the comments that are new on the forge. Nothing from before the first poll is replayed.

    The query changes only when a comment has, so that the forge can answer 304.
    """
    store = bot.store
    if store.recall("first poll") is None:
        store.remember("first poll", bot.forge.now())
    first_poll = store.recall("first poll")
    last_change = store.recall("newest comment", first_poll)
    since = max(first_poll, last_change - _OVERLAP)
    recent = bot.forge.recent_comments(since - 1)
    for comment in recent.comments:
        if comment.created >= since:
            bot.receive(comment)
    if recent.last_change > last_change:
        store.remember("newest comment", recent.last_change)


def _work_or_wait(bot: Bot) -> None:
    """Make one pass. If nothing moved, wait for an interval or for a comment, and less before a retry."""
    bot.comment_arrived.clear()
    if not bot.work():
        interval = bot.config.interval
        bot.comment_arrived.wait(interval / 10 if bot.retries else interval)
