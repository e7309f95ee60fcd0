"""What is Gitea's own."""

from __future__ import annotations

import json
from urllib.parse import urlsplit

import requests

from orchestrator.ci.forge.client import Forge, PullRequest, Query
from orchestrator.ci.forge.comments import Comment


class Gitea(Forge):
    """A repository on Gitea."""

    page_size = 50

    def head_precedes(self, pull: PullRequest, comment: Comment) -> bool | None:
        """Ask the pull request's timeline, which numbers pushes and comments in one sequence."""
        events = self._list(f"{self._repo}/issues/{pull.number}/timeline")
        pushes = [event for event in events if event and event["type"] == "pull_push"]
        if not pushes:
            return None
        last_push = max(pushes, key=lambda event: int(event["id"]))
        commits = json.loads(last_push["body"])["commit_ids"]
        if not commits or commits[-1] != pull.head:
            return None
        return bool(last_push["id"] < comment.id)

    def _first_page(self) -> Query:
        return {"page": 1, "limit": self.page_size}  # without a page, the limit is ignored

    def _next_page(self, response: requests.Response, query: Query, items_so_far: int) -> Query | None:
        # There is no Link header. A timeline's total counts only its page, so it ends with an empty page.
        is_timeline = urlsplit(response.url).path.endswith("/timeline")
        if is_timeline or items_so_far < int(response.headers.get("X-Total-Count", 0)):
            return query | {"page": query["page"] + 1}
        return None
