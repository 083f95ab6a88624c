"""`fasteeinfer infer`."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fasteeinfer.cli import files, options, outputs, spread

if TYPE_CHECKING:
    from fasteeinfer.api.result import Result


searching = options.together(
    options.likelihood,
    click.option(
        "--account",
        type=options.ACCOUNT,
        help="Pin how the actions were chosen.  [default: average over all four]",
    ),
    click.option(
        "--search", type=click.Choice(["auto", "exhaustive", "sample"]), default="auto", show_default=True
    ),
    click.option("--engine", metavar="NAME", help="Such as exact or paths.  [default: chosen by cost]"),
    click.option("--iterations", type=click.IntRange(1), help="Of each chain.  [default: until they agree]"),
    click.option(
        "--seconds", type=click.FloatRange(0, min_open=True), help="A sampled search's time budget."
    ),
    click.option(
        "--chains", type=click.IntRange(2), help="Independent runs of a sampled search.  [default: 4 to 16]"
    ),
)


def deliver(
    result: "Result",
    as_json: bool,
    out: Path | None,
    report: Path | None,
    network: Path | None,
    ranking: Path | None,
) -> None:
    def answer() -> str:
        return json.dumps(result.to_dict(), allow_nan=False) if as_json else repr(result)

    files.deliver(
        answer,
        (out, result.save),
        (report, partial(outputs.write_report, result)),
        (network, partial(outputs.write_network, result)),
        (ranking, partial(outputs.write_ranking, result)),
    )


@click.command()
@click.argument("problem")
@click.argument("data")
@searching
@spread.options
@options.threads
@options.seed
@options.as_json
@click.option("--out", type=options.OUTPUT, help="Save the result, with its inputs and seed, as JSON.")
@outputs.options
def infer(
    problem: str,
    data: str,
    as_json: bool,
    out: Path | None,
    report: Path | None,
    network: Path | None,
    ranking: Path | None,
    scheduler: str | None,
    shard: str | None,
    **settings: Any,
) -> None:
    """Infer PROBLEM's unknowns from the table DATA."""
    import fasteeinfer as fe

    spread.check_shard(shard, out, json=as_json, report=report, network=network, ranking=ranking)
    loaded = fe.load_problem(problem)
    outputs.check_network(network, loaded)
    table = fe.read_data(data, loaded)
    with spread.connected(scheduler) as client:
        if shard is None:
            result = fe.infer(loaded, table, client=client, progress=True, **settings)
            deliver(result, as_json, out, report, network, ranking)
        else:
            spread.deliver_shard(
                fe.infer_shard(loaded, table, shard, client=client, progress=True, **settings), out
            )
