"""A repository whose commits steer the simulator, and a small stage that builds it."""

import json
from pathlib import Path

from tests.sources.repos import Repo

EXAMPLES = Path(__file__).parents[2] / "examples" / "hunting"
MARKER = {"markers": [{"role": "agg", "at": "traffic", "line": "DIAGNOSTIC OBSERVED"}]}
SLOW = {"decode_step_ms": 20}
BUILD = """test ! -e broken || { echo 'error: it does not compile'; exit 1; }
echo "{$(cat src/* | paste -sd, -)}" >"$STAGECTL_ARTIFACT/simulator.json"
"""
STAGE = {
    "version": 1,
    "name": "small",
    "hardware": {"gpu": "H100", "gpus_per_node": 1},
    "engine": "trtllm",
    "model": "example/model",
    "agg": {"config": {"max_batch_size": 4, "print_iter_log": True}},
    "benchmark": {"concurrency": 4, "input_tokens": 16, "output_tokens": 256},
    "build": BUILD,
}


def code(parameters):
    return json.dumps(parameters)[1:-1] + "\n"


BASE = {"src/base": code({"speedup": 1000000, "load_s": 0})}


def write_stage(folder, **changes):
    """A change to None leaves the key out."""
    stage = STAGE | changes
    (folder / "stage.yaml").write_text(json.dumps({key: value for key, value in stage.items() if value}))


def history(path, changes, length):
    """A repository of `length` commits, and their names. `changes` maps a position to files; None deletes."""
    repo, stream = Repo(path), []
    for position in range(length):
        stream.append(f"commit refs/heads/main\ncommitter test <test@example.com> {position} +0000\n")
        stream.append(f"data <<END\nChange {position}\nEND\n")
        files = {**({} if position else BASE), "notes": f"{position}\n", **changes.get(position, {})}
        for name, text in files.items():
            stream.append(
                f"D {name}\n" if text is None else f"M 644 inline {name}\ndata {len(text)}\n{text}\n"
            )
    repo.git("fast-import", stdin="".join(stream).encode())
    repo.git("reset", "--hard")
    return repo, repo.git("rev-list", "--reverse", "main").split()


def breaking(positions):
    """Changes that make just these commits fail to build."""
    mended = {position + 1: {"broken": None} for position in positions}
    return mended | {position: {"broken": "yes\n"} for position in positions}


def server_starts(folder):
    """The starts of the servers, counted from their logs."""
    return len(list(folder.glob("rounds/*/stages/*/attempt-*/case-*/logs/agg0.0.log")))
