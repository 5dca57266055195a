"""The commands that come before a run: `new`, `check` and `simulate`."""

import os
from typing import Any

import click

import study
from study.cli.options import cell_option, population_option, terminal_width
from study.errors import StudyError


class _ListingExperiments(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from study.api.new import experiments

        with formatter.section("Experiments"):
            formatter.write_dl(list(experiments().items()))


@click.command(cls=_ListingExperiments, short_help="Write a short spec to start from.")
@click.argument("file")
@click.option("--from", "experiment", metavar="NAME", default="first", help="Start from this experiment.")
def new(file: str, experiment: str) -> None:
    """Write a short spec to FILE, to start from."""
    import shlex
    import subprocess

    written = study.new(file, experiment)
    spec = (subprocess.list2cmdline if os.name == "nt" else shlex.join)([str(written[0])])
    click.echo(f"Wrote {' and '.join(map(str, written))}. Next:\n  study check {spec}\n  study run {spec}")


@click.command(short_help="Describe a study and find its faults, before any long run.")
@click.argument("spec")
@click.option("--dag", metavar="FILE", help="Draw the DAG here: .png, .svg or .pdf.")
@population_option
def check(spec: str, dag: str | None, population: str | None) -> None:
    """Find the faults of SPEC, and describe it before any long run.

    Shows the DAG, the priors, the population beside each scheme's samples, each truth, each method's bias in large
    samples, and the run's time and size.

    This runs the Python code that SPEC names.
    """
    found = study.check(spec, population)
    if dag:
        found.dag(dag)
    for section in found.sections(terminal_width()):
        click.echo(section)
    if dag:
        click.echo(f"Wrote {dag}")
    if found.plan.methods and found.plan.estimands:
        for method, reasons in found.cost.failures.items():
            if reasons.total() == found.cost.fits[method]:
                raise StudyError(
                    f"{found.cost.tracebacks[method]}Every trial fit of {method} failed. Mend it before a run."
                )


@click.command(short_help="Write the rows that one replicate sees.")
@click.argument("spec")
@click.option("--n", metavar="N", help="The sample size.  [default: the grid's first]")
@click.option("--selection", metavar="NAME", help="The scheme.  [default: the first]")
@cell_option
@click.option("--replicate", type=int, default=0, metavar="NUMBER", help="Replicates are numbered from 0.")
@population_option
@click.option("--out", metavar="FILE", help="A .csv, .tsv, .xlsx or .parquet file.  [default: CSV on standard output]")
def simulate(spec: str, out: str | None, **options: Any) -> None:
    """Write the rows that the methods see in one replicate of one cell of SPEC.

    This runs the Python code that SPEC names.
    """
    from study.report.files import rows_text, write_rows

    rows = study.simulate(spec, **options)
    if out is None:
        click.echo(rows_text(rows), nl=False)
    else:
        write_rows(rows, out)
        click.echo(f"Wrote {len(rows):,} rows to {out}")
