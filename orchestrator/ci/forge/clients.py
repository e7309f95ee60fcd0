"""GitHub and Gitea, as far as the bot needs them."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, urlsplit

import requests

from orchestrator.ci.bot.store import Store
from orchestrator.ci.bot.tickets import Comment
from orchestrator.ci.web import Web
from orchestrator.errors import InfrastructureError, UserError

MAX_DESCRIPTION = 140
_REMEMBERED_PAGES = 64
_WRITERS = ("write", "admin", "owner")  # GitHub counts a maintainer as "write"


class RateLimited(InfrastructureError):
    """The forge asked for a pause. Until it ends, no request is sent."""


@dataclass(frozen=True)
class Pull:
    number: int
    is_open: bool
    head: str
    target_branch: str
    default_branch: str
    clone_url: str
    labels: tuple[str, ...]
    mergeable: bool | None  # None while the forge works it out
    source: Any  # the branch and repository of the head, as the forge gives them


class Status(NamedTuple):
    state: str  # pending, success, failure or error
    description: str
    url: str | None = None


def comment_in_event(body: bytes, repository: str) -> Comment | None:
    """The new comment on a pull request of this repository, if that is what the webhook tells."""
    try:
        event = json.loads(body)
        if event.get("action") != "created" or "pull_request" not in event.get("issue", ()):
            return None
        ours = event["repository"]["full_name"].lower() == repository.lower()
        return comment_from(event["comment"]) if ours else None
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError):
        raise UserError("this is no issue_comment event", "give the webhook's JSON body as it is") from None


def comment_from(data: Any) -> Comment | None:
    """None for a comment on an issue, or of an account that is gone."""
    place = re.search(r"/pulls?/([0-9]{1,10})#", data["html_url"])
    if place is None or not data["user"]:
        return None
    if type(data["id"]) is not int or not 0 < data["id"] < 2**63:
        raise ValueError("a comment's id is a number of 64 bits")
    created, updated = seconds(data["created_at"]), seconds(data["updated_at"])
    author, body = str(data["user"]["login"]), str(data.get("body") or "")
    return Comment(data["id"], int(place[1]), author, body, created, updated, data["html_url"])


def seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp.replace("Z", "+00:00")).timestamp()


def _stamp(when: float) -> str:
    return datetime.fromtimestamp(when, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


class GitHub:
    page_size = ("per_page", 100)

    def __init__(self, api: str, repository: str, token: str, store: Store, write_interval: float) -> None:
        self.web = Web("the forge", api, f"Bearer {token}")
        self.web.session.headers["Accept"] = "application/vnd.github+json"
        self.repo = f"/repos/{repository}"
        self._store, self._write_interval = store, write_interval
        self._last_write = self._strikes = 0.0
        self._pages: dict[str, requests.Response] = {}

    def login(self) -> str:
        return str(self._call("GET", "/user")["login"])

    def now(self) -> float:
        """The forge's time, which is the one on its comments."""
        response = self._send("GET", self.repo)
        self.web.json(response)
        return parsedate_to_datetime(response.headers["Date"]).timestamp()

    def pull(self, number: int) -> Pull:
        data = self._call("GET", f"{self.repo}/pulls/{number}")
        base = data["base"]
        return Pull(
            number,
            data["state"] == "open",
            data["head"]["sha"],
            base["ref"],
            base["repo"]["default_branch"],
            base["repo"]["clone_url"],
            tuple(label["name"] for label in data["labels"] or ()),
            data["mergeable"],
            data["head"],
        )

    def may_write(self, user: str) -> bool:
        response = self._send("GET", f"{self.repo}/collaborators/{quote(user, safe='')}/permission")
        if response.status_code == 403:
            fix = "an administrator must give its account write access, or on Gitea make it an administrator"
            raise UserError("the forge does not tell the bot who may write", fix)
        return response.status_code != 404 and self.web.json(response)["permission"] in _WRITERS

    def head_precedes(self, pull: Pull, comment: Comment) -> bool | None:
        """Whether the head was pushed before the comment, or None where the forge does not show it.

        A commit's own dates prove nothing, since its author sets them.
        """
        source = pull.source["repo"]
        if source is None:
            return None
        query = {"ref": f"refs/heads/{pull.source['ref']}", "per_page": 1}
        response = self._send("GET", f"/repos/{source['full_name']}/activity", params=query)
        latest = None if response.status_code in (403, 404) else self.web.json(response)
        if latest:
            return (
                seconds(latest[0]["timestamp"]) < comment.created if latest[0]["after"] == pull.head else None
            )
        return True if source["pushed_at"] and seconds(source["pushed_at"]) < comment.created else None

    def recent_comments(self, since: float) -> Iterator[Any]:
        """Of all issues and pull requests, changed since then."""
        return self._list(
            f"{self.repo}/issues/comments", since=_stamp(since), sort="updated", direction="asc"
        )

    def comments_after(self, comment: Comment) -> Iterator[Comment]:
        found = self._list(f"{self.repo}/issues/{comment.pull}/comments", since=_stamp(comment.created - 1))
        return filter(None, map(comment_from, found))

    def post(self, pull: int, body: str) -> Comment | None:
        return comment_from(self._call("POST", f"{self.repo}/issues/{pull}/comments", json={"body": body}))

    def edit(self, comment_id: int, body: str) -> None:
        self._call("PATCH", f"{self.repo}/issues/comments/{comment_id}", json={"body": body})

    def set_status(self, commit: str, context: str, status: Status) -> None:
        text = status.description
        text = text if len(text) <= MAX_DESCRIPTION else text[: MAX_DESCRIPTION - 3] + "..."
        text = re.sub("[\U00010000-\U0010ffff]", "?", text)  # GitHub refuses characters of four bytes
        body = {"state": status.state, "context": context, "description": text}
        link = {"target_url": status.url} if status.url else {}
        self._call("POST", f"{self.repo}/statuses/{commit}", json=body | link)

    def _call(self, method: str, path: str, **options: Any) -> Any:
        return self.web.json(self._send(method, path, **options))

    def _list(self, path: str, **first: Any) -> Iterator[Any]:
        query: dict[str, Any] | None = dict([*first.items(), self.page_size])
        count = 0
        while query is not None:
            response = self._page(path, query)
            items = self.web.json(response) or []
            yield from items
            count += len(items)
            query = self._next(response, query, count) if items else None

    def _next(self, response: requests.Response, query: dict[str, Any], count: int) -> dict[str, Any] | None:
        link = response.links.get("next")
        return dict(parse_qsl(urlsplit(link["url"]).query)) if link else None

    def _page(self, path: str, query: dict[str, Any]) -> requests.Response:
        """A page that has not changed is answered with 304, which costs nothing of the rate limit."""
        key = json.dumps([path, query])
        known = self._pages.pop(key, None)
        headers = {} if known is None else {"If-None-Match": known.headers["ETag"]}
        response = self._send("GET", path, params=query, headers=headers)
        if response.status_code == 304 and known is not None:
            response = known
        # A full page keeps its ETag when a next page appears, so only a page with room is remembered.
        if response.ok and "ETag" in response.headers and len(self.web.json(response)) < self.page_size[1]:
            self._pages[key] = response
            self._pages = dict(list(self._pages.items())[-_REMEMBERED_PAGES:])
        return response

    def _send(self, method: str, path: str, **options: Any) -> requests.Response:
        if (left := self._store.recall("paused until", 0) - time.time()) > 0:
            raise RateLimited(f"the forge's rate limit holds for another {left:.0f} s")
        if method != "GET":
            time.sleep(max(0, self._last_write + self._write_interval - time.monotonic()))
            self._last_write = time.monotonic()
        response = self.web.send(method, path, **options)
        pause = self._pause(response)
        self._strikes = 0 if pause is None else self._strikes + 1
        if pause is not None:
            self._store.remember("paused until", time.time() + pause)
            raise RateLimited(f"the forge's rate limit holds for {pause:.0f} s")
        return response

    def _pause(self, response: requests.Response) -> float | None:
        """The seconds that a rate limit asks for. Any other 403 is about permission."""
        headers = response.headers
        if response.status_code not in (403, 429):
            return None
        if headers.get("Retry-After", "").isdigit():
            return int(headers["Retry-After"])
        if headers.get("X-RateLimit-Remaining") == "0" and "X-RateLimit-Reset" in headers:
            now = parsedate_to_datetime(headers["Date"]).timestamp() if "Date" in headers else time.time()
            return max(1, int(headers["X-RateLimit-Reset"]) - now)
        if response.status_code == 429 or "rate limit" in response.text.lower():
            return float(min(60 * 2**self._strikes, 3600))
        return None


class Gitea(GitHub):
    page_size = ("limit", 50)

    def head_precedes(self, pull: Pull, comment: Comment) -> bool | None:
        """Pushes and comments are numbered in one sequence."""
        events = self._list(f"{self.repo}/issues/{pull.number}/timeline")
        pushes = [event for event in events if event and event["type"] == "pull_push"]
        if not pushes:
            return None
        last = max(pushes, key=lambda event: int(event["id"]))
        if pull.head not in (json.loads(last["body"])["commit_ids"] or ())[-1:]:
            return None
        return bool(last["id"] < comment.id)

    def _next(self, response: requests.Response, query: dict[str, Any], count: int) -> dict[str, Any] | None:
        """There is no Link header. A timeline's total counts only its page, so it ends with an empty one."""
        timeline = urlsplit(response.url).path.endswith("/timeline")
        more = timeline or count < int(response.headers.get("X-Total-Count", 0))
        return query | {"page": query.get("page", 1) + 1} if more else None

    def _list(self, path: str, **first: Any) -> Iterator[Any]:
        return super()._list(path, **first, page=1)  # without a page, the limit is ignored
