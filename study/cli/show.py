"""`study show`."""

from typing import Any

import click

from study.cli.running import show_state
from study.cli.showing import results_folder, show_table, table_options


@click.command()
@click.argument("folder", required=False)
@click.option("--estimand", metavar="NAME", help="Show only this estimand.")
@click.option("--run", type=int, metavar="NUMBER", help="Show an earlier run in the folder; the first is 1.")
@table_options
def command(folder: str | None, estimand: str | None, run: int | None, **options: Any) -> None:
    """Print the results in FOLDER, also while the run is still going.

    FOLDER may also be the spec that was run, or be left out if outputs/ holds only one run.

    None of the study's code is run.
    """
    from study.api.results import load

    results = load(results_folder(folder), run)
    show_table(results, estimand, options)
    show_state(results)
