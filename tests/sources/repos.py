"""Real git repositories for tests."""

import os
import subprocess

ENV = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_AUTHOR_NAME": "test",
    "GIT_AUTHOR_EMAIL": "test@example.com",
    "GIT_COMMITTER_NAME": "test",
    "GIT_COMMITTER_EMAIL": "test@example.com",
}


class Repo:
    def __init__(self, path, clone=()):
        self.path = path
        path.mkdir(parents=True)
        self.git("clone", *clone, ".") if clone else self.git("init", "-b", "main")

    def git(self, *args, stdin=None):
        command = ["git", "-c", "protocol.file.allow=always", *map(str, args)]
        done = subprocess.run(command, cwd=self.path, env=os.environ | ENV, input=stdin, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode(errors="surrogateescape").strip()

    def commit(self, files, subject="change"):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def patch(self, files, name="change.patch"):
        """A patch against HEAD, in a file beside the repository."""
        self.commit(files)
        path = self.path.parent / name
        self.git("diff", "--binary", f"--output={path}", "HEAD~", "HEAD")
        self.git("reset", "--hard", "HEAD~")
        return path

    def snapshot(self):
        """Every file of the repository, those in .git included."""
        return {path: path.read_bytes() for path in self.path.rglob("*") if path.is_file()}
