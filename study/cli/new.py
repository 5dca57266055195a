"""`study new`."""

import os
import shlex
import subprocess

import click

from study.api.new import experiments, new


class _Command(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Experiments"):
            formatter.write_dl(list(experiments().items()))


@click.command("new", cls=_Command)
@click.argument("file")
@click.option("--from", "experiment", metavar="NAME", default="first", help="Start from this experiment.")
def command(file: str, experiment: str) -> None:
    """Write a short spec to FILE, to start from."""
    written = new(file, experiment)
    spec = (subprocess.list2cmdline if os.name == "nt" else shlex.join)([str(written[0])])
    click.echo(f"Wrote {' and '.join(map(str, written))}. Next:\n  study check {spec}\n  study run {spec}")
