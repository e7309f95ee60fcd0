"""A small image, made of this machine's Debian packages and shaped like TensorRT-LLM's.

It has bash, a few tools, Python, Open MPI, and the stand-ins of tests/support/programs. Those fail where
their model or dataset is not mounted, and where no bash has read BASH_ENV, which sets the library path.
"""

import re
import shutil
import subprocess
from pathlib import Path

import yaml

from tests.support.needs import missing

PROGRAMS = """bash sh python3 cat chmod cp cut date dirname echo env find grep head hostname id ln ls mkdir
mount mv printenv readlink rm sed setpriv sleep sort stat tail tee test touch tr true false umount
unshare wc"""
MPI_PARTS = """allocator_b* bml_r2 btl_self btl_tcp btl_vader coll_basic coll_libnbc coll_self
errmgr_default_app ess_pmi ess_singleton grpcomm_direct oob_tcp patcher_* pmix_ext3x pml_ob1
reachable_weighted rml_oob routed_* schizo_ompi schizo_orte schizo_slurm shmem_mmap state_app"""
UNUSED_PYTHON = """config-* test distutils lib2to3 pydoc* unittest venv xml* multiprocessing sqlite3 curses
turtle* *.opt-?.pyc _test* _codecs_* _ssl* _hashlib* cp[0-9]* iso[0-9]* mac_*"""
VARIABLES = {
    "PATH": "/opt/engine/bin:/usr/bin",
    "BASH_ENV": "/etc/bash.bashrc",
    "PYTORCH_VERSION": "2.9.0",
    "STANDIN_PYTHON": "/usr/bin/python3",
    "STANDIN_IN_IMAGE": "1",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


class Image:
    """`file` is for pyxis, and `folder` for apptainer. Any user who can reach `place` can read both."""

    def __init__(self, place):
        self.folder, self.file = place / "image", place / "image.sqsh"
        libmpi = next(Path("/usr/lib").glob("*/libmpi.so.40"), None)
        if not (libmpi and Path("/usr/share/openmpi").exists()):
            missing("Debian's libopenmpi3 and openmpi-common")
        for name in (
            "usr/bin",
            "usr/lib",
            "usr/lib64",
            "etc",
            "tmp",
            "proc",
            "sys",
            "dev",
            "var/tmp",
            "home",
        ):
            (self.folder / name).mkdir(parents=True)
        for name in ("bin", "lib", "lib64"):
            (self.folder / name).symlink_to(f"usr/{name}")
        self._add_programs(libmpi)
        self._add_engine()
        squash(self.folder, self.file)

    def _add_programs(self, libmpi):
        python = Path("/usr/lib", Path("/usr/bin/python3").resolve().name)
        unused = shutil.ignore_patterns(*UNUSED_PYTHON.split())
        shutil.copytree(python, self._inside(python), ignore=unused, ignore_dangling_symlinks=True)
        binaries = [Path("/usr/bin", name) for name in PROGRAMS.split()]
        binaries += [libmpi, *python.glob("lib-dynload/_ctypes.*.so")]
        for part in MPI_PARTS.split():
            binaries += libmpi.parent.glob(f"openmpi/lib/openmpi3/mca_{part}.so")
        linked = subprocess.run(["ldd", *binaries], text=True, capture_output=True, check=True).stdout
        for path in {*binaries, *re.findall(r"(/\S+) \(0x", linked)}:
            self._inside(path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, self._inside(path))
        shutil.copytree("/usr/share/openmpi", self._inside("/usr/share/openmpi"))  # its error messages

    def _add_engine(self):
        sources_only = shutil.ignore_patterns("__pycache__", "*.so")
        engine = self._inside("/opt/engine")
        shutil.copytree(Path(__file__).with_name("programs"), engine, ignore=sources_only)
        shutil.copytree(Path(yaml.__file__).parent, engine / "yaml", ignore=sources_only)
        self._inside("/etc/bash.bashrc").write_text("export LD_LIBRARY_PATH=/opt/engine/lib\n")
        lines = [f"{name}={value}\n" for name, value in VARIABLES.items()]
        self._inside("/etc/environment").write_text("".join(lines))
        # Where apptainer looks for an image's variables.
        (settings := self._inside("/.singularity.d/env")).mkdir(parents=True)
        (settings / "10-docker2singularity.sh").write_text("".join(f"export {line}" for line in lines))

    def _inside(self, path):
        return self.folder / Path(path).relative_to("/")


def squash(folder, file):
    """Make an image's file of a folder. It is not compressed, since every job unpacks it."""
    plain = ["-all-root", "-noI", "-noD", "-noF", "-no-duplicates", "-quiet", "-no-progress"]
    subprocess.run(["mksquashfs", folder, file, *plain], check=True)
    return file
