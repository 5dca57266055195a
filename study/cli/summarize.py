"""`study summarize`."""

from typing import Any

import click

from study.cli.options import READING, names, number_or_text, reading_options, spare, words
from study.cli.showing import show_table, table_options

_SOURCES = ("estimate", "se", "variance", "df", "lower", "upper", "p", "truth")
_PASSED_ON = ("by", "replicate", "method", "level", "null", "alternative")
_MOST_IN_FULL = 6  # cells and methods of which all the measures still fit a screen or two


@click.command("summarize")
@click.argument("file", type=click.Path(dir_okay=False))
@click.option("--estimate", metavar="COLUMN", help="The estimates. A row without one is a failed fit.")
@click.option("--se", metavar="COLUMN", help="Their standard errors.")
@click.option("--variance", metavar="COLUMN", help="Their variances, in place of --se.")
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

    Where each method has columns of its own, list them, with the methods' names if you like:

    \b
    study summarize wide.csv --estimate CC=b_cc,MI=b_mi --se se_cc,se_mi --truth 0.5
    """
    from study.api.summarize import summarize
    from study.data.read import DataFile

    data = DataFile(file, **{name: options[name] for name in READING})
    spare(file, options["out"], report, *(path for _, path in plots))
    sources = {name: _source(name, options[name], data.names) for name in _SOURCES}
    again = {"reference": options["reference"], "complete": options["complete"]}
    summary = summarize(data, **{name: options[name] for name in _PASSED_ON}, **sources, **again)
    if not (options["measures"] or options["across"]) and summary["n_ok"].size <= _MOST_IN_FULL and summary.dims:
        options |= {"measures": ["all"], "across": summary.attrs.get("method_dim", list(summary.dims)[-1])}
    show_table(summary.study, None, options)
    for kind, path in plots:
        summary.study.plot(kind, where=options["where"], path=path)
        click.echo(f"Wrote {path}", err=True)
    if report:
        click.echo(f"Wrote {summary.study.report(report)}", err=True)


def _source(role: str, text: str | None, columns: list[str]) -> Any:
    """A column or a number; or a column for each method, as A,B or as NAME=A,NAME=B."""
    from study.data.names import matching

    if text is None or matching(text, columns):
        return text
    if "," not in text:
        return number_or_text(text) if role in ("truth", "df") else text
    listed = words(text)
    if any("=" not in word or matching(word, columns) for word in listed):
        return listed
    named = {name.strip(): column.strip() for name, _, column in (word.partition("=") for word in listed)}
    if len(named) < len(listed):
        raise click.BadParameter("each method must be named once.", param_hint=f"--{role}")
    return named
