"""`experiment plan` and `experiment run`, and the way in which an experiment or a hunt is attended."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from orchestrator.cli import options, request
from orchestrator.errors import Exit, UserError

if TYPE_CHECKING:
    from orchestrator.experiments.lab import Lab, Orders
    from orchestrator.model.stage import Stage
    from orchestrator.runs.index import Entry

_file = click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
subject = options.together(
    click.option(
        "--repo",
        type=click.Path(path_type=Path),
        default=".",
        metavar="DIR",
        help="The git repository under test, which is only read. The default is the working folder.",
    ),
    options.definitions,
    options.cluster,
    options.simulate,
)
attendance = options.together(options.target_branch, options.clean_env, options.attendance)


@click.group(epilog=options.examples("stagectl experiment run legacy-gen-selection.yaml --repo ."))
def experiment() -> None:
    """Measure a treatment against a control, as a file states beforehand."""


@experiment.command(epilog=options.examples("stagectl experiment plan legacy-gen-selection.yaml --repo ."))
@_file
@subject
@options.as_json
def plan(file: Path, repo: Path, cluster: str | None, simulate: bool, as_json: bool, **lookup: Any) -> None:
    """Show the frozen baseline, the treatment, the evidence and the interpretation. Refuse a confound."""
    from orchestrator.definitions.experiments import read_experiment
    from orchestrator.experiments import design, experiment_report
    from orchestrator.experiments.subject import Lookup
    from orchestrator.planning import planner

    frozen = design.freeze(*read_experiment(file), repo, Lookup(**lookup))
    site = request.load_cluster(cluster, simulate=simulate)
    pair = planner.plan(frozen.job(design.ARMS), site, simulate=simulate)
    if as_json:
        options.print_json(experiment_report.plan_json(frozen, pair))
    else:
        experiment_report.plan_page(frozen, pair).show()


@experiment.command(
    epilog=options.examples("stagectl experiment run legacy-gen-selection.yaml --repo . --cluster mysite")
)
@_file
@subject
@click.option("--fresh", is_flag=True, help="Measure both arms, even where an earlier measurement would do.")
@attendance
def run(file: Path, repo: Path, fresh: bool, **given: Any) -> Exit:
    """Build both arms, and measure them in turn until the answer is clear.

    It exits 0 with a conclusion, whichever that is, and 3 or 4 without one.
    """
    from orchestrator.definitions.experiments import read_experiment
    from orchestrator.experiments import design
    from orchestrator.experiments.subject import Lookup
    from orchestrator.sources.patches import read_patch

    session = Session.take(given)
    orders = session.orders("experiment", reuse=not fresh)
    lookup, (written, document) = Lookup(**given), read_experiment(file)
    patches = [read_patch(Path(path)).text for path in written.control.patches + written.treatment.patches]

    def freeze() -> tuple[object, Stage]:
        frozen = design.freeze(written, document, repo, lookup)
        frozen.check_cluster(orders.settings.cluster)
        return frozen, frozen.job(design.ARMS)

    return session.start(orders, repo, [written.sha256, patches, lookup.sets], freeze)


@experiment.command(hidden=True)
@click.argument("folder", type=click.Path(path_type=Path))
@options.as_json
def attach(folder: Path, as_json: bool) -> Exit:
    """Go on with the experiment or hunt in a folder. `watch` and --detach run this."""
    from orchestrator.experiments.lab import ORDERS, Orders
    from orchestrator.model import codec
    from orchestrator.runs import index

    entry = index.find(str(folder))
    orders = codec.load(Orders, folder / ORDERS)
    if orders is None:
        raise UserError(f"{folder} holds no experiment or hunt", "repeat the command that started it")
    return _attend(_lab(Path(entry.folder), orders, entry.history), entry, as_json)


@dataclass(frozen=True)
class Session:
    """The options that say where and how an experiment or a hunt runs."""

    cluster: str | None
    simulate: bool
    target_branch: str | None
    clean_env: bool
    out: Path | None
    run_id: str | None
    tags: tuple[str, ...]
    history: str | None
    detach: bool
    as_json: bool

    @classmethod
    def take(cls, given: dict[str, Any]) -> Session:
        """Removes its own options from `given`."""
        return cls(**{field.name: given.pop(field.name) for field in fields(cls)})

    def orders(self, kind: Literal["experiment", "hunt"], **limits: Any) -> Orders:
        from orchestrator.cli.watching import command_line
        from orchestrator.experiments.lab import Orders
        from orchestrator.model.result import Origin
        from orchestrator.runs.folder import Settings

        cluster = request.load_cluster(self.cluster, simulate=self.simulate)
        origin = Origin(target_branch=self.target_branch or "main")
        settings = Settings(cluster, self.simulate, origin, clean_env=self.clean_env, command=command_line())
        return Orders(kind, settings, **limits)

    def start(
        self, orders: Orders, repo: Path, asked: object, freeze: Callable[[], tuple[object, Stage]]
    ) -> Exit:
        from orchestrator.experiments.lab import check_mirror
        from orchestrator.planning import site
        from orchestrator.runs import index, roster
        from orchestrator.runs.folder import new_id

        if orders.settings.cluster.login:
            from orchestrator.cli import over_ssh

            return Exit(over_ssh.start_study(self, orders, asked, freeze))
        name, mirror = self.run_id or new_id(), self.out if self.run_id else None
        folder = (
            self.out if self.out and not mirror else site.workdir(orders.settings.cluster) / "runs" / name
        )
        lab = _lab(folder.resolve(), orders, index.checked_history(self.history))
        if mirror:
            check_mirror(mirror, lab.folder)
        lab.open([asked, None if self.run_id else str(repo.resolve())], freeze)
        known = (entry.id for entry in index.entries() if entry.folder == str(lab.folder))
        resume = ("experiment", "attach", str(lab.folder))
        entry = index.Entry(next(known, name), str(lab.folder), self.tags, lab.history, resume)
        roster.register(orders.settings.cluster, entry)
        options.notice(f"{orders.kind} {entry.id}{' (simulated)' * self.simulate} is in {lab.folder}")
        return _detach(entry, self.as_json) if self.detach else _attend(lab, entry, self.as_json, mirror)


def _lab(folder: Path, orders: Orders, history: str | None) -> Lab:
    from orchestrator.cli.watching import Foreground
    from orchestrator.experiments.lab import Lab
    from orchestrator.reports.text import clean

    attendant = functools.cache(lambda path: Foreground(path, history))

    def say(line: str) -> None:
        with contextlib.suppress(OSError):  # a closed terminal must not end the work
            options.notice(clean(line))

    return Lab(folder, orders, history, say, lambda path, one: attendant(path).watch(one))


def _attend(lab: Lab, entry: Entry, as_json: bool, mirror: Path | None = None) -> Exit:
    from orchestrator.cli import watching
    from orchestrator.experiments import conducting, hunting
    from orchestrator.runs.mirror import copy

    try:
        report = hunting.pursue(lab) if lab.orders.kind == "hunt" else conducting.conduct(lab)
    except watching.Detached:
        return (
            watching.say_detached(entry, as_json)
            if watching.WATCH_ONLY in os.environ
            else _detach(entry, as_json)
        )
    if mirror:
        copy(lab.folder, mirror)
    if as_json:
        options.print_json(report.data)
    else:
        report.page.show(mirror or lab.folder)
    return report.exit_code


def _detach(entry: Entry, as_json: bool) -> Exit:
    from orchestrator.cli import watching
    from orchestrator.runs import status

    folder = Path(entry.folder)
    watching.in_background(entry.resume, folder)
    deadline = time.monotonic() + 5  # so that, as a rule, `status` finds it running
    while status.state(folder) == "unwatched" and time.monotonic() < deadline:
        time.sleep(0.05)
    return watching.say_detached(entry, as_json)
