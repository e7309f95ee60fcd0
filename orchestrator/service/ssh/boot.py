"""The first thing that runs on the login node. It arrives as text, and installs stagectl if that is missing.

Any Python 3 must be able to read it, so that an old one gets a clear answer.
"""

import hashlib
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import venv
from pathlib import Path

MARK = "stagectl-says"  # sets our lines apart from a login shell's banner
_KEPT = 60 * 86400  # an unused version
_PROOF = "import sqlite3, alembic.command, click, jinja2, submitit, yaml, orchestrator.service.ssh.server"


def say(text: str) -> None:
    sys.stdout.write("\n" + MARK + " " + text + "\n")
    sys.stdout.flush()


def install(target: Path) -> None:
    """A virtual environment, because PYTHONPATH would leak into the jobs."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".", dir=str(target.parent)))
    try:
        say("missing")
        fill(draft, sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))
        draft.rename(target)
    except OSError:
        if not target.exists():  # else another connection was quicker
            raise
    finally:
        shutil.rmtree(str(draft), ignore_errors=True)
    for version in target.parent.iterdir():
        if version.exists() and time.time() - version.stat().st_mtime > _KEPT:
            shutil.rmtree(str(version), ignore_errors=True)


def fill(draft: Path, archive: bytes) -> None:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(str(draft))
    venv.create(str(draft), symlinks=True)
    own = [path for path in sys.path if path.endswith("-packages")]
    paths = ["../../../code", *own, "../../../spare"]
    (next(draft.glob("lib/python*/site-packages")) / "stagectl.pth").write_text("\n".join(paths) + "\n")
    proof = subprocess.run([str(draft / "bin/python"), "-I", "-c", _PROOF], capture_output=True, text=True)
    if proof.returncode:
        sys.exit("stagectl cannot run under " + sys.executable + ": " + proof.stderr.strip().split("\n")[-1])


def main(content: str) -> None:
    if sys.version_info < (3, 10):  # noqa: UP036 - a profile can name any interpreter
        sys.exit(sys.executable + " is Python " + sys.version.split()[0] + ", and stagectl needs 3.10")
    key = hashlib.sha256((content + sys.executable + sys.version).encode()).hexdigest()[:20]
    target = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stagectl", "versions", key)
    try:
        if not target.exists():
            install(target)
        os.utime(str(target))
    except OSError as error:
        sys.exit("stagectl cannot be installed: " + str(error))
    python = str(target / "bin/python")
    os.execv(python, [python, "-I", "-m", "orchestrator.service.ssh.server", sys.executable])
