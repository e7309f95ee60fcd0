"""The advice of every refusal lifts it, and brings no other.

A new refusal needs an example in the file of its kind, beside this one.
"""

import ast
import inspect
import traceback
from pathlib import Path

import pytest

import orchestrator
from orchestrator.engines.objections import Refusal
from tests.refusals import of_recipes, of_stages, of_workloads

EXAMPLES = [*of_stages.EXAMPLES, *of_workloads.EXAMPLES, *of_recipes.EXAMPLES]
SOURCE = Path(orchestrator.__file__).parent
REFUSING = ("Refusal", "of_value", "refuse", "refuse_if_set")


def calls_that_refuse():
    """The file and the lines of each, in the folders from which a plan gets its refusals."""
    for folder in ("definitions", "engines", "planning"):
        for path in sorted((SOURCE / folder).rglob("*.py")):
            for node in ast.walk(ast.parse(path.read_text())):
                called = node.func if isinstance(node, ast.Call) else None
                if getattr(called, "attr", getattr(called, "id", None)) in REFUSING:
                    yield str(path), range(node.lineno, node.end_lineno + 1)


@pytest.fixture
def made(monkeypatch):
    """Each refusal that is made, with the file and line of every call that led to it."""
    found = []
    initialise = Refusal.__init__

    def recording(refusal, *values, **named):
        initialise(refusal, *values, **named)
        frames = traceback.walk_stack(inspect.currentframe())
        found.append((refusal, {(frame.f_code.co_filename, line) for frame, line in frames}))

    monkeypatch.setattr(Refusal, "__init__", recording)
    return found


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_following_the_advice_lifts_the_refusal(example, tmp_path):
    advised = example.advised(tmp_path / "before")
    assert advised
    if example.followed is None:  # "it" is what the refusal names, so nothing else may be what is removed
        names = [part for part in list(example.mistake)[-1].split(".") if not part.isdecimal()]
        assert any(names[-1] in refusal.partition(" (")[0] for refusal in advised)
    assert example.after.refusals(tmp_path / "after") == ()


def test_every_refusal_has_an_example(made, tmp_path):
    reached = set()
    for number, example in enumerate(EXAMPLES):
        shown = example.advised(tmp_path / str(number))
        reached.update(*(calls for refusal, calls in made if str(refusal) in shown))
        made.clear()
    calls = list(calls_that_refuse())
    assert len(calls) > 50
    lacking = [(file, lines) for file, lines in calls if not any((file, line) in reached for line in lines)]
    assert [f"{file}:{lines[0]}" for file, lines in lacking] == []
