"""The three ways in: a webhook, a poll and a file. Each only stores the comment."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from orchestrator.bot.desk import TRIES, Desk
from orchestrator.bot.forge import comment_from, seconds
from orchestrator.bot.secrets import redact
from orchestrator.bot.state import Comment
from orchestrator.errors import InfrastructureError, UserError

OVERLAP = 300  # seconds by which a comment may show up late in a list
log = logging.getLogger("stagectl.bot")


def comment_of(event: Any, repository: str) -> Comment | None:
    """The new comment on a pull request of this repository, if that is what the event tells."""
    try:
        if event.get("action") != "created" or "pull_request" not in event.get("issue", ()):
            return None
        if event["repository"]["full_name"].lower() != repository.lower():
            return None
        comment = comment_from(event["comment"])
        if comment and not 0 < comment.id < 2**63 > comment.pull:
            raise ValueError
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError("this is no issue_comment event", "give the webhook's JSON body as it is") from None
    return comment


def poll(desk: Desk) -> None:
    """Nothing from before the first poll is replayed. The query changes only when a comment has."""
    state = desk.state
    if state.recall("first poll") is None:
        state.remember("first poll", desk.forge.now())
    first = state.recall("first poll")
    newest = cursor = state.recall("newest comment", first)
    for data in desk.forge.recent_comments(max(first, cursor - OVERLAP) - 1):
        newest = max(newest, seconds(data["updated_at"]))
        comment = comment_from(data)
        if comment and comment.created >= max(first, cursor - OVERLAP):
            desk.receive(comment)
    if newest != cursor:
        state.remember("newest comment", newest)


def keep_working(
    desk: Desk, wake: threading.Event, poll_interval: float | None, until: Callable[[], bool]
) -> None:
    next_poll = 0.0
    while not until():
        wake.clear()
        if poll_interval and time.monotonic() >= next_poll:
            next_poll = time.monotonic() + poll_interval
            try:
                poll(desk)
            except InfrastructureError as error:
                log.warning("%s", redact(str(error)))
        if not desk.work():
            wake.wait(desk.config.interval / (10 if desk.setbacks else 1))


def see_through(desk: Desk, comments: list[int]) -> None:
    """Work until these comments are answered."""

    def answered() -> bool:
        waiting = [identity for identity in comments if desk.state.get(identity).phase != "done"]
        if any(key[0] in waiting and count > 2 * TRIES for key, (count, _) in desk.setbacks.items()):
            raise InfrastructureError("the forge or Jenkins keeps failing", "run this again; it will go on")
        return not waiting

    keep_working(desk, threading.Event(), None, answered)
