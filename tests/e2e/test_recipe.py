"""An srt-slurm recipe with a setup script, a Dynamo from its source and its own benchmark, on real Slurm.

The job runs as an ordinary user, in real containers. The checkout, Dynamo's repository and the tools that
build it are stand-ins of the same shape, and the simulator plays what they install.
"""

import json
import subprocess

from orchestrator.definitions.srt.dynamo import UPSTREAM

COMMENT = """{"why": "it's #1; $(id) --hold"}"""
RECIPE = f"""\
name: from-source
model: {{path: MODEL, container: IMAGE, precision: fp8}}
resources: {{gpu_type: gb300, gpus_per_node: 4, agg_nodes: 1, agg_workers: 1}}
dynamo: {{top_of_tree: true}}
setup_script: prepare.sh
sbatch_directives: {{mem: "0", cpus-per-task: "2", comment: {json.dumps(COMMENT)}}}
srun_options: {{container-remap-root: "", mem: "0"}}
backend: {{type: mocker, aggregated_environment: {{FLAVOUR: plain}}}}
benchmark: {{type: custom, command: python3 /configs/client.py, env: {{PORT: "8000"}}}}
"""
PREPARE = '[ ! -e /usr/lib/python3/dist-packages/dynamo ]\necho "$(id -u) $FLAVOUR" >/etc/prepared\n'
CLIENT = """\
import json, os, resource, urllib.request
import dynamo
models = json.load(urllib.request.urlopen(f"http://localhost:{os.environ['PORT']}/v1/models"))
seen = {name: os.environ[name] for name in ("SRT_FRONTEND_PORT", "SRT_AGG_IPS", "AIPERF_SERVER_METRICS_URLS")}
seen |= {"models": len(models["data"]), "uid": os.getuid(), "dynamo": dynamo.VERSION}
seen |= {name: open(f"/etc/{name}").read() for name in ("prepared", "own")}
seen |= {"weights": os.listdir("/model"), "files": resource.getrlimit(resource.RLIMIT_NOFILE)[0]}
seen["may_write"] = os.system("mount -o remount,bind,rw /model; touch /model/new") == 0
json.dump(seen, open("/logs/seen.json", "w"))
"""
# A wheel is here the JSON of its files.
PIP = """\
import json, pathlib, sys
if sys.argv[1] == "wheel":
    files = {str(path): path.read_text() for path in pathlib.Path("dynamo").iterdir()}
    pathlib.Path(sys.argv[-2], "ai_dynamo.whl").write_text(json.dumps(files))
for wheel in (word for word in sys.argv if word.endswith(".whl")):
    for name, text in json.load(open(wheel)).items():
        path = pathlib.Path("/usr/lib/python3/dist-packages", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
"""
MATURIN = """#!/bin/sh\n[ -f Cargo.toml ] && echo '{}' >"$4/ai_dynamo_runtime.whl"\n"""
PLAYED = 'import os, sys\nos.execv("/usr/bin/python3", ["python3", "{start}", "{name}", *sys.argv[1:]])\n'


def _commit(repository):
    git = ["git", "-C", repository, "-c", "safe.directory=*", "-c", "user.name=a", "-c", "user.email=a@b"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "a"]):
        subprocess.run([*git, *words], check=True)
    return subprocess.run([*git, "rev-parse", "HEAD"], text=True, capture_output=True).stdout.strip()


def test_a_recipe_runs_with_its_script_its_dynamo_and_its_benchmark(user, image):
    simulator = user.folder.parent / "stagectl/orchestrator/simulator"
    start = simulator / "start.py"
    user.write("srt/src/srtctl/benchmarks/scripts/sa-bench/bench.sh", "")
    user.write("srt/configs/patches/prepare.sh", PREPARE)
    user.write("srt/configs/client.py", CLIENT)
    programs = {
        f"srt/configs/{name}": f'#!/bin/sh\nexec python3 {start} {name} "$@"'
        for name in ("etcd", "nats-server")
    }
    programs |= {"tools/maturin": MATURIN, "tools/cargo": "#!/bin/sh", "tools/dpkg": "#!/bin/sh"}
    for name, text in programs.items():
        user.write(name, text).chmod(0o755)
    tools = user.write("tools/pip/__main__.py", PIP).parents[1]
    user.write("dynamo/lib/bindings/python/Cargo.toml", "")
    user.write("dynamo/dynamo/__init__.py", "VERSION = 'first'\n")
    for name in ("frontend", "mocker"):
        user.write(f"dynamo/dynamo/{name}.py", PLAYED.format(start=start, name=f"dynamo.{name}"))
    first = _commit(user.folder / "dynamo")
    user.write("product/answer", "built")
    _commit(user.folder / "product")
    user.env |= {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{user.folder}/dynamo.insteadOf",
        "GIT_CONFIG_VALUE_0": UPSTREAM,
    }
    model = user.write("model/weights", "").parent
    recipe = user.write(
        "srt/recipes/r.yaml", RECIPE.replace("MODEL", str(model)).replace("IMAGE", str(image.file))
    )
    site = {
        "version": 1,
        "name": "site",
        "container": {
            "mounts": [
                f"{tools}:/tools:ro",
                f"{simulator}:{simulator}:ro",
                "/usr/bin/mktemp:/usr/bin/mktemp:ro",
            ]
        },
        "env": {"PYTHONPATH": "/tools"},
        "preamble": "ulimit -Sn 777",
    }
    site["container"]["mounts"] += [
        f"{tools}/{name}:/usr/bin/{name}:ro" for name in ("maturin", "cargo", "dpkg")
    ]
    own = {
        "build": 'cp answer "$STAGECTL_ARTIFACT"',
        "setup": "python3 -c 'import dynamo'; cp $STAGECTL_ARTIFACT/answer /etc/own",
    }
    overlay = user.write("overlay.yaml", {"version": 1, "overlays": [{"match": "*", **own}]})
    out = user.folder / "out"
    request = (
        recipe,
        "--cluster",
        user.write("site.yaml", site),
        "--overlay",
        overlay,
        "--repo",
        "product",
        "--out",
        out,
    )

    (result,) = user.json("run", *request)["stages"]

    assert (result["outcome"], result["gated"]) == ("passed", False)
    assert result["cases"][0]["dependencies"] == {"dynamo": first}
    seen = json.loads(next(out.glob("stages/*/attempt-1/case-1/client-1/seen.json")).read_text())
    assert seen.pop("AIPERF_SERVER_METRICS_URLS").startswith(f"http://{seen.pop('SRT_AGG_IPS')}:")
    assert seen == {
        **{"SRT_FRONTEND_PORT": "8000", "models": 1, "uid": 0, "dynamo": "first", "weights": ["weights"]},
        **{"prepared": "0 plain\n", "own": "built", "files": 777, "may_write": False},
    }
    job = user.run("scontrol", "show", "job", result["job_id"]).stdout
    assert f"Comment={COMMENT}" in job
    assert "NumTasks=1 CPUs/Task=2" in job

    user.write("dynamo/dynamo/__init__.py", "VERSION = 'second'\n")
    second = _commit(user.folder / "dynamo")
    assert f"was {first[:12]}, and is now {second[:12]}" in user.stagectl("run", *request, code=2).stderr
