"""An srt-slurm recipe as a native document."""

from __future__ import annotations

import functools
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.definitions.foreign_settings import (
    ENV,
    FLAG,
    POSITIVE,
    TEXT,
    WORDS,
    ForeignSection,
    ReaderNotes,
    tolerated,
)
from orchestrator.definitions.native.documents import beside
from orchestrator.definitions.native.drafts import Draft
from orchestrator.definitions.native.parsing import exists, first_existing, folders_above, is_confined
from orchestrator.definitions.native.tree import Map, merge
from orchestrator.definitions.srt import topology
from orchestrator.definitions.srt.layout import is_v2, open_recipe
from orchestrator.definitions.srt.loads import loads
from orchestrator.definitions.srt.servers import RecipeServers
from orchestrator.definitions.srt.variants import variants
from orchestrator.errors import Problem

_HARMLESS_FLAGS = ("mail-user", "mail-type", "comment", "job-name", "output", "error", "segment")
_NO_EFFECT = (
    *("schema", "lock", "identity", "telemetry", "reporting", "output", "enable_config_dump"),
    *("description", "post_eval"),
)
_SA_BENCH = "src/srtctl/benchmarks/scripts/sa-bench"  # it ships with srt-slurm, and with no engine


def read_recipes(data: Map, file: Path, duplicates: Sequence[Problem]) -> Iterator[Draft]:
    """A draft for each job of a parsed file."""
    # CI's checkout is gone before a job starts, so there the profile gives sa-bench and /configs.
    folders = [] if is_confined() else folders_above(file)
    checkout = _nearest_holding(folders, [_SA_BENCH])
    for number, variant in enumerate(variants(data)):
        notes = ReaderNotes(str(file), tolerated(duplicates))
        top = open_recipe(variant.recipe, notes)
        document = _Recipe(top, file, folders, checkout).document()
        yield Draft(
            document,
            str(file),
            problems={None: notes.problems},
            variants=variant.keys,
            foreign=True,
            number=number,
            only_by_name=variant.only_by_name,
        )


def _nearest_holding(folders: Sequence[Path], names: Sequence[str]) -> Path | None:
    """The first of the folders in which one of these relative paths exists."""
    for folder in folders:
        if any(exists(f"{folder}/{name}") for name in names):
            return folder
    return None


class _Recipe:
    """Reads one recipe. `folders` lie above its file, and `checkout` is srt-slurm's, if any."""

    def __init__(
        self, top: ForeignSection, file: Path, folders: Sequence[Path], checkout: Path | None
    ) -> None:
        self.top = top
        self.file = file
        self.folders = folders
        self.checkout = checkout
        self.client_folder = str(checkout / _SA_BENCH) if checkout else None
        self.gpus_per_node: int = top.section("resources").get("gpus_per_node", POSITIVE, 4)
        self.gpu: str = top.section("resources").get("gpu_type", TEXT) or "GPU"
        self.servers = RecipeServers(top, self.gpu, self.gpus_per_node)

    def document(self) -> Map:
        top = self.top
        model = top.section("model")
        name = top.require("name", TEXT, self.file.stem)
        document = Map({"version": 1})
        document.put("name", re.sub(r"[,*\\]", "_", name), top.place("name"))
        document["engine"] = self.servers.engine
        document["model"] = _expanded(model, "path", model.require("path", TEXT, "unknown"))
        document["image"] = _expanded(model, "container", model.get("container", TEXT, "")) or None
        document["mounts"] = self._mounts() or None
        document["setup"] = self._setup()
        document = merge(document, self._deployment())
        document.put("benchmark", loads(top.section("benchmark"), self.client_folder), top.place("benchmark"))
        document["limits"] = self._limits()
        model.ignore("precision", "stage_dir")
        self._refuse_the_rest()
        document["unsupported"] = top.notes.unsupported or None
        return document

    def _deployment(self) -> Map:
        """The roles, their placement, the frontend and the hardware."""
        top = self.top
        document = self.servers.document()
        nodes = self.servers.nodes
        if is_v2(top) and top.section("resources").get("gpus_per_node") is None:
            message = "resources.gpus_per_node is missing, so 4 counts, whatever srtslurm.yaml says"
            top.report("resources", message, "add it", "warning")
        hardware = Map({"gpu": self.gpu, "gpus_per_node": self.gpus_per_node})
        hardware.put("nodes", nodes.total + topology.reserved_nodes(top), nodes.place)
        top.section("sbatch_directives").copy(hardware, cpus_per_gpu="cpus-per-gpu")
        document.put("hardware", hardware, top.place("resources"))
        return document

    @functools.cached_property
    def _configs_folder(self) -> Path | None:
        """srt-slurm's support files, which recipes expect at /configs. None where this one uses none."""
        if script := self.top.get("setup_script", TEXT):
            parent = _nearest_holding(self.folders, [f"configs/{script}", f"configs/patches/{script}"])
            return parent / "configs" if parent else None
        mentions = re.findall(r"/configs(?<![\w}]/configs)/?([\w.-]*)", str(self.top.data))
        names = sorted(set(mentions))[:20]
        if not names:
            return None
        if parent := _nearest_holding(self.folders, [f"configs/{name}" for name in names]) or self.checkout:
            return parent / "configs"
        for name in names:
            if "." in name:  # the others are caches, which start empty
                message = f"the recipe uses /configs/{name}, and no configs folder above it holds that"
                self.top.report(
                    "name", message, "mount srt-slurm's configs at /configs in the profile", "warning"
                )
        return None

    def _mounts(self) -> list[str]:
        top = self.top
        mounts = [_expanded(top, "extra_mount", mount) for mount in top.get("extra_mount", WORDS, [])]
        for host, inside in top.get("container_mounts", ENV, {}).items():
            mount = _expanded(top, "container_mounts", f"{host}:{inside}")
            if "{" in mount:
                top.refuse("container_mounts", f"the placeholder in {host}:{inside} is not filled in")
            mounts.append(mount)
        if self.client_folder:
            mounts.append(f"{self.client_folder}:{self.client_folder}:ro")
        if self._configs_folder:
            mounts.append(f"{self._configs_folder}:/configs")
        return mounts

    def _setup(self) -> str | None:
        """The recipe's setup script and the installation of Dynamo. A simulated run skips both."""
        commands = []
        if script := self.top.get("setup_script", TEXT):
            commands.append(f"bash {shlex.quote(self._script_in_container(script))}")
        dynamo = self.top.section("dynamo")
        source = dynamo.section("source")
        version = source.get("wheel", TEXT, source.get("pypi", TEXT, "0.8.0"))
        if dynamo.get("install", FLAG, True) and self.servers.frontend_type == "dynamo":
            why = "stagectl does not build Dynamo from its source"
            source.refuse_if_set(why, "rev", "top_of_tree", "patches")
            dynamo.refuse_if_set(why, "top_of_tree")
            if not (source.get("rev") or source.get("top_of_tree") or dynamo.get("top_of_tree")):
                commands.append(_install_dynamo(version))
        dynamo.ignore("top_of_tree")
        source.ignore("git", "rev", "sha", "top_of_tree", "patches")
        if not commands:
            return None
        return "\n".join(['[ -z "$STAGECTL_SIMULATOR" ] || exit 0', *commands])

    def _script_in_container(self, script: str) -> str:
        configs = self._configs_folder
        if is_confined():
            self.top.refuse("setup_script", "in CI, that needs `stages` to be a checkout on shared storage")
        elif configs is None:
            self.top.refuse("setup_script", "no configs folder above the recipe holds it")
        elif not first_existing([Path(f"{configs}/{script}")]):
            return f"/configs/patches/{script}"
        return f"/configs/{script}"

    def _limits(self) -> Map:
        limits = Map()
        slurm = self.top.section("slurm")
        health = self.top.section("health_check")
        if time := slurm.get("time_limit", TEXT):
            limits.put("total", _native_duration(time), slurm.place("time_limit").untyped())
        if health.data:
            polls = health.get("max_attempts", POSITIVE, 180)
            limits["startup"] = polls * health.get("interval_seconds", POSITIVE, 10)
        health.ignore("fatal_log_markers")  # a dead rank is noticed without them
        health.refuse_if_set("an overlay's rule with `ranks: none` does that", "extra_fatal_log_patterns")
        slurm.leave_to_profile("partition", "account")
        return limits

    def _refuse_the_rest(self) -> None:
        top = self.top
        top.ignore(*_NO_EFFECT)
        for profile_key, key in (("sbatch", "sbatch_directives"), ("srun", "srun_options")):
            flags = top.section(key)
            flags.ignore(*_HARMLESS_FLAGS)
            for flag in flags.data:
                if flag not in flags.asked:
                    flags.refuse(flag, f"it belongs under `{profile_key}:` in the cluster profile")
        if top.section("profiling").get("type", TEXT, "none") != "none":
            top.section("profiling").refuse("type", "use `run --nsys` instead")
        why = "its logging and tracing are not switched on"
        top.section("observability").refuse_if_set(why, "enabled", "enable_otel")
        top.ignore("profiling", "observability")
        top.section("resources").refuse_if_set("a stage is one ordinary Slurm job", "het_jobs")
        top.section("dynamo").refuse_if_set("stagectl starts no Dynamo sidecar", "sidecar")
        self.servers.refuse_unsupported()
        top.refuse_rest()


def _expanded(section: ForeignSection, key: str, path: str) -> str:
    """A path with its variables expanded. An untrusted file's are not, as it could read secrets that way."""
    if not is_confined():
        path = os.path.expandvars(path)
    if "$" in path:
        section.refuse(key, "it names a variable that is not set")
    return beside(path, None)


def _install_dynamo(version: str) -> str:
    """The command that installs Dynamo. Outside a Slurm job there is no container, so pip only checks."""
    packages = " ".join(shlex.quote(f"{name}=={version}") for name in ("ai-dynamo-runtime", "ai-dynamo"))
    offline = '$([ -n "$SLURM_JOB_ID" ] || echo --no-index)'
    return f"python3 -m pip install --quiet --break-system-packages {offline} {packages}"


def _native_duration(time: str) -> str:
    """Slurm's time in our form. To Slurm, 30 is minutes, 30:00 minutes and seconds, 1-12 days and hours."""
    if found := re.fullmatch(r"(\d+)(?::(\d+))?", time):
        return f"{found[1]}m{found[2] or 0}s"
    if found := re.fullmatch(r"(\d+)-(\d+)(?::(\d+))?", time):
        return f"{found[1]}d{found[2]}h{found[3] or 0}m"
    return time
