"""Where a load's prompts come from, and whether a server may have seen them before."""

from __future__ import annotations

from collections.abc import Mapping

from orchestrator.engines import arguments
from orchestrator.model.stage import Case, Load, Role

# Flags of any client that take the prompts from elsewhere, or spread their lengths in another way.
_OTHER_PROMPTS = (
    *("dataset-name", "dataset-path", "input-file", "public-dataset", "custom-dataset-type", "config"),
    *("random-range-ratio", "random-corpus-style", "seq-dist", "sequence-distribution"),
    *("isl-stddev", "prompt-input-tokens-stddev", "synthetic-input-tokens-stddev"),
)
_PREFIX_FLAGS = (
    *("random-prefix-len", "prefix-prompt-length", "prompt-prefix-length", "shared-system-prompt-length"),
)


def are_random(load: Load) -> bool:
    """Whether the client makes them up, in the lengths that the load states."""
    return not load.dataset and arguments.given(load.args).keys().isdisjoint(_OTHER_PROMPTS)


def share_a_prefix(load: Load) -> bool:
    """Whether the load's `args` ask for that."""
    given = arguments.given(load.args)
    return any(given.get(flag, "0") != "0" for flag in _PREFIX_FLAGS)


def must_be_fresh(load: Load) -> bool:
    """Whether none may have been sent before. A load with a shared prefix is there to find it cached."""
    return not (load.reuse_prompts or share_a_prefix(load))


def position(case: Case, load: Load) -> int:
    """How many loads run before this one. Two loads may be equal, so it goes by identity."""
    return next(index for index, other in enumerate(case.loads) if other is load)


def may_be_cached(case: Case) -> bool:
    """Whether any worker may answer a repeated prompt from its prefix cache. By default, all engines do."""
    return not all(map(_has_cache_off, case.roles.values()))


def _has_cache_off(role: Role) -> bool:
    kv_cache = role.config.get("kv_cache_config")
    return bool(
        (isinstance(kv_cache, Mapping) and kv_cache.get("enable_block_reuse") is False)
        or arguments.setting(role, "disable-radix-cache") is True
        or arguments.setting(role, "enable-prefix-caching") is False
        or arguments.setting(role, "no-enable-prefix-caching") is True
    )
