"""What the commands that compute or show a run have in common."""

import os
import shutil
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from study.cli.options import jobs_option, population_option, together
from study.errors import counted, printable

_REASONS_SHOWN = 5
_REASON_WIDTH = 150

work_options = together(
    click.option("--out", metavar="DIR", help="The folder of results.  [default: outputs/<the spec's stem>]"),
    jobs_option,
    population_option,
    click.option("--scheduler", metavar="ADDRESS", help="Compute on the Dask cluster at this address."),
    click.option("--quiet", "-q", is_flag=True, help="Show no progress."),
)


@contextmanager
def interruptible() -> Iterator[None]:
    """Enter before NumPy is imported, which would otherwise start a thread on each core that a run never uses."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        yield
    except (KeyboardInterrupt, SystemExit) as stop:
        click.echo("Stopped. What was computed is kept: give the same command to go on.", err=True)
        raise SystemExit(stop.code if isinstance(stop, SystemExit) else 130) from None


def show_results(results: Any) -> None:
    """The table that ends a run."""
    click.echo(results.text(width=shutil.get_terminal_size().columns))
    show_state(results)
    stored, asked = results.progress
    click.echo(f"The results are in {results.folder}{', with a figure in summary.png' * (stored == asked)}.")


def show_state(results: Any) -> None:
    """Say how far the run has come, and why fits failed or warned."""
    stored, asked = results.progress
    if stored < asked:
        click.echo(f"Unfinished: these results are from {stored:,} of {asked:,} fits.", err=True)
    failures = results.failures()
    for (method, kind), rows in failures.groupby(["method", "kind"], sort=False):
        verb = "failed" if kind == "failure" else "warned"
        click.echo(f"{method}: {counted(rows['count'].sum(), 'fit')} {verb}", err=True)
        for reason, count in zip(rows["reason"][:_REASONS_SHOWN], rows["count"], strict=False):
            text = printable(reason[:_REASON_WIDTH])
            click.echo(textwrap.fill(text, 80, initial_indent=f"{count:>9,}  ", subsequent_indent=" " * 11), err=True)
        if others := rows["count"][_REASONS_SHOWN:].sum():
            click.echo(f"{others:>9,}  for other reasons", err=True)
    if (failures["kind"] == "failure").any():
        click.echo(f"To see one: study replay {results.folder} --failed", err=True)
