"""What a run folder holds on the GPUs of one case."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.evidence import gpu_faults, gpu_readings, load_windows
from orchestrator.evidence.gpu_faults import GpuProblem
from orchestrator.evidence.gpu_readings import GpuLog, Reading
from orchestrator.evidence.load_windows import Window
from orchestrator.model.hardware import Gpu
from orchestrator.model.plan import LoadPlan, Plan
from orchestrator.model.result import Proof
from orchestrator.verdicts import gpu_use
from orchestrator.verdicts.gpu_use import GpuUse
from orchestrator.verdicts.record import CaseRecord

_LAST_READING = 1.0  # seconds into the shutdown: the next reading still shows what the last load did


class GpuRecord:
    """Answers questions about the readings of one case."""

    def __init__(self, record: CaseRecord, plan: Plan) -> None:
        self.log = GpuLog.read(record.attempt, record.case, record.events)
        self._record = record
        self._plan = plan

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        """The workers' GPUs, as far as they were read."""
        return tuple(self.log.readings)

    def use(self, load: LoadPlan, metrics: Mapping[str, float]) -> GpuUse:
        """How the GPUs ran during a load, whose client gave these metrics."""
        seconds = metrics.get("duration_s") if load.plans_tokens else None
        return gpu_use.of_load(self.log, self._record.events, load, seconds, simulated=self._plan.simulated)

    def while_client_ran(self, load: LoadPlan) -> list[Window]:
        """The window of a load that gave no result. Empty if it never began."""
        window = load_windows.of_client(self._record.events, load)
        return [window] if window else []

    def defects(self) -> Iterator[GpuProblem]:
        """The gravest thing that is broken about each GPU. What a teardown does to one is no finding."""
        shutdown = self._record.phase("shutdown")
        until = shutdown.time + _LAST_READING if shutdown else math.inf
        for gpu, readings in self.log.readings.items():
            in_time = [reading for reading in readings if reading.time <= until]
            found = (gpu_faults.defect(self._record.case, gpu, readings[0], one) for one in in_time)
            if worst := max(filter(None, found), key=lambda problem: problem.is_certain, default=None):
                yield worst
        if split := gpu_faults.split_worker(self._plan, self.gpus):
            yield split

    def cite(self, gpu: Gpu, reading: Reading | None) -> Proof:
        """Cite a reading's line, or without one the event in which the GPU's node listed it."""
        if reading is None:
            event = next(event for event in self._record.events_of("gpus") if event.node == gpu.node)
            return self._record.cite_event(event, f"{gpu} is in the NVLink domain {gpu.nvlink_domain}")
        file = self._record.attempt.relative(gpu_readings.file_of(self._record.case).name)
        return Proof(file, reading.line, f"{gpu}: {', '.join(_described(reading)) or 'no values'}")


def _described(reading: Reading) -> Sequence[str]:
    amounts = {"MHz": reading.clock_mhz, "C": reading.temperature_c, "W": reading.power_w}
    words = [f"{amount:.0f} {unit}" for unit, amount in amounts.items() if amount is not None]
    words += [f"{why} slowdown" for why in gpu_faults.SLOWDOWNS if reading.is_active(why)]
    if reading.memory_errors:
        words.append(f"uncorrected memory errors: {reading.memory_errors:.0f}")
    return [*words, *filter(None, (reading.repair, reading.fabric_fault, reading.fabric_health))]
