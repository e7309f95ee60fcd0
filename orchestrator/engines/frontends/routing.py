"""Whether a load is large enough for a frontend's router to reach every worker of a role."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from orchestrator.engines import arguments
from orchestrator.engines.clients import prompts
from orchestrator.engines.frontends.dynamo.workers import WORKERS
from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.plan import Reach
from orchestrator.model.stage import Case, Load

_TURNS = 2  # that a router which takes its workers in turn must have made
_CHANCE_TO_MISS = 1e-4  # one worker, with which any other router may be taken for a random one
_BLIND_TO_PROMPTS = ("random", "load-balancing", "least-loaded", "power-of-two")
_LEAST_OWN_PROMPT = 256  # tokens; of a shorter one, a chat template is a large part


def reach(
    case: Case, load: Load, workers: Sequence[WorkerPlacement], *, is_closed_loop: bool
) -> dict[str, Reach]:
    """The roles of which the load should reach every worker."""
    found: dict[str, Reach] = {}
    for role in case.roles:
        own = [worker for worker in workers if worker.role == role]
        if not (own and load.plans_tokens and _takes_part(case, load, role)):
            continue
        if how := _reach_of_role(case, load, own, is_closed_loop=is_closed_loop):
            found[role] = how
    return found


def _takes_part(case: Case, load: Load, role: str) -> bool:
    """Whether every request needs the role. CTX makes the first token, and GEN may be told to prefill."""
    if role == "gen":
        return load.output_tokens > 1
    return role != "ctx" or "conditional" not in json.dumps([case.frontend.config, case.frontend.args])


def _reach_of_role(
    case: Case, load: Load, workers: Sequence[WorkerPlacement], *, is_closed_loop: bool
) -> Reach | None:
    role = workers[0].role
    targets = sum(_instances(case, worker) for worker in workers)
    if targets == 1:
        return "surely"
    if load.concurrency < targets:
        return None
    policy = _policy(case, role)
    if policy == "round-robin":  # each replica of the frontend makes its own turns
        replicas = case.frontend.config.get("replicas", 1)
        return "surely" if load.requests >= _TURNS * targets * replicas else None
    if len(workers) * (1 - 1 / targets) ** load.requests > _CHANCE_TO_MISS:
        return None
    if policy not in _BLIND_TO_PROMPTS:
        if not prompts.are_random(load) or prompts.share_a_prefix(load):
            return None
        if load.chat_template or load.endpoint == "chat":  # the template is a prefix that may draw it
            return "probably" if load.input_tokens >= _LEAST_OWN_PROMPT else None
    # A router that goes by load may keep to the first workers while they are free, as CTX workers soon are.
    stays_busy = is_closed_loop and role != "ctx" and load.concurrency >= 2 * targets
    return "surely" if policy == "random" or stays_busy else "probably"


def _instances(case: Case, worker: WorkerPlacement) -> int:
    """As how many targets the router sees a worker."""
    if case.frontend.kind == "dynamo" and case.engine in WORKERS:
        return max(1, WORKERS[case.engine].instances(case, worker))
    return 1


def _policy(case: Case, role: str) -> str:
    """The name of the policy by which the frontend chooses among a role's workers."""
    frontend = case.frontend
    if frontend.kind == "dynamo":
        stated = arguments.setting(frontend, "router-mode")
        name = stated or arguments.variable(case, "frontend", "DYN_ROUTER_MODE") or "round-robin"
    elif case.engine == "sglang":
        of_role = arguments.setting(frontend, f"{arguments.PHASES.get(role)}-policy")
        name = of_role or arguments.setting(frontend, "policy") or "cache-aware"
    else:
        servers = frontend.config.get("context_servers" if role == "ctx" else "generation_servers")
        router = servers.get("router") if isinstance(servers, Mapping) else None
        name = (router.get("type") if isinstance(router, Mapping) else router) or "round-robin"
    return str(name).lower().replace("_", "-")
