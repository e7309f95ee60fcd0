"""Jenkins's REST API."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

from orchestrator.ci.web import Refused, Web
from orchestrator.errors import UserError

USER_VARIABLE, TOKEN_VARIABLE = "STAGECTL_JENKINS_USER", "STAGECTL_JENKINS_TOKEN"
_PARAMETERS = "actions[parameters[name,value]]"
_PAGE = 200


@dataclass(frozen=True)
class Place:
    """Where a request is in Jenkins: in the queue, and later a build. With neither, it is gone."""

    queue_item: int | None = None
    build: int | None = None


class Jenkins:
    """Only numbers are taken from answers: behind a proxy, the addresses in them are often wrong."""

    def __init__(self, url: str) -> None:
        user, token = (os.environ.get(name, "").strip() for name in (USER_VARIABLE, TOKEN_VARIABLE))
        basic = "Basic " + base64.b64encode(f"{user}:{token}".encode()).decode()
        self.web = Web("Jenkins", url, basic if token else None)

    def read(self, path: str, tree: str) -> Any:
        """The object at `path`, or None where Jenkins shows none."""
        response = self.web.send("GET", f"{path}/api/json", params={"tree": tree})
        return None if response.status_code == 404 else self.web.json(response)


class Job:
    def __init__(self, jenkins: Jenkins, path: str) -> None:
        self.jenkins, self.web, self.path = jenkins, jenkins.web, path

    @classmethod
    def named(cls, url: str, name: str) -> Job:
        """`name` is FOLDER/.../JOB."""
        return cls(
            Jenkins(url), "".join(f"/job/{quote(part, safe='')}" for part in name.strip("/").split("/"))
        )

    def url(self, build: int) -> str:
        return f"{self.web.root}{self.path}/{build}/"

    def start(self, parameters: Mapping[str, str]) -> Place:
        """Raises UserError itself only where it is certain that nothing started, and nothing will."""
        self.check_declared(parameters)
        response = self.web.send("POST", f"{self.path}/buildWithParameters?delay=0sec", data=dict(parameters))
        item = re.search(r"/queue/item/(\d+)", response.headers.get("Location", ""))
        if response.status_code in (201, 303) and item:  # 303: merged into an equal item, a repeat of this
            return Place(queue_item=int(item[1]))
        if response.status_code == 429:
            raise Refused(response)
        fix = "an administrator must check that the job is enabled, and that the bot's API token may build it"
        raise UserError(f"Jenkins refused the build with status {response.status_code}", fix)

    def check_declared(self, parameters: Mapping[str, str]) -> None:
        """Jenkins drops a parameter that the job does not declare, and would measure other code."""
        response = self.web.send(
            "GET", f"{self.path}/api/json", params={"tree": "property[parameterDefinitions[name]]"}
        )
        if response.status_code in (401, 403, 404):
            fix = "an administrator must check the job's name and the bot's token"
            raise UserError(f"Jenkins does not show the job (status {response.status_code})", fix)
        groups = (entry.get("parameterDefinitions", ()) for entry in self.web.json(response)["property"])
        if absent := set(parameters) - {definition["name"] for group in groups for definition in group}:
            fix = "an administrator must build the job once, so that it learns its parameters"
            raise UserError(f"the Jenkins job does not declare {', '.join(sorted(absent))}", fix)

    def follow(self, item: int, request: str) -> Place:
        """Where a queue item is now. Jenkins forgets items, so PERF_REQUEST is the fallback."""
        found = self.jenkins.read(f"/queue/item/{item}", f"cancelled,executable[number],{_PARAMETERS}")
        if found is None or not _has(found, request):  # after a restart, the number may be another's
            return self.find(request)
        if found.get("cancelled"):
            return Place()
        return Place(item, (found.get("executable") or {}).get("number"))

    def find(self, request: str) -> Place:
        """The queue comes first: an item that leaves it meanwhile is then among the builds."""
        for item in self._shown("/queue", f"items[id,task[url],{_PARAMETERS}]")["items"]:
            if _has(item, request) and self._is(item["task"]):  # a pipeline may pass its parameters on
                return Place(queue_item=item["id"])
        for first in range(0, 10 * _PAGE, _PAGE):
            tree = f"allBuilds[number,{_PARAMETERS}]{{{first},{first + _PAGE}}}"
            builds = self._shown(self.path, tree)["allBuilds"]
            if numbers := [build["number"] for build in builds if _has(build, request)]:
                return Place(build=min(numbers))
            if len(builds) < _PAGE:
                break
        return Place()

    def result(self, build: int) -> str | None:
        """None while the build runs; it may have a result before it ends."""
        found = self.jenkins.read(f"{self.path}/{build}", "building,result")
        if found is None:
            self._shown(self.path, "name")  # a 404 also hides what the token may not see
            return "DELETED"
        return None if found["building"] else found["result"]

    def artifact(self, build: int, path: str) -> Any:
        response = self.web.send("GET", f"{self.path}/{build}/artifact/{path}")
        return None if response.status_code == 404 else self.web.json(response)

    def console(self, build: int, start: int) -> tuple[str, int]:
        """The text from an offset on, and the next offset, which is not the text's length."""
        response = self.web.send(
            "GET", f"{self.path}/{build}/logText/progressiveText", params={"start": start}
        )
        return (response.text, int(response.headers.get("X-Text-Size", 0))) if response.ok else ("", start)

    def dequeue(self, item: int) -> None:
        """The answer says little. `follow` tells whether the item became a build all the same."""
        self.web.send("POST", "/queue/cancelItem", params={"id": item})

    def stop(self, build: int, force: int) -> None:
        response = self.web.send("POST", f"{self.path}/{build}/{('stop', 'term', 'kill')[force]}")
        if response.status_code in (401, 403):
            raise Refused(response, "give the bot's Jenkins user the right Job/Cancel")

    def _is(self, task: Mapping[str, Any]) -> bool:
        return unquote(task.get("url", "")).lower().endswith(unquote(self.path).lower() + "/")

    def _shown(self, path: str, tree: str) -> Any:
        return self.web.json(self.web.send("GET", f"{path}/api/json", params={"tree": tree}))


def _has(entry: Mapping[str, Any], request: str) -> bool:
    parameters = (p for action in entry.get("actions", ()) for p in (action or {}).get("parameters", ()))
    return any((p.get("name"), p.get("value")) == ("PERF_REQUEST", request) for p in parameters)
