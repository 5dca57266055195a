"""`study check`."""

import shutil

import click

from study.cli.options import population_option
from study.errors import StudyError


@click.command("check")
@click.argument("spec")
@click.option("--dag", metavar="FILE", help="Draw the DAG here: .png, .svg or .pdf.")
@population_option
def command(spec: str, dag: str | None, population: str | None) -> None:
    """Find the faults of SPEC, and describe it before any long run.

    Shows the DAG, the priors, the population beside each scheme's samples, each truth, each method's bias in large
    samples, and the run's time and size.

    This runs the Python code that SPEC names.
    """
    from study.api.checks import check

    found = check(spec, population)
    if dag:
        found.dag(dag)
    for section in found.sections(shutil.get_terminal_size().columns):
        click.echo(section)
    if dag:
        click.echo(f"Wrote {dag}")
    if found.plan.methods and found.plan.estimands:
        for method, reasons in found.cost.failures.items():
            if reasons.total() == found.cost.fits[method]:
                raise StudyError(
                    f"{found.cost.tracebacks[method]}Every trial fit of {method} failed. Mend it before a run."
                )
