import dataclasses
import math

import pytest

from orchestrator.definitions.selection import Selection, select
from orchestrator.engines import CLIENTS
from orchestrator.engines.servers import trtllm_log
from orchestrator.model.plan import LoadPlan
from orchestrator.supervisor.counters import ClientLog, LogCounter
from tests.support.command import REFERENCE

OUTPUT_TOKENS = 8192


@pytest.fixture(scope="module")
def case():
    return select(Selection((REFERENCE,))).stages[0].cases[0]


def counter_of(case, attention_dp):
    gen = dataclasses.replace(
        case.roles["gen"], config={"print_iter_log": True, "enable_attention_dp": attention_dp}
    )
    return LogCounter(*trtllm_log.progress(dataclasses.replace(case, roles={"gen": gen}), "gen"))


def lines(numbers, scheduled=1, tokens=1, dummy=None, fetched="1/8"):
    padding = "" if dummy is None else f"adp_dummy_ctx_tokens = 0, adp_dummy_gen_tokens = {dummy}, "
    return "".join(
        f"iter = {number}, global_rank = 0, rank = 0, num_scheduled_requests = {scheduled}, {padding}"
        f"currank_total_requests = {fetched}, "
        f"states = {{'num_ctx_tokens': 0, 'num_generation_tokens': {tokens}}}\n"
        for number in numbers
    )


@pytest.mark.parametrize(
    ("attention_dp", "text", "proven", "may_work"),
    [
        (False, lines(range(9)), 9, False),
        (False, lines(range(9), tokens="tensor(2)"), 18, False),
        (False, lines([0] * 9), 1, False),
        (False, lines([5, 0] * 9), 1, False),
        (False, lines(range(9), scheduled=0), 0, False),
        (True, lines(range(9), scheduled=2, tokens=2), 18, False),
        (True, lines(range(9), dummy=0), 9, False),
        (True, lines(range(9), dummy=1, fetched="1/1"), 0, False),
        # Another rank may be decoding, but not for longer than a request takes.
        (True, lines([0, OUTPUT_TOKENS], dummy=1), 0, True),
        (True, lines([0, OUTPUT_TOKENS]), 0, True),
        (True, lines([0, 3 * OUTPUT_TOKENS], dummy=1), 0, False),
        (True, lines([0, 3 * OUTPUT_TOKENS]), 0, False),
        (True, lines([0, 3 * OUTPUT_TOKENS]) + lines([3 * OUTPUT_TOKENS + 1], fetched="1/9"), 0, True),
    ],
    ids=lambda value: len(value) if isinstance(value, str) else None,
)
def test_only_work_that_was_done_is_proven(case, attention_dp, text, proven, may_work):
    counter = counter_of(case, attention_dp)
    counter.feed(text)
    assert (counter.proven_tokens, counter.may_have_worked_at > -math.inf) == (proven, may_work)


def test_the_iterations_of_the_start_up_do_not_hide_those_of_a_load(case):
    counter = counter_of(case, False)
    counter.feed(lines([50]))
    counter.begin_load()
    counter.feed(lines(range(3)))
    assert counter.proven_tokens == 4


@pytest.mark.parametrize(("name", "title"), [("benchmark_serving", "Benchmarking: "), ("sa-bench", "")])
def test_a_clients_log_tells_when_it_waits_for_answers(case, name, title):
    client, load = CLIENTS[name], dataclasses.replace(case.loads[0], warmup=5)
    patterns = {
        "done_log": client.done_log,
        "sending_log": client.sending_pattern(load),
        "answered_log": client.answered_log,
        "warmed_up_log": client.warmed_up_log(case, load),
    }
    log = ClientLog(LoadPlan("load", None, name, 2, 4, (8, 8), **patterns))
    for text, sending, requests in [
        ("Namespace()", False, 0),
        ("Starting main benchmark run...", True, 0),
        (f"{title}100%|#| 4/4 [", False, 0),
        (patterns["warmed_up_log"], False, 0),
        ("Starting initial single prompt test run...", True, 0),
        (f"{title} 25%|#| 1/4 [", True, 1),
        (f"{title}100%|#| 4/4 [", False, 4),
    ]:
        log.feed(text + "\n")
        assert (log.sending, log.requests) == (sending, requests), text


@pytest.mark.parametrize("change", [{"request_rate": 0.001}, {"args": ("--disable-tqdm",)}])
def test_its_lines_are_not_believed_where_they_hide_a_pause(case, change):
    assert CLIENTS["sa-bench"].sending_pattern(dataclasses.replace(case.loads[0], **change)) is None
