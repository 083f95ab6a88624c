"""`fasteeinfer infer`."""

import json
from pathlib import Path
from typing import Any

import click

from fasteeinfer.cli import options


def deliver(result: Any, as_json: bool, out: Path | None) -> None:
    """Save first, so that a closed pipe loses nothing."""
    if out is not None:
        result.save(out)
    if as_json:
        click.echo(json.dumps(result.to_dict(), allow_nan=False))
    else:
        click.echo(repr(result))


@click.command()
@click.argument("problem")
@click.argument("data")
@click.option(
    "--likelihood", type=click.Choice(options.LIKELIHOODS, case_sensitive=False), help="[default: robust]"
)
@click.option(
    "--account",
    type=click.Choice(["expert", "observer", "biased", "protocol"], case_sensitive=False),
    help="Pin how the actions were chosen.  [default: average over all four]",
)
@click.option(
    "--search", type=click.Choice(["auto", "exhaustive", "sample"]), default="auto", show_default=True
)
@options.threads
@options.seed
@options.as_json
@click.option("--out", type=options.OUTPUT, help="Save the result, with its inputs and seed, as JSON.")
def infer(problem: str, data: str, as_json: bool, out: Path | None, **settings: Any) -> None:
    """Infer PROBLEM's unknowns from the table DATA."""
    import fasteeinfer as fe

    options.check_outputs([out], [problem, data])
    loaded = fe.load_problem(problem)
    deliver(fe.infer(loaded, fe.read_data(data, loaded), progress=True, **settings), as_json, out)
