"""An ordinary user of the sandbox, who has stagectl installed and can start real containers."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.needs import ROOT, installed


class User:
    """Works on the sandbox's head host in a new `folder`, and has only the variables in `env`.

    The account is bash-user or zsh-user. Whatever a test writes into `folder` becomes the user's.
    """

    def __init__(self, sandbox, name="bash-user"):
        self.sandbox, self.name = sandbox, name
        home = Path(sandbox.folder, "home", name)
        self.uid = home.stat().st_uid
        self.folder = Path(tempfile.mkdtemp(prefix="test-", dir=home))
        self.env = {
            "PATH": f"{self._install(home)}:{sandbox.folder}/bin:/usr/bin:/bin",
            "SLURM_CONF": sandbox.conf,
            "LANG": "C.UTF-8",
            **{f"XDG_{kind}_HOME": str(self.folder / kind.lower()) for kind in ("CONFIG", "DATA", "STATE")},
        }

    def _install(self, home):
        """Give the folder of the user's programs. The tests' own Python may lie where only root can read."""
        venv, code = home / "venv", home / "stagectl"
        if not venv.exists():
            dependencies = installed("user-packages")
            subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", venv], check=True)
            for name in ("orchestrator", "schemas", "stages"):
                shutil.copytree(ROOT / name, code / name)
            (packages,) = venv.glob("lib/*/site-packages")
            (packages / "stagectl.pth").write_text(f"{code}\n{dependencies}\n")
            self._take(code)
        return venv / "bin"

    def _take(self, folder):
        """Give the user a folder. chown may fail on a file that a running job removes."""
        subprocess.run(["chown", "-hR", f"{self.uid}:{self.uid}", folder], check=False)

    def command(self, *words):
        """The command line that runs `words` as this user."""
        self._take(self.folder)
        as_user = ("--user", self.name, "--", "env", "-C", self.folder, *words)
        variables = [f"{name}={value}" for name, value in self.env.items()]
        return ["env", "-i", *variables, *self.sandbox.command("exec", *as_user)]

    def run(self, *words, code=0, timeout=180):
        """Run to the end, and check the exit code unless `code` is None."""
        done = subprocess.run(
            self.command(*words), stdin=subprocess.DEVNULL, text=True, capture_output=True, timeout=timeout
        )
        assert code is None or done.returncode == code, (
            f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        )
        return done

    def stagectl(self, *args, **options):
        return self.run("python", "-m", "orchestrator", *args, **options)

    def json(self, *args, **options):
        return json.loads(self.stagectl(*args, "--json", **options).stdout)

    def write(self, name, content):
        """Write a text, or data as JSON, which is YAML too. Gives the file's path."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def containers(self):
        """The user's unpacked containers, each as NODE/NAME."""
        found = Path(self.sandbox.folder, "state/enroot").glob(f"*.{self.uid}/*")
        return sorted(f"{path.parent.stem}/{path.name}" for path in found)

    def shared_memory(self):
        """What lies in the nodes' /dev/shm, each as NODE/NAME."""
        found = Path(self.sandbox.folder, "state/shm").glob("*/*")
        return sorted(f"{path.parent.name}/{path.name}" for path in found if path.stat().st_uid == self.uid)

    def clean_up(self):
        state = Path(self.sandbox.folder, "state")
        left = (self.folder, *state.glob(f"enroot/*.{self.uid}"), *state.glob("shm/*/*"))
        subprocess.run(["rm", "-rf", *left], check=True)
