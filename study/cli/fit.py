"""`study fit`."""

import json
import shutil
from typing import TYPE_CHECKING, Any

import click

from study.cli.options import READING, named, number_or_text, reading_options, spare, words

if TYPE_CHECKING:
    from study.fitted.fit import Fit

_PASSED_ON = (
    *("family", "link", "trials", "center_priors", "weights", "frequencies"),
    *("engine", "draws", "se", "level", "interval", "seed"),
)


def _items(text: str) -> list[Any]:
    """A list with commas: numbers if all are, else words."""
    listed = words(text.strip().strip("[]"))
    numbers = list(map(number_or_text, listed))
    return listed if any(isinstance(each, str) for each in numbers) else numbers


@click.command("fit")
@click.argument("formula")
@click.argument("file", type=click.Path(dir_okay=False))
@click.option(
    "--family",
    default="gaussian",
    metavar="NAME",
    help="gaussian (the default), ordinal, bernoulli, binomial, poisson, negative_binomial or beta.",
)
@click.option("--link", metavar="NAME", help="Such as logit, probit, cloglog, log or identity.")
@click.option("--trials", metavar="COLUMN|NUMBER", help="For the binomial family.")
@click.option("--categories", metavar="A,B,C", help="The outcome's categories, from lowest to highest.")
@named("--levels", metavar="COLUMN=A,B", help="A categorical predictor's levels; the first is the reference.")
@named("--prior", metavar="KEY=PRIOR", help="Such as 'b=normal(0, 1)'.")
@click.option(
    "--center-priors/--no-center-priors", default=True, help="Apply intercept and cuts at the predictors' means."
)
@click.option("--recorded", metavar="LIST", help="Each category's chance of being recorded, or a matrix of them.")
@click.option("--weights", metavar="COLUMN|EXPRESSION", help="Sampling weights.")
@named(
    "--margins",
    metavar="COLUMN=SHARES",
    help="Known population shares, such as V=0.2,0.5,0.3 or S=male:0.49,female:0.51.",
)
@click.option("--frequencies", metavar="COLUMN", help="How many observations each row stands for.")
@named("--parameter", metavar="NAME=VALUE", help="A number or a list for expressions to name.")
@click.option("--engine", default="auto", metavar="NAME", help="auto (the default), mle, laplace, grid or pymc.")
@click.option("--draws", default=4000, show_default=True, help="The accuracy wanted, in independent draws.")
@click.option("--se", metavar="KIND", help="For mle: model, robust or 'cluster(COLUMN)'.")
@named("--values", metavar="PARAMETER=A,B", help="For grid: the values that a parameter can take.")
@click.option("--level", default=0.95, show_default=True, help="The intervals' level.")
@click.option("--interval", type=click.Choice(["equal_tailed", "hdi"]), default="equal_tailed")
@click.option("--seed", default=1, show_default=True)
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
def command(formula: str, file: str, **options: Any) -> None:
    """Fit a model to a data file: CSV, TSV, Excel, OpenDocument, Parquet, Stata, SPSS or SAS.

    \b
    study fit "vote ~ sex + temperature" votes.csv --family ordinal --prior "b=normal(0, 1)"
    """
    from study.api.fit import fit
    from study.data.read import DataFile

    source = DataFile(file, **{name: options[name] for name in READING})
    spare(file, options["out"], options["save"], *(path for _, path in options["plots"]))
    categories = {name: _items(text) for name, text in options["levels"].items()}
    if options["categories"]:
        categories[formula.partition("~")[0].strip().replace("`", "")] = _items(options["categories"])
    result = fit(
        formula,
        source,
        categories=categories or None,
        priors=options["prior"] or None,
        margins={name: _shares(text) for name, text in options["margins"].items()} or None,
        parameters={name: _constant(text) for name, text in options["parameter"].items()} or None,
        values={name: _items(text) for name, text in options["values"].items()} or None,
        recorded=_recorded(options["recorded"]),
        file=options["save"],
        **{name: options[name] for name in _PASSED_ON},
    )
    _print(result, options)
    _write(result, options)


def _shares(text: str) -> Any:
    items = _items(text)
    if ":" not in text:
        return items
    return {level.strip(): number_or_text(share) for level, _, share in (item.rpartition(":") for item in items)}


def _recorded(text: str | None) -> Any:
    """A bare list of numbers, or else an expression as in a spec."""
    return _items(text) if text and "," in text and "[" not in text and "(" not in text else text


def _constant(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return _items(text) if "," in text else number_or_text(text)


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
        own = sweep if kind in ("lines", "categories") else {"prior": True} if kind == "prior-check" else {}
        result.plot(kind.removeprefix("prior-") if "prior" in own else kind, path=path, **own)
        click.echo(f"Wrote {path}", err=True)
