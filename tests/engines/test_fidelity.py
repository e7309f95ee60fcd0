"""The settings that rule right answers out, in each engine's spelling."""

import pytest

from orchestrator.engines import fidelity
from orchestrator.model.stage import Case, Load, Role

FORCE = "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS"
SYNTHETIC = {"method": "mtp", "rejection_sample_method": "synthetic", "synthetic_acceptance_length": 2.5}


def found(case=None, **gen):
    roles = {"ctx": Role(1, 1), "gen": Role(1, 1, **gen)}
    keys = {
        "engine": "trtllm",
        "model": "org/dummy",
        "roles": roles,
        "loads": (Load(1, 8, 8),),
        **(case or {}),
    }
    shortcut = fidelity.shortcut(Case("a", **keys))
    return shortcut and shortcut.setting


@pytest.mark.parametrize(
    ("gen", "setting"),
    [
        ({"config": {"load_format": "dummy"}}, "gen.config.load_format"),
        ({"config": {"load_format": "DUMMY"}}, "gen.config.load_format"),
        ({"config": {"load-format": "dummy"}}, "gen.config.load-format"),
        ({"args": ("--load-format", "dummy")}, "gen.args"),
        ({"args": ("--load_format=dummy",)}, "gen.args"),
        ({"args": ("--override-engine-args", '{"load_format": "dummy"}')}, "gen.args"),
        ({"command": "vllm serve x --load-format \\\n dummy"}, "gen.command"),
        ({"command": "SGLANG_SIMULATE_ACC_LEN=$LENGTH sglang serve"}, "gen.command"),
        ({"env": {FORCE: "1"}}, f"gen.env.{FORCE}"),
        ({"env": {FORCE: "0.5"}}, f"gen.env.{FORCE}"),
        ({"env": {"SGLANG_SIMULATE_ACC_LEN": "2.99"}}, "gen.env.SGLANG_SIMULATE_ACC_LEN"),
        ({"config": {"speculative-config": SYNTHETIC}}, "gen.config.speculative-config"),
        (
            {"config": {"speculative-config": '{"rejection_sample_method":"synthetic"}'}},
            "gen.config.speculative-config",
        ),
        (
            {"config": {"disaggregation-transfer-backend": "fake"}},
            "gen.config.disaggregation-transfer-backend",
        ),
        ({"config": {"hf-overrides": {"num_hidden_layers": 4}}}, "gen.config.hf-overrides"),
        ({"config": {"load_format": "auto", "speculative_config": {"decoding_type": "MTP"}}}, None),
        ({"config": {"speculative-draft-load-format": "dummy"}}, None),
        ({"env": {FORCE: "0", "SGLANG_SIMULATE_ACC_LEN": "-1", "ENABLE_PERFECT_ROUTER": ""}}, None),
        ({"env": {FORCE: "0.0", "VLLM_RANDOMIZE_DP_DUMMY_INPUTS": "1"}}, None),
    ],
)
def test_a_roles_settings(gen, setting):
    assert found(**gen) == setting


@pytest.mark.parametrize(
    ("case", "setting"),
    [
        ({"engine": "mocker"}, "engine"),
        ({"mode": "gen_only"}, "benchmark.mode"),
        ({"mode": "gen_only_no_context"}, "benchmark.mode"),
        ({"env": {FORCE: "3"}}, f"env.{FORCE}"),
        ({"env": {FORCE: "3"}, "roles": {"agg": Role(1, 1, env={FORCE: "0"})}}, None),
        ({"mode": "ctx_only", "roles": {"agg": Role(1, 1)}}, None),
        ({"mode": "ctx_only", "roles": {"agg": Role(1, 1, args=("--load-format=dummy",))}}, "ctx.args"),
    ],
)
def test_a_cases_settings(case, setting):
    assert found(case) == setting
