"""What an engine or a client is given, and what it gives back."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.model.placement import Seat
from orchestrator.model.plan import PORT, Probe, Program
from orchestrator.model.stage import Case, Load

# A program that finds these set, outside an MPI step, tries to join one and aborts.
MPI_VARIABLES = ("PMI*", "MPI*", "OMPI*", "SLURM*")
UVICORN_SHUTDOWN = r"Application shutdown complete"


@dataclass(frozen=True)
class Address:
    """Where a server listens, in the plan's placeholders."""

    node: int
    name: str

    @property
    def host(self) -> str:
        return f"${{host.{self.node}}}"

    @property
    def port(self) -> str:
        return f"${{port.{self.node}.{self.name}}}"

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    def probe(self, path: str) -> Probe:
        return Probe(f"http://{self}{path}")


def address(seat: Seat) -> Address:
    return Address(seat.nodes[0], seat.name)


@dataclass(frozen=True)
class Server:
    name: str
    role: str
    program: Program
    nodes: tuple[int, ...]
    gpus: tuple[int, ...] = ()

    @classmethod
    def at(cls, seat: Seat, program: Program) -> Server:
        return cls(seat.name, seat.role, program, seat.nodes, seat.gpus)


@dataclass(frozen=True)
class Deployment:
    servers: tuple[Server, ...]  # in the order of their start
    endpoint: Address  # where the client sends its requests


@dataclass(frozen=True)
class Engine:
    deploy: Callable[[Case, tuple[Seat, ...]], Deployment]  # the case's model and datasets are resolved
    package: str | None = None  # the Python package whose version and location a result records
    # From blocks of whole lines of a GEN worker's log: how often each device step time occurred.
    step_times: Callable[[Iterable[bytes]], Mapping[float, int]] | None = None


@dataclass(frozen=True)
class Report:
    """What a client says of one load."""

    path: Path
    succeeded: int
    input_tokens: int | None
    output_tokens: int | None
    metrics: Mapping[str, float]
    line: int | None = None
    flaws: tuple[str, ...] = ()  # the client's own signs that the run was not whole


@dataclass(frozen=True)
class Client:
    program: Callable[[Case, Load, Address, str], Program]  # the last is the folder for its results
    read: Callable[[Path], Report]  # raises OSError or ValueError where that folder holds no result
    output_tokens: Callable[[Load], tuple[int, int]]
    done_log: str | None = None
    failed_log: str | None = None


def config_text(config: Mapping[str, Any]) -> str:
    """JSON that a YAML 1.1 parser reads alike, with each lone port placeholder left to become a number."""
    text = json.dumps(config, indent=2, ensure_ascii=False)
    text = re.sub(r"(?m)( -?\d+)(e[-+]\d+,?)$", r"\1.0\2", text)  # to YAML 1.1, 1e-05 is a string
    return re.sub(f'"({PORT.pattern})"', r"\1", text) + "\n"
