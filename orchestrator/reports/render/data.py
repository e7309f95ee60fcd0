"""A document as JSON data and back, so that one built on a login node can be printed here.

Both ends run the same release, so this is no stored format.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from orchestrator.reports import blocks, chart
from orchestrator.reports.blocks import Document

_CLASSES = {
    name: kind
    for module in (blocks, chart)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and dataclasses.is_dataclass(kind)
}


def encode(document: Document) -> Any:
    """JSON data in which every block names its class."""
    return _encoded(document)


def decode(data: Any) -> Document:
    """The inverse of `encode`. Its sequences are tuples."""
    document: Document = _decoded(data)
    return document


def _encoded(value: Any) -> Any:
    if value is None or isinstance(value, (str, int, float)):
        return value
    if dataclasses.is_dataclass(value):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return {"class": type(value).__name__, "fields": _encoded(fields)}
    if isinstance(value, Mapping):
        return {"items": _encoded(value.items())}  # as pairs, since a key may be a number
    return [_encoded(item) for item in value]


def _decoded(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(map(_decoded, data))
    if not isinstance(data, dict):
        return data
    if "items" in data:
        return dict(_decoded(data["items"]))
    return _CLASSES[data["class"]](*_decoded(data["fields"]))
