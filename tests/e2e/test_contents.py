"""Behind an unchanged name, other content is measured anew, and the same content is not made twice.

Each input steers the simulator's decode step, so a figure tells which content was measured.
"""

import json
import random
import tarfile

import pytest

from tests.studies.engine import BASE, code, history, write_stage
from tests.support.registry import Registry, install_enroot

FAST = {"speedup": 1000000, "load_s": 0}


class Inputs:
    """For each kind of input, a method that gives it content behind one name, and returns the options."""

    def __init__(self, request, folder, monkeypatch):
        self.request, self.folder, self.monkeypatch = request, folder, monkeypatch
        self.repo, _ = history(folder / "repo", {0: {**BASE, "src/step": code({"decode_step_ms": 1})}}, 1)
        self.imports = list
        self.registry = None
        write_stage(folder)

    def branch(self, step):
        self.repo.commit({"src/step": code(step)})
        return "--repo", "repo", "--commit", "main"

    def work_tree(self, step):
        (self.repo.path / "src/step").write_text(code(step))
        return "--repo", "repo"

    def patch(self, step):
        return "--repo", "repo", "--patch", self.repo.patch({"src/step": code(step)})

    def passed_variable(self, step):
        write_stage(self.folder, build='echo "$PARAMETERS" >"$STAGECTL_ARTIFACT/simulator.json"')
        self.monkeypatch.setenv("PARAMETERS", json.dumps(FAST | step))
        return "--repo", "repo", "--cluster", self._profile(scheduler="local", pass_env=["PARAMETERS"])

    def artifact_folder(self, step):
        (self.folder / "dist").mkdir(exist_ok=True)
        (self.folder / "dist/simulator.json").write_text(json.dumps(FAST | step))
        return "--artifact", "dist"

    def artifact_file(self, step):
        self.artifact_folder(step)
        with tarfile.open(self.folder / "dist.tar", "w") as archive:
            archive.add(self.folder / "dist/simulator.json", "simulator.json")
        return "--artifact", "dist.tar"

    def image_file(self, step):
        (self.folder / "engine.sqsh").write_text(json.dumps(FAST | step))
        return *self._built_from_the_image(), "--image", "./engine.sqsh"

    def image_tag(self, step):
        if self.registry is None:
            self.registry = Registry(self.folder / "registry").__enter__()
            self.request.addfinalizer(self.registry.__exit__)
            self.imports = install_enroot(self.folder / "bin", self.monkeypatch)
        self.registry.push("engine:nightly", json.dumps(FAST | step))
        return *self._built_from_the_image(), "--image", f"{self.registry.address}/engine:nightly"

    def _built_from_the_image(self):
        self.request.getfixturevalue("slurm")
        write_stage(self.folder, build='cp "$SANDBOX_CONTAINER_IMAGE" "$STAGECTL_ARTIFACT/simulator.json"')
        return "--repo", "repo", "--cluster", self._profile(scheduler="slurm")

    def _profile(self, **keys):
        (self.folder / "site.yaml").write_text(json.dumps({"version": 1, "name": "site", **keys}))
        return "site.yaml"


MOVED = {
    "branch": "the commit was",
    "work_tree": "the uncommitted edits have changed",
    "patch": "the patches have changed",
    "passed_variable": "is given other variables",
    "artifact_folder": "dist was",
    "artifact_file": "the artifact is another one",
    "image_file": "engine.sqsh was",
    "image_tag": "engine:nightly was",
}


QUICK = ("branch", "artifact_folder")  # the soak takes the other kinds


@pytest.mark.parametrize(
    "kind", [kind if kind in QUICK else pytest.param(kind, marks=pytest.mark.soak) for kind in MOVED]
)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in (1, 2))])
def test_a_change_behind_a_name_is_measured(stagectl, request, tmp_path, home, monkeypatch, kind, seed):
    inputs = Inputs(request, tmp_path, monkeypatch)
    # All have two digits, so that no file changes its size.
    steps = random.Random(f"{kind} {seed}").sample(range(10, 100, 10), 2 + seed)

    def measure(options, out):
        (stage,) = stagectl.json("run", "stage.yaml", "--simulate", *options, "--out", out)["stages"]
        return stage["measurements"][0]["metrics"]["median_itl_ms"]

    def made():
        return sorted(home.glob("state/stagectl/builds/*/job-*")), inputs.imports()

    for number, step in enumerate(steps):
        options = getattr(inputs, kind)({"decode_step_ms": step})
        if number:
            earlier = ("run", "stage.yaml", "--simulate", *options, "--out", f"out{number - 1}")
            assert MOVED[kind] in stagectl(*earlier, code=2).stderr
        assert measure(options, f"out{number}") == pytest.approx(step, abs=2)

    before = made()
    assert measure(options, "unchanged") == measure(options, f"out{number}")
    assert made() == before
    assert len(list(tmp_path.glob(f"out{number}/stages/*/attempt-*"))) == 1
