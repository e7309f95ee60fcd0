"""Mutations of comments and of webhooks. Seeds that are not read from the corpus are invented."""

import json
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from orchestrator.ci.bot import replies, webhook
from orchestrator.ci.bot.commands import FLAGS, flag
from orchestrator.ci.bot.grammar import WrongComment, parse
from tests.ci.bot.github import SECRET, event, signed
from tests.support.needs import corpus

INVENTED = [
    '/bot run --stage-list "A-1, B-2" --gpu-type GB300 --reuse-test 3',
    '/bot skip --comment "only docs"',
    "/bot reuse-pipeline 7 --commit " + "a" * 40,
    "/bot compare A-1\n\nthanks",
    "/bot list *GB300*",
]
AWKWARD = [
    *" \t\n\r\"'`\\,=*%$#-|<\0\u201c\u201d\u2019\u2014\u00a0\u202e\ud800",
    "@alice",
    "$(id)",
    "```",
    "日本",
]
PIECES = st.sampled_from([*AWKWARD, *FLAGS, *map(flag, FLAGS["run"]), "--comment"]) | st.text(max_size=3)
EDITS = st.lists(st.tuples(st.integers(0, 999), st.integers(0, 6), PIECES), max_size=5)


def mutated(text, edits):
    for position, dropped, piece in edits:
        position %= len(text) + 1
        text = text[:position] + piece + text[position + dropped :]
    return text


def check_comment(comment):
    """What the bot shows as the command is that command, and its reply mentions nobody."""
    try:
        command = parse(comment)
    except WrongComment as error:
        command, reply = error.nearest, replies.wrong_comment(error)
        reply.encode()
        assert "@" not in re.sub(r"(?s)<code.*?</code>", "", MarkdownIt().render(reply))
    if command and command.commit != "FULL_COMMIT_ID":
        assert parse(str(command)) == command


@given(st.sampled_from(INVENTED), EDITS)
@example("/bot skip --comment a\\b \u201cc\u201d d\u201d", [])
@example('/bot run --stage-list ` "\u2028A"', [])
@example("/bot list * *", [])
def test_a_mutated_comment(seed, edits):
    check_comment(mutated(seed, edits))


@pytest.mark.hypothesis
def test_a_mutated_real_comment():
    real = [json.loads(line)["comment"] for line in corpus("bot-comments.jsonl").read_text().splitlines()]

    @given(st.sampled_from(real), EDITS)
    def check(seed, edits):
        check_comment(mutated(seed, edits))

    check()


def paths(data, above=()):
    """The keys that lead to each value of nested mappings."""
    if isinstance(data, dict):
        for key, value in data.items():
            yield (*above, key)
            yield from paths(value, (*above, key))


ODD = [
    None,
    True,
    -1,
    0,
    2**63,
    1.5,
    float("inf"),
    [],
    {},
    "",
    "0001-01-01T00:00:00",
    "/pull/" + "9" * 30 + "#",
]


@pytest.mark.hypothesis
def test_a_mutated_webhook_is_stored_ignored_or_refused(scene):
    client = webhook.application(scene.bot, SECRET).test_client()
    sample = event(scene.github.say(1, "/bot run", "reader"))

    @given(
        st.lists(st.tuples(st.sampled_from([*paths(sample)]), st.sampled_from(ODD) | PIECES), max_size=2),
        EDITS,
    )
    @example([(("comment", "id"), float("inf"))], [])
    def check(changes, edits):
        data = json.loads(json.dumps(sample))
        for (*above, key), value in changes:
            holder = data.get(above[0]) if above else data
            holder = holder.get(above[1]) if above[1:] and isinstance(holder, dict) else holder
            if isinstance(holder, dict):
                holder[key] = value
        body = mutated(json.dumps(data), edits[3:]).encode(errors="surrogatepass")
        assert client.post("/", data=body, headers=signed(body)).status_code in (200, 202, 400)

    check()
    assert all(request.phase == "new" for request in scene.bot.store.unfinished())
