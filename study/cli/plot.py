"""`study plot`."""

import re
from typing import Any

import click

from study.cli.options import where_option
from study.cli.showing import results_folder


@click.command("plot")
@click.argument("results", type=click.Path(), required=False)
@click.argument("kind", default="overview")
@click.option("--estimand", metavar="NAME", help="By default the first.")
@click.option("--measure", metavar="NAME", help="For lines, lollipop, nested_loop and heat.")
@where_option
@click.option("--x", metavar="DIM", help="For lines, heat and curve: the dimension along the x axis.")
@click.option("--y", metavar="DIM", help="For heat: the dimension along the y axis.")
@click.option("--colour", "--color", metavar="DIM", help="For lines, curve and distribution: what colours tell apart.")
@click.option("--replicate", type=int, help="For curve: draw this replicate, not the average.")
@click.option("--reference", metavar="METHOD", help="For versus: the method on the x axis.")
@click.option("--value", type=click.Choice(["estimate", "sd", "lower", "upper"]), help="For versus: what to compare.")
@click.option("--difference", is_flag=True, default=None, help="For versus: draw the difference against the mean.")
@click.option(
    "--out", type=click.Path(dir_okay=False), help="A .png, .svg or .pdf file. By default in the run's folder."
)
def command(results: str | None, kind: str, estimand: str | None, out: str | None, **options: Any) -> None:
    """Draw the results in the folder RESULTS.

    KIND is overview, lines, lollipop, nested_loop, heat, curve, zip, distribution, versus, dag or a measure's name.

    None of the study's code is run.
    """
    from study.api.results import load

    loaded = load(results_folder(results))
    name = "_".join(filter(None, (kind, estimand, options["measure"])))
    path = out or loaded.folder / (re.sub(r"[^\w-]", "_", name) + ".png")
    loaded.plot(kind, estimand, path=path, **options)
    click.echo(f"Wrote {path}")
