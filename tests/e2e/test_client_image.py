"""A client that has an image of its own is checked in it, with the mounts that its load will have."""

import pytest


@pytest.mark.soak
def test_an_old_client_ends_the_job_while_the_model_loads(user, image):
    aiperf = user.write("tools/aiperf", "#!/bin/sh\necho 0.6.0\n")
    aiperf.chmod(0o755)
    container = {"image": str(image.file), "mounts": [f"{aiperf.parent}:/tools:ro"]}
    site = {"version": 1, "name": "site", "scheduler": "slurm", "container": container}
    load = {"client": "aiperf", "concurrency": 1, "input_tokens": 8, "output_tokens": 8}
    stage = {
        "version": 1,
        "name": "a",
        "hardware": {"gpu": "GB300", "gpus_per_node": 1},
        "engine": "command",
        "model": "example/model",
        "agg": {"command": "sleep 1000"},
        "benchmark": {**load, "image": str(image.file), "env": {"PATH": "/tools:/usr/bin"}},
    }
    request = (user.write("stage.yaml", stage), "--cluster", user.write("site.yaml", site))

    (result,) = user.json("run", *request, "--out", user.folder / "out", code=3)["stages"]

    reason = result["reasons"][0]
    assert (reason["signature"], reason["blame"]) == ("client-too-old", "definition")
    assert user.containers() == []
