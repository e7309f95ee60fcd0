"""The engines, frontends and clients. Each owns its commands, sizes, refusals, signals and metrics."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from orchestrator.engines.registry import Registry

if TYPE_CHECKING:  # a command that only lists the names imports none of the parts
    from orchestrator.engines.api import Client, Engine, FrontendKind
    from orchestrator.engines.objections import SettingProblem
    from orchestrator.model.stage import Case

ENGINES: Registry[Engine] = Registry(
    {
        "trtllm": "orchestrator.engines.servers.trtllm:ENGINE",
        "sglang": "orchestrator.engines.servers.sglang:ENGINE",
        "vllm": "orchestrator.engines.servers.vllm:ENGINE",
        "mocker": "orchestrator.engines.servers.mocker:ENGINE",
        "command": "orchestrator.engines.servers.command:ENGINE",
    }
)
FRONTENDS: Registry[FrontendKind] = Registry(
    {
        "engine": "orchestrator.engines.frontends.own:FRONTEND",
        "dynamo": "orchestrator.engines.frontends.dynamo.frontend:FRONTEND",
        "none": "orchestrator.engines.frontends.own:NO_FRONTEND",
    }
)
CLIENTS: Registry[Client] = Registry(
    {
        "benchmark_serving": "orchestrator.engines.clients.benchmark_serving:CLIENT",
        "aiperf": "orchestrator.engines.clients.aiperf:CLIENT",
        "sa-bench": "orchestrator.engines.clients.sa_bench:CLIENT",
        "lm-eval": "orchestrator.engines.clients.lm_eval:CLIENT",
        "command": "orchestrator.engines.clients.command:CLIENT",
    }
)


def frontend_of(case: Case) -> FrontendKind:
    """The frontend that a case runs behind: the one that it names, unless its engine has no choice."""
    return FRONTENDS[ENGINES[case.engine].only_behind or case.frontend.kind]


def problems(case: Case) -> Iterator[SettingProblem]:
    """What is wrong with the settings of the case's servers, on any cluster."""
    from orchestrator.engines.frontends import nodes

    yield from ENGINES[case.engine].problems(case)
    yield from nodes.problems(case)
