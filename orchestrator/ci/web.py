"""HTTP for the clients of Jenkins and of the forges."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

import requests
import tenacity

from orchestrator import __version__
from orchestrator.errors import InfrastructureError

TIMEOUT = (5, 30)


class Unreachable(InfrastructureError):
    """No answer, or a server's error. Whether the request took effect is not known."""


class Refused(InfrastructureError):
    def __init__(self, response: requests.Response, fix: str = "") -> None:
        path = urlsplit(response.url).path
        super().__init__(f"{response.request.method} {path} was answered with {response.status_code}", fix)
        self.status = response.status_code


class Web:
    """One server. Its credentials go nowhere else."""

    def __init__(self, name: str, root: str, authorization: str | None) -> None:
        self.name, self.root = name, root.rstrip("/")
        self._authorization = authorization
        self.session = requests.Session()
        self.session.headers["User-Agent"] = f"stagectl/{__version__}"
        self.session.auth = self._authorize  # as a mere header it would lose to ~/.netrc

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._authorization:
            request.headers["Authorization"] = self._authorization
        return request

    def send(self, method: str, path: str, **options: Any) -> requests.Response:
        """A POST goes out once, and follows no redirect. Other methods are safe to repeat."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unreachable),
            stop=tenacity.stop_after_attempt(1 if method == "POST" else 3) | tenacity.stop_after_delay(10),
            wait=tenacity.wait_random_exponential(0.2),
            reraise=True,
        )
        return retrying(self._send_once, method, path, options)

    def _send_once(self, method: str, path: str, options: dict[str, Any]) -> requests.Response:
        try:
            response = self.session.request(
                method, self.root + path, timeout=TIMEOUT, allow_redirects=method == "GET", **options
            )
        except (requests.RequestException, ValueError) as error:  # its text may hold the token
            raise Unreachable(f"{self.name} did not answer ({type(error).__name__})") from None
        if response.status_code >= 500:
            raise Unreachable(f"{self.name} answered with {response.status_code}")
        return response

    def json(self, response: requests.Response) -> Any:
        if not 200 <= response.status_code < 300:
            fix = f"check the address of {self.name}, the token and its rights"
            raise Refused(response, fix if response.status_code in (401, 403, 404) else "")
        try:
            return response.json()
        except ValueError:
            raise Unreachable(f"{self.name} did not answer with JSON", "check its address") from None
