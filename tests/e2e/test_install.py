"""Installed outside the checkout, stagectl brings its schemas, stages and simulator along."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.command import REFERENCE
from tests.support.needs import ROOT, missing


def pip(*args):
    done = subprocess.run([sys.executable, "-m", "pip", *map(str, args)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.soak)])
def test_an_installed_copy_runs_the_reference_stage(tmp_path, origin):
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    if origin == "wheel":
        pip("wheel", *offline, "--wheel-dir", tmp_path, ROOT)
    elif not (ROOT / ".git").exists():
        missing("a git checkout")
    source = next(tmp_path.glob("*.whl")) if origin == "wheel" else f"git+{ROOT.as_uri()}"
    pip("install", *offline, "--target", tmp_path / "site", source)
    env = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}

    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, check=True
        ).stdout

    command = (
        tmp_path / "site" / "bin" / "stagectl",
        "run",
        REFERENCE,
        "--simulate",
        "--json",
        "--out",
        "out",
    )
    assert json.loads(run(*command, "--set", "simulator.speedup=1000000"))["outcome"] == "passed"
    stage = json.loads(next(tmp_path.glob("out/stages/*/stage.json")).read_text())
    assert stage["file"].startswith(str(tmp_path / "site"))
