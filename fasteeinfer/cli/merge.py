"""`fasteeinfer merge`."""

from pathlib import Path

import click

from fasteeinfer.cli import options
from fasteeinfer.cli.infer import deliver


@click.command()
@click.argument("shards", nargs=-1, required=True)
@options.threads
@options.as_json
@click.option("--out", type=options.OUTPUT, help="Save the result, as the command without --shard would.")
def merge(shards: tuple[str, ...], threads: int | None, as_json: bool, out: Path | None) -> None:
    """Join the files that `infer --shard` or `study --shard` wrote."""
    import fasteeinfer as fe

    options.check_outputs([out], list(shards))
    deliver(fe.merge(shards, threads=threads), as_json, out)
