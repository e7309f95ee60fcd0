"""The container of each step of a case, and what the step may write from it.

The job is not trusted. Every step sees the run folder read-only, and within that:

    CASE/             writable: the working folder, for whatever the stage's commands leave
         logs/        writable, but for the clients' logs
         precheck/    writable: where the ranks of `precheck` meet
         steps/       read-only, and so is config/
         client-N/    writable for that client alone, and so is its log

A client with an image of its own writes only its folder and its log. It also starts in that folder, because
Python would import from the case's whatever the servers had put there.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator import files
from orchestrator.model import mounts
from orchestrator.model.plan import StepContainer
from orchestrator.model.stage import Case, Load
from orchestrator.planning.locations import Locations

# Each load adds two mounts to every step, and the kernel takes 128 KiB for the argument that lists them.
MOST_LOADS = 200

_RUN_FOLDER = mounts.readable("${run.dir}")
_CASE_FOLDER = (
    _RUN_FOLDER,
    mounts.writable("${case.dir}"),
    mounts.writable("${case.dir}/logs"),  # as a mount point it cannot be swapped for a link
    mounts.readable("${case.dir}/steps"),
    mounts.readable("${case.dir}/config"),
)


def client_name(index: int) -> str:
    """The name of the step that runs a load, and of its folder."""
    return f"client-{index + 1}"


def alone(locations: Locations, image: str, name: str) -> StepContainer:
    """A container for a case that has no stage: it sees the profile's mounts and the case's folder."""
    return StepContainer(image, name, locations.mounts((), _CASE_FOLDER), mount_home=locations.mounts_home)


class CaseContainers:
    """Makes the containers of a resolved case. `inputs` are the paths that its steps read."""

    def __init__(
        self, case: Case, folder: str, inputs: Sequence[str], artifact: str | None, locations: Locations
    ) -> None:
        self._case = case
        self._folder = folder
        self._inputs = inputs
        self._artifact = [artifact] if artifact else []
        self._locations = locations

    def protected(self) -> tuple[str, ...]:
        """The paths that no step may write, even where the profile or the stage mounts their disk."""
        return self._locations.protected([*self._inputs, *self._artifact, *self._image_files()])

    def protected_from_build(self) -> tuple[str, ...]:
        """The same, less the artifact that the build is to make."""
        return self._locations.protected([*self._inputs, *self._image_files()])

    def of_product(self, client: str | None = None) -> StepContainer | None:
        """The container of `setup`, of the servers, and of a `client` that has no image of its own."""
        case = self._case
        source = case.source
        # `setup` is root, and root must never start in a file system that the product has written to.
        own_case = self._folder if case.setup else None
        key = [source.image_id or case.image, self._artifact, source.commit, source.tree, own_case]
        return self._in_case_image(key, self._case_folder(client), [*self._inputs, *self._artifact], case.env)

    def of_build(self, folder: Path) -> StepContainer | None:
        """The container of `build`.

        The rest of the build's folder holds what judges it. It cannot write the case's folder either,
        since `setup` then starts there as root.
        """
        outputs = ["${case.dir}/logs", "${case.dir}/state", str(folder / "source"), str(folder / "artifact")]
        own = [_RUN_FOLDER, *map(mounts.writable, outputs)]
        return self._in_case_image("build", own, [], self._locations.cluster.env)

    def after_build(self, folder: Path) -> StepContainer | None:
        """The container in which a new artifact is tried. It gets the stage's `env`, and leaves no trace."""
        outputs = [str(folder / name) for name in ("source", "artifact")]
        return self._in_case_image("trial", _CASE_FOLDER, [*self._inputs, *outputs], self._case.env)

    def to_rehearse(self, image: str | None) -> StepContainer | None:
        """The container of a rehearsal's job: a client's own image, or else the case's."""
        if image is None:
            inputs = [*self._inputs, *self._artifact]
            return self._in_case_image("rehearsal", _CASE_FOLDER, inputs, self._case.env)
        of_stage = self._of_stage(self._case.env)
        shown = self._locations.mounts(of_stage, _CASE_FOLDER, self._inputs, with_home=False)
        return StepContainer(self._to_start(image), _name(["rehearsal", self._content_of(image)]), shown)

    def of_service(self, image: str, name: str) -> StepContainer:
        """The container of a service that has an image of its own. It needs nothing but the case's folder."""
        key = [name, self._content_of(image)]
        return StepContainer(self._to_start(image), _name(key), self._case_folder(None))

    def of_sidecar(self, image: str, name: str) -> StepContainer:
        """A sidecar's own container. It has the servers' mounts, but neither their artifact nor home."""
        own = self._case_folder(None)
        shown = self._locations.mounts(self._of_stage(self._case.env), own, self._inputs, with_home=False)
        key = [name, self._content_of(image), self._folder]  # no step starts in what a sidecar has written
        return StepContainer(self._to_start(image), _name(key), shown)

    def of_client(self, image: str, client: str) -> StepContainer:
        """A client's own container. `setup` never runs there, and it gets neither artifact nor home."""
        own = [_RUN_FOLDER, *map(mounts.writable, _outputs(client))]
        shown = self._locations.mounts(self._of_stage(self._case.env), own, self._inputs, with_home=False)
        source = self._case.source
        key = ["client", self._content_of(image), source.commit, source.tree]
        return StepContainer(self._to_start(image), _name(key), shown, f"${{case.dir}}/{client}")

    def to_unpack(self, image: str, client: str) -> StepContainer:
        """The same container, for a step that only has it made."""
        container = self.of_client(image, client)
        own = (_RUN_FOLDER, mounts.writable("${case.dir}/logs"), mounts.writable(container.folder))
        return dataclasses.replace(container, mounts=own)

    def to_check(self, image: str, client: str) -> StepContainer:
        """The same, for the check of the client's version. A mount may be what brings the client."""
        container = self.to_unpack(image, client)
        of_stage = self._of_stage(self._case.env)
        shown = self._locations.mounts(of_stage, container.mounts, self._inputs, with_home=False)
        return dataclasses.replace(container, mounts=shown)

    def _in_case_image(
        self, key: object, own: Sequence[str], inputs: Sequence[str], env: Mapping[str, str]
    ) -> StepContainer | None:
        case, locations = self._case, self._locations
        if not case.image:
            return None
        return StepContainer(
            image=locations.image_to_start(case.image, case.source.image_id),
            name=_name(key),
            mounts=locations.mounts(self._of_stage(env), own, inputs),
            mount_home=locations.mounts_home,
        )

    def _of_stage(self, env: Mapping[str, str]) -> list[str]:
        """The stage's mounts, and those that keep the caches of `env` writable."""
        return [*self._locations.cache_mounts(self._case.mounts, env), *self._case.mounts]

    def _case_folder(self, client: str | None) -> tuple[str, ...]:
        """The mounts of the case's folder, in which only `client` can write its own results."""
        loads = range(min(len(self._case.loads), MOST_LOADS))  # a case with more is refused
        results = [
            mounts.writable(path) if name == client else mounts.readable(path)
            for name in map(client_name, loads)
            for path in _outputs(name)
        ]
        return (*_CASE_FOLDER, *results)

    def _content_of(self, image: str) -> str:
        return self._case.source.other_image_ids.get(image, image)

    def _to_start(self, image: str) -> str:
        return self._locations.image_to_start(image, self._case.source.other_image_ids.get(image))

    def _image_files(self) -> list[str]:
        return [image for image in self._locations.images(self._case) if image.startswith("/")]


def with_further_paths(container: StepContainer, load: Load, client: str, model: str | None) -> StepContainer:
    """A client's container, which also shows its output and the host's `model` where the load says."""
    further = []
    if path := load.mount_at.get("output"):
        further.append(f"${{case.dir}}/{client}:{path}")
    if model and (path := load.mount_at.get("model")):
        further.append(f"{model}:{path}:ro")
    return dataclasses.replace(container, mounts=(*container.mounts, *further))


def _outputs(client: str) -> tuple[str, str]:
    return f"${{case.dir}}/{client}", f"${{case.dir}}/logs/{client}.0.log"


def _name(key: object) -> str:
    return files.digest(key)[:8]
