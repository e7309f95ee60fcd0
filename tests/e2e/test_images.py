"""A nightly builds on and measures what its tag holds that night."""

import subprocess
from pathlib import Path

import pytest

from tests.studies.engine import history, write_stage
from tests.support.command import until
from tests.support.registry import Registry, install_enroot


@pytest.mark.soak
def test_a_moved_tag_is_imported_and_built_on_again(stagectl, slurm, standins, tmp_path, monkeypatch):
    imports = install_enroot(tmp_path / "bin", monkeypatch)
    (repo := tmp_path / "repo").mkdir()
    (repo / "engine.txt").write_text("source")
    for words in ("init", "add .", "-c user.name=Test -c user.email=test@example.com commit -m First"):
        subprocess.run(["git", *words.split()], cwd=repo, check=True, capture_output=True)
    built_in = tmp_path / "built-in"
    stage = standins.stage(
        build=f'cat "$SANDBOX_CONTAINER_IMAGE" | tee -a {built_in} >"$STAGECTL_ARTIFACT/a"'
    )

    def night(image):
        request = (stage, "--cluster", standins.profile(), "--repo", repo, "--image", image)
        (result,) = stagectl.json("run", *request)["stages"]
        measured_in = Path(standins.seen("gen0.0")["env"]["SANDBOX_CONTAINER_IMAGE"]).read_text()
        return result["cases"][0]["image_id"], measured_in

    with Registry(tmp_path / "registry") as registry:
        tag = f"{registry.address}/engine:nightly"
        monday = registry.push("engine:nightly", "monday\n")
        assert night(tag) == (monday, "monday\n")
        tuesday = registry.push("engine:nightly", "tuesday\n")
        assert night(tag) == (tuesday, "tuesday\n")
    assert night(f"{registry.address}/engine@{monday}") == (monday, "monday\n")  # the registry is gone
    assert imports() == [f"docker://{registry.address}#engine:{digest}" for digest in (monday, tuesday)]
    assert built_in.read_text() == "monday\ntuesday\n"


@pytest.mark.soak
def test_a_detached_hunt_keeps_the_file_that_a_relative_path_named(stagectl, slurm, tmp_path):
    history(tmp_path / "repo", {}, 2)
    write_stage(tmp_path)
    (tmp_path / "engine.sqsh").write_text("image")
    (tmp_path / "site.yaml").write_text("{version: 1, name: site, scheduler: slurm}")
    hunt = ("bisect", "stage.yaml", "--repo", "repo", "--bad", "main", "--max-runs", "2", "--simulate")
    stagectl(*hunt, "--cluster", "site.yaml", "--image", "./engine.sqsh", "--out", "out", "--detach")
    until((tmp_path / "out/result.json").exists, 90)
    assert stagectl.json("watch", "out", code=None)["runs"] == 2
