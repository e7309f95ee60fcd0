"""NVIDIA Dynamo: its frontend, the services through which it finds workers, and how a worker joins."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

from orchestrator.engines import arguments
from orchestrator.engines.api import Address, Deployment, Engine, Server, address
from orchestrator.engines.frontends import nginx
from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.plan import Counter, Probe, Program
from orchestrator.model.stage import Case

_DEDICATED, _PAYLOAD = "dedicated-services", "nats-max-payload-mb"  # in frontend.config, but no flags
_PLANES = {"request-plane": "DYN_REQUEST_PLANE", "event-plane": "DYN_EVENT_PLANE"}
_COMPONENTS = {"ctx": "prefill", "gen": "decode|backend|tensorrt_llm", "agg": "decode|backend|tensorrt_llm"}
_TOKENS = r"(?m)^\w+_output_tokens_total\{.*\} (\S+)"
_SHUTDOWN = r"Phase 3: .*will now be disconnected"
_LOG_LEVELS = "info,dynamo_runtime::pipeline::network::ingress::push_handler=warn"  # not two lines a request

_ON_NODE = """\
# sh dynamo.sh ADDRESS PORT COMMAND...: keeps a Dynamo program to its node's address.
export DYN_TCP_RPC_HOST="${DYN_TCP_RPC_HOST:-$1}" DYN_SYSTEM_HOST="$1" DYN_SYSTEM_PORT="$2"
case $1 in 127.*)  # Dynamo would choose an outer interface for responses, and ZMQ binds them all.
    export DYN_TCP_RESPONSE_STREAM_HOST="${DYN_TCP_RESPONSE_STREAM_HOST:-lo}"
    export DYN_EVENT_PLANE="${DYN_EVENT_PLANE:-nats}"
esac
[ -n "$2" ] || unset DYN_SYSTEM_PORT
shift 2
exec "$@"
"""

# A store that syncs every write belongs on the node's own disk, not in the run folder.
_SCRATCH = 'STAGECTL_SCRATCH=$(mktemp -d "${TMPDIR:-/tmp}/stagectl-$STAGECTL_STEP.XXXXXX") || exit; '
_SCRATCH += 'export STAGECTL_SCRATCH; "$@"; status=$?; rm -rf "$STAGECTL_SCRATCH"; exit $status'


def deploy(engine: Engine, case: Case, seats: tuple[WorkerPlacement, ...]) -> Deployment:
    if (program := engine.dynamo_worker) is None:
        workers = (Server.at(seat, engine.worker(case, seat)) for seat in seats if engine.worker)
        refusal = f"frontend.kind: dynamo ({case.engine} has no worker for Dynamo)"
        return Deployment(tuple(workers), address(seats[0]), (refusal,))
    config = arguments.dashed(case.frontend.config)
    node = 1 + max(seat.nodes[-1] for seat in seats) if config.get(_DEDICATED) else seats[-1].nodes[0]
    etcd, nats = Address(node, "etcd"), Address(node, "nats")
    env = {
        "ETCD_ENDPOINTS": f"http://{etcd.ip}:{etcd.port}",
        "NATS_SERVER": f"nats://{nats.ip}:{nats.port}",
        **{name: str(config[key]) for key, name in _PLANES.items() if config.get(key)},
        "DYN_LOG": _LOG_LEVELS,
        "DYN_SDK_DISABLE_ANSI_LOGGING": "1",
    }
    instances = {
        role: sum(engine.dynamo_instances(case, seat) for seat in seats if seat.role == role)
        for role in case.roles
    }

    def worker(seat: WorkerPlacement) -> Server:
        places = [address(seat, rank) for rank in range(len(seat.nodes))]
        ports = [(place.ip, place.other_port("system")) for place in places]
        quiet = arguments.variable(case, seat.role, "DYN_LOG") is not None
        return Server.at(seat, _joined(program(case, seat), ports, env, quiet))

    def frontend(case: Case, _: tuple[WorkerPlacement, ...], listen: Address) -> Program:
        quiet = arguments.variable(case, "frontend", "DYN_LOG") is not None
        return _joined(_frontend(case, listen, instances), [(listen.ip, "")], env, quiet)

    front = nginx.replicated(frontend, case, seats)
    services = (
        Server("etcd", "service", _etcd(etcd), (node,)),
        Server("nats", "service", _nats(nats, config.get(_PAYLOAD)), (node,)),
    )
    servers = (*services, *map(worker, seats), *front.servers)
    return Deployment(servers, front.endpoint, tuple(_refusals(case, config)))


def _joined(program: Program, places: list[tuple[str, str]], env: Mapping[str, str], quiet: bool) -> Program:
    """`quiet` says that the stage chose the log level, so that the shutdown line may not show."""
    lines = [
        ("sh", "config/dynamo.sh", *place, *command)
        for place, command in zip(places, (program.command, *program.rank_commands), strict=False)
    ]
    return dataclasses.replace(
        program,
        command=lines[0],
        rank_commands=tuple(lines[1:]),
        env={**env, **program.env},
        files={**program.files, "config/dynamo.sh": _ON_NODE},
        after=("etcd", "nats"),
        shutdown_log=program.shutdown_log or (None if quiet else _SHUTDOWN),
    )


def _frontend(case: Case, listen: Address, instances: Mapping[str, int]) -> Program:
    """Its /health is 200 even without a worker, and a worker's own stays 503. So workers are counted."""
    config = arguments.dashed(case.frontend.config)
    flags = {key: value for key, value in config.items() if key not in (_DEDICATED, _PAYLOAD, *_PLANES)}
    flags |= {"http-host": listen.ip, "http-port": listen.port}

    def listed(components: str, count: int) -> Probe:
        return listen.probe(
            "/health", rf'"component":\s*"(?:{components})",\s*"endpoint":\s*"generate"', count
        )

    workers = (listed(_COMPONENTS[role], count) for role, count in instances.items())
    return Program(
        ("python3", "-m", "dynamo.frontend", *arguments.flags(flags), *case.frontend.args),
        ready=(*workers, listen.probe("/v1/models", '"id"')),
        health=listed(r"\w+", sum(instances.values())),
        progress=(Counter(_TOKENS, listen.probe("/metrics").url),),
    )


def _service(command: tuple[str, ...], health: Probe, files: Mapping[str, str]) -> Program:
    launcher = ("sh", "-c", _SCRATCH, "scratch")
    return Program(command, launcher, files=files, ready=(health,), health=health, lingers=True)


def _etcd(listen: Address) -> Program:
    clients, peers = (f"http://{listen.ip}:{port}" for port in (listen.port, listen.other_port("peers")))
    flags = {
        "data-dir": "${env.STAGECTL_SCRATCH}/etcd",
        "listen-client-urls": clients,
        "advertise-client-urls": clients,
        "listen-peer-urls": peers,
        "initial-advertise-peer-urls": peers,
        "initial-cluster": f"default={peers}",
    }
    program = _service(("etcd", *arguments.flags(flags)), listen.probe("/version"), {})
    # /health is a write to the log, which a busy disk can fail. Once it has passed, being there is enough.
    ready = (listen.probe("/health"),)
    return dataclasses.replace(program, ready=ready, env={"ETCD_UNSUPPORTED_ARCH": "arm64"})


def _nats(listen: Address, megabytes: object) -> Program:
    monitor = Address(listen.node, "nats-monitor")
    command = (
        *("nats-server", "--addr", listen.ip, "--port", listen.port, "--http_port", monitor.port),
        *("--jetstream", "--store_dir", "${env.STAGECTL_SCRATCH}"),
    )
    if type(megabytes) is not int:
        return _service(command, monitor.probe("/healthz"), {})
    limits = f"max_payload: {megabytes << 20}\nmax_pending: {max(megabytes, 64) << 20}\n"
    return _service(
        (*command, "--config", "config/nats.conf"), monitor.probe("/healthz"), {"config/nats.conf": limits}
    )


def _refusals(case: Case, config: Mapping[str, object]) -> Iterator[str]:
    if case.mode.startswith("gen_only"):
        yield f"benchmark.mode: {case.mode} (Dynamo's frontend cannot run it)"
    if config.get("discovery-backend", "etcd") != "etcd":
        yield "frontend.config.discovery-backend (the workers register in the etcd that stagectl starts)"
