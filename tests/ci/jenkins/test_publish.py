"""The files that the pipeline publishes."""

import csv
from pathlib import Path

import pytest

from orchestrator.ci.jenkins import publish
from orchestrator.ci.order import RESULTS, BuildOutcome
from orchestrator.model.result import Origin
from tests.support import results


@pytest.fixture
def plot(tmp_path, monkeypatch):
    """The name and the rows of the one plot that these measurements give."""
    monkeypatch.chdir(tmp_path)

    def plotted(*measurements):
        run = results.run(results.passed(measurements=measurements), origin=Origin(branch="main"))
        publish.write_outcome(BuildOutcome(0, result=run))
        (line,) = Path(RESULTS, "plots.txt").read_text().splitlines()
        name = line.split("\t")[0]
        return name, list(csv.reader(Path(RESULTS, "plots", name).read_text().splitlines()))

    return plotted


def test_a_sweep_keeps_the_plot_and_the_lines_that_earlier_releases_began(plot):
    name, rows = plot(results.measurement(100.5, concurrency=4), results.measurement(200.5, concurrency=8))
    assert name == "plot-872716d29ee77d4b.csv"
    assert rows == [["concurrency 4", "concurrency 8"], ["100.5", "200.5"]]


def test_loads_of_one_concurrency_get_a_line_each(plot):
    names = ["concurrency 4, input_tokens 128", "concurrency 4, input_tokens 8192", 'the "long" one']
    _, rows = plot(*(results.measurement(n + 0.5, concurrency=4, load=name) for n, name in enumerate(names)))
    assert rows == [names, ["0.5", "1.5", "2.5"]]
