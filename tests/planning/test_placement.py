import math

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.model.placement import place
from orchestrator.model.stage import Case, Role

roles = st.builds(Role, workers=st.integers(1, 6), gpus=st.sampled_from([1, 2, 3, 4, 8, 16, 32]))
cases = st.builds(
    lambda ctx, gen: Case("case", "trtllm", "model", {"ctx": ctx, "gen": gen}, ()), roles, roles
)
node_sizes = st.sampled_from([4, 8])


def nodes(workers):
    return len({node for worker in workers for node in worker.nodes})


@given(cases, node_sizes, st.sampled_from(["spread", "pack", "pack-by-role"]))
def test_every_worker_gets_its_gpus_and_no_gpu_is_given_twice(case, per_node, placement):
    workers = place(case, per_node, placement)
    taken = [(node, gpu) for worker in workers for node in worker.nodes for gpu in worker.gpus]
    assert len(set(taken)) == len(taken) == sum(role.workers * role.gpus for role in case.roles.values())
    assert all(len(worker.nodes) * len(worker.gpus) == case.roles[worker.role].gpus for worker in workers)
    assert all(0 <= gpu < per_node and 0 <= node < nodes(workers) for node, gpu in taken)


@given(cases, node_sizes)
def test_by_default_workers_share_no_node(case, per_node):
    needed = sum(role.workers * math.ceil(role.gpus / per_node) for role in case.roles.values())
    assert nodes(place(case, per_node, "spread")) == needed


@given(cases, node_sizes)
def test_packing_never_takes_more_nodes(case, per_node):
    packed, by_role, spread = (place(case, per_node, how) for how in ("pack", "pack-by-role", "spread"))
    assert nodes(packed) <= nodes(by_role) <= nodes(spread)
    ctx, gen = (
        {n for worker in by_role if worker.role == role for n in worker.nodes} for role in ("ctx", "gen")
    )
    assert not ctx & gen
