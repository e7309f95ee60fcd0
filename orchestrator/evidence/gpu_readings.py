"""The readings of a case's GPUs, their file, and their means over a window of time.

The file lies beside events.jsonl, where the job cannot write. Its times are the supervisor's, as the events'.
"""

from __future__ import annotations

import bisect
import csv
import functools
import io
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from orchestrator import files
from orchestrator.evidence.load_windows import Window
from orchestrator.model import codec, formats
from orchestrator.model.attempt import AttemptFolder, Event
from orchestrator.model.hardware import Gpu
from orchestrator.model.plan import CasePlan

LONGEST_GAP = 3.0  # seconds between two readings, beyond which they do not tell what lay between
_HOLD = 2.0  # for so long the first and the last reading stand for the time beyond them
_LONGEST_LINE = 1000
_MOMENTARY = ("power", "clock", "temperature", "reasons")
# The reasons for a lower clock, each with its bit in the mask. Newer drivers also count the time of each.
_BITS = {"power_cap": 0x4, "sw_thermal": 0x20, "hw_thermal": 0x40, "power_brake": 0x80}
_IDLE = 0x1


class Reading(NamedTuple):
    """One GPU at one moment. All fields but the last are the columns of the file."""

    time: float
    node: str
    gpu: int
    power_w: float | None = None  # the mean of the last second, from Ampere on
    clock_mhz: float | None = None
    temperature_c: float | None = None
    reasons: float | None = None  # the mask of what lowers the clock now
    power_cap_s: float | None = None  # these four count since the driver was loaded
    sw_thermal_s: float | None = None
    hw_thermal_s: float | None = None
    power_brake_s: float | None = None
    memory_errors: float | None = None  # uncorrected, since the driver was loaded
    repair: str = ""  # what the driver says that it needs
    fabric_fault: str = ""  # why it has not joined the NVLink fabric
    fabric_health: str = ""  # where that is not full
    line: int | None = None

    def is_active(self, reason: str) -> bool:
        """Whether that reason lowers the clock now."""
        return bool(int(self.reasons or 0) & _BITS[reason])

    @property
    def is_idle(self) -> bool:
        """Whether the clock is low because nothing runs."""
        return bool(int(self.reasons or 0) & _IDLE)

    def seconds(self, reason: str) -> float | None:
        """For how long it has done so in all."""
        counted: float | None = getattr(self, f"{reason}_s")
        return counted


COLUMNS = Reading._fields[:-1]


@functools.lru_cache(maxsize=4096)  # most cells of a long file repeat
def number(text: str | None) -> float | None:
    """A cell as a number, in decimal or as a mask. None where it is no sane one."""
    try:
        value = float.fromhex(text) if text and text.startswith("0x") else float(text or "nan")
    except (ValueError, OverflowError):
        return None
    return value if 0 <= value < 1e15 else None


def fabric_state(row: Mapping[str, str]) -> str:
    """How far a GPU's registration with the fabric is. The status counts only once that is complete."""
    state = row.get("fabric_state", "")
    return f"{state}, {row['fabric_status']}" if state == "Completed" and "fabric_status" in row else state


def from_row(time: float, gpu: Gpu, row: Mapping[str, str]) -> Reading:
    """A reading from nvidia-smi's cells, by the keys of `supervisor.nvidia_smi`."""
    power, clock, temperature, reasons = (number(row.get(key)) for key in _MOMENTARY)
    counted = [number(row.get(reason)) for reason in _BITS]
    power_cap, sw_thermal, hw_thermal, brake = (
        None if micros is None else micros / 1e6 for micros in counted
    )
    fabric = fabric_state(row)
    has_failed = re.fullmatch("Not Started|In Progress|Completed, (?!Success|Not Supported).*", fabric)
    health = row.get("fabric_health", "")
    return Reading(
        *(time, gpu.node, gpu.index, power, clock, temperature, reasons),
        *(power_cap, sw_thermal, hw_thermal, brake, number(row.get("memory_errors"))),
        repair=_repair(row),
        fabric_fault=fabric if has_failed else "",
        fabric_health=health if re.match("Unhealthy|Limited|Degraded", health) else "",
    )


def _repair(row: Mapping[str, str]) -> str:
    recovery = row.get("recovery", "")
    if row.get("remap_failure") == "Yes":
        return "has failed to remap a faulty row of its memory"
    if row.get("remap_pending") == "Yes":
        return "needs a reset, to remap a faulty row of its memory"
    if recovery == "Yes":
        return "needs a reset"
    return f"needs the recovery action {recovery}" if re.search("Reset|Reboot|Drain", recovery) else ""


def file_of(case: CasePlan) -> formats.Format:
    """The case's file, in the attempt's folder."""
    return formats.GPU_READINGS.named(case.folder)


def append(attempt: AttemptFolder, case: CasePlan, readings: Sequence[Reading]) -> None:
    """Add readings to the case's file."""
    if not readings:
        return
    with file_of(case).path(attempt.path).open("a", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        if not file.tell():
            writer.writerow(COLUMNS)
        writer.writerows(map(_cells, readings))


def _cells(reading: Reading) -> list[object]:
    mask = None if reading.reasons is None else hex(int(reading.reasons))
    values = {**reading._asdict(), "reasons": mask}
    return [_short(values[column]) for column in COLUMNS]


def _short(value: object) -> object:
    return f"{value:.3f}".rstrip("0").rstrip(".") if isinstance(value, float) else value


def _read(path: Path) -> Iterator[Reading]:
    """The file's readings, without the lines that are damaged."""
    try:
        file = io.TextIOWrapper(io.BufferedReader(files.open_plain(path)), "utf-8", "replace", "\n")
    except FileNotFoundError:
        return
    with file:
        for line, text in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
            if reading := _parse(text, line):
                yield reading


def _parse(text: str, line: int) -> Reading | None:
    try:
        cells = next(csv.reader([text])) if '"' in text else text.rstrip("\n").split(",")  # for speed
        time, gpu = float(cells[0]), int(cells[2])
    except (ValueError, IndexError, csv.Error):
        return None
    if len(cells) != len(COLUMNS) or not math.isfinite(time):
        return None
    return Reading._make((time, cells[1], gpu, *map(number, cells[3:-3]), *cells[-3:], line))


class Curve:
    """A quantity over time. It has one value from each reading to the next, or is unknown there."""

    def __init__(self, readings: Sequence[Reading], between: Callable[[Reading, Reading], float | None]):
        first, last = readings[0], readings[-1]
        held = [first._replace(time=first.time - _HOLD), *readings, last._replace(time=last.time + _HOLD)]
        self._times = [reading.time for reading in held]
        values = list(map(between, held, held[1:]))
        lengths = list(map(operator.sub, self._times[1:], self._times))
        known = [0 if value is None else length for value, length in zip(values, lengths, strict=True)]
        areas = [(value or 0) * length for value, length in zip(values, lengths, strict=True)]
        # Both are totals up to each of the times.
        self._known = list(itertools.accumulate(known, initial=0.0))
        self._areas = list(itertools.accumulate(areas, initial=0.0))

    @classmethod
    def of(cls, readings: Sequence[Reading], column: str) -> Curve:
        """The curve of one column."""

        def between(earlier: Reading, later: Reading) -> float | None:
            value: float | None = getattr(later, column)
            return value if later.time - earlier.time <= LONGEST_GAP else None

        return cls(readings, between)

    def coverage(self, window: Window) -> float:
        """The share of a window for which it is known."""
        return self._within(self._known, window) / window.seconds

    def least_mean(self, window: Window) -> float:
        """Its mean in a window, if it was 0 wherever it is unknown."""
        return self._within(self._areas, window) / window.seconds

    def mean(self, window: Window) -> float | None:
        """Its mean in a window. None where it is unknown for a part of that."""
        return self.least_mean(window) if self.coverage(window) > 0.999 else None

    def _within(self, totals: Sequence[float], window: Window) -> float:
        return self._until(totals, window.end) - self._until(totals, window.start)

    def _until(self, totals: Sequence[float], time: float) -> float:
        index = bisect.bisect_right(self._times, time)
        if index in (0, len(totals)):
            return totals[-1] if index else 0.0
        before, after = self._times[index - 1 : index + 1]
        return totals[index - 1] + (totals[index] - totals[index - 1]) * (time - before) / (after - before)


@dataclass(frozen=True)
class GpuLog:
    """All that was read of a case's GPUs."""

    readings: Mapping[Gpu, Sequence[Reading]]  # oldest first, and at least one for each
    planned: int  # how many GPUs the workers have

    @classmethod
    def read(cls, attempt: AttemptFolder, case: CasePlan, events: Sequence[Event]) -> GpuLog:
        """Read the case's file. The events are that case's."""
        listed = [one for event in events if event.kind == "gpus" for one in (event.data or {})["gpus"]]
        gpus = sorted((codec.decode(Gpu, one) for one in listed), key=lambda gpu: (gpu.node, gpu.index))
        found: dict[tuple[str, int], list[Reading]] = {(gpu.node, gpu.index): [] for gpu in gpus}
        for reading in _read(file_of(case).path(attempt.path)):
            found.get((reading.node, reading.gpu), []).append(reading)
        in_order = {gpu: sorted(found[gpu.node, gpu.index], key=lambda one: one.time) for gpu in gpus}
        planned = {(node, gpu) for step in case.servers for node in step.nodes for gpu in step.gpus}
        return cls({gpu: readings for gpu, readings in in_order.items() if readings}, len(planned))

    @property
    def is_whole(self) -> bool:
        """Whether every GPU of the workers was read."""
        return len(self.readings) == self.planned > 0

    def around(self, windows: Sequence[Window]) -> dict[Gpu, Sequence[Reading]]:
        """Each GPU's readings within these windows, with the one before them and the one after."""
        start, end = min(window.start for window in windows), max(window.end for window in windows)
        parts = {}
        for gpu, readings in self.readings.items():
            first, last = (bisect.bisect(readings, time, key=lambda one: one.time) for time in (start, end))
            parts[gpu] = readings[max(0, first - 1) : last + 1]
        return parts
