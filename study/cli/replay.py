"""`study replay`."""

import faulthandler
import sys
import traceback
from typing import Any

import click

from study.cli.options import cell_option
from study.errors import StudyError

_ROWS = 10


@click.command()
@click.argument("source", metavar="FOLDER")
@click.option("--replicate", type=int, metavar="NUMBER", help="Replicates are numbered from 0.")
@cell_option
@click.option("--method", metavar="NAME", help="[default: the first]")
@click.option("--failed", is_flag=True, help="Replay the first failed fit that the other options allow.")
@click.option("--data", "file", type=click.Path(dir_okay=False), help="Write the replicate's rows to this file.")
@click.option("--pdb", "debug", is_flag=True, help="Open the debugger where the fit fails.")
def command(
    source: str, replicate: int | None, where: dict, method: str | None, failed: bool, file: str | None, debug: bool
) -> None:
    """Run one replicate of the run in FOLDER again, and print its data, its fit and any traceback.

    A spec may stand in for the folder, to try a mended function on the same rows.

    This runs the code that is stored in FOLDER, so trust the folder as you would a script.
    """
    from study.api.replay import choose
    from study.report.rows import write_rows

    again = choose(source, replicate, method, failed, where)
    click.echo(f"This is {again.label}." + (f" In the run it failed: {again.stored}." if again.stored else ""))
    click.echo(f"\n{again.data.to_string(max_rows=_ROWS, show_dimensions=True)}\n")
    if file:
        write_rows(again.data, file)
        click.echo(f"Wrote {file}\n")
    faulthandler.enable(sys.__stderr__ or 2)  # for a traceback even if the fit crashes Python
    try:
        error = again.error
    except KeyboardInterrupt as stop:  # The traceback shows where a fit hangs.
        error = stop
    if error is None:
        _show_fit(again)
        again.warn_of_change()
        return
    click.echo(error if isinstance(error, StudyError) else "".join(traceback.format_exception(error)), err=True)
    if debug:
        import pdb

        pdb.post_mortem(error.__traceback__)
    sys.exit(1)


def _show_fit(again: Any) -> None:
    record = again.record
    click.echo(f"{again.fit}\n" if again.fit else f"The fit succeeded, by {record['engine']}.\n")
    if "warning" in record:
        click.echo(f"It warned: {record['warning']}\n")
    for name, estimates in again.estimates.items():
        table = (estimates if estimates.dims else estimates.expand_dims(estimand=[name])).to_dataframe()
        text = table.dropna(axis=1, how="all").to_string(
            max_rows=_ROWS, float_format="{:.4g}".format, index_names=bool(estimates.dims)
        )
        click.echo(f"{name}\n{text}\n" if estimates.dims else f"{text}\n")
