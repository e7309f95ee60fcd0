"""Settings with which servers give up right answers for a steadier or cheaper measurement.

What such servers say means nothing, so no check reads it and no evaluation scores it. One table serves all
engines, since `engine: command` can start any of them.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from orchestrator.engines.objections import role_key
from orchestrator.model.stage import Case

_DUMMY = "the weights are not the model's"
_FORCED = "draft tokens are accepted whether right or wrong"
_ROUTED = "tokens go to experts that the model did not choose"
_NO_PREFILL = "the KV cache does not come from the prompt"
_FEWER_LAYERS = "layers of the model are left out"
_MOCKED = "the mocker makes up its tokens"
_FULL_BATCH = "GEN decodes only a full batch"

# Each takes effect unless it is empty, 0, negative or false.
VARIABLES = {
    "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS": _FORCED,
    "SGLANG_SIMULATE_ACC_LEN": _FORCED,
    "SIMULATE_ACC_LEN": _FORCED,  # SGLang's earlier name
    "ENABLE_PERFECT_ROUTER": _ROUTED,
    "VLLM_MOE_ROUTING_SIMULATION_STRATEGY": _ROUTED,
    "SGLANG_SIMULATE_UNIFORM_EXPERTS": _ROUTED,
    "SGLANG_SIMULATE_ROUND_ROBIN_EXPERTS": _ROUTED,
    "TLLM_OVERRIDE_LAYER_NUM": _FEWER_LAYERS,
    "TRTLLM_DISAGG_BENCHMARK_GEN_ONLY": _NO_PREFILL,
}
_IS_ON = r"""=["']?(?!false|-|0\.?0*(?![\w.]))[\w.$]"""
# Searched in the text of a setting, so that they are found in a flag, in a nested key and in JSON alike.
_SETTINGS = {
    r"(?<!draft.)load.format\W+(dummy|1\b)": _DUMMY,  # TensorRT-LLM also takes the number
    r"rejection.sample.method\W+synthetic": _FORCED,  # vLLM
    r"spec-decode-acceptance-(length|rate)": _FORCED,  # ATOM
    r"ep.dispatch.algorithm\W+fake": _ROUTED,
    r"disaggregation.transfer.backend\W+fake|DecodeBenchConnector": _NO_PREFILL,
    r"num_hidden_layers\W+\d": _FEWER_LAYERS,
    r"dynamo\.mocker": _MOCKED,
    **{rf"\b{name}{_IS_ON}": why for name, why in VARIABLES.items()},
}
# How engines print such a setting as they start. So it shows even if it lies in a file of the user's.
IN_LOGS = {
    r"\bload_format\W+(LoadFormat\.DUMMY|dummy)\b": _DUMMY,
    r"\brejection_sample_method\W+synthetic\b": _FORCED,
}
_ONLY_FOR_THE_LOAD = {
    r"cp.type\W+helix": "with Helix, a prompt of fewer blocks than ranks can end the worker",
    rf"\bTLLM_BENCHMARK_REQ_QUEUES_SIZE{_IS_ON}": _FULL_BATCH,
}


class Shortcut(NamedTuple):
    """A setting that rules right answers out."""

    setting: str  # its dotted path in the stage file
    why: str

    def __str__(self) -> str:
        return f"{self.why} ({self.setting})"


def shortcut(case: Case) -> Shortcut | None:
    """What rules out right answers in a case, if anything. A resolved case has the profile's `env` too."""
    if case.engine == "mocker":
        return Shortcut("engine", _MOCKED)
    if case.mode == "gen_only_no_context":
        return Shortcut("benchmark.mode", _NO_PREFILL)
    if case.mode == "gen_only":
        return Shortcut("benchmark.mode", _FULL_BATCH)
    return _first_among(case, _SETTINGS)


def why_wrong(text: str) -> str | None:
    """Why a text from outside the stage rules right answers out, such as an inherited NAME=VALUE."""
    return next((why for pattern, why in _SETTINGS.items() if re.search(pattern, text, re.IGNORECASE)), None)


def against_short_requests(case: Case) -> Shortcut | None:
    """What keeps the servers from taking a few short requests, though their answers would be right."""
    return _first_among(case, _ONLY_FOR_THE_LOAD)


def _first_among(case: Case, table: Mapping[str, str]) -> Shortcut | None:
    any_of_them = re.compile("|".join(table), re.IGNORECASE)
    for setting, text in _settings(case):
        if any_of_them.search(text):
            reasons = (why for pattern, why in table.items() if re.search(pattern, text, re.IGNORECASE))
            return Shortcut(setting, next(reasons))
    return None


def _settings(case: Case) -> Iterator[tuple[str, str]]:
    """The path and the text of each setting that reaches a worker."""
    for name, role in case.roles.items():
        key = role_key(case, name)
        for variable, value in {**case.env, **role.env}.items():
            yield (
                f"{key}.env.{variable}" if variable in role.env else f"env.{variable}",
                f"{variable}={value}",
            )
        for option, value in role.config.items():
            yield f"{key}.config.{option}", f"{option}={json.dumps(value, default=str)}"
        yield f"{key}.args", " ".join(role.args)
        yield f"{key}.command", role.command or ""
    yield "setup", case.setup or ""  # it may export a variable for the later steps
