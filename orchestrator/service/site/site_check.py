"""One finding of `doctor`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class SiteCheck:
    """One thing that `doctor` proves, and how it stands."""

    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    message: str
    fix: str | None = None
