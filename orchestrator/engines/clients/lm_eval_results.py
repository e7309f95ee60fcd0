"""Reading what lm-eval wrote: one score for its task or group, and what became of each question.

It exits 0 with a score of 0, with empty answers, and even when it could not save its result.
"""

from __future__ import annotations

import collections
import io
import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator import files
from orchestrator.engines.api import ClientReport, count, figure
from orchestrator.model.metrics import ACCURACY, EMPTY_ANSWERS, INVALID_ANSWERS, SAMPLES
from orchestrator.model.plan import LoadPlan

OUTPUT = "results.json"  # lm-eval adds the time to this name, and writes the samples beside it
_LARGEST = 64 * 2**20  # bytes, of the result and of one sample
_INVALID = "[invalid]"  # what a filter gives where it finds no answer
# The settings of a task that shape its score, and that the hash of its prompts does not cover.
_SCORING_KEYS = ("output_type", "generation_kwargs", "filter_list", "metric_list", "repeats")
_FUNCTION = re.compile(r"<function (\S+) at 0x[0-9a-f]+>")  # its address differs in each run


class _Score(NamedTuple):
    key: str  # METRIC,FILTER
    value: float
    others: list[str]  # the keys that were not chosen


def read(folder: Path, load: LoadPlan) -> ClientReport:
    """The score of a load. Raises OSError or ValueError where lm-eval left none."""
    path = max(folder.glob("results_*.json"), default=folder / OUTPUT)
    with files.open_plain(path) as file:
        data = json.loads(file.read(_LARGEST))
    counts = _section(data, "n-samples")
    planned = {task: _planned(load, data, _count(counts, task, "original")) for task in counts}
    scored = {task: _count(counts, task, "effective") for task in counts}
    if not any(scored.values()):
        raise ValueError("it scored no sample")
    score = _score(data, scored, load.score)
    answers: collections.Counter[str] = collections.Counter()
    flaws = []
    for task in scored:
        samples = path.with_name(f"samples_{task}{path.stem.removeprefix('results')}.jsonl")
        of_task = collections.Counter(_answers(samples, score.key.partition(",")[2]))
        if not scored[task] == planned[task] == of_task.total():
            found = f"{scored[task]} were scored and {of_task.total()} logged"
            flaws.append(f"{task:.80} has {planned[task]} samples, of which {found}")
        answers += of_task
    if answers["empty"] >= sum(scored.values()):  # as a baseline, its 0 would let every later run pass
        flaws.append("every answer is empty, as when a model thinks beyond the task's max_gen_toks")
    metrics = {
        ACCURACY: score.value,
        SAMPLES: sum(scored.values()),
        EMPTY_ANSWERS: answers["empty"],
        INVALID_ANSWERS: answers["invalid"],
    }
    return ClientReport(
        path,
        succeeded=sum(scored.values()),
        input_tokens=None,
        output_tokens=None,
        metrics=metrics,
        flaws=tuple(flaws[:3]),
        planned=sum(planned.values()),
        summary=_summary(score, answers),
        workload=_workload(data, score.key),
    )


def _section(data: Any, *keys: str) -> dict[str, Any]:
    """The mapping under these keys, or an empty one."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def _count(counts: Mapping[str, Any], task: str, key: str) -> int:
    number = count(_section(counts, task).get(key))
    if number is None or "/" in task:  # its name is a part of a file's
        raise ValueError(f"it has no count of samples for {task!r:.80}")
    return number


def _planned(load: LoadPlan, data: Any, original: int) -> int:
    """How many of a task's samples were to be scored. A --limit in `args` may also be a share."""
    limit = load.samples or figure(_section(data, "config").get("limit")) or original
    return min(original, math.ceil(original * limit) if limit < 1 else int(limit))


def _score(data: Any, scored: Mapping[str, int], wanted: str | None) -> _Score:
    """The score that the load names, or else the first that the task lists."""
    scores = _scores(data, scored)
    for key, value in scores.items():
        if wanted in (None, key, *key.split(",")):
            return _Score(key, value, [other for other in scores if other != key])
    if not scores:
        raise ValueError("it has no score from 0 to 1 that all its tasks share and of which more is better")
    raise ValueError(f"it has no score {wanted!r}; set benchmark.score to one of {_listed(list(scores))}")


def _scores(data: Any, scored: Mapping[str, int]) -> dict[str, float]:
    """Each score that all tasks have, in the first task's order.

    That of several tasks is their group's own, where it has one, and else the mean over all samples.
    """
    of_group = _section(data, "groups", _top_group(data))
    scores = {}
    for key in _section(data, "results", next(iter(scored))):
        values = [_share(data, task, key) for task in scored]
        if None in values:
            continue
        total = sum((value or 0) * samples for value, samples in zip(values, scored.values(), strict=True))
        stated = figure(of_group.get(key))
        scores[key] = round(total / sum(scored.values()), 12) if stated is None or stated > 1 else stated
    return scores


def _share(data: Any, task: str, key: str) -> float | None:
    """A task's figure, if it can be an accuracy. A perplexity, a BLEU score and a standard error cannot."""
    metric, comma, _ = key.partition(",")
    value = figure(_section(data, "results", task).get(key))
    is_loss = _section(data, "higher_is_better", task).get(metric) is False
    if not comma or metric.endswith("_stderr") or is_loss or value is None or value > 1:
        return None
    return value


def _top_group(data: Any) -> str:
    """The one group that holds all tasks, or "" where there is none."""
    members = _section(data, "group_subtasks")
    inner = [name for names in members.values() if isinstance(names, list) for name in names]
    tops = [name for name in _section(data, "results") if name not in inner]
    return tops[0] if len(tops) == 1 else ""


def _answers(path: Path, filter_name: str) -> Iterator[str]:
    """For each of a task's samples under that filter: whether its answer was empty, invalid or given."""
    try:
        file = io.BufferedReader(files.open_plain(path))
    except FileNotFoundError:
        return
    with file:
        while line := file.readline(_LARGEST):
            sample = _section(json.loads(line))
            if sample.get("filter", filter_name) != filter_name:
                continue
            if not any(text.strip() for text in _texts(sample.get("resps"))):
                yield "empty"
            elif _INVALID in _texts(sample.get("filtered_resps")):
                yield "invalid"
            else:
                yield "given"


def _texts(value: Any) -> list[str]:
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [] if value is None else [str(value)]


def _summary(score: _Score, answers: Mapping[str, int]) -> str:
    told = (
        f"{answers['empty']} answers were empty and {answers['invalid']} invalid; accuracy is {score.key:.80}"
    )
    return f"{told}, and not {_listed(score.others)}" if score.others else told


def _listed(keys: list[str]) -> str:
    return " or ".join(f"{key:.80}" for key in keys[:6])


def _workload(data: Any, key: str) -> dict[str, str]:
    """What the task's name stood for: its questions and answers, and the way in which they are scored."""
    scoring = {
        task: [_section(data, "configs", task).get(setting) for setting in _SCORING_KEYS]
        for task in _section(data, "n-samples")
    }
    return {
        "score": key[:200],
        "questions": files.digest(_section(data, "task_hashes"))[:16],
        "scoring": files.digest(_FUNCTION.sub(r"\1", json.dumps(scoring, sort_keys=True)))[:16],
    }
