"""`study report`."""

import click

from study.cli.showing import results_folder


@click.command("report")
@click.argument("results", type=click.Path(), required=False)
@click.option("--out", type=click.Path(dir_okay=False), help="By default report.html in the run's folder.")
def command(results: str | None, out: str | None) -> None:
    """Write the results in the folder RESULTS as one self-contained HTML file.

    RESULTS may also be the spec that was run, or be left out if outputs/ holds only one run.

    None of the study's code is run.
    """
    from study.api.results import load

    click.echo(f"Wrote {load(results_folder(results)).report(out)}")
