"""Whether the workers can take the requests that the loads plan, and hand them from CTX to GEN.

Only what is sure to fail is an error. So no engine's default is assumed, since its version or the model may
change that, and a limit counts only where the stage gives it as one plain number.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator import engines
from orchestrator.engines import arguments
from orchestrator.engines.objections import SettingProblem, role_key
from orchestrator.model.stage import Case, Load

_SPECIAL_TOKENS = 1  # a client may leave room in a prompt for a first token that the server does not add
_LENGTH_FLAG = re.compile(r"isl|osl|-len\b|tokens|\bratio|dataset|input|seq|config")  # of any client


class Limit(NamedTuple):
    """A number that a role states."""

    name: str  # as it was written: a key of the config, or a flag
    value: int
    setting: str  # its dotted path in the stage file

    def __str__(self) -> str:
        return f"{self.name} {self.value}"


@dataclass(frozen=True)
class RequestLimit:
    """A limit on the tokens of one request, at the workers of one role."""

    role: str
    limit: Limit
    counts_output: bool = True  # else it holds for the prompt alone
    spare: int = 0  # the most that the engine may add to it
    prompt_shares: int = 1  # the ranks that divide a prompt among them, each with the whole limit
    other_fix: str = ""

    def problems(self, case: Case) -> Iterator[SettingProblem]:
        """An error for a load of which no request fits. A warning where only its stated lengths do not."""
        for load in case.loads:
            needed = self._tokens(load.input_tokens, load.output_tokens)
            if needed <= self.limit.value + self.spare or _sets_own_lengths(load):
                continue
            prompt, output = _shortest(load)
            is_sure = self._tokens(prompt, output) > self.limit.value + self.spare
            message = f"{role_key(case, self.role)}: {self.limit} is too small for {self._described(load)}"
            if not is_sure:
                message += ", unless the real ones are shorter than stated"
            fix = f"raise it to at least {needed}, {self.other_fix}or lower the benchmark's lengths"
            yield SettingProblem(self.limit.setting, message, fix, "error" if is_sure else "warning")

    def _tokens(self, prompt: int, output: int) -> int:
        share = prompt // self.prompt_shares
        if not self.counts_output:
            return share
        return share + (1 if self.role == "ctx" else output)  # a CTX worker generates only the first token

    def _described(self, load: Load) -> str:
        if self.counts_output and self.role != "ctx":
            return f"requests of {load.input_tokens} input and {load.output_tokens} output tokens"
        return f"prompts of {load.input_tokens} tokens"


def stated(case: Case, role: str, name: str) -> Limit | None:
    """A positive number that a role gives, by its dashed name. None if it gives none, or two."""
    key = role_key(case, role)
    settings = case.roles[role]
    mentions = [
        (written, value, f"{key}.config.{written}")
        for written, value in settings.config.items()
        if written.replace("_", "-") == name
    ]
    mentions += [
        (flag.word, flag.value, f"{key}.args.{flag.position}")
        for flag in arguments.parse(settings.args)
        if flag.name == name
    ]
    numbers = {arguments.whole_number(value) for _, value, _ in mentions}
    number = numbers.pop() if len(numbers) == 1 else None
    if number is None or number < 1:
        return None
    written, _, setting = mentions[-1]
    return Limit(written, number, setting)


def mismatch(
    setting: str, of_ctx: object, of_gen: object, kinds: Collection[str]
) -> Iterator[SettingProblem]:
    """An error where CTX and GEN choose two of these kinds of transfer, which cannot talk to each other."""
    if of_ctx != of_gen and str(of_ctx) in kinds and str(of_gen) in kinds:
        message = f"{setting} is {of_ctx} for ctx and {of_gen} for gen, so no KV cache can be transferred"
        yield SettingProblem(f"gen.config.{setting}", message, "give both the same")


def _sets_own_lengths(load: Load) -> bool:
    return any(_LENGTH_FLAG.search(name) for name in arguments.given(load.args))


def _shortest(load: Load) -> tuple[int, int]:
    """The fewest tokens that a prompt of the load can have, and the fewest that it must generate."""
    lengths = engines.CLIENTS[load.client].output_tokens
    output, _ = lengths(load)
    if load.dataset:
        return 1, output
    prompt, _ = lengths(dataclasses.replace(load, output_tokens=load.input_tokens))  # both are spread alike
    return prompt - _SPECIAL_TOKENS, output
