"""A table of interchangeable parts, in which a new part is one line."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator, Mapping
from typing import TypeVar

Part = TypeVar("Part")


class Registry(Mapping[str, Part]):
    """Parts by the names that users write. A part's module is imported when it is first looked up."""

    def __init__(self, paths: dict[str, str]) -> None:
        self.paths = paths  # each is "module:attribute"
        self._loaded: dict[str, Part] = {}

    def __getitem__(self, name: str) -> Part:
        path = self.paths[name]
        if path not in self._loaded:
            self._loaded[path] = pkgutil.resolve_name(path)
        return self._loaded[path]

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __len__(self) -> int:
        return len(self.paths)
