"""`init`."""

import dataclasses
import re
import sys

import pytest

from orchestrator.definitions.native.clusters import load_cluster
from orchestrator.service.site import profile, survey
from tests.studies.engine import write_stage

SINFO = """\
cpu*|up|1-00:00:00|40|(null)|cpu[001-040]
gb300|up|4:00:00|18|gpu:gb300:4(S:0-1)|nvl[01-02]-t[01-09]
gb300|up|4:00:00|2|gpu:gb200:2(S:0),nic:1|old1,old2
007|up|infinite|1|gpu:no_consume:8|solo
closed|down|infinite|99|gpu:8|x[1-99]
"""


def test_the_profile_works_as_written_and_is_never_overwritten(stagectl, slurm, home, tmp_path, monkeypatch):
    monkeypatch.setenv("UCX_TLS", "tcp")
    path = home / "config/stagectl/clusters/sandbox.yaml"
    assert stagectl.json("init")["path"] == str(path)
    cluster = load_cluster("sandbox")
    mpi = "pmix" if "pmix" in slurm.ask("srun", "--mpi=list") else "pmi2"
    assert re.search(f"It lists .*{mpi}", path.read_text()) and not cluster.segment
    assert (cluster.partition, cluster.account, cluster.mpi) == ("batch", "root", mpi)
    assert 'UCX_TLS="tcp"' in path.read_text() and "# unset_env: [UCX_TLS]" in path.read_text()
    stagectl("validate", path)
    write_stage(tmp_path, simulator={"speedup": 1000000, "load_s": 0})
    assert stagectl.json("run", "stage.yaml", "--simulate", "--cluster", "sandbox")["outcome"] == "passed"
    path.write_text("mine")
    assert "left as it is" in stagectl("init", code=2).stderr
    assert path.read_text() == "mine"


@pytest.mark.parametrize(
    ("rows", "chosen"),
    [
        (["small|3|gpu:a100:6,gpu:1g.10gb:28", "gpu|8|gpu:a100:8(S:0-1)"], ("gpu", None)),
        (["gpu|7|gpu:nvidia_h200_nvl_4g.71gb:4", "gpu|1|gpu:nvidia_h200_nvl:4"], ("gpu", "nvidia_h200_nvl")),
        (["mig*|9|gpu:a100_1c.3g.40gb:8,gpu:a100-mig:7", "gpu|1|gpu:a100_80gb:2"], ("gpu", None)),
        (["gpu|1|gpu:h100:8", "gpu|7|gpu:h200:4"], ("gpu", "h200")),
    ],
)
def test_whole_gpus_of_the_commonest_type_are_chosen_and_never_slices(tmp_path, rows, chosen):
    sinfo = "".join(f"{row.replace('|', '|up|infinite|', 1)}|n1\n" for row in rows)
    seen = survey.Survey("a", "25.05", survey.parse_partitions(sinfo), None, (), (), True, False, None, "/w")
    (tmp_path / "a.yaml").write_text(profile.write(seen, "a", None))
    cluster = load_cluster(str(tmp_path / "a.yaml"))
    assert (cluster.partition, cluster.gpu_type) == chosen


def test_without_slurm_it_says_where_to_go(stagectl, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "--login HOST" in stagectl("init", code=2).stderr


@pytest.mark.parametrize(("allowed", "chosen"), [("", "gb300"), ("007", "007")])
def test_a_larger_site(tmp_path, allowed, chosen):
    partitions = survey.parse_partitions(SINFO)
    assert [dataclasses.astuple(partition) for partition in partitions[:1]] == [
        ("gb300", False, "4:00:00", 20, 4, ("gb300", "gb200"), "nvl01-t01", 76, ())
    ]
    assert (partitions[1].gpus, partitions[1].gpu_types) == (8, ())
    accounts = (survey.Association("no", allowed, ("normal",)),)
    seen = survey.Survey("a", "25.05", partitions, accounts, ("pmi2",), (), False, True, None, sys.prefix)
    (tmp_path / "a.yaml").write_text(profile.write(seen, "1.0", None))
    cluster = load_cluster(str(tmp_path / "a.yaml"))
    assert (cluster.name, cluster.partition, cluster.account) == ("1.0", chosen, "no")
    assert (cluster.gpu_request, cluster.segment, cluster.mpi) == ("gres", True, "pmi2")
