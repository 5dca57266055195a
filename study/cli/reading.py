"""The options of every command that reads a data file."""

from collections.abc import Callable
from typing import Any

import click

READING = ("separator", "decimal", "encoding", "sheet", "header", "missing")

_OPTIONS = (
    click.option("--separator", metavar="CHAR", help="Between the file's columns, such as ';' or 'tab'."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The file's decimal mark."),
    click.option("--encoding", metavar="NAME", help="The file's encoding, if it is not UTF-8."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    click.option("--header", type=int, metavar="ROW", help="The row of column names, counted from 1."),
    click.option("--missing", multiple=True, metavar="TEXT", help="Another mark of a missing value. Repeatable."),
)


def reading_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the keywords of `study.read`, which READING names, to a command."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
