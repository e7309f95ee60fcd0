"""What Slurm's commands printed, with pieces cut out, repeated or put in."""

import os
import tempfile
from pathlib import Path
from unittest import mock

from hypothesis import example, given
from hypothesis import strategies as st

from orchestrator.definitions.native.clusters import load_cluster
from orchestrator.errors import InfrastructureError
from orchestrator.model.attempt import AttemptFolder, JobRecord
from orchestrator.runs.schedulers import commands, slurm
from orchestrator.runs.schedulers.api import ENDED, JobHandle
from orchestrator.service.site import profile, survey
from tests.service.site.test_init import SINFO

SQUEUE = """\
CLUSTER: other
6|PENDING||batch,urgent|1-00:00:00|ReqNodeNotAvail, UnavailableNodes:node[1-2]|theirs|(null)|/home
8|COMPLETING|nvl[01-02]-t[01-09],old1|batch|5:00|None|a|b|/a|b/job.sh|/a|b
9_[1-4]|PENDING||batch|UNLIMITED|JobArrayTaskLimit|array|/job.sh|/
10+0|RUNNING|node3|batch|4:00:00|None|het|/job.sh|/
"""
SACCT = (
    "7|CANCELLED by 1000|node[1-3]|04:00:00|ours|/\n7|COMPLETED|None assigned|Partition_Limit|older|/old\n"
)
LOG = """\
slurmstepd: error: *** JOB 7 ON node1 CANCELLED AT 2026-01-01T10:00:00 DUE TO TIME LIMIT ***
[2026-01-01T10:00:01.000] error: *** JOB 7 ON node1 CANCELLED AT 2026-01-01T10:00:01 DUE to SIGNAL Killed ***
"""
SITE = {
    "--exact": SINFO,
    "--version": "slurm-wlm 24.11.5\n",
    "config": "ClusterName             = sandbox\nSelectType              = select/cons_tres\n",
    "node": "NodeName=node1 Arch=aarch64 CoresPerSocket=32\n",
    "topology": "BlockName=b1 BlockIndex=0 Nodes=nvl01-t[01-18] BlockSize=18\n",
    "associations": "perf||normal,high\nroot|gb300|\n",
    "user": "perf\n",
    "--mpi=list": "MPI plugin types are...\n\tnone\n\tpmix\n\tpmi2\n",
    "--help": "      --container-image=[USER@][REGISTRY#]IMAGE[:TAG]|PATH\n",
}
PIECES = st.sampled_from(
    [*"|\n\r\t *,:()[]-_#'\"\\%${}~07٣\x1b\x85\u2028\ufffd", "gpu:", "null", "1e3"]
) | st.text(max_size=3)


@st.composite
def damaged(draw, text):
    for _ in range(draw(st.integers(0, 4))):
        at, length = draw(st.integers(0, len(text))), draw(st.integers(0, 12))
        text = text[:at] + draw(PIECES | st.just(text[at : at + length] * 2)) + text[at + length :]
    return text


def states(folder, **said):
    with mock.patch.object(commands.CommandRunner, "run", lambda _, name, *args, env: said[name]):
        handle = JobHandle(AttemptFolder(Path(folder)), JobRecord("ours", 0, id="7"))
        return [seen.state for seen in slurm.Slurm("python").query([handle])["ours"] if seen.id == "7"]


@given(damaged(SQUEUE), damaged(SQUEUE))
def test_no_other_row_hides_a_living_job(before, after):
    assert states("/", squeue=f"{before}\n7|RUNNING|node1|batch|5:00|None|ours|/|/\n{after}") == ["RUNNING"]


@given(damaged(SACCT), damaged(LOG))
def test_a_forgotten_job_has_at_most_one_fate_and_that_is_an_end(sacct, log):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.log").write_text(log)
        found = states(folder, squeue="", sacct=sacct)
    assert len(found) <= 1 and set(found) <= ENDED


@given(st.sampled_from(list(SITE)).flatmap(lambda word: st.tuples(st.just(word), damaged(SITE[word]))))
@example(("--version", "slurm 24\x1b[0m"))
@example(("--version", "slurm-wlm 24.11.5\n24.11.5\n"))
def test_init_writes_a_profile_that_loads(change):
    said = SITE | dict([change])
    with (
        mock.patch.object(survey, "ask", lambda *command: next(said[w] for w in command if w in said)),
        mock.patch("shutil.which", return_value=os.devnull),
        tempfile.NamedTemporaryFile(suffix=".yaml") as file,
    ):
        try:
            found = survey.take()
        except InfrastructureError:
            assert change[0] == "--exact"
            return
        Path(file.name).write_text(profile.write(found, "site", None), encoding="utf-8")
        assert load_cluster(file.name).partition in {partition.name for partition in found.partitions}
