"""`fasteeinfer infer`."""

import json
from pathlib import Path
from typing import Any

import click

from fasteeinfer.cli import options, spread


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
@click.option("--iterations", type=click.IntRange(1), help="Of each chain.  [default: until they agree]")
@click.option("--seconds", type=click.FloatRange(0, min_open=True), help="A sampled search's time budget.")
@click.option("--chains", type=click.IntRange(2), help="Independent runs of a sampled search.  [default: 4]")
@spread.options
@options.threads
@options.seed
@options.as_json
@click.option("--out", type=options.OUTPUT, help="Save the result, with its inputs and seed, as JSON.")
def infer(
    problem: str,
    data: str,
    as_json: bool,
    out: Path | None,
    scheduler: str | None,
    shard: str | None,
    **settings: Any,
) -> None:
    """Infer PROBLEM's unknowns from the table DATA."""
    import fasteeinfer as fe

    spread.check_shard(shard, out, json=as_json)
    options.check_outputs([out, settings["checkpoint"]], [problem, data, scheduler])
    loaded = fe.load_problem(problem)
    table = fe.read_data(data, loaded)
    with spread.connected(scheduler) as client:
        if shard is None:
            deliver(fe.infer(loaded, table, client=client, progress=True, **settings), as_json, out)
        else:
            spread.deliver_shard(
                fe.infer_shard(loaded, table, shard, client=client, progress=True, **settings), out
            )
