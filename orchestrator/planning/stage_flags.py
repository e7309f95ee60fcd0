"""Which of a stage's own `sbatch` and `srun` flags reach Slurm. The profile has the last word."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.engines.objections import Refusal
from orchestrator.model.cluster import SIZING_FLAGS, Cluster, Flags
from orchestrator.model.stage import Stage

AS_ROOT = "container-remap-root"

_LABELS = ("comment", "mail-user", "mail-type")  # they shape no figure
_ALWAYS_ALLOWED = {"sbatch": (*SIZING_FLAGS, *_LABELS), "srun": (*SIZING_FLAGS, AS_ROOT)}
# Slurm takes only one flag of each group.
_RIVALS = (
    ("mem", "mem-per-cpu", "mem-per-gpu"),
    ("cpus-per-task", "cpus-per-gpu"),
    (AS_ROOT, f"no-{AS_ROOT}"),
)
# What a plan is made of, what the job is found by, and what keeps its containers confined.
_OURS = re.compile(
    r"nodes|ntasks.*|gres|gpus.*|time|job-name|output|error|input|chdir|signal|export|array|wrap|wait"
    r"|(no-)?requeue|overlap|mpi|kill-on-bad-exit|label|container-(image|name|mounts|workdir|mount-home|save)"
)


class _Asked(NamedTuple):
    program: str  # sbatch or srun
    flag: str
    value: str | int | bool


class StageFlags:
    """A stage's flags on one cluster."""

    def __init__(self, stage: Stage, cluster: Cluster) -> None:
        self._stage = stage
        self._cluster = cluster
        written = {"sbatch": stage.sbatch, "srun": stage.srun} if cluster.scheduler == "slurm" else {}
        self._asked = [
            _Asked(program, flag.replace("_", "-"), value)
            for program, flags in written.items()
            for flag, value in flags.items()
            if value is not False
        ]
        self.sbatch = self._granted("sbatch")
        self.srun = self._granted("srun")

    @property
    def sizes_tasks(self) -> bool:
        """Whether the stage counts its CPUs by the task, even if the profile gives the number."""
        return any(asked[:2] == ("sbatch", "cpus-per-task") for asked in self._asked)

    @property
    def nests_root(self) -> bool:
        """Whether a step that asks for root gets it in a user namespace of its own, and not from the runtime.

        The runtime's root can undo a read-only mount. It loses that right through a program of the
        container, which the code under test may have replaced.
        """
        sources = [case.source for case in self._stage.cases]
        has_code = any(source.commit or source.artifact or source.image for source in sources)
        return has_code and AS_ROOT not in self._cluster.allowed_flags

    def shaping(self) -> dict[str, Flags]:
        """The granted flags that can change a figure, as settings of a series."""
        sbatch = {flag: str(value) for flag, value in self.sbatch.items() if flag not in _LABELS}
        srun = {flag: str(value) for flag, value in self.srun.items() if flag != AS_ROOT}
        return {program: flags for program, flags in (("sbatch", sbatch), ("srun", srun)) if flags}

    def refusals(self) -> Iterator[Refusal]:
        """The flags that the profile neither names nor allows."""
        for asked in self._asked:
            if not self._of_profile(asked) and (refusal := self._refusal(asked)):
                yield refusal

    def notices(self) -> Iterator[str]:
        """Where the profile has another value."""
        for asked in self._asked:
            for flag, value in self._of_profile(asked).items():
                if (flag, str(value)) != (asked.flag, str(asked.value)):
                    yield f"{self._shown(asked)} is not used: the profile has `{flag}: {value}`"

    def _granted(self, program: str) -> Flags:
        return {
            asked.flag: asked.value
            for asked in self._asked
            if asked.program == program and not self._of_profile(asked) and not self._refusal(asked)
        }

    def _of_profile(self, asked: _Asked) -> Flags:
        """What the profile has for this flag, or in its place."""
        cluster = self._cluster
        named = dict(cluster.srun)
        if asked.program == "sbatch":
            keys = {"partition": cluster.partition, "account": cluster.account, "qos": cluster.qos}
            named = {**{key: value for key, value in keys.items() if value}, **cluster.sbatch}
        group = rivals(asked.flag)
        return {flag: value for flag, value in named.items() if flag.replace("_", "-") in group}

    def _refusal(self, asked: _Asked) -> Refusal | None:
        setting = f"{asked.program}.{asked.flag}"
        if _OURS.fullmatch(asked.flag) or (asked.program, asked.flag) == ("srun", "nodelist"):
            return Refusal(setting, "stagectl decides it", self._shown(asked), fix="remove it")
        if asked.flag in (*self._cluster.allowed_flags, *_ALWAYS_ALLOWED[asked.program]):
            return None
        why = "the cluster profile does not allow it"
        fix = f"add {asked.flag} to `allowed_flags` in the cluster profile"
        return Refusal(setting, why, self._shown(asked), depends_on_site=True, fix=fix)

    def _shown(self, asked: _Asked) -> str:
        """The flag as Slurm would get it, or by its key where another harness's file has it."""
        key = self._stage.flag_keys.get(f"{asked.program}.{asked.flag}")
        name, separator = (key, ": ") if key else (f"{asked.program} --{asked.flag}", "=")
        return name if asked.value is True else f"{name}{separator}{asked.value!s:.60}"


def rivals(flag: str) -> tuple[str, ...]:
    """The flag, and those that cannot stand beside it."""
    return next((group for group in _RIVALS if flag in group), (flag,))


def over(below: Flags, above: Flags) -> Flags:
    """Both sets of flags, less those of the first that have a rival in the second."""
    replaced = {rival for flag in above for rival in rivals(flag)}
    return {**{flag: value for flag, value in below.items() if flag not in replaced}, **above}
