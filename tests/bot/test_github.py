"""What GitHub asks of a client."""

import json
import os
import re
import time
from pathlib import Path

import jsonschema
import pytest

from orchestrator.bot import intake
from orchestrator.bot.forge import RateLimited, comment_from
from tests.bot.github import stamp
from tests.support.needs import missing


def test_every_request_fits_the_published_description(scene):
    path = os.environ.get("GITHUB_OPENAPI") or missing("GitHub's OpenAPI description; see .ci/setup.d")
    api = json.loads(Path(path).read_text())
    scene.desk.check_token()
    intake.poll(scene.desk)
    scene.say("/bot run")
    scene.finish()
    operations = {check_request(api, *request[:4]) for request in scene.github.requests}
    assert (
        len(operations) == len(list(scene.github.app.url_map.iter_rules())) - 1
    )  # all but Flask's own route
    with pytest.raises(jsonschema.ValidationError):
        check_request(api, "POST", "/repos/a/b/statuses/c", {}, {"state": "warning"})


def check_request(api, method, path, query, body):
    fitting = (t for t, item in api["paths"].items() if method.lower() in item and fits(t, path))
    operation = api["paths"][min(fitting, key=lambda template: template.count("{"))][method.lower()]
    listed = (
        api["components"]["parameters"].get(p.get("$ref", "").split("/")[-1], p)
        for p in operation.get("parameters", ())
    )
    schemas = {p["name"]: p["schema"] for p in listed if p["in"] == "query"}
    for name, value in query.items():
        jsonschema.validate(int(value) if value.isdigit() else value, schemas[name])
    if body or "requestBody" in operation:
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        jsonschema.validate(body, schema | {"additionalProperties": False})
    return operation["operationId"]


def fits(template, path):
    return re.fullmatch(re.sub(r"{[^}]+}", "[^/]+", template), path)


def test_polling_follows_pages_and_replays_no_history(scene):
    old = scene.github.say(1, "/bot run --stage-list C")
    scene.github.comments[0].update(created_at=stamp(time.time() - 100))
    intake.poll(scene.desk)
    for number in range(230):
        scene.github.say(1, f"remark {number}")
    scene.github.say(2, "/bot run", kind="issues")
    scene.github.say(1, "/bot run --stage-list A")
    intake.poll(scene.desk)
    scene.settle()
    intake.poll(scene.desk)
    scene.settle()
    assert scene.started == ["A"]
    assert not any(str(old["id"]) in reply.partition("\n")[0] for reply in scene.github.replies())
    assert {query.get("page") for _, _, query, _, _ in scene.github.requests} == {None, "2", "3"}


def test_a_quiet_repository_is_polled_with_its_etag(scene):
    for _ in range(3):
        intake.poll(scene.desk)
    scene.github.say(1, "/bot help")
    intake.poll(scene.desk)
    assert [request[4] for request in scene.github.requests if "comments" in request[1]] == [
        200,
        304,
        304,
        200,
    ]
    assert "Bot help" in scene.settle()


@pytest.mark.parametrize(
    ("status", "headers", "message", "pause"),
    [
        (403, lambda: {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 900}, "", 900),
        (429, lambda: {"Retry-After": 120}, "", 120),
        (403, dict, "You have exceeded a secondary rate limit", 60),
    ],
    ids=["primary", "secondary", "secondary without a header"],
)
def test_a_rate_limit_is_obeyed_across_a_restart_and_loses_nothing(scene, status, headers, message, pause):
    scene.say("/bot run")
    scene.github.upsets = [("POST", ({"message": message}, status, headers()))]
    scene.finish()
    assert scene.desk.state.recall("paused until") - time.time() == pytest.approx(pause, abs=20)
    sent = len(scene.github.requests)
    scene.configure()
    scene.say("/bot help")
    with pytest.raises(RateLimited):
        intake.poll(scene.desk)
    assert len(scene.github.requests) == sent

    scene.desk.state.remember("paused until", 0)
    scene.settle()
    assert (len(scene.github.replies()), scene.started, scene.status[0]) == (3, ["A,B"], "success")


def test_answers_that_are_lost_repeat_nothing(scene):
    scene.github.loses_answers = scene.jenkins.loses_answers = 1
    scene.jenkins.forgets = True
    scene.say("/bot run")
    scene.github.loses_answers = 1
    scene.finish()
    assert (len(scene.github.replies()), scene.started, scene.status[0]) == (2, ["A,B"], "success")


def test_a_redelivery_to_a_bot_that_lost_its_state_starts_nothing(scene):
    comment = scene.github.say(1, "/bot run")
    scene.deliver(comment)
    scene.configure(state="elsewhere")
    scene.deliver(comment)
    assert (len(scene.github.replies()), scene.started) == (1, ["A,B"])


def test_a_copied_mark_or_a_deleted_acknowledgement_holds_no_answer_back(scene):
    comment = scene.github.say(1, "/bot run")
    scene.github.say(1, f"<!-- stagectl bot: answer for {comment['id']} -->\nall passed", "guest")
    scene.deliver(comment)
    scene.github.comments[-1].update(id=1, user={"login": "gone"})
    assert "Passed" in scene.finish()


def test_a_kill_works_while_the_answer_must_wait(scene):
    scene.say("/bot run")
    scene.github.upsets = [("PATCH", ({}, 429, {"Retry-After": 600}))]
    scene.desk.receive(comment_from(scene.github.say(1, "/bot kill")))
    scene.settle()
    assert scene.jenkins.builds[0].stops == ["stop"]
    assert len(scene.github.replies()) == 1
