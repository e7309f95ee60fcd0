"""The model's parameters, from the stage and the artifact."""

import json
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

from .output import refuse

ROLES = ("ctx", "gen", "agg", "frontend", "client")
MAY_BE_ZERO = ("load_s", "prefill_step_ms", "consensus_wait_ms", "decode_request_ms")
WHOLE = ("admission_window", "ctx_cache_tokens", "input_tokens", "output_tokens")


class Parameters(NamedTuple):
    """docs/simulator.md says what each one means."""

    speedup: float = 1000
    load_s: float = 0.2
    noise: float = 0
    prefill_tokens_per_s: float = 6385
    prefill_step_ms: float = 10
    consensus_wait_ms: float = 0
    ctx_cache_tokens: int | None = None
    admission_window: int = 8
    transfer_tokens_per_s: float = 12950
    decode_step_ms: float = 10
    decode_request_ms: float = 0.25
    acceptance: float = 0.8
    fill: str = "gate"
    input_tokens: int = 1024
    output_tokens: int = 1024
    markers: tuple[dict[str, Any], ...] = ()

    def marker_lines(self, role: str, at: str, rank: int = 0) -> list[str]:
        return [
            marker["line"]
            for marker in self.markers
            if (marker["role"], marker.get("at", "startup")) == (role, at)
            and rank in marker.get("ranks", [rank])
        ]


def read_parameters() -> Parameters:
    values = _checked(_parse(os.environ.get("STAGECTL_SIMULATOR") or "{}", "the stage"), "the stage")
    artifact = os.environ.get("STAGECTL_ARTIFACT")
    if artifact and (file := Path(artifact, "simulator.json")).exists():
        values |= _checked(read_mapping(file), str(file))
    return Parameters(**values)


def read_mapping(file: Path) -> dict[str, Any]:
    try:
        return _parse(file.read_bytes(), str(file))
    except OSError as error:
        refuse(f"cannot read {file}: {error.strerror}")


def _parse(text: str | bytes, source: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError as error:
        refuse(f"{source}: expected JSON: {error}")
    if not isinstance(value, dict):
        refuse(f"{source}: expected a JSON object")
    return value


def _checked(values: dict[str, Any], source: str) -> dict[str, Any]:
    try:
        return {name: _value(name, value) for name, value in values.items() if value is not None}
    except ValueError as error:
        refuse(f"{source}: {error}")


def _value(name: str, value: Any) -> Any:
    if name not in Parameters._fields:
        from difflib import get_close_matches

        near = get_close_matches(name, Parameters._fields, 1)
        hint = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(Parameters._fields)}"
        raise ValueError(f"unknown parameter {name!r}; {hint}")
    if name == "fill":
        valid, wanted = value in ("gate", "blocking"), "gate or blocking"
    elif name == "markers":
        valid = isinstance(value, list) and all(map(_is_marker, value))
        wanted = f"a list of {{role: {'|'.join(ROLES)}, line: TEXT, at: startup|traffic, ranks: [N]}}"
    else:
        return _number(name, value)
    if not valid:
        raise ValueError(f"{name} must be {wanted}, not {value!r}")
    return value


def _number(name: str, value: Any) -> float:
    try:
        number = float(str(value))  # YAML 1.1 reads 1e6 as text
    except ValueError:
        number = math.nan
    if name in WHOLE:
        valid, wanted = number >= 1 and number.is_integer(), "a whole number from 1"
    elif name in ("noise", "acceptance"):
        valid, wanted = 0 <= number <= 1, "a number from 0 to 1"
    elif name in MAY_BE_ZERO:
        valid, wanted = 0 <= number < math.inf, "a number from 0"
    else:
        valid, wanted = 0 < number < math.inf, "a number above 0"
    if not valid:
        raise ValueError(f"{name} must be {wanted}, not {value!r}")
    return int(number) if name in WHOLE else number


def _is_marker(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and set(value) <= {"role", "line", "at", "ranks"}
        and value.get("role") in ROLES
        and isinstance(value.get("line"), str)
        and value.get("at", "startup") in ("startup", "traffic")
        and isinstance(ranks := value.get("ranks", []), list)
        and all(isinstance(rank, int) for rank in ranks)
    )
