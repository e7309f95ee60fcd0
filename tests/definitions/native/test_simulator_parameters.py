"""The simulator's parameters in a stage, which the schema checks, and in an artifact, which it cannot."""

import json

import pytest

from orchestrator.model.cluster import Cluster
from orchestrator.planning.host import Host
from orchestrator.planning.planner import plan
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


def test_a_parameter_keeps_its_written_form_in_the_series_but_not_for_the_simulator(folder):
    stage = folder.one(folder.stage('simulator: {noise: null, admission_window: 8.0, speedup: "1e6"}'))
    (load,) = plan(stage, Cluster("any"), Host.here(), simulate=True).cases[0].loads
    assert json.dumps(load.settings["simulator"], sort_keys=True) == (
        '{"admission_window": 8.0, "noise": null, "speedup": "1e6"}'
    )
    assert load.step.program.env["STAGECTL_SIMULATOR"] == (
        '{"input_tokens": 1000, "output_tokens": 100, "admission_window": 8, "speedup": 1000000}'
    )
