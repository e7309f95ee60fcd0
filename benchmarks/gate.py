"""False alarms and detection of the history gate, beside TensorRT-LLM's rule: python -m benchmarks gate

$CORPUS_DIR/series holds public benchmark series (mozilla/, mongodb/, tigerbeetle/, changes.tsv).
Without it, only the synthetic series are scored.
"""

import csv
import json
import math
import os
import random
import statistics
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from orchestrator.model.metrics import METRICS
from orchestrator.model.result import Point
from orchestrator.model.stage import Gate
from orchestrator.statistics.baseline import Scale, replayed
from orchestrator.verdicts.gates.decide import BranchHistory, decide

EARLIER = 20
DAY = 86400
THROUGHPUT, LATENCY = "output_tokens_per_s", "mean_e2el_ms"


class Series(NamedTuple):
    name: str
    metric: str
    points: list
    changes: tuple = ()

    @property
    def noise(self):
        return statistics.stdev(math.log(point.value) for point in self.points)


def daily(values):
    return [Point(value, index * DAY) for index, value in enumerate(values)]


def real_series(folder):
    with (folder / "changes.tsv").open() as table:
        listed = {row["file"]: row["change_indexes"] or "" for row in csv.DictReader(table, delimiter="\t")}
    for path in sorted(folder.glob("*/*.json")):
        name, data = path.relative_to(folder).as_posix(), json.loads(path.read_text())
        changes = tuple(int(index) for index in listed.get(name, "").split(",") if index)
        if isinstance(data, list):
            yield Series(name, THROUGHPUT, daily(data), changes)
        else:
            runs = sorted(data["test_runs"], key=lambda run: run[2])
            yield Series(name, LATENCY, [Point(run[3], run[2]) for run in runs], changes)


def synthetic_series(length=400):
    """Shapes that the real series have few of. None of them changes."""
    draw = random.Random(1)
    shapes = {
        **{f"normal, {n}%": lambda n=n: draw.gauss(0, n / 100) for n in (1, 2, 2.5, 5)},
        "heavy tails": lambda: draw.gauss(0, 0.008) / math.sqrt(draw.gammavariate(1.5, 2) / 3),
        "3% of runs 15% slow": lambda: draw.gauss(0, 0.005) - 0.16 * (draw.random() < 0.03),
        "10% of runs halved": lambda: draw.gauss(0, 0.01) - 0.69 * (draw.random() < 0.1),
        "two modes, 8% apart": lambda: draw.gauss(0, 0.005) - 0.08 * (draw.random() < 0.3),
    }
    for name, log in shapes.items():
        yield Series(name, THROUGHPUT, daily(1000 * math.exp(log()) for _ in range(length)))


def ours(earlier, metric):
    history = BranchHistory("main", replayed(earlier, Scale(metric)), own_run=True)
    return lambda value: decide(Gate(metric), value, history).decision == "regressed"


def theirs(threshold):
    """The 95th percentile of the best side, of daily means smoothed over three days."""

    def rule(earlier, metric):
        days = defaultdict(list)
        for point in earlier:
            days[point.time // DAY].append(point.value)
        means = [statistics.fmean(values) for values in days.values()]
        smooth = [statistics.fmean(means[max(0, day - 2) : day + 1]) for day in range(len(means))]
        cuts = statistics.quantiles(smooth, n=20, method="inclusive") if len(smooth) > 1 else smooth
        if METRICS[metric].higher_is_better:
            return lambda value: value < cuts[-1] * (1 - threshold)
        return lambda value: value > cuts[0] * (1 + threshold)

    return rule


RULES = {"stagectl": ours, "TensorRT-LLM 5%": theirs(0.05), "TensorRT-LLM 10%": theirs(0.10)}


def score(series, rule):
    """Shares of false alarms and of 10% losses caught, where no listed change lies among the 21 points."""
    worse = 0.9 if METRICS[series.metric].higher_is_better else 1.1
    alarms, caught = [], []
    for index in range(EARLIER, len(series.points)):
        if not any(index - EARLIER < change <= index for change in series.changes):
            regressed = rule(series.points[index - EARLIER : index], series.metric)
            alarms.append(regressed(series.points[index].value))
            caught.append(regressed(series.points[index].value * worse))
    return statistics.fmean(alarms), statistics.fmean(caught)


def means(all_series, scores):
    """Alarms over every series, and detection over those with less than 3% of noise."""
    quiet = [caught for series, (_, caught) in zip(all_series, scores, strict=True) if series.noise < 0.03]
    return statistics.fmean(alarms for alarms, _ in scores), statistics.fmean(quiet)


def accuracy(title, all_series):
    scores = [[score(series, rule) for series in all_series] for rule in RULES.values()]
    rows = [
        (f"{one.name:30}{one.noise:7.1%}", [its[i] for its in scores]) for i, one in enumerate(all_series)
    ]
    rows.append(("mean (caught: noise under 3%)", [means(all_series, its) for its in scores]))
    print(f"{title:30}{'noise':>7}" + "".join(f"{name:>19}" for name in RULES))
    print(" " * 37 + f"{'alarms':>11}{'caught':>8}" * len(RULES))
    for name, pairs in rows:
        print(f"{name:37}" + "".join(f"{alarms:11.2%}{caught:8.1%}" for alarms, caught in pairs))
    print()


if __name__ == "__main__":
    real = Path(os.environ.get("CORPUS_DIR", "corpus")) / "series"
    if real.is_dir():
        accuracy("Real series", list(real_series(real)))
    else:
        print(f"No real series in {real}.\n")
    accuracy("Synthetic series", list(synthetic_series()))
