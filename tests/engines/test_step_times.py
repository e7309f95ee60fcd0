"""Which steps of a gen_only run are timed."""

import pytest

from orchestrator.engines.servers import trtllm_config, trtllm_log


def log_of(*waves):
    """An iteration log of waves, each given as its batch size, its step time and its number of steps."""
    steps = [(size, time) for size, time, count in waves for _ in range(count)]
    lines = (
        f"iter = {number}, global_rank = 0, rank = 0, num_scheduled_requests = {size}, "
        f"prev_device_step_time = {time}ms, states = {{'num_generation_tokens': {size}}}\n"
        for number, (size, time) in enumerate(steps, 5)
    )
    return ["".join(lines).encode()]


@pytest.mark.parametrize(
    ("full_steps", "tail_steps", "timed"),
    [(440, 441, {7.5: 440}), (441, 440, {7.5: 441}), (50, 100, {7.5: 50}), (49, 100, {2.5: 100})],
)
def test_the_requests_that_did_not_fit_are_not_what_is_timed(full_steps, tail_steps, timed):
    assert trtllm_log.step_times(log_of((1024, 7.5, full_steps), (64, 2.5, tail_steps))) == timed


@pytest.mark.parametrize(
    ("mode", "concurrency", "changed"),
    [("gen_only", 4, False), ("gen_only", 5, True), ("gen_only_no_context", 5, True), ("e2e", 5, False)],
)
def test_only_a_stage_that_leaves_requests_over_has_a_new_series(
    plan, monkeypatch, mode, concurrency, changed
):
    def series():
        gen = {"config": {"print_iter_log": True, "max_batch_size": 4}}
        planned = plan("trtllm", "engine", {"mode": mode, "concurrency": concurrency}, ctx={}, gen=gen)
        return planned.cases[0].loads[0].fingerprint

    now = series()
    monkeypatch.setattr(trtllm_config, "overfills_batch", lambda case: False)
    assert (now != series()) == changed
