"""The settings of UCX, NCCL, PMIx and OpenMP that the ranks really had.

They shape a figure, and may come from the submitter's shell, an image or a hook, none of which a plan shows.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Mapping, Sequence

_RECORDED = re.compile(r"(UCX|NCCL|PMIX|OMP)_\w+", re.ASCII)
# What names one job, rank or node, and would make any two runs differ.
_OF_ONE_JOB = re.compile(
    r"PMIX_(RANK|ID|NAMESPACE|HOSTNAME|SERVER_|SYSTEM_TMPDIR|\w+_BASE_PATH|\w+_FAILED)"
    r"|NCCL_(COMM_ID|HOSTID)|\w+_(DEBUG|DUMP|LOG)_FILE"
)
_SECRET = re.compile(r"TOKEN(?!S)|SECRET|PASSW|CREDENTIAL|APIKEY|_(KEY|PASS|AUTH)$", re.IGNORECASE)
_UNSET = "(unset)"


def of_rank(assignments: Iterable[str]) -> dict[str, str]:
    """The variables worth keeping among a rank's, each of which is given as NAME=VALUE."""
    kept = {}
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        if _RECORDED.fullmatch(name) and not _OF_ONE_JOB.match(name) and not _SECRET.search(name):
            kept[name] = value
    return kept


def merged(ranks: Sequence[tuple[str, Mapping[str, str]]]) -> dict[str, str]:
    """One value for each variable, from the role and the variables of each rank.

    Where the ranks differ, the value names each role's, as in "ctx: rc; gen: rc | tcp".
    """
    names = {name for _, variables in ranks for name in variables}
    return {name: _value(name, ranks) for name in sorted(names)}


def _value(name: str, ranks: Sequence[tuple[str, Mapping[str, str]]]) -> str:
    by_role = collections.defaultdict(set)
    for role, variables in ranks:
        by_role[role].add(variables.get(name, _UNSET))
    values = set().union(*by_role.values())
    if len(values) == 1:
        return str(values.pop())
    return "; ".join(f"{role}: {' | '.join(sorted(by_role[role]))}" for role in sorted(by_role))
