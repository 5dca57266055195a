"""`study calibrate`."""

import shutil
from typing import Any

import click

from study.cli.showing import where_option


def _priors(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    parts = [text.partition("=") for text in texts]
    if wrong := [key for key, equals, _ in parts if not equals]:
        raise click.BadParameter(f"{wrong[0]!r} is not like 'b=normal(0, 2)'.")
    return {key.strip(): prior.strip() for key, _, prior in parts}


@click.command()
@click.argument("spec")
@click.option("--method", metavar="NAME", help="[default: the first that has a posterior]")
@where_option
@click.option("--replications", "-r", default=2000, show_default=True)
@click.option("--false-alarm", default=0.01, show_default=True, help="The chance of rejecting a right method.")
@click.option("--engine", metavar="NAME", help="Fit with this engine, in place of the method's own.")
@click.option(
    "--prior", "priors", multiple=True, metavar="KEY=PRIOR", callback=_priors,
    help="Draw parameters from this prior, without telling the method. Repeatable.",
)  # fmt: skip
@click.option("--jobs", "-j", type=int, default=-1, help="Processes.  [default: one on each core]")
@click.option("--plot", type=click.Path(dir_okay=False), help="Draw the ranks' ECDFs here: .png, .svg or .pdf.")
def command(spec: str, plot: str | None, where: dict[str, list[str]], **options: Any) -> None:
    """Test a method of SPEC by simulation-based calibration, in one cell. Exits with 1 unless it passes."""
    from study.api.calibrate import calibrate

    found = calibrate(spec, where={dim: ",".join(levels) for dim, levels in where.items()}, **options)
    click.echo(found.text(shutil.get_terminal_size().columns))
    if plot is not None:
        found.plot(plot)
    raise SystemExit(int(not found.passed))
