"""The sandbox's containers behave as those of pyxis and enroot do, at their worst."""

import subprocess
from pathlib import Path

import pytest

from tests.support.command import until
from tests.support.image import squash
from tests.support.registry import Registry

FAILED_START = [
    "spank: required plugin spank_pyxis.so: task_init() failed with rc=-1",
    "Failed to invoke spank plugin stack",
]
NOT_STARTED = "pyxis: container was not started successfully by another task"


@pytest.fixture
def job(user, image):
    """Runs shell commands in an allocation of two nodes. There, `step` is srun with a container on node1."""

    def run(script, code=0):
        step = (
            'step() { srun --quiet --overlap --mem=0 -N1 -n1 -w "${node:-node1}" '
            f'--container-image="${{image:-{image.file}}}" "$@"; }}'
        )
        allocation = ("salloc", "--quiet", "-w", "node1,node2", "--ntasks-per-node=4")
        return user.run(*allocation, "bash", "-ec", f"{step}\n{script}", code=code)

    return run


def errors(done):
    prefix = "slurmstepd-node1: error: "
    return [line.removeprefix(prefix) for line in done.stderr.splitlines() if line.startswith(prefix)]


def variables(text):
    return dict(line.split("=", 1) for line in text.splitlines() if "=" in line)


def test_it_shows_only_the_image_the_mounts_and_the_kernels_folders(job, user):
    blob = user.write("blobs/weights", "weights")
    model = user.write("model/config.json", "config").parent
    (model / "link").symlink_to("../blobs/weights")
    paths = [f"{model}/config.json", "/opt/engine", "/proc/1", "/sys/kernel", "/dev/null", "/dev/shm/node1"]
    hidden = [f"{model}/link", str(blob), "/usr/bin/srun", user.sandbox.conf, "/dev/shm/node2"]
    done = job(
        f"""
        srun -N2 -n2 --ntasks-per-node=1 sh -c 'touch /dev/shm/$(hostname)'
        step --container-mounts={model}:{model} ls -dLU {" ".join(paths + hidden)}
        """,
        code=2,
    )
    assert done.stdout.split() == paths


def test_a_read_only_mount_holds_inside_a_writable_one_and_the_reverse(job, user):
    for name in ("a/b/c/file", "a/b/file", "a/file"):
        user.write(name, "old")
    mounts = "$PWD/a:/a,$PWD/a/b:/a/b:ro+rprivate,$PWD/a/b/c:/a/b/c"
    write = "for folder in /a /a/b /a/b/c /etc; do printf new >$folder/file; done; true"
    done = job(f"step --container-mounts={mounts} sh -c '{write}'")
    contents = [(user.folder / name / "file").read_text() for name in ("a", "a/b", "a/b/c")]
    assert contents == ["new", "old", "new"]
    assert done.stderr.count("Read-only file system") == 2  # the image too, without --container-writable


def test_only_remapped_root_can_undo_a_read_only_mount(job, user):
    done = job("""
        undo='mount -o remount,bind,rw /here; touch /here/$(id -u)'
        step --container-name=one --container-mounts=$PWD:/here:ro sh -c "$undo" || true
        step --container-name=one --container-mounts=$PWD:/here:ro --container-remap-root sh -c "$undo"
    """)
    assert [path.name for path in user.folder.iterdir()] == ["0"], done.stderr


def test_each_step_has_a_new_tmp_which_its_tasks_share(job):
    meet = "touch /tmp/$SLURM_PROCID; until [ -e /tmp/0 -a -e /tmp/1 ]; do sleep 0.01; done"
    done = job(f"""
        step --container-name=one -n2 sh -c '{meet}'
        step --container-name=one ls -A /tmp
    """)
    assert done.stdout == ""


def test_a_name_keeps_one_writable_root_on_each_node_until_it_is_removed(job, user):
    job("step --container-name=kept --container-writable touch /installed; step true")
    assert user.containers() == ["node1/pyxis_kept"]
    done = job("""
        step --container-name=kept ls /installed
        node=node2 step --container-name=kept test ! -e /installed
        srun -N1 -n1 -w node1 sh -c 'enroot list; enroot remove -f pyxis_kept; enroot list'
        srun -N1 -n1 -w node1 enroot remove -f pyxis_kept || true
    """)
    assert done.stdout.split() == ["/installed", "pyxis_kept"]
    assert "[ERROR] No such file or directory: " in done.stderr
    assert user.containers() == ["node2/pyxis_kept"]


def test_a_step_joins_a_running_container_unless_it_says_no_exec(job):
    done = job("""
        wait_for_end='touch /tmp/first /here/started; until [ -e /here/end ]; do sleep 0.02; done'
        step --container-name=one --container-mounts=$PWD:/here sh -c "$wait_for_end" &
        until [ -e started ]; do sleep 0.02; done
        step --container-name=one:no_exec ls /tmp
        step --container-name=one --container-mounts=$PWD:/tmp ls /tmp
        touch end; wait
    """)
    assert done.stdout == "first\n"
    assert "pyxis: ignoring --container-mounts when attaching to a running container" in done.stderr


def test_the_starts_of_one_name_take_turns_on_a_node_and_give_up(job, user):
    lock = f"{user.sandbox.folder}/state/enroot/node1.{user.uid}/pyxis_one/.lock"
    done = job(
        f"""
        step --container-name=one true
        SANDBOX_HOOK_SECONDS=60 step --container-name=one true >/dev/null 2>&1 &
        while flock -n {lock} true; do sleep 0.02; done
        export SANDBOX_LOCK_SECONDS=0.1
        node=node2 step --container-name=one echo other node
        step --container-name=one true
        """,
        code=1,
    )
    assert done.stdout == "other node\n"
    assert errors(done) == [
        "pyxis: container start failed with error code: 1",
        "pyxis: printing enroot log file:",
        "pyxis:     [ERROR] Could not acquire rootfs lock",
        NOT_STARTED,
        *FAILED_START,
    ]
    assert "srun: error: node1: task 0: Exited with exit code 1" in done.stderr


def test_the_user_keeps_its_id_unless_remapped_and_has_a_home_in_the_image(job, user):
    done = job("""
        who='touch ~/file /here/$(id -u); echo $(id -u) $(id -un) $HOME'
        flags="--container-name=one --container-writable --container-mounts=$PWD:/here"
        step $flags sh -c "$who"
        step $flags --container-remap-root sh -c "$who"
        step $flags ls /home/bash-user/file /root/file
        test ! -e ~/file
        step $flags --container-mount-home test -e $PWD/0
    """)
    assert done.stdout.splitlines()[:2] == [f"{user.uid} bash-user /home/bash-user", "0 root /root"]
    assert (user.folder / "0").stat().st_uid == user.uid


@pytest.mark.parametrize(
    ("user", "libraries"), [("bash-user", "/opt/engine/lib"), ("zsh-user", None)], indirect=["user"]
)
def test_the_images_variables_win_and_only_a_bash_user_gets_those_of_bash_env(job, libraries):
    mine = "LANGUAGE=de LC_ALL=C MINE=kept PYTORCH_VERSION=mine STANDIN_PYTHON=mine"
    seen = variables(job(f"{mine} step --container-env=STANDIN_PYTHON env").stdout)
    assert (seen["MINE"], seen["STANDIN_PYTHON"]) == ("kept", "mine")
    assert (seen["PYTORCH_VERSION"], seen["PATH"]) == ("2.9.0", "/opt/engine/bin:/usr/bin")
    assert not {"LANG", "LANGUAGE", "LC_ALL"} & set(seen)
    assert seen.get("LD_LIBRARY_PATH") == libraries


def test_the_hooks_set_pytorchs_and_pmixs_variables(job, user):
    job("""
        OMP_NUM_THREADS=8 node=node1,node2 step --container-name=one -N2 -n4 --mpi=pmix --output=%t.env env
        step --container-name=one --output=alone.env env
    """)
    seen, alone = (variables((user.folder / f"{name}.env").read_text()) for name in ("3", "alone"))
    names = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "OMP_NUM_THREADS", "MASTER_ADDR")
    assert [seen[name] for name in names] == ["3", "1", "4", "1", "node1"]
    assert int(seen["MASTER_PORT"]) == 61000 + int(seen["SLURM_JOB_ID"])
    assert seen["PMIX_MCA_gds"] == seen["PMIX_GDS_MODULE"]
    assert seen["PMIX_MCA_psec"] == seen["PMIX_SECURITY_MODE"]
    assert not {"OMP_NUM_THREADS", "PMIX_MCA_gds"} & set(alone)


def test_a_missing_mount_source_fails_after_the_image_is_unpacked(job, user):
    done = job("step --container-name=one --container-mounts=/no/such/folder:/data true", code=1)
    assert errors(done) == [
        "pyxis: --container-mounts: source path does not exist: /no/such/folder",
        "pyxis: couldn't create enroot start configuration script",
        NOT_STARTED,
        *FAILED_START,
    ]
    assert user.containers() == ["node1/pyxis_one"]


def test_an_unmounted_tmpdir_is_reset_for_only_one_task_of_a_node(job):
    done = job("TMPDIR=/scratch/me step -n3 printenv TMPDIR")
    assert sorted(done.stdout.split()) == ["/scratch/me", "/scratch/me", "/tmp"]


def test_an_image_without_a_shell_and_a_file_that_is_no_image_start_nothing(job, user):
    squash(user.write("empty/file", "").parent, user.folder / "empty.sqsh")
    user.write("text.sqsh", "text")
    done = job("image=$PWD/empty.sqsh step true || image=$PWD/text.sqsh step true", code=1)
    assert "pyxis:     enroot-switchroot: failed to execute: /bin/sh: No such file or directory" in errors(
        done
    )
    assert f"pyxis:     [ERROR] Invalid image format: {user.folder}/text.sqsh" in errors(done)
    assert user.containers() == []


def test_an_image_of_a_registry_is_imported_by_enroot_or_by_the_step(job, image, tmp_path):
    parts = ["bin", "lib", "lib64", "usr/lib64", "usr/bin/sh", *image.folder.glob("usr/lib/*/libc.so.6")]
    parts += image.folder.glob("usr/lib/ld-*")
    names = [(image.folder / part).relative_to(image.folder) for part in parts]
    layer = subprocess.run(["tar", "-c", *names], cwd=image.folder, capture_output=True, check=True).stdout
    with Registry(tmp_path / "registry") as registry:
        digest = registry.push("shell:1", layer)
        done = job(f"""
            enroot import --output shell.sqsh -- docker://{registry.address}#shell:{digest}
            image=$PWD/shell.sqsh step /bin/sh -c 'echo /usr/bin/*'
            image={registry.address}#shell:1 step /bin/sh -c 'echo /usr/bin/*'
            image={registry.address}#shell:2 step true || true
        """)
    assert done.stdout.split() == ["/usr/bin/sh", "/usr/bin/sh"]
    url = f"http://{registry.address}/v2/shell/manifests/2"
    assert f"pyxis:     [ERROR] URL {url} returned error code: 404 Not Found" in errors(done)


@pytest.mark.soak
def test_a_nodes_containers_die_with_it(user, image):
    flag = f"--container-image={image.file}"
    command = user.command("srun", "-w", "node1", flag, "sh", "-c", "echo $$; exec sleep 600")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as srun:
        task = Path("/proc", srun.stdout.readline().strip(), "root")
        assert (task / "opt/engine").exists()
        user.sandbox("kill-node", "node1")
        until(lambda: not task.exists(), timeout=5)
        user.sandbox("start-node", "node1")
        srun.kill()
