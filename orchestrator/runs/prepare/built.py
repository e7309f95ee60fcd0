"""What a build has made: whether it is still whole, and which digest a run measured."""

from __future__ import annotations

from pathlib import Path

from orchestrator import files
from orchestrator.errors import UserError
from orchestrator.model import formats
from orchestrator.model.plan import CasePlan
from orchestrator.runs.folder.run import Run
from orchestrator.sources import manifests


def checked_digest(passed_try: Path) -> str | None:
    """The digest of the artifact that a try has made, or None if that is no longer as the try left it.

    The first caller records the manifest. Hold the build's lock.
    """
    artifact = passed_try.with_name("artifact")
    try:
        if manifests.recorded(artifact) is None and _is_untouched(artifact, passed_try):
            manifests.record(artifact, manifests.of(artifact))
    except (OSError, UserError):
        return None
    return manifests.restore(artifact)


def _is_untouched(artifact: Path, passed_try: Path) -> bool:
    """Whether nothing has been written or removed since the job ended, which no watcher need have seen."""
    ends = [end.stat().st_ctime_ns for end in passed_try.glob(f"stages/*/attempt-*/{formats.END.name}")]
    statuses = [artifact.stat(), *(member.status for member in manifests.members(artifact))]
    # A write moves both times. An archive can set the one, and a new hard link moves the other.
    last_write = max(min(status.st_mtime_ns, status.st_ctime_ns) for status in statuses)
    return bool(ends) and last_write <= max(ends)


def keep_digest(run: Run, case: CasePlan, digest: str) -> None:
    """Note in the run's folder what its build has made, since the cache may be cleaned."""
    files.write_text(_digest_file(run, case), digest)


def artifact_digest(run: Run, case: CasePlan) -> str | None:
    """The digest of the artifact that a run's case measures. None if it has none, or none yet."""
    if case.build is None:
        return case.source.artifact_digest
    try:
        return _digest_file(run, case).read_text(errors="replace")
    except FileNotFoundError:
        return None


def _digest_file(run: Run, case: CasePlan) -> Path:
    assert case.build
    return run.path / "builds" / f"{Path(case.build.folder).name}.digest"
