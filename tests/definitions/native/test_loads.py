"""The names of loads, the gates that name one, and how many a stage may have."""

import pytest

from orchestrator import places
from orchestrator.definitions.catalogue import Catalogue

LOADS = """\
benchmark:
  - {name: short, concurrency: [4, 8], input_tokens: 128, output_tokens: 16}
  - {name: 8192, concurrency: 4, input_tokens: 8192, output_tokens: 16}
  - {concurrency: 2, input_tokens: 128, output_tokens: 16}
"""


def stage_with(folder, more):
    """Its `benchmark` is on line 14."""
    return folder.write("loads.yaml", folder.text.partition("benchmark:")[0] + more)


def test_a_benchmark_gives_its_name_to_its_loads(folder):
    (case,) = folder.one(stage_with(folder, LOADS)).cases
    assert [load.name for load in case.loads] == ["short", "short", "8192", None]


@pytest.mark.parametrize("name", ["short", "short, concurrency 8", "8192", "concurrency 2"])
def test_a_gate_may_name_a_load_by_its_given_or_its_unique_name(folder, name):
    (case,) = folder.one(stage_with(folder, f"{LOADS}gate:\n  load: {name}\n")).cases
    assert [gate.load for gate in case.gates] == [name]


@pytest.mark.parametrize(
    ("gate", "message", "fix"),
    [
        ("{load: shrot}", "names the load 'shrot'", "did you mean 'short'? The loads are 'short', '8192', "),
        ("{load: short, concurrency: 2}", "which the load 'short' does not run", "[4, 8]"),
        ("{concurrency: 3}", "which the benchmark does not run", "[2, 4, 8]"),
    ],
)
def test_a_gate_that_would_judge_no_load_is_refused(folder, gate, message, fix):
    (problem,) = folder.problems(stage_with(folder, f"{LOADS}gate: {gate}\n"))
    assert (problem.severity, problem.line) == ("error", 18)
    assert message in problem.message
    assert fix in problem.fix


def test_set_finds_a_load_by_its_name(folder):
    sets = ["benchmark.short.rounds=3", "benchmark.8192.rounds=5"]
    (case,) = folder.one(stage_with(folder, LOADS), sets=sets).cases
    assert [load.rounds for load in case.loads] == [3, 3, 5, 1]


def numbers(count):
    return list(range(1, count + 1))


@pytest.mark.parametrize(
    ("more", "sets", "limit"),
    [
        ("", [f"benchmark.concurrency={numbers(1001)}"], "1,001 loads"),
        ("cases: [{selector: a}, {selector: b}]", [f"benchmark.concurrency={numbers(600)}"], "1,200 loads"),
        (f"gate: {[{}] * 501}", [], "the limit is 500"),
        (
            f"evidence: {[{'name': n, 'role': 'gen', 'log': 'x'} for n in numbers(201)]}",
            [],
            "the limit is 200",
        ),
        (f"mounts: {numbers(1000)}\nmatrix: {{benchmark.rounds: {numbers(1000)}}}", [], "200,000 settings"),
        (f"matrix: {{mounts: [{numbers(1000)}], benchmark.rounds: {numbers(1000)}}}", [], "200,000 settings"),
        (f"mounts: {numbers(2000)}\ncases: {[{}] * 200}", [], "200,000 settings"),
        (f"mounts: {numbers(20_000)}", [], "the limit of 10,000"),
    ],
    ids=["concurrencies", "over-all-cases", "gates", "rules", "matrix", "axis", "cases", "any-list"],
)
def test_a_list_past_its_limit_is_refused(folder, more, sets, limit):
    (problem,) = folder.problems(folder.stage(more), sets=sets)
    assert problem.severity == "error"
    assert limit in problem.message


def test_a_stage_may_have_as_many_loads_as_the_limit(folder):
    (case,) = folder.one(folder.stage(), sets=[f"benchmark.concurrency={numbers(1000)}"]).cases
    assert len(case.loads) == 1000


def test_the_largest_matrix_of_the_reference_stage_is_within_the_limits(folder):
    base = places.shipped("stages") / "gb300/deepseek-r1-128k8k.yaml"
    file = folder.write(
        "a.yaml", f"extends: {base}\nname: a\nmatrix: {{benchmark.rounds: {numbers(1000)}}}\n"
    )
    assert len(Catalogue(file).drafts) == 1000
