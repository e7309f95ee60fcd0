"""Which figure of which load a study judges."""

import pytest

from orchestrator.errors import UserError
from orchestrator.model.stage import Case, Gate, Hardware, Load, Role, Stage
from orchestrator.studies.stage_under_test import Criterion, choose_criterion

RATE = "output_tokens_per_s"
SWEEP = (Load(4, 128, 16), Load(64, 128, 16))
LENGTHS = (Load(4, 128, 16, name="short"), Load(4, 8192, 16, name="long"), Load(1, 128, 16))


def stage(loads, *gates):
    case = Case("case", "trtllm", "model", {"agg": Role(1, 1)}, loads, gates=gates)
    return Stage("stage", Hardware("GB300", 4), (case,))


def test_the_default_is_the_first_blocking_gate_at_the_highest_concurrency():
    gates = (Gate("mean_ttft_ms", advisory=True), Gate(RATE, 1000, 0.1))
    assert choose_criterion(stage(SWEEP, *gates)) == Criterion(RATE, 64, 0.1, 900)


def test_a_gate_without_tolerance_keeps_its_own_limit():
    assert choose_criterion(stage(SWEEP, Gate(RATE, 1000, 0))) == Criterion(RATE, 64, 0.05, 1000)


@pytest.mark.parametrize(
    ("gates", "chosen", "judged"),
    [
        ((), {"load": "long"}, (4, "long")),
        ((), {"concurrency": 1}, (1, None)),
        ((Gate(RATE, load="short"),), {}, (4, "short")),
        ((Gate(RATE, load="short"), Gate(RATE, load="long")), {"load": "long"}, (4, "long")),
    ],
)
def test_a_load_is_chosen_by_its_name_or_by_its_gate(gates, chosen, judged):
    criterion = choose_criterion(stage(LENGTHS, *gates), **chosen)
    assert (criterion.concurrency, criterion.load) == judged


@pytest.mark.parametrize(
    ("chosen", "complaint"),
    [
        ({}, "2 loads run concurrency 4"),
        ({"concurrency": 4}, "short long"),
        ({"load": "long", "metric": "mean_device_step_ms"}, "never gives mean_device_step_ms"),
        ({"load": "lang"}, "use one of short long 'concurrency 1'"),
        ({"load": "long", "concurrency": 1}, "the load 'long' does not run concurrency 1"),
    ],
)
def test_no_load_is_guessed(chosen, complaint):
    with pytest.raises(UserError, match=complaint):
        choose_criterion(stage(LENGTHS), **chosen)
