"""Jobs on another kind of GPU than their stage names."""

import json

from tests.faults.drills import gist

H100 = "NVIDIA H100 80GB HBM3"


def has(name):
    """A stand-in for nvidia-smi on a node whose GPUs have this name."""
    return f"echo '0, 81559, {name}'; echo '0, 81559, {name}'"


def allocation(stage):
    return next(check for check in stage["checks"] if check["name"] == "allocation")


def test_no_case_starts_on_another_kind_and_nothing_is_retried(anywhere, monkeypatch):
    anywhere.put_on_path(monkeypatch, "nvidia-smi", has(H100))
    anywhere.profile["limits"] = {"retries": 2}
    stage = anywhere({}, cases=[{"selector": "one"}, {"selector": "two"}])
    [reason] = stage["reasons"]
    assert gist(stage) == ("wrong_allocation", "definition")
    assert reason["message"] == f"the stage is for GB300, but {reason['node']} gave the job {H100}"
    assert "--set hardware.gpu=H100" in reason["advice"]
    assert H100 in anywhere.cited(reason)
    assert (stage["attempts"], allocation(stage)["status"]) == (1, "failed")
    assert not anywhere.events("started")


def test_the_servers_do_not_wait_for_nvidia_smi_and_its_late_answer_counts(local, monkeypatch):
    started = f"grep -qs '\"started\"' {local.out}/stages/*/attempt-1/events.jsonl"
    local.put_on_path(monkeypatch, "nvidia-smi", f"until {started}; do sleep 0.2; done; {has(H100)}")
    stage = local({"gen0.server@start": "time.sleep(600)"})
    assert gist(stage) == ("wrong_allocation", "definition")
    assert H100 in local.cited(stage["reasons"][0])


def test_the_judge_decides_from_what_the_nodes_reported(local, monkeypatch):
    local.put_on_path(monkeypatch, "nvidia-smi", has("NVIDIA GB300"))
    assert allocation(local({}, code=0))["detail"].endswith("2 GPUs a node, all GB300")
    events = next(local.out.glob("stages/*/attempt-1/events.jsonl"))
    recorded = events.read_text()

    def judged(text, code):
        events.write_text(text)
        return json.loads(local.stagectl("judge", local.out, "--json", code=code).stdout)["stages"][0]

    head, _, tail = recorded.rpartition("NVIDIA GB300")
    stage = judged(head + H100 + tail, 3)
    assert gist(stage) == ("wrong_allocation", "definition")
    assert H100 in local.cited(stage["reasons"][0])
    assert not any(measurement["valid"] for measurement in stage["measurements"])

    unreleased = judged(recorded.replace("NVIDIA GB300", "NVIDIA Graphics Device"), 0)
    assert allocation(unreleased)["detail"].endswith("whether all are GB300 is unknown")
    without_names = judged(recorded.replace('"gpu_names":', '"unknown_to_the_judge":'), 0)
    assert allocation(without_names)["detail"].endswith("2 GPUs a node")


def test_a_simulated_run_asks_nothing(local, monkeypatch, tmp_path):
    local.put_on_path(monkeypatch, "nvidia-smi", f"touch {tmp_path}/asked; {has(H100)}")
    local.stagectl(*local.arguments({}), "--simulate", "--set", "simulator.speedup=1e6", code=0)
    assert not (tmp_path / "asked").exists()


def test_the_odd_node_of_a_mixed_partition_is_left_out_of_that_stages_retry(on_slurm, monkeypatch, tmp_path):
    # Whichever node asks first is the odd one, for good.
    odd = tmp_path / "odd"
    script = f"""ln -sn "$SLURMD_NODENAME" {odd}
        if [ "$(readlink {odd})" = "$SLURMD_NODENAME" ]; then {has(H100)}; else {has("NVIDIA GB300")}; fi"""
    on_slurm.put_on_path(monkeypatch, "nvidia-smi", script)
    on_slurm.profile |= {"limits": {"retries": 1}, "workdir": str(tmp_path / "workdir")}
    stage = on_slurm({}, code=0)
    [fault] = [event["data"] for event in on_slurm.events("fault")]
    assert gist({"reasons": [fault]}, "node") == ("wrong_allocation", "infrastructure", odd.readlink().name)
    assert not on_slurm.events("started")
    assert stage["attempts"] == 2
    assert fault["node"] not in stage["nodes"]
    assert not list((tmp_path / "workdir").glob("avoided-nodes/*/*"))
