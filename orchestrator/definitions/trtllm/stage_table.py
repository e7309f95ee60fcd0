"""TensorRT-LLM's table of stages, which says for each which shard of which test list it runs."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.errors import Problem

_COLUMNS = ("stage", "test_list", "shard", "shards", "gpus", "nodes")

_TEXT = r"""\s*["']([^"'\n]+)["']\s*"""
_NUMBER = r"\s*(\d{1,4})\s*"
_SIZES = rf"(?:,{_NUMBER})?(?:,{_NUMBER})?"
# "NAME": [PLATFORM, LIST, SHARD, SHARDS, GPUS, NODES]
_LISTED = re.compile(rf"""["']([\w.-]+)["']\s*:\s*\[{_TEXT},{_TEXT},{_NUMBER},{_NUMBER}{_SIZES}""")
# buildStageConfigs(NAME, PLATFORM, LIST, SHARDS, GPUS, NODES)
_GENERATED = re.compile(rf"buildStageConfigs\({_TEXT},{_TEXT},{_TEXT},{_NUMBER}{_SIZES}")


class StageRow(NamedTuple):
    """One stage of the table."""

    name: str
    test_list: str
    shard: int  # from 1
    shards: int
    gpus: int
    nodes: int

    @property
    def gpu(self) -> str:
        """The kind of machine, such as GB300 or DGX_B200."""
        return self.name.partition("-")[0]

    @property
    def when(self) -> str:
        """When it runs, which its name says."""
        if "-OnDemand-" in self.name:
            return "on-demand"
        return "post-merge" if "Post-Merge" in self.name else "pre-merge"


def rows_of_pipeline(groovy: str) -> Iterator[StageRow]:
    """The table's entries in L0_Test.groovy. The file is searched, never run."""
    code = re.sub(r"(?m)(^|\s)//.*$", "", groovy)
    code = re.sub(r"(?ms)^[ \t]*/\*.*?(\*/|\Z)", "", code)
    for name, _, test_list, shard, shards, gpus, nodes in _LISTED.findall(code):
        yield StageRow(name, test_list, int(shard), int(shards), int(gpus or 1), int(nodes or 1))
    for name, _, test_list, count, gpus, nodes in _GENERATED.findall(code):
        template = name if "{split}" in name else f"{name}-{{split}}"
        stated_total = re.search(r"\{split\}_of_(\d{1,4})", name)
        total = int(stated_total[1] if stated_total else count)
        for number in range(1, int(count) + 1):
            stage = template.replace("{split}", str(number))
            yield StageRow(stage, test_list, number, total, int(gpus or 1), int(nodes or 1))


def rows_of_tsv(text: str, file: str) -> tuple[list[StageRow], list[Problem]]:
    """The rows of stage-table.tsv, and an error for each that cannot be read."""
    reader = csv.DictReader(io.StringIO(text), dialect="excel-tab", restval="", strict=True)
    fix = f"give it the tab-separated columns {', '.join(_COLUMNS)}"
    rows = []
    problems = []
    try:
        for record in reader:
            cells = {column.strip(): cell.strip() for column, cell in record.items() if column is not None}
            name, test_list, *numbers = (cells.get(column, "") for column in _COLUMNS)
            if name and all(re.fullmatch("[1-9][0-9]{0,3}", number) for number in numbers):
                rows.append(StageRow(name, test_list, *map(int, numbers)))
            elif any(cells.values()) or None in record:  # None holds the cells beyond the header's
                problems.append(
                    Problem("this row of the stage table is incomplete", fix, file, reader.line_num)
                )
    except csv.Error as error:
        message = f"the stage table cannot be read from here on: {error}"
        problems.append(Problem(message, "check its quotation marks", file, reader.line_num + 1))
    return rows, problems
