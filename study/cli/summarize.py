"""`study summarize`."""

from typing import Any

import click

from study.cli.options import READING, names, number_or_text, reading_options, spare
from study.cli.showing import show_table, table_options

_COLUMNS = ("estimate", "se", "lower", "upper", "p", "by", "replicate", "method", "level", "null", "alternative")
_MOST_IN_FULL = 6  # cells and methods of which all the measures still fit a screen or two


@click.command("summarize")
@click.argument("file", type=click.Path(dir_okay=False))
@click.option("--estimate", metavar="COLUMN", help="The estimates. A row without one is a failed fit.")
@click.option("--se", metavar="COLUMN", help="Their standard errors.")
@click.option("--df", metavar="COLUMN|NUMBER", help="Degrees of freedom, for t intervals.")
@click.option("--lower", metavar="COLUMN", help="The intervals' lower limits.")
@click.option("--upper", metavar="COLUMN", help="The intervals' upper limits.")
@click.option("--p", metavar="COLUMN", help="The p-values, for power.")
@click.option("--truth", metavar="COLUMN|NUMBER", help="The true value.")
@click.option("--by", multiple=True, metavar="COLUMNS", callback=names, help="The columns that define the design.")
@click.option("--method", metavar="COLUMN", help="The methods, if their column is not called 'method'.")
@click.option("--replicate", metavar="COLUMN", help="The replicates' numbers, which pair the methods.")
@click.option("--level", type=float, default=0.95, show_default=True, help="The intervals' level.")
@click.option("--null", type=float, default=0.0, show_default=True, help="The null value, for power.")
@click.option("--alternative", type=click.Choice(["two_sided", "greater", "less"]), default="two_sided")
@table_options
@click.option("--plot", "plots", nargs=2, multiple=True, metavar="KIND FILE", help="Save a figure. Repeatable.")
@click.option("--report", type=click.Path(dir_okay=False), help="Write an HTML report here.")
@reading_options
def command(file: str, plots: tuple[tuple[str, str], ...], report: str | None, **options: Any) -> None:
    """Measure the performance of estimates made elsewhere. FILE has a row for each fit.

    \b
    study summarize estimates.csv --estimate b --se se --truth 0.5 --by method --replicate dataset
    """
    from study.api.read import read
    from study.api.summarize import summarize

    frame = read(file, **{name: options[name] for name in READING})
    spare(file, options["out"], report, *(path for _, path in plots))
    numbers: dict[str, Any] = {name: _column_or_number(options[name], frame) for name in ("truth", "df")}
    again = {"reference": options["reference"], "complete": options["complete"]}
    summary = summarize(frame, **{name: options[name] for name in _COLUMNS}, **numbers, **again)
    if not (options["measures"] or options["across"]) and summary["n_ok"].size <= _MOST_IN_FULL and summary.dims:
        options |= {"measures": ["all"], "across": summary.attrs.get("method_dim", list(summary.dims)[-1])}
    show_table(summary.study, None, options)
    for kind, path in plots:
        summary.study.plot(kind, where=options["where"], path=path)
        click.echo(f"Wrote {path}", err=True)
    if report:
        click.echo(f"Wrote {summary.study.report(report)}", err=True)


def _column_or_number(text: str | None, frame: Any) -> str | float | None:
    return text if text is None or text in frame else number_or_text(text)
