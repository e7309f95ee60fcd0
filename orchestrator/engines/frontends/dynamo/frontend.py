"""Dynamo's frontend, and how it, the workers and the services join into one deployment."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from orchestrator.engines import arguments
from orchestrator.engines.api import Address, Deployment, Engine, FrontendKind, PlacedProgram, address
from orchestrator.engines.frontends import nginx, own
from orchestrator.engines.frontends.dynamo import services
from orchestrator.engines.frontends.dynamo.workers import WORKERS
from orchestrator.engines.objections import Refusal
from orchestrator.engines.servers import vllm
from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.plan import Counter, Probe, Program
from orchestrator.model.stage import Case

# These stand in frontend.config, but are no flags of the frontend.
_DEDICATED = "dedicated-services"
_PAYLOAD = "nats-max-payload-mb"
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


def _deploy(engine: Engine, case: Case, workers: tuple[WorkerPlacement, ...]) -> Deployment:
    if case.engine not in WORKERS:
        refusal = Refusal.of_value("frontend.kind", "dynamo", f"{case.engine} has no worker for Dynamo")
        return Deployment(own.workers_of(engine, case, workers), address(workers[0]), (refusal,))
    node = _services_node(case, workers)
    payload = arguments.whole_number(arguments.setting(case.frontend, _PAYLOAD))
    programs = [
        PlacedProgram.service("etcd", node, services.etcd(Address(node, "etcd"))),
        PlacedProgram.service("nats", node, services.nats(Address(node, "nats"), payload)),
    ]
    for worker in workers:
        addresses = [address(worker, node_rank) for node_rank in range(len(worker.nodes))]
        endpoints = [(listen.ip, listen.other_port("system")) for listen in addresses]
        program = WORKERS[case.engine].program(case, worker)
        system = "http://{}:{}".format(*endpoints[0])
        program = dataclasses.replace(program, alive=f"{system}/live")
        if case.engine == "vllm":  # the frontend counts only what is decoded
            program = dataclasses.replace(program, progress=vllm.counters(f"{system}/metrics"))
        programs.append(PlacedProgram.worker(worker, _joined(case, worker.role, program, endpoints, node)))
    front = nginx.replicated(_frontend, case, workers)
    return Deployment((*programs, *front.programs), front.endpoint, tuple(_refusals(case)))


def _extra_nodes(case: Case) -> dict[str, int]:
    return {_DEDICATED: 1} if arguments.dashed(case.frontend.config).get(_DEDICATED) else {}


def _services_node(case: Case, workers: tuple[WorkerPlacement, ...]) -> int:
    if _extra_nodes(case):
        return 1 + max(worker.nodes[-1] for worker in workers)
    return workers[-1].nodes[0]


def _joined(
    case: Case, role: str, program: Program, endpoints: Sequence[tuple[str, str]], services_node: int
) -> Program:
    """The program as a part of the deployment. `endpoints` has the address and system port of each node."""
    config = arguments.dashed(case.frontend.config)
    etcd = Address(services_node, "etcd")
    nats = Address(services_node, "nats")
    env = {
        "ETCD_ENDPOINTS": f"http://{etcd.ip}:{etcd.port}",
        "NATS_SERVER": f"nats://{nats.ip}:{nats.port}",
        **{name: str(config[key]) for key, name in _PLANES.items() if config.get(key)},
        "DYN_LOG": _LOG_LEVELS,
        "DYN_SDK_DISABLE_ANSI_LOGGING": "1",
    }
    commands = [
        ("sh", "config/dynamo.sh", *endpoint, *command)
        for endpoint, command in zip(endpoints, (program.command, *program.rank_commands), strict=False)
    ]
    # A log level that the stage chose may hide the line.
    shutdown_log = _SHUTDOWN if arguments.variable(case, role, "DYN_LOG") is None else None
    return dataclasses.replace(
        program,
        command=commands[0],
        rank_commands=tuple(commands[1:]),
        env={**env, **program.env},
        files={**program.files, "config/dynamo.sh": _ON_NODE},
        after=("etcd", "nats"),
        shutdown_log=program.shutdown_log or shutdown_log,
    )


def _frontend(case: Case, workers: tuple[WorkerPlacement, ...], listen: Address) -> Program:
    """One frontend, which is ready when it lists every worker.

    Its /health is 200 even without a worker, and a worker's own stays 503.
    """
    config = arguments.dashed(case.frontend.config)
    flags = {key: value for key, value in config.items() if key not in (_DEDICATED, _PAYLOAD, *_PLANES)}
    flags |= {"http-host": listen.ip, "http-port": listen.port}
    instances = dict.fromkeys(case.roles, 0)
    for worker in workers:
        instances[worker.role] += WORKERS[case.engine].instances(case, worker)
    each_role_listed = [_lists(listen, _COMPONENTS[role], count) for role, count in instances.items()]
    program = Program(
        ("python3", "-m", "dynamo.frontend", *arguments.flags(flags), *case.frontend.args),
        ready=(*each_role_listed, listen.probe("/v1/models", '"id"')),
        health=_lists(listen, r"\w+", sum(instances.values())),
        progress=(Counter(_TOKENS, listen.probe("/metrics").url),),
    )
    return _joined(case, "frontend", program, [(listen.ip, "")], _services_node(case, workers))


def _lists(frontend: Address, components: str, count: int) -> Probe:
    """A probe that passes while the frontend lists so many instances of these components."""
    return frontend.probe("/health", rf'"component":\s*"(?:{components})",\s*"endpoint":\s*"generate"', count)


def _refusals(case: Case) -> Iterator[Refusal]:
    if case.mode.startswith("gen_only"):
        yield Refusal.of_value("benchmark.mode", case.mode, "Dynamo's frontend cannot run it")
    if arguments.setting(case.frontend, "discovery-backend") not in (None, "etcd"):
        why = "the workers register in the etcd that stagectl starts"
        yield Refusal("frontend.config.discovery-backend", why)


FRONTEND = FrontendKind(_deploy, _extra_nodes)
