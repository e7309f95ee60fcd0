"""What a result says of the workers' GPUs. A value that the driver does not give is None."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    """One GPU of a worker, as nvidia-smi described it when the case began."""

    node: str
    index: int  # nvidia-smi's number within the job
    worker: str  # such as "gen0", or "gen0+ctx0" where workers share it
    role: str  # likewise
    name: str | None = None
    uuid: str | None = None
    driver: str | None = None
    vbios: str | None = None
    power_limit_w: float | None = None
    max_clock_mhz: float | None = None
    fabric: str | None = None  # the state and the status of its registration, such as "Completed, Success"
    nvlink_domain: str | None = None  # the cluster's UUID and the clique, where it is in a multi-node domain

    def __str__(self) -> str:
        return f"GPU {self.index} of {self.node} ({self.worker})"


@dataclass(frozen=True)
class RoleHardware:
    """How the GPUs of one role ran during the measured part of one load."""

    gpus: int
    power_w: float | None = None  # the mean of one GPU
    energy_j: float | None = None  # of them all
    clock_mhz: float | None = None  # the mean SM clock
    slowest_clock_mhz: float | None = None  # that of the GPU whose mean is lowest
    hottest_c: float | None = None  # the mean of the hottest GPU
    power_capped: float | None = None  # the share of the time, as a mean of the GPUs
    slowed: float | None = None  # by heat or a power brake: the largest share of any GPU


def configuration(gpus: Sequence[Gpu]) -> dict[str, str]:
    """What a site can change about GPUs of one kind, and so move a figure. It enters no fingerprint."""
    values: dict[str, set[str | None]] = {
        "driver": {gpu.driver for gpu in gpus},
        "vbios": {gpu.vbios for gpu in gpus},
        "power_limit": {f"{gpu.power_limit_w:g} W" for gpu in gpus if gpu.power_limit_w},
    }
    listed = {key: " and ".join(sorted(filter(None, found))) for key, found in values.items()}
    return {key: text for key, text in listed.items() if text}
