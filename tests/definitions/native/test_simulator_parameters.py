"""The simulator's parameters in a stage, which the schema checks, and in an artifact, which it cannot."""

import json

import pytest

from orchestrator.simulator.parameters import Parameters, read_parameters

WRONG = [
    ({"nois": 0.1}, "unknown key 'nois' in simulator"),
    ({"admission_window": 0}, "must be at least 1"),
    ({"admission_window": 1.5}, "must be a whole number"),
    ({"speedup": "fast"}, "must be a number"),
    ({"speedup": 0}, "must be above 0"),
    ({"noise": 5}, "must be at most 1"),
    ({"fill": "block"}, "cannot be 'block'"),
    ({"markers": [{"role": "gen"}]}, "lacks 'line'"),
]


@pytest.fixture
def artifact(tmp_path, monkeypatch):
    monkeypatch.setenv("STAGECTL_ARTIFACT", str(tmp_path))
    return tmp_path / "simulator.json"


@pytest.mark.parametrize(("values", "cause"), WRONG)
def test_a_wrong_parameter_in_a_stage_is_refused_before_a_run(folder, values, cause):
    (problem,) = folder.problems(folder.stage(f"simulator: {json.dumps(values)}"))
    assert (problem.severity, problem.line) == ("error", 15)
    assert cause in problem.message


@pytest.mark.parametrize("values", [values for values, _ in WRONG])
def test_a_wrong_parameter_in_an_artifact_is_named(artifact, capfd, values):
    artifact.write_text(json.dumps(values))
    with pytest.raises(SystemExit):
        read_parameters()
    printed = "".join(capfd.readouterr())
    assert str(artifact) in printed
    assert next(iter(values)) in printed


def test_the_artifact_wins_over_the_stage(artifact, monkeypatch):
    monkeypatch.setenv("STAGECTL_SIMULATOR", json.dumps({"speedup": 5, "noise": 0.5}))
    artifact.write_text(json.dumps({"noise": 0, "speedup": None}))
    assert read_parameters() == Parameters(speedup=5, noise=0)
