"""A private, real PostgreSQL server on loopback."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

from tests.support.needs import missing

PASSWORD = "s3cr@t/word"


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Postgres:
    def __enter__(self):
        debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
        initdb = shutil.which("initdb", path=os.pathsep.join([*debian, os.environ["PATH"]]))
        self.programs = Path(initdb or missing("PostgreSQL's server; see .ci/install")).parent
        self.user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        self.folder = Path(tempfile.mkdtemp(prefix="postgres-", dir="/tmp"))
        self.port, self.numbers = free_port(), itertools.count()
        (self.folder / "password").write_text(PASSWORD)
        if self.user:
            shutil.chown(self.folder, self.user)
        self.run("initdb", "-D", "data", "-U", "ci", "--pwfile=password", "--auth=scram-sha-256", "--no-sync")
        settings = f"-p {self.port} -h 127.0.0.1 -k {self.folder} -F"
        self.run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", settings, "--wait")
        return self

    def __exit__(self, *error):
        self.run("pg_ctl", "stop", "-D", "data", "-m", "immediate", "--wait")
        shutil.rmtree(self.folder)

    def run(self, program, *args):
        env = {**os.environ, "PGPASSWORD": PASSWORD, "LC_ALL": "C.UTF-8"}
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        subprocess.run(
            [self.programs / program, *args], cwd=self.folder, user=self.user, env=env, check=True, **quiet
        )

    def new_database(self):
        """The URL of an empty database."""
        name = f"history{next(self.numbers)}"
        self.run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "ci", name)
        return f"postgresql://ci:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{name}"
