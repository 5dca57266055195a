"""`study clean`."""

import click

from study.errors import counted


@click.command()
@click.argument("folder")
@click.option("--dry-run", is_flag=True, help="Say what would be removed, and remove nothing.")
def command(folder: str, dry_run: bool) -> None:
    """Remove from FOLDER the results that its latest run does not ask for. Spare replicates of that run stay."""
    from study.api.results import clean

    cleaned = clean(folder, dry_run=dry_run)
    if not (cleaned.runs or cleaned.answers or cleaned.bytes):
        click.echo(f"Nothing in {folder} is superseded.")
        return
    click.echo(
        f"{'Would remove' if dry_run else 'Removed'} {counted(cleaned.runs, 'earlier run')} and "
        f"{cleaned.answers:,} superseded answers ({cleaned.bytes / 1e6:,.1f} MB)."
    )
