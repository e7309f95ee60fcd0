"""A whole container runtime that, like Apptainer, goes before each task's command."""

from orchestrator.planning.containers.api import ContainerRuntime


def _prefix(container, cluster):
    return ("toybox", "exec", container.image, ",".join(container.mounts), container.folder)


RUNTIME = ContainerRuntime(
    tool="toybox",
    image_suffix=".toy",
    fetch_command=lambda reference, arch, file: ["toybox", "pull", reference, file],
    missing_log="toybox: No such file",
    prefix=_prefix,
    why_unmountable=lambda mount: "toybox splits at +" if "+" in mount else None,
)
