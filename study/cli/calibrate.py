"""`study calibrate`."""

import shutil
from typing import Any

import click

from study.cli.options import cell_option, jobs_option, named


@click.command()
@click.argument("spec")
@click.option("--method", metavar="NAME", help="[default: the first that has a posterior]")
@cell_option
@click.option("--replications", "-r", default=2000, show_default=True)
@click.option("--false-alarm", default=0.01, show_default=True, help="The chance of rejecting a right method.")
@click.option("--engine", metavar="NAME", help="Fit with this engine, in place of the method's own.")
@named("--prior", "priors", metavar="KEY=PRIOR", help="Draw parameters from this prior, without telling the method.")
@jobs_option
@click.option("--plot", type=click.Path(dir_okay=False), help="Draw the ranks' ECDFs here: .png, .svg or .pdf.")
def command(spec: str, plot: str | None, **options: Any) -> None:
    """Test a method of SPEC by simulation-based calibration, in one cell. Exits with 1 unless it passes.

    This runs the Python code that SPEC names.
    """
    from study.api.checks import calibrate

    found = calibrate(spec, **options)
    click.echo(found.text(shutil.get_terminal_size().columns))
    if plot is not None:
        found.plot(plot)
    raise SystemExit(int(not found.passed))
