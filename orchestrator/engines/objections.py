"""The two ways in which an engine, a frontend or a client objects to a stage."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.model.stage import Case


class SettingProblem(NamedTuple):
    """A mistake in a stage file. With an error, the stage does not load."""

    setting: str  # its dotted path in the file, such as gen.config.tp-size
    message: str
    fix: str
    severity: str = "error"  # or "warning"


@dataclass(frozen=True)
class Refusal:
    """A setting that cannot be honoured. The stage still plans, and `run` refuses it."""

    setting: str  # its dotted path in the stage file
    why: str
    subject: str | None = None  # what the user is told is refused, where the path does not say enough
    depends_on_site: bool = False  # another profile or other options could run the same stage
    fix: str = field(kw_only=True)  # what lifts it; tests/refusals needs an example that follows it

    @classmethod
    def of_value(cls, setting: str, value: object, why: str, *, fix: str) -> Refusal:
        """The refusal of one value of a setting."""
        return cls(setting, why, subject=f"{setting}: {value}", fix=fix)

    def __str__(self) -> str:
        return f"{self.subject or self.setting} ({self.why}; {self.fix})"


def role_key(case: Case, role: str) -> str:
    """The key under which a role stands in the stage file. `ctx_only` runs `ctx` as an agg worker."""
    return "ctx" if case.mode == "ctx_only" else role
