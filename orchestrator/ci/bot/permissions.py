"""Who may give a command, for which commit and branch, and at what cost. Any doubt refuses."""

from __future__ import annotations

import re
from dataclasses import replace

from orchestrator.ci.bot.config import Config, LabelRule
from orchestrator.ci.bot.grammar import Command, flag
from orchestrator.ci.bot.tickets import Comment
from orchestrator.ci.forge.clients import GitHub, Pull
from orchestrator.definitions.native.names import matches
from orchestrator.errors import InfrastructureError, Problem, UserError
from orchestrator.reports.text import number


class Refusal(UserError):
    """`instead` is a command that the reply offers."""

    def __init__(self, message: str, fix: str = "", instead: Command | None = None) -> None:
        super().__init__(message, fix)
        self.instead = instead


class PushNotShown(Refusal, InfrastructureError):
    """Worth another try: the forge records a push a moment after the branch has moved."""


def check_author(config: Config, forge: GitHub, comment: Comment, command: Command) -> None:
    if comment.updated != comment.created:
        raise Refusal("the comment was edited, perhaps by someone else", "post it anew:", command)
    if comment.author.lower() not in map(str.lower, config.allow) and not forge.may_write(comment.author):
        message = f"{comment.author} is not known to have write access"
        raise Refusal(message, "ask a maintainer to post the command")


def check_head(forge: GitHub, pull: Pull, comment: Comment, command: Command) -> None:
    """A comment vouches only for the commit that it names, or that its author could see."""
    if not pull.is_open:
        raise Refusal("the pull request is closed")
    if command.commit == pull.head:
        return
    head, offer = (
        pull.head[:7],
        ("look at that commit, and then name it:", replace(command, commit=pull.head)),
    )
    if command.commit:
        raise Refusal(f"the head, {head}, is not the commit that was named", *offer)
    precedes = forge.head_precedes(pull, comment)
    if precedes is None:
        raise PushNotShown(f"the forge does not show that {head} was pushed before the comment", *offer)
    if not precedes:
        raise Refusal(f"the head, {head}, came after the comment", *offer)


def check_target(config: Config, pull: Pull) -> None:
    trusted = config.target_branches or (pull.default_branch,)
    if not any(matches(pattern, pull.target_branch) for pattern in trusted):
        message = f"the gates of {pull.target_branch} are not trusted"
        raise Refusal(message, f"open the pull request against {' or '.join(trusted)}")


def check_labels(config: Config, pull: Pull, command: Command, gpu_hours: float) -> None:
    present = [label.lower().split() for label in pull.labels]
    problems = [
        Problem(f"{why} needs the label '{rule.label}'", "have it added, and post the command again")
        for rule in config.labels
        if rule.label.lower().split() not in present and (why := _why_needed(rule, command, gpu_hours))
    ]
    if problems:
        raise UserError(problems)


def _why_needed(rule: LabelRule, command: Command, gpu_hours: float) -> str | None:
    typed = (re.sub(r"\*+", "*", item) for item in (*command.stage_list, *command.extra_stage))
    reasons = [flag(name) for name in command.given() if flag(name) in rule.flags]
    reasons += [f"the pattern {item}" for item in typed if item in rule.patterns]
    if rule.gpu_hours is not None and gpu_hours > rule.gpu_hours:
        reasons.append(f"a cost of up to {number(gpu_hours)} GPU-hours")
    return reasons[0] if reasons else None
