"""The bot as a process: `serve`, `poll` and `handle`."""

import http.client
import json
import random
from collections import Counter
from urllib.parse import urlsplit

import pytest
import requests

from tests.ci.bot.github import SECRET, TOKEN, event, signed
from tests.ci.bot.scene import serve
from tests.support.command import until


def deliver(url, data):
    body = json.dumps(data).encode()
    return requests.post(url, data=body, headers=signed(body), timeout=60).status_code


def test_bad_requests_start_nothing(scene, stagectl, tmp_path):
    scene.configure(interval="1h")
    _, url = serve(stagectl, tmp_path / "bot.log")
    until(lambda: any("issues/comments" in request[1] for request in scene.github.requests))
    comment = scene.github.say(1, "/bot run")
    body = json.dumps(event(comment)).encode()
    for headers in ({}, signed(body, "another secret"), signed(body + b" "), {"X-Hub-Signature-256": "\xe9"}):
        assert requests.post(url, data=body, headers=headers).status_code == 401
    oversized = http.client.HTTPConnection(urlsplit(url).netloc)
    oversized.request("POST", "/", headers={"Content-Length": str(2**21), **signed(body)})
    assert oversized.getresponse().status == 413
    for broken in (b"payload=%7B", b"[]", b"[" * 100_000, json.dumps(event(comment | {"id": None})).encode()):
        assert requests.post(url, data=broken, headers=signed(broken)).status_code == 400
    assert deliver(url, event(comment, "edited")) == 200
    assert deliver(url, event(comment) | {"repository": {"full_name": "other/engine"}}) == 200
    assert deliver(url, event(comment) | {"issue": {"number": 1}}) == 200

    assert deliver(url, event(scene.github.say(1, "/bot run", "reader"))) == 202
    assert "write access" in until(scene.github.replies)[0]
    assert (len(scene.github.replies()), scene.jenkins.items) == (1, {})
    assert not any(secret in (tmp_path / "bot.log").read_text() for secret in (TOKEN, SECRET))


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(1, 6))
def test_500_deliveries_and_random_kills_start_each_command_once(scene, stagectl, tmp_path, seed):
    chance, github, jenkins = random.Random(seed), scene.github, scene.jenkins
    scene.configure(interval="0.5s")
    jenkins.forgets, jenkins.loses_answers = True, 3
    jenkins.on_start = lambda build: build.end("SUCCESS")
    comments = []
    for number in range(1, 31):
        scene.product.git("update-ref", f"refs/pull/{number}/head", scene.head)
        github.open(number, scene.head)
        comments.append(github.say(number, "/bot run"))
        if number % 3 == 0:
            comments.append(github.say(number, "/bot run"))
        if number % 5 == 0:
            comments.append(github.say(number, "/bot run", "reader"))
    deliveries = comments + chance.choices(comments, k=500 - len(comments))
    chance.shuffle(deliveries)

    kills = 0
    while deliveries:
        process, url = serve(stagectl, tmp_path / "bot.log")
        # The moment of the kill is counted in requests, so that load cannot shift it.
        moment = len(github.requests) + chance.randint(1, 45)
        for _ in range(min(len(deliveries), chance.randint(10, 70))):
            assert deliver(url, event(deliveries.pop())) == 202
        until(lambda moment=moment: len(github.requests) >= moment or not scene.bot.store.unfinished(), 120)
        kills += bool(scene.bot.store.unfinished())
        process.kill()
        process.wait()
    serve(stagectl, tmp_path / "bot.log")
    until(lambda: not scene.bot.store.unfinished(), 300)

    marks = Counter(c["body"].partition("\n")[0] for c in github.comments if c["user"]["login"] == "perf-bot")
    starts = Counter(int(build.params["PERF_REQUEST"].split("-")[1]) for build in jenkins.builds)
    stored = [scene.bot.store.get(comment["id"]) for comment in comments]
    assert kills >= 5  # in the middle of work
    assert set(marks.values()) == set(starts.values()) == {1}
    assert {t.comment.id for t in stored if t.order and not t.stopped_by} <= starts.keys()
    assert starts.keys() <= {t.comment.id for t in stored if t.comment.author == "dev"}
    newest = {c["number"]: c["id"] for c in comments if c["user"]["login"] == "dev"}
    assert set(newest.values()) <= starts.keys()
    for request in stored:
        kind = "progress" if request.stopped_by else "answer"
        assert f"<!-- stagectl bot: {kind} for {request.comment.id} -->" in marks


def test_poll_needs_no_inbound_route(scene, stagectl):
    stagectl.start("bot", "poll")
    until(lambda: scene.bot.store.recall("first poll"))
    scene.github.say(1, "/bot run")
    until(lambda: scene.started)
    assert scene.started == ["A,B"]


@pytest.mark.soak
def test_handle_stays_until_the_answer_and_a_second_time_does_nothing(scene, stagectl, tmp_path):
    scene.jenkins.on_start = lambda build: build.end("FAILURE")
    (tmp_path / "event.json").write_text(json.dumps(event(scene.github.say(1, "/bot run"))))
    for _ in range(2):
        stagectl("bot", "handle", "event.json")
        assert (len(scene.github.replies()), scene.started) == (2, ["A,B"])
    (tmp_path / "event.json").write_text("{")
    assert "event.json: error" in stagectl("bot", "handle", "event.json", code=2).stderr


@pytest.mark.soak
def test_wrong_settings_are_told_at_the_start(scene, stagectl, tmp_path, monkeypatch):
    scene.jenkins.declared = []
    (tmp_path / "event.json").write_text("{}")
    assert "build the job once" in stagectl("bot", "handle", "event.json").stderr
    monkeypatch.setenv("STAGECTL_FORGE_TOKEN", "expired")
    assert "401" in stagectl("bot", "poll", code=2).stderr
    monkeypatch.delenv("STAGECTL_WEBHOOK_SECRET")
    assert "STAGECTL_WEBHOOK_SECRET is not set" in stagectl("bot", "serve", code=2).stderr
    (tmp_path / "bot.yaml").write_text(
        "version: 1\nrepository: a/b\nlabels:\n- {label: x, flags: [--postmerge]}\n"
    )
    told = stagectl("bot", "poll", code=2).stderr
    assert "bot.yaml:4: error" in told
    assert "either jenkins or direct" in told
