import textwrap

import pytest

from orchestrator.definitions.selection import Selection, select
from orchestrator.service.catalogue import validate

STAGE = """\
version: 1
name: small
hardware: {gpu: GB300, gpus_per_node: 4}
engine: trtllm
model: a_model
ctx:
  workers: 1
  config: {pipeline_parallel_size: 4}
gen:
  workers: 1
  config:
    tensor_parallel_size: 8
    max_batch_size: 32
benchmark: {mode: e2e, concurrency: 16, rounds: 2, input_tokens: 1000, output_tokens: 100}
"""


class Folder:
    """Files that a test writes, and what stagectl makes of them."""

    text = STAGE

    def __init__(self, path):
        self.path = path

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return file

    def stage(self, more="", name="small", file=None, **changes):
        """The small stage, with `more` appended and each (old, new) pair of `changes` replaced."""
        text = STAGE.replace("name: small", f"name: {name}")
        for old, new in changes.values():
            assert old in text
            text = text.replace(old, new)
        return self.write(file or f"{name[:50]}.yaml", text + textwrap.dedent(more))

    def select(self, *names, sets=(), overlay=None, **flags):
        return select(Selection(tuple(map(str, names)), **flags), self.path, sets, overlay)

    def names(self, *names, **flags):
        return [stage.name for stage in self.select(*names, **flags).stages]

    def one(self, *names, **options):
        (stage,) = self.select(*names, **options).stages
        return stage

    def problems(self, *paths, **options):
        return validate([str(path) for path in paths], self.path, **options).problems


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "stages")
