"""A login node keeps a stage's secrets out of what it judges, and out of the mirror."""

from tests.runs.test_published import MARK, leaks
from tests.service.ssh.test_runs import RUN


def test_a_secret_reaches_the_job_and_does_not_come_back(laptop, site, tmp_path):
    site.stage(setup='echo "error: $HF_TOKEN"; exit 1')
    done = laptop(*RUN, "--set", f"env.HF_TOKEN={MARK}-set", "--out", "out", code=3)
    assert "error: ***" in done.stdout and MARK not in done.stdout + done.stderr
    assert not leaks(tmp_path / "out")
    assert [path for path in leaks(site.workdir) if path.name == "setup.0.log"]
