"""When and where a client's version is checked."""

from tests.planning.test_confinement import JUDGES, can_write, planned

LOAD = {"client": "aiperf", "concurrency": 1, "input_tokens": 8, "output_tokens": 8}


def test_a_client_beside_the_servers_is_checked_after_setup_and_before_they_start(tmp_path):
    (case,) = planned(tmp_path, benchmark=LOAD).cases
    assert [step.name for step in case.setup] == ["setup", "version-of-client-1"]
    assert (case.setup[-1].blame, case.unpack) == ("definition", ())


def test_a_client_in_its_own_image_is_checked_there(tmp_path):
    (case,) = planned(
        tmp_path, benchmark={**LOAD, "image": "client", "dataset": "/disk/data/prompts.json"}
    ).cases
    unpack, check = case.unpack
    assert (check.program.after, check.blame) == ((unpack.name,), "definition")
    assert check.container.name == case.loads[0].step.container.name != case.servers[0].container.name
    assert can_write(check, "/disk/cache/x")  # so it has the profile's mounts
    assert not any(can_write(check, path) for path in JUDGES)
