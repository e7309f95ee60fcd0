"""The bot between the stand-ins of GitHub and Jenkins, with one open pull request."""

import re

import yaml

from orchestrator.ci.bot.config import load_config
from orchestrator.ci.bot.lifecycle import Bot
from orchestrator.ci.forge.comments import comment_from
from orchestrator.ci.order import BuildOutcome
from orchestrator.model.codec import encode
from tests.ci.bot.github import REPOSITORY
from tests.ci.jenkins.standin import JOB
from tests.support import results
from tests.support.command import until


def serve(stagectl, log, *options):
    """Start `bot serve`, and return the process and its address."""
    with log.open("w") as output:
        process = stagectl.start("bot", "serve", "--listen=127.0.0.1:0", *options, stderr=output)
    found = until(lambda: re.search(r"Listening on (\S+)", log.read_text()) or process.poll() is not None)
    assert process.poll() is None, log.read_text()
    return process, found[1]


class Scene:
    def __init__(self, folder, github, jenkins, product):
        self.folder, self.github, self.jenkins, self.product = folder, github, jenkins, product
        self.push()
        self.configure()

    def configure(self, **changes):
        """This restarts the bot."""
        settings = {
            "version": 1,
            "repository": REPOSITORY,
            "forge": {"api": self.github.url, "write_interval": "0.001s"},
            "jenkins": {"url": self.jenkins.url, "job": JOB},
            "state": "state",
            "interval": "0.02s",
        } | changes
        (self.folder / "bot.yaml").write_text(yaml.safe_dump({k: v for k, v in settings.items() if v}))
        self.bot = Bot(load_config(self.folder / "bot.yaml"))

    def push(self, files=None, on="main", **pull):
        self.head = self.product.propose(files, on=on)
        self.github.open(1, self.head, **pull)
        return self.head

    def deliver(self, comment):
        self.bot.receive(comment_from(comment))
        return self.settle()

    def say(self, body, author="dev"):
        return self.deliver(self.github.say(1, body, author))

    def settle(self):
        """Let the bot do all that it can, and return its last comment."""
        until(lambda: not self.bot.work() and not self.bot.work() and not self.bot.retries)
        return (self.github.replies() or [None])[-1]

    def finish(self, result="SUCCESS", **outcomes):
        """End the last build. A stage passes unless it is named, with a function of tests.support.results."""
        build = self.jenkins.builds[-1]
        names = build.params["PERF_STAGE_LIST"].split(",")
        run = results.run(*(outcomes.get(name, results.passed)(name=name) for name in names))
        outcome = BuildOutcome(
            run.exit_code, build.params["PERF_REQUEST"], build.params["PERF_COMMIT"], result=run
        )
        build.end(result, encode(outcome))
        return self.settle()

    @property
    def status(self):
        return self.github.status(self.head)

    @property
    def started(self):
        return [build.params["PERF_STAGE_LIST"] for build in self.jenkins.builds]
