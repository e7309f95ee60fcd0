"""InferenceX's AgentX replay, which is nearly every `custom` benchmark of its recipes."""

from __future__ import annotations

from orchestrator.definitions.foreign_settings import ForeignSection
from orchestrator.definitions.native.tree import Map, merge, text_at
from orchestrator.definitions.srt.surroundings import variable

_SCRIPT = "/benchmarks/multi_node/agentic_srt.sh"
# InferenceX's workflow exports these. Without one of the first, the script ends once the model is loaded.
_REQUIRED = ("MODEL", "MODEL_PREFIX", "FRAMEWORK", "PRECISION", "CONC", "DURATION", "KV_OFFLOADING")
_OPTIONAL = ("CONC_LIST", "WEKA_LOADER_OVERRIDE", "AIPERF_EXPERIMENTAL_FAST")


def is_started_by(command: str) -> bool:
    """Whether a command does nothing but run the replay."""
    words = command.split()
    return len(words) == 2 and words[0] == "bash" and words[1].endswith(_SCRIPT)


def with_settings(load: Map, top: ForeignSection) -> Map:
    """The load with the caller's variables for the replay, so that another load is another series."""
    env = Map(load["env"])
    for name in (*_REQUIRED, *_OPTIONAL):
        if name not in env and (value := variable(top, name)):
            env[name] = value
    env.setdefault("RESULT_FILENAME", "agentx")  # the caller's names one run, and shapes no figure
    needs = [*(load.get("needs") or ()), *(f"${name}" for name in _REQUIRED if name not in env)]
    stated = (text_at(env, "CONC_LIST") or text_at(env, "CONC")).split()
    concurrency = max((int(word) for word in stated if word.isdecimal() and len(word) < 7), default=1)
    return merge(load, {"env": env, "needs": needs or None, "concurrency": concurrency})
