"""`fasteeinfer reproduce`."""

from pathlib import Path
from typing import Any

import click

from fasteeinfer.cli import options


@click.command()
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), required=True, help="A folder.")
@click.option("--runs", type=click.IntRange(2), default=1000, show_default=True, help="For each setting.")
@click.option("--only", multiple=True, help="Such as table1 or figure8. May be repeated.  [default: all]")
@options.threads
@options.seed
def reproduce(out: Path, **settings: Any) -> None:
    """Redo the paper's experiments, as plots and CSV files."""
    import fasteeinfer as fe

    for name in fe.reproduce(out, progress=True, **settings):
        click.echo(f"{out / name}.csv, .png and .pdf")
