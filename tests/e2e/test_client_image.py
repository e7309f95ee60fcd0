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


@pytest.mark.soak
@pytest.mark.parametrize("own_image", [False, True])
def test_a_task_is_rehearsed_in_the_clients_container_before_any_gpu_is_held(user, image, own_image):
    """This lm_eval says what it finds where it starts."""
    script = '#!/bin/sh\necho "FileNotFoundError: $WHO sees $(cat data.txt), and no more"\nexit 1\n'
    lm_eval = user.write("tools/lm_eval", script)
    lm_eval.chmod(0o755)
    user.write("task.yaml", "task: own\ndataset_kwargs: {data_files: data.txt}\n")
    user.write("data.txt", "its data")
    container = {"image": str(image.file), "mounts": [f"{lm_eval.parent}:/tools:ro"]}
    site = {"version": 1, "name": "site", "scheduler": "slurm", "container": container}
    load = {"client": "lm-eval", "task": "./task.yaml", "env": {"PATH": "/tools:/usr/bin:/bin", "WHO": "it"}}
    stage = {
        "version": 1,
        "name": "a",
        "hardware": {"gpu": "GB300", "gpus_per_node": 1},
        "engine": "command",
        "model": "example/model",
        "setup": "true",
        "agg": {"command": "sleep 1000"},
        "benchmark": {**load, "image": str(image.file)} if own_image else load,
    }
    request = (user.write("stage.yaml", stage), "--cluster", user.write("site.yaml", site))

    (result,) = user.json("run", *request, "--out", user.folder / "out", code=3)["stages"]

    reason = result["reasons"][0]
    assert (reason["signature"], result["gpu_hours"]) == ("lm-eval-data", 0)
    assert "it sees its data, and no more" in reason["excerpt"][-1]
    assert user.containers() == []
