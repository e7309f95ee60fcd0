"""Turning `--artifact PATH|URL` into a folder that the compute nodes can see."""

from __future__ import annotations

import gzip
import hashlib
import re
import shutil
import subprocess
import tarfile
import tempfile
import zlib
from pathlib import Path
from urllib.parse import unquote, urlsplit

from orchestrator import files, places, redaction
from orchestrator.errors import InfrastructureError, UserError
from orchestrator.model.cluster import Cluster


def is_url(artifact: str) -> bool:
    return bool(re.match("https?://", artifact))


def provide(artifact: str, cluster: Cluster) -> str:
    """A folder is used where it lies. A file goes into the cache, unpacked if it is a tar file."""
    if not is_url(artifact) and Path(artifact).is_dir():
        return str(Path(artifact).absolute())
    if not is_url(artifact) and not Path(artifact).exists():
        raise missing(artifact, "give a folder, a file or an http(s) URL")
    cache = places.workdir(cluster.workdir) / "artifacts"
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache, prefix=".") as scratch:
        file = _download(artifact, Path(scratch)) if is_url(artifact) else Path(artifact)
        target = cache / _digest(file)[:24]
        if not target.exists():
            _unpack(file, draft := Path(scratch, ".unpacked"))
            try:
                draft.rename(target)
            except OSError:
                if not target.exists():  # else another run was quicker
                    raise
        target.touch()  # `clean` keeps what is in use
    return str(target)


def missing(artifact: str, fix: str) -> UserError:
    return UserError(f"the artifact {redaction.redact(artifact)} does not exist", fix)


def _digest(file: Path) -> str:
    digest = hashlib.sha256(file.name.encode())
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _unpack(file: Path, into: Path) -> None:
    into.mkdir()
    if not tarfile.is_tarfile(file):
        shutil.copy(file, into)
        return
    try:
        _extract(file, into)
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"the artifact {file.name} cannot be unpacked: {error}", "pack it again") from None


def _extract(file: Path, into: Path) -> None:
    """Nothing lands outside `into`. Debian 12's Python has no filter for that, but `tar` sees to it too."""
    if hasattr(tarfile, "data_filter"):
        with tarfile.open(file) as archive:
            archive.extractall(into, filter="data")
        return
    command = ["tar", "--no-same-owner", "--no-same-permissions", "-xf", str(file.absolute())]
    done = subprocess.run(command, cwd=into, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise tarfile.TarError(done.stderr.partition("\n")[0])


def _download(url: str, into: Path) -> Path:
    import requests
    import tenacity

    try:
        parts = urlsplit(requests.Request(url=url).prepare().url or "")
    except ValueError:
        raise UserError("the artifact's URL is malformed", "percent-encode any password in it") from None
    file = into / files.safe_name(Path(unquote(parts.path)).name or "artifact")
    shown = f"{parts.hostname}{parts.path}"  # the rest may hold a secret

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(requests.RequestException),
        stop=tenacity.stop_after_attempt(4),
        wait=tenacity.wait_exponential(multiplier=0.5),
        reraise=True,
    )
    def fetch() -> None:
        with requests.get(url, stream=True, timeout=60) as response, file.open("wb") as output:
            if 400 <= response.status_code < 500 and response.status_code != 429:
                raise UserError(
                    f"the artifact {shown} answers {response.status_code}", "check the URL and ~/.netrc"
                )
            response.raise_for_status()
            output.writelines(response.iter_content(1 << 20))

    try:
        fetch()
    except requests.RequestException as error:
        raise InfrastructureError(
            f"the artifact {shown} could not be fetched ({type(error).__name__})"
        ) from None
    return file
