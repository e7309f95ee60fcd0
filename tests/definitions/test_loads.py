"""The names of loads, the gates that name one, and how many a stage may have."""

import pytest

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


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("{nois: 0.1}", "unknown key 'nois' in simulator"),
        ("{admission_window: 0}", "must be at least 1"),
        ("{speedup: fast}", "must be a number"),
        ("{noise: 5}", "must be at most 1"),
        ("{fill: block}", "cannot be 'block'"),
        ("{markers: [{role: decode, line: x}]}", "cannot be 'decode'"),
    ],
)
def test_the_simulator_s_parameters_are_checked_before_a_run(folder, setting, cause):
    (problem,) = folder.problems(folder.stage(f"simulator: {setting}"))
    assert (problem.severity, problem.line) == ("error", 15)
    assert cause in problem.message
