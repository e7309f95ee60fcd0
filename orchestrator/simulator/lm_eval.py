"""`lm_eval`: asks a made-up task of the size of GSM8K, and writes the files that lm-eval 0.4 does.

Each question has a fixed difficulty. So the same model gives the same answers, and a worse one loses some.
"""

import hashlib
import json
import math
import random
import sys
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .benchmark_serving import follow
from .flags import read_flags, word
from .model import Workload
from .output import say
from .parameters import read_parameters

QUESTIONS = 1319
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread the difficulties evenly, however few are asked
_FILTERS = ("strict-match", "flexible-extract")


def main(arguments: list[str]) -> None:
    flags = read_flags("lm_eval", arguments)
    parameters = read_parameters()
    say(*parameters.marker_lines("client", "startup"), *parameters.marker_lines("client", "traffic"))
    model_args = json.loads(flags["model-args"][0])
    limit = float(word(flags, "limit", default="inf"))
    asked = math.ceil(QUESTIONS * limit) if limit < 1 else int(min(limit, QUESTIONS))
    load = Workload(
        input_tokens=64, output_tokens=8, requests=asked, concurrency=model_args["num_concurrent"]
    )
    _, outcomes = follow(urlsplit(model_args["base_url"]).netloc, load, "Requesting API: ")
    if any(outcome.error for outcome in outcomes):
        sys.exit("RuntimeError: Session is closed")  # it writes no result

    skill = parameters.accuracy * random.lognormvariate(0, parameters.noise / 10)
    right = [(number * _GOLDEN) % 1 < skill for number in range(asked)]
    task = Path(flags["tasks"][0]).name.removesuffix(".yaml")
    output = Path(flags["output-path"][0])
    now = time.strftime("%Y-%m-%dT%H-%M-%S.000000")
    results = _results(task, right, None if limit == math.inf else limit)
    output.with_name(f"{output.stem}_{now}.json").write_text(json.dumps(results, indent=2))
    samples = [_sample(number, name, one) for name in _FILTERS for number, one in enumerate(right)]
    lines = "".join(f"{json.dumps(sample)}\n" for sample in samples)
    output.with_name(f"samples_{task}_{now}.jsonl").write_text(lines)


def _results(task: str, right: list[bool], limit: float | None) -> dict[str, Any]:
    scores: dict[str, Any] = {"alias": task}
    share = sum(right) / len(right)
    for name in _FILTERS:
        scores[f"exact_match,{name}"] = share
        scores[f"exact_match_stderr,{name}"] = math.sqrt(share * (1 - share) / max(len(right) - 1, 1))
    return {
        "simulated": True,
        "results": {task: scores},
        "higher_is_better": {task: {"exact_match": True}},
        "n-samples": {task: {"original": QUESTIONS, "effective": len(right)}},
        "config": {"limit": limit},
        "task_hashes": {task: hashlib.sha256(f"{task} {len(right)}".encode()).hexdigest()},
    }


def _sample(number: int, filter_name: str, is_right: bool) -> dict[str, Any]:
    """Of the wrong answers, one in ten is empty, and one has no number to be found."""
    answer = str(number) if is_right else {0: "", 1: "I cannot say."}.get(number % 10, "-1")
    found = answer if answer.lstrip("-").isdigit() else "[invalid]"
    return {
        "doc_id": number,
        "resps": [[answer]],
        "filtered_resps": [found],
        "filter": filter_name,
        "exact_match": float(is_right),
    }
