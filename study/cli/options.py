"""The options that several commands share, and how their texts are read."""

import os
import re
from collections.abc import Callable
from typing import Any

import click

from study.errors import StudyError

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

READING = ("separator", "decimal", "encoding", "sheet", "header", "missing")  # the keywords of `study.read`


def _mark(text: str) -> str | int:
    """A whole number is a code before it is a label, as it is in a spec."""
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,14}", text) else text


def together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def words(text: str) -> list[str]:
    """A list with commas, in which a word that holds a comma is in quotes."""
    import csv

    return [word.strip() for word in next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))]


def number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def names(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    """Reads an option that may be repeated, or list names with commas."""
    return [name for text in texts for name in words(text)]


def _pair(option: click.Parameter, text: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not (name and value):
        raise click.BadParameter(f"{text!r} is not like {option.metavar}.")
    return name, value


def named(*flags: str, metavar: str, help: str) -> Decorator:
    """An option that gives a dict, from any number of texts like NAME=VALUE."""

    def read(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
        pairs = dict(_pair(option, text) for text in texts)
        if len(pairs) < len(texts):
            raise click.BadParameter("each name must be given once.")
        return pairs

    return click.option(*flags, multiple=True, metavar=metavar, callback=read, help=f"{help} Repeatable.")


def _levels(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[str]]:
    levels: dict[str, list[str]] = {}
    for dim, listed in (_pair(option, text) for text in texts):
        levels.setdefault(dim, []).extend(words(listed))
    return levels


def _cell(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    return {dim: ",".join(levels) for dim, levels in _levels(context, option, texts).items()}


where_option = click.option(
    "--where", multiple=True, metavar="DIM=LEVELS", callback=_levels, help="Keep only these levels. Repeatable."
)
cell_option = click.option(
    "--where", multiple=True, metavar="DIM=LEVEL", callback=_cell, help="Choose a level, as in n=100. Repeatable."
)
jobs_option = click.option("--jobs", "-j", type=int, default=-1, help="Processes.  [default: one on each core]")
population_option = click.option(
    "--population", metavar="FILE", help="Sample from this file, in place of the spec's own."
)
reading_options = together(
    click.option("--separator", metavar="CHAR", help="Between the file's columns, such as ';' or 'tab'."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The file's decimal mark."),
    click.option("--encoding", metavar="NAME", help="The file's encoding, if it is not UTF-8."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    click.option("--header", type=int, metavar="ROW", help="The row of column names, counted from 1."),
    click.option(
        "--missing", multiple=True, type=_mark, metavar="TEXT", help="Another mark of a missing value. Repeatable."
    ),
)


def spare(source: str, *outputs: str | None) -> None:
    """Refuse to write over the file that was read."""
    for output in map(os.path.expanduser, filter(None, outputs)):
        if os.path.exists(output) and os.path.samefile(os.path.expanduser(source), output):
            raise StudyError(f"{output} is the data file itself. Choose another name for the output.")


def terminal_width() -> int:
    import shutil

    return shutil.get_terminal_size().columns
