"""How long `judge` takes on 2 GB of logs, and in how much memory: python -m benchmarks.judging [GB]

The logs are those of a simulated run of the reference stage, with iteration lines, colour codes, binary
bytes and a 100 MB line put in. They have just been written, so they are read from the page cache.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.faults.drills import CONSENSUS, WORK
from tests.support.command import COMMAND, REFERENCE
from tests.verdicts import harness

FILLER = (f"[08/04/2026-19:08:13] [TRT-LLM] [I] [_torch][RANK 0] {WORK.format(1, 4096)}\n" * 5000).encode()
RULES = {
    "passing": [{**CONSENSUS, "expect": {"version": "1"}}],
    "passing, with a forbidden line": [
        {"name": "calm", "role": "gen", "ranks": "none", "log": "FATAL|Traceback"}
    ],
    "censored: a marker is missing": [{"name": "marker", "role": "gen", "log": "DIAGNOSTIC OBSERVED"}],
    "censored: a pathological pattern": [{"name": "slow", "role": "gen", "log": r"^(.+\s?)+!$"}],
}


def inflate(log: Path, size: float) -> int:
    """Puts filler before the log's own lines, and returns how much."""
    own = log.read_bytes()
    with log.open("wb") as file:
        file.write(b"\x1b[32mready\x1b[0m" + bytes(range(256)))
        for _ in range(100):
            file.write(b"x" * 1_000_000)
        file.write(b"\n")
        while file.tell() < size:
            file.write(FILLER)
        added = file.tell()
        file.write(own)
    return added


def run_folder(out: Path, size: float) -> None:
    subprocess.run([*COMMAND, "run", REFERENCE, "--simulate", "--out", out], check=True, capture_output=True)
    journal = next(out.glob("stages/*/attempt-1/events.jsonl"))
    events = [json.loads(line) for line in journal.read_text().splitlines()]
    for log in ("logs/ctx0.0.log", "logs/gen0.0.log"):
        added = inflate(journal.parent / "case-1" / log, size / 2)
        for sizes in (event["data"] for event in events if log in event.get("data", ())):
            sizes[log] += added
    journal.write_text("".join(json.dumps(event) + "\n" for event in events))


def measure(label: str, folder: Path, rules: object) -> None:
    sets = ("--set", f"evidence={json.dumps(rules)}", "--set", "gate.reference=800")
    began = time.monotonic()
    process = subprocess.Popen([*COMMAND, "judge", folder, *sets], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    times = f"{time.monotonic() - began:5.1f} s ({usage.ru_utime + usage.ru_stime:4.1f} s of CPU)"
    print(f"{label:<58} {times} {megabytes:4.0f} MB  exit {os.waitstatus_to_exitcode(status)}", flush=True)


def main(size: float) -> None:
    with tempfile.TemporaryDirectory() as top:
        os.environ |= {"XDG_DATA_HOME": top, "XDG_STATE_HOME": top}
        run_folder(out := Path(top, "run"), size)
        for label, rules in RULES.items():
            measure(f"run folder, {label}", out, rules)
        logs = harness.write(Path(top, "logs"))
        for name, step in ((harness.CTX, "ctx0"), (harness.GEN, "gen0")):
            next(out.glob(f"stages/*/*/*/logs/{step}.0.log")).unlink()
            inflate(logs / name, size / 2)
        for label, rules in RULES.items():
            measure(f"harness's logs, {label}", logs, rules)
        (logs / harness.CLIENT).write_text(harness.table(481))
        measure("harness's logs, censored: failed requests", logs, RULES["passing"])


if __name__ == "__main__":
    main(float(sys.argv[1]) * 1e9 if sys.argv[1:] else 2e9)
