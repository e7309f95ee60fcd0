"""The stagectl command, run as its users run it."""

import json
import subprocess
import sys
import time

REFERENCE = "GB300-12_GPUs-3_Nodes-PyTorch-Disagg-PerfSanity-CTX1-NODE1-GPU4-GEN1-NODE2-GPU8-Post-Merge-1"
COMMAND = [sys.executable, "-m", "orchestrator"]


class Stagectl:
    def __init__(self, cwd):
        self.cwd = cwd
        self.started = []

    def __call__(self, *args, code=0, timeout=180, **options):
        """Run to the end, and check the exit code unless `code` is None."""
        done = subprocess.run(
            [*COMMAND, *map(str, args)],
            cwd=self.cwd,
            text=True,
            capture_output=True,
            timeout=timeout,
            **options,
        )
        assert "Traceback" not in done.stderr or code not in (0, 2), done.stderr
        assert code is None or done.returncode == code, (
            f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        )
        return done

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    def start(self, *args, **options):
        """Start in the background. The process is ended with the test."""
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.started.append(subprocess.Popen([*COMMAND, *map(str, args)], cwd=self.cwd, **quiet | options))
        return self.started[-1]

    def stop_started(self):
        for process in self.started:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()


def until(condition, timeout=60, what=None):
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what or condition}"
        time.sleep(0.05)
    return value
