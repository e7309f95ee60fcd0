"""What a client that is the stage's own command learns of the workers."""

from __future__ import annotations

import re
from collections.abc import Sequence

from orchestrator.engines.api import PlacedProgram
from orchestrator.model.stage import WORKER_ROLES


def worker_endpoints(servers: Sequence[PlacedProgram]) -> dict[str, str]:
    """A variable for each role, with the IP:PORT at which each of its workers answers, in their order."""
    endpoints: dict[str, list[str]] = {}
    for server in servers:
        program = server.program
        url = program.alive or (program.health.url if program.health else "")
        if server.role in WORKER_ROLES and (found := re.match(r"http://([^/]+)", url)):
            endpoints.setdefault(server.role, []).append(found[1].replace("${host.", "${ip."))
    return {f"STAGECTL_{role.upper()}_ENDPOINTS": ",".join(each) for role, each in endpoints.items()}
