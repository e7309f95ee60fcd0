"""What a run publishes names what it measured, holds no secret, and gives commands that can be pasted."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.runs.scene import FAST, REGRESSES, read

MARK = "s3cr3t"
SITE = ("--simulate", "--cluster", "cluster.yaml")


def leaks(folder):
    return [path for path in folder.rglob("*") if path.is_file() and MARK.encode() in path.read_bytes()]


def paste(command, folder, **variables):
    """Run a printed command in a shell, in another folder. Gives its exit code and its JSON."""
    folder.mkdir(exist_ok=True)
    env = os.environ | variables | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-c", f"{command} --json"], cwd=folder, env=env, capture_output=True)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def test_the_job_gets_every_secret_and_nothing_that_is_published_does(here, tmp_path):
    here.profile(workdir=str(tmp_path / "work"), env={"WANDB_API_KEY": f"{MARK}-profile"})
    seen = tmp_path / "seen"
    echo = f'echo "error: $HF_TOKEN $WANDB_API_KEY $DB_PASSWORD $MY_SECRET" | tee -a {seen}; exit 1'
    here.stage("echoes", env={"DB_PASSWORD": f"{MARK}-stage"}, setup=f"MY_SECRET={MARK}-setup; {echo}")
    config = {"tensor_parallel_size": 1, "max_num_tokens": 8192, "store": {"access_key": f"{MARK}-config"}}
    here.stage("passes", agg={"config": config}, env={"MAX_NUM_TOKENS": "16777216"}, simulator=FAST)
    command = ("*", *SITE, "--set", f"env.HF_TOKEN={MARK}-set")

    done = [
        here.stagectl("run", *command, "--disable-fail-fast", "--run-id", "one", "--out", "copy", code=3),
        here.stagectl("plan", *command),
        here.stagectl("judge", tmp_path / "work" / "runs" / "one", "--json", code=3),
        here.stagectl("rerun", "copy", "--json", code=3),
        here.stagectl("compare", "one", "copy", "--json"),
        here.stagectl("status", "one", "--json"),
    ]
    assert seen.read_text() == f"error: {MARK}-set {MARK}-profile {MARK}-stage {MARK}-setup\n" * 2
    assert not [one.args for one in done if MARK in one.stdout + one.stderr]
    assert not leaks(here.folder / "copy")
    assert not leaks(Path(os.environ["XDG_DATA_HOME"]))
    assert "error: *** *** *** ***" in done[0].stdout
    _, passed = read(here.folder / "copy" / "result.json")["stages"]
    assert passed["measurements"][0]["settings"]["env"]["MAX_NUM_TOKENS"] == "16777216"


def test_a_pasted_command_gives_the_verdict_again_and_feeds_no_baseline(here, tmp_path):
    here.stage("a", setup='test -z "$AMBIENT"', **REGRESSES)
    settings = {"STAGECTL_CLUSTER": "cluster.yaml", "STAGECTL_SIMULATE": "1", "STAGECTL_HISTORY": "h.sqlite"}
    branches = {"STAGECTL_BRANCH": "release", "STAGECTL_TARGET_BRANCH": "release"}
    arguments = ("run", "a", "--artifact", "artifact", "--clean-env", "--set", f"env.HF_TOKEN={MARK}-set")
    first = here.stagectl.json(*arguments, env=os.environ | settings | branches, code=1)
    (stage,) = first["stages"]

    variables = {"HF_TOKEN": f"{MARK}-set", "AMBIENT": "1", "STAGECTL_BRANCH": "release"}
    code, again = paste(stage["repeat"], tmp_path / "elsewhere", **variables)
    assert code == 1
    assert again["stages"][0]["measurements"][0]["fingerprint"] == stage["measurements"][0]["fingerprint"]
    assert again["origin"]["target_branch"] == "release" and not again["origin"].get("branch")
    assert f"--history {here.folder / 'h.sqlite'}" in stage["repeat"]
