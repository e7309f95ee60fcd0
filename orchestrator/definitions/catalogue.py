"""Finding the stages in files and folders. They are read here, and built only once they are chosen."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from orchestrator import places
from orchestrator.definitions import compose
from orchestrator.definitions.documents import read_mapping
from orchestrator.definitions.drafts import Draft
from orchestrator.definitions.tree import Map
from orchestrator.errors import Problem, UserError

SUFFIXES = (".yaml", ".yml")


def default_folder(stages_dir: Path | None) -> Path:
    if stages_dir is None and os.environ.get("STAGECTL_STAGES"):
        stages_dir = Path(os.environ["STAGECTL_STAGES"])
    if stages_dir is None:
        return Path("stages") if Path("stages").is_dir() else places.shipped("stages")
    if not stages_dir.exists():
        raise UserError(f"there is no folder of stages at {stages_dir}", "check --stages and STAGECTL_STAGES")
    return stages_dir


def kind_of(data: Mapping[str, Any]) -> str | None:
    """What a file is meant to be, even when it is wrong. None is a file of some other program."""
    for kind, keys in _KINDS:
        if not data.keys().isdisjoint(keys):
            return kind
    return None


_KINDS = (
    ("workload", ("worker_config", "server_configs")),
    ("recipe", ("resources", "roles", "base", "backend")),
    ("stage", ("hardware", "engine", "benchmark", "extends", "matrix", "cases", "ctx", "gen", "agg")),
    ("overlay", ("overlays",)),
    ("experiment", ("control", "treatment")),
    ("cluster", ("scheduler", "partition", "workdir", "container", "models_root")),
    ("signatures", ("signatures",)),
)


def yaml_files(folder: Path) -> Iterator[Path]:
    """Names that start with . or _ are passed over."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "_")))
        for name in sorted(names):
            if name.lower().endswith(SUFFIXES) and not name.startswith((".", "_")):
                yield Path(parent, name)


class Catalogue:
    """The stages at one path."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.drafts: list[Draft] = []
        self.problems: list[Problem] = []  # of files that give no stage
        self.others: list[tuple[str, Path]] = []  # profiles, overlays and experiments, by kind
        self._bases: set[Path] = set()
        for file in yaml_files(path) if path.is_dir() else [path]:
            try:
                self._read(file)
            except UserError as error:
                self.problems += error.problems
        self.drafts = [draft for draft in self.drafts if not self._is_fragment(draft)]

    def _read(self, file: Path) -> None:
        data, duplicates = read_mapping(file)
        kind = kind_of(data) or ("stage" if file == self.path else None)
        if kind == "stage":
            self.drafts += self._native(data, file, duplicates)
        elif kind:
            self.others.append((kind, file))

    def _native(self, data: Map, file: Path, duplicates: Iterable[Problem]) -> list[Draft]:
        if base := compose.base_of(data, file):
            self._bases.add(base.resolve())
        documents = compose.expand_matrix(compose.inherit(data, file))
        return [Draft(document, str(file), tuple(duplicates)) for document in documents]

    def _is_fragment(self, draft: Draft) -> bool:
        return "name" not in draft.document and Path(draft.file).resolve() in self._bases

    def resolve(self, word: str) -> list[Draft]:
        """The stages that a name, a selector or a pattern means."""
        return [found for draft in self.drafts if (found := draft.narrowed(word))]
