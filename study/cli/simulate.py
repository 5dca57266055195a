"""`study simulate`."""

from typing import Any

import click

from study.cli.options import cell_option, population_option


@click.command("simulate")
@click.argument("spec")
@click.option("--n", metavar="N", help="The sample size.  [default: the grid's first]")
@click.option("--selection", metavar="NAME", help="The scheme.  [default: the first]")
@cell_option
@click.option("--replicate", type=int, default=0, metavar="NUMBER", help="Replicates are numbered from 0.")
@population_option
@click.option("--out", metavar="FILE", help="A .csv, .tsv, .xlsx or .parquet file.  [default: CSV on standard output]")
def command(spec: str, out: str | None, **options: Any) -> None:
    """Write the rows that the methods see in one replicate of one cell of SPEC.

    This runs the Python code that SPEC names.
    """
    from study.api.simulate import simulate
    from study.report.rows import rows_text, write_rows

    rows = simulate(spec, **options)
    if out is None:
        click.echo(rows_text(rows), nl=False)
    else:
        write_rows(rows, out)
        click.echo(f"Wrote {len(rows):,} rows to {out}")
