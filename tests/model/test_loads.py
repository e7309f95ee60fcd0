"""The names that tell the loads of a case apart."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.model import codec, loads
from orchestrator.model.result import StageResult
from orchestrator.model.stage import Load


def names(*of):
    return loads.names(codec.encode(of))


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ([Load(4, 128, 16), Load(8, 8192, 16)], ["concurrency 4", "concurrency 8"]),
        (
            [Load(4, 128, 16), Load(4, 8192, 16), Load(8, 128, 16)],
            ["concurrency 4, input_tokens 128", "concurrency 4, input_tokens 8192", "concurrency 8"],
        ),
        ([Load(4, 128, 16, name="short"), Load(4, 8192, 16)], ["short", "concurrency 4"]),
        ([Load(n, 128, 16, name="short") for n in (1, 2)], ["short, concurrency 1", "short, concurrency 2"]),
        (
            [Load(4, 128, 16), Load(4, 128, 16, args=("--burstiness", "2"))],
            ["concurrency 4, load 1", "concurrency 4, load 2"],
        ),
        (
            [Load(4, 128, 16, dataset=f"https://user:secret@example.com/{n}") for n in (1, 2)],
            ["concurrency 4, load 1", "concurrency 4, load 2"],
        ),
    ],
)
def test_a_name_holds_only_what_tells_the_loads_apart(case, expected):
    assert names(*case) == expected


CONFUSING = [
    None,
    "a",
    "concurrency 1",
    "a, load 1",
    "a, load 2",
    "a, concurrency 1",
    "concurrency 1, load 2",
]
SMALL = st.integers(1, 2)


@given(st.lists(st.builds(Load, SMALL, SMALL, st.just(16), name=st.sampled_from(CONFUSING)), max_size=6))
def test_no_two_loads_share_a_name(case):
    assert len(set(names(*case))) == len(case)


def test_measurements_stored_without_names_get_those_of_their_plan():
    case = [Load(4, 128, 16), Load(4, 8192, 16)]
    requests = {"planned": 4, "succeeded": 4, "failed": 0}
    measurements = [
        {"case": selector, "concurrency": 4, "requests": requests, "metrics": {}, "settings": {"load": load}}
        for selector in ("first", "second")
        for load in codec.encode(case)
    ]
    result = codec.decode(StageResult, {"name": "stage", "outcome": "passed", "measurements": measurements})
    assert [one.load for one in result.measurements] == names(*case) * 2
