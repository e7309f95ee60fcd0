"""A stage, or srt-slurm's cluster file, as the text of a native file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from orchestrator.definitions.native import schemas
from orchestrator.definitions.native.parsing import scalar
from orchestrator.model.stage import Stage

_SECTIONS = ("cases", "ctx", "gen", "agg", "frontend", "benchmark")
_MEANINGFUL_WHEN_EMPTY = ("ctx", "gen", "agg", "gate", "mooncake")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    """Write text so that our reader gets it back. It takes 1e3 for a number, though YAML 1.1 does not."""
    if not text.isascii() or scalar(text) != text:
        style = '"'
    elif "\n" in text:
        style = "|"
    else:
        style = None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def stage_text(stage: Stage) -> str:
    """A stage file that gives this stage and needs no other file. Its keys are in the schema's order."""
    order = list(schemas.load("stage")["properties"])
    document = {key: stage.document[key] for key in sorted(stage.document, key=order.index)}
    return file_text(_tidy(document), stage.file)


def file_text(document: Mapping[str, Any], source: str | None) -> str:
    """The document as YAML, under a comment that names the file that it came from."""
    comment = f"# Converted from {Path(source).name!a} by `stagectl convert`.\n" if source else ""
    return comment + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1000)


def _tidy(section: Any) -> Any:
    """A copy without the empty mappings that a reader leaves behind. An engine's config stays as it is."""
    if isinstance(section, list):
        return [_tidy(item) for item in section]
    tidied = {}
    for key, value in section.items():
        if key in _SECTIONS:
            value = _tidy(value)
        if value != {} or key in _MEANINGFUL_WHEN_EMPTY:
            tidied[key] = value
    return tidied
