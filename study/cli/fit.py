"""`study fit`."""

import json
import re
import shutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, get_args, get_origin

import click

from study.cli.options import READING, Decorator, named, number_or_text, reading_options, spare, together, words
from study.spec.options import FitOptions

if TYPE_CHECKING:
    from study.fitted.fit import Fit


def _items(text: str) -> list[Any]:
    """A list with commas: numbers if all are, else words."""
    listed = words(text.strip().strip("[]"))
    numbers = list(map(number_or_text, listed))
    return listed if any(isinstance(each, str) for each in numbers) else numbers


def _shares(text: str) -> Any:
    items = _items(text)
    if ":" not in text:
        return items
    return {level.strip(): number_or_text(share) for level, _, share in (item.rpartition(":") for item in items)}


def _recorded(text: str) -> Any:
    """A bare list of numbers, or else an expression as in a spec."""
    return _items(text) if "," in text and "[" not in text and "(" not in text else text


def _censored(text: str) -> Any:
    """A condition, or one for each side, as in "left = y <= 0; right = y >= 5"."""
    before, *parts = re.split(r"(?:^|;)\s*(\w+)\s*=(?!=)\s*", text)
    is_table = parts and not before and len(set(parts[::2])) == len(parts) // 2
    return dict(zip(parts[::2], parts[1::2], strict=True)) if is_table else text


def _constant(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return _items(text) if "," in text else number_or_text(text)


# How the text of an option, or of each entry of a table, is read where it does not stand for itself.
_READERS = {
    "categories": _items,
    "recorded": _recorded,
    "censored": _censored,
    "margins": _shares,
    "parameters": _constant,
    "values": _items,
}


def _flag(name: str) -> Decorator:
    """The flag of one of `study.fit`'s options, by its type."""
    option = FitOptions.declared()[name]
    hint = FitOptions.keywords()[name]
    default = FitOptions.defaults()[name]
    flag = (option.flag or name).replace("_", "-")
    types = [get_origin(each) or each for each in get_args(hint) or [hint]]
    if types[0] in (dict, Mapping):
        return named(f"--{flag}", name, metavar=option.metavar or "NAME=VALUE", help=option.help)
    return click.option(
        f"--{flag}/--no-{flag}" if types[0] is bool else f"--{flag}",
        name,
        type=types[0] if types[0] in (bool, int, float) else str,
        default=default,
        show_default=default is not None,
        metavar=option.metavar or "|".join(FitOptions.choices(name)) or None,
        help=option.help,
    )


def _keyword(name: str, given: Any) -> Any:
    read = _READERS.get(name, lambda text: text)
    if isinstance(given, dict):
        return {key: read(text) for key, text in given.items()} or None
    return None if given is None else read(given)


@click.command("fit")
@click.argument("arguments", nargs=-1, metavar="[FORMULA] FILE")
@together(*map(_flag, FitOptions.keywords()))
@named("--levels", metavar="COLUMN=A,B", help="A categorical predictor's levels; the first is the reference.")
@named("--derive", metavar="NAME=EXPRESSION", help="Another row for the tables, such as 'ratio=exp(T)'.")
@click.option("--probability", multiple=True, metavar="STATEMENT", help="Such as 'T > 0.3'. Repeatable.")
@click.option("--direction", is_flag=True, help="Print probabilities of direction.")
@click.option("--rope", metavar="LOW,HIGH", help="Print the shares in this region of practical equivalence.")
@click.option("--bayes-factor", metavar="POINT|LOW,HIGH", help="Print Bayes factors against this null.")
@click.option("--scale", type=click.Choice(["jeffreys", "raftery"]), default="jeffreys", help="Their wording.")
@click.option(
    "--plot",
    "plots",
    nargs=2,
    multiple=True,
    metavar="KIND FILE",
    help="Save a plot: posterior, intervals, pairs, check, prior-check, lines, categories, trace, autocorrelation.",
)
@click.option("--x", metavar="COLUMN", help="The predictor that lines and categories are drawn against.")
@named("--at", metavar="COLUMN=VALUE", help="Where those plots hold another predictor.")
@click.option("--out", type=click.Path(dir_okay=False), help="Write the summary as CSV, with all its digits.")
@click.option("--save", type=click.Path(dir_okay=False), help="Keep the fit here; reuse it while nothing changes.")
@reading_options
def command(arguments: tuple[str, ...], **options: Any) -> None:
    """Fit a model to a data file: CSV, TSV, Excel, OpenDocument, Parquet, Stata, SPSS or SAS.

    \b
    study fit "vote ~ sex + temperature" votes.csv --family ordinal --prior "b=normal(0, 1)"
    study fit doses.csv --likelihood "y=poisson(rate*dose)" --prior "rate=gamma(2, 1)"
    """
    is_written = bool(options["likelihood"] or options["log_likelihood"])
    if len(arguments) != 2 - is_written:
        raise click.UsageError("Give a FORMULA and a FILE; or --likelihood or --log-likelihood, and a FILE alone.")
    formula, file = None if is_written else arguments[0], arguments[-1]
    from study.api.fit import fit
    from study.data.read import DataFile

    source = DataFile(file, **{name: options[name] for name in READING})
    spare(file, options["out"], options["save"], *(path for _, path in options["plots"]))
    keywords = {name: _keyword(name, options[name]) for name in FitOptions.keywords()}
    categories = {name: _items(text) for name, text in options["levels"].items()}
    if keywords["categories"]:
        outcome = formula or next(iter(options["likelihood"]), "")
        categories[outcome.partition("~")[0].strip().replace("`", "")] = keywords["categories"]
    result = fit(formula, source, file=options["save"], **keywords | {"categories": categories or None})
    _print(result, options)
    _write(result, options)


def _with_derived(names: list[str], options: dict[str, Any]) -> dict[str, str]:
    return {name: name for name in names} | options["derive"]


def _print(result: "Fit", options: dict[str, Any]) -> None:
    width = max(shutil.get_terminal_size().columns, 60)
    click.echo(result.text(_with_derived(result.names, options), width=width))
    effects = _with_derived(result.effects, options)
    if options["probability"]:
        click.echo()
    for statement in options["probability"]:
        click.echo(f"P({statement}) = {result.probability(statement, derived=options['derive'])!r}")
    tables = {}
    if options["direction"]:
        tables["Probability of direction"] = result.direction(effects)
    if options["rope"]:
        tables[f"Share in the region {options['rope']}"] = result.rope(effects, region=_items(options["rope"]))
    if null := options["bayes_factor"]:
        given: Any = _items(null) if "," in null else number_or_text(null)
        tables[f"Against the null {null}"] = result.bayes_factor(effects, null=given, scale=options["scale"])
    for title, table in tables.items():
        click.echo("\n" + result.indices_text(table, f"{title} (Monte Carlo error)", width))


def _write(result: "Fit", options: dict[str, Any]) -> None:
    if options["out"]:
        click.echo(f"Wrote {result.to_csv(options['out'], _with_derived(result.names, options))}", err=True)
    sweep = {"x": options["x"], "at": {name: number_or_text(text) for name, text in options["at"].items()}}
    for kind, path in options["plots"]:
        plot_options = sweep if kind in ("lines", "categories") else {"prior": True} if kind == "prior-check" else {}
        result.plot(kind.removeprefix("prior-") if "prior" in plot_options else kind, path=path, **plot_options)
        click.echo(f"Wrote {path}", err=True)
