"""The entry point: finds the command, and turns errors into messages and exit codes."""

from __future__ import annotations

import gc
import importlib
import json
import os
import sys
from collections.abc import Callable
from typing import NoReturn

import click

from orchestrator import __version__
from orchestrator.errors import Exit, Problem, UserError

# Section, then command: its module in this package, and its line in the help.
COMMANDS = {
    "Define": {
        "list": ("stages", "Show the stages"),
        "validate": ("stages", "Check stage files and profiles, and report every error"),
        "convert": ("stages", "Turn TensorRT-LLM's or srt-slurm's files into stage files"),
        "plan": ("plan", "Show what a run would do, and its cost"),
    },
    "Run": {
        "run": ("run", "Submit stages, watch them, judge them and report"),
        "status": ("manage", "Show how far a run is"),
        "watch": ("manage", "Attach to a run until it ends"),
        "logs": ("manage", "Print or follow the logs of a run"),
        "cancel": ("manage", "Cancel a run and its jobs"),
        "rerun": ("run", "Repeat the stages of a run that did not pass"),
        "clean": ("manage", "Remove old runs and caches"),
    },
    "Understand": {
        "judge": ("judge", "Judge a run folder again, or a folder of another harness's logs"),
        "report": ("report", "Render the reports of a run"),
        "compare": ("report", "Put two runs side by side"),
        "history": ("history", "Query and keep the baselines"),
        "experiment": ("experiment", "Measure a treatment against a control"),
        "bisect": ("bisect", "Find the commit that caused a regression"),
    },
    "Set up": {
        "init": ("site", "Write a cluster profile"),
        "doctor": ("site", "Prove a cluster profile with one tiny job"),
        "bot": ("bot", "Answer /bot comments on pull requests"),
        "jenkins": ("jenkins", "The steps that the Jenkins pipeline calls"),
    },
}
_MODULES = {name: module for section in COMMANDS.values() for name, (module, _) in section.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"orchestrator.cli.{_MODULES[cmd_name]}")
        return next(c for c in vars(module).values() if isinstance(c, click.Command) and c.name == cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES and not ctx.resilient_parsing:
            import difflib

            nearest = difflib.get_close_matches(args[0], _MODULES, n=1)
            ctx.fail(f"No such command {args[0]!r}." + "".join(f" Did you mean {n!r}?" for n in nearest))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:<10}", line) for name, (_, line) in section.items()])


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExample:\n  stagectl run '*CTX1-NODE1-GPU4-GEN1-NODE2-GPU8-Post-Merge-1' --simulate",
)
@click.version_option(__version__, prog_name="stagectl")
def stagectl() -> None:
    """Run LLM serving benchmarks as CI stages on Slurm: no GPU-minute wasted, no number without evidence."""


def dispatch() -> int:
    if "_STAGECTL_COMPLETE" in os.environ:
        stagectl.main(prog_name="stagectl")
    # Not `stagectl.main`, which exits 1 on a closed pipe.
    try:
        with stagectl.make_context("stagectl", sys.argv[1:]) as context:
            return int(stagectl.invoke(context) or 0)
    except click.exceptions.Exit as done:
        return done.exit_code


def main(work: Callable[[], int] = dispatch, *, errors_are_passed_on: bool = False) -> NoReturn:
    """A command returns its exit code, or None for 0. No error exits 1, which means "regressed"."""
    gc.set_threshold(50_000)  # imports and definitions make many objects, and nearly all of them stay
    try:
        code = work()
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 141  # what a shell reports for SIGPIPE
    except click.ClickException as error:
        error.show()
        code = _fail(Exit.BAD_INPUT, Problem(error.format_message()), shown=True)
    except UserError as error:
        code = _fail(error.exit_code, *error.problems, shown=errors_are_passed_on and "--json" in sys.argv)
    except (click.Abort, KeyboardInterrupt):
        code = Exit.CANCELLED
    except OSError as error:
        mistaken = (
            FileNotFoundError,
            FileExistsError,
            NotADirectoryError,
            IsADirectoryError,
            PermissionError,
        )
        problem = Problem(error.strerror or str(error), file=error.filename and str(error.filename))
        code = _fail(Exit.BAD_INPUT if isinstance(error, mistaken) else Exit.INFRASTRUCTURE, problem)
    except Exception as error:  # noqa: BLE001 - the last resort, which keeps a bug from exiting 1
        import traceback

        traceback.print_exc()
        code = _fail(Exit.BUG, Problem(f"a bug in stagectl: {error!r}", "report it with the lines above"))
    gc.freeze()  # or the interpreter would search them all for cycles on its way out
    sys.exit(code)


def _fail(code: Exit, *problems: Problem, shown: bool = False) -> Exit:
    if not shown:
        click.echo("\n".join(map(str, problems)), err=True)
    if "--json" in sys.argv:
        from orchestrator.model.formats import JSON_OUTPUT_VERSION

        click.echo(
            json.dumps(
                {"version": JSON_OUTPUT_VERSION, "errors": [problem._asdict() for problem in problems]}
            )
        )
    return code
