"""A login node: a private sshd on loopback, with keys, configuration and a home folder of its own."""

import os
import shlex
import shutil
import signal
import socket
import subprocess
from pathlib import Path

from tests.support.command import until
from tests.support.needs import missing, program

# A site's worst: csh, a banner with no line end, and Slurm's settings only in the login files.
_CSHRC = "echo 'Welcome to the cluster!'\necho -n 'Quota: 93%'\n"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Sshd:
    """The alias `login` leads to it, `dead` to a closed port, and `stranger` to it under an unknown name."""

    def __init__(self, folder):
        self.folder, self.home, self.port = folder, folder / "home", free_port()
        self._program = shutil.which("sshd", path=os.environ["PATH"] + ":/usr/sbin")
        if os.geteuid() != 0 or not self._program:
            missing("root and openssh-server")
        self.home.mkdir()
        (self.home / ".cshrc").write_text(_CSHRC)
        for name in ("host", "user", "other"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
        (folder / "known_hosts").write_text(f"login {(folder / 'host.pub').read_text()}")
        self._configure_server()
        self._configure_client()

    def _configure_server(self):
        settings = {
            "ListenAddress": f"127.0.0.1:{self.port}",
            "HostKey": self.folder / "host",
            "AuthorizedKeysFile": self.folder / "user.pub",
            "PidFile": "none",
            "StrictModes": "no",
            "UsePAM": "no",
            "PermitUserRC": "no",
            "PasswordAuthentication": "no",
            "KbdInteractiveAuthentication": "no",
            "DisableForwarding": "yes",
            "SetEnv": f"HOME={self.home}",
            "ForceCommand": f'exec {program("tcsh")} -c "$SSH_ORIGINAL_COMMAND"',
        }
        (self.folder / "sshd_config").write_text("".join(f"{k} {v}\n" for k, v in settings.items()))

    def _configure_client(self):
        (self.folder / "ssh_config").write_text(
            f"Host dead\n Port {free_port()}\n"
            f"Host stranger\n HostKeyAlias stranger\n"
            f"Host keyless\n PubkeyAuthentication no\n"
            f"Host *\n HostName 127.0.0.1\n Port {self.port}\n HostKeyAlias login\n IdentityAgent none\n"
            f" IdentityFile {self.folder}/user\n IdentitiesOnly yes\n GlobalKnownHostsFile /dev/null\n"
            f" UserKnownHostsFile {self.folder}/known_hosts\n"
            " StrictHostKeyChecking no\n"  # which stagectl must overrule
        )
        self.bin = self.folder / "bin"
        self.bin.mkdir()
        (self.bin / "ssh").write_text(
            f'#!/bin/sh\necho "$$ $*" >>{self.folder}/calls\n'
            f'exec {program("ssh")} -F {self.folder}/ssh_config "$@"\n'
        )
        (self.bin / "ssh").chmod(0o755)

    def log_in_with(self, **variables):
        """What the login files export from now on."""
        lines = (f"export {name}={shlex.quote(str(value))}\n" for name, value in variables.items())
        (self.home / ".bash_profile").write_text("".join(lines))

    def start(self):
        Path("/run/sshd").mkdir(exist_ok=True)
        log = self.folder / "sshd.log"
        log.write_text("")
        self._server = subprocess.Popen([self._program, "-D", "-f", self.folder / "sshd_config", "-E", log])
        until(lambda: "Server listening" in log.read_text(), what="sshd")

    def stop(self):
        """Stop listening, and drop every connection."""
        self._server.send_signal(signal.SIGSTOP)  # so that none comes in between
        self.cut()
        self._server.kill()
        self._server.wait()

    def cut(self):
        """Drop every connection, from the server's side. Returns how many there were."""
        listed = subprocess.run(["pgrep", "-P", str(self._server.pid)], capture_output=True, text=True)
        for pid in listed.stdout.split():
            subprocess.run(["kill", "-KILL", pid], capture_output=True)
        return len(listed.stdout.split())

    def calls(self):
        """The process id and the arguments of each ssh so far."""
        lines = (self.folder / "calls").read_text().splitlines()
        return [(int(pid), words) for pid, _, words in (line.partition(" ") for line in lines)]
