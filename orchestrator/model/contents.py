"""What the names of a run or a study stood for when it began."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Contents:
    """The content behind each image, artifact and dependency. The commit under test names its own."""

    images: Mapping[str, str] = field(default_factory=dict)  # `Source.image_id`, by file or reference
    artifacts: Mapping[str, str] = field(default_factory=dict)  # `Source.artifact_digest`, by folder
    commits: Mapping[str, str] = field(default_factory=dict)  # `Dependency.commit`, by URL@REV
