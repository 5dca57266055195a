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
from study.api.progress import Notices
from study.cli import checking, preparing, running, showing
from study.errors import StudyError

# In the order of `study --help`. Each imports what it needs of the package only when it is called.
_COMMANDS = [
    preparing.new,
    preparing.check,
    preparing.simulate,
    running.run,
    showing.show,
    showing.plot,
    showing.report,
    checking.replay,
    checking.audit,
    checking.calibrate,
    running.solve,
    running.merge,
    running.clean,
    click.Command("fit", short_help="Fit a model to a data file."),
    showing.summarize,
]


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
        return list(self.commands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """The flags of `fit` are made from a pydantic model, so its entry above only stands in for it in the help."""
        return importlib.import_module("study.cli.fit").command if cmd_name == "fit" else self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, command.get_short_help_str()) for name, command in self.commands.items()])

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


@click.group(cls=_Commands, name="study", commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="study")
def main() -> None:
    """Monte Carlo simulation studies: a spec goes in; bias, coverage and interval width come out.

    Only check, simulate, run, replay, audit, calibrate and solve run a study's Python code. The other commands are safe
    to use on a folder that you were sent.
    """
