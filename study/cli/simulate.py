"""study simulate"""

import click

from study.cli.showing import where_option


@click.command("simulate")
@click.argument("spec")
@click.option("--n", metavar="N", help="The sample size.  [default: the grid's first]")
@click.option("--selection", metavar="NAME", help="The scheme.  [default: the first]")
@where_option
@click.option("--replicate", type=int, default=0, metavar="NUMBER", help="Replicates are numbered from 0.")
@click.option("--population", metavar="FILE", help="Sample from this file, in place of the spec's own.")
@click.option("--out", metavar="FILE", help="A .csv, .tsv, .xlsx or .parquet file.  [default: CSV on standard output]")
def command(
    spec: str,
    n: str | None,
    selection: str | None,
    where: dict[str, list[str]],
    replicate: int,
    population: str | None,
    out: str | None,
) -> None:
    """Write the rows that the methods see in one replicate of one cell of SPEC."""
    from study.api.simulate import rows_text, simulate, write_rows

    levels = {name: ",".join(values) for name, values in where.items()}
    chosen = {name: value for name, value in (("n", n), ("selection", selection)) if value is not None}
    rows = simulate(spec, replicate=replicate, where=levels | chosen, population=population)
    if out is None:
        click.echo(rows_text(rows), nl=False)
    else:
        write_rows(rows, out)
        click.echo(f"Wrote {len(rows):,} rows to {out}")
