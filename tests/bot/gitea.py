"""A real Gitea on loopback, with a bot, a developer and an outsider."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import requests

from tests.support.command import until
from tests.support.needs import missing

SETTINGS = """
RUN_USER = {user}
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Gitea:
    def __enter__(self):
        binary = Path(os.environ.get("GITEA") or shutil.which("gitea") or missing("Gitea; see .ci/install"))
        self.folder, port = Path(tempfile.mkdtemp(prefix="gitea-", dir="/tmp")), free_port()
        self.url = f"http://127.0.0.1:{port}"
        root = os.geteuid() == 0  # Gitea refuses to run as root
        user = "nobody" if root else os.environ["USER"]
        (self.folder / "app.ini").write_text(SETTINGS.format(user=user, folder=self.folder, port=port))
        # A copy, since `nobody` may not be allowed into the folder where it is installed.
        command = [shutil.copy(binary, self.folder), "-c", self.folder / "app.ini"]
        env = {"HOME": str(self.folder), "USER": user, "PATH": "/usr/bin:/bin"}
        options = {"cwd": self.folder, "env": env, "stdin": subprocess.DEVNULL} | (
            {"user": user} if root else {}
        )
        for path in (self.folder, self.folder / "app.ini"):
            shutil.chown(path, user)

        def admin(*words):
            return subprocess.run(
                [*command, *words], check=True, capture_output=True, text=True, **options
            ).stdout

        admin("migrate")
        self.tokens = {}
        for name in ("perf-bot", "dev", "outsider"):
            account = ["--username", name, "--email", f"{name}@example.com", "--must-change-password=false"]
            self.tokens[name] = next(
                line.split()[-1]
                for line in admin(
                    "admin",
                    "user",
                    "create",
                    *account,
                    "--random-password",
                    "--access-token",
                    "--access-token-scopes",
                    "all",
                ).splitlines()
                if "token" in line
            )
        with (self.folder / "web.log").open("w") as log:
            self.process = subprocess.Popen([*command, "web"], stdout=log, stderr=log, **options)
        until(self._answers, what="Gitea")
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _answers(self):
        try:
            return self("GET", "/version")
        except requests.ConnectionError:
            return None

    def __call__(self, method, path, body=None, user="perf-bot"):
        headers = {"Authorization": f"Bearer {self.tokens[user]}"}
        response = requests.request(
            method, f"{self.url}/api/v1{path}", json=body, headers=headers, timeout=60
        )
        assert response.ok, (path, response.text)
        return response.json() if response.content else None

    def remote(self, repository, user="dev"):
        return self.url.replace("//", f"//{user}:{self.tokens[user]}@") + f"/{repository}.git"
