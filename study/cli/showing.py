"""What the commands that show results have in common: which folder, and which table."""

import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

from study.cli.options import names, together, where_option
from study.errors import StudyError

table_options = together(
    click.option("--measure", "measures", multiple=True, metavar="NAMES", callback=names, help="Measures, or 'all'."),
    where_option,
    click.option("--across", metavar="DIM", help="A dimension whose levels become the columns."),
    click.option("--decimals", type=int, help="Print this many decimals, whatever the errors support."),
    click.option("--format", "form", type=click.Choice(["text", "markdown", "latex", "csv", "html"])),
    click.option("--out", type=click.Path(dir_okay=False), help="Write the table here: .md, .tex, .csv, .txt, .html."),
    click.option("--reference", metavar="METHOD", help="The method that the others are compared with."),
    click.option("--compare", type=click.Choice(["difference", "ratio"]), help="Compare methods, paired by replicate."),
    click.option("--complete", is_flag=True, help="Use only the replicates in which every method succeeded."),
)


def show_table(views: Any, estimand: str | None, options: Mapping[str, Any]) -> None:
    """Print or write the table that `table_options` ask for."""
    from study.results.views import RemadeViews

    again = {"reference": options["reference"], "complete": options["complete"]}
    estimands = [estimand] if estimand else list(views.summary)
    if options["compare"]:
        measures = None if "all" in options["measures"] else options["measures"]
        views = RemadeViews(estimands, partial(views.compare, measures=measures, contrast=options["compare"], **again))
    elif any(again.values()):
        views = RemadeViews(estimands, partial(views.measure, **again))
    text = views.text(
        estimand,
        options["measures"] or None,
        format=options["form"],
        where=options["where"],
        across=options["across"],
        decimals=options["decimals"],
        width=shutil.get_terminal_size().columns,
        path=options["out"],
    )
    click.echo(f"Wrote {options['out']}\n" if options["out"] else text, nl=False)


def results_folder(given: str | None) -> Path:
    """The folder that was named; for a spec, the one that its run wrote; for nothing, the only one in outputs/."""
    if given:
        path = Path(given)
        return Path("outputs", path.stem) if path.suffix == ".toml" and not path.is_dir() else path
    runs = sorted(
        path for path in Path("outputs").glob("*") if (path / "store").is_dir() or (path / "summary.nc").exists()
    )
    if len(runs) != 1:
        found = f"There are several: {', '.join(map(str, runs[:10]))}." if runs else "There is none in outputs/."
        raise StudyError(f"Name the folder that `study run` wrote. {found}")
    return runs[0]
