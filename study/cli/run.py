"""`study run`."""

from typing import Any

import click

from study.cli.running import interruptible, show_results, work_options


@click.command()
@click.argument("spec")
@click.option("--replications", "-r", type=int, help="Replicates in each cell, in place of the spec's own number.")
@work_options
@click.option("--part", metavar="I/N", help="Do the Ith of N shares of the replicates, for `study merge` to join.")
@click.option("--keep-going", is_flag=True, help="Go on even if a method fails on all of its first replicates.")
def command(spec: str, quiet: bool, **options: Any) -> None:
    """Run the study in SPEC. Only what its folder lacks is computed, so the same command resumes or extends a run.

    This runs the Python code that SPEC names.
    """
    with interruptible():
        from study.api.run import run

        results = run(spec, progress=not quiet, figure=True, **options)
    stored, asked = results.progress
    if stored < asked:
        click.echo(f"Part {options['part']} is in {results.folder}. Join the parts with `study merge`.")
    else:
        show_results(results)
