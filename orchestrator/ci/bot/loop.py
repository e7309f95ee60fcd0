"""The bot's main loop, and polling the forge for comments."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable

from orchestrator.ci.bot.lifecycle import TRIES, Bot
from orchestrator.ci.forge.clients import comment_from, seconds
from orchestrator.errors import InfrastructureError

OVERLAP = 300  # seconds by which a comment may show up late in a list
log = logging.getLogger("stagectl.bot")


def poll(bot: Bot) -> None:
    """Nothing from before the first poll is replayed. The query changes only when a comment has."""
    store = bot.store
    if store.recall("first poll") is None:
        store.remember("first poll", bot.forge.now())
    first = store.recall("first poll")
    newest = cursor = store.recall("newest comment", first)
    for data in bot.forge.recent_comments(max(first, cursor - OVERLAP) - 1):
        newest = max(newest, seconds(data["updated_at"]))
        comment = comment_from(data)
        if comment and comment.created >= max(first, cursor - OVERLAP):
            bot.receive(comment)
    if newest != cursor:
        store.remember("newest comment", newest)


def work_until(done: Callable[[], bool], bot: Bot, poll_interval: float | None = None) -> None:
    next_poll = 0.0
    while not done():
        bot.wake.clear()
        if poll_interval and time.monotonic() >= next_poll:
            next_poll = time.monotonic() + poll_interval
            try:
                poll(bot)
            except InfrastructureError as error:
                log.warning("%s", error)
        if not bot.work():
            bot.wake.wait(bot.config.interval / (10 if bot.setbacks else 1))


def work_until_answered(bot: Bot, comment_id: int) -> None:
    def answered() -> bool:
        if any(key[0] == comment_id and count > 2 * TRIES for key, (count, _) in bot.setbacks.items()):
            raise InfrastructureError("the forge or Jenkins keeps failing", "run this again; it will go on")
        return bot.store.get(comment_id).phase == "done"

    work_until(answered, bot)
