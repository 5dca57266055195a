"""The commands that check a method's fits: `replay`, `audit` and `calibrate`."""

import sys
import traceback
from typing import Any

import click

import study
from study.cli.options import cell_option, jobs_option, named, terminal_width
from study.cli.showing import results_folder
from study.errors import StudyError

_ROWS = 10


@click.command(short_help="Run one replicate again, with its data, fit and traceback.")
@click.argument("source", metavar="FOLDER")
@click.option("--replicate", type=int, metavar="NUMBER", help="Replicates are numbered from 0.")
@cell_option
@click.option("--method", metavar="NAME", help="[default: the first]")
@click.option("--failed", is_flag=True, help="Replay the first failed fit that the other options allow.")
@click.option("--data", "file", type=click.Path(dir_okay=False), help="Write the replicate's rows to this file.")
@click.option("--pdb", "debug", is_flag=True, help="Open the debugger where the fit fails.")
def replay(
    source: str, replicate: int | None, where: dict, method: str | None, failed: bool, file: str | None, debug: bool
) -> None:
    """Run one replicate of the run in FOLDER again, and print its data, its fit and any traceback.

    A spec may stand in for the folder, to try a mended function on the same rows.

    This runs the code that is stored in FOLDER, so trust the folder as you would a script.
    """
    import faulthandler

    from study.api.replay import choose
    from study.report.files import write_rows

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


@click.command(short_help="Refit some of a run's replicates with PyMC, and compare.")
@click.argument("folder")
@click.option("--method", metavar="NAME", help="Only this one.  [default: each that has priors]")
@cell_option
@click.option("--random", default=3, show_default=True, help="How many replicates to choose at random.")
@click.option("--worst", default=3, show_default=True, help="How many to choose for their diagnostics.")
@click.option("--draws", default=2000, show_default=True, help="The accuracy asked of PyMC, in independent draws.")
@click.option("--plot", type=click.Path(dir_okay=False), help="Draw the gaps here: .png, .svg or .pdf.")
def audit(folder: str, plot: str | None, **options: Any) -> None:
    """Refit some replicates of the run in FOLDER with PyMC, and compare. Exits with 1 if any is flagged.

    This runs the code that is stored in FOLDER, so trust the folder as you would a script.
    """
    _conclude(study.audit(results_folder(folder), **options), plot)


@click.command(short_help="Test a method by simulation-based calibration.")
@click.argument("spec")
@click.option("--method", metavar="NAME", help="[default: the first that has a posterior]")
@cell_option
@click.option("--replications", "-r", default=2000, show_default=True)
@click.option("--false-alarm", default=0.01, show_default=True, help="The chance of rejecting a right method.")
@click.option("--engine", metavar="NAME", help="Fit with this engine, in place of the method's own.")
@named("--prior", "priors", metavar="KEY=PRIOR", help="Draw parameters from this prior, without telling the method.")
@jobs_option
@click.option("--plot", type=click.Path(dir_okay=False), help="Draw the ranks' ECDFs here: .png, .svg or .pdf.")
def calibrate(spec: str, plot: str | None, **options: Any) -> None:
    """Test a method of SPEC by simulation-based calibration, in one cell. Exits with 1 unless it passes.

    This runs the Python code that SPEC names.
    """
    _conclude(study.calibrate(spec, **options), plot)


def _conclude(found: Any, plot: str | None) -> None:
    """Print an audit or a calibration, draw it if asked, and exit with 1 unless it passed."""
    click.echo(found.text(terminal_width()))
    if plot is not None:
        found.plot(plot)
    raise SystemExit(int(not found.passed))
