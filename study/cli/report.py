"""`study report`."""

import click


@click.command("report")
@click.argument("results", type=click.Path(), required=False)
@click.option("--out", type=click.Path(dir_okay=False), help="By default report.html in the run's folder.")
def command(results: str | None, out: str | None) -> None:
    """Write the results in the folder RESULTS as one self-contained HTML file."""
    from study.api.results import load

    click.echo(f"Wrote {load(results).report(out)}")
