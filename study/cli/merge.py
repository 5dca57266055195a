"""`study merge`."""

import click

from study.cli.running import show_results


@click.command()
@click.argument("folders", nargs=-1, required=True)
@click.option("--out", metavar="DIR", help="The folder to join them in.  [default: outputs/<the spec's stem>]")
def command(folders: tuple[str, ...], out: str | None) -> None:
    """Join the FOLDERS that `study run --part` wrote. They are left as they are.

    None of the study's code is run.
    """
    from study.api.results import merge

    results = merge(folders, out, figure=True)
    show_results(results)
    stored, asked = results.progress
    if stored < asked:
        click.echo(
            f"Merge the missing parts too, or let `study run SPEC --out {results.folder}` compute them.", err=True
        )
