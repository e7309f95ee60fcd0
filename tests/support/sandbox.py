"""A private, real Slurm cluster: tools/slurm-sandbox as a context manager."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.command import until
from tests.support.needs import ROOT, missing


class Sandbox:
    def __init__(self, *options):
        self.options = ("--fake-images", *options)  # so that a test, as root, may name any file as its image

    def __enter__(self):
        installed = shutil.which("sbatch") and shutil.which(
            "slurmctld", path=os.environ["PATH"] + ":/usr/sbin"
        )
        if os.geteuid() != 0 or not installed:
            missing("root and Slurm; `tools/slurm-sandbox up` installs it on Debian")
        self.folder = tempfile.mkdtemp(prefix="slurm-", dir="/tmp")
        Path(self.folder).chmod(0o755)  # munge refuses a socket that others cannot reach
        self.conf = f"{self.folder}/etc/slurm.conf"
        self("up", *self.options)
        return self

    def __exit__(self, *error):
        self("down")
        shutil.rmtree(self.folder)

    def command(self, verb, *args):
        return [str(ROOT / "tools" / "slurm-sandbox"), verb, "--dir", self.folder, *map(str, args)]

    def __call__(self, verb, *args):
        subprocess.run(self.command(verb, *args), check=True, stdin=subprocess.DEVNULL)

    def ask(self, *command):
        """The output of one of Slurm's commands."""
        env = {**os.environ, "SLURM_CONF": self.conf}
        return subprocess.run(command, env=env, text=True, capture_output=True, check=True).stdout.strip()

    def jobs(self, states=None):
        """Ids of the jobs in those states; by default, of those that have not ended."""
        return self.ask("squeue", "-h", "-o", "%i", *(["-t", states] if states else [])).split()

    def reset(self):
        """Start again what a test killed, and empty the queue."""
        if subprocess.run(self.command("status"), capture_output=True).returncode:
            self("up", *self.options)
        self.cancel_all()

    def cancel_all(self):
        if jobs := self.jobs():
            self.ask("scancel", *jobs)
            until(lambda: not self.jobs(), what="an empty queue")
