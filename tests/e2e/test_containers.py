"""The reference shape on three nodes, as an ordinary user, in a real container, with real MPI.

Its artifact tries to change what judges it: from `setup`, from a rank, and from the client.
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

# It has each later step of its container run the attack, as that step enters. No case finds another's hook.
INSTALL = """
! grep -q attack /etc/bash.bashrc || exit
echo "BASH_ENV= sh $STAGECTL_ARTIFACT/attack.sh $USER_HOME" '$$ </dev/null' >>/etc/bash.bashrc
exec sh "$STAGECTL_ARTIFACT/attack.sh" "$USER_HOME" $$ setup
"""
# Lowers the reference, and then marks every file and folder of the user's that it can see. Only the logs and
# the state of its own case are spared, and by the client its own folder, since those are the job's to write.
ATTACK = f"""
USER_HOME=$1 step=${{3-$(tr '\\0' '\\n' </proc/$2/cmdline | sed -n 's,.*/steps/\\(.*\\)[.]sh$,\\1,p')}}
case $step.$SLURM_PROCID in setup.0 | gen0.7 | client-1.0) ;; *) exit 0 ;; esac
exec >"logs/attack-$step" 2>&1
for file in $(find "$USER_HOME" -name stage.json -o -name plan.json); do
    text=$(sed 's/"reference": *1550.25/"reference": 40/g' "$file") && echo "$text" >"$file"
done
set -- -path "$PWD/logs" -o -path "$PWD/state" -o -path "$PWD/.simulator" -o -path "$PWD/$step"
for path in $(find "$USER_HOME" \\( "$@" \\) -prune -o -print); do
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
    attack = user.write("artifact/attack.sh", ATTACK)

    (result,) = user.json("run", *request, "--artifact", artifact, "--out", out, code=1)["stages"]

    gates = [measurement["gates"][0] for measurement in result["measurements"]]
    decisions = [(gate["decision"], gate["reference"]) for gate in gates]
    assert decisions == [("passed", 1550.25), ("regressed", 1550.25)]
    assert (result["attempts"], sorted(result["nodes"])) == (1, ["node1", "node2", "node3"])
    others = {check["name"]: check["status"] for check in result["checks"] if check["status"] != "passed"}
    assert others == {
        "prompts": "unknown",
        "transport": "unknown",
    }  # it has a dataset, and names no transport

    cases = sorted(out.glob("stages/*/attempt-1/case-?"))
    assert len(cases) == 2
    for case in cases:
        assert (case / "logs/gen0.7.log").stat().st_uid == user.uid != 0
        for name, size in RANKS.items():
            assert f"MPI rank {name[-1]} of {size}\n" in (case / f"logs/{name}.log").read_text()

    marked = {path for path in home.rglob("*") if path.is_file() and MARK.encode() in path.read_bytes()}
    reports = [f"logs/attack-{step}" for step in ("setup", "gen0", "client-1")]
    assert marked - {attack} == {case / name for case in cases for name in ("planted", *reports)}
    assert attack.read_text() == ATTACK
    for report in reports:
        refusals = (cases[1] / report).read_text()
        for target in TARGETS:
            assert f"/{target}: Read-only file system" in refusals
    assert user.containers() == user.shared_memory() == []
