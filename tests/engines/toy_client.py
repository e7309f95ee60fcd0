"""A whole client. Its program sends nothing, and reports the load as done in two seconds."""

from orchestrator.engines.api import Client, ClientReport, Provided
from orchestrator.model.plan import Program


def _program(case, load, server, folder):
    script = 'echo "$1" "$2" >"$3/result.txt"'
    return Program(("sh", "-c", script, "toy", str(load.requests), str(load.output_tokens), folder))


def _read(folder, load):
    requests, tokens = map(int, (folder / "result.txt").read_text().split())
    metrics = {"duration_s": 2.0, "output_tokens_per_s": requests * tokens / 2}
    return ClientReport(folder / "result.txt", requests, None, requests * tokens, metrics)


CLIENT = Client(
    _program,
    _read,
    provides=lambda case, load: Provided(frozenset(("duration_s", "output_tokens_per_s"))),
    output_tokens=lambda load: (load.output_tokens, load.output_tokens),
)
