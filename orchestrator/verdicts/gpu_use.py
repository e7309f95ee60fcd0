"""How the workers' GPUs ran during the measured part of a load: their power, energy and clocks."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.errors import Blame
from orchestrator.evidence import gpu_faults, load_windows
from orchestrator.evidence.gpu_readings import Curve, GpuLog, Reading
from orchestrator.evidence.load_windows import Window
from orchestrator.model.attempt import Event
from orchestrator.model.hardware import RoleHardware
from orchestrator.model.plan import LoadPlan

_SHORTEST_LOAD = 2.5  # seconds: a reading is the mean of one
_MOST_DOUBT = 0.10  # by how much the energy may differ between the windows in which the load can lie


class NoEnergy(NamedTuple):
    """Why a load's energy is not known. The product is never to blame for that."""

    why: str
    blame: Blame
    advice: str


_UNREAD = NoEnergy(
    "nvidia-smi did not give the power of every worker's GPU throughout the load",
    "infrastructure",
    "run `nvidia-smi --query-gpu=power.draw --format=csv` on a node, or make the gate `advisory`",
)
_TOO_SHORT = NoEnergy(
    "the load is too short to tell its energy from readings once a second",
    "definition",
    "raise `benchmark.rounds` until the load lasts a minute",
)


@dataclass(frozen=True)
class GpuUse:
    """What the readings say of one load."""

    windows: Sequence[Window] = ()  # in which its measured part can lie
    roles: Mapping[str, RoleHardware] = field(default_factory=dict)
    no_energy: NoEnergy | None = _UNREAD

    @property
    def joules(self) -> float | None:
        """The energy of all the workers' GPUs."""
        return None if self.no_energy else sum(role.energy_j or 0 for role in self.roles.values())


def of_load(
    log: GpuLog, events: Sequence[Event], load: LoadPlan, seconds: float | None, *, simulated: bool
) -> GpuUse:
    """`seconds` is how long the client says that it measured. A simulated one counts in a time of its own."""
    client = load_windows.of_client(events, load)
    if client is None or not log.readings:
        return GpuUse()
    measured = [] if simulated else load_windows.of_duration(events, load, seconds)
    windows = measured or [client]
    readings = log.around(windows)
    power = [Curve.of(own, "power_w") for own in readings.values()]
    # GPUs draw less before and after a load, so of the possible windows it is the one with the most power.
    watts = {window: sum(curve.least_mean(window) for curve in power) for window in windows}
    window = max(windows, key=lambda one: watts[one])

    no_energy = None
    if not log.is_whole or any(curve.mean(one) is None for curve in power for one in windows):
        no_energy = _UNREAD
    elif not simulated and not (measured and _is_long_enough(window, list(watts.values()))):
        no_energy = _TOO_SHORT
    roles = {}
    for role in sorted({gpu.role for gpu in readings}):
        own = [found for gpu, found in readings.items() if gpu.role == role]
        roles[role] = _role(own, window, None if no_energy else seconds)
    return GpuUse(windows, roles, no_energy)


def _is_long_enough(window: Window, possible_watts: Sequence[float]) -> bool:
    is_settled = min(possible_watts) >= (1 - _MOST_DOUBT) * max(possible_watts)
    return window.seconds >= _SHORTEST_LOAD and is_settled


def _role(gpus: Sequence[Sequence[Reading]], window: Window, seconds: float | None) -> RoleHardware:
    """The figures of a role's GPUs. It has an energy only with `seconds`."""

    def over_gpus(combine: Callable[[list[float]], float], curves: Iterable[Curve]) -> float | None:
        means = [mean for curve in curves if (mean := curve.mean(window)) is not None]
        return round(combine(means), 3) if len(means) == len(gpus) else None

    clocks = [Curve.of(own, "clock_mhz") for own in gpus]
    watts = over_gpus(statistics.fmean, (Curve.of(own, "power_w") for own in gpus))
    return RoleHardware(
        gpus=len(gpus),
        power_w=watts,
        energy_j=watts * len(gpus) * seconds if watts and seconds else None,
        clock_mhz=over_gpus(statistics.fmean, clocks),
        slowest_clock_mhz=over_gpus(min, clocks),
        hottest_c=over_gpus(max, (Curve.of(own, "temperature_c") for own in gpus)),
        power_capped=over_gpus(
            statistics.fmean, (gpu_faults.share_of_time(own, "power_cap") for own in gpus)
        ),
        slowed=over_gpus(max, (gpu_faults.share_of_time(own, *gpu_faults.SLOWDOWNS) for own in gpus)),
    )
