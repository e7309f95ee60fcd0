"""From the options that `plan` and `run` share to the stages and the cluster that they mean."""

from __future__ import annotations

import collections
import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from orchestrator.cli import options
from orchestrator.model.cluster import Cluster
from orchestrator.model.stage import Source, Stage, with_source

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

shared = options.together(
    options.selection,
    options.definitions,
    options.cluster,
    options.simulate,
    click.option(
        "--repo", type=click.Path(path_type=Path), metavar="DIR", help="The git repository under test."
    ),
    click.option(
        "--commit", metavar="REV", help="Build and measure this commit. With --repo, the default is HEAD."
    ),
    click.option(
        "--patch", "patches", multiple=True, type=_FILE, metavar="FILE", help="Apply this patch first."
    ),
    click.option("--artifact", metavar="PATH|URL", help="A finished build, instead of running `build`."),
    click.option(
        "--image", metavar="IMAGE", help="A container image, instead of the stage's or the profile's."
    ),
    click.option(
        "--nsys", multiple=True, metavar="RANKS", help="Profile these ranks: gen0:0, gen0:0-3, gen0 or gen."
    ),
)


def load_cluster(name: str | None, *, simulate: bool) -> Cluster:
    from orchestrator.definitions.native import clusters

    return clusters.load_cluster(name or ("local" if simulate else "slurm"))


@dataclass(frozen=True)
class Request:
    names: tuple[str, ...]
    stage_list: tuple[str, ...]
    extra_stage: tuple[str, ...]
    gpu_type: tuple[str, ...]
    pre_merge: bool
    post_merge: bool
    stages_dir: Path | None
    overlay: Path | None
    sets: tuple[str, ...]
    cluster: str | None
    simulate: bool
    repo: Path | None
    commit: str | None
    patches: tuple[Path, ...]
    artifact: str | None
    image: str | None
    nsys: tuple[str, ...]

    @classmethod
    def take(cls, given: dict[str, Any]) -> Request:
        """Removes its own options from `given`."""
        return cls(**{field.name: given.pop(field.name) for field in dataclasses.fields(cls)})

    def load_cluster(self) -> Cluster:
        return load_cluster(self.cluster, simulate=self.simulate)

    def stages(self, artifact: str | None) -> list[Stage]:
        """The selected stages, each with the source under test. `artifact` is where that will lie."""
        from orchestrator.definitions.selection import Selection, select

        selection = Selection(
            self.names, self.stage_list, self.extra_stage, self.gpu_type, self.pre_merge, self.post_merge
        )
        selected = select(selection, self.stages_dir, self.sets, self.overlay)
        for warning in selected.warnings:
            options.notice(warning)
        source = dataclasses.replace(self._source(), artifact=artifact, image=self.image)
        return [self._profiled(with_source(stage, source)) for stage in selected.stages]

    def _profiled(self, stage: Stage) -> Stage:
        cases = tuple(dataclasses.replace(case, nsys=self.nsys) for case in stage.cases)
        return dataclasses.replace(stage, cases=cases)

    def repeat(self, stages: Sequence[Stage]) -> dict[str, str]:
        """For each stage, the command that runs it alone as it runs now."""
        from orchestrator.redaction import command_line

        source = stages[0].cases[0].source
        values = {"--overlay": self.overlay, "--cluster": self.cluster, "--image": self.image}
        values |= {"--artifact": self.artifact, "--repo": self.repo, "--commit": source.commit}
        words = [word for flag, value in values.items() if value for word in (flag, str(value))]
        words += [word for value in self.sets for word in ("--set", value)]
        words += [word for patch in self.patches for word in ("--patch", str(patch))]
        words += [word for ranks in self.nsys for word in ("--nsys", ranks)]
        words += ["--simulate"] * self.simulate
        paths = [Path(name) for name in self.names if os.access(name, os.F_OK)]
        per_file = collections.Counter(stage.file for stage in stages)

        def lookup(stage: Stage) -> list[str]:
            named = (
                p for p in paths if stage.file and Path(stage.file).resolve().is_relative_to(p.resolve())
            )
            path = next(named, None)
            if path and path.is_file() and per_file[stage.file] == 1:
                return [str(path)]
            folder = (path if path.is_dir() else path.parent) if path else self.stages_dir
            return [stage.name, *(["--stages", str(folder)] if folder else [])]

        return {stage.name: command_line(["stagectl", "run", *lookup(stage), *words]) for stage in stages}

    def _source(self) -> Source:
        if not (self.repo or self.commit or self.patches):
            return Source()
        if self.artifact and self.commit and not (self.repo or self.patches):
            return Source(commit=self.commit)  # it only says what the artifact was built from
        from orchestrator import sources

        return sources.identify(self.repo or Path(), self.commit or "HEAD", self.patches)
