"""`list`, `validate` and `convert`."""

from __future__ import annotations

import gc
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator import files
from orchestrator.cli import options
from orchestrator.errors import Exit, Problem, UserError

if TYPE_CHECKING:
    from orchestrator.model.stage import Stage


@click.command(
    "list", epilog=options.examples("stagectl list", "stagectl list '*Disagg*' --post-merge --json")
)
@options.selection
@options.definitions
@options.as_json
def list_stages(
    stages_dir: Path | None, overlay: Path | None, sets: Sequence[str], as_json: bool, **flags: Any
) -> Exit:
    """Show the stages: all of them, or those that `run` would take from the same arguments."""
    from orchestrator.definitions.catalogue import Catalogue, default_folder
    from orchestrator.definitions.native.documents import in_order, raise_errors
    from orchestrator.definitions.selection import Selection, build_all, choose_drafts

    gc.disable()  # nearly all that is built stays, so collecting would only cost time
    if any(flags.values()):
        drafts, problems = choose_drafts(Selection(**flags), stages_dir)
    else:
        catalogue = Catalogue(default_folder(stages_dir))
        drafts, problems = catalogue.drafts, catalogue.problems
    stages, found = build_all(drafts, sets, overlay)
    errors = in_order([*problems, *(problem for problem in found if problem.severity == "error")])
    if not stages:
        raise_errors(errors)
        raise UserError("there are no stages", "name a folder of stage files with --stages")
    rows = [_describe(stage) for stage in stages]
    if as_json:
        options.print_json({"stages": rows, "problems": [problem._asdict() for problem in errors]})
    else:
        _print_table(rows)
    for problem in errors[:3]:
        options.notice(problem._replace(severity="warning"))
    if len(errors) > 3:
        options.notice(f"... and {len(errors) - 3} more; `stagectl validate` shows them all")
    return Exit.PASSED


def _describe(stage: Stage) -> dict[str, Any]:
    from orchestrator.model.placement import nodes_allocated

    nodes = nodes_allocated(stage)
    return {
        "name": stage.name,
        "selectors": [case.selector for case in stage.cases],
        "description": stage.description,
        "when": stage.when,
        "gpu": stage.hardware.gpu,
        "nodes": nodes,
        "gpus": nodes * stage.hardware.gpus_per_node,
        "engines": sorted({case.engine for case in stage.cases}),
        "modes": sorted({case.mode for case in stage.cases}),
        "waived": stage.waived,
        "unsupported": list(stage.unsupported),
        "file": stage.file,
    }


def _print_table(rows: Sequence[dict[str, Any]]) -> None:
    """The name comes last and is never cut, so that it can be copied."""
    lines = [["WHEN", "GPUS", "NODES", "ENGINE", "MODE", "NAME"]]
    for row in rows:
        note = (
            f"  (waived: {row['waived']})" if row["waived"] else "  (cannot run)" * bool(row["unsupported"])
        )
        size = [f"{row['gpus']} {row['gpu']}", str(row["nodes"])]
        lines.append(
            [row["when"], *size, ",".join(row["engines"]), ",".join(row["modes"]), row["name"] + note]
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


@click.command(
    epilog=options.examples("stagectl validate", "stagectl validate stages/ my-cluster.yaml --strict")
)
@click.argument("paths", metavar="[PATH]...", nargs=-1, shell_complete=options.complete_path)
@options.definitions
@click.option("--strict", is_flag=True, help="Exit 2 for warnings too.")
@options.as_json
def validate(
    paths: Sequence[str],
    stages_dir: Path | None,
    overlay: Path | None,
    sets: Sequence[str],
    strict: bool,
    as_json: bool,
) -> Exit:
    """Check stage files, profiles, overlays, experiments and the bot's settings, and report every error.

    It also takes TensorRT-LLM's and srt-slurm's files. The default is the folder of stages.
    """
    from orchestrator.definitions import validation

    gc.disable()  # nearly all that is built stays, so collecting would only cost time
    stages, others, problems = validation.validate(paths, stages_dir, sets, overlay, bot=_read_bot)
    errors = [problem for problem in problems if problem.severity == "error"]
    warnings = [problem for problem in problems if problem.severity != "error"]
    if as_json:
        found = {"errors": [p._asdict() for p in errors], "warnings": [p._asdict() for p in warnings]}
        options.print_json({"valid": not errors, "stages": [stage.name for stage in stages], **found})
    else:
        if problems:
            options.notice("\n".join(map(str, warnings + errors)))
        checked = _count(len(stages), "valid stage") + (f", {_count(others, 'other file')}" if others else "")
        click.echo(f"{checked}, {_count(len(errors), 'error')}, {_count(len(warnings), 'warning')}")
    return Exit.BAD_INPUT if errors or (strict and warnings) else Exit.PASSED


def _read_bot(path: Path) -> object:
    from orchestrator.ci.bot.config import load_config

    return load_config(path)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


@click.command(
    epilog=options.examples(
        "stagectl convert recipes/gb300-fp4/low-latency.yaml > low-latency.yaml",
        "stagectl convert --stages TensorRT-LLM 'GB300-*' --out stages/",
    )
)
@options.selection
@options.definitions
@click.option(
    "--out",
    "-o",
    type=click.Path(path_type=Path),
    metavar="DIR|FILE",
    help="A folder that gets a file for each stage, or a .yaml file for one. Else one stage is printed.",
)
@click.option("--force", is_flag=True, help="Replace files that differ.")
@options.as_json
def convert(
    stages_dir: Path | None,
    overlay: Path | None,
    sets: Sequence[str],
    out: Path | None,
    force: bool,
    as_json: bool,
    **flags: Any,
) -> Exit:
    """Write stages as native files that plan the same, with `extends`, the overlay and --set applied.

    srt-slurm's srtslurm.yaml, given alone, becomes a cluster profile.
    """
    from orchestrator.definitions.converting import stage_text
    from orchestrator.definitions.selection import Selection, select

    if len(flags["names"]) == 1 and _is_srtslurm(Path(flags["names"][0])):
        return _convert_profile(Path(flags["names"][0]), out, force, as_json)
    stages, warnings = select(Selection(**flags), stages_dir, sets, overlay, keep_waives=True)
    for warning in warnings:
        options.notice(warning)
    targets = [out and _target(out, stage.name) for stage in stages]
    if len(set(targets)) < len(stages) and (out or not as_json):
        message = f"there are {len(stages)} stages, and a file holds one"
        raise UserError(message, "give a folder with --out DIR")
    _write({path: stage_text(stage) for path, stage in zip(targets, stages, strict=True) if path}, force)
    if as_json:
        pairs = zip(stages, targets, strict=True)
        entries = [{"name": s.name, "file": path and str(path), "document": s.document} for s, path in pairs]
        options.print_json({"stages": entries})
    else:
        click.echo("\n".join(map(str, targets)) if out else stage_text(stages[0]), nl=bool(out))
    return Exit.PASSED


def _is_srtslurm(path: Path) -> bool:
    from orchestrator.definitions.native.documents import kind_of, read_mapping

    return os.path.isfile(path) and kind_of(read_mapping(path)[0]) == "srtslurm.yaml"  # noqa: PTH113


def _convert_profile(source: Path, out: Path | None, force: bool, as_json: bool) -> Exit:
    from orchestrator.definitions.converting import file_text
    from orchestrator.definitions.srt.cluster_file import as_profile

    profile, warnings = as_profile(source)
    for warning in warnings:
        options.notice(warning)
    text, path = file_text(profile, str(source)), out and _target(out, profile["name"])
    _write({path: text} if path else {}, force)
    if as_json:
        options.print_json({"stages": [], "profile": {"file": path and str(path), "document": profile}})
    else:
        click.echo(path or text, nl=bool(path))
    return Exit.PASSED


def _target(out: Path, name: str) -> Path:
    return out if out.suffix in (".yaml", ".yml") else out / f"{files.safe_name(name).lstrip('_')}.yaml"


def _write(texts: dict[Path, str], force: bool) -> None:
    taken = [path for path, text in texts.items() if path.exists() and path.read_bytes() != text.encode()]
    if taken and not force:
        raise UserError(Problem("the file exists", "give --force to replace it", str(path)) for path in taken)
    for path, text in texts.items():
        files.write_text(path, text)
