"""What an engine, a frontend or a client is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.plan import Probe, Program
from orchestrator.model.stage import Case, Load

# A program that finds these set, outside an MPI step, tries to join one and aborts.
MPI_VARIABLES = ("PMI*", "MPI*", "OMPI*", "SLURM*")
# The servers speak plain HTTP, which clients and SGLang would send to this proxy. Downloads use HTTPS.
PROXY_VARIABLES = ("http_proxy", "HTTP_PROXY")
CLIENT_UNSET = (*MPI_VARIABLES, *PROXY_VARIABLES)
UVICORN_SHUTDOWN = r"Application shutdown complete"
# A program's own limits would fail a slow start or a long request. The stage's limits decide instead.
NO_TIMEOUT = str(7 * 24 * 3600)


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

    @property
    def ip(self) -> str:
        return f"${{ip.{self.node}}}"

    def other_port(self, use: str, count: int = 1) -> str:
        """A further port of the same server, or the first of `count` in a row."""
        return f"${{port.{self.node}.{self.name}-{use}{f'.{count}' if count > 1 else ''}}}"

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    def probe(self, path: str, body: str | None = None, count: int = 1) -> Probe:
        return Probe(f"http://{self}{path}", body, count)


def address(seat: WorkerPlacement, node_rank: int = 0) -> Address:
    return Address(seat.nodes[node_rank], seat.name)


@dataclass(frozen=True)
class Server:
    name: str
    role: str
    program: Program
    nodes: tuple[int, ...]
    gpus: tuple[int, ...] = ()
    image: str | None = None  # where the case has a container and this server needs another

    @classmethod
    def at(cls, seat: WorkerPlacement, program: Program) -> Server:
        return cls(seat.name, seat.role, program, seat.nodes, seat.gpus)


@dataclass(frozen=True)
class Deployment:
    servers: tuple[Server, ...]  # in the order of their start
    endpoint: Address  # where the client sends its requests
    refusals: tuple[str, ...] = ()  # why it cannot work, each naming the setting


Worker = Callable[[Case, WorkerPlacement], Program]
Router = Callable[[Case, tuple[WorkerPlacement, ...], Address], Program]


@dataclass(frozen=True)
class Engine:
    """The case that its functions get has its model and datasets resolved, and the profile's `env`."""

    worker: Worker | None  # a server of the OpenAI API; None where there is only `dynamo_worker`
    dynamo_worker: Worker | None = None  # one that registers with Dynamo
    router: Router | None = None  # the engine's own frontend, for ctx and gen workers
    routes_agg: bool = False  # the router also serves agg workers
    dynamo_instances: Callable[[Case, WorkerPlacement], int] = lambda case, seat: (
        1
    )  # that one worker registers
    refusals: Callable[[Case], Iterable[str]] = lambda case: ()
    simulated: bool = True  # the simulator has stand-ins for its programs
    notice: str | None = None  # what every reader of its figures must know
    python: str = "python3"
    package: str | None = None  # the Python package whose version and location a result records
    # From blocks of whole lines of a GEN worker's log: how often each device step time occurred.
    step_times: Callable[[Iterable[bytes]], Mapping[float, int]] | None = None


Frontend = Callable[[Engine, Case, tuple[WorkerPlacement, ...]], Deployment]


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
    shortest: int | None = None  # the fewest tokens that a successful request generated


@dataclass(frozen=True)
class Client:
    program: Callable[[Case, Load, Address, str], Program]  # the last is the folder for its results
    read: Callable[[Path], Report]  # raises OSError or ValueError where that folder holds no result
    output_tokens: Callable[[Load], tuple[int, int]]
    done_log: str | None = None
    failed_log: str | None = None
    counts: tuple[str, ...] = ()  # its result file, and patterns for the requests and the tokens in that
    refusals: Callable[[Load], Iterable[str]] = lambda load: ()
    # Variables that must name a folder, and what each folder holds.
    folders: Mapping[str, str] = field(default_factory=dict)


def figure(value: object) -> float | None:
    """A value from a client's result, if it can be a count, a time or a rate."""
    if isinstance(value, (int, float)) and not isinstance(value, bool) and 0 <= value < 1e15:
        return float(value)
    return None


def count(value: object) -> int | None:
    number = figure(value)
    return int(number) if number is not None and number.is_integer() else None
