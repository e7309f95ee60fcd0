"""Puts the stand-ins for TensorRT-LLM's programs on PATH, so that a run needs no --simulate."""

import json
import os
import sys
from pathlib import Path

import yaml

BIN = Path(__file__).with_name("programs") / "bin"


class Standins:
    def __init__(self, folder, monkeypatch):
        self.folder, self.records = folder, folder / "records"
        self.model, self.dataset = folder / "model", folder / "dataset.json"
        self.records.mkdir()
        self.model.mkdir()
        self.dataset.write_text("{}")
        monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setenv("STANDIN_PYTHON", sys.executable)
        monkeypatch.setenv("STANDIN_RECORDS", str(self.records))

    @property
    def inputs(self):
        """The options that give a shipped stage a model and a dataset that exist."""
        return "--set", f"model={self.model}", "--set", f"benchmark.dataset={self.dataset}"

    def seen(self, name):
        """What gen0.3, gen0.server or client-1 recorded, or None if it has not started."""
        path = self.records / f"{name}.json"
        return json.loads(path.read_text()) if path.exists() else None

    def stage(self, name="small", **changes):
        """Writes a stage file of one 2-GPU CTX worker and one 2-GPU GEN worker, and returns its path."""
        stage = {
            "version": 1,
            "name": name,
            "hardware": {"gpu": "GB300", "gpus_per_node": 2},
            "engine": "trtllm",
            "model": str(self.model),
            "ctx": {"workers": 1, "config": {"pipeline_parallel_size": 2}},
            "gen": {"workers": 1, "config": {"tensor_parallel_size": 2}},
            "benchmark": {"concurrency": 4, "rounds": 2, "input_tokens": 128, "output_tokens": 16},
        }
        return self._write(f"{name}.yaml", stage | changes)

    def profile(self, name="site", **keys):
        return self._write(f"{name}.cluster.yaml", {"version": 1, "name": name, "scheduler": "slurm", **keys})

    def _write(self, name, document):
        path = self.folder / name
        path.write_text(yaml.safe_dump({key: value for key, value in document.items() if value is not None}))
        return path
