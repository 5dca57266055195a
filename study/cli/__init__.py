"""Arguments, progress and exit codes."""

import atexit
import gc
import importlib
import io
import os
import sys
from typing import Any

import click

from study import __version__
from study.api.notices import Notices
from study.errors import StudyError

# Each is the module study.cli.NAME, which defines `command`. The lines here let `study --help` import none of them.
_COMMANDS: dict[str, str] = {
    "new": "Write a short spec to start from.",
    "check": "Describe a study and find its faults, before any long run.",
    "simulate": "Write the rows that one replicate sees.",
    "run": "Run a study, or go on with it.",
    "show": "Print a run's results, finished or not.",
    "plot": "Draw a run's results.",
    "report": "Write a run's results as one HTML file.",
    "replay": "Run one replicate again, with its data, fit and traceback.",
    "audit": "Refit some of a run's replicates with PyMC, and compare.",
    "calibrate": "Test a method by simulation-based calibration.",
    "solve": "Find the n, or other value, that reaches a power, width or coverage.",
    "merge": "Join the folders of a run made in parts.",
    "clean": "Remove a run's superseded results.",
    "fit": "Fit a model to a data file.",
    "summarize": "Measure the performance of estimates made elsewhere.",
}


def _redirect_in_utf8() -> None:
    """Output to a file or pipe is UTF-8 on every system, unless PYTHONIOENCODING says otherwise, and never fails."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            is_chosen = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(encoding=None if is_chosen else "utf-8", errors="backslashreplace")


class _Commands(click.Group):
    def __call__(self, *args: Any, **options: Any) -> Any:
        """Run as the whole process, most of whose objects are its libraries' and never become garbage.

        Full collections would take a third of a short command: several while it imports, and more as it ends.
        """
        gc.set_threshold(*gc.get_threshold()[:2], 100)
        atexit.register(gc.freeze)
        _redirect_in_utf8()
        return super().__call__(*args, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"study.cli.{cmd_name}").command if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with Notices():
                return super().invoke(ctx)
        except StudyError as error:
            click.echo(str(error), err=True)
            ctx.exit(1)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has gone
        except OSError as error:
            click.echo(f"{error.filename}: {error.strerror}." if error.filename else str(error), err=True)
            ctx.exit(1)


@click.group(cls=_Commands, name="study", context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="study")
def main() -> None:
    """Monte Carlo simulation studies: a spec goes in; bias, coverage and interval width come out.

    Only check, simulate, run, replay, audit, calibrate and solve run a study's Python code. The other commands are safe
    to use on a folder that you were sent.
    """
