"""A stage, or srt-slurm's cluster file, as the text of a native file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from orchestrator.definitions.native import schemas
from orchestrator.definitions.native.parsing import scalar
from orchestrator.model.stage import Stage


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    """Quote what our reader would take for a number, such as 1e3, though YAML 1.1 does not."""
    style = (
        "|" if "\n" in text and text.isascii() else None if scalar(text) == text and text.isascii() else '"'
    )
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _text)


def stage_text(stage: Stage) -> str:
    order = list(schemas.load("stage")["properties"])
    document = {key: _tidy(key, stage.document[key]) for key in sorted(stage.document, key=order.index)}
    return file_text(_tidy("cases", document), stage.file)


def file_text(document: Mapping[str, Any], source: str | None) -> str:
    origin = f"# Converted from {Path(source).name!a} by `stagectl convert`.\n" if source else ""
    return origin + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1000)


def _tidy(key: str, value: Any) -> Any:
    """Without the empty sections that a reader leaves behind. An engine's config stays as it is."""
    if key not in ("cases", "ctx", "gen", "agg", "frontend", "benchmark"):
        return value
    if isinstance(value, list):
        return [_tidy(key, item) for item in value]
    return {inner: _tidy(inner, item) for inner, item in value.items() if item != {} or inner in _KEPT}


_KEPT = ("ctx", "gen", "agg", "gate")
