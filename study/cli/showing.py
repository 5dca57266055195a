"""The commands that show results as tables, plots or a report: `show`, `plot`, `report` and `summarize`."""

import re
import textwrap
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

import study
from study.cli.options import (
    READING,
    names,
    number_or_text,
    reading_options,
    spare,
    terminal_width,
    together,
    where_option,
    words,
)
from study.errors import StudyError, counted, printable

_REASONS_SHOWN = 5
_REASON_WIDTH = 150
_SOURCES = ("estimate", "se", "variance", "df", "lower", "upper", "p", "truth")
_PASSED_ON = ("by", "replicate", "method", "level", "null", "alternative")
_MOST_IN_FULL = 6  # cells and methods of which all the measures still fit a screen or two

_table_options = together(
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


def _show_table(views: Any, estimand: str | None, options: Mapping[str, Any]) -> None:
    """Print or write the table that `_table_options` ask for."""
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
        width=terminal_width(),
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


def show_state(results: Any) -> None:
    """Say how far the run has come, and why fits failed or warned."""
    stored, asked = results.progress
    if stored < asked:
        click.echo(f"Unfinished: these results are from {stored:,} of {asked:,} fits.", err=True)
    failures = results.failures()
    for (method, kind), rows in failures.groupby(["method", "kind"], sort=False):
        verb = "failed" if kind == "failure" else "warned"
        click.echo(f"{method}: {counted(rows['count'].sum(), 'fit')} {verb}", err=True)
        for reason, count in zip(rows["reason"][:_REASONS_SHOWN], rows["count"], strict=False):
            text = printable(reason[:_REASON_WIDTH])
            click.echo(textwrap.fill(text, 80, initial_indent=f"{count:>9,}  ", subsequent_indent=" " * 11), err=True)
        if others := rows["count"][_REASONS_SHOWN:].sum():
            click.echo(f"{others:>9,}  for other reasons", err=True)
    if (failures["kind"] == "failure").any():
        click.echo(f"To see one: study replay {results.folder} --failed", err=True)


@click.command(short_help="Print a run's results, finished or not.")
@click.argument("folder", required=False)
@click.option("--estimand", metavar="NAME", help="Show only this estimand.")
@click.option("--run", type=int, metavar="NUMBER", help="Show an earlier run in the folder; the first is 1.")
@_table_options
def show(folder: str | None, estimand: str | None, run: int | None, **options: Any) -> None:
    """Print the results in FOLDER, also while the run is still going.

    FOLDER may also be the spec that was run, or be left out if outputs/ holds only one run.

    None of the study's code is run.
    """
    results = study.load(results_folder(folder), run)
    _show_table(results, estimand, options)
    show_state(results)


@click.command(short_help="Draw a run's results.")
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
def plot(results: str | None, kind: str, estimand: str | None, out: str | None, **options: Any) -> None:
    """Draw the results in the folder RESULTS.

    KIND is overview, lines, lollipop, nested_loop, heat, curve, zip, distribution, versus, dag or a measure's name.

    None of the study's code is run.
    """
    loaded = study.load(results_folder(results))
    name = "_".join(filter(None, (kind, estimand, options["measure"])))
    path = out or loaded.folder / (re.sub(r"[^\w-]", "_", name) + ".png")
    loaded.plot(kind, estimand, path=path, **options)
    click.echo(f"Wrote {path}")


@click.command(short_help="Write a run's results as one HTML file.")
@click.argument("results", type=click.Path(), required=False)
@click.option("--out", type=click.Path(dir_okay=False), help="By default report.html in the run's folder.")
def report(results: str | None, out: str | None) -> None:
    """Write the results in the folder RESULTS as one self-contained HTML file.

    RESULTS may also be the spec that was run, or be left out if outputs/ holds only one run.

    None of the study's code is run.
    """
    click.echo(f"Wrote {study.load(results_folder(results)).report(out)}")


@click.command(short_help="Measure the performance of estimates made elsewhere.")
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
@_table_options
@click.option("--plot", "plots", nargs=2, multiple=True, metavar="KIND FILE", help="Save a figure. Repeatable.")
@click.option("--report", type=click.Path(dir_okay=False), help="Write an HTML report here.")
@reading_options
def summarize(file: str, plots: tuple[tuple[str, str], ...], report: str | None, **options: Any) -> None:
    """Measure the performance of estimates made elsewhere. FILE has a row for each fit.

    \b
    study summarize estimates.csv --estimate b --se se --truth 0.5 --by method --replicate dataset

    Where each method has columns of its own, list them, with the methods' names if you like:

    \b
    study summarize wide.csv --estimate CC=b_cc,MI=b_mi --se se_cc,se_mi --truth 0.5
    """
    from study.data.read import DataFile

    data = DataFile(file, **{name: options[name] for name in READING})
    spare(file, options["out"], report, *(path for _, path in plots))
    sources = {name: _source(name, options[name], data.names) for name in _SOURCES}
    again = {"reference": options["reference"], "complete": options["complete"]}
    summary = study.summarize(data, **{name: options[name] for name in _PASSED_ON}, **sources, **again)
    if not (options["measures"] or options["across"]) and summary["n_ok"].size <= _MOST_IN_FULL and summary.dims:
        options |= {"measures": ["all"], "across": summary.attrs.get("method_dim", list(summary.dims)[-1])}
    _show_table(summary.study, None, options)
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
