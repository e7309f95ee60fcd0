"""Finding the stages in files and folders. They are read here, and built only once they are chosen."""

from __future__ import annotations

import collections
import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator import places
from orchestrator.definitions.native import compose
from orchestrator.definitions.native.documents import kind_of, read_mapping
from orchestrator.definitions.native.drafts import Draft, told_apart
from orchestrator.definitions.native.names import matches
from orchestrator.definitions.native.parsing import read_text
from orchestrator.definitions.native.tree import Map
from orchestrator.errors import Problem, UserError
from orchestrator.spelling import nearest

if TYPE_CHECKING:
    from orchestrator.definitions.trtllm.checkout import Checkout

SUFFIXES = (".yaml", ".yml")

_NAME_STARTS = [  # two patterns, since one that starts with literal text is searched much faster
    re.compile(rf"""{key}(?<![\w-]{key})["']?[ \t]*:[ \t]*["']?([\w.+-]*)""") for key in ("name", "selector")
]


def default_folder(stages_dir: Path | None) -> Path:
    if stages_dir is None and os.environ.get("STAGECTL_STAGES"):
        stages_dir = Path(os.environ["STAGECTL_STAGES"])
    if stages_dir is None:
        return Path("stages") if Path("stages").is_dir() else places.shipped("stages")
    if not stages_dir.exists():
        raise UserError(f"there is no folder of stages at {stages_dir}", "check --stages and STAGECTL_STAGES")
    return stages_dir


def yaml_files(folder: Path) -> Iterator[Path]:
    """Names that start with . or _ are passed over."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "_")))
        for name in sorted(names):
            if name.lower().endswith(SUFFIXES) and not name.startswith((".", "_")):
                yield Path(parent, name)


def may_hold(file: Path, name: str) -> bool:
    """Whether a file can give a stage of this name or selector, judged without parsing it.

    `matrix`, overrides and sweeps keep the start of a written name. TensorRT-LLM's names come from
    its test lists, and its selectors from the names of files.
    """
    try:
        text = read_text(file)
    except UserError:
        return False
    starts = tuple(start for pattern in _NAME_STARTS for start in pattern.findall(text))
    is_list = "[disagg" in text or "[aggr" in text
    return is_list or name.startswith(starts) or name in text or file.stem in name


class Stages:
    """Stages to choose from."""

    def __init__(self, drafts: Sequence[Draft] = (), where: str = "the catalogue") -> None:
        self.drafts = list(drafts)
        self.where = where
        self.problems: list[Problem] = []  # of files that give no stage

    @functools.cached_property
    def _by_word(self) -> Mapping[str, list[Draft]]:
        index = collections.defaultdict(list)
        for draft in self.drafts:
            for word in dict.fromkeys((draft.name, *draft.selectors)):
                index[word].append(draft)
        return dict(index)

    def resolve(self, word: str) -> list[Draft]:
        """The stages that a name, a selector or a pattern means."""
        pool = self.drafts if "*" in word else self._by_word.get(word, ())
        found = [narrowed for draft in pool if (narrowed := draft.narrowed(word))]
        return found if "*" in word else [draft for draft in found if draft.name == word] or found

    def unknown(self, word: str) -> Problem:
        known, core = self._by_word, word.strip("*").lower()
        near = [name for name in known if core and core in name.lower()][:3] or nearest(word, known, 3, 0.5)
        fix = "did you mean " + " or ".join(near) + "?" if near else "`stagectl list` shows the stages"
        return Problem(f"no stage in {self.where} {'matches' if '*' in word else 'is named'} {word!r}", fix)


class Catalogue(Stages):
    """The stages at one path. The readers of other tools' files load only when such a file is met.

    With `only`, it holds the stages of that name or selector, and may lack any other.
    """

    def __init__(self, path: Path, only: str | None = None) -> None:
        super().__init__(where=str(path))
        self.path = path
        self.others: list[tuple[str, Path]] = []  # profiles, overlays and experiments, with their kinds
        self._only_by_name: list[Draft] = []
        self._bases: dict[str, Map] = {}
        files = self._files()
        for file in [file for file in files if only is None or may_hold(file, only)]:
            try:
                self._read(file)
            except UserError as error:
                self.problems += error.problems
        self.drafts = [draft for draft in self.drafts if not self._is_fragment(draft)]
        if (path / "waives.txt").is_file():
            self.drafts = [self._trtllm.waived(draft) for draft in self.drafts]
        if self._has_trtllm:
            self.drafts += self._trtllm.drafts(files, only)
            self.problems += self._trtllm.problems

    @functools.cached_property
    def _trtllm(self) -> Checkout:
        from orchestrator.definitions.trtllm.checkout import Checkout

        return Checkout(self.path)

    @property
    def _has_trtllm(self) -> bool:
        return "_trtllm" in vars(self)

    def _files(self) -> list[Path]:
        if (self.path / "tests").is_dir() and self._trtllm.is_checkout(self.path):
            return self._trtllm.files()
        return list(yaml_files(self.path)) if self.path.is_dir() else [self.path]

    def _read(self, file: Path) -> None:
        data, duplicates = read_mapping(file, required=file == self.path)
        kind = kind_of(data) or ("stage" if file == self.path else None)
        if kind == "stage":
            self._read_stages(data, file, duplicates)
        elif kind == "recipe":
            from orchestrator.definitions.srt.recipes import read_recipes

            for draft, variant in read_recipes(data, file, duplicates):
                (self._only_by_name if variant.only_by_name else self.drafts).append(draft)
        elif kind == "workload":
            self._trtllm.add_workload(file, data, duplicates)
        elif kind == "test list":
            self._trtllm.add_list(file, data)
        elif kind:
            self.others.append((kind, file))

    def _read_stages(self, data: Map, file: Path, duplicates: Sequence[Problem]) -> None:
        documents = compose.expand_matrix(compose.inherit(data, file, self._bases))
        self.drafts += [Draft(d, str(file), {None: duplicates}, number=n) for n, d in enumerate(documents)]

    def _is_fragment(self, draft: Draft) -> bool:
        return "name" not in draft.document and draft.key[0] in self._bases

    @functools.cached_property
    def _told_apart(self) -> Stages:
        return Stages(told_apart(self.drafts))

    def resolve(self, word: str) -> list[Draft]:
        found = super().resolve(word) or [draft for draft in self._only_by_name if draft.name == word]
        if not found and "@" in word:
            return self._told_apart.resolve(word)
        return (
            self._trtllm.resolve(word, found, super().resolve)
            if self._has_trtllm and "*" not in word
            else found
        )

    def variant(self, word: str) -> list[Draft]:
        """What FILE:WORD means: a variant of a recipe, a mode or server of a workload, or else a name."""
        pool = self.drafts if "*" in word else [*self.drafts, *self._only_by_name]
        found = [d for d in pool if any(matches(word, variant) for variant in d.variants)]
        return found or (self._trtllm.in_mode(word) if self._has_trtllm else []) or self.resolve(word)

    def unknown_variant(self, word: str) -> Problem:
        near = nearest(word, (v for draft in (*self.drafts, *self._only_by_name) for v in draft.variants), 3)
        return (
            self.unknown(word)._replace(fix=f"did you mean {' or '.join(near)}?")
            if near
            else self.unknown(word)
        )

    def unknown(self, word: str) -> Problem:
        reason = self._trtllm.empty.get(word) if self._has_trtllm else None
        return reason or super().unknown(word)
