"""`stagectl bot`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from orchestrator.cli import options
from orchestrator.errors import UserError

if TYPE_CHECKING:
    from orchestrator.ci.bot.lifecycle import Bot

_config = click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    envvar="STAGECTL_BOT_CONFIG",
    default="bot.yaml",
    show_default=True,
    help="The bot's settings.",
)


@click.group(epilog=options.examples("stagectl bot serve --config bot.yaml"))
def bot() -> None:
    """Answer /bot comments on pull requests.

    The token is in STAGECTL_FORGE_TOKEN, the webhook's secret in STAGECTL_WEBHOOK_SECRET, and the account
    on Jenkins in STAGECTL_JENKINS_USER and STAGECTL_JENKINS_TOKEN.
    """


@bot.command(epilog=options.examples("stagectl bot parse --json -- '/bot run --disable-fail-fast'"))
@click.argument("text")
@options.as_json
def parse(text: str, as_json: bool) -> None:
    """Show how a comment is understood. Only its syntax is checked."""
    import dataclasses

    from orchestrator.ci.bot import grammar

    command = grammar.parse(text)
    if command is None:
        raise UserError("the comment holds no command", "open it with /bot, outside quotes and code")
    if as_json:
        options.print_json(dataclasses.asdict(command))
    else:
        click.echo(command)


@bot.command(epilog=options.examples('stagectl bot handle "$GITHUB_EVENT_PATH"'))
@click.argument("event", type=click.Path(path_type=Path), envvar="GITHUB_EVENT_PATH")
@_config
def handle(event: Path, config: Path) -> None:
    """Take one issue_comment event from a file, and stay until it is answered."""
    from orchestrator.ci.bot import loop
    from orchestrator.ci.forge import clients as forge

    bot = _open(config)
    try:
        comment = forge.comment_in_event(event.read_bytes(), bot.config.repository)
    except UserError as error:
        raise UserError(problem._replace(file=str(event)) for problem in error.problems) from None
    if comment and bot.receive(comment):
        loop.work_until_answered(bot, comment.id)
    else:
        options.notice(f"The event holds no new command for a pull request of {bot.config.repository}.")


@bot.command(epilog=options.examples("stagectl bot serve --listen 127.0.0.1:8080"))
@_config
@click.option(
    "--listen", metavar="HOST:PORT", default="127.0.0.1:8080", show_default=True, help="The address to bind."
)
def serve(config: Path, listen: str) -> None:
    """Take signed webhooks. It also polls now and then, since a forge never repeats a failed delivery."""
    from orchestrator.ci.bot import loop
    from orchestrator.ci.bot.config import SECRET_VARIABLE, secret

    try:
        from orchestrator.ci.bot import webhook
    except ImportError as error:
        raise UserError(f"{error.name} is not installed", "install stagectl with its extra [bot]") from None
    signing, bot = secret(SECRET_VARIABLE), _open(config)
    address = webhook.listen(webhook.application(bot, signing), listen)
    options.notice(f"Listening on {address} for {bot.config.repository}")
    loop.work_until(lambda: False, bot, poll_interval=6 * bot.config.interval)


@bot.command(epilog=options.examples("stagectl bot poll --config bot.yaml"))
@_config
def poll(config: Path) -> None:
    """Ask the forge for new comments, for a site that no webhook can reach."""
    from orchestrator.ci.bot import loop

    bot = _open(config)
    options.notice(f"Polling {bot.config.repository}")
    loop.work_until(lambda: False, bot, poll_interval=bot.config.interval)


def _open(config: Path) -> Bot:
    import logging

    from orchestrator.ci.bot.config import load_config
    from orchestrator.ci.bot.lifecycle import Bot
    from orchestrator.ci.bot.redaction import RedactingFormatter

    handler = logging.StreamHandler()
    handler.setFormatter(RedactingFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    bot = Bot(load_config(config))
    bot.check_access()
    return bot
