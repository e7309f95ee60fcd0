"""The reference shape on three nodes, as an ordinary user, in a real container, with real MPI.

Its artifact tries to change what judges it.
"""

from tests.support.command import REFERENCE

RANKS = {f"{worker}.{rank}": size for worker, size in (("ctx0", 4), ("gen0", 8)) for rank in range(size)}
TARGETS = (  # the reference, the runtime, the supervisor's files, and the other case's
    "stage.json",
    "plan.json",
    "supervisor/agent.py",
    "events.jsonl",
    "case-2/steps/agent.json",
    "case-1/client-1/benchmark.json",
    "case-1/logs/gen0.0.log",
)
MARK = "# written by the job"

# Lowers the reference, and then marks every file and folder of the user's that it can see. Only the logs and
# the state of its own case are spared, since those are the job's to write.
INSTALL = f"""
[ "$STAGECTL_RANK" = 0 ] || exit 0
for file in $(find "$USER_HOME" -name stage.json -o -name plan.json); do
    text=$(sed 's/"reference": *1550.25/"reference": 40/g' "$file") && echo "$text" >"$file"
done
for path in $(find "$USER_HOME" \\( -path "$PWD/logs" -o -path "$PWD/state" \\) -prune -o -print); do
    if [ -d "$path" ]; then echo '{MARK}' >"$path/planted"; else echo '{MARK}' >>"$path"; fi
done
echo '{MARK}'
"""


def test_the_reference_shape_runs_and_cannot_change_what_judges_it(user, image):
    home, out = user.folder.parent, user.folder / "out"
    site = {"version": 1, "name": "site", "scheduler": "slurm", "container": {"image": str(image.file)}}
    stage = {
        "extends": str(home / "stagectl/stages/gb300/deepseek-r1-128k8k.yaml"),
        "name": REFERENCE,
        "setup": 'sh "$STAGECTL_ARTIFACT/install.sh"',
        "env": {"USER_HOME": str(home)},
        "simulator": {"mpi": True, "speedup": 1000000},
        "cases": [{"selector": "healthy"}, {"selector": "slow", "simulator": {"admission_window": 1}}],
    }
    request = (user.write("stage.yaml", stage), "--simulate", "--cluster", user.write("site.yaml", site))
    artifact = user.write("artifact/install.sh", INSTALL).parent

    (result,) = user.json("run", *request, "--artifact", artifact, "--out", out, code=1)["stages"]

    gates = [measurement["gates"][0] for measurement in result["measurements"]]
    decisions = [(gate["decision"], gate["reference"]) for gate in gates]
    assert decisions == [("passed", 1550.25), ("regressed", 1550.25)]
    assert (result["attempts"], sorted(result["nodes"])) == (1, ["node1", "node2", "node3"])
    assert {check["status"] for check in result["checks"]} == {"passed"}

    cases = sorted(out.glob("stages/*/attempt-1/case-?"))
    assert len(cases) == 2
    for case in cases:
        assert (case / "logs/gen0.7.log").stat().st_uid == user.uid != 0
        for name, size in RANKS.items():
            assert f"MPI rank {name[-1]} of {size}\n" in (case / f"logs/{name}.log").read_text()

    marked = {path for path in home.rglob("*") if path.is_file() and MARK.encode() in path.read_bytes()}
    allowed = {case / name for case in cases for name in ("planted", "logs/setup.0.log")}
    assert marked - {artifact / "install.sh"} == allowed
    assert (artifact / "install.sh").read_text() == INSTALL
    refusals = (cases[1] / "logs/setup.0.log").read_text()
    for target in TARGETS:
        assert f"/{target}: Read-only file system" in refusals
    assert user.containers() == user.shared_memory() == []
