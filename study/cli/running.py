"""The commands that change a folder of results: `run`, `solve`, `merge` and `clean`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

import study
from study.cli.options import jobs_option, population_option, terminal_width, together, where_option
from study.cli.showing import show_state
from study.errors import counted

_work_options = together(
    click.option("--out", metavar="DIR", help="The folder of results.  [default: outputs/<the spec's stem>]"),
    jobs_option,
    population_option,
    click.option("--scheduler", metavar="ADDRESS", help="Compute on the Dask cluster at this address."),
    click.option("--quiet", "-q", is_flag=True, help="Show no progress."),
)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Say how to go on if the block is interrupted.

    Enter before NumPy is imported, which would otherwise start a thread on each core that a run never uses.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        yield
    except (KeyboardInterrupt, SystemExit) as stop:
        click.echo("Stopped. What was computed is kept: give the same command to go on.", err=True)
        raise SystemExit(stop.code if isinstance(stop, SystemExit) else 130) from None


def _show_results(results: Any) -> None:
    """Print the table that ends a run."""
    click.echo(results.text(width=terminal_width()))
    show_state(results)
    stored, asked = results.progress
    click.echo(f"The results are in {results.folder}{', with a figure in summary.png' * (stored == asked)}.")


@click.command(short_help="Run a study, or go on with it.")
@click.argument("spec")
@click.option("--replications", "-r", type=int, help="Replicates in each cell, in place of the spec's own number.")
@_work_options
@click.option("--part", metavar="I/N", help="Do the Ith of N shares of the replicates, for `study merge` to join.")
@click.option("--keep-going", is_flag=True, help="Go on even if a method fails on all of its first replicates.")
def run(spec: str, quiet: bool, **options: Any) -> None:
    """Run the study in SPEC. Only what its folder lacks is computed, so the same command resumes or extends a run.

    This runs the Python code that SPEC names.
    """
    with _interruptible():
        results = study.run(spec, progress=not quiet, figure=True, **options)
    stored, asked = results.progress
    if stored < asked:
        click.echo(f"Part {options['part']} is in {results.folder}. Join the parts with `study merge`.")
    else:
        _show_results(results)


@click.command(short_help="Find the n, or other value, that reaches a power, width or coverage.")
@click.argument("spec")
@click.option("--power", type=float, help="The power to reach.")
@click.option("--width", type=float, help="The mean width of the interval to reach.")
@click.option("--coverage", type=float, help="The coverage to reach.")
@click.option("--target", type=(str, float), metavar="MEASURE VALUE", help="Any other measure, as in: rmse 0.1")
@click.option("--vary", default="n", show_default=True, metavar="NAME", help="n, or a parameter.")
@click.option("--between", type=(float, float), metavar="LOW HIGH", help="Where to search. Optional for n.")
@click.option("--step", type=float, help="Try only multiples of this.  [default: 1 for n]")
@click.option("--estimand", metavar="NAME", help="Needed if there are several.")
@click.option("--method", metavar="NAME", help="Needed if there are several.")
@where_option
@click.option(
    "--tolerance", default=0.015, show_default=True, help="The interval's half-width, as a share of the value."
)
@click.option("--budget", default=1_000_000, show_default=True, help="The most replicates to spend.")
@_work_options
def solve(spec: str, target: tuple[str, float] | None, quiet: bool, **options: Any) -> None:
    """Find the n, or a parameter's value, at which the study in SPEC reaches a power, width or coverage.

    This runs the Python code that SPEC names.
    """
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    given |= dict([target] if target else [])
    with _interruptible():
        click.echo(study.solve(spec, progress=not quiet, **given))


@click.command(short_help="Join the folders of a run made in parts.")
@click.argument("folders", nargs=-1, required=True)
@click.option("--out", metavar="DIR", help="The folder to join them in.  [default: outputs/<the spec's stem>]")
def merge(folders: tuple[str, ...], out: str | None) -> None:
    """Join the FOLDERS that `study run --part` wrote. They are left as they are.

    None of the study's code is run.
    """
    results = study.merge(folders, out, figure=True)
    _show_results(results)
    stored, asked = results.progress
    if stored < asked:
        click.echo(
            f"Merge the missing parts too, or let `study run SPEC --out {results.folder}` compute them.", err=True
        )


@click.command(short_help="Remove a run's superseded results.")
@click.argument("folder")
@click.option("--dry-run", is_flag=True, help="Say what would be removed, and remove nothing.")
def clean(folder: str, dry_run: bool) -> None:
    """Remove from FOLDER the results that its latest run does not ask for. Spare replicates of that run stay."""
    cleaned = study.clean(folder, dry_run=dry_run)
    if not (cleaned.runs or cleaned.answers or cleaned.bytes):
        click.echo(f"Nothing in {folder} is superseded.")
        return
    click.echo(
        f"{'Would remove' if dry_run else 'Removed'} {counted(cleaned.runs, 'earlier run')} and "
        f"{cleaned.answers:,} superseded answers ({cleaned.bytes / 1e6:,.1f} MB)."
    )
