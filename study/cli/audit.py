"""`study audit`."""

import shutil
from typing import Any

import click

from study.cli.options import cell_option
from study.cli.showing import results_folder


@click.command()
@click.argument("folder")
@click.option("--method", metavar="NAME", help="Only this one.  [default: each that has priors]")
@cell_option
@click.option("--random", default=3, show_default=True, help="How many replicates to choose at random.")
@click.option("--worst", default=3, show_default=True, help="How many to choose for their diagnostics.")
@click.option("--draws", default=2000, show_default=True, help="The accuracy asked of PyMC, in independent draws.")
@click.option("--plot", type=click.Path(dir_okay=False), help="Draw the gaps here: .png, .svg or .pdf.")
def command(folder: str, plot: str | None, **options: Any) -> None:
    """Refit some replicates of the run in FOLDER with PyMC, and compare. Exits with 1 if any is flagged.

    This runs the code that is stored in FOLDER, so trust the folder as you would a script.
    """
    from study.api.checks import audit

    found = audit(results_folder(folder), **options)
    click.echo(found.text(shutil.get_terminal_size().columns))
    if plot is not None:
        found.plot(plot)
    raise SystemExit(int(not found.passed))
