"""Stored digests come out the same in every later release."""

import dataclasses

import pytest

from orchestrator import files
from orchestrator.model import identity
from orchestrator.model.cluster import Cluster, Container, Login, Signature
from orchestrator.model.result import Origin
from orchestrator.model.stage import Case, Gate, Hardware, Load, Role, Rule, Stage

CASE = Case(
    "case",
    "trtllm",
    "model",
    {"agg": Role(1, 4)},
    (Load(8, 128, 16),),
    evidence=(Rule("rule", "agg", "line"),),
    gates=(Gate("output_tokens_per_s"),),
)
STAGE = Stage("stage", Hardware("GB300", 4), (CASE,))
CLUSTER = Cluster("site", container=Container(), login=Login(("login",)), signatures=(Signature("a", "b"),))


@pytest.mark.parametrize(
    ("value", "released"),
    [(STAGE, "0608ca4f9cb91595"), (CLUSTER, "615cf940e48dc174"), (Origin(), "722d3aadff48d617")],
    ids=["stage", "cluster", "origin"],
)
def test_an_identity_is_what_the_first_release_stored(value, released):
    assert identity.of_request(value)[:16] == released


def test_an_added_field_enters_an_identity_only_once_it_is_used():
    @dataclasses.dataclass(frozen=True)
    class Later:
        name: str
        runtime: str = "pyxis"
        tags: dict = dataclasses.field(default_factory=dict)

    assert identity.of_request(Later("a")) == files.digest({"name": "a"})
    assert identity.of_request(Later("a", "apptainer")) == files.digest({"name": "a", "runtime": "apptainer"})
