"""`study solve`."""

from typing import Any

import click

from study.cli.options import where_option
from study.cli.running import interruptible, work_options


@click.command()
@click.argument("spec")
@click.option("--power", type=float, help="The power to reach.")
@click.option("--width", type=float, help="The mean width of the interval to reach.")
@click.option("--coverage", type=float, help="The coverage to reach.")
@click.option("--target", type=(str, float), metavar="MEASURE VALUE", help="Any other measure, as in: rmse 0.1")
@click.option("--vary", default="n", show_default=True, metavar="NAME", help="n, or a parameter.")
@click.option("--between", type=(float, float), metavar="LOW HIGH", help="Where to search. Optional for n.")
@click.option("--step", type=float, help="Try only multiples of this.  [default: 1 for n]")
@click.option("--estimand", metavar="NAME", help="Needed if there are several.")
@click.option("--method", metavar="NAME", help="Needed if there are several.")
@where_option
@click.option(
    "--tolerance", default=0.015, show_default=True, help="The interval's half-width, as a share of the value."
)
@click.option("--budget", default=1_000_000, show_default=True, help="The most replicates to spend.")
@work_options
def command(spec: str, target: tuple[str, float] | None, quiet: bool, **options: Any) -> None:
    """Find the n, or a parameter's value, at which the study in SPEC reaches a power, width or coverage.

    This runs the Python code that SPEC names.
    """
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    given |= dict([target] if target else [])
    with interruptible():
        from study.api.solve import solve

        click.echo(solve(spec, progress=not quiet, **given))
