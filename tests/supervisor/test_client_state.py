"""The supervisor asks a quiet client's node for its connections, one question at a time."""

from types import SimpleNamespace

from orchestrator.supervisor import progress


def test_a_question_that_is_not_answered_yet_is_not_asked_again(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    sent, reports = [], {"started": {0: ""}, "connected": {}}
    running = SimpleNamespace(reported=reports.get, send=sent.append)
    log = SimpleNamespace(load=SimpleNamespace(requests=4), requests=0, sending=False)
    client = progress.ClientState(running, log, port=80)

    def answers_during(seconds):
        found = set()
        for clock.now in seconds:
            found.add(client.has_requests_outstanding(quiet_for=clock.now))
        return found

    assert (answers_during(range(30)), sent) == ({False}, ["connected 0050"])
    reports["connected"][0] = "yes"
    assert (answers_during(range(30, 60)), len(sent)) == ({True}, 2)
    assert (answers_during(range(60, 120)), len(sent)) == ({True}, 3)  # that one was lost
